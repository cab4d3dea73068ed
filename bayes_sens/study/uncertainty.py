"""What a study's sums could have been: the interface of its sampling law, and of a user's posterior."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from bayes_sens.core.spread import Noise
from bayes_sens.core.strata import Strata, Sums
from bayes_sens.study.row_noise import RowNoise

# A function of each stratum's own share, a0, b0, a1 and b1, which keeps their axes.
Statistic = Callable[[Sums], np.ndarray]
NOISY = 5  # the leading fields of Sums, which decide the arms' means


class Uncertainty(Protocol):
    words: str  # where an interval comes from

    @property
    def covariance(self) -> np.ndarray:
        """Of the two arms' means."""

    def quantile(self, level: float) -> float:
        """Return that of an estimate's error, in standard errors."""

    def limits(self, statistic: Statistic, strata: Strata, level: float) -> np.ndarray:
        """Return the lower limits of a statistic, and then the upper. Its error should be symmetric."""

    def noise(self, cells: Strata) -> Noise:
        """Return the joint error of the sums that decide the means."""

    def of_rows(self, picked: np.ndarray, expansion: np.ndarray) -> RowNoise:
        """Return the error of any reweighting, from some rows that each stand for `expansion` of them."""

    def replicates(self, strata: Strata, count: int, seed: int, times: Any = 1.0) -> Sums:
        """Return how far replicates, on a first axis, lie from the strata's sums.

        For one seed they are the same replicates of the study, whatever the strata. Each row counts `times` its weight.
        """
