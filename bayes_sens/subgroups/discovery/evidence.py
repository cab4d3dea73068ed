"""The sets that are tested, in their groups, in each form that a method may need."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayes_sens.core.columns import Covariate, label
from bayes_sens.subgroups.bounds.deviate import Statistic, is_coarse
from bayes_sens.subgroups.bounds.pvalues import Bound, bound_of
from bayes_sens.subgroups.bounds.sets import MatchedSets
from bayes_sens.subgroups.discovery.mask import Revealed, mask, random_pairs
from bayes_sens.subgroups.options import generator


@dataclass(frozen=True)
class GroupEvidence:
    """Outcomes are turned so that a one-sided alternative is "greater"."""

    rows: np.ndarray  # the positions of the tested units in the sample
    sets: MatchedSets
    group: np.ndarray  # of each set
    labels: list[Hashable]
    bound: Bound  # for the M-test
    coarse: bool  # whether outcomes often tie within sets
    revealed: Revealed
    sign: np.ndarray
    covariates: np.ndarray  # standardised means, a row per group
    paired: np.ndarray  # for the baselines: the difference in a random pair from each set
    draws: np.ndarray  # and a uniform draw for each group

    @property
    def n_groups(self) -> int:
        return len(self.labels)

    @property
    def keys(self) -> np.ndarray:
        return _scrambled(self.labels)

    def per_group(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.group, values, self.n_groups)

    def largest(self, k: int | None) -> np.ndarray:
        """Marks k sets with a sign in each group: those of largest magnitude, unless ties favour a positive sign."""
        revealed, signed = self.revealed, self.revealed.has_sign
        if k is None or k >= self.per_group(signed).max():
            return signed
        order = np.lexsort((self._set_keys, -revealed.magnitude, revealed.odds > 1, ~signed, self.group))
        place = np.argsort(order) - np.searchsorted(self.group[order], self.group)
        return signed & (place < k)

    @cached_property
    def _set_keys(self) -> np.ndarray:
        return _scrambled(self.sets.labels.tolist())

    def best_case(self) -> "GroupEvidence":
        """The same design, had every set come out in favour of an effect."""
        bound = replace(self.bound, scores=replace(self.bound.scores, blocks=self.bound.scores.ordered))
        return replace(self, bound=bound, sign=1 * self.revealed.has_sign, paired=np.abs(self.paired))


@dataclass(frozen=True)
class NullSample:
    """The whole sample under the null, from which the evidence on any groups is gathered."""

    sets: MatchedSets
    outcome: np.ndarray
    residuals: np.ndarray | None
    covariates: Sequence[Covariate]
    two_sided: bool
    magnitude: str
    random_seed: int

    def evidence(self, part: np.ndarray, labels: Sequence[Hashable]) -> GroupEvidence:
        """`part` gives each row's position in `labels`, or -1 for a row that must not be tested."""
        rows, sets = self.sets.inside(part, self.outcome)
        present, group = np.unique(sets.first(part[rows]), return_inverse=True)
        outcome, residuals = self.outcome[rows], None if self.residuals is None else self.residuals[rows]
        bound = bound_of(
            sets, outcome, residuals, Statistic(), "two-sided" if self.two_sided else "greater", group
        )
        # A sign would make much of the slight difference that a fit puts between tied outcomes.
        coarse = is_coarse(sets, outcome)
        signed = outcome if residuals is None or coarse else residuals
        rng = generator(self.random_seed, "baselines")
        return GroupEvidence(
            rows,
            sets,
            group,
            [labels[position] for position in present],
            bound,
            coarse,
            *mask(sets, signed, self.magnitude),
            self._means(rows, group[sets.of_row]),
            random_pairs(sets, signed, rng),
            rng.random(len(present)),
        )

    def _means(self, rows: np.ndarray, group: np.ndarray) -> np.ndarray:
        sizes = np.bincount(group)
        means = [
            np.bincount(group, x) / sizes for c in self.covariates for x in columns_of(c.take(rows)).values()
        ]
        varying = [
            (mean - mean.mean()) / mean.std() for mean in means if mean.std() > 1e-12 * abs(mean.mean())
        ]
        return np.reshape(varying, (len(varying), len(sizes))).T.round(8)  # as rounding may follow the signs


def _scrambled(labels: Sequence[Hashable]) -> np.ndarray:
    """Keys that break ties with no seed, and follow neither the order of the labels nor any outcome."""
    return pd.util.hash_array(np.array([ascii(label(name)) for name in labels], dtype=object))


def columns_of(covariate: Covariate) -> dict[str, np.ndarray]:
    """A continuous covariate's values, or an indicator of each level; of two levels, only the second."""
    if covariate.values is not None:
        return {covariate.name: covariate.values}
    levels = list(enumerate(covariate.levels))[len(covariate.levels) == 2 :]
    return {
        f"{covariate.name}={level}": 1.0 * (np.asarray(covariate.codes) == code) for code, level in levels
    }
