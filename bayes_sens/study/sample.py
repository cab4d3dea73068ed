"""A study's data as arrays. People who look alike to every model share one row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core.checks import listing
from bayes_sens.core.columns import Bins, Covariate, encode, numbers, treatment_indicator
from bayes_sens.core.strata import group_rows


@dataclass(frozen=True, eq=False)
class Records:
    """What was observed, at the detail that standard errors and the bootstrap need."""

    row: np.ndarray  # in the Sample
    outcome: np.ndarray
    weight: np.ndarray
    count: np.ndarray  # how many people a record stands for
    cluster: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Sample:
    covariates: Mapping[str, Covariate]
    treated: np.ndarray
    records: Records
    binary: bool  # whether the outcome is 0 or 1
    resampled: bool = False

    @cached_property
    def weight(self) -> np.ndarray:
        return self.total(self.records.weight)

    @cached_property
    def count(self) -> np.ndarray:
        return self.total(self.records.count)

    @cached_property
    def outcome(self) -> np.ndarray:
        return self.total(self.records.weight * self.records.outcome) / self.weight

    def total(self, per_record: np.ndarray) -> np.ndarray:
        return np.bincount(self.records.row, per_record, len(self.treated))

    @cached_property
    def canonical_order(self) -> np.ndarray:
        """Order the records by content, so that random choices do not depend on the order of a file."""
        records = self.records
        columns = [c.codes if c.values is None else c.values for _, c in sorted(self.covariates.items())]
        keys = [np.asarray(column)[records.row] for column in [self.treated, *columns]]
        return np.lexsort([records.weight, records.outcome, *keys])

    def reweighted(self, rng: np.random.Generator) -> "Sample":
        """Draw a Bayesian bootstrap replicate: each person or cluster gets an exponential weight."""
        records = self.records
        if records.cluster is not None:
            factor = rng.standard_exponential(records.cluster.max() + 1)[records.cluster]
        else:
            factor, count = np.empty(len(records.row)), records.count[self.canonical_order]
            factor[self.canonical_order] = rng.standard_gamma(count) / count
        return replace(self, records=replace(records, weight=records.weight * factor), resampled=True)


def binary_covariate(name: str, values: np.ndarray) -> Covariate:
    return Covariate(name, np.asarray(values, bool).view(np.uint8), ("0", "1"))


def encode_covariates(
    data: pd.DataFrame,
    names: Sequence[str],
    bins: Mapping[str, Bins],
    categorical: Sequence[str],
    weights: np.ndarray | None,
) -> dict[str, Covariate]:
    if not isinstance(bins, Mapping):
        raise TypeError(f'bins must map covariates to their bins, as in {{"age": [45, 60]}}; got {bins!r}.')
    for option, given in (("bins", bins), ("categorical", categorical)):
        if unknown := [name for name in given if name not in names]:
            raise ValueError(
                f"{option} names {listing(unknown)}, but the covariates are {listing(names, 30)}."
            )
    if both := [name for name in bins if name in categorical]:
        raise ValueError(f"{listing(both)} is in both bins and categorical. Keep it in one.")
    return {name: encode(data[name], bins.get(name), name in categorical, weights) for name in names}


def read_sample(
    data: pd.DataFrame,
    covariates: Mapping[str, Covariate],
    *,
    treatment: str,
    treated: Any,
    outcome: str,
    weight: np.ndarray | None,
    counts: bool,
    cluster: str | None,
    merge: bool,
) -> Sample:
    """Encode complete rows. `counts` says that weights are people; `merge`, that like rows may be joined."""
    arm = treatment_indicator(data[treatment], treated)
    y = numbers(data[outcome])
    binary = bool(np.count_nonzero(y) == np.count_nonzero(y == 1))
    y = y.astype(bool if binary else float)
    clusters = None if cluster is None else _clusters(data[cluster])
    one = np.broadcast_to(1.0, len(y))
    merge = merge and all(covariate.values is None for covariate in covariates.values())
    if merge:
        observed = [binary_covariate("", part) for part in ([arm, y] if binary else [arm])]
        row, examples = group_rows([*covariates.values(), *observed], len(y))
        covariates = {name: covariate.take(examples) for name, covariate in covariates.items()}
        arm = arm[examples]
    else:
        row = np.arange(len(y))
    if merge and binary and counts and clusters is None:
        people = np.zeros(len(arm))
        np.add.at(people, row, 1.0 if weight is None else weight)  # bincount would copy `row`
        records = Records(np.arange(len(arm)), y[examples], people, people)
    else:
        weight = one if weight is None else weight
        records = Records(row, y, weight, weight if counts else one, clusters)
    return Sample(covariates, arm, records, binary)


def _clusters(column: pd.Series) -> np.ndarray:
    clusters = encode(column, categorical=True)
    if len(clusters.levels) < 2:
        raise ValueError(f"Column {column.name!r} has one cluster. Two or more are needed, and ideally 30.")
    return np.asarray(clusters.codes, np.intp)
