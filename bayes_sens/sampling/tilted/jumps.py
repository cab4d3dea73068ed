"""Reversals under log-normals, where one coordinate may jump far and leave the others little to do.

No one tilt serves these: the longer the jump, the less the others are tilted. So the proposal is a mixture over
a ladder of tilts. On each rung the tilt stops short of a jump, and about one coordinate makes up what the others
leave undone. A coordinate's gain is how much it takes off the margin.

The normal approximations below are too rough for tails as heavy as a power's, so custom priors do not come here.
"""

import math
from typing import Any

import numpy as np
from scipy.special import log_ndtr

from bayes_sens.core.problem import Problem
from bayes_sens.sampling.tilted.grid import KNOTS, NOTHING, GridLaw, Picker, Pieces
from bayes_sens.sampling.tilted.independent import Coordinates, PairedProposal

# Differences in log weight, below which a single tilt does as well.
FELT = 2.5  # across the margin's interquartile range
FAR_OFF = 4  # between its mean and a reversal

MAX_COORDINATES = 600  # memory grows with coordinates times knots times rungs
MAX_RUNGS = 100
RUNG = 1.5  # how far each rung moves the sum of the gains, in its standard deviations
MINOR = 0.03  # a rung with a smaller share of the reversals, over its neighbour's, hands it to that neighbour
LEAST = 0.003  # of the draws, for each rung that is kept
SPARE = 0.98  # the most that a coordinate jumps, so that no value is ruled out


def applies(problem: Problem, law: GridLaw) -> bool:
    """Whether a tilt that nearly makes one coordinate jump all the way moves the others, and yet falls short."""
    y = Coordinates(problem, law)
    if not (y.gap and 1 < len(y.slope) <= MAX_COORDINATES and (alone := _alone(y, law).max()) > NOTHING):
        return False
    tilt, spread = -0.8 * min(alone, 0) / y.gap, np.linalg.norm(y.slope * np.diff(law.quartiles)[:, 0])
    return bool(tilt * spread > FELT and tilt * y.mean_margin(tilt) > FAR_OFF)


def _alone(y: Coordinates, law: GridLaw) -> np.ndarray:
    """Return roughly the log of each coordinate's chance to reverse the decision alone."""
    x, logs = law.nodes
    return logs.max(axis=1, where=y.unit[:, None] * x < y.floor[:, None], initial=NOTHING)


