"""A table of evidence, checked and encoded once, whose columns can be read in any study's levels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_sens.core.checks import listing
from bayes_sens.core.columns import (
    FOREIGN,
    MISSING,
    Covariate,
    complete_rows,
    encode,
    label,
    label_key,
    numbers,
    require_columns,
    row_weights,
)
from bayes_sens.core.options import option
from bayes_sens.core.strata import group_rows

Recoding = Mapping[Any, Any] | Callable[[Any], Any]

UNSPLIT = ["", "All", "all", "Overall", "overall", "Total", "total"]  # in a table of results, as a blank


class Coded(NamedTuple):
    codes: np.ndarray
    foreign: list[str]  # the labels that the study lacks


@dataclass(frozen=True, eq=False)
class Evidence:
    data: pd.DataFrame  # recoded, and without the rows that stand for nobody
    columns: Mapping[str, str]  # the study's name -> the evidence's
    group: tuple[str, ...]
    population: np.ndarray  # MISSING where the group is
    populations: list[str]
    weight: np.ndarray
    sampled: bool  # whether `weight` holds survey weights rather than people
    events: np.ndarray | None  # for a table of results
    margin: np.ndarray | None  # for such a table, a number for each pattern of blanks
    _coded: dict[Any, Coded] = field(default_factory=dict)

    def column_of(self, name: str) -> str:
        return self.columns.get(name, name)

    def coded(self, covariate: Covariate) -> Coded:
        """Read a column in the covariate's levels."""
        key = covariate.name, covariate.levels, covariate.cuts
        if key not in self._coded:
            name = self.column_of(covariate.name)
            try:
                require_columns(self.data, [name])
            except ValueError as error:
                raise ValueError(
                    f"The evidence lacks the study's {covariate.name!r}. {error} "
                    f"Name its column with {option('columns', {covariate.name: ...})}."
                ) from None
            self._coded[key] = _in_levels(self.data[name], covariate)
        return self._coded[key]


def read_evidence(
    data: pd.DataFrame,
    *,
    group: Sequence[str],
    size: str | None,
    sampled: bool,
    events: str | None,
    columns: Mapping[str, str],
    recode: Mapping[str, Recoding],
    missing: str,
) -> Evidence:
    """`size` names the column of weights, counts or totals."""
    measures = [name for name in (size, events) if name is not None]
    require_columns(data, [*group, *measures, *columns.values()])
    if not len(data):
        raise ValueError("The evidence has no rows.")
    complete_rows(data, measures)
    weight = np.ones(len(data)) if size is None else row_weights(data[size])
    if not sampled and (weight % 1).any():
        raise ValueError(
            f"{size!r} must count people but has fractions. For survey weights, use {option('weights')}."
        )
    hits = None if events is None else _events(data[events], weight)[weight > 0]
    data, weight = data.loc[weight > 0].reset_index(drop=True), weight[weight > 0]

    margin = None
    if events is not None:
        others = data.drop(columns=[*group, *measures])
        blank = others.isna() | others.map(lambda value: isinstance(value, str) and value.strip() in UNSPLIT)
        data = data.drop(columns=others.columns).join(others.mask(blank))
        margin = np.unique(~blank.to_numpy(bool), axis=0, return_inverse=True)[1].ravel()
    for name, recoding in recode.items():
        column = columns.get(name, name)
        require_columns(data, [column])
        data[column] = _recoded(data[column], recoding)

    named = complete_rows(data, group, missing)[0] if group else data
    parts = [encode(named[name], categorical=True) for name in group]
    number, examples = group_rows(parts, len(named))
    population = np.full(len(data), MISSING)
    population[named.index] = number
    levels = [np.array(part.levels)[part.take(examples).codes] for part in parts]
    labels = [", ".join(combination) for combination in zip(*levels, strict=True)] or ["all"]
    return Evidence(data, dict(columns), tuple(group), population, labels, weight, sampled, hits, margin)


def _events(column: pd.Series, totals: np.ndarray) -> np.ndarray:
    events = numbers(column)
    if bad := np.count_nonzero((events < 0) | (events > totals) | (events % 1 != 0)):
        raise ValueError(
            f"{column.name!r} must count people, from 0 to the row's total, and in {bad:,} row(s) it does not. "
            "Turn rates and percentages into counts."
        )
    return events


def _recoded(column: pd.Series, recoding: Recoding) -> pd.Series:
    codes, found = pd.factorize(column)
    if isinstance(recoding, Mapping):
        loose = {label_key(old): new for old, new in recoding.items()}
        values = [recoding.get(value, loose.get(label_key(value), value)) for value in found]
    elif callable(recoding):
        values = [recoding(value) for value in found]
    else:
        raise TypeError(
            f"recode must give {column.name!r} a dict from the evidence's labels to the study's, "
            f"or a function of one value; got {recoding!r}."
        )
    return pd.Series([*values, None], dtype=object).take(codes).set_axis(column.index).infer_objects()


def _in_levels(column: pd.Series, covariate: Covariate) -> Coded:
    codes = covariate.codes_in(column)
    foreign = sorted({label(value) for value in column[codes == FOREIGN].unique()})
    # An extra level is a part of the population that the study lacks. With one absent too, it is a mismatch.
    if foreign and (covariate.cuts or len(np.unique(codes[codes >= 0])) < len(covariate.levels)):
        found = sorted(map(label, column.dropna().unique()))
        target = "a number or a bin" if covariate.cuts else "a level"
        raise ValueError(
            f"The labels of {covariate.name!r} do not match. The study has {listing(covariate.levels, 12)}; "
            f"the evidence has {listing(found, 12)}. Give each of {listing(foreign)} "
            f"{target} of the study's with {option('recode', {covariate.name: {foreign[0]: ...}})}, "
            "or remove those rows."
        )
    return Coded(codes, foreign)
