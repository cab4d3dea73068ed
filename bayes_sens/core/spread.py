"""The effect's sampling law at each of many violations, on the scale where its error is symmetric."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtr, stdtrit

from bayes_sens.core.contrast import Contrast

PAIRS = 2_000_000  # of a violation and a posterior draw


class Loadings(Protocol):
    """The arms' means at some violations, and how they move with the sums that a Noise is of."""

    @property
    def means(self) -> np.ndarray:
        """By arm and violation."""

    def errors(self, first: Any, second: Any, noise: np.ndarray) -> np.ndarray:
        """Return, by violation and row of `noise`, the error in a weighted sum of the two means.

        Each weight is a number, or a column with one for each violation.
        """


@dataclass(frozen=True, eq=False)
class Student:
    centre: np.ndarray
    scale: np.ndarray
    df: float

    def tail(self, value: float, sign: float) -> np.ndarray:
        """Return each violation's chance of an effect at or below `value`, or above it if `sign` is -1."""
        return stdtr(self.df, sign * (value - self.centre) / self.scale)

    def limits(self, level: float) -> np.ndarray:
        return self.centre + np.outer([-1, 1], stdtrit(self.df, 0.5 + level / 2) * self.scale)

    def quantile(self, level: float, weight: np.ndarray) -> float:
        """Return that of the mixture over the violations."""
        each = self.centre + stdtrit(self.df, level) * self.scale
        low, high, unit = each.min(), each.max(), float(np.median(self.scale))
        if high - low <= 1e-9 * unit:
            return float(low)
        return brentq(lambda x: weight @ self.tail(x, 1) - level, low, high, xtol=1e-5 * unit, maxiter=500)

    def draw(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.centre[rows] + self.scale[rows] * rng.standard_t(min(self.df, 1e9), len(rows))


@dataclass(frozen=True, eq=False)
class Sampled:
    centre: np.ndarray
    values: np.ndarray  # violation, posterior draw

    @property
    def scale(self) -> np.ndarray:
        return np.sqrt(np.mean((self.values - self.centre[:, None]) ** 2, axis=1))

    def tail(self, value: float, sign: float) -> np.ndarray:
        return np.mean(sign * (self.values - value) <= 0, axis=1)

    def limits(self, level: float) -> np.ndarray:
        return np.quantile(self.values, [0.5 - level / 2, 0.5 + level / 2], axis=1)

    def quantile(self, level: float, weight: np.ndarray) -> float:
        if not np.ptp(weight):
            return float(np.quantile(self.values, level))
        weights = np.broadcast_to(weight[:, None], self.values.shape)
        return float(np.quantile(self.values, level, weights=weights, method="inverted_cdf"))

    def draw(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.values[rows, rng.permutation(len(rows)) % self.values.shape[1]]


Spread = Student | Sampled


@dataclass(frozen=True, eq=False)
class RootNoise:
    """Sampling error of some cells' share, a0, b0, a1 and b1: a t law whose scale matrix is root' root."""

    root: np.ndarray
    df: float

    def spread(self, batches: Iterable[Loadings], size: int, contrast: Contrast, means: np.ndarray) -> Spread:
        centres, variances = [], []
        for batch in batches:
            first, second = contrast.gradient(batch.means[..., None], means)
            errors = batch.errors(first, second, self.root)
            centres.append(contrast.linked(*batch.means))
            variances.append(np.einsum("ij,ij->i", errors, errors))
        return Student(np.concatenate(centres), np.sqrt(np.concatenate(variances)) + 1e-300, self.df)


@dataclass(frozen=True, eq=False)
class DrawnNoise:
    """The same, as how far each posterior draw lies from their mean."""

    draws: np.ndarray

    def spread(self, batches: Iterable[Loadings], size: int, contrast: Contrast, means: np.ndarray) -> Spread:
        """Each batch of violations meets as many draws as `PAIRS` allows, and the batches take them in turn."""
        order = np.random.default_rng(0).permutation(len(self.draws))
        count, centres, values = min(max(PAIRS // size, 1), len(order)), [], []
        for turn, batch in enumerate(batches):
            draws = self.draws[order.take(turn * count + np.arange(count), mode="wrap")]
            moved = (batch.means[arm, :, None] + batch.errors(1 - arm, arm, draws) for arm in (0, 1))
            centres.append(contrast.linked(*batch.means))
            values.append(contrast.linked(*moved))
        return Sampled(np.concatenate(centres), np.vstack(values))


Noise = RootNoise | DrawnNoise
