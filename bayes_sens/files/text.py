"""A text file's cells: chardet names the encoding, the header shows the delimiter, and Arrow splits the rows."""

import csv
import io
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import filterfalse, islice
from pathlib import Path

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bayes_sens.core.checks import listing
from bayes_sens.core.options import option
from bayes_sens.files.layout import HEADER_ROWS, blank_rows, data_rows, find_header, locate, picked

_TOP = 2**22  # the characters in which the header is sought
_ENCODINGS = (  # those that tables are saved in; rarer ones win more wrong guesses than right ones
    "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 "
    "cp1257 cp1258 cp874 cp932 cp949 gb18030 big5hkscs euc_jis_2004 koi8-r iso8859-2 mac-roman"
)
_OPEN_QUOTE = 'Row {} opens a quote (") that runs into the rows below. Close it.'


def read_text(
    path: Path, names: Sequence[str], others: bool, encoding: str | None, delimiter: str | None
) -> tuple[pd.DataFrame, str]:
    """The cells of the named columns, indexed by their row in the file, and the delimiter between them."""
    delimiter = {"tab": "\t", r"\t": "\t", "space": " ", None: None}.get(delimiter, delimiter)
    if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n'):
        raise ValueError(f"Give {option('delimiter')} one ASCII character, tab or space, not {delimiter!r}.")
    raw = path.read_bytes()
    used = encoding or chardet.detect(_letters(raw), include_encodings=_ENCODINGS.split())["encoding"]
    try:
        text = raw.decode(used or "utf-8").removeprefix("\ufeff")
        delimiter = delimiter or max(",\t;| ", key=lambda mark: _fit(text, mark, names))
        cells = _split(text, delimiter, names, others)
    except (UnicodeError, LookupError, pa.ArrowInvalid) as error:
        raise ValueError(
            f"Cannot read {path.name} as text: {error}. Save it as UTF-8, or name its encoding, "
            f"as in {option('encoding', 'cp1252')} for most Western Windows files."
        ) from error
    if not (others or encoding or text.isascii() or (used or "utf").lower().startswith("utf")):
        letters = r"[^\P{L}a-zA-Z]"  # beyond ASCII; numbers are the same under any guess
        if guessed := [cell for name in names for cell in _holding(cells[name], letters).unique()]:
            warnings.warn(
                f"{path.name} is not Unicode, and was taken to be {used}. That gives the labels "
                f"{listing(guessed)}. If they are wrong, save it as UTF-8 or set {option('encoding')}.",
                stacklevel=3,
            )
    return cells, delimiter


def _letters(raw: bytes) -> bytes:
    """The lines beyond ASCII, wherever they lie, without the numbers that would drown their letters."""
    if b"\0" in raw:  # UTF-16 and UTF-32 cannot be cut at any byte
        return raw
    lines = islice(filterfalse(bytes.isascii, io.BytesIO(raw)), 500)
    return b"".join(lines).translate(None, b"0123456789-.,;")


def _holding(column: pd.Series, pattern: str) -> pd.Series:
    return column[np.asarray(pc.match_substring_regex(pa.array(column), pattern))]


def _top(text: str, delimiter: str) -> list[tuple[list[str], int]]:
    """The first rows, each with the place in `text` at which it ends."""
    lines = io.StringIO(text[:_TOP], newline="")
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    top = []
    with suppress(csv.Error):  # a very long cell, or an open quote, ends the search
        for row in islice(rows, 2 * HEADER_ROWS):
            top.append((row, lines.tell()))
    return top or [([], 0)]


def _fit(text: str, delimiter: str, names: Sequence[str]) -> tuple[int, int]:
    """How many of the names this delimiter finds, and how many cells then line up under them."""
    rows = [row for row, _ in _top(_unpadded(text[: _TOP // 16], delimiter), delimiter)]
    start, held = find_header(rows, names)
    even = [len(row) == len(rows[start]) for row in rows[start + 1 :] if row]
    if delimiter == " " and 2 * sum(even) <= len(even):  # the words of a title or a name
        return 0, 0
    return held, sum(even) * len(rows[start])


def _unpadded(text: str, delimiter: str) -> str:
    """Remove the spaces that align columns, or that stand before an opening quote."""
    mark = re.escape(delimiter)
    quoted = rf'((?<![^{mark}\r\n ])"[^"]*(?:""[^"]*)*")'
    if delimiter == " ":
        return re.sub(rf"{quoted}|(?<![^\r\n]) +| +(?![^\r\n ])", r"\1", text)
    return re.sub(rf"{quoted}|(?<={mark}) +", r"\1", text) if f'{delimiter} "' in text else text


def _split(text: str, delimiter: str, names: Sequence[str], others: bool) -> pd.DataFrame:
    text = _unpadded(text, delimiter)
    top = _top(text, delimiter)
    start, _ = find_header([row for row, _ in top], names)
    header, end = top[start]
    hint = f"If a character separates those, give it to {option('delimiter')}." if len(header) == 1 else ""
    positions = locate(header, names, others, hint)
    named = max(i for i, cell in enumerate(header, 1) if cell.strip())
    # The header or the rows may end with a spare delimiter.
    width = max(named, next((len(row) for row, _ in top[start + 1 :] if "".join(row).strip()), 0))
    positions = {name: position for name, position in positions.items() if position < width}
    skipped, uneven = [], []

    def on_uneven(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.replace(delimiter, "").strip():
            uneven.append(row)
            return "error"
        skipped.append(row.number - 1)
        return "skip"

    def misfit(number: int, count: int, expected: int, row: str) -> ValueError:
        return ValueError(
            f"Row {number} has {count} cells where the table has {expected}: {row[:60]!r}. Give every column "
            f"a name, put quotes round cells that hold {delimiter!r}, and remove any notes."
        )

    body, columns = (text[end:] or "\n").encode(), list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=columns, use_threads=False, block_size=2**26),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_uneven,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        if not uneven:
            raise
        row, number = uneven[0], uneven[0].number + start + 1
        if row.text.count('"') % 2 or len(row.text.splitlines()) > HEADER_ROWS:
            raise ValueError(_OPEN_QUOTE.format(number)) from None
        raise misfit(number, row.actual_columns, width, row.text) from None
    numbers = np.delete(np.arange(len(table) + len(skipped)), skipped) + start + 2
    grid = table.to_pandas(types_mapper=pd.ArrowDtype).set_axis(numbers)
    if width > len(header) and len(odd := grid.index.difference(blank_rows(grid.iloc[:, len(header) :]))):
        raise misfit(odd[0], width, len(header), delimiter.join(grid.loc[odd[0]]))
    lines = max(body.count(b"\n"), body.count(b"\r")) + (body[-1:] not in b"\r\n") if b'"' in body else 0
    if lines > len(table) + len(skipped):  # some cell holds a line break
        for _, column in grid.items():
            for number, cell in _holding(column, r"[\r\n]").items():
                if any(line.count(delimiter) == width - 1 > 0 for line in cell.splitlines()[1:]):
                    raise ValueError(_OPEN_QUOTE.format(number))
    return picked(data_rows(grid), positions)
