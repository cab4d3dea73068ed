"""Rounding and reprs. Results keep full precision; only what is shown is rounded."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from html import escape

import pandas as pd

MAX_ROWS_SHOWN = 20
WIDTH = 100


def format_number(value: float, error: float = 0.0) -> str:
    """Show three significant digits, or fewer where `error` says that the rest is noise."""
    if not math.isfinite(value) or value == 0:
        return f"{value + 0.0:g}"
    magnitude = math.floor(math.log10(abs(value)))
    digits = 3
    if 0 < error < math.inf:
        digits = min(max(magnitude - math.floor(math.log10(error)) + 1, 1), 4)
    if not -4 <= magnitude < 9:
        return f"{value:.{digits - 1}e}"
    return f"{value:,.{max(digits - 1 - magnitude, 0)}f}"


def format_probability(log_p: float) -> str:
    """Show a probability from its logarithm, so that 3e-412 does not print as 0."""
    if not math.isfinite(log_p):
        return "0" if log_p < 0 else "unknown"
    if log_p > math.log(0.995):
        return "1" if log_p >= 0 else "> 0.99"
    if log_p > math.log(1e-3):
        return f"{math.exp(log_p):#.2g}"
    exponent, rest = divmod(log_p / math.log(10), 1)
    lead = round(10**rest)
    return f"1e{exponent + 1:.0f}" if lead == 10 else f"{lead}e{exponent:.0f}"


def format_chance(p: float) -> str:
    return format_probability(math.log(p) if p else -math.inf)


def series(items: Iterable[str]) -> str:
    *rest, last = items
    return f"{', '.join(rest)} and {last}" if rest else last


@dataclass(frozen=True)
class Summary:
    """What a result says of itself, as plain text."""

    title: str
    sentences: Sequence[str]
    table: pd.DataFrame | None = None
    after: Sequence[str] = ()  # sentences that follow the table
    prose: bool = False  # whether the table's first column holds phrases, which wrap

    def text(self) -> str:
        lines = [self.title, *(textwrap.fill(sentence, WIDTH) for sentence in self.sentences)]
        if self.table is not None and self.prose:
            lines += ["", *_wrapped(self.table), ""]
        elif self.table is not None:
            lines.append(self.table.to_string(max_rows=MAX_ROWS_SHOWN, float_format=format_number))
        return "\n".join([*lines, *(textwrap.fill(sentence, WIDTH) for sentence in self.after)])

    def html(self) -> str:
        parts = [f"<strong>{escape(self.title)}</strong>", *(f"<p>{escape(s)}</p>" for s in self.sentences)]
        if self.table is not None:
            with pd.option_context("display.max_colwidth", None):
                parts.append(
                    self.table.to_html(max_rows=MAX_ROWS_SHOWN, float_format=format_number, border=0)
                )
        parts += [f"<p>{escape(sentence)}</p>" for sentence in self.after]
        # The classes keep a notebook from reading a label such as $x_$ as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _wrapped(table: pd.DataFrame) -> Iterator[str]:
    rows = [(table.index.name, *table.columns), *table.itertuples(name=None)]
    first, last = (max(len(row[column]) for row in rows) + 2 for column in (0, 2))
    for name, phrase, value in rows:
        top, *rest = textwrap.wrap(phrase, WIDTH - first - last)
        yield f"{name:<{first}}{top:<{WIDTH - first - last}}{value:>{last}}"
        yield from (" " * first + line for line in rest)


class Displayed:
    """Gives a result its text and HTML reprs from one `_summary`, or from several."""

    def _summary(self) -> Summary:
        raise NotImplementedError

    def _summaries(self) -> list[Summary]:
        return [self._summary()]

    def __repr__(self) -> str:
        return "\n\n".join(summary.text() for summary in self._summaries())

    def _repr_html_(self) -> str:
        return "<br>".join(summary.html() for summary in self._summaries())
