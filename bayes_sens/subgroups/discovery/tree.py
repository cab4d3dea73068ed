"""Subgroups as the leaves of a regression tree of the magnitudes, with readable rules."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeRegressor

from bayes_sens.core.columns import encode, label, numbers
from bayes_sens.subgroups.bounds.sets import MatchedSets

MAX_LEVELS = 100


@dataclass(frozen=True)
class Feature:
    """A covariate's mean in each set, or the share of a level. Neither tells which unit was treated."""

    name: str
    values: np.ndarray
    exact: bool  # every set is of one value
    level: str | None = None
    other_level: str | None = None  # where there are just two

    def rule(self, low: float, high: float) -> str:
        """Words for low < value <= high."""
        if self.level is not None and self.exact:
            if low > -np.inf:
                return f"{self.name} = {self.level}"
            return (
                f"{self.name} != {self.level}"
                if self.other_level is None
                else f"{self.name} = {self.other_level}"
            )
        text = self.name if self.exact else f"mean {self.name}"
        text = text if self.level is None else f"share({self.name} = {self.level})"
        if high == np.inf:
            return f"{text} > {label(low)}"
        return f"{text} <= {label(high)}" if low == -np.inf else f"{label(low)} < {text} <= {label(high)}"


def set_features(sets: MatchedSets, column: pd.Series) -> list[Feature]:
    name = str(column.name)
    if column.dtype.kind in "mM" or (column.dtype.kind in "iuf" and column.nunique() > 2):
        values = numbers(column)
        return [Feature(name, sets.mean(values), not sets.varies(values).any())]
    covariate = encode(column)
    if covariate.codes is None:
        covariate = encode(column, categorical=True)
    assert covariate.codes is not None
    if len(covariate.levels) > MAX_LEVELS:
        raise ValueError(
            f"The covariate {name!r} has {len(covariate.levels):,} levels and the limit is {MAX_LEVELS}. "
            "Merge its levels, or pass it as group=."
        )
    exact = not sets.varies(covariate.codes).any()
    other = covariate.levels[0] if len(covariate.levels) == 2 else None
    return [
        Feature(
            name,
            np.bincount(sets.of_row, covariate.codes == code) / np.bincount(sets.of_row),
            exact,
            level,
            other,
        )
        for code, level in enumerate(covariate.levels)
        if level != other
    ]


def grow_tree(
    features: list[Feature], magnitude: np.ndarray, min_sets: int, max_groups: int, rng: np.random.Generator
) -> tuple[np.ndarray, pd.DataFrame]:
    """Each set's leaf, numbered from left to right, and a table of the nodes in depth-first order."""
    # scikit-learn splits in single precision, which ranks survive.
    ranks = np.column_stack([_ranks(feature.values) for feature in features])
    model = DecisionTreeRegressor(
        min_samples_leaf=min_sets, max_leaf_nodes=max_groups, random_state=rng.integers(2**31)
    )
    tree = model.fit(ranks, magnitude).tree_

    leaf, n_leaves = np.empty(len(magnitude), dtype=int), 0
    nodes: list[dict[str, Any]] = []
    pending: list[tuple] = [(0, None, 0, "all sets", {}, np.arange(len(magnitude)))]
    while pending:
        node, parent, depth, split, bounds, members = pending.pop()
        rule = " and ".join(features[j].rule(*bound) for j, bound in bounds.items()) or split
        row = {
            "parent": parent,
            "depth": depth,
            "split": split,
            "rule": rule,
            "sets": len(members),
            "group": None,
        }
        if tree.children_left[node] < 0:
            leaf[members], n_leaves = n_leaves, n_leaves + 1
            row["group"] = f"leaf {n_leaves}"
        else:
            j = tree.feature[node]
            feature, goes_left = features[j], ranks[members, j] <= tree.threshold[node]
            left, right = members[goes_left], members[~goes_left]
            cut = _round_cut(feature.values[left].max(), feature.values[right].min())
            low, high = bounds.get(j, (-np.inf, np.inf))
            for child, words, bound, inside in (
                (tree.children_right[node], feature.rule(cut, np.inf), (cut, high), right),
                (tree.children_left[node], feature.rule(-np.inf, cut), (low, cut), left),
            ):
                pending.append((child, len(nodes), depth + 1, words, bounds | {j: bound}, inside))
        nodes.append(row)
    return leaf, pd.DataFrame(nodes).astype({"parent": "Int64"}).rename_axis("node")


def _ranks(values: np.ndarray) -> np.ndarray:
    """Means that differ by rounding alone share a rank, since no rule could tell them apart."""
    distinct, position = np.unique(values, return_inverse=True)
    return np.append(0, np.cumsum(np.diff(distinct) > 1e-14 * np.abs(distinct[1:])))[position]


def _round_cut(below: float, above: float) -> float:
    """A number of few digits that is at least `below` and less than `above`."""
    shortened = (
        float(f"{cut:.{digits}g}") for digits in range(1, 16) for cut in (below, (below + above) / 2)
    )
    return next((cut for cut in shortened if below <= cut < above), below)
