"""``read_table``, and the library behind each format. Each library loads when first needed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from bayes_sens.core.checks import listing
from bayes_sens.core.options import option
from bayes_sens.files.labels import SPELLINGS, labelled
from bayes_sens.files.layout import data_rows, find_header, key, locate, picked
from bayes_sens.files.text import read_text
from bayes_sens.files.values import parse_columns

_TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat")
_WORKBOOK = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
_STATISTICAL = {  # the program, and pyreadstat's reader
    ".dta": ("Stata", "read_dta"),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS transport", "read_xport"),
}

Code = str | float
CodesByColumn = Mapping[str, Code | Iterable[Code]]


def read_table(
    path: str | PathLike[str],
    columns: Iterable[str],
    *,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    sheet: str | None = None,
    na_values: Code | CodesByColumn | Iterable[Code | CodesByColumn] = (),
    categorical: Iterable[str] = (),
    codes: Iterable[str] = (),
) -> pd.DataFrame:
    """Read the named columns of a CSV, TSV, Excel, Parquet, Stata, SPSS or SAS file.

    The header is the first row that holds all of `columns`, in any letter case and spacing. Columns of
    numbers, and of yes/no or true/false, come back as numbers, dates as datetime64, and the rest as labels.
    A file that could be read in two ways raises a ``ValueError`` that names the option which settles it.

    Parameters
    ----------
    path
        The file. Its suffix gives the format.
    columns
        The columns to return, in this order and with this spelling.
    encoding, delimiter
        Of a text file, such as ``"cp1252"`` and ``";"``. Both are detected by default. Stata, SPSS and
        SAS files take an encoding too.
    decimal
        The decimal mark, ``"."`` or ``","``. By default the numbers show it.
    date_format
        How dates are written, such as ``"%d/%m/%Y"``. By default the dates show it.
    sheet
        The name of a workbook's sheet. By default, the one that holds the columns.
    na_values
        Labels and codes that mean missing: in any column, ``["Unknown", -99]``; in one,
        ``{"smoker": [7, 9]}``; or both, ``[-99, {"smoker": [7, 9]}]``. Empty cells always do, and so does
        ``NA`` among numbers.
    categorical
        Columns to keep as typed, such as the codes 01, 1 and 250.10, or 0, 1, 2 and "3+".
    codes
        Columns of a Stata or SPSS file to read as their codes, not their value labels.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from bayes_sens.files import read_table
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "clinic.csv")
    ...     _ = path.write_text("Treated;Weight\\nYes;70,5\\nno;999\\n")
    ...     read_table(path, ["treated", "weight"], na_values={"weight": 999})
       treated  weight
    0        1    70.5
    1        0     NaN
    """
    path, names = Path(path).expanduser(), list(dict.fromkeys(_listed(columns)))
    suffix, known = path.suffix.lower(), (*_TEXT, *_WORKBOOK, *_PARQUET, *_STATISTICAL)
    if not names:
        raise ValueError("Name at least one column to read.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"Give {option('decimal')} '.' or ',', not {decimal!r}.")
    if not path.is_file():
        raise FileNotFoundError(f"There is no file at {path}.")
    if suffix and suffix not in known:
        raise ValueError(f"Cannot read {suffix} files. Save {path.name} as one of: {', '.join(known)}.")
    if sheet is not None and suffix not in _WORKBOOK:
        raise ValueError(f"{path.name} is not a workbook. Leave out {option('sheet')}.")
    missing = _missing(na_values, names)
    categorical, codes = _among(categorical, names, "categorical"), _among(codes, names, "codes")

    cells, labels, delimiter = _read_cells(path, names, False, encoding, delimiter, sheet)
    if cells.empty:
        raise ValueError(f"{path.name} has column names but no rows of data.")
    spellings = {}
    for name in labels:
        cells[name], spellings[name] = labelled(
            cells[name], labels[name], missing[name], as_labels=name in categorical, as_codes=name in codes
        )
    data = parse_columns(
        cells,
        decimal=decimal,
        assume_point=delimiter != ";",  # semicolons come from places that write a thousand as 1.000
        date_format=date_format,
        missing=missing,
        categorical=categorical,
    )
    if spellings:
        data.attrs[SPELLINGS] = spellings
    return data


def other_columns(
    path: str, names: Sequence[str], *, encoding: str | None, delimiter: str | None, sheet: str | None
) -> pd.DataFrame:
    """The columns that `read_table` left out when it read `names`, with their cells unchecked."""
    cells, _, _ = _read_cells(Path(path).expanduser(), names, True, encoding, delimiter, sheet)
    return cells.drop(columns=names).reset_index(drop=True)


def _read_cells(
    path: Path,
    names: Sequence[str],
    others: bool,
    encoding: str | None,
    delimiter: str | None,
    sheet: str | None,
) -> tuple[pd.DataFrame, dict[str, dict], str | None]:
    """The cells as they are stored, their value labels, and the delimiter."""
    suffix = path.suffix.lower()
    if suffix in _WORKBOOK:
        return _read_workbook(path, names, others, sheet), {}, delimiter
    if suffix in _PARQUET:
        return _read_parquet(path, names, others), {}, delimiter
    if suffix in _STATISTICAL:
        return *_read_statistical(path, names, others, encoding), delimiter
    cells, delimiter = read_text(path, names, others, encoding, delimiter)
    return cells, {}, delimiter


def _missing(na_values: Any, names: Sequence[str]) -> dict[str, set[str]]:
    missing: dict[str, set[str]] = {name: set() for name in names}
    for entry in _listed(na_values):
        for name, values in entry.items() if isinstance(entry, Mapping) else [(None, entry)]:
            for column in names if name is None else _among(name, names, "na_values"):
                missing[column] |= {str(value).strip() for value in _listed(values)}
    return missing


def _among(given: str | Iterable[str], names: Sequence[str], keyword: str) -> list[str]:
    """The `names` that an option means, in any letter case and spacing."""
    found = []
    for name in _listed(given):
        alike = [name] if name in names else [other for other in names if key(other) == key(name)]
        if not alike:
            raise ValueError(
                f"{option(keyword)} names {name!r}, and the columns to read are {listing(names, 30)}."
            )
        found += alike
    return found


def _read_workbook(path: Path, names: Sequence[str], others: bool, sheet: str | None) -> pd.DataFrame:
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
    found = {title: find_header(rows, names) for title, rows in sheets.items()}
    complete = [title for title, (_, held) in found.items() if held == len(names)]
    if len(complete) > 1:
        raise ValueError(
            f"Several sheets hold these columns: {', '.join(complete)}. Choose one with {option('sheet')}."
        )
    title = max(found, key=lambda title: (found[title][1], bool(sheets[title])))
    rows, start = sheets[title], found[title][0]
    positions = locate(rows[start] if rows else [], names, others)
    grid = pd.DataFrame(rows[start + 1 :], range(start + 2, len(rows) + 1), range(len(rows[start])), object)
    cells = picked(data_rows(grid), positions)
    return cells.map(lambda cell: cell.value if isinstance(cell, CellError) else cell)


def _read_parquet(path: Path, names: Sequence[str], others: bool) -> pd.DataFrame:
    from pyarrow import parquet

    with _reading(path, "Parquet", pa.ArrowException), path.open("rb") as stream:
        file = parquet.ParquetFile(stream)
        fields = {
            name: file.schema_arrow[at] for name, at in locate(file.schema_arrow.names, names, others).items()
        }
        flat = {name: field.name for name, field in fields.items() if not pa.types.is_nested(field.type)}
        table = file.read(list(flat.values())).rename_columns(list(flat))
    if nested := [name for name in names if name not in flat]:
        raise ValueError(f"The cells of {listing(nested)} are lists or records. Give each part a column.")
    cells = table.to_pandas(
        ignore_metadata=True,
        types_mapper=lambda kind: None if pa.types.is_dictionary(kind) else pd.ArrowDtype(kind),
    )
    return cells.set_axis(range(1, len(cells) + 1))


def _read_statistical(
    path: Path, names: Sequence[str], others: bool, encoding: str | None
) -> tuple[pd.DataFrame, dict[str, dict]]:
    """The named columns as codes, and the value labels of those that have some."""
    import pyreadstat

    program, reader = _STATISTICAL[path.suffix.lower()]
    read = getattr(pyreadstat, reader)
    errors = pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError, UnicodeError
    hint = f"If its text is the cause, name its encoding, as in {option('encoding', 'cp1252')}."
    with _reading(path, program, *errors, hint=hint):
        header = read(path, metadataonly=True, encoding=encoding)[1].column_names
        stored = {name: header[position] for name, position in locate(header, names, others).items()}
        cells, about = read(path, usecols=list(stored.values()), encoding=encoding)
    cells = cells[list(stored.values())].set_axis(list(stored), axis="columns")
    for name in names:
        if (
            about.readstat_variable_types[stored[name]] == "float"
        ):  # the 28.1 that was typed, not 28.100000381
            cells[name] = cells[name].astype("float32")
    labels = {name: about.variable_value_labels.get(stored[name]) for name in names}
    return cells.set_axis(range(1, len(cells) + 1)), {name: v for name, v in labels.items() if v}


@contextmanager
def _reading(path: Path, kind: str, *errors: type[Exception], hint: str = "") -> Iterator[None]:
    try:
        yield
    except errors as error:
        raise ValueError(" ".join(f"Cannot read {path.name} as {kind}: {error}. {hint}".split())) from error


def _listed(values: Any) -> list:
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str | Mapping) else [values]
    )
