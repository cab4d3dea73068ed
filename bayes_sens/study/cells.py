"""A study's rows summed once into cells, from which every space takes its strata."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from bayes_sens.core.columns import Covariate
from bayes_sens.core.strata import Strata, Sums

FEW_CELLS = 4096
BATCH_LEVELS = 16


class Cells:
    """With many cells, covariates go in batches, and spaces that touch the same batches share a margin."""

    def __init__(self, covariates: Mapping[str, Covariate], rows: Sums) -> None:
        discrete = {name: c for name, c in covariates.items() if c.codes is not None}
        self._all = Strata(discrete, np.arange(len(rows.share)), rows).by(list(discrete))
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
