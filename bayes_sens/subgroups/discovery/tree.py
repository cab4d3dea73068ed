"""A tree of effects, grown on a random half or so of the sets, so that the others can test its leaves.

A unit's contribution is its residual times its treatment, less the share of its set that is treated. The mean
of that in any group of people is proportional to their effect. A node is split where the two sides' effects
differ by more than chance explains, allowing for every covariate and cut that was tried.
"""

import zlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from bayes_sens.subgroups.bounds.deviate import pair_differences, typical
from bayes_sens.subgroups.bounds.sets import MatchedSets
from bayes_sens.subgroups.discovery.rules import Feature, Rule, in_words
from bayes_sens.subgroups.options import generator

LEVEL = 0.05  # the chance of splitting a node in which the effect is constant
REPEATS = 20
FEWEST_SETS = 10


@dataclass(eq=False)
class Node:
    rows: np.ndarray  # of both halves
    rule: Rule = field(default_factory=dict)
    split: str = "everyone"
    children: list["Node"] = field(default_factory=list)

    def walk(
        self, parent: "Node | None" = None, depth: int = 0
    ) -> Iterator[tuple["Node", "Node | None", int]]:
        yield self, parent, depth
        for child in self.children:
            yield from child.walk(self, depth + 1)

    @property
    def leaves(self) -> list["Node"]:
        return [node for node, _, _ in self.walk() if not node.children]


@dataclass(frozen=True)
class Split:
    log_p: float
    feature: Feature
    left: np.ndarray  # for each bin


@dataclass(frozen=True, eq=False)
class Grower:
    sets: MatchedSets
    outcome: np.ndarray
    residuals: np.ndarray
    features: Sequence[Feature]
    min_sets: int
    max_groups: int
    random_seed: int

    @property
    def n_growing(self) -> int:
        """A search among many covariates needs more evidence, and the test of its leaves does not."""
        return int(len(self.sets) * (0.5 if len(self.features) <= 10 else 0.6))

    @property
    def fewest(self) -> int:
        return max(self.min_sets, FEWEST_SETS)

    @property
    def can_split(self) -> bool:
        """Whether both halves have sets enough for two leaves."""
        return min(self.n_growing, len(self.sets) - self.n_growing) >= 2 * self.fewest

    def grow(self, repeat: int = 0) -> tuple[Node, np.ndarray]:
        """The root, and whether each row helped to grow it."""
        place, salt = self._standard_order
        draw = generator(self.random_seed, f"halves {salt} {repeat}").permutation(len(self.sets))
        growing = (draw < self.n_growing)[place][self.sets.of_row]
        root = Node(np.arange(len(growing)))
        best = {root: self._best_split(root, growing)}
        while len(best) < self.max_groups and (splits := [(s, node) for node, s in best.items() if s]):
            split, node = min(splits, key=lambda pair: pair[0].log_p)
            feature = split.feature
            for side in (split.left, ~split.left):
                rule = node.rule | {feature: side & node.rule.get(feature, True)}
                child = Node(node.rows[side[feature.bins[node.rows]]], rule, feature.words(side))
                node.children.append(child)
                best[child] = self._best_split(child, growing)
            del best[node]
        return root, growing

    def stability(self) -> pd.Series:
        used = [
            set().union(*(leaf.rule for leaf in self.grow(repeat)[0].leaves)) for repeat in range(REPEATS)
        ]
        shares = {f.covariate.name: np.mean([f in features for features in used]) for f in self.features}
        return (
            pd.Series(shares, name="stability")
            .rename_axis("covariate")
            .sort_values(ascending=False, kind="stable")
        )

    @cached_property
    def _standard_order(self) -> tuple[np.ndarray, int]:
        """Each set's place in an order by content, so that the halves do not depend on the sets' labels.

        Only sets that are alike in all else go by who was treated. Their numbers salt the seed, or a fixed seed
        would favour the same signs in every table of that size.
        """
        sets, y = self.sets, self.outcome / (np.ptp(self.outcome) or 1.0)
        blind = [*(sets.mean(f.rank) for f in self.features), np.bincount(sets.of_row), sets.mean(y)]
        keys = np.round([*(sets.differences(f.rank) for f in self.features), sets.differences(y), *blind], 9)
        order = np.lexsort(keys)
        starts = np.flatnonzero(np.diff(keys[-len(blind) :, order]).any(axis=0))
        return np.argsort(order), zlib.crc32(starts.astype("<i8").tobytes())

    @cached_property
    def _parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """Each unit's treatment less its set's; its residual; what a unit effect adds to that; and their reach.

        Residuals lose as much of their set's mean as the set's units are found to share.
        """
        of_row, z, y = self.sets.of_row, 1.0 * self.sets.treated, self.residuals - np.median(self.residuals)
        set_y, set_z = self.sets.mean(y)[of_row], self.sets.mean(z)[of_row]
        within, between = (
            np.sum((y - set_y) ** 2) / (len(y) - len(self.sets)),
            len(y) * set_y.var() / len(self.sets),
        )
        shared = 1 - within / between if between > within else 0.0
        differ = pair_differences(self.sets, self.outcome) != 0
        reach = typical(np.abs(pair_differences(self.sets, y))[differ])
        return z - set_z, y - shared * set_y, z - shared * set_z - (1 - shared) * z.mean(), reach

    def _best_split(self, node: Node, growing: np.ndarray) -> Split | None:
        rows, held = node.rows[growing[node.rows]], node.rows[~growing[node.rows]]
        contrast, residuals, exposure = (part[rows] for part in self._parts[:3])
        if len(rows) < 4 * FEWEST_SETS:
            return None
        reach, effect = self._parts[3], 0.0
        for _ in range(20):  # take off the node's own effect, so that a constant one leaves nothing to find
            contribution = contrast * (residuals - effect * exposure).clip(-reach, reach)
            effect += contribution.sum() / (contrast @ exposure)
        if np.abs(contribution).max() < 1e-6 * reach:
            return None

        of_row, fewest = self.sets.of_row[rows], self.fewest
        sums = np.stack(
            [contribution, contribution**2, contrast**2, 1 / np.bincount(self.sets.of_row)[of_row]]
        )
        splits = [split for f in self.features if (split := _best_cut(f, f.bins[rows], sums, of_row, fewest))]
        for split in sorted(splits, key=lambda split: split.log_p):
            if split.log_p > np.log(LEVEL / len(splits)):
                break
            goes_left = split.left[split.feature.bins[held]]
            if min(self._testable(held[goes_left]), self._testable(held[~goes_left])) >= fewest:
                return split
        return None

    def _testable(self, rows: np.ndarray) -> float:
        """How many sets may be expected to have their lone unit and another among these rows."""
        inside = np.bincount(self.sets.of_row[rows], minlength=len(self.sets))
        return float(((inside > 1) * inside / np.bincount(self.sets.of_row)).sum())


