"""Matched sets in long format: checked once, then laid out for array arithmetic."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_sens.core.checks import listing
from bayes_sens.core.columns import numbers, require_columns, treatment_indicator


@dataclass(frozen=True)
class Block:
    """The sets of one size. `rows` has a column per set, and the treated unit comes first."""

    sets: np.ndarray
    rows: np.ndarray


@dataclass(frozen=True)
class MatchedSets:
    """Sets are numbered in the order of their labels, so the order of the rows changes nothing."""

    labels: pd.Index
    of_row: np.ndarray
    treated: np.ndarray
    blocks: tuple[Block, ...]

    def __len__(self) -> int:
        return len(self.labels)

    def constant(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One value from each set, and whether all of the set's units share it."""
        value = np.empty(len(self), dtype=values.dtype)
        shared = np.empty(len(self), dtype=bool)
        for block in self.blocks:
            inside = values[block.rows]
            value[block.sets], shared[block.sets] = inside[0], (inside == inside[0]).all(axis=0)
        return value, shared

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Each set's mean, summed in sorted order so that not even its last bit tells who was treated."""
        mean = np.empty(len(self))
        for block in self.blocks:
            ordered = np.sort(values[block.rows.T], axis=1)
            mean[block.sets] = ordered[:, 0] + (ordered - ordered[:, :1]).mean(axis=1)
        return mean

    def differences(self, values: np.ndarray) -> np.ndarray:
        """In each set, the treated unit's value less the mean of its controls."""
        difference = np.empty(len(self))
        for block in self.blocks:
            inside = values[block.rows]
            difference[block.sets] = inside[0] - np.sort(inside[1:], axis=0).mean(axis=0)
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
                    "and every tie would count as evidence. Leave null_effect at 0."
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


def read_sets(
    data: pd.DataFrame,
    *,
    treatment: str,
    matched_set: str,
    complete: Sequence[str],
    treated: Hashable | None,
    unit_id: str | None,
) -> MatchedSets:
    """Check that every set has one treated unit and a control, and that `complete` has no gaps."""
    needed = [treatment, *complete, *([] if unit_id is None else [unit_id])]
    require_columns(data, [matched_set, *needed])
    if len({treatment, matched_set}) < 2 or treatment in complete:
        raise ValueError(f"{treatment!r} is the treatment, so it cannot also play another part in this call.")
    if len(data) == 0:
        raise ValueError("The data have no rows, so there are no matched sets to analyse.")
    of_row, labels = pd.factorize(data[matched_set], sort=True)
    if (unmatched := np.count_nonzero(of_row < 0)) > 0:
        raise ValueError(
            f"{matched_set!r} is missing in {unmatched:,} rows. If those units were left unmatched, "
            f"remove them with data.dropna(subset=[{matched_set!r}])."
        )
    for name in needed:
        problem = f"{name!r} is missing in these matched sets"
        refuse(labels, of_row[data[name].isna().to_numpy()], problem, "Fill in the values or remove the sets")
    if unit_id is not None:
        repeated = data[unit_id].duplicated(keep=False).to_numpy()
        units = listing(data[unit_id][repeated].unique())
        problem = f"Units are used more than once ({unit_id!r}: {units}), in these matched sets"
        refuse(labels, of_row[repeated], problem, "Sets must be independent: match without replacement")

    is_treated = treatment_indicator(data[treatment], treated)
    sizes = np.bincount(of_row)
    n_treated = np.bincount(of_row[is_treated], minlength=len(labels))
    rule = "Each set needs exactly one treated unit and at least one control: correct or remove them"
    refuse(labels, n_treated == 0, "These matched sets have no treated unit", rule)
    refuse(labels, n_treated > 1, "These matched sets have more than one treated unit", rule)
    refuse(labels, sizes == 1, "These matched sets have no control", rule)

    order, starts = np.argsort(2 * of_row - is_treated), np.cumsum(sizes) - sizes
    blocks = []
    for size in np.flatnonzero(np.bincount(sizes)):
        sets = np.flatnonzero(sizes == size)
        blocks.append(Block(sets, order[starts[sets] + np.arange(size)[:, None]]))
    return MatchedSets(labels, of_row, is_treated, tuple(blocks))


def read_numbers(sets: MatchedSets, column: pd.Series) -> np.ndarray:
    """A numeric column, with an error that names the sets in which it is infinite."""
    if pd.api.types.is_float_dtype(column):
        infinite = sets.of_row[np.isinf(column.to_numpy(dtype=float))]
        refuse(sets.labels, infinite, f"{column.name!r} is infinite in these matched sets", "Correct them")
    return numbers(column)


def is_binary(outcome: np.ndarray) -> bool:
    return bool(np.isin(outcome, [outcome.min(), outcome.max()]).all())


def refuse(labels: pd.Index, offending: np.ndarray, problem: str, remedy: str) -> None:
    """Raise if any sets are `offending`, given as a mask or as positions."""
    if len(named := labels[offending].unique()):
        raise ValueError(f"{problem}: {listing(named)}. {remedy}.")
