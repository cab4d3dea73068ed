"""Strata: the combinations of covariate levels that occur, each with the sums that an analysis needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_sens.core.columns import Covariate

THIN_ARM = 10  # a stratum with fewer people than this in an arm is thin
POOLED = "thin strata, pooled"


class Sums(NamedTuple):
    """Weighted sums over each stratum, divided by the weight of the estimand's whole population."""

    share: np.ndarray
    a1: np.ndarray
    b1: np.ndarray
    a0: np.ndarray
    b0: np.ndarray
    treated: np.ndarray  # the part of `share` that is treated
    control: np.ndarray
    mu0: np.ndarray
    mu1: np.ndarray
    propensity: np.ndarray
    n_treated: np.ndarray  # people, not weights; NaN where a table of estimates does not say
    n_control: np.ndarray

    @property
    def effect(self) -> np.ndarray:
        return self.a1 + self.b1 - self.a0 - self.b0

    def merged(self, group: np.ndarray) -> "Sums":
        return Sums(*(np.bincount(group, column) for column in self))


def group_rows(covariates: Sequence[Covariate], rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Number the combinations of levels that occur, in sorted order.

    Returns each row's number, and one row of each combination.
    """
    key, size = np.zeros(rows, np.int32), 1
    for covariate in covariates:
        if size * len(covariate.levels) >= 2**31:
            key, size = _renumbered(key, size)
            key = key.astype(np.int64)
        key *= len(covariate.levels)
        key += np.asarray(covariate.codes)
        size *= len(covariate.levels)
    key, size = _renumbered(key, size)
    examples = np.empty(size, np.int32)
    examples[key] = np.arange(rows, dtype=np.int32)
    return key, examples


def _renumbered(key: np.ndarray, size: int) -> tuple[np.ndarray, int]:
    if size > 8 * len(key) + 1024:
        found, key = np.unique(key, return_inverse=True)
        return key, len(found)
    occurs = np.zeros(size, bool)
    occurs[key] = True
    number = occurs.cumsum(dtype=np.int32) - 1
    return number[key], int(number[-1]) + 1


@dataclass(frozen=True, eq=False)
class Strata:
    covariates: Mapping[str, Covariate]  # the levels of each combination
    stratum_of: np.ndarray  # each combination's stratum; several share one after pooling
    sums: Sums
    pooled: bool = False  # whether the last stratum is a pool
    split_by_arm: bool = False  # whether the treatment is among the covariates

    unshared: float = 0.0  # the part of the estimate from strata that `populated` left out

    def __len__(self) -> int:
        return len(self.sums.share)

    def by(self, names: Sequence[str]) -> "Strata":
        """Merge over every covariate but these."""
        group, examples = group_rows([self.covariates[name] for name in names], len(self))
        covariates = {name: self.covariates[name].take(examples) for name in names}
        return Strata(covariates, np.arange(len(examples)), self.sums.merged(group))

    def matches(self, where: Mapping[str, Any]) -> np.ndarray:
        inside = np.ones(len(self), bool)
        for name, level in where.items():
            inside &= self.covariates[name].codes == self.covariates[name].code_of(level)
        return inside

    def select(self, kept: np.ndarray) -> "Strata":
        if kept.all():
            return self
        covariates = {name: covariate.take(kept) for name, covariate in self.covariates.items()}
        return Strata(covariates, np.arange(kept.sum()), Sums(*(column[kept] for column in self.sums)))

    def populated(self) -> "Strata":
        """Leave out the strata with no share: for the ATT, those with controls only."""
        kept = self.sums.share > 0
        if kept.all():
            return self
        rows = kept[self.stratum_of]
        return Strata(
            {name: covariate.take(rows) for name, covariate in self.covariates.items()},
            (kept.cumsum() - 1)[self.stratum_of[rows]],
            Sums(*(column[kept] for column in self.sums)),
            pooled=self.pooled and bool(kept[-1]),
            unshared=float(self.sums.effect[~kept].sum()),
        )

    def pool(self, least: int) -> "Strata":
        """Join the strata with fewer than `least` people in an arm, and more until the pool has as many."""
        order = np.argsort(self.smaller_arm, kind="stable")
        thin = np.count_nonzero(self.smaller_arm < least)
        if not thin:
            return self
        filled = np.minimum(self.sums.n_treated[order].cumsum(), self.sums.n_control[order].cumsum())
        joins = np.isin(np.arange(len(self)), order[: max(thin, np.searchsorted(filled, least) + 1)])
        stratum_of = np.where(joins, np.count_nonzero(~joins), np.cumsum(~joins) - 1)
        return replace(self, stratum_of=stratum_of, sums=self.sums.merged(stratum_of), pooled=True)

    def locate(self, covariates: Mapping[str, Covariate], rows: int) -> np.ndarray:
        """Find the stratum of other rows, coded with the same levels; -1 where there is none."""
        together = [
            replace(own, codes=np.r_[own.codes, covariates[name].codes])
            for name, own in self.covariates.items()
        ]
        known = len(self.stratum_of)
        group, examples = group_rows(together, known + rows)
        stratum = np.full(len(examples), -1)
        stratum[group[:known]] = self.stratum_of
        return stratum[group[known:]]

    @property
    def smaller_arm(self) -> np.ndarray:
        return (np.maximum if self.split_by_arm else np.minimum)(self.sums.n_treated, self.sums.n_control)

    @cached_property
    def _examples(self) -> np.ndarray:
        return np.unique(self.stratum_of, return_index=True)[1]

    def _levels(self, stratum: int) -> list[str]:
        row = self._examples[stratum] if self.pooled else stratum
        return [c.levels[c.codes[row]] for c in self.covariates.values() if c.codes is not None]

    def label(self, stratum: int) -> str:
        if self.pooled and stratum == len(self) - 1:
            return POOLED
        return ", ".join(map("=".join, zip(self.covariates, self._levels(stratum), strict=True))) or "all"

    @cached_property
    def index(self) -> pd.Index:
        return pd.Index([self.label(stratum) for stratum in range(len(self))], name="stratum")

    def levels(self) -> pd.DataFrame:
        """Return a row per stratum and a column per covariate."""
        rows = [self._levels(stratum) for stratum in range(len(self))]
        if self.pooled:
            rows[-1] = [POOLED] * len(self.covariates)
        return pd.DataFrame(rows, index=self.index, columns=list(self.covariates))

    def table(self) -> pd.DataFrame:
        sums = self.sums
        columns = {"share": sums.share, "n_treated": sums.n_treated, "n_control": sums.n_control}
        table = pd.DataFrame(columns | {"effect": sums.effect / sums.share}, index=self.index)
        whole = [name for name in ("n_treated", "n_control") if (table[name] % 1 == 0).all()]
        return table.astype(dict.fromkeys(whole, "int64"))
