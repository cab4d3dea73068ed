"""Where the table lies among a file's rows: its header, its columns and its data."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pandas as pd

from bayes_sens.core.columns import label, require_columns

_HEADER_ROWS = 100  # the header is among a file's first rows, up to this many
_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}


def extract(rows: Iterable[Sequence], names: Sequence[str], *, delimiter: str | None = None) -> pd.DataFrame:
    """The cells under `names`, indexed by their row in the file. Text files give their `delimiter`."""
    rows = iter(rows)
    top = list(islice(rows, _HEADER_ROWS))
    if all(map(_is_blank, top)):
        raise ValueError(f"The file is empty, or its first {_HEADER_ROWS} rows are.")
    # The first row with all the names; failing that, the likeliest header for the error to quote.
    start = max(range(len(top)), key=lambda i: _likeness(top[i], names))
    header = top[start]
    if delimiter and _count(header, names) < len(names):
        _refuse_unsplit_header(top, names, delimiter)
    positions = locate(header, names)

    body = _filled(chain(top[start + 1 :], rows), first=start + 2)
    if delimiter:
        body = _well_split(body, len(header), delimiter)
    numbers, cells = [], []
    for number, row in _without_summary(body):
        numbers.append(number)
        cells += [row[i] for i in positions]
    grid = np.array(cells, dtype=object).reshape(-1, len(names))
    return pd.DataFrame(grid, index=numbers, columns=list(names), dtype=object)


def holds(rows: Sequence[Sequence], names: Sequence[str]) -> int:
    """How many of `names` the likeliest header among `rows` has."""
    return max((_count(row, names) for row in rows[:_HEADER_ROWS]), default=0)


def locate(header: Sequence, names: Sequence[str]) -> list[int]:
    """The position of each name in `header`: spelt exactly, or else in another case or spacing."""
    found: dict[int, str] = {}
    for name in names:
        alike = [i for i, cell in enumerate(header) if _key(cell) == _key(name)]
        matches = [i for i in alike if header[i] == name] or alike
        if len(matches) > 1:
            places = " and ".join(str(i + 1) for i in matches)
            raise ValueError(f"Columns {places} of the file are each named {name!r}. Rename all but one.")
        if matches and (other := found.setdefault(matches[0], name)) != name:
            raise ValueError(f"{other!r} and {name!r} name the same column of the file. Ask for it once.")
    titles = [found.get(i, label(cell).strip()) for i, cell in enumerate(header)]
    require_columns(pd.DataFrame(columns=list(dict.fromkeys(filter(None, titles)))), names)
    return list(found)


def _key(cell: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", label(cell)).casefold().replace("_", " ").split())


def _count(row: Sequence, names: Sequence[str]) -> int:
    keys = set(map(_key, row))
    return sum(_key(name) in keys for name in names)


def _likeness(row: Sequence, names: Sequence[str]) -> tuple[int, int]:
    count = _count(row, names)
    return count, 0 if count == len(names) else sum(cell != "" for cell in row)


def _is_blank(row: Sequence) -> bool:
    return not any(str(cell).strip() for cell in row)


def _filled(rows: Iterable[Sequence], *, first: int) -> Iterator[tuple[int, Sequence]]:
    return ((number, row) for number, row in enumerate(rows, first) if not _is_blank(row))


def _refuse_unsplit_header(top: Sequence[Sequence], names: Sequence[str], delimiter: str) -> None:
    for number, row in enumerate(top, 1):
        if _count(re.split(r'[,;:|"\s]', " ".join(row)), names) == len(names) > _count(row, names) == 0:
            raise ValueError(
                f"Row {number} holds the column names, but {delimiter!r} does not separate them. "
                "Set the delimiter option to the character that does."
            )


def _well_split(
    rows: Iterable[tuple[int, Sequence]], width: int, delimiter: str
) -> Iterator[tuple[int, Sequence]]:
    """Pass on rows of text, stopping at one whose cells may lie under the wrong names."""
    expected = 0
    for number, row in rows:
        expected = expected or max(width, len(row))  # every row may end with a spare delimiter
        if "\n" in "".join(row) and any(_hides_a_row(cell, width, delimiter) for cell in row):
            raise ValueError(f'Row {number} opens a quote (") that runs into the rows below. Close it.')
        if len(row) != expected or (expected > width and not _is_blank(row[width:])):
            raise ValueError(
                f"Row {number} has {len(row)} cells where the table has "
                f"{width if len(row) == expected else expected}: {delimiter.join(row)[:60]!r}. Give every "
                f"column a name, put quotes round cells that hold {delimiter!r}, and remove any notes."
            )
        yield number, row


def _hides_a_row(cell: str, width: int, delimiter: str) -> bool:
    return any(line.count(delimiter) == width - 1 > 0 for line in cell.split("\n")[1:])


def _without_summary(rows: Iterable[tuple[int, Sequence]]) -> Iterator[tuple[int, Sequence]]:
    """Pass on the rows, then refuse a last one that sums up the others."""
    number = 0
    row: Sequence = ()
    first_cells: list[object] = []
    for number, row in rows:
        first_cells.append(row[0])
        yield number, row
    start = next((cell for cell in row if cell != ""), "")
    # A word that also starts other rows is a label like any other.
    if _key(start).rstrip(":") in _SUMMARIES and start not in first_cells[:-1]:
        raise ValueError(f"Row {number} starts with {start!r}: it sums up the rows above. Remove it.")
