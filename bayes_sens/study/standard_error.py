"""The estimate's standard error, from its influence function."""

import numpy as np

from bayes_sens.core.regression import design_matrix
from bayes_sens.study.estimators import Predictions, population, terms
from bayes_sens.study.models import Fit, task
from bayes_sens.study.sample import Sample

STEP = 1e-30  # a complex step gives a derivative that is exact to rounding


def standard_error(
    sample: Sample, fit: Fit, estimator: str, estimand: str, arms: tuple[float, float] = (-1, 1)
) -> float:
    """Return the sandwich standard error, which allows for the fitting of the default regressions.

    It is that of the two arms' mean outcomes times `arms`, summed: by default the effect.
    With cell means every estimator equals AIPW. With learners or given predictions only AIPW's formula
    is known, so imputation borrows it.
    """
    records, share = sample.records, sample.weight / sample.weight.sum()
    if fit.cell_means or (estimator == "imputation" and not {"mu0", "mu1"} <= set(fit.regressions)):
        estimator = "aipw"

    def effect(y: np.ndarray = sample.outcome, fitted: Predictions = fit.predictions) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):  # a given propensity of 0 or 1 leaves it unknown
            a1, b1, a0, b0 = terms(estimator, estimand, sample.treated, y, fitted)
            return arms[0] * (a0 + b0) + arms[1] * (a1 + b1)

    # A record's influence is its row's, plus `per_outcome` times its distance from the row's mean outcome.
    target = population(estimand, sample.treated)
    influence = effect()
    influence -= (share @ influence) / (share @ target) * target
    per_outcome = effect(y=sample.outcome + STEP * 1j).imag / STEP
    design = design_matrix(list(sample.covariates.values())) if fit.regressions else np.empty(0)
    for name, regression in fit.regressions.items():
        rows, y, _ = task(sample, name)
        fitted, features = getattr(fit.predictions, name), regression.features(design)
        link = fitted * (1 - fitted) if regression.logistic else 1.0
        pull = effect(fitted=fit.predictions._replace(**{name: fitted + STEP * 1j})).imag / STEP
        information = features.T @ (features * (share * rows * link)[:, None])
        leverage = rows * (features @ np.linalg.lstsq(information, (share * pull * link) @ features, 1e-9)[0])
        influence += leverage * (y - fitted)
        per_outcome += leverage * (name != "propensity")

    row = records.row
    total = records.weight * (influence[row] + per_outcome[row] * (records.outcome - sample.outcome[row]))
    if records.cluster is None:
        squares, independent = np.sum(total**2 / records.count), records.count.sum()
    else:
        squares, independent = np.sum(np.bincount(records.cluster, total) ** 2), records.cluster.max() + 1
    return float(np.sqrt(squares * independent / (independent - 1)) / (sample.weight @ target))
