"""The propensity and outcome models: cell means, regressions, users' learners, or given predictions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from scipy.sparse import diags_array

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
    fit: Fit | None = None
    sizes: Any = None  # the weight of each cell

    @cached_property
    def root(self) -> Any:
        """Times its transpose, the inverse of the weighted information."""
        return self.fit.root() if self.fit else diags_array(self.sizes**-0.5)

    @property
    def link(self) -> Any:
        """The slope of a prediction in its linear predictor."""
        return self.fit.link if self.fit else 1.0


def cell_means(cell: np.ndarray, response: Response, weight: np.ndarray) -> Model:
    totals = np.bincount(cell, weight * response.rows)
    means = np.bincount(cell, weight * response.rows * response.y) / totals
    return Model(means[cell], "cell means", membership(cell, len(totals)), sizes=totals)


class Fitted(Mapping[str, np.ndarray]):
    """Each model's predictions for a sample. A model is fitted when it is first wanted."""

    def __init__(self, sample: Sample, supplied: Models, wider: "Fitted | None" = None) -> None:
        self.sample, self.supplied, self._wider = sample, supplied, wider
        self._names = MODELS if sample.seen.all() else (*MODELS, "seen0", "seen1")
        self._models: dict[str, Model] = {}
        self._responses: dict[str, Response] = {}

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
        wider = self._without_given if self.supplied.given else self
        if len(sample.covariates) == len(self.sample.covariates):
            return wider
        return Fitted(sample, wider.supplied if sample.covariates else Models(self.supplied.terms), wider)

    def model(self, name: str) -> Model:
        if name not in self._models:
            self._models[name] = self._fit(name)
        return self._models[name]

    def response(self, name: str) -> Response:
        if self._wider is not None:
            return self._wider.response(name)
        if name not in self._responses:
            self._responses[name] = _response(self.sample, name)
        return self._responses[name]

    @cached_property
    def design(self) -> Design | None:
        """The default regressions' terms, before any covariate was left out; None where they are cell means."""
        return None if self._cell is not None else (self._wider or self)._selected[0]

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
    def _without_given(self) -> "Fitted":
        return Fitted(self.sample, replace(self.supplied, given={}))

    @cached_property
    def _selected(self) -> tuple[Design, dict[str, Fit]]:
        sample = self.sample
        design = Design(self.covariates, sample.weight, count=self.response("propensity").count)
        supplied = {*self.supplied.given, *self.supplied.learners}
        kinds = self._names[1:3], self._names[:1], self._names[3:]  # outcomes, treatment, and being seen
        groups = [[name for name in kind if name not in supplied] for kind in kinds]
        if self.supplied.terms != "auto" or not (groups := [group for group in groups if group]):
            return design, {}
        design, fits = select_terms(
            design, [list(map(self.response, group)) for group in groups], sample.cluster
        )
        return design, dict(zip(chain(*groups), chain(*fits), strict=True))

    def _fit(self, name: str) -> Model:
        sample, supplied = self.sample, self.supplied
        if name in supplied.given:
            return Model(supplied.given[name], supplied.origin)
        response = self.response(name)
        if name in supplied.learners and supplied.folds is not None:
            learner = supplied.learners[name]
            values = cross_fit(learner, self.covariates, response, sample.weight, supplied.folds)
            return Model(
                values, f"{type(learner).__name__}, cross-fitted in {supplied.folds.max() + 1} folds"
            )
        if self._cell is not None:
            return cell_means(self._cell, response, sample.weight)
        if self._wider is not None and (wider := self._wider.model(name).fit):
            fit = wider.on(sample.covariates)
        else:
            design, fits = self._selected
            fit = fits.get(name) or response.fit(design)
        words = f"{'logistic' if response.logistic else 'least-squares'} regression"
        if fit.regression.separated:
            words += ", lightly penalised because the data are separated"
        return Model(fit.values, words, fit.matrix, fit)


def _response(sample: Sample, name: str) -> Response:
    people, squares = sample.count, sample.squares
    if np.isnan(people[0]):  # a table of estimates
        people = squares = np.ones(len(sample))
    if name == "propensity":  # one of 0 or 1 must show, since it decides the overlap
        return Response(np.ones(len(sample), bool), 1.0 * sample.treated, True, people, squares)
    rows = sample.treated == name.endswith("1")
    if name.startswith("seen"):
        return Response(
            rows, 1.0 * sample.seen, True, people, squares, penalty=PRIOR_PRECISION / (people @ rows)
        )
    rows &= sample.seen
    penalty = PRIOR_PRECISION / (people @ rows)
    return Response(rows, sample.outcome, sample.binary, people, squares, sample.scatter, penalty)
