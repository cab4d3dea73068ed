"""What a column's cells mean: numbers, yes and no, dates or labels, and which of them are missing."""

import unicodedata
import warnings
from collections.abc import Collection, Mapping
from functools import cache, cached_property

import numpy as np
import pandas as pd

from bayes_sens.core.options import option
from bayes_sens.files.cells import DistinctCells, as_text, numbers_in
from bayes_sens.files.dates import read_dates

YES, NO = "yes|y|true", "no|n|false"
_FORMULA_ERRORS = ("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!")
_AMOUNT = r"\W{0,3}\d[\d.,' ]*\D{0,6}"  # $1,200, 12%, (3.5), 70 kg
_FEW_LABELS = 10  # up to this many distinct amounts, such as doses, are labels
_WHOLE = r"(?:0|-?[1-9]\d{0,17})"  # as a program writes it, so that the number tells the text


def parse_columns(
    cells: pd.DataFrame,
    *,
    decimal: str | None,
    assume_point: bool,
    date_format: str | None,
    missing: Mapping[str, Collection[str]],
    categorical: Collection[str],
) -> pd.DataFrame:
    """Type each column of `cells`, whose index is the row numbers to quote in errors."""
    columns = {name: _Column(cells[name], missing[name], name in categorical, date_format) for name in cells}
    numeric = [column for column in columns.values() if column.is_numeric]
    if decimal is None and assume_point and not any(column.has_comma for column in numeric):
        decimal = "."

    @cache
    def shared_mark() -> str | None:
        """A column whose own numbers leave the decimal mark open follows the others."""
        shown = {column.own_mark for column in numeric} - {None}
        return shown.pop() if len(shown) == 1 else None

    def parse(column: _Column) -> pd.Series:
        if column.is_yes_no and not column.as_typed:
            return column.spread(1.0 * (column.match(YES) | (column.with_point == 1)), column.filled, ".")
        if column.is_numeric:
            mark = decimal or column.own_mark or shared_mark() or column.assumed_mark(assume_point)
            return column.as_numbers(mark)
        return column.as_labels() if column.dates is None else pd.Series(column.dates[column.codes])

    return pd.DataFrame({name: parse(column) for name, column in columns.items()})


class _Column(DistinctCells):
    def __init__(
        self, column: pd.Series, missing: Collection[str], as_typed: bool, date_format: str | None
    ) -> None:
        super().__init__(column)
        self.as_typed = as_typed
        self.is_category = as_typed or isinstance(column.dtype, pd.CategoricalDtype)
        self.missing_numbers = numbers_in(missing)
        if missing:
            self.missing = self.missing | self.among(missing)
        if len(self.missing_numbers):  # -99.0 is -99, but what 9.999 is waits for the decimal mark
            alike = self.match(rf"{_WHOLE}[.,]0{{1,2}}") | self.stored
            numbers = np.fmax(self.with_point, self.with_comma) if self.has_comma else self.with_point
            self.missing = self.missing | (alike & np.isin(numbers, self.missing_numbers))
        if (broken := self.among(_FORMULA_ERRORS) & ~self.missing).any():
            raise ValueError(
                f"{self.cite(broken)}, a spreadsheet's error. Mend the formula, or list it in "
                f"{option('na_values')} if it means missing."
            )
        self.dates = None if self.is_category or not self.words.any() else read_dates(self, date_format)

    @cached_property
    def words(self) -> np.ndarray:
        """The cells that are numbers under neither mark."""
        misfits = self.misfits(".")
        return misfits & self.misfits(",") if misfits.any() else misfits

    @cached_property
    def is_yes_no(self) -> bool:
        others = self.filled & ~np.isin(self.with_point, (0, 1))
        if not others.any() or (others & ~np.isnan(self.with_point)).any():
            return False
        return bool(self.match(f"{YES}|{NO}")[others].all())

    @cached_property
    def is_numeric(self) -> bool:
        if self.as_typed:
            spellings = (self.stored | self.match(_WHOLE), self.match(rf"{_WHOLE}\.0"))
            return any(spelling[self.filled].all() for spelling in spellings)
        if not self.words.any():
            return True
        if self.is_category or self.is_yes_no or self.dates is not None:
            return False
        amounts = self.words & self.match(_AMOUNT)
        labels = self.words & ~amounts if amounts.sum() > _FEW_LABELS else self.words
        return 2 * self.rows(labels) < self.rows(self.filled)

    @cached_property
    def own_mark(self) -> str | None:
        """The decimal mark that fits more of the cells."""
        point, comma = (self.rows(self.misfits(mark)) for mark in ".,")
        return None if point == comma else "." if point < comma else ","

    def assumed_mark(self, assume_point: bool) -> str:
        """A point, unless a cell such as 1,234 would mean something else with a comma."""
        point, comma = self.with_point, self.with_comma
        doubtful = self.filled & ((point < comma) | (point > comma))
        if assume_point:
            doubtful &= self.match(".*,.*")
        if doubtful.any():
            raise ValueError(
                f"{self.cite(doubtful)}, which may be {point[doubtful][0]:.15g} or {comma[doubtful][0]:.15g}. "
                f"Give the file's decimal mark: {option('decimal', '.')} or {option('decimal', ',')}."
            )
        return "."

    def as_numbers(self, mark: str) -> pd.Series:
        mark = "." if self.as_typed else mark
        if self.words.any():
            raise ValueError(
                f"{self.cite(self.words)} among numbers. Make it a plain number; or list it in "
                f"{option('na_values')} if it means missing; or list the column in {option('categorical')} "
                "if it holds labels."
            )
        if (odd := self.misfits(mark)).any():
            raise ValueError(
                f"{self.cite(odd)}, which is not a number with the decimal mark {mark!r}. "
                f"Correct the cell, or set {option('decimal')}."
            )
        numbers = self.numbers(mark)
        return self.spread(numbers, self.filled & ~np.isin(numbers, self.missing_numbers), mark)

    def spread(self, numbers: np.ndarray, known: np.ndarray, mark: str) -> pd.Series:
        """Give each row its number, as an integer if all are whole."""
        values = numbers[known]
        if (abs(values) >= 2**63).any() or (values != np.trunc(values)).any():
            return pd.Series(np.where(known, numbers, np.nan)[self.codes])
        whole = np.where(known, numbers, 0).astype(np.int64)
        if (long := abs(whole) >= 2**53).any():
            whole[long] = self.integers(mark, long)
        whole = whole[self.codes]
        return pd.Series(whole if known.all() else pd.arrays.IntegerArray(whole, ~known[self.codes]))

    def as_labels(self) -> pd.Series:
        missing = ~self.filled if self.is_yes_no or not self.words.any() else self.missing
        if (kept := self.no_number & ~missing).any():
            warnings.warn(
                f"{self.cite(kept)}, which is kept as a label. If it means missing, "
                f"list it in {option('na_values')}.",
                stacklevel=2,
            )
        labels = pd.Series([unicodedata.normalize("NFC", text) for text in self.text.to_pylist()]).mask(
            missing
        )
        if isinstance(dtype := self.column.dtype, pd.CategoricalDtype):  # keep the order that the file gives
            order = as_text(dtype.categories.to_series())[0].to_pylist()
            levels = pd.Index([unicodedata.normalize("NFC", text) for text in order]).unique()
            labels = labels.astype(pd.CategoricalDtype(levels[levels.isin(labels)], dtype.ordered))
        return labels.take(self.codes).reset_index(drop=True)
