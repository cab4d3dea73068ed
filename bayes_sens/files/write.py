"""Output that appears whole or not at all, and in which text stays text."""

import math
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

_TABLES = (".csv", ".tsv", ".xlsx")
_FORMULA = re.compile(r"\s*(?![+-]\d+(\.\d+)?\Z)[=+\-@]")  # how one starts; -1.5 is a number
_SHEET_ROWS, _CELL_CHARACTERS = 1_048_576, 32_767  # Excel's limits
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")  # which XML cannot hold


def check_writable(path: str | os.PathLike[str], *, table: bool = False) -> None:
    """Raise now if a later write to `path` is bound to fail. Nothing is created or changed.

    Parameters
    ----------
    path
        The file to be written.
    table
        Also check that :func:`write_table` knows the suffix.

    Examples
    --------
    >>> from bayes_sens.files import check_writable
    >>> check_writable("results.csv", table=True)
    """
    target = _target(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}. Create it first.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a folder or a device. Name a file.")
    if not all(os.access(place, os.W_OK) for place in (target.parent, target) if place.exists()):
        raise PermissionError(f"Cannot write {path}: permission denied. Choose another place.")
    if table and Path(path).suffix.lower() not in _TABLES:
        raise ValueError(f"Cannot write a table to {path}. End its name with one of: {', '.join(_TABLES)}.")


def write_text(text: str, path: str | os.PathLike[str]) -> None:
    """Write `text` as UTF-8. If that fails, whatever was at `path` stays as it was.

    >>> import tempfile
    >>> from bayes_sens.files import write_text
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_text("<p>Done.</p>", f"{folder}/note.html")
    """
    with _replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write `frame` at full precision. If that fails, whatever was at `path` stays as it was.

    Parameters
    ----------
    frame
        The table. Its index is written too, unless it only numbers the rows.
    path
        A .csv, .tsv or .xlsx file. In the first two, text that a spreadsheet would run as a formula gets
        a leading apostrophe; in .xlsx it is stored as text, unchanged.

    Examples
    --------
    >>> import tempfile
    >>> from bayes_sens.files import write_table
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_table(bs.datasets.nsw(), f"{folder}/nsw.csv")
    """
    check_writable(path, table=True)
    if frame.index.name is not None or not pd.api.types.is_integer_dtype(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    suffix = Path(path).suffix.lower()
    if suffix == ".xlsx":
        _write_workbook(frame, path)
        return
    inert = frame.astype(object).apply(lambda column: pd.Series(map(_inert, column), column.index, object))
    text = inert.rename(columns=_inert).to_csv(index=False, sep="\t" if suffix == ".tsv" else ",")
    # Without a byte-order mark Excel garbles anything beyond ASCII.
    write_text(text if text.isascii() else "\ufeff" + text, path)


def _inert(value: object) -> object:
    if isinstance(value, Real) or not _FORMULA.match(str(value)):
        return value
    return f"'{value}"


def _write_workbook(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    from openpyxl import Workbook

    if len(frame) >= _SHEET_ROWS:
        raise ValueError(f"A sheet holds {_SHEET_ROWS - 1:,} rows, not {len(frame):,}. Write a .csv file.")
    book = Workbook()
    sheet = book.worksheets[0]
    sheet.freeze_panes = "A2"
    for row, values in enumerate([frame.columns, *frame.itertuples(index=False)], 1):
        for column, value in enumerate(values, 1):
            if pd.isna(value) is not True:
                content, kind = _typed(value)
                sheet.cell(row, column, content).data_type = kind
    with _replacing(path) as draft:
        book.save(draft)


def _typed(value: object) -> tuple[object, str]:
    """A cell's content and type. Left to itself openpyxl rounds to 16 digits and makes formulas."""
    if isinstance(value, bool | np.bool_):
        return bool(value), "b"
    if isinstance(value, Real) and math.isfinite(value):
        return repr(int(value) if isinstance(value, Integral) else float(value)), "n"
    text = str(value)
    if len(text) > _CELL_CHARACTERS or _CONTROL.search(text):
        raise ValueError(f"A sheet's cell cannot hold {text[:60]!r}. Write a .csv file.")
    return text, "s"


@contextmanager
def _replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft that takes the place of `path` once it is complete."""
    check_writable(path)
    target = _target(path)
    with TemporaryDirectory(prefix=".draft-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def _target(path: str | os.PathLike[str]) -> Path:
    return Path(path).expanduser().resolve()  # through a link, so that the link survives
