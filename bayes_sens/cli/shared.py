"""What every command does around its work: read a file, print, and write the outputs."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from itertools import combinations
from pathlib import Path

import pandas as pd

from bayes_sens.cli.flags import READER, picked
from bayes_sens.cli.words import printable
from bayes_sens.core.display import Summary
from bayes_sens.files import check_writable, level, read_table, write_table, write_text

__all__ = ["check_outputs", "finish", "level", "read"]


def read(
    path: str,
    columns: Iterable[str | None],
    options: Namespace,
    prefix: str = "",
    *,
    categorical: Sequence[str],
) -> pd.DataFrame:
    names = [name for name in columns if name is not None]
    labels = [name for name in categorical if name in names]
    settings = picked(options, " ".join(READER), prefix)
    settings["na_values"] = [_missing_codes(text, names) for text in settings["na_values"]]
    return read_table(path, names, categorical=labels, **settings)


def _missing_codes(text: str, columns: Sequence[str]) -> str | dict[str, list[str]]:
    """smoker=7,9 gives codes for one column. What no column could be named, as in >=90, is a label."""
    name, equals, codes = text.partition("=")
    if equals and (name in columns or (name[:1].isalpha() and name[-1] not in "<>")):
        return {name: codes.split(",")}
    return text


def check_outputs(options: Namespace) -> None:
    """Refuse now what could not be written later, or would be written over another file of this run."""
    if options.output is not None:
        check_writable(options.output, table=True)
    if options.report is not None:
        check_writable(options.report)
    paths = {
        name: path for name in ("file", "evidence", "output", "report") if (path := vars(options).get(name))
    }
    for (first, one), (second, other) in combinations(paths.items(), 2):
        if second != "evidence" and _same_file(one, other):
            role = "the input" if first == "file" else f"--{first}"
            raise ValueError(f"--{second} would overwrite {role}, {one}. Choose another name.")
    if options.report is not None and Path(options.report).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The report is a web page, so end its name with .html; got {options.report!r}.")


def _same_file(one: str, other: str) -> bool:
    a, b = Path(one).expanduser(), Path(other).expanduser()
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()


def finish(
    options: Namespace, summaries: Sequence[Summary], table: pd.DataFrame | None, page: str | None
) -> None:
    """Write the files once everything is computed, and before a closed pipe can stop the run."""
    if table is not None and options.output:
        write_table(table, options.output)
    if page is not None:
        write_text(page, options.report)
    written = [f"Wrote {path}." for path in (options.output, options.report) if path]
    text = printable(
        "\n\n".join(filter(None, [*(summary.text() for summary in summaries), " ".join(written)]))
    )
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
