"""Strata: the combinations of covariate levels that occur, each with the sums that an analysis needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from bayes_sens.core.columns import Covariate

THIN_ARM = 10  # a stratum with fewer people than this in an arm is thin
POOLED = "thin strata, pooled"


class Sums(NamedTuple):
    """Weighted sums over each stratum, divided by the weight of the estimand's whole population.

    Strata are on the last axis. Replicates of the study are one more axis before it.
    """

    share: Any
    a0: Any  # the part of the control arm's mean outcome that is seen
    b0: Any  # and the part that is counterfactual
    a1: Any
    b1: Any
    control: Any  # the part of `share` that is in the control arm
    treated: Any
    mu0: Any
    mu1: Any
    propensity: Any
    missing0: Any  # the part of `share` whose outcome would be missing under control
    missing1: Any
    n_control: Any  # people, not weights; NaN where a table of estimates does not say
    n_treated: Any

    @property
    def means(self) -> tuple[Any, Any]:
        """Each stratum's part in the two arms' mean outcomes."""
        return self.a0 + self.b0, self.a1 + self.b1

    def arm(self, arm: int) -> "ArmSums":
        if arm:
            return ArmSums(self.a1, self.b1, self.treated, self.control, self.mu1, self.missing1)
        return ArmSums(self.a0, self.b0, self.control, self.treated, self.mu0, self.missing0)

    def with_arm(self, arm: int, a: Any, b: Any) -> "Sums":
        return self._replace(a1=a, b1=b) if arm else self._replace(a0=a, b0=b)

    def each(self, function: Callable[..., Any], *others: "Sums") -> "Sums":
        return Sums(*map(function, self, *others))

    def merged(self, group: np.ndarray, size: int = 0) -> "Sums":
        """Sum the strata by group. Those of group -1 are left out."""
        size = size or group.max() + 1
        if self.share.ndim == 1:
            group = group + 1
            return self.each(lambda column: np.bincount(group, column, size + 1)[1:])
        members = membership(group, size)
        return self.each(lambda column: column @ members)


class ArmSums(NamedTuple):
    a: Any
    b: Any
    seen: Any  # the share that is in this arm
    unseen: Any  # and the share whose outcome in it is counterfactual
    mu: Any
    missing: Any


def membership(group: np.ndarray, size: int, values: Any = 1.0) -> csr_array:
    """Return a row for each item, with its value in the column of its group, unless that is -1."""
    inside = group >= 0
    entries = np.broadcast_to(values, group.shape)[inside], group[inside], np.r_[0, inside.cumsum()]
    return csr_array(entries, shape=(len(group), size))


class Axis:
    """What a block's coordinates are of. Most are of strata, and these are just named."""

    unshared = 0.0
    smaller_arm: Any

    def __init__(self, index: pd.Index) -> None:
        self.index, self.smaller_arm = index, np.full(len(index), np.inf)

    def __len__(self) -> int:
        return len(self.index)

    def label(self, position: int) -> str:
        return str(self.index[position])

    def levels(self) -> pd.DataFrame:
        return pd.DataFrame(index=self.index)

    def table(self, effect: Callable[[Any, Any], Any]) -> pd.DataFrame:
        return self.levels()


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


def _has(covariates: Mapping[str, Covariate], codes: Mapping[str, int], rows: int) -> np.ndarray:
    found = np.ones(rows, bool)
    for name, code in codes.items():
        found &= covariates[name].codes == code
    return found


def _renumbered(key: np.ndarray, size: int) -> tuple[np.ndarray, int]:
    if size > 8 * len(key) + 1024:
        found, key = np.unique(key, return_inverse=True)
        return key, len(found)
    occurs = np.zeros(size, bool)
    occurs[key] = True
    number = occurs.cumsum(dtype=np.int32) - 1
    return number[key], int(number[-1]) + 1


@dataclass(frozen=True, eq=False)
class Strata(Axis):
    covariates: Mapping[str, Covariate]  # the levels of each combination
    stratum_of: np.ndarray  # each combination's stratum; several share one after pooling
    sums: Sums
    pooled: bool = False  # whether the last stratum is a pool
    split_by_arm: bool = False  # whether the treatment is among the covariates

    where: Mapping[str, int] = field(default_factory=dict)  # the codes that confine the strata
    unshared: float = 0.0  # the part of the arms' difference from strata that `populated` left out

    def __len__(self) -> int:
        return self.sums.share.shape[-1]

    def by(self, names: Sequence[str]) -> "Strata":
        """Merge over every covariate but these."""
        group, examples = group_rows([self.covariates[name] for name in names], len(self))
        covariates = {name: self.covariates[name].take(examples) for name in names}
        return Strata(covariates, np.arange(len(examples)), self.sums.merged(group))

    def within(self, where: Mapping[str, Any], by: Sequence[str]) -> "Strata":
        """Keep the strata that have these levels, and merge them by some covariates."""
        codes = {name: self.covariates[name].code_of(level) for name, level in where.items()}
        kept = _has(self.covariates, codes, len(self))
        if not self.sums.share[kept].any():
            raise ValueError(f"Nobody in the study's population matches where={dict(where)!r}. Widen it.")
        covariates = {name: covariate.take(kept) for name, covariate in self.covariates.items()}
        inside = Strata(covariates, np.arange(kept.sum()), self.sums.each(lambda column: column[kept]))
        return replace(inside.by(by), where=codes)

    def populated(self) -> "Strata":
        """Leave out the strata with no share: for the ATT, those with controls only."""
        kept = self.sums.share > 0
        if kept.all():
            return self
        rows = kept[self.stratum_of]
        mean0, mean1 = self.sums.means
        return replace(
            self,
            covariates={name: covariate.take(rows) for name, covariate in self.covariates.items()},
            stratum_of=(kept.cumsum() - 1)[self.stratum_of[rows]],
            sums=self.sums.each(lambda column: column[kept]),
            pooled=self.pooled and bool(kept[-1]),
            unshared=float((mean1 - mean0)[~kept].sum()),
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
        where = {name: code for name, code in self.where.items() if name in covariates}
        return np.where(_has(covariates, where, rows), stratum[group[known:]], -1)

    @property
    def names(self) -> list[str]:
        """The covariates that decide a row's stratum."""
        return list(dict.fromkeys([*self.covariates, *self.where]))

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
    def index(self) -> pd.Index:  # type: ignore[override]
        return pd.Index([self.label(stratum) for stratum in range(len(self))], name="stratum")

    def levels(self) -> pd.DataFrame:
        """Return a row per stratum and a column per covariate."""
        rows = [self._levels(stratum) for stratum in range(len(self))]
        if self.pooled:
            rows[-1] = [POOLED] * len(self.covariates)
        return pd.DataFrame(rows, index=self.index, columns=list(self.covariates))

    def table(self, effect: Callable[[Any, Any], Any]) -> pd.DataFrame:
        sums = self.sums
        columns = {"share": sums.share, "n_treated": sums.n_treated, "n_control": sums.n_control}
        means = (mean / sums.share for mean in sums.means)
        table = pd.DataFrame(columns | {"effect": effect(*means)}, index=self.index)
        whole = [name for name in ("n_treated", "n_control") if (table[name] % 1 == 0).all()]
        return table.astype(dict.fromkeys(whole, "int64"))
