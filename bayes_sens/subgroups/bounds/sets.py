"""Matched sets, laid out for array arithmetic.

Each set has a lone unit: its one treated unit or, where several are treated, its one control. Which unit
that is, is all that chance decides.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_sens.core.options import option


@dataclass(frozen=True)
class SetsOfSize:
    """The sets of one size. `rows` has a column per set, and the lone unit comes first."""

    sets: np.ndarray
    rows: np.ndarray
    side: np.ndarray  # +1 where the lone unit is treated, and -1 where it is a control

    def signed(self, values: np.ndarray) -> np.ndarray:
        """The values, turned so that a high one in the first row speaks for a positive effect."""
        return values[self.rows] * self.side


@dataclass(frozen=True)
class MatchedSets:
    """Sets are numbered in the order of their labels, so the order of the rows changes nothing."""

    labels: pd.Index
    of_row: np.ndarray
    treated: np.ndarray
    blocks: tuple[SetsOfSize, ...]

    @classmethod
    def lay_out(
        cls, labels: pd.Index, of_row: np.ndarray, treated: np.ndarray, outcome: np.ndarray
    ) -> "MatchedSets":
        """After the lone unit the others follow by `outcome`, so that no sum depends on the order of the rows."""
        sizes = np.bincount(of_row)
        one_treated = np.bincount(of_row, treated) == 1
        order, starts = np.argsort(2 * of_row - (treated == one_treated[of_row])), np.cumsum(sizes) - sizes
        blocks = []
        for size in np.flatnonzero(np.bincount(sizes)):
            sets = np.flatnonzero(sizes == size)
            rows = order[starts[sets] + np.arange(size)[:, None]]
            rows[1:] = np.take_along_axis(rows[1:], outcome[rows[1:]].argsort(axis=0), axis=0)
            blocks.append(SetsOfSize(sets, rows, np.where(one_treated[sets], 1, -1)))
        return cls(labels, of_row, treated, tuple(blocks))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def n_treated(self) -> np.ndarray:
        return np.bincount(self.of_row, self.treated)

    def inside(self, part: np.ndarray, outcome: np.ndarray) -> tuple[np.ndarray, "MatchedSets"]:
        """The rows that share a `part` with their set's lone unit, and their sets. Part -1 is left out."""
        together = (part == self.first(part)[self.of_row]) & (part >= 0)
        rows = np.flatnonzero(together & (np.bincount(self.of_row, together) > 1)[self.of_row])
        kept, of_row = np.unique(self.of_row[rows], return_inverse=True)
        return rows, self.lay_out(self.labels[kept], of_row, self.treated[rows], outcome[rows])

    def first(self, values: np.ndarray) -> np.ndarray:
        """The value of each set's lone unit."""
        value = np.empty(len(self), dtype=values.dtype)
        for block in self.blocks:
            value[block.sets] = values[block.rows[0]]
        return value

    def varies(self, values: np.ndarray) -> np.ndarray:
        """Whether the units of each set differ in `values`."""
        return np.bincount(self.of_row, values != self.first(values)[self.of_row]) > 0

    def discordance(self, values: np.ndarray) -> np.ndarray:
        """The share of each set's pairs of units that differ in `values`."""
        share = np.empty(len(self))
        for block in self.blocks:
            y = values[block.rows]
            share[block.sets] = sum((y != unit).sum(axis=0) for unit in y) / (len(y) * (len(y) - 1))
        return share

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Each set's mean, summed in sorted order so that not even its last bit tells who was treated."""
        mean = np.empty(len(self))
        for block in self.blocks:
            ordered = np.sort(values[block.rows.T], axis=1)
            mean[block.sets] = ordered[:, 0] + (ordered - ordered[:, :1]).mean(axis=1)
        return mean

    def differences(self, values: np.ndarray) -> np.ndarray:
        """In each set, the mean of the treated less that of the controls."""
        difference = np.empty(len(self))
        for block in self.blocks:
            inside = block.signed(values)
            difference[block.sets] = (inside[0] - inside[1:]).mean(axis=0)
        return difference

    def under_null(self, outcome: np.ndarray, effect: float) -> np.ndarray:
        """The outcomes without treatment if `effect` is the truth, with their ties restored.

        In single precision, as Stata saves numbers, 0.3 - 0.1 misses 0.2 in the eighth digit. So a treated
        unit takes any control's value that is as near as that.
        """
        if effect:
            if is_binary(outcome) and not np.isclose(abs(effect), np.ptp(outcome), atol=0):
                raise ValueError(
                    f"The outcome has at most two values, so treatment cannot add {effect:g} to every unit's, "
                    f"and every tie would count as evidence. Leave {option('null_effect')} out."
                )
            controls, observed = np.unique(outcome[~self.treated]), outcome[self.treated]
            nearest = controls[np.searchsorted(controls[:-1] + np.diff(controls) / 2, observed - effect)]
            reach = np.minimum(1e-6 * (np.abs(observed) + abs(effect)), 1e-2 * abs(effect))
            outcome = outcome.copy()
            outcome[self.treated] = np.where(
                np.abs(observed - effect - nearest) <= reach, nearest, observed - effect
            )
        return self.without_effect(outcome, 0.0)

    def without_effect(self, outcome: np.ndarray, effect: float) -> np.ndarray:
        """The outcomes with a constant effect taken off the treated, to 11 digits of each set's scale.

        The subtraction leaves a rounding error on treated units alone, which would break every tie in
        the same direction.
        """
        adjusted = outcome - effect * self.treated
        for block in self.blocks:
            y = adjusted[block.rows]
            scale = np.maximum(np.abs(y).max(axis=0), max(abs(effect), 1e-290))
            step = 10.0 ** np.floor(np.log10(scale) - 10.25)  # the quarter keeps round scales off the edge
            adjusted[block.rows] = np.rint(y / step) * step
        return adjusted


def is_binary(outcome: np.ndarray) -> bool:
    return bool(((outcome == outcome.min()) | (outcome == outcome.max())).all())
