"""A study's data as arrays. People who look alike to every model share one row."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core.checks import listing
from bayes_sens.core.columns import Bins, Covariate, encode, refuse_identifier
from bayes_sens.core.options import option
from bayes_sens.core.strata import group_rows

MERGED_FROM = 20_000  # rows, from which it pays to merge those that share their numbers too


@dataclass(frozen=True, eq=False)
class Records:
    """What was observed, at the detail that sampling error needs."""

    row: np.ndarray  # in the Sample
    outcome: np.ndarray  # 0 where it is missing
    weight: np.ndarray
    count: np.ndarray  # how many people a record stands for
    cluster: np.ndarray | None = None
    survey_stratum: np.ndarray | None = None  # of each cluster


@dataclass(frozen=True, eq=False)
class Sample:
    covariates: Mapping[str, Covariate]
    treated: np.ndarray
    seen: np.ndarray  # whether the row's outcome is known
    records: Records
    binary: bool  # whether the outcome is 0 or 1
    merged: bool = False  # or else each record is the row in its place

    def __len__(self) -> int:
        return len(self.treated)

    @cached_property
    def weight(self) -> np.ndarray:
        return self.total(self.records.weight)

    @cached_property
    def count(self) -> np.ndarray:
        return self.total(self.records.count)

    @cached_property
    def outcome(self) -> np.ndarray:
        return self.total(self.records.weight * self.records.outcome) / self.weight

    @cached_property
    def squares(self) -> np.ndarray:
        """The sum of the squared weights of each row's people."""
        return self.total(self.records.weight**2 / self.records.count)

    @cached_property
    def scatter(self) -> Any:
        """And of their squared weights times their squared distance from the row's outcome."""
        records = self.records
        if not self.merged:
            return 0.0
        return self.total(
            records.weight**2 / records.count * (records.outcome - self.outcome[records.row]) ** 2
        )

    @cached_property
    def cluster(self) -> np.ndarray | None:
        """That of each row."""
        if self.records.cluster is None:
            return None
        cluster = np.empty(len(self), np.intp)
        cluster[self.records.row] = self.records.cluster
        return cluster

    @cached_property
    def order(self) -> np.ndarray:
        """The rows by content, so that random choices do not depend on the order of a file."""
        columns = [c.codes if c.values is None else c.values for _, c in sorted(self.covariates.items())]
        return np.lexsort([self.weight, self.outcome, self.seen, self.treated, *map(np.asarray, columns)])

    def total(self, per_record: np.ndarray) -> np.ndarray:
        return np.bincount(self.records.row, per_record, len(self)) if self.merged else 1.0 * per_record

    def without(self, names: Sequence[str]) -> "Sample":
        fewer = replace(
            self, covariates={name: c for name, c in self.covariates.items() if name not in names}
        )
        vars(fewer).update({name: getattr(self, name) for name in ("weight", "outcome")})
        return fewer


def binary_covariate(name: str, values: np.ndarray) -> Covariate:
    return Covariate(name, np.asarray(values, bool).view(np.uint8), ("0", "1"))


def encode_covariates(
    data: pd.DataFrame,
    names: Sequence[str],
    bins: Mapping[str, Bins],
    categorical: Sequence[str],
    weights: np.ndarray | None,
    people: bool,
) -> dict[str, Covariate]:
    """`people` says that a row is a person. In a table of cells, a covariate may rightly differ in every row."""
    if not isinstance(bins, Mapping):
        raise TypeError(f'bins must map covariates to their bins, as in {{"age": [45, 60]}}; got {bins!r}.')
    for name, given in (("bins", bins), ("categorical", categorical)):
        if unknown := [column for column in given if column not in names]:
            raise ValueError(
                f"{option(name)} names {listing(unknown)}, but the covariates are {listing(names, 30)}."
            )
    if both := [name for name in bins if name in categorical]:
        raise ValueError(
            f"{listing(both)} is in both {option('bins')} and {option('categorical')}. Keep it in one."
        )
    for name in categorical if people else ():
        refuse_identifier(data[name], categorical=True)
    return {name: encode(data[name], bins.get(name), name in categorical, weights, people) for name in names}


def make_sample(
    covariates: Mapping[str, Covariate],
    arm: np.ndarray,
    y: np.ndarray,
    seen: np.ndarray,
    weight: np.ndarray | None,
    counts: bool,
    design: tuple[np.ndarray | None, np.ndarray | None],
    merge: bool,
) -> tuple[Sample, np.ndarray]:
    """Return the sample, and the row in it of each row given.

    `counts` says that weights are people; `merge`, that like rows may be joined. `design` holds each row's
    cluster and each cluster's survey stratum.
    """
    binary, one = y.dtype == bool, np.broadcast_to(1.0, len(y))
    keys = _merging_keys(covariates, design[0], len(y)) if merge else None
    if merge := keys is not None:
        observed = [arm, *([y] if binary else []), *([] if seen.all() else [seen])]
        row, examples = group_rows(
            [*(keys or ()), *(binary_covariate("", part) for part in observed)], len(y)
        )
        covariates = {name: covariate.take(examples) for name, covariate in covariates.items()}
        arm, seen = arm[examples], seen[examples]
    else:
        row = np.arange(len(y))
    if merge and binary and counts and design[0] is None:
        people = np.zeros(len(arm))
        np.add.at(people, row, 1.0 if weight is None else weight)  # bincount would copy `row`
        records = Records(np.arange(len(arm)), y[examples], people, people)
        return Sample(covariates, arm, seen, records, binary), row
    weight = one if weight is None else weight
    records = Records(row, y, weight, weight if counts else one, *design)
    return Sample(covariates, arm, seen, records, binary, merge), row


def _merging_keys(
    covariates: Mapping[str, Covariate], cluster: np.ndarray | None, rows: int
) -> list[Covariate] | None:
    """Return what tells rows apart, as categories; None if few would be alike. A row never spans clusters."""
    keys = [covariate.unbinned() for covariate in covariates.values()]
    numbers = [key.values for key in keys if key.values is not None]
    if numbers and (rows < MERGED_FROM or math.prod(len(np.unique(x[:5000])) for x in numbers) > 1000):
        return None
    found = [pd.factorize(key.values) if key.codes is None else (key.codes, key.levels) for key in keys]
    found += [] if cluster is None else [(cluster, range(cluster.max() + 1))]
    return [Covariate("", codes, tuple(levels)) for codes, levels in found]


def read_design(
    data: pd.DataFrame, cluster: str | None, survey_strata: str | None
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return each row's cluster and each cluster's survey stratum. Labels may repeat between strata."""
    parts = [encode(data[name], categorical=True) for name in (survey_strata, cluster) if name is not None]
    if not parts:
        return None, None
    rows = np.arange(len(data))
    unit, examples = (rows, rows) if cluster is None else group_rows(parts, len(data))
    if len(examples) < 2:
        raise ValueError(f"Column {cluster!r} has one cluster. Two or more are needed, and ideally 30.")
    if survey_strata is None:
        return unit.astype(np.intp), None
    stratum = np.asarray(parts[0].take(examples).codes, np.intp)
    if len(lonely := np.flatnonzero(np.bincount(stratum) == 1)):
        raise ValueError(
            f"In {survey_strata!r}, the survey strata {listing(parts[0].levels[code] for code in lonely)} have one "
            "sampling unit each, which gives no variance. Merge each with a similar stratum."
        )
    return unit.astype(np.intp), stratum
