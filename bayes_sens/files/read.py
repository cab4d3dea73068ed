"""``read_table``, and the library behind each format. Each library loads when first needed."""

import codecs
import struct
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import pandas as pd

from bayes_sens.core.checks import listing
from bayes_sens.files.layout import extract, holds, locate
from bayes_sens.files.values import parse_columns

_TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat")
_WORKBOOK = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
_STATA = (".dta",)


def read_table(
    path: str | PathLike[str],
    columns: Iterable[str],
    *,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    na_values: Iterable[str | float] = (),
    categorical: Iterable[str] = (),
) -> pd.DataFrame:
    """Read the named columns of a CSV, TSV, Excel, Parquet or Stata file.

    The header is the first row that holds all of `columns`, in any letter case and spacing. Columns of
    numbers, and of yes/no or true/false, come back as numbers; the rest as labels. A file that could be
    read in two ways raises a ``ValueError`` that names the option which settles it.

    Parameters
    ----------
    path
        The file. Its suffix gives the format.
    columns
        The columns to return, in this order and with this spelling.
    encoding, delimiter
        Of a text file, such as ``"cp1252"`` and ``";"``. Both are detected by default.
    decimal
        The decimal mark, ``"."`` or ``","``. By default the numbers show it.
    sheet
        The name of a workbook's sheet. By default, the one that holds the columns.
    na_values
        Labels and codes that mean missing in any column, such as ``["Unknown", -99]``. Empty cells always
        do, and so does ``NA`` among numbers.
    categorical
        Columns to keep as labels although most of their cells are numbers, such as 0, 1, 2 and "3+".
    """
    path, names = Path(path).expanduser(), list(dict.fromkeys(_listed(columns)))
    suffix, known = path.suffix.lower(), _TEXT + _WORKBOOK + _PARQUET + _STATA
    if not names:
        raise ValueError("Name at least one column to read.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"The decimal option is '.' or ',', not {decimal!r}.")
    if not path.is_file():
        raise FileNotFoundError(f"There is no file at {path}.")
    if suffix and suffix not in known:
        raise ValueError(f"Cannot read {suffix} files. Save {path.name} as one of: {', '.join(known)}.")
    if sheet is not None and suffix not in _WORKBOOK:
        raise ValueError(f"{path.name} is not a workbook. Leave out the sheet option.")

    if suffix in _WORKBOOK:
        cells = _read_workbook(path, names, sheet)
    elif suffix in _PARQUET:
        cells = _read_parquet(path, names)
    elif suffix in _STATA:
        cells = _read_stata(path, names)
    else:
        cells, delimiter = _read_text(path, names, encoding, delimiter)
    if cells.empty:
        raise ValueError(f"{path.name} has column names but no rows of data.")
    return parse_columns(
        cells,
        decimal=decimal,
        # Semicolons come from places that write a thousand as 1.000.
        assume_point=delimiter != ";",
        na_values=_listed(na_values),
        categorical=_listed(categorical),
    )


def _read_text(
    path: Path, names: Sequence[str], encoding: str | None, delimiter: str | None
) -> tuple[pd.DataFrame, str]:
    """The cells of the named columns, and the delimiter that split them."""
    from frictionless import FrictionlessException
    from frictionless.formats import CsvControl
    from frictionless.resources import TableResource

    delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter
    if delimiter is not None and len(delimiter) != 1:
        raise ValueError(f"The delimiter option is one character or 'tab', not {delimiter!r}.")
    control = CsvControl(delimiter=delimiter) if delimiter else None
    try:
        encoding = encoding and codecs.lookup(encoding).name
        with TableResource(
            path=str(path.absolute()), scheme="file", format="csv", encoding=encoding, control=control
        ) as table:
            delimiter = CsvControl.from_dialect(table.dialect).delimiter
            cells = extract(table.cell_stream, names, delimiter=delimiter)
    except (FrictionlessException, LookupError) as error:
        raise ValueError(
            f"Cannot read {path.name} as text: {error}. Save it as UTF-8, or set the encoding option "
            "(cp1252 for most Western Windows files)."
        ) from error
    if not encoding and not str(table.encoding).startswith("utf"):
        # Such a file does not say which letters it means. Its numbers are the same under any guess.
        texts = [text for text in pd.unique(cells.to_numpy().ravel()) if not text.isascii()]
        if labels := [text for text in texts if any(map(str.isalpha, text))]:
            warnings.warn(
                f"{path.name} is not Unicode, and was taken to be {table.encoding}. That gives the labels "
                f"{listing(labels)}. If they are wrong, save it as UTF-8 or set the encoding option.",
                stacklevel=3,
            )
    return cells, delimiter


def _read_workbook(path: Path, names: Sequence[str], sheet: str | None) -> pd.DataFrame:
    from python_calamine import CalamineError, CalamineWorkbook, CellError

    with _reading(path, "a workbook", CalamineError), CalamineWorkbook.from_path(path) as book:
        titles = book.sheet_names
        sheets = {
            title: book.get_sheet_by_name(title, load_merged_cells=False).to_python(
                skip_empty_area=False, preserve_errors=True
            )
            for title in titles
            if sheet in (None, title)
        }
    if not sheets:
        raise ValueError(f"{path.name} has no sheet named {sheet!r}. It has: {', '.join(titles)}.")
    found = {title: holds(rows, names) for title, rows in sheets.items()}
    complete = [title for title, count in found.items() if count == len(names)]
    if len(complete) > 1:
        raise ValueError(
            f"Several sheets hold these columns: {', '.join(complete)}. Choose one with the sheet option."
        )
    cells = extract(sheets[max(found, key=found.__getitem__)], names)
    return cells.map(lambda cell: cell.value if isinstance(cell, CellError) else cell)


def _read_parquet(path: Path, names: Sequence[str]) -> pd.DataFrame:
    from pyarrow import ArrowException, parquet

    with _reading(path, "Parquet", ArrowException):
        header = parquet.read_schema(path).names
    stored = [header[position] for position in locate(header, names)]
    with _reading(path, "Parquet", ArrowException):
        table = parquet.read_table(path, columns=stored)
    return _numbered(table.to_pandas(ignore_metadata=True, integer_object_nulls=True), names)


def _read_stata(path: Path, names: Sequence[str]) -> pd.DataFrame:
    with _reading(path, "Stata", ValueError, struct.error), pd.read_stata(path, iterator=True) as file:
        header = list(file.variable_labels())
    stored = [header[position] for position in locate(header, names)]
    with _reading(path, "Stata", ValueError, struct.error):
        return _numbered(pd.read_stata(path, columns=stored), names)


@contextmanager
def _reading(path: Path, kind: str, *errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        raise ValueError(f"Cannot read {path.name} as {kind}: {' '.join(str(error).split())}") from error


def _numbered(data: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    return data.set_axis(names, axis="columns").set_axis(range(1, len(data) + 1))


def _listed(values: Iterable) -> list:
    return [values] if isinstance(values, str) else list(values)
