"""Replicates of a study's margins: what another sample, or another posterior draw, would have given."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayes_sens.core.strata import Strata, Sums, membership
from bayes_sens.study.cells import Margins
from bayes_sens.study.study import Study

MAX_VALUES = 4_000_000  # cells times replicates, up to which one pass over the rows serves every margin
LEAST_SHARE = 0.05  # of its own, that a stratum keeps in a replicate


class Replicates:
    def __init__(self, study: Study, columns: Sequence[str], count: int, seed: int) -> None:
        """Margins may be by any of `columns`."""
        self._study, self.count, self.seed = study, count, seed
        self._uncertainty, finest = study.require_uncertainty(), study.cells.margin(columns)
        self._shared = None
        if len(finest) * count <= MAX_VALUES:
            self._shared = Margins(finest.covariates, self._uncertainty.replicates(finest, count, seed))

    def of(self, cells: Strata, resampled: bool = False) -> Strata:
        """Return a margin with the replicates as a first axis of its sums.

        A posterior's draws all have the same people, unless they are `resampled` as well.
        """
        if self._shared:
            moved = self._shared.by(list(cells.covariates)).sums
        else:
            moved = self._uncertainty.replicates(cells, self.count, self.seed)
        if resampled:
            rows = self._study.rows
            stratum, rng = rows.stratum_in(cells), np.random.default_rng([self.seed, 1])
            gains = rng.normal(size=(self.count, len(stratum))) / np.sqrt(rows.sample.count)
            moved = moved.each(
                lambda part, own: part + gains @ membership(stratum, len(cells), own), rows.sums()
            )
        return replace(cells, sums=self._possible(cells.sums, cells.sums.each(np.add, moved)))

    def _possible(self, own: Sums, sums: Sums) -> Sums:
        """The replicates are linear, so in a thin stratum they can leave the range of a share or a risk."""
        short = (LEAST_SHARE * own.share - sums.share).clip(0) / np.where(own.share > 0, own.share, 1)
        sums = sums.each(lambda part, original: part + short * original, own)
        total = sums.share.sum(axis=1, keepdims=True)
        sums = sums.each(lambda part: part / total)._replace(
            n_control=np.broadcast_to(own.n_control, short.shape),
            n_treated=np.broadcast_to(own.n_treated, short.shape),
        )
        parts = ["control", "treated", "missing0", "missing1", "propensity"]
        for name in [*parts, "mu0", "mu1"] if self._study.binary_outcome else parts:
            inset = 1e-3 if name == "propensity" else 0
            sums = sums._replace(
                **{name: getattr(sums, name).clip(inset * sums.share, (1 - inset) * sums.share)}
            )
        return sums


def one_replicate(cells: Strata, number: int) -> Strata:
    return replace(cells, sums=cells.sums.each(lambda part: part[number]))
