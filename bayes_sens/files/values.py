"""What a column's cells mean: numbers, yes and no, or labels, and which of them are missing."""

import re
import unicodedata
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
import pandas as pd

from bayes_sens.core.columns import label

# How R, Stata, SAS, pandas, SQL and Excel write a missing number. "None" may mean zero, so it is not here.
_NO_NUMBER = {"na", "n/a", "#n/a", "<na>", "nan", "null", "."}
_FORMULA_ERRORS = {"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!"}
_TRUTH = {"yes": 1, "y": 1, "true": 1, "no": 0, "n": 0, "false": 0}
_GROUPING = {".": ",' \u00a0\u202f\u2019", ",": ".' \u00a0\u202f\u2019"}  # by decimal mark
_NUMBER = {
    mark: re.compile(
        rf"[+\-\u2212]?(?:(?=[{mark}]?\d)(?:\d*|[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+)"
        rf"(?:[{mark}]\d*)?(?:e[+\-]?\d+)?|inf|infinity)",
        re.IGNORECASE,
    )
    for mark, grouping in _GROUPING.items()
}
_TO_PYTHON = {
    mark: str.maketrans({mark: ".", "\u2212": "-", **dict.fromkeys(grouping)})
    for mark, grouping in _GROUPING.items()
}
_AMOUNT = re.compile(r"\W{0,3}\d[\d.,' ]*\D{0,6}")  # $1,200, 12%, (3.5), 70 kg
_FEW_LABELS = 10  # up to this many distinct amounts, such as doses, are labels

Cell = str | int | float


def parse_columns(
    cells: pd.DataFrame,
    *,
    decimal: str | None,
    assume_point: bool,
    na_values: Iterable[str | float],
    categorical: Collection[str],
) -> pd.DataFrame:
    """Type each column of `cells`, whose index is the row numbers to quote in errors."""
    declared = {str(value).strip() for value in na_values}
    columns = [_Column.of(cells[name], declared, as_labels=name in categorical) for name in cells]
    # A column whose own numbers leave the decimal mark open follows the others.
    shown = {column.own_mark for column in columns if column.is_numeric} - {None}
    shared = shown.pop() if len(shown) == 1 else None

    def parse(column: _Column) -> pd.Series:
        column.refuse_formula_errors()
        if not column.is_numeric:
            return column.labels()
        return column.numbers(decimal or column.own_mark or shared or column.assumed_mark(assume_point))

    return pd.DataFrame({column.cells.name: parse(column) for column in columns})


