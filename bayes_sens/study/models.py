"""The propensity and outcome models: cell means, regressions, users' learners, or given predictions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import diags_array

from bayes_sens.core.regression import SEPARATION_PENALTY
from bayes_sens.core.selection import Fit, Response, select_terms
from bayes_sens.core.strata import group_rows, membership
from bayes_sens.core.terms import Design
from bayes_sens.study.learners import cross_fit
from bayes_sens.study.sample import Sample

MODELS = ("propensity", "mu0", "mu1")
PRIOR_PRECISION = 1.0  # of a separated outcome model's coefficients, each of a feature with unit variance


@dataclass(frozen=True, eq=False)
class Models:
    """What the user supplied for each of `MODELS`. The default models do the rest."""

    terms: str  # "auto", "main", or "cells": cell means where they exist, and else main effects
    learners: Mapping[str, Any] = field(default_factory=dict)
    given: Mapping[str, np.ndarray] = field(default_factory=dict)
    folds: np.ndarray | None = None
    origin: str = "given"  # of the given predictions


@dataclass(frozen=True, eq=False)
class Model:
    """A model's predictions and, for a default one, how they move with the data."""

    values: np.ndarray
    words: str
    design: Any = None  # dense, or for cell means sparse
    root: Any = None  # times its transpose, the inverse of the weighted information
    link: Any = 1.0  # the slope of a prediction in its linear predictor


def cell_means(cell: np.ndarray, response: Response, weight: np.ndarray) -> Model:
    totals = np.bincount(cell, weight * response.rows)
    means = np.bincount(cell, weight * response.rows * response.y) / totals
    return Model(means[cell], "cell means", membership(cell, len(totals)), diags_array(totals**-0.5))


class Fitted(Mapping[str, np.ndarray]):
    """Each model's predictions for a sample. A model is fitted when it is first wanted."""

    def __init__(self, sample: Sample, supplied: Models, wider: "Fitted | None" = None) -> None:
        self.sample, self.supplied, self._wider = sample, supplied, wider
        self._names = MODELS if sample.seen.all() else (*MODELS, "seen0", "seen1")
        self._models: dict[str, Model] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        return self.model(name).values

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    @property
    def is_supplied(self) -> bool:
        return bool(self.supplied.learners or self.supplied.given)

    def without(self, sample: Sample) -> "Fitted":
        """Refit on fewer covariates, with the terms that are left. The default models stand in for given ones."""
        supplied = replace(
            self.supplied, given={}, learners=self.supplied.learners if sample.covariates else {}
        )
        return Fitted(sample, supplied, self)

    def model(self, name: str) -> Model:
        if name not in self._models:
            self._models[name] = self._fit(name)
        return self._models[name]

    def response(self, name: str) -> Response:
        sample = self.sample
        if name == "propensity":
            rows, y, logistic = np.ones(len(sample), bool), 1.0 * sample.treated, True
        elif name.startswith("seen"):
            rows, y, logistic = sample.treated == (name == "seen1"), 1.0 * sample.seen, True
        else:
            rows, y, logistic = (
                (sample.treated == (name == "mu1")) & sample.seen,
                sample.outcome,
                sample.binary,
            )
        people, squares = (np.where(np.isnan(part), 1, part) for part in (sample.count, sample.squares))
        # A propensity of 0 or 1 must show, since it decides the overlap.
        penalty = SEPARATION_PENALTY if name == "propensity" else PRIOR_PRECISION / people[rows].sum()
        return Response(rows, y, logistic, people, squares, penalty=penalty)

    @cached_property
    def design(self) -> Design | None:
        """The default regressions' terms; None where they are cell means."""
        return None if self._cell is not None else self._selected[0]

    @cached_property
    def covariates(self) -> dict[str, Any]:
        """The covariates as the models see them: without bins."""
        return {name: covariate.unbinned() for name, covariate in self.sample.covariates.items()}

    @cached_property
    def _cell(self) -> np.ndarray | None:
        """Each row's cell, if every covariate is a category and every cell has outcomes in both arms."""
        sample, covariates = self.sample, list(self.covariates.values())
        main_only = self.supplied.terms == "main"
        if any(c.values is not None for c in covariates) or (main_only and len(covariates) > 1):
            return None
        cell, _ = group_rows(covariates, len(sample))
        both = all(np.bincount(cell, arm & sample.seen).all() for arm in (sample.treated, ~sample.treated))
        return cell if both else None

    @cached_property
    def _selected(self) -> tuple[Design, dict[str, Fit]]:
        sample, wider = self.sample, self._wider
        if wider is not None and wider.design is not None:
            lost = [name for name in wider.design.covariates if name not in sample.covariates]
            return wider.design.changed(wider.design.added, lost), {}
        design = Design(self.covariates, sample.weight)
        groups = [self._defaults(group) for group in (["mu0", "mu1"], ["propensity"])]
        groups = [group for group in groups if group]
        if self.supplied.terms != "auto" or not groups:
            return design, {}
        records = sample.records
        scatter = sample.total(
            records.weight**2 / records.count * (records.outcome - sample.outcome[records.row]) ** 2
        )
        responses = [
            [replace(self.response(name), scatter=scatter if name != "propensity" else 0.0) for name in group]
            for group in groups
        ]
        design, fits = select_terms(
            design, responses, records.cluster if len(records.row) == len(sample) else None
        )
        return design, {
            name: fit for pair in zip(groups, fits, strict=True) for name, fit in zip(*pair, strict=True)
        }

    def _defaults(self, names: Sequence[str]) -> list[str]:
        return [
            name for name in names if name not in self.supplied.given and name not in self.supplied.learners
        ]

    def _fit(self, name: str) -> Model:
        sample, supplied, response = self.sample, self.supplied, self.response(name)
        if name in supplied.given:
            return Model(supplied.given[name], supplied.origin)
        if name in supplied.learners and supplied.folds is not None:
            learner = supplied.learners[name]
            values = cross_fit(learner, self.covariates, response, sample.weight, supplied.folds)
            return Model(
                values, f"{type(learner).__name__}, cross-fitted in {supplied.folds.max() + 1} folds"
            )
        if self._cell is not None:
            return cell_means(self._cell, response, sample.weight)
        design, fits = self._selected
        fit = fits.get(name) or response.fit(design, self._start(name))
        words = f"{'logistic' if response.logistic else 'least-squares'} regression"
        if fit.regression.separated:
            words += ", lightly penalised because the data are separated"
        root = fit.regression.root() / np.sqrt(sample.weight @ response.rows)
        return Model(fit.values, words, fit.matrix, root, fit.link)

    def _start(self, name: str) -> np.ndarray | None:
        fit = (
            None if self._wider is None or self._wider.design is None else self._wider._selected[1].get(name)
        )
        return None if fit is None else fit.logits
