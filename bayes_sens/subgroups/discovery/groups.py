"""The two sources of groups, a column and a tree, in one shape."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_sens.core.columns import Covariate, encode, require_columns
from bayes_sens.core.options import option
from bayes_sens.subgroups.bounds.sample import refuse
from bayes_sens.subgroups.bounds.sets import MatchedSets
from bayes_sens.subgroups.discovery.rules import first_met, in_words
from bayes_sens.subgroups.discovery.tree import Grower, Node


@dataclass(frozen=True)
class GivenGroups:
    labels: list[Hashable]
    rules: list[str]
    part: np.ndarray  # each row's position in the labels
    column: Covariate

    @classmethod
    def of(cls, sets: MatchedSets, column: pd.Series) -> "GivenGroups":
        groups = encode(column, categorical=True)
        part = np.asarray(groups.codes, dtype=int)
        problem = f"These matched sets span more than one group of {column.name!r}"
        remedy = f"Match exactly on it, or list it in {option('covariates')} and leave out {option('group')}"
        refuse(sets.labels, sets.varies(part), problem, remedy)
        example = np.empty(len(groups.levels), dtype=int)
        example[part] = np.arange(len(column))
        values = zip(column.iloc[example].tolist(), groups.levels, strict=True)
        labels = [level if isinstance(value, str) else value for value, level in values]
        return cls(labels, [f"{column.name} = {level}" for level in groups.levels], part, groups)

    def part_of(self, rows: pd.DataFrame) -> np.ndarray:
        require_columns(rows, [self.column.name])
        return self.column.codes_in(rows[self.column.name])


@dataclass(frozen=True)
class Leaves:
    labels: list[Hashable]
    rules: list[str]
    part: np.ndarray  # -1 for the rows that grew a tree with a split
    root: Node
    grower: Grower

    @classmethod
    def of(cls, grower: Grower) -> "Leaves":
        root, growing = grower.grow()
        part = np.zeros(len(growing), dtype=int)
        for position, leaf in enumerate(leaves := root.leaves):
            part[leaf.rows] = position
        if root.children:
            part[growing] = -1
        labels: list[Hashable] = [f"leaf {position + 1}" for position in range(len(leaves))]
        return cls(labels, [in_words(leaf.rule) for leaf in leaves], part, root, grower)

    def part_of(self, rows: pd.DataFrame) -> np.ndarray:
        rules = [leaf.rule for leaf in self.root.leaves]
        require_columns(rows, [feature.covariate.name for rule in rules for feature in rule])
        return first_met(rules, rows)
