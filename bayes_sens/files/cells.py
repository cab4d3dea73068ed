"""A column as the text of its distinct cells, so that each is read once, and those cells as numbers."""

import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from decimal import Decimal
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# How R, Stata, SAS, pandas, SQL and Excel write a missing number. "None" may mean zero, so it is not here.
_NO_NUMBER = ("na", "n/a", "#n/a", "<na>", "nan", "nat", "null", ".")
_SAMPLE = 5000
_GROUPING = {".": "[,' \u00a0\u202f\u2019]", ",": "[.' \u00a0\u202f\u2019]"}  # by decimal mark


class DistinctCells:
    """Every mask and array has an entry for each distinct cell. The column's index numbers its rows."""

    def __init__(self, column: pd.Series) -> None:
        self.column = column
        if column.iloc[:_SAMPLE].nunique() > 0.9 * _SAMPLE:  # too few repeats to be worth finding
            self.codes, distinct = np.arange(len(column)), column
        else:
            self.codes, distinct = pd.factorize(column, use_na_sentinel=False)
        self.text, self.stored = as_text(pd.Series(distinct))
        self.missing = self.among([""])
        self.no_number = _mask(pc.is_in(pc.ascii_lower(self.text), pa.array(_NO_NUMBER)))

    @property
    def filled(self) -> np.ndarray:
        """The cells that are not missing if the column holds numbers or dates."""
        return ~(self.missing | self.no_number)

    def among(self, texts: Iterable[str]) -> np.ndarray:
        forms = [unicodedata.normalize(form, text) for text in texts for form in ("NFC", "NFD")]
        return _mask(pc.is_in(self.text, pa.array(forms, self.text.type)))

    def match(self, pattern: str) -> np.ndarray:
        return _mask(pc.match_substring_regex(self.text, f"(?i)^(?:{pattern})$"))

    def rows(self, mask: np.ndarray) -> int:
        return int(np.count_nonzero(mask[self.codes])) if mask.any() else 0

    def cite(self, mask: np.ndarray) -> str:
        """Name the first of these cells, and count the rest."""
        code, count = np.argmax(mask), self.rows(mask)
        row = self.column.index[np.argmax(self.codes == code)]
        tally = f" ({count:,} such cells in all)" if count > 1 else ""
        return f"Column {self.column.name!r} has {self.text[code].as_py()!r} in row {row}{tally}"

    @cached_property
    def has_comma(self) -> bool:
        return bool(pc.any(pc.match_substring_regex(self.text, ",")).as_py())

    @cached_property
    def with_point(self) -> np.ndarray:
        """The cells as numbers if the decimal mark is a point, and NaN for those that are then none."""
        if not self.has_comma:
            with suppress(pa.ArrowInvalid):  # plain numbers, the usual case, need no pattern
                return _floats(self.text, self.filled)
        return self._numbers(".")

    @cached_property
    def with_comma(self) -> np.ndarray:
        return np.where(self.stored, self.with_point, self._numbers(","))

    def numbers(self, mark: str) -> np.ndarray:
        return self.with_point if mark == "." else self.with_comma

    def misfits(self, mark: str) -> np.ndarray:
        return self.filled & np.isnan(self.numbers(mark))

    def integers(self, mark: str, mask: np.ndarray) -> list[int]:
        """Whole numbers with every digit, which a float loses in a long identifier."""
        return [int(Decimal(text)) for text in self._plain(mark).filter(mask).to_pylist()]

    def _numbers(self, mark: str) -> np.ndarray:
        digits = rf"(?:\d+|[1-9]\d{{0,2}}(?:{_GROUPING[mark]}\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+"
        fits = self.match(rf"[-+{chr(0x2212)}]?(?:(?:{digits})(?:e[-+]?\d+)?|inf|infinity)")
        return _floats(self._plain(mark), fits) if fits.any() else np.full(len(fits), np.nan)

    def _plain(self, mark: str) -> pa.Array:
        text = pc.replace_substring_regex(self.text, _GROUPING[mark], "")
        text = pc.replace_substring(pc.replace_substring(text, ",", "."), "\u2212", "-")
        return pc.if_else(self.stored, self.text, text)


def as_text(values: pd.Series) -> tuple[pa.Array, np.ndarray]:
    """Values as text with every digit, and which of them the file stored as numbers."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object)
    if values.dtype == object:
        stored = np.array([isinstance(value, float) for value in values], bool)
        text = pa.array(["" if pd.isna(value) else str(value) for value in values], pa.string())
        text = pc.if_else(stored, pc.replace_substring_regex(text, r"\.0$", ""), text)
    else:
        stored = np.full(len(values), pd.api.types.is_numeric_dtype(values))
        text = pa.table({"": values})[0].cast(pa.string()).combine_chunks().fill_null("")
    return pc.utf8_trim_whitespace(text), stored


def numbers_in(texts: Collection[str]) -> np.ndarray:
    numbers = DistinctCells(pd.Series(list(texts), dtype=object)).with_point if texts else np.empty(0)
    return numbers[~np.isnan(numbers)]


def _floats(text: pa.Array, mask: np.ndarray) -> np.ndarray:
    return pc.if_else(mask, text, None).cast(pa.float64()).to_numpy(zero_copy_only=False)


def _mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)
