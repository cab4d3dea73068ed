"""The options of a study, checked, and how they take a table to fitted rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core.checks import choice, finite, names, whole
from bayes_sens.core.columns import (
    Bins,
    are_counts,
    complete_rows,
    event_indicator,
    label,
    numbers,
    require_columns,
    treatment_indicator,
)
from bayes_sens.core.options import option
from bayes_sens.study.estimators import estimator_named
from bayes_sens.study.learners import assign_folds, check_learner
from bayes_sens.study.models import MODELS, Fitted, Models
from bayes_sens.study.overlap import trimmed
from bayes_sens.study.posterior import read_draws, require_risks
from bayes_sens.study.rows import Rows
from bayes_sens.study.sample import Sample, encode_covariates, make_sample, read_design
from bayes_sens.study.sources import Source, predictions_in
from bayes_sens.study.weights import are_cell_means, as_events, positive_rows

MAX_CROSS_FITTED = 5_000_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Recipe:
    """`Study.from_data` describes each option."""

    treatment: str
    outcome: str
    covariates: Sequence[str]
    bins: Mapping[str, Bins] | None
    categorical: Sequence[str]
    estimand: str
    estimator: str = "imputation"
    trim: float | None = None
    treated: Any = None
    event: Any = None
    weights: str | None = None
    weight_type: str = "auto"
    cluster: str | None = None
    survey_strata: str | None = None
    missing: str = "raise"
    terms: str = "auto"
    outcome_model: Any = None
    propensity_model: Any = None
    predictions: Any = None
    folds: int = 5
    random_seed: int = 1

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Recipe":
        """Take the options from a constructor's arguments."""
        given = {each.name: arguments[each.name] for each in fields(cls) if each.name in arguments}
        given |= {name: names(name, given[name]) for name in ("covariates", "categorical")}
        if given.get("predictions") is None:
            given["predictions"] = {}
        return cls(**given)

    def __post_init__(self) -> None:
        if self.trim is not None and not 0 <= finite("trim", self.trim) < 0.5:
            raise ValueError(
                f"trim must be a propensity from 0 to below 0.5, such as 0.05; got {self.trim!r}."
            )
        choice("terms", self.terms, ("auto", "main"))
        choice("missing", self.missing, ("raise", "drop", "model"))
        choice("weight_type", self.weight_type, ("auto", "counts", "sampling"))
        for role in ("treatment", "outcome", "weights", "cluster", "survey_strata"):
            if not isinstance(name := getattr(self, role), str | None):
                raise TypeError(f"{role} must be the name of a column, not {type(name).__name__}.")
        if self.treatment == self.outcome or {self.treatment, self.outcome} & set(self.covariates):
            raise ValueError(
                f"The treatment {self.treatment!r}, the outcome {self.outcome!r} and the covariates must all differ."
            )
        if not isinstance(self.predictions, Mapping) or set(self.predictions) - (
            set(MODELS) - set(self.learners)
        ):
            raise ValueError(
                "predictions must map any of 'propensity', 'mu0' and 'mu1' that has no learner to a column name, "
                'as in {"propensity": "e_hat"}.'
            )
        if self.learners and not self.covariates:
            raise ValueError(
                "A learner needs covariates to learn from. Give some, or use the default models."
            )

    @cached_property
    def learners(self) -> dict[str, Any]:
        given = self.propensity_model, self.outcome_model, self.outcome_model
        return {name: learner for name, learner in zip(MODELS, given, strict=True) if learner is not None}

    @property
    def columns(self) -> list[str]:
        roles = [self.treatment, self.outcome, self.weights, self.cluster, self.survey_strata]
        used = dict.fromkeys([*roles, *self.covariates, *self.predictions.values()])
        return [name for name in used if name is not None]

    def rows(self, data: pd.DataFrame) -> Rows:
        usable, dropped, notes = self._usable(data)
        rows = self._read(usable, dropped, notes)
        if not self.trim:
            return rows
        kept, note = trimmed(rows, self.trim)
        return self._read(usable[kept], dropped, [*notes, note])

    def posterior_rows(self, data: pd.DataFrame, mu0: Any, mu1: Any) -> tuple[Rows, tuple[np.ndarray, ...]]:
        """Return rows whose predictions are the means of the draws, and each arm's draws less their mean."""
        draws = read_draws(mu0, mu1, len(data))
        rows = self._read(*self._usable(data.reset_index(drop=True)), merge=False)
        sample, source, given = rows.sample, rows.source, {}
        position = source.index.to_numpy()[np.searchsorted(source.row, np.arange(len(sample)), "right") - 1]
        draws = [arm[:, position] for arm in draws]
        for name, arm in zip(MODELS[1:], draws, strict=True):
            if sample.binary:
                require_risks(name, arm)
            given[name] = arm.mean(axis=0)
            arm -= given[name]
        models = Models(self.terms, given=given, origin=f"the mean of {len(draws[0]):,} posterior draws")
        return Rows(
            Fitted(sample, models), rows.method, replace(source, index=data.index[source.index])
        ), tuple(draws)

    def _usable(self, data: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, int], list[str]]:
        """Return the rows that can be used, each column's count of missing values, and notes on the rest."""
        require_columns(data, used := self.columns)
        if self.missing == "model":  # the rows that lack only the outcome stay
            others = [name for name in used if name != self.outcome]
            _, dropped = complete_rows(data, others, "drop")
            complete = data.dropna(subset=others) if dropped else data
        else:
            complete, dropped = complete_rows(data, used, self.missing)
        rows, notes = positive_rows(complete, self.weights)[0], []
        if dropped:
            gaps = ", ".join(f"{name}: {count:,}" for name, count in dropped.items())
            notes.append(f"Dropped {len(data) - len(complete):,} row(s) with missing values ({gaps}).")
        if len(rows) < len(complete):
            notes.append(f"{len(complete) - len(rows):,} row(s) of weight 0 are left out.")
        return rows, dropped, notes

    def _read(
        self, data: pd.DataFrame, dropped: Mapping[str, int], notes: Sequence[str], merge: bool = True
    ) -> Rows:
        """Encode usable rows."""
        method = estimator_named(self.estimator, self.estimand, bool(self.learners or self.predictions))
        notes, (_, weight) = list(notes), positive_rows(data, self.weights)
        counts = weight is None or are_counts(str(self.weights), weight, self.weight_type)
        if weight is not None:
            notes.append(
                f"The values of {self.weights} are {'counts of people' if counts else 'sampling weights'}."
            )
        tabulated = counts and weight is not None and weight.max() > 1
        taken, y, seen, weight, means_only = self._outcomes(data, weight, tabulated, notes)
        if self.learners and tabulated and weight is not None:  # or a fold would hold out whole cells
            whole("With a learner, the total of the counts", int(weight.sum()), 1, MAX_CROSS_FITTED)
            people = np.repeat(np.arange(len(y)), weight.astype(int))
            taken, y, seen, weight = people if taken is None else taken[people], y[people], seen[people], None
        if tabulated and self.survey_strata is not None and self.cluster is None:
            raise ValueError(
                f"With counts of people, {option('survey_strata')} needs {option('cluster')} too."
            )
        rows = data if taken is None else data.iloc[taken]
        arm = treatment_indicator(rows[self.treatment], self.treated)
        if self.treated is not None:
            notes.append(f"The treated are those with {self.treatment} = {label(self.treated)}.")
        if not (seen & arm).any() or not (seen & ~arm).any():
            raise ValueError(f"One arm has no value of {self.outcome!r} at all. Both arms need outcomes.")
        sample, row = make_sample(
            encode_covariates(
                rows, self.covariates, self.bins or {}, self.categorical, weight, not tabulated
            ),
            arm,
            y,
            seen,
            weight,
            counts,
            read_design(rows, self.cluster, self.survey_strata),
            merge and not self.learners and not self.predictions,
        )
        if self.cluster or self.survey_strata:
            design = {"clustered": self.cluster, "stratified": self.survey_strata}
            notes.append(
                f"Sampling error is {' and '.join(f'{how} by {by}' for how, by in design.items() if by)}."
            )
        row = row if taken is None else row[np.unique(taken, return_index=True)[1]]
        source = Source(
            self.treatment,
            self.outcome,
            data.index,
            row,
            means_only=means_only,
            notes=tuple(notes),
            dropped=dropped,
            cluster=self.cluster,
            event=None if self.event is None else label(self.event),
            treated=None if self.treated is None else label(self.treated),
        )
        return Rows(Fitted(sample, self._models(rows, sample)), method, source)

    def _outcomes(
        self, data: pd.DataFrame, weight: np.ndarray | None, tabulated: bool, notes: list[str]
    ) -> tuple[np.ndarray | None, np.ndarray, np.ndarray, np.ndarray | None, bool]:
        """Return the rows to take if not each once; their outcomes, whether seen, and weights; and if just means."""
        column, seen = data[self.outcome], data[self.outcome].notna().to_numpy()
        cell = [name for name in (*self.covariates, self.treatment, self.cluster) if name is not None]
        could_be_means = tabulated and self.event is None and seen.all()
        if could_be_means and weight is not None and are_cell_means(data, cell, self.outcome, weight):
            if split := as_events(column, weight):
                notes.append(
                    f"The values of {self.outcome} are read as rates of a binary outcome in those counts."
                )
                return split[0], split[1], seen[split[0]], split[2], False
            notes.append(
                f"Each row is a cell's mean {self.outcome}, which hides its spread, so sampling error is unknown."
            )
            return None, numbers(column), seen, weight, True
        if self.event is not None:
            notes.append(f"The event is {self.outcome} = {label(self.event)}.")
        if seen.all():
            return None, event_indicator(column, self.event), seen, weight, False
        known = event_indicator(column[seen], self.event) if seen.any() else np.empty(0)
        y = np.zeros(len(data), known.dtype)
        y[seen] = known
        notes.append(
            f"{np.count_nonzero(~seen):,} row(s) lack {self.outcome}, which is taken to be missing at random given "
            "the arm and the covariates."
        )
        return None, y, seen, weight, False

    def _models(self, rows: pd.DataFrame, sample: Sample) -> Models:
        given = {
            name: predictions_in(rows[column], probability=name == "propensity" or sample.binary)
            for name, column in self.predictions.items()
        }
        for name, learner in self.learners.items():
            role = "propensity_model" if name == "propensity" else "outcome_model"
            check_learner(role, learner, sample.binary or name == "propensity")
        if not self.learners:
            return Models(self.terms, given=given)
        rng = np.random.default_rng(self.random_seed)
        return Models(
            self.terms, self.learners, given, assign_folds(sample, whole("folds", self.folds, 2, 100), rng)
        )
