"""Read a study's inputs: rows of data, or a table of estimates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core.checks import choice, listing, whole
from bayes_sens.core.columns import (
    Bins,
    are_counts,
    as_frame,
    complete_rows,
    event_indicator,
    label,
    numbers,
    require_columns,
    treatment_indicator,
)
from bayes_sens.core.options import option
from bayes_sens.study.learners import assign_folds, check_learner
from bayes_sens.study.models import MODELS, Models
from bayes_sens.study.sample import Records, Sample, encode_covariates, make_sample, read_design
from bayes_sens.study.weights import are_cell_means, as_events, positive_rows

MAX_CROSS_FITTED = 5_000_000


@dataclass(frozen=True, eq=False)
class Source:
    """Where a study's numbers came from."""

    treatment: str
    outcome: str
    index: pd.Index  # the caller's, for the rows that are used
    row: np.ndarray  # where each is in the Sample
    is_table: bool = False
    means_only: bool = False  # whether people's own outcomes are unknown
    notes: tuple[str, ...] = ()
    dropped: Mapping[str, int] = field(default_factory=dict)
    outcome_sd: tuple[float, ...] | None = None
    cluster: str | None = None
    event: str | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Request:
    """The options of `Study.from_data` that say how to read its rows and what to fit to them."""

    treatment: str
    outcome: str
    covariates: Sequence[str]
    bins: Mapping[str, Bins]
    categorical: Sequence[str] = ()
    treated: Any = None
    event: Any = None
    weights: str | None = None
    weight_type: str = "auto"
    cluster: str | None = None
    survey_strata: str | None = None
    missing: str = "raise"
    terms: str = "auto"
    learners: Mapping[str, Any] = field(default_factory=dict)
    predictions: Mapping[str, str] = field(default_factory=dict)
    folds: int = 5
    random_seed: int = 1

    def __post_init__(self) -> None:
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

    def usable(self, data: Any) -> tuple[pd.DataFrame, dict[str, int], list[str]]:
        """Return the rows that can be used, each column's count of missing values, and notes on the rest."""
        roles = [self.treatment, self.outcome, self.weights, self.cluster, self.survey_strata]
        used = [name for name in (*roles, *self.covariates, *self.predictions.values()) if name is not None]
        require_columns(data := as_frame(data), used)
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

    def read(
        self, data: pd.DataFrame, dropped: Mapping[str, int], notes: Sequence[str], merge: bool = True
    ) -> tuple[Sample, Models, Source]:
        """Encode usable rows."""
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
        if not (seen & arm).any() or not (seen & ~arm).any():
            raise ValueError(f"One arm has no value of {self.outcome!r} at all. Both arms need outcomes.")
        sample, row = make_sample(
            encode_covariates(rows, self.covariates, self.bins, self.categorical, weight, not tabulated),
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
        )
        return sample, self._models(rows, sample), source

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
            name: _column(rows[column], probability=name == "propensity" or sample.binary)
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


def read_estimates(
    table: Any, covariates: Sequence[str], bins: Mapping[str, Bins], categorical: Sequence[str]
) -> tuple[Sample, Models, Source]:
    """Split each row of the table into the treatments and outcomes that its estimates imply."""
    if taken := {"weight", *MODELS} & set(covariates):
        raise ValueError(
            f"{listing(taken)} names a column of estimates, so no covariate can. Rename the covariate."
        )
    spreads = ["sd0", "sd1"] if {"sd0", "sd1"} & set((table := as_frame(table)).columns) else []
    complete_rows(table, [*covariates, "weight", *MODELS, *spreads])
    table, _ = positive_rows(table, "weight")
    weight, e = numbers(table["weight"]), _column(table["propensity"], probability=True)
    mu = np.stack([numbers(table["mu0"]), numbers(table["mu1"])])
    arms = weight * np.stack([1 - e, e])
    if not arms.any(axis=1).all():
        raise ValueError(
            f"Every value of 'propensity' is {e[0]:g}, so one arm is empty. Both arms are needed."
        )
    binary = not spreads and bool(((mu >= 0) & (mu <= 1)).all())
    split = np.stack([arms * (1 - mu), arms * mu]) if binary else arms[None]
    event, arm, row = np.nonzero(split)
    mass = split[event, arm, row]
    # Whole weights are people, unless they could be percentages or ratios.
    count = mass if weight.sum() > 100 and not (weight % 1).any() else np.full(len(mass), np.nan)
    encoded = encode_covariates(table, covariates, bins, categorical, weight, people=False)
    sample = Sample(
        {name: covariate.take(row) for name, covariate in encoded.items()},
        arm == 1,
        np.ones(len(row), bool),
        Records(np.arange(len(row)), 1.0 * event if binary else mu[arm, row], mass, count),
        binary,
    )
    sd = tuple(
        float(np.sqrt(np.average(numbers(table[name]) ** 2, weights=arms[i])))
        for i, name in enumerate(spreads)
    )
    first = np.unique(row, return_index=True)[1]
    source = Source(
        "treatment", "outcome", table.index, first, is_table=True, means_only=True, outcome_sd=sd or None
    )
    return sample, Models("cells", given={"propensity": e[row], "mu0": mu[0, row], "mu1": mu[1, row]}), source


def _column(column: pd.Series, probability: bool) -> np.ndarray:
    values = numbers(column).copy()
    if probability and not 0 <= values.min() <= values.max() <= 1:
        raise ValueError(
            f"Column {column.name!r} must hold probabilities, from 0 to 1, but runs from {values.min():g} "
            f"to {values.max():g}. Check its scale."
        )
    return values
