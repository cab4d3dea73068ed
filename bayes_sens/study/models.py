"""The propensity and outcome models: cell means, regressions, users' learners, or given predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayes_sens.core.checks import listing
from bayes_sens.core.regression import Regression, design_matrix, fit_regression
from bayes_sens.core.strata import group_rows
from bayes_sens.study.estimators import Predictions
from bayes_sens.study.learners import cross_fit
from bayes_sens.study.sample import Sample


@dataclass(frozen=True, eq=False)
class Fit:
    predictions: Predictions
    kinds: Mapping[str, str]  # how each prediction was made, in words
    regressions: Mapping[str, Regression] = field(default_factory=dict)
    cell_means: bool = False


@dataclass(frozen=True, eq=False)
class Models:
    """What the user supplied for each of `Predictions`. The default models do the rest."""

    learners: Mapping[str, Any] = field(default_factory=dict)
    given: Mapping[str, np.ndarray] = field(default_factory=dict)
    folds: np.ndarray | None = None

    def fit(self, sample: Sample) -> Fit:
        cell = _full_cells(sample)
        needs_design = self.learners or (cell is None and len(self.given) < len(Predictions._fields))
        design = design_matrix(list(sample.covariates.values())) if needs_design else np.empty(0)
        values, kinds, regressions = {}, {}, {}
        for name in Predictions._fields:
            rows, y, binary = task(sample, name)
            if name in self.given:
                values[name], kinds[name] = self.given[name], "given"
            elif name in self.learners and self.folds is not None:
                learner = self.learners[name]
                values[name] = cross_fit(learner, design, y, sample.weight, rows, self.folds, binary)
                kinds[name] = f"{type(learner).__name__}, cross-fitted in {self.folds.max() + 1} folds"
            elif cell is not None:
                weight = sample.weight * rows
                values[name] = (np.bincount(cell, weight * y) / np.bincount(cell, weight))[cell]
                kinds[name] = "cell means"
            else:
                regression = fit_regression(design[rows], y[rows], sample.weight[rows], logistic=binary)
                values[name], regressions[name] = regression.predict(design), regression
                kinds[name] = f"main-effects {'logistic' if binary else 'least-squares'} regression"
                if regression.separated:
                    kinds[name] += ", lightly penalised because the data are separated"
        return Fit(Predictions(**values), kinds, regressions, set(kinds.values()) == {"cell means"})


def task(sample: Sample, name: str) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the rows that a model learns from, its target, and whether that is binary."""
    if name == "propensity":
        return np.ones(len(sample.treated), bool), 1.0 * sample.treated, True
    return sample.treated == (name == "mu1"), sample.outcome, sample.binary


def _full_cells(sample: Sample) -> np.ndarray | None:
    """Return each row's cell, if every covariate is a category and every cell holds both arms."""
    if any(covariate.values is not None for covariate in sample.covariates.values()):
        return None
    cell, _ = group_rows(list(sample.covariates.values()), len(sample.treated))
    both = np.bincount(cell, sample.treated).all() and np.bincount(cell, ~sample.treated).all()
    return cell if both else None


def check_overlap(sample: Sample, fit: Fit, estimator: str, estimand: str) -> None:
    """Refuse to divide by a propensity of 0 or 1. For the ATT, people who are never treated do no harm."""
    if estimator == "imputation":
        return
    e, regression = fit.predictions.propensity, fit.regressions.get("propensity")
    edge = 1e-12
    certain = (e > 1 - edge) | ((e < edge) & (sample.treated | (estimand == "ate")))
    problem = (
        f"{np.average(certain, weights=sample.weight):.2%} of the sample has a propensity of 0 or 1"
        if certain.any()
        else ""
    )
    if regression is not None and regression.separated:  # the penalty alone keeps these off 0 and 1
        levels = one_arm_levels(sample, estimand)
        if levels:
            problem = f"{listing(levels)} holds one arm only, so its propensity is 0 or 1"
        elif e.max() > 0.99 or (estimand == "ate" and e.min() < 0.01):
            problem = "The covariates separate the arms, so some propensities are 0 or 1"
    if problem:
        raise ValueError(
            f"{problem}, and {estimator!r} cannot weight such rows. Keep the rows where both arms occur, "
            'merge rare levels, use a smoother propensity model, or use estimator="imputation".'
        )


def one_arm_levels(sample: Sample, estimand: str) -> list[str]:
    """Name the levels in which the estimand needs an arm that is not there."""
    found = []
    for name, covariate in sample.covariates.items():
        if covariate.codes is not None:
            treated, control = (
                np.bincount(covariate.codes, arm) > 0 for arm in (sample.treated, ~sample.treated)
            )
            lacking = treated != control if estimand == "ate" else treated & ~control
            found += [f"{name}={covariate.levels[code]}" for code in np.flatnonzero(lacking)]
    return found
