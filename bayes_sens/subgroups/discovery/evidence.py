"""The sets that are tested, in their groups, in each form that a method may need."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayes_sens.core.columns import Covariate, label
from bayes_sens.subgroups.bounds.deviate import Statistic, UnitScores, is_coarse, pair_differences, typical
from bayes_sens.subgroups.bounds.pvalues import Bound, bound_of
from bayes_sens.subgroups.bounds.sets import MatchedSets
from bayes_sens.subgroups.discovery.mask import Revealed, mask, random_pairs, trimmed
from bayes_sens.subgroups.options import generator

SKEWED = 0.3
LONG_TAILS = 0.08  # the share of differences beyond three times their median; 0.04 for normal outcomes


@dataclass(frozen=True)
class GroupEvidence:
    """Outcomes are turned so that a one-sided alternative is "greater"."""

    rows: np.ndarray  # the positions of the tested units in the sample
    sets: MatchedSets
    group: np.ndarray  # of each set
    labels: list[Hashable]
    outcome: np.ndarray
    residuals: np.ndarray | None
    alternative: str
    coarse: bool  # whether outcomes often tie within sets
    revealed: Revealed
    sign: np.ndarray
    covariates: np.ndarray  # standardised means, a row per group
    paired: np.ndarray  # for the baselines: the difference in a random pair from each set
    draws: np.ndarray  # and a uniform draw for each group
    favoured: int = 0  # +1 or -1 to pretend that each lone unit has its set's highest or lowest score

    @property
    def n_groups(self) -> int:
        return len(self.labels)

    @property
    def keys(self) -> np.ndarray:
        return _scrambled(self.labels)

    def per_group(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.group, values, self.n_groups)

    def largest(self, cost: np.ndarray | float, budget: np.ndarray | float) -> np.ndarray:
        """Marks sets with a sign until their cost meets the budget of each group.

        Those of largest magnitude come first, unless ties favour a positive sign.
        """
        revealed, cost = self.revealed, cost * self.revealed.has_sign
        if (self.per_group(cost) <= budget).all():
            return revealed.has_sign
        order = np.lexsort((self._set_keys, -revealed.magnitude, revealed.odds > 1))
        limit = np.broadcast_to(budget, self.n_groups)[self.group] - 1e-9
        return revealed.has_sign & (self.running_total(cost, order) - cost < limit)

    def running_total(self, values: np.ndarray, order: np.ndarray) -> np.ndarray:
        """For each set, the sum over its group's sets up to itself, when they are taken in `order`."""
        total = np.empty(len(order))
        total[order] = pd.Series(values[order]).groupby(self.group[order]).cumsum()
        return total

    @cached_property
    def _set_keys(self) -> np.ndarray:
        return _scrambled(self.sets.labels.tolist())

    @cached_property
    def bound(self) -> Bound:
        """Of each group's own `rosenbaum_test`."""
        return self._bound(Statistic(), self.group)

    @cached_property
    def scores(self) -> UnitScores:
        """Those of `bound`, but trimmed more if the differences within sets have long tails."""
        sizes = np.abs(pair_differences(self.sets, self.outcome))
        long_tails = np.mean(sizes > 3 * typical(sizes)) > LONG_TAILS
        return (self._bound(Statistic(trim=2.0), self.group) if long_tails else self.bound).scores

    @cached_property
    def pooled_scores(self) -> UnitScores:
        """On one scale for all groups."""
        return replace(self.scores, blocks=self._bound(Statistic(), None).scores.blocks)

    @cached_property
    def skewness(self) -> float:
        """Of the trimmed outcomes."""
        values = trimmed(self.outcome - np.median(self.outcome))
        return float(np.mean((values - values.mean()) ** 3) / (values.std() or 1.0) ** 3)

    def widens(self, side: int) -> bool:
        """Whether an effect should spread a set's outcomes. One that cuts a rare event or a long tail narrows them."""
        return side * self.skewness > -SKEWED

    def best_case(self, side: int) -> "GroupEvidence":
        """The same design, had every set come out in favour of an effect on this side."""
        return replace(
            self, favoured=side, sign=side * self.revealed.has_sign, paired=side * np.abs(self.paired)
        )

    def _bound(self, statistic: Statistic, group: np.ndarray | None) -> Bound:
        bound = bound_of(self.sets, self.outcome, self.residuals, statistic, self.alternative, group)
        if not self.favoured:
            return bound
        return replace(
            bound, scores=replace(bound.scores, blocks=[q[:: self.favoured] for q in bound.scores.ordered])
        )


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
        # A sign would make much of the slight difference that a fit puts between tied outcomes.
        coarse = is_coarse(sets, outcome)
        signed = outcome if residuals is None or coarse else residuals
        rng = generator(self.random_seed, "baselines")
        return GroupEvidence(
            rows,
            sets,
            group,
            [labels[position] for position in present],
            outcome,
            residuals,
            "two-sided" if self.two_sided else "greater",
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
