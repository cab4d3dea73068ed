"""Where the table lies among a file's rows: its header, its columns and its data."""

import unicodedata
from collections.abc import Sequence

import pandas as pd

from bayes_sens.core.columns import label, require_columns

HEADER_ROWS = 100  # the header is among a file's first rows, up to this many
_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}


class MissingColumnError(ValueError):
    """The file lacks a column that was asked for."""


def key(name: object) -> str:
    """What identifies a column's name: not its case, its spacing, or an underscore for a space."""
    return " ".join(unicodedata.normalize("NFKC", label(name)).casefold().replace("_", " ").split())


def find_header(rows: Sequence[Sequence], names: Sequence[str]) -> tuple[int, int]:
    """The place of the first row with all the names, or else of the likeliest, and how many it has."""
    wanted = list(map(key, names))
    ranks: list[tuple[int, int]] = []
    for row in rows[:HEADER_ROWS]:
        keys = set(map(key, row))
        held = sum(name in keys for name in wanted)
        if held == len(names):
            return len(ranks), held
        ranks.append((held, sum(cell != "" for cell in row)))
    return (ranks.index(max(ranks)), max(ranks)[0]) if ranks else (0, 0)


def locate(header: Sequence, names: Sequence[str], others: bool, hint: str = "") -> dict[str, int]:
    """The position of each name in `header`, spelt exactly or else in another case or spacing; then any `others`."""
    keys = list(map(key, header))
    if not any(keys):
        raise ValueError(f"The file is empty, or its first {HEADER_ROWS} rows are.")
    found: dict[int, str] = {}
    for name, wanted in zip(names, map(key, names), strict=True):
        alike = [i for i, other in enumerate(keys) if other == wanted]
        matches = [i for i in alike if header[i] == name] or alike
        if len(matches) > 1:
            places = " and ".join(str(i + 1) for i in matches)
            raise ValueError(f"Columns {places} of the file are each named {name!r}. Rename all but one.")
        if matches and (other := found.setdefault(matches[0], name)) != name:
            raise ValueError(f"{other!r} and {name!r} name the same column of the file. Ask for it once.")
    titles = [found.get(i, label(cell).strip()) for i, cell in enumerate(header)]
    try:
        require_columns(pd.DataFrame(columns=list(dict.fromkeys(filter(None, titles)))), names)
    except ValueError as error:
        raise MissingColumnError(f"{error} {hint}".strip()) from None
    positions = {name: position for position, name in found.items()}
    for position, title in enumerate(titles if others else ()):
        positions.setdefault(title or f"column {position + 1}", position)
    return positions


def picked(grid: pd.DataFrame, positions: dict[str, int]) -> pd.DataFrame:
    return grid.iloc[:, list(positions.values())].set_axis(list(positions), axis="columns")


def data_rows(grid: pd.DataFrame) -> pd.DataFrame:
    """Leave out blank rows, and refuse a last row that sums up the others."""
    if len(blank := blank_rows(grid)):
        grid = grid.drop(index=blank)
    start = next((cell for cell in grid.iloc[-1] if cell != ""), "") if len(grid) else ""
    # A word that also starts other rows is a label like any other.
    if key(start).rstrip(":") in _SUMMARIES and not (grid.iloc[:-1, 0] == start).any():
        raise ValueError(f"Row {grid.index[-1]} starts with {start!r}: it sums up the rows above. Remove it.")
    return grid


def blank_rows(grid: pd.DataFrame) -> pd.Index:
    for name in grid:
        if len(grid):
            grid = grid[grid[name].astype("string[pyarrow]").str.strip() == ""]
    return grid.index
