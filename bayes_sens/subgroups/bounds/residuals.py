"""What a fit that never sees the treatment leaves of the outcome.

With no effect the residuals are as fixed as the outcomes, so a test of them is as valid, however wrong the fit
(Rosenbaum 2002, "Covariance adjustment in randomized experiments and observational studies"). A good fit removes
noise, and the bias that inexact matching leaves.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayes_sens.core.columns import Covariate
from bayes_sens.core.regression import design_matrix, fit_regression
from bayes_sens.subgroups.bounds.deviate import pair_differences, typical
from bayes_sens.subgroups.bounds.sets import MatchedSets

STEPS = 10
ROWS_PER_COLUMN = 3
ROWS_PER_BEND = 30
KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)
WIDENING = 1.05  # the most by which a fit that is kept may widen the differences within sets


@dataclass(frozen=True)
class BlindFit:
    """Huber's regression, so that a few huge outcomes add no noise to everyone else's."""

    features: np.ndarray  # uncorrelated, with a mean square of 1
    scale: float  # the typical difference within a set
    trim: float

    def rescaled(self, sets: MatchedSets, outcome: np.ndarray) -> "BlindFit":
        return replace(self, scale=typical(np.abs(pair_differences(sets, outcome))))

    def residuals(self, outcome: np.ndarray) -> np.ndarray:
        left = outcome - self._projected(outcome.clip(*np.quantile(outcome, [0.01, 0.99])))
        for _ in range(STEPS):
            left -= self._projected(self.clipped(left))
        step = 1e-9 * self.scale  # units that are alike stay tied
        return np.rint(left / step) * step

    def clipped(self, residuals: np.ndarray) -> np.ndarray:
        reach = self.scale * self.trim / 2
        return residuals.clip(-reach, reach)

    def _projected(self, values: np.ndarray) -> np.ndarray:
        return self.features @ (values @ self.features / len(values))


def blind_fit(
    sets: MatchedSets, outcome: np.ndarray, covariates: Sequence[Covariate], trim: float
) -> BlindFit | None:
    """None if the covariates are matched exactly, are too many for the rows, or only add noise."""
    if not any(sets.varies(np.asarray(c.values if c.codes is None else c.codes)).any() for c in covariates):
        return None
    sizes = np.abs(pair_differences(sets, outcome))
    design = design_matrix([*covariates, *_bends(covariates, len(outcome))])
    fit = BlindFit(fit_regression(design, outcome, logistic=False).features(design), typical(sizes), trim)
    if ROWS_PER_COLUMN * fit.features.shape[1] > len(outcome):
        return None
    left = pair_differences(sets, fit.residuals(outcome))
    spread, before = (np.mean(fit.clipped(gaps / 2) ** 2) for gaps in (left, sizes))
    return fit if spread <= WIDENING * before else None


def _bends(covariates: Sequence[Covariate], rows: int) -> list[Covariate]:
    """Terms that let each continuous covariate's line bend at some quantiles, if the rows can bear them."""
    continuous = [(c.name, c.values) for c in covariates if c.values is not None]
    if ROWS_PER_BEND * len(KNOTS) * len(continuous) > rows:
        return []
    return [
        Covariate(name, values=np.maximum(x - knot, 0))
        for name, x in continuous
        for knot in np.unique(np.quantile(x, KNOTS))
    ]