def _best_cut(
    feature: Feature, bins: np.ndarray, sums: np.ndarray, of_row: np.ndarray, fewest: int
) -> Split | None:
    """`sums` holds each unit's contribution, its square, its information on the effect, and its share of a set."""
    per_bin = np.array([np.bincount(bins, values, feature.n_bins) for values in sums])
    order = np.flatnonzero(per_bin[2])
    if feature.cuts is None:
        order = order[np.argsort(per_bin[0, order] / per_bin[2, order])]
    total, squares, information, n_sets = per_bin[:, order].cumsum(axis=1)
    cuts = np.flatnonzero(np.minimum(n_sets, n_sets[-1] - n_sets) >= fewest)
    if not len(cuts):
        return None
    share = information[cuts] / information[-1]
    gap = total[cuts] - share * total[-1]
    variance = squares[cuts] * (1 - share) ** 2 + (squares[-1] - squares[cuts]) * share**2
    best = np.argmax(gap**2 / variance)
    n_left = cuts[best] + 1
    left = np.arange(feature.n_bins) <= order[n_left - 1]
    if feature.cuts is None:
        left = np.isin(np.arange(feature.n_bins), order[:n_left])
        left = left if left[0] else ~left

    # The units of a set are not independent, so the chosen cut's variance is summed over sets.
    by_set = np.bincount(of_row, (np.isin(bins, order[:n_left], kind="table") - share[best]) * sums[0])
    deviate = abs(gap[best]) / np.sqrt(by_set @ by_set or np.inf)
    log_p = np.log(2) + special.log_ndtr(-deviate)
    if feature.cuts is None:  # Bonferroni, over the sizes of one side and then the levels in it
        return Split(log_p + np.log((len(order) - 1) * special.comb(len(order), n_left) / 2), feature, left)
    # Neighbouring cuts are alike, and each adds a chance in proportion to its angle from the last (Hunter's bound).
    angles = np.arccos(np.exp(-np.diff(special.logit(share)) / 2)).sum()
    return Split(np.logaddexp(log_p, np.log(angles / np.pi + 1e-300) - deviate**2 / 2), feature, left)


def node_table(root: Node, tested: np.ndarray, labels: Sequence[Hashable]) -> pd.DataFrame:
    """A row per node, depth first. `tested` marks one row of each tested set."""
    nodes, names = list(root.walk()), dict(zip(root.leaves, labels, strict=True))
    number = {node: position for position, (node, _, _) in enumerate(nodes)}
    rows = [
        (
            parent and number[parent],
            depth,
            node.split,
            in_words(node.rule),
            tested[node.rows].sum(),
            names.get(node),
        )
        for node, parent, depth in nodes
    ]
    table = pd.DataFrame(rows, columns=["parent", "depth", "split", "rule", "sets", "group"])
    return table.astype({"parent": "Int64"}).rename_axis("node")
