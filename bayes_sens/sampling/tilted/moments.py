"""Running sums of an importance sampler, in constant memory."""

import math

import numpy as np

BATCH_VALUES = 2**16  # small enough to stay in the processor's cache
MOST_PER_BATCH = 2**13

# Once glibc has freed one large block, it reuses memory for smaller ones instead of mapping it afresh each batch.
np.empty(32 * BATCH_VALUES)


def batch_size(coordinates: int, wanted: int) -> int:
    return max(min(wanted, BATCH_VALUES // coordinates, MOST_PER_BATCH), 64)


class Moments:
    """Takes rows w, w f and w f^2 for weights w and sensitivities f."""

    def __init__(self) -> None:
        self.count, self.ess, self._centre = 0, 0.0, 0.0
        self._sums, self._products = np.zeros(3), np.zeros((2, 2))

    def add(self, moments: np.ndarray) -> None:
        self.count += moments.shape[1]
        first = not self._sums[0]
        self._sums += moments.sum(axis=1)
        if not self._sums[0]:
            return
        if first:
            self._centre = self.value  # centring keeps the error accurate when f barely varies
        w, residual = moments[0], moments[1] - self._centre * moments[0]
        self._products += [[w @ w, (cross := w @ residual)], [cross, residual @ residual]]
        self.ess = float(self._sums[0] ** 2 / self._products[0, 0]) if self._products[0, 0] else 0.0
        if self.ess and 1e-10 < self.relative_variance < math.inf and (mcse := self.mcse):
            self.ess = min(self.ess, self.relative_variance * (self.value / mcse) ** 2)

    def still_needed(self, ess: int) -> int:
        return int(self.count * (1.02 * ess / max(self.ess, 1) - 1))

    @property
    def value(self) -> float:
        return float(self._sums[1] / self._sums[0])

    @property
    def mcse(self) -> float:
        contrast = np.array([self._centre - self.value, 1])
        return math.sqrt(max(contrast @ self._products @ contrast, 0)) / float(self._sums[0])

    @property
    def relative_variance(self) -> float:
        """The variance of f over reversals, relative to its squared mean."""
        return float(self._sums[2] / self._sums[0]) / self.value**2 - 1 if self.value > 1e-100 else math.inf

    @property
    def mean_weight(self) -> float:
        return float(self._sums[0] / self.count)

    @property
    def mean_weight_error(self) -> float:
        """The standard error of the mean weight, relative to it."""
        return math.sqrt(max(self._products[0, 0] / self._sums[0] ** 2 - 1 / self.count, 0))
