"""Scores for the units of matched sets, and the worst case for their sum under a bias of Gamma."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from bayes_sens.core.checks import choice, finite, positive
from bayes_sens.subgroups.bounds.sets import MatchedSets

MAX_PAIRS = 50_000_000


@dataclass(frozen=True)
class UnitScores:
    """For each block of sets, the scores laid out as its rows are, and each set's group.

    A set's scores sum to 0. The statistic of a group is the total score of its lone units.
    """

    blocks: list[np.ndarray]
    groups: list[np.ndarray]
    n_groups: int

    def turned(self, side: np.ndarray | int) -> "UnitScores":
        """The scores for the alternative "less", in the groups whose `side` is -1."""
        side = np.broadcast_to(side, self.n_groups)
        return replace(self, blocks=[q * side[g] for q, g in zip(self.blocks, self.groups, strict=True)])

    def per_group(self, values: list[np.ndarray]) -> np.ndarray:
        """Sum over each group what is given for each block's sets."""
        return np.bincount(np.concatenate(self.groups), np.concatenate(values), self.n_groups)

    @cached_property
    def total(self) -> np.ndarray:
        return self.per_group([score[0] for score in self.blocks])

    @cached_property
    def ordered(self) -> list[np.ndarray]:
        """The scores from the highest down."""
        return [np.sort(score, axis=0)[::-1] for score in self.blocks]

    def least_p(self, gamma: float) -> np.ndarray:
        """Each group's p-value if every lone unit has its set's highest score."""
        tops = [(ordered >= ordered[0] - 1e-9).mean(axis=0) for ordered in self.ordered]
        return np.exp(-self.per_group([np.log1p((1 - top) / (gamma * top)) for top in tops]))

    def set_moments(self, gamma: np.ndarray | float) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each block, each set's mean and variance under the bias that most favours a large total.

        In each set that bias gives odds of Gamma to the highest few scores. Of the possible cuts, take the one
        with the largest mean and, among equals, the largest variance (Gastwirth, Krieger and Rosenbaum 2000).
        """
        moments = []
        for ordered, group in zip(self.ordered, self.groups, strict=True):
            extra = np.broadcast_to(gamma, self.n_groups)[group] - 1
            odds = len(ordered) + extra * np.arange(1, len(ordered))[:, None]
            squares = ordered**2
            mean = extra * ordered[:-1].cumsum(axis=0) / odds
            second_moment = (squares.sum(axis=0) + extra * squares[:-1].cumsum(axis=0)) / odds
            largest = mean.max(axis=0)
            ties = mean >= largest - 1e-12 * ordered[0]
            moments.append((largest, (second_moment * ties).max(axis=0) - largest**2))
        return moments

    def moments(self, gamma: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        means, variances = map(list, zip(*self.set_moments(gamma), strict=True))
        return self.per_group(means), self.per_group(variances)

    def deviates(self, gamma: np.ndarray | float) -> np.ndarray:
        """Each group's total, standardised under that bias; 0 where all outcomes tie."""
        mean, variance = self.moments(gamma)
        return (self.total - mean) / np.sqrt(np.where(variance > 0, variance, np.inf))


@dataclass(frozen=True)
class Statistic:
    """A unit's score is the sum over the others in its set of psi(difference), over the size of the set."""

    name: str = "m"
    trim: float = 3.0
    inner: float = 0.0

    def __post_init__(self) -> None:
        choice("statistic", self.name, ("m", "wilcoxon"))
        trim = self.trim if self.trim == np.inf else positive("trim", self.trim)
        if not 0 <= finite("inner", self.inner) < trim or (self.inner > 0 and trim == np.inf):
            raise ValueError(
                f"inner must be 0, or lie between 0 and a finite trim; got {self.inner!r} with trim={trim}."
            )

    def scores(
        self,
        sets: MatchedSets,
        outcome: np.ndarray,
        raw: np.ndarray | None = None,
        group: np.ndarray | None = None,
    ) -> UnitScores:
        """Each set's `group` has a scale of its own. Where `outcome` holds residuals, `raw` is what was fitted."""
        differences = pair_differences(sets, outcome)
        group = np.zeros(len(sets), dtype=int) if group is None else group
        sizes = np.abs(differences)
        if self.name == "wilcoxon":
            sizes = stats.rankdata(sizes) * (sizes > 0)
        elif self.trim == np.inf:
            sizes /= sizes.max() or 1.0
        else:
            # The residuals of tied outcomes differ by next to nothing, which must not become the scale.
            counted = sizes if raw is None else np.where(pair_differences(sets, raw) == 0, np.nan, sizes)
            sizes = (sizes / _scales(sets, counted, group) - self.inner) / (self.trim - self.inner)
            sizes.clip(0, 1, out=sizes)
        psi, start = np.copysign(sizes, differences, out=sizes), 0
        scores = [np.zeros(block.rows.shape) for block in sets.blocks]
        for score in scores:
            for j in range(len(score) - 1):
                later = score[j + 1 :]
                pairs = psi[start : start + later.size].reshape(later.shape)
                score[j] += pairs.sum(axis=0)
                later -= pairs
                start += later.size
            score /= len(score)
        return UnitScores(scores, [group[block.sets] for block in sets.blocks], group.max() + 1)


def pair_differences(sets: MatchedSets, outcome: np.ndarray) -> np.ndarray:
    """The difference of every two units that share a set."""
    pairs = sum(block.rows.size * (len(block.rows) - 1) // 2 for block in sets.blocks)
    if pairs > MAX_PAIRS:
        raise ValueError(
            f"The sets hold {pairs:,} pairs of units and the limit is {MAX_PAIRS:,}; the largest set has "
            f"{len(sets.blocks[-1].rows):,} units. Keep fewer controls in each set."
        )
    blocks = [block.signed(outcome) for block in sets.blocks]
    return np.concatenate([(y[j] - y[j + 1 :]).ravel() for y in blocks for j in range(len(y) - 1)])


def is_coarse(sets: MatchedSets, outcome: np.ndarray) -> bool:
    """Whether outcomes often tie within sets, as binary ones, counts and ratings do."""
    return bool(np.mean(pair_differences(sets, outcome) == 0) > 0.05)


def typical(sizes: np.ndarray) -> float:
    """The median of the sizes that are not 0; 1 if all are."""
    return float(np.median(sizes[sizes > 0])) if (sizes > 0).any() else 1.0


def _scales(sets: MatchedSets, sizes: np.ndarray, group: np.ndarray) -> np.ndarray | float:
    """For each pair, the median size in its group or, if that is 0 as for a binary outcome, the typical one."""
    if not group.any():
        known = sizes[~np.isnan(sizes)]
        return (float(np.median(known)) if len(known) else 0.0) or typical(known)
    of_pair = np.concatenate(
        [np.tile(group[b.sets], len(b.rows) * (len(b.rows) - 1) // 2) for b in sets.blocks]
    )
    medians = (
        pd.DataFrame({"all": sizes, "typical": np.where(sizes > 0, sizes, np.nan)}).groupby(of_pair).median()
    )
    scale = medians["all"].where(medians["all"] > 0, medians["typical"]).fillna(1.0)
    return scale.reindex(range(group.max() + 1)).to_numpy()[of_pair]