class JumpProposal(PairedProposal):
    usual_efficiency = 0.6

    def __init__(self, problem: Problem, law: GridLaw) -> None:
        self._y = y = Coordinates(problem, law)
        (x, logs), lead = law.nodes, int((alone := _alone(y, law)).argmax())
        ends = law.quartiles[lead].mean(), y.unit[lead] * y.floor[lead]
        count = int(np.clip(-alone[lead], 50, 500))  # of further knots, along the likeliest jump
        steps, step = np.linspace(ends[0], 1.1 * ends[1] - 0.1 * ends[0], count, retstep=True)
        knots = KNOTS[(logs > alone[lead] - 40).any(axis=0)]  # the rest would be lost in rounding
        knots = np.union1d(knots, np.interp(steps, x[lead], KNOTS))
        (x, logs), widths = law.at(knots), np.gradient(knots)
        values = y.unit[:, None] * x
        gains, blur = -y.slope[:, None] * values, y.slope[lead] * abs(step) / 2
        # The reversals that carry the mean of exp(-D) may have far shorter jumps, and need rungs of their own.
        (self._log_scale, *plain), (_, *near) = (
            _ladder(own, widths, gains, y.base, -y.slope * y.floor, lead, blur)
            for own in (logs, logs - y.weight[:, None] * y.divergences(values))
        )
        shares, densities = np.r_[plain[0], near[0]] + 2 * LEAST, np.r_[plain[1], near[1]] / widths
        self._shares = shares / shares.sum()
        # The rungs share their shape within each piece, so that one look-up gives every rung's density.
        self._pieces = Pieces(law, knots, np.log(blend := np.tensordot(self._shares, densities, 1)))
        ratios = (densities[..., 1:] + densities[..., :-1]) / (blend[:, 1:] + blend[:, :-1])
        masses = ratios * self._pieces.masses
        ratios *= law.masses.mean(axis=0)[:, None] / masses.sum(axis=2, keepdims=True)
        self._pick = Picker(np.concatenate(masses))
        self._log_ratios = np.log(ratios).reshape(len(ratios), -1).T.copy()

    def _halved(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        halves, count = self._y.halves, len(self._y.slope)
        rung = rng.choice(len(self._shares), (2, size), p=self._shares)[halves.argmax(axis=0)]
        piece = self._pick(count * rung + np.arange(count)[:, None], rng) - len(self._log_ratios) * rung
        x, logs = self._pieces.within(piece, rng)
        ratios = np.array(
            [self._log_ratios.take(piece[own > 0], axis=0).sum(axis=0).T.copy() for own in halves]
        )
        y, top = self._y.unit[:, None] * x, ratios.max(axis=1)
        mixed = top + np.log(self._shares @ np.exp(ratios - top[:, None]))
        return y, self._y.margins(y), halves @ logs - mixed - self._log_scale / 2


def _ladder(
    logs: np.ndarray,
    widths: np.ndarray,
    gains: np.ndarray,
    need: float,
    most: np.ndarray,
    lead: int,
    blur: float,
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return a rough log P(the gains add up to `need`), each rung's share of it, and its masses at the knots.

    `logs` and `gains` have a row per coordinate and a column per knot. A gain of `most` reverses alone. Normal
    noise of size `blur` is added to the sum, so that no density falls off a cliff between two knots.
    """
    with np.errstate(all="ignore"):
        falls = -np.gradient(logs, axis=1) / np.gradient(gains, axis=1)
    falls[(gains > most[:, None]) | np.isnan(falls)] = -np.inf
    steepest, logs = falls.max(axis=1, keepdims=True), logs + np.log(widths)

    def short(tilt: float) -> np.ndarray:
        """Return the gain past which the density falls too slowly to hold the tilt back."""
        return gains.max(axis=1, where=falls >= np.minimum(tilt, steepest), initial=-1e100, keepdims=True)

    def rung(tilt: float) -> tuple[Any, ...]:
        capped = np.minimum(gains, short(tilt))
        masses = logs + tilt * capped
        masses = np.exp(np.maximum(masses - (top := masses.max(axis=1, keepdims=True)), -600))
        masses /= (total := masses.sum(axis=1, keepdims=True))
        mean = np.vecdot(masses, capped)
        variance = np.vecdot(masses, (capped - mean[:, None]) ** 2)
        return tilt, masses, (top + np.log(total))[:, 0], mean, variance

    rungs, limit = [rung(0.0)], 1.3 * np.sort(steepest[:, 0])[1]  # past it, two coordinates would jump
    while len(rungs) < MAX_RUNGS:
        tilt, _, _, mean, variance = rungs[-1]
        if mean.sum() > need + (spread := math.sqrt(variance.sum())) or tilt > limit:
            break
        rungs.append(rung(tilt + RUNG / spread))
    tilts, masses, *moments = (np.array(column) for column in zip(*rungs, strict=True))

    # At each knot, the chance that the others gain what is left: a normal tail, from the rung that comes nearest.
    log_mgf, mean, variance = (each.sum(axis=1) - each.T for each in moments)
    log_mgf, mean, variance = log_mgf + (tilts * blur) ** 2 / 2, mean + tilts * blur**2, variance + blur**2
    left = need - gains
    nearest = (left[:, None] > (mean[:, 1:, None] + mean[:, :-1, None]) / 2).sum(axis=1)
    level, centre, sd = (
        np.take_along_axis(each, nearest, axis=1)
        for each in (log_mgf - tilts * (mean - tilts * variance / 2), mean - tilts * variance, variance**0.5)
    )
    far = gains > short(np.inf)
    far[lead] = True  # whose short gains stand for the reversals without a jump
    jumps = np.full(logs.shape, -np.inf)
    jumps[far] = (logs + level)[far] + log_ndtr(((centre - left) / sd)[far])
    jumps = np.exp(jumps - (top := jumps.max()))
    jumps /= (total := jumps.sum())

    shares = np.bincount(nearest.ravel(), jumps.ravel())
    kept = np.flatnonzero(shares > MINOR * np.convolve(shares, [1, 0, 1])[1:-1] + 1e-6)
    nearest = np.searchsorted((kept[1:] + kept[:-1]) / 2, nearest)
    jumps = jumps * (nearest == np.arange(len(kept))[:, None, None])
    shares = jumps.sum(axis=(1, 2))
    jumps *= SPARE / shares[:, None, None]
    return float(top) + math.log(total), shares, jumps + (1 - jumps.sum(axis=2, keepdims=True)) * masses[kept]
