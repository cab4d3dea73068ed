"""A study's rows summed once into cells, from which every space takes its strata."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bayes_sens.core.checks import listing
from bayes_sens.core.columns import Covariate
from bayes_sens.core.options import option
from bayes_sens.core.strata import Strata, Sums
from bayes_sens.study.rows import Rows

FEW_CELLS = 4096
BATCH_LEVELS = 16


class Cells:
    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    @cached_property
    def total(self) -> Sums:
        return self.margin(()).sums

    def checked(self, by: Sequence[str]) -> Sequence[str]:
        """Raise unless each name is a covariate that can form strata."""
        covariates = self._rows.sample.covariates
        for name in by:
            if name not in covariates:
                raise ValueError(f"No covariate named {name!r}. The study has: {listing(covariates, 60)}.")
            if covariates[name].codes is None:
                raise ValueError(
                    f"{name!r} is continuous, so it has no strata. Give the study bins for it, "
                    f"as in {option('bins', {name: 3})}, or list it in {option('categorical')}."
                )
        return by

    def margin(self, by: Sequence[str]) -> Strata:
        """Sum by covariates and, where they are named, by the treatment and the outcome."""
        observed = any(name not in self._rows.sample.covariates for name in by)
        return (self._by_observation if observed else self._by_covariates).by(by)

    def strata(
        self,
        by: Sequence[str],
        where: Mapping[str, Any] | None = None,
        pool: int = 0,
        of: Strata | None = None,
    ) -> Strata:
        """Return the strata of `by` inside `where` that hold some of the estimand's population.

        `of` is a margin to take them from, such as a replicate's.
        """
        names = list(dict.fromkeys([*by, *(where or ())]))
        strata = self.margin(names) if of is None else of if list(of.covariates) == names else of.by(names)
        if where:
            strata = strata.within(where, by)
        if self._rows.source.treatment in by:
            strata = replace(strata, split_by_arm=True)
        if pool and np.isnan(self.total.n_treated[0]):
            raise ValueError("Pooling needs counts of people. Give the table's weights as whole numbers.")
        strata = strata.pool(pool) if pool else strata
        if not self._rows.method.models_outcome and (lone := strata.smaller_arm == 0).any():
            raise ValueError(
                f"IPW has no effect to give in a stratum with one arm: {listing(strata.index[lone])}. "
                f"Use {option('pool', 10)}, coarser strata, or {option('estimator', 'aipw')}."
            )
        return strata.populated()

    @cached_property
    def _by_covariates(self) -> "Margins":
        return Margins(self._rows.sample.covariates, self._rows.sums())

    @cached_property
    def _by_observation(self) -> "Margins":
        return Margins(self._rows.covariates, self._rows.sums())


class Margins:
    """With many cells, covariates go in batches, and spaces that touch the same batches share a margin."""

    def __init__(self, covariates: Mapping[str, Covariate], rows: Sums) -> None:
        discrete = {name: c for name, c in covariates.items() if c.codes is not None}
        self._all = Strata(discrete, np.arange(rows.share.shape[-1]), rows).by(list(discrete))
        self._margins: dict[tuple[str, ...], Strata] = {}
        self._batches: list[list[str]] = [[]]
        for name in discrete:
            if self._size([*self._batches[-1], name]) > BATCH_LEVELS:
                self._batches.append([])
            self._batches[-1].append(name)

    def by(self, names: Sequence[str]) -> Strata:
        if (names := tuple(names)) in self._margins:
            return self._margins[names]
        wider = tuple(name for batch in self._batches if set(batch) & set(names) for name in batch)
        direct = len(self._all) <= FEW_CELLS or wider == names or self._size(wider) > FEW_CELLS
        strata = (self._all if direct else self.by(wider)).by(names)
        if len(strata) <= FEW_CELLS:
            self._margins[names] = strata
        return strata

    def _size(self, names: Sequence[str]) -> int:
        return math.prod(len(self._all.covariates[name].levels) for name in names)
