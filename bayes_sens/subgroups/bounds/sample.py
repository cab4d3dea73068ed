"""Read matched sets from a table with a row per unit, and name the sets that are at fault."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core.checks import choice, listing
from bayes_sens.core.columns import (
    Covariate,
    as_date,
    as_days,
    as_frame,
    encode,
    event_indicator,
    label,
    require_columns,
    treatment_indicator,
)
from bayes_sens.core.options import option
from bayes_sens.subgroups.bounds.reuse import reused_rows
from bayes_sens.subgroups.bounds.sets import MatchedSets


@dataclass(frozen=True)
class MatchedSample:
    rows: pd.DataFrame  # those that are analysed
    sets: MatchedSets
    outcomes: list[np.ndarray]
    covariates: list[Covariate]
    notes: tuple[str, ...]  # what was dropped


def read_sample(
    data: Any,
    *,
    treatment: str,
    outcomes: Sequence[str],
    matched_set: str,
    covariates: Sequence[str],
    categorical: Sequence[str],
    group: str | None = None,
    treated: Hashable | None,
    event: Hashable | None,
    missing: str,
    unit_id: str | None,
) -> MatchedSample:
    others = [*covariates, *([] if group is None else [group])]
    choice("missing", missing, ("raise", "drop"))
    needed = list(dict.fromkeys([treatment, *outcomes, *others, *([] if unit_id is None else [unit_id])]))
    require_columns(data := as_frame(data), [matched_set, *needed, *categorical])
    if treatment in (matched_set, *outcomes, *others):
        raise ValueError(f"{treatment!r} is the treatment, so it cannot also play another part in this call.")
    if twice := [name for name in outcomes if name in (matched_set, *others)]:
        raise ValueError(f"{twice[0]!r} is the outcome, so it cannot also play another part in this call.")
    if len(data) == 0:
        raise ValueError("The data have no rows, so there are no matched sets to analyse.")
    notes: tuple[str, ...] = ()
    if missing == "drop":
        data, notes = _without_gaps(data, treatment, matched_set, needed, treated)

    of_row, labels = pd.factorize(data[matched_set], sort=True)
    if unmatched := np.count_nonzero(of_row < 0):
        raise ValueError(
            f"{matched_set!r} is missing in {unmatched:,} rows. If those units were left unmatched, "
            f"leave them out with {option('missing', 'drop')}."
        )
    for name in needed:
        problem = f"{name!r} is missing in these matched sets"
        remedy = f"Fill in the values, or use {option('missing', 'drop')}"
        refuse(labels, of_row[data[name].isna().to_numpy()], problem, remedy)
        if pd.api.types.is_float_dtype(data[name]):
            infinite = of_row[np.isinf(data[name].to_numpy(dtype=float))]
            refuse(labels, infinite, f"{name!r} is infinite in these matched sets", "Correct them")
    is_treated = treatment_indicator(data[treatment], treated)
    _check_arms(labels, of_row, is_treated)
    values = _outcomes([data[name] for name in outcomes], event)

    remedy = "Sets must be independent: match without replacement"
    if unit_id is None:
        name, repeated = reused_rows(data, is_treated, outcomes[0], others, ignored=[treatment, matched_set])
        remedy += f". If they are different units, give {option('unit_id')} a column that tells them apart"
        problem = f"Units seem to be used more than once (rows repeat in {name}), in these matched sets"
    else:
        repeated = data[unit_id].duplicated(keep=False).to_numpy()
        units = listing(data[unit_id][repeated].unique())
        problem = f"Units are used more than once ({unit_id!r}: {units}), in these matched sets"
    refuse(labels, of_row[repeated], problem, remedy)
    sets = MatchedSets.lay_out(labels.rename(matched_set), of_row, is_treated, values[0])
    encoded = [encode(data[name], categorical=name in categorical) for name in covariates]
    return MatchedSample(data, sets, values, encoded, notes)


def refuse(labels: pd.Index, offending: np.ndarray, problem: str, remedy: str) -> None:
    """Raise if any sets are `offending`, given as a mask or as positions."""
    if len(named := labels[offending].unique()):
        raise ValueError(f"{problem}: {listing(named)}. {remedy}.")


def spelling(column: pd.Series) -> Callable[[float], str]:
    """How to write a cut point of this covariate, whose dates are read as days."""
    return label if column.dtype.kind == "m" or as_days(column) is column else as_date


def _without_gaps(
    data: pd.DataFrame, treatment: str, matched_set: str, needed: list[str], treated: Hashable | None
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Drop the incomplete rows, and the sets that this leaves with one arm."""
    gaps = data[list(dict.fromkeys([matched_set, *needed]))].isna()
    lost = gaps.any(axis=1).to_numpy()
    if not lost.any():
        return data, ()
    of_row, labels = pd.factorize(data[matched_set], use_na_sentinel=False)
    known = ~gaps[treatment].to_numpy()
    arm = np.zeros(len(data), dtype=bool)
    if known.any():
        arm[known] = treatment_indicator(data[treatment][known], treated)
    n_lost, n_treated, n_controls = (np.bincount(of_row, rows) for rows in (lost, ~lost & arm, ~lost & ~arm))
    broken = (n_lost > 0) & (n_treated * n_controls == 0)
    kept, where = ~lost & ~broken[of_row], listing(gaps.columns[gaps.any()])
    if not kept.any():
        raise ValueError(f"No matched set is left once the rows with missing values in {where} are dropped.")
    note = f"Dropped {lost.sum():,} row(s) with missing values in {where}."
    if n_broken := np.count_nonzero(broken & labels.notna()):
        note += (
            f" That left {n_broken:,} matched set(s) without a treated unit or without a control, so their "
            f"other {np.count_nonzero(~lost & ~kept):,} row(s) were dropped too."
        )
    return data[kept], (note,)


def _check_arms(labels: pd.Index, of_row: np.ndarray, treated: np.ndarray) -> None:
    n_treated, n_controls = np.bincount(of_row, treated), np.bincount(of_row, ~treated)
    rule = "A set is one treated unit with its controls, or one control with its treated units: correct or remove them"
    refuse(labels, n_treated == 0, "These matched sets have no treated unit", rule)
    refuse(labels, n_controls == 0, "These matched sets have no control", rule)
    crowded = (n_treated > 1) & (n_controls > 1)
    refuse(labels, crowded, "These matched sets have several treated units and several controls", rule)


def _outcomes(columns: list[pd.Series], event: Hashable | None) -> list[np.ndarray]:
    """Each outcome as numbers. Among several, `event` is for those with two values."""
    paired = [event is not None and column.nunique() == 2 for column in columns]
    return [
        event_indicator(column, event if two or not any(paired) else None).astype(float)
        for column, two in zip(columns, paired, strict=True)
    ]