@dataclass(frozen=True)
class _Column:
    """A column as its distinct values, so that each is read once."""

    cells: pd.Series
    codes: np.ndarray  # each row's place in `values`
    values: list[Cell | None]  # None is missing; it also stands last, for the code -1
    as_labels: bool

    @classmethod
    def of(cls, cells: pd.Series, declared: set[str], *, as_labels: bool) -> "_Column":
        codes, distinct = pd.factorize(cells)
        if distinct.dtype == np.float32:  # the 28.1 that was typed, not 28.100000381
            distinct = distinct.to_numpy().astype(str).astype(float)
        values = [_cell(value) for value in distinct.tolist()]
        numbers = {_number(text, ".") for text in declared} - {None}

        def is_missing(value: Cell) -> bool:
            if isinstance(value, str) and (not value.strip() or value.strip() in declared):
                return True
            return bool(numbers) and (_number(value, ".") in numbers or _number(value, ",") in numbers)

        return cls(cells, codes, [*(None if is_missing(v) else v for v in values), None], as_labels)

    @cached_property
    def filled(self) -> dict[int, Cell]:
        """The values that are not missing if the column is numeric, by code."""
        return {
            code: value
            for code, value in enumerate(self.values)
            if value is not None and not (isinstance(value, str) and value.strip().lower() in _NO_NUMBER)
        }

    @cached_property
    def misfits(self) -> dict[str, set[int]]:
        """For each decimal mark, the codes of the values that are not numbers under it."""
        texts = {code: value.strip() for code, value in self.filled.items() if isinstance(value, str)}
        return {
            mark: {code for code, text in texts.items() if not number.fullmatch(text)}
            for mark, number in _NUMBER.items()
        }

    @cached_property
    def words(self) -> dict[int, str]:
        """The values that are not numbers under either mark, by code."""
        return {code: str(self.values[code]).strip() for code in self.misfits["."] & self.misfits[","]}

    @cached_property
    def is_yes_no(self) -> bool:
        return all(_truth(value) is not None for value in self.filled.values())

    @cached_property
    def is_numeric(self) -> bool:
        if self.is_yes_no:
            return True
        if self.as_labels:
            return not self.words and not any("," in str(value) for value in self.filled.values())
        amounts = {code for code, word in self.words.items() if _AMOUNT.fullmatch(word)}
        labels = self.words.keys() - (amounts if len(amounts) > _FEW_LABELS else set())
        return 2 * self._rows(labels) < self._rows(self.filled)

    @cached_property
    def own_mark(self) -> str | None:
        """The decimal mark that fits more of the cells."""
        point, comma = (self._rows(self.misfits[mark]) for mark in ".,")
        return None if point == comma else "." if point < comma else ","

    def refuse_formula_errors(self) -> None:
        """A broken formula is neither a label nor a gap."""
        if codes := [code for code, word in self.words.items() if word in _FORMULA_ERRORS]:
            raise ValueError(
                f"{self._cite(min(codes))}, a spreadsheet's error. Mend the formula, or list it in the "
                "NA values option if it means missing."
            )

    def assumed_mark(self, assume_point: bool) -> str:
        """A point, unless a cell such as 1,234 would mean something else with a comma."""
        for code, value in self.filled.items():
            if not isinstance(value, str) or not ("," in value or ("." in value and not assume_point)):
                continue
            point, comma = _number(value, "."), _number(value, ",")
            if point is not None and comma is not None and point != comma:
                raise ValueError(
                    f"{self._cite(code)}, which may be {point} or {comma}. "
                    "Set the decimal option to the file's decimal mark, '.' or ','."
                )
        return "."

    def numbers(self, mark: str) -> pd.Series:
        if self.misfits[mark] and not self.is_yes_no:
            raise ValueError(self._odd_cell(mark))
        numbers: list[float | None] = [None] * len(self.values)
        for code, value in self.filled.items():
            numbers[code] = _truth(value) if self.is_yes_no else _number(value, mark)
        if any(n is not None and (n % 1 or abs(n) >= 2**63) for n in numbers):
            return pd.Series(np.array(numbers, dtype=float)[self.codes])
        whole = pd.Series(pd.array([n if n is None else int(n) for n in numbers], dtype="Int64")[self.codes])
        return whole if whole.hasnans else whole.astype("int64")

    def labels(self) -> pd.Series:
        for code, value in enumerate(self.values):
            if value is not None and code not in self.filled:
                warnings.warn(
                    f"{self._cite(code)}, which is kept as a label. If it means missing, "
                    "list it in the NA values option.",
                    stacklevel=2,
                )
        labels = pd.Series([None if value is None else label(value) for value in self.values])
        column = labels.take(self.codes).reset_index(drop=True)
        if isinstance(self.cells.dtype, pd.CategoricalDtype):  # keep the order that the file gives
            used = set(labels)
            order = dict.fromkeys(label(_cell(level)) for level in self.cells.cat.categories)
            levels = [level for level in order if level in used]
            return column.astype(pd.CategoricalDtype(levels, ordered=self.cells.cat.ordered))
        return column

    def _odd_cell(self, mark: str) -> str:
        code, count = min(self.misfits[mark]), self._rows(self.misfits[mark])
        tally = f" ({count:,} such cells in all)" if count > 1 else ""
        if code not in self.words:
            return (
                f"{self._cite(code)}, which is not a number with the decimal mark {mark!r}{tally}. "
                "Correct the cell, or set the decimal option."
            )
        return (
            f"{self._cite(code)} among numbers{tally}. Make it a plain number; or list it in the NA values "
            "option if it means missing; or list the column in the categorical option if it holds labels."
        )

    def _rows(self, codes: Iterable[int]) -> int:
        return int(np.isin(self.codes, list(codes)).sum())

    def _cite(self, code: int) -> str:
        row = self.cells.index[np.argmax(self.codes == code)]
        return f"Column {self.cells.name!r} has {self.values[code]!r} in row {row}"


def _cell(value: object) -> Cell:
    if isinstance(value, int | float):
        return value + 0  # True becomes 1
    return float(value) if isinstance(value, Decimal) else unicodedata.normalize("NFC", str(value))


def _number(value: Cell, mark: str) -> float | None:
    if not isinstance(value, str):
        return value
    if not _NUMBER[mark].fullmatch(value.strip()):
        return None
    plain = value.translate(_TO_PYTHON[mark])
    return int(plain) if plain.strip().lstrip("+-").isdecimal() else float(plain)  # long IDs stay exact


def _truth(value: Cell) -> int | None:
    if isinstance(value, str) and value.strip().lower() in _TRUTH:
        return _TRUTH[value.strip().lower()]
    return {"0": 0, "1": 1}.get(label(value).strip())
