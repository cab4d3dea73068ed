"""Weighted draws from a Beta below a limit that differs for each draw, without special functions."""

import math

import numpy as np
from scipy.special import betaln, exprel

KNOT_STEP = 0.15


class TruncatedBeta:
    """Proposes v = logit(B) from a piecewise-linear stand-in h for its log CDF; the weights make it exact."""

    def __init__(self, a: float, b: float, lowest_limit: float, highest_limit: float) -> None:
        self._a, self._b, self._log_norm = a, b, betaln(a, b)
        centre, width = math.log((a + 1) / (b + 1)), math.sqrt(1 / (a + 1) + 1 / (b + 1))
        left = min(lowest_limit, -math.log1p(a + b)) - 5  # below here the density is exp(a v)
        low, high = (math.asinh((v - centre) / width) for v in (left, highest_limit))
        knots = centre + width * np.sinh(np.arange(low, high + 2 * KNOT_STEP, KNOT_STEP))
        level, gaps = self._log_density(knots), knots[1:] - knots[:-1]
        masses = np.maximum(level[1:], level[:-1]) + np.log(gaps * exprel(-np.abs(level[1:] - level[:-1])))
        self._knots = knots
        self._h = np.logaddexp.accumulate(np.concatenate([level[:1] - math.log(a), masses]))
        self._slope = np.concatenate([[a], np.maximum((self._h[1:] - self._h[:-1]) / gaps, 1e-300)])

    def draw(self, limit: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return v <= limit, and log weights whose mean is P(v <= limit)."""
        fall = rng.standard_exponential(len(limit))
        h = np.interp(limit, self._knots, self._h) - fall
        piece = self._h.searchsorted(h)
        slope = self._slope[piece]
        v = self._knots[piece] - (self._h[piece] - h) / slope
        return v, self._log_density(v) + fall - np.log(slope)

    def _log_density(self, v: np.ndarray) -> np.ndarray:
        return self._a * v - (self._a + self._b) * np.log1p(np.exp(v)) - self._log_norm
