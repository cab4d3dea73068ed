"""Read a study's inputs: rows of data, or a table of estimates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core.checks import choice, listing, whole
from bayes_sens.core.columns import Bins, complete_rows, numbers
from bayes_sens.study.estimators import Predictions
from bayes_sens.study.learners import assign_folds, check_learner
from bayes_sens.study.models import Models
from bayes_sens.study.sample import Records, Sample, encode_covariates, read_sample
from bayes_sens.study.weights import are_cell_means, are_counts, as_events, positive_rows

MAX_CROSS_FITTED = 5_000_000


@dataclass(frozen=True)
class Source:
    """Where a study's numbers came from."""

    treatment: str
    outcome: str
    rows: int
    is_table: bool = False
    means_only: bool = False  # whether people's own outcomes are unknown
    notes: tuple[str, ...] = ()
    dropped: Mapping[str, int] = field(default_factory=dict)
    outcome_sd: tuple[float, float] | None = None


def read_rows(
    data: pd.DataFrame,
    *,
    treatment: str,
    outcome: str,
    covariates: Sequence[str],
    bins: Mapping[str, Bins],
    categorical: Sequence[str],
    treated: Any,
    weights: str | None,
    weight_type: str,
    cluster: str | None,
    missing: str,
    outcome_model: Any,
    propensity_model: Any,
    predictions: Mapping[str, str],
    folds: int,
    random_seed: int,
) -> tuple[Sample, Models, Source]:
    choice("weight_type", weight_type, ("auto", "counts", "sampling"))
    roles = {"treatment": treatment, "outcome": outcome, "weights": weights, "cluster": cluster}
    for role, name in roles.items():
        if name is not None and not isinstance(name, str):
            raise TypeError(f"{role} must be the name of a column, not {type(name).__name__}.")
    if treatment == outcome or {treatment, outcome} & set(covariates):
        raise ValueError(
            f"The treatment {treatment!r}, the outcome {outcome!r} and the covariates must all differ."
        )
    supplied = {"propensity": propensity_model, "mu0": outcome_model, "mu1": outcome_model}
    learners = {name: learner for name, learner in supplied.items() if learner is not None}
    if not isinstance(predictions, Mapping) or not set(predictions) <= set(Predictions._fields) - set(
        learners
    ):
        raise ValueError(
            "predictions must map any of 'propensity', 'mu0' and 'mu1' that has no learner to a column name, "
            'as in {"propensity": "e_hat"}.'
        )

    used = [name for name in (*roles.values(), *covariates, *predictions.values()) if name is not None]
    complete, dropped = complete_rows(data, used, missing)
    rows, weight = positive_rows(complete, weights)
    source_rows, counts = (
        len(rows),
        weights is None or weight is None or are_counts(data, weights, weight, weight_type),
    )
    notes = _notes(len(data) - len(complete), dropped, len(complete) - len(rows), weights, counts, cluster)
    cell = [name for name in (*covariates, treatment, cluster) if name is not None]
    means_only = counts and weight is not None and are_cell_means(rows, cell, outcome, weight)
    if means_only and weight is not None and (split := as_events(rows, outcome, weight)):
        (rows, weight), means_only = split, False
        notes += (f"The values of {outcome} are read as rates of a binary outcome in those counts.",)
    elif means_only:
        notes += (
            f"Each row is a cell's mean {outcome}, which hides its spread, so sampling error is unknown.",
        )
    if learners and counts and weight is not None:  # or a fold would hold out whole cells
        whole("With a learner, the total of the counts", int(weight.sum()), 1, MAX_CROSS_FITTED)
        rows, weight = rows.iloc[np.repeat(np.arange(len(rows)), weight.astype(int))], None
    sample = read_sample(
        rows,
        encode_covariates(rows, covariates, bins, categorical, weight),
        treatment=treatment,
        treated=treated,
        outcome=outcome,
        weight=weight,
        counts=counts,
        cluster=cluster,
        merge=not learners and not predictions,
    )

    given = {
        name: _column(rows[column], probability=name == "propensity" or sample.binary)
        for name, column in predictions.items()
    }
    fold = None
    if learners:
        if not covariates:
            raise ValueError(
                "A learner needs covariates to learn from. Give some, or use the default models."
            )
        for name, learner in learners.items():
            is_outcome = name != "propensity"
            check_learner(
                "outcome_model" if is_outcome else "propensity_model",
                learner,
                sample.binary or not is_outcome,
            )
        fold = assign_folds(sample, whole("folds", folds, 2, 100), np.random.default_rng(random_seed))
    source = Source(treatment, outcome, source_rows, means_only=means_only, notes=notes, dropped=dropped)
    return sample, Models(learners, given, fold), source


def read_estimates(
    table: pd.DataFrame, covariates: Sequence[str], bins: Mapping[str, Bins], categorical: Sequence[str]
) -> tuple[Sample, Models, Source]:
    """Split each row of the table into the treatments and outcomes that its estimates imply."""
    if taken := {"weight", *Predictions._fields} & set(covariates):
        raise ValueError(
            f"{listing(taken)} names a column of estimates, so no covariate can. Rename the covariate."
        )
    spreads = ["sd0", "sd1"] if {"sd0", "sd1"} & set(getattr(table, "columns", ())) else []
    complete_rows(table, [*covariates, "weight", *Predictions._fields, *spreads])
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
    encoded = encode_covariates(table, covariates, bins, categorical, weight)
    sample = Sample(
        {name: covariate.take(row) for name, covariate in encoded.items()},
        arm == 1,
        Records(np.arange(len(row)), 1.0 * event if binary else mu[arm, row], mass, count),
        binary,
    )
    sd = [
        float(np.sqrt(np.average(numbers(table[name]) ** 2, weights=arms[i])))
        for i, name in enumerate(spreads)
    ]
    source = Source(
        "treatment",
        "outcome",
        len(table),
        is_table=True,
        means_only=True,
        outcome_sd=(sd[0], sd[1]) if sd else None,
    )
    return sample, Models(given={"propensity": e[row], "mu0": mu[0, row], "mu1": mu[1, row]}), source


def _column(column: pd.Series, probability: bool) -> np.ndarray:
    values = numbers(column).copy()
    if probability and not 0 <= values.min() <= values.max() <= 1:
        raise ValueError(
            f"Column {column.name!r} must hold probabilities, from 0 to 1, but runs from {values.min():g} "
            f"to {values.max():g}. Check its scale."
        )
    return values


def _notes(
    incomplete: int,
    dropped: Mapping[str, int],
    weightless: int,
    weights: str | None,
    counts: bool,
    cluster: str | None,
) -> tuple[str, ...]:
    notes = []
    if incomplete:
        gaps = listing((f"{name}: {count:,}" for name, count in dropped.items()), 30).replace("'", "")
        notes.append(f"Dropped {incomplete:,} row(s) with missing values ({gaps}).")
    if weights is not None:
        kind = (
            'counts of people (if they are not, pass weight_type="sampling")'
            if counts
            else 'sampling weights (if they are counts of people, pass weight_type="counts")'
        )
        unused = f" {weightless:,} row(s) of weight 0 are left out." if weightless else ""
        notes.append(f"The values of {weights} are read as {kind}.{unused}")
    if cluster is not None:
        notes.append(f"Sampling error is clustered by {cluster}.")
    return tuple(notes)
