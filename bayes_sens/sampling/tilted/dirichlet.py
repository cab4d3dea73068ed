"""Reversals under a Dirichlet prior.

With c_s the margin of stratum s alone, shares p reverse the decision when c . p <= 0. Split the strata by
the sign of c. The shares within each side are drawn from gammas tilted towards a reversal. With m+ and m- the
mean |c| of each side under those shares, the positive side's part B of their mass is then drawn from its
Beta law below m- / (m+ + m-). So every draw reverses.
"""

import math
from typing import Any

import numpy as np

from bayes_sens.core.problem import Problem
from bayes_sens.sampling.tilted.inversion import log_probability, saddle
from bayes_sens.sampling.tilted.moments import Moments
from bayes_sens.sampling.tilted.truncated_beta import TruncatedBeta

UNDERFLOW_ALPHA = 0.06  # a gamma of smaller shape can round to 0


def gammas(
    alpha: np.ndarray, size: int, rng: np.random.Generator, out: np.ndarray | None = None
) -> np.ndarray:
    """Draw a row of gammas per alpha. Each column is right up to a factor, and never all zero."""
    out = np.empty((len(alpha), size)) if out is None else out
    if (largest := alpha.max()) < UNDERFLOW_ALPHA:
        logs = np.log(gammas(alpha + 1, size, rng)) - rng.standard_exponential(out.shape) / alpha[:, None]
        return np.exp(logs - logs.max(axis=0), out=out)
    if largest == alpha.min() == 1:  # the default prior; NumPy's vectorised log beats its samplers
        np.subtract(1, rng.random(out=out), out=out)
        return np.negative(np.log(out, out=out), out=out)
    if largest == alpha.min():
        return rng.standard_gamma(largest, out=out)
    for row, shape in zip(out, alpha.tolist(), strict=True):  # faster than broadcasting the shapes
        rng.standard_gamma(shape, out=row)
    return out


def dirichlet(alpha: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    mass = gammas(alpha, size, rng)
    return mass / mass.sum(axis=0)


def stratum_margins(problem: Problem) -> np.ndarray:
    """Return c, the margin of each stratum alone."""
    c = problem.excess + problem.slope - problem.slope @ problem.assumed
    c[np.abs(c) <= problem.decision.tolerance] = 0
    return c


class DirichletProposal:
    usual_efficiency, log_weight_ceiling = 0.95, None

    def __init__(self, problem: Problem, law: Any) -> None:
        self._problem, self._law, alpha = problem, law, law.alpha
        c = stratum_margins(problem)
        self._up, self._down, self._level = (np.flatnonzero(side) for side in (c > 0, c < 0, c == 0))
        self.log_p = 0.0
        if not len(self._up):
            return
        moving = np.concatenate([self._up, self._down])
        c, alpha, split = c[moving], alpha[moving], len(self._up)
        point = saddle(c, alpha)
        self.log_p = log_probability(c, alpha, point)
        # A gamma of small shape is nearly always 0, however it is tilted. If reversals need one to be large,
        # add an exponential to one negative stratum: that multiplies the proposal's density by m-.
        # That would cost precision where the whole negative side is light and any of it reverses easily.
        needs_jump = alpha[c.argmin()] < 1 and point.rates.min() < 0.3 and len(self._down) > 1
        easy = (a_down := alpha[split:].sum()) < 1 and self.log_p > math.log(a_down) - 4
        self._size_biased = bool(needs_jump and not easy)
        rates = (saddle(c, alpha, size_biased=True) if self._size_biased else point).rates
        self._alpha, self._split, self._order = alpha, split, moving
        self._row_of = np.argsort(np.concatenate([moving, self._level]))
        self._projections = np.stack([1 / rates, np.abs(c) / rates, np.ones(len(c))])
        self._totals = float(alpha[:split].sum()), float(alpha[split:].sum())
        self._log_constant = -alpha @ np.log(rates) - self.log_p
        if self._size_biased:
            pull = (alpha * self._projections[1])[split:]
            self._picks = pull / pull.sum()
            self._log_constant += math.log(pull.sum() / self._totals[1])
        rising, falling = c[:split], -c[split:]
        limits = math.log(falling.min() / rising.max()), math.log(falling.max() / rising.min())
        self._balance = TruncatedBeta(*self._totals, *limits)

    def weighted(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return reversing shares, and log weights whose exponentials have mean 1."""
        if not len(self._up):
            return self._law.draw(size, rng), np.zeros(size)
        split, (a_up, a_down) = self._split, self._totals
        mass = np.empty((len(self._alpha), size))
        up, down = gammas(self._alpha[:split], size, rng, mass[:split]), mass[split:]
        if self._size_biased:
            picked = rng.choice(len(down), size, p=self._picks)
            down[:] = rng.standard_gamma(
                self._alpha[split:, None] + (np.arange(len(down))[:, None] == picked)
            )
        else:
            gammas(self._alpha[split:], size, rng, down)
        total_up, margin_up, raw_up = self._projections[:, :split] @ up
        total_down, margin_down, raw_down = self._projections[:, split:] @ down
        m_down = margin_down / total_down
        logit, log_weight = self._balance.draw(np.log(m_down * total_up / margin_up), rng)
        # raw / total is 1 + t m+ on one side and 1 - t m- on the other, free of cancellation.
        log_weight += a_up * np.log(raw_up / total_up) + self._log_constant
        log_weight += (a_down + self._size_biased) * np.log(raw_down / total_down)
        if self._size_biased:
            log_weight -= np.log(m_down)
        odds = np.exp(logit)
        up *= odds / ((1 + odds) * total_up)
        down *= 1 / ((1 + odds) * total_down)
        mass *= self._projections[0, :, None]
        shares = mass.take(self._row_of, axis=0, mode="clip")
        if len(self._level):  # these strata cannot affect the sign, so they keep their prior
            rest = dirichlet(np.r_[self._law.alpha[self._level], a_up + a_down], size, rng)
            shares[self._level] = rest[:-1]
            shares[self._order] *= rest[-1]
        return shares.T, log_weight

    def moments(self, size: int, rng: np.random.Generator) -> np.ndarray:
        shares, log_weight = self.weighted(size, rng)
        weight, sensitivity = np.exp(log_weight), np.exp(-self._problem.divergence(shares))
        return np.array([weight, (product := weight * sensitivity), product * sensitivity])

    def covered(self, tally: Moments) -> bool:
        """Check the weights against the exact P(reversal): a shortfall means a region not yet visited."""
        return abs(tally.mean_weight - 1) < 5 * tally.mean_weight_error + 1e-4

    def conclude(self, tally: Moments, rng: np.random.Generator) -> tuple[float, float, float, float]:
        return tally.value, tally.mcse, self.log_p, 0.0
