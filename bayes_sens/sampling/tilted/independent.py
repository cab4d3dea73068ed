"""Reversals under independent coordinates.

The margin is a sum over coordinates, and each is tilted so that the sum centres just inside a reversal. The
weights and exp(-D) are products over coordinates too. So the coordinates go in two halves, and every draw of
one half is paired with every draw of the other, which a sort does in n log n.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from bayes_sens.core.problem import Problem
from bayes_sens.core.roots import falling_root
from bayes_sens.priors.laws import NormalLaw
from bayes_sens.sampling.contract import SamplingError
from bayes_sens.sampling.tilted.families import (
    TOO_NEAR_THE_EDGE,
    Family,
    TiltedBeta,
    TiltedNormal,
    TiltedUniform,
)
from bayes_sens.sampling.tilted.grid import GridLaw, TiltedGrid
from bayes_sens.sampling.tilted.moments import Moments

SKEWED = 10  # the relative variance of exp(-D) above which a few draws would carry its mean
SKEWED_RUNS, SKEWED_SIZE = 60, 1000


class Coordinates:
    """The free coordinates as origin + unit y, where a larger y is further from a reversal."""

    def __init__(self, problem: Problem, law: Any) -> None:
        self.problem, free = problem, problem.free
        rising = problem.slope[free] > 0
        self.tilted: Callable[[np.ndarray], Family]
        if isinstance(law, NormalLaw):
            self.origin, self.unit = law.centre[free], np.where(rising, 1, -1) * law.sigma[free]
            bounds = np.sort((np.array([law.lower, law.upper])[:, free] - self.origin) / self.unit, axis=0)
            self.tilted = partial(TiltedNormal, *bounds)
        elif isinstance(law, GridLaw):
            self.origin, self.unit, middle = 0.0 * rising, 2.0 * rising - 1, law.quartiles.mean(axis=1)
            # The margin with every coordinate at its middle, and the y with which each alone closes it.
            self.gap = max(problem.excess + problem.slope[free] @ (middle - problem.assumed[free]), 0)
            self.floor = self.unit * middle - self.gap / (abs(problem.slope[free]) + 1e-100)
            self.tilted = partial(TiltedGrid, law, self.unit, self.floor)
        else:
            self.origin, self.unit = 1.0 - rising, 2.0 * rising - 1
            shapes = np.where(rising, [law.alpha[free], law.beta[free]], [law.beta[free], law.alpha[free]])
            self.tilted = TiltedUniform if (shapes == 1).all() else partial(TiltedBeta, *shapes)
        self.slope = problem.slope[free] * self.unit
        self.base = float(problem.margin(self.points(np.zeros((free.sum(), 1))))[0])
        side = np.argsort(np.argsort(self.slope)) % 2
        self.halves, self.weight = np.array([1.0 - side, side]), problem.blocks[0].weight[free]

    def mean_margin(self, tilt: float) -> float:
        return self.base + self.slope @ self.tilted(tilt * self.slope).mean

    def margins(self, y: np.ndarray) -> np.ndarray:
        """Return each half's part of the margin."""
        return (self.halves * self.slope) @ y + self.base / 2

    def points(self, y: np.ndarray) -> np.ndarray:
        points = np.tile(self.problem.assumed, (y.shape[1], 1))
        points[:, self.problem.free] = self._values(y)
        return points.clip(self.problem.lower, self.problem.upper)

    def _values(self, y: np.ndarray) -> np.ndarray:
        values = y.T * self.unit
        values += self.origin
        return values

    def divergences(self, y: np.ndarray) -> np.ndarray:
        """Return each coordinate's unweighted part of D, a row each."""
        (block,) = self.problem.blocks
        return block.metric.terms(self._values(y), block.assumed[block.free], np.log).T


