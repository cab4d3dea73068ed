"""Where a study's numbers came from, and how a table of estimates is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core.checks import listing
from bayes_sens.core.columns import (
    Bins,
    as_frame,
    complete_rows,
    numbers,
)
from bayes_sens.study.models import MODELS, Models
from bayes_sens.study.sample import Records, Sample, encode_covariates
from bayes_sens.study.weights import positive_rows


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
    treated: str | None = None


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
    weight, e = numbers(table["weight"]), predictions_in(table["propensity"], probability=True)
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


def predictions_in(column: pd.Series, probability: bool) -> np.ndarray:
    values = numbers(column).copy()
    if probability and not 0 <= values.min() <= values.max() <= 1:
        raise ValueError(
            f"Column {column.name!r} must hold probabilities, from 0 to 1, but runs from {values.min():g} "
            f"to {values.max():g}. Check its scale."
        )
    return values