class PairedProposal:
    """A subclass draws the two halves independently of each other."""

    usual_efficiency = 0.85
    log_weight_ceiling: float | None = None
    _y: Coordinates
    _log_scale: float  # of the weights

    def _halved(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return draws, and each half's part of their margins and of their log weights."""
        raise NotImplementedError

    def weighted(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        y, margins, logs = self._halved(size, rng)
        return self._y.points(y), np.where(margins.sum(axis=0) <= 0, logs.sum(axis=0), -np.inf)

    def moments(self, size: int, rng: np.random.Generator) -> np.ndarray:
        y, margins, logs = self._halved(size, rng)
        return _all_pairs(margins, logs, (self._y.halves * self._y.weight) @ self._y.divergences(y))

    def covered(self, tally: Moments) -> bool:
        return True

    def conclude(self, tally: Moments, rng: np.random.Generator) -> tuple[float, float, float, float]:
        log_p = min(self._log_scale + math.log(tally.mean_weight), 0.0)
        return *self._value(tally, rng), log_p, tally.mean_weight_error

    def _value(self, tally: Moments, rng: np.random.Generator) -> tuple[float, float]:
        return tally.value, tally.mcse


class IndependentProposal(PairedProposal):
    def __init__(self, problem: Problem, law: Any) -> None:
        self._law, self._y = law, (y := Coordinates(problem, law))
        self._tilt = _saddle(y.mean_margin, 1 / math.hypot(*y.slope))
        self._family = y.tilted(self._tilt * y.slope)
        self._log_scale = float(self._family.log_mgf.sum()) - self._tilt * y.base
        self.log_weight_ceiling = None if isinstance(law, GridLaw) else 0.0

    def _halved(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        y, logs = self._family.draw(size, rng)
        margins = self._y.margins(y)
        if logs is None:
            return y, margins, self._tilt * margins
        return y, margins, self._y.halves @ logs + self._tilt * self._y.base / 2

    def _value(self, tally: Moments, rng: np.random.Generator) -> tuple[float, float]:
        if tally.relative_variance <= SKEWED:
            return tally.value, tally.mcse
        skewed = self._discounted_runs if isinstance(self._law, GridLaw) else self._skewed_runs
        runs = skewed(rng) - math.log(tally.mean_weight)
        value, relative = math.exp(logsumexp(runs) - math.log(len(runs))), softmax(runs) * len(runs)
        return value, value * math.hypot(relative.std(ddof=1) / math.sqrt(len(runs)), tally.mean_weight_error)

    def _discounted_runs(self, rng: np.random.Generator) -> np.ndarray:
        """As `_skewed_runs`, from a grid that is tilted afresh for the law times exp(-D), whose tails are lighter."""
        law, y = self._law, self._y

        def log_density(x: np.ndarray) -> np.ndarray:
            return law.log_density(x) - y.weight[:, None] * y.divergences(y.unit[:, None] * x)

        near = IndependentProposal(y.problem, discounted := replace(law, log_density=log_density))
        log_masses = np.log(discounted.masses.mean(axis=0) / law.masses.mean(axis=0))
        means = [near.moments(SKEWED_SIZE, rng)[0].mean() for _ in range(SKEWED_RUNS)]
        return np.log(np.maximum(means, 1e-300)) + log_masses.sum() + near._log_scale - self._log_scale

    def _skewed_runs(self, rng: np.random.Generator) -> np.ndarray:
        """Return logs of independent, unbiased estimates of the mean of w exp(-D).

        Each coordinate is resampled by its own factor of exp(-D), with a fresh tilt, before they are summed.
        """
        slope, base = self._y.slope, self._y.base

        def draw() -> tuple[np.ndarray, Callable[[float], np.ndarray]]:
            y, _ = self._family.draw(SKEWED_SIZE, rng)
            log_factor = self._tilt * slope[:, None] * y - self._y.weight[:, None] * self._y.divergences(y)
            return y, lambda t: log_factor - t * slope[:, None] * y

        y, log_factors = draw()
        tilt = _saddle(lambda t: base + slope @ (softmax(log_factors(t), axis=1) * y).sum(axis=1), self._tilt)
        runs = []
        for _ in range(SKEWED_RUNS):
            y, log_factors = draw()
            logs = log_factors(tilt)
            counts = rng.multinomial(SKEWED_SIZE, softmax(logs, axis=1))
            margins = self._y.margins(rng.permuted(np.repeat(y, counts.ravel()).reshape(y.shape), axis=1))
            with np.errstate(divide="ignore"):
                reversing = np.log(_all_pairs(margins, tilt * margins, 0 * margins)[0].mean())
            runs.append(reversing + (logsumexp(logs, axis=1) - math.log(SKEWED_SIZE)).sum())
        return np.array(runs) - (tilt - self._tilt) * base


def _saddle(mean_margin: Callable[[float], float], guess: float) -> float:
    """Find the tilt t at which the mean margin is -1 / t, about where it lies among reversals."""

    def drift(log_t: float) -> float:
        return math.asinh(math.exp(log_t) * mean_margin(math.exp(log_t)) + 1)

    if math.isnan(tilt := math.exp(falling_root(drift, math.log(guess), 0.05))):
        raise SamplingError(TOO_NEAR_THE_EDGE)
    return tilt


def _all_pairs(margins: np.ndarray, log_weights: np.ndarray, divergences: np.ndarray) -> np.ndarray:
    """Average w, w f and w f^2 over all pairs of halves, with w the weight on reversals and f = exp(-D).

    Returns a term per draw, whose mean is that average and whose variance is its variance (Hoeffding).
    """
    size, order = margins.shape[1], margins.argsort(axis=1)
    ranked = [margins[half][order[half]] for half in (0, 1)]
    logs = [
        w[rows] - np.arange(3.0)[:, None] * d[rows]
        for w, d, rows in zip(log_weights, divergences, order, strict=True)
    ]
    terms = np.zeros((3, size))
    for own, other in ((0, 1), (1, 0)):
        partners = ranked[other].searchsorted(-ranked[own][::-1], side="right")[::-1]
        paired = np.count_nonzero(partners)
        sums = np.zeros((3, size))
        sums[:, :paired] = np.exp(
            logs[own][:, :paired] + _log_cumsum(logs[other]).take(partners[:paired] - 1, 1)
        )
        if own:  # back in the order drawn, so that the halves' terms are independent
            position = np.empty(size, np.intp)
            position[order[own]] = np.arange(size)
            sums = sums.take(position, 1)
        terms += sums
    return (terms - terms.mean(axis=1, keepdims=True) / 2) / size


def _log_cumsum(logs: np.ndarray) -> np.ndarray:
    top = logs.max(axis=1, keepdims=True)
    if (top[:, 0] - logs[:, 0]).max() > 600:
        return np.logaddexp.accumulate(logs, axis=1)  # slower, but it cannot underflow
    return np.log(np.exp(logs - top).cumsum(axis=1)) + top
