"""What the plots share: colours, axes, safe labels and the table behind each."""

import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import ScaledTranslation

from bayes_sens.core.checks import listing

# Okabe and Ito's palette, which stays distinct under colour blindness. Markers differ as well.
BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"
GREY, PALE = "#666666", "#BBBBBB"
_SERIES = ((BLUE, "o"), (GREEN, "s"), (ORANGE, "^"), (PURPLE, "v"), (SKY, "P"), (GREY, "X"))
WORST: dict[str, Any] = {"color": VERMILION, "marker": "D"}
ASSUMED: dict[str, Any] = {"color": "black", "marker": "o", "markerfacecolor": "white"}
BALANCED = 0.1  # the standardised difference that is commonly tolerated
STAR = "\N{NO-BREAK SPACE}*"

LABEL_WIDTH, LABEL_LINES = 38, 3
Panels = Sequence[Axes] | np.ndarray

_tables: WeakKeyDictionary[Axes, pd.DataFrame] = WeakKeyDictionary()
_target: ContextVar[Figure | None] = ContextVar("figure", default=None)


def data(ax: Axes | Panels) -> pd.DataFrame:
    """Return the table that a plot drew, given the axes that it returned.

    Examples
    --------
    >>> list(bs.plots.data(bs.plots.overlap(study)).columns)
    ['before', 'after']
    """
    first = np.ravel(np.asarray(ax, object))[0]
    if not isinstance(first, Axes) or first not in _tables:
        raise ValueError("Nothing from bayes_sens.plots is drawn there. Pass the axes that a plot returned.")
    return _tables[first].copy()


def panels(ax: Any, table: pd.DataFrame, size: tuple[float, float], count: int = 1) -> np.ndarray:
    """Take the user's axes or make new ones, and remember the table that goes on them."""
    if ax is None:
        ax = _new_figure(size).subplots(1, count)
    axes = np.ravel(np.asarray(ax, object))
    if len(axes) != count or not all(isinstance(panel, Axes) for panel in axes):
        raise ValueError(f"This plot needs {count} matplotlib axes, as from plt.subplots(1, {count}).")
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
        _tables[panel] = table
    return axes


@contextmanager
def detached(figure: Figure) -> Iterator[Figure]:
    """Have a plot size and fill this figure instead of opening one in pyplot."""
    token = _target.set(figure)
    try:
        yield figure
    finally:
        _target.reset(token)


def _new_figure(size: tuple[float, float]) -> Figure:
    if (figure := _target.get()) is None:
        import matplotlib.pyplot as plt

        figure = plt.figure()
    figure.set(size_inches=size, layout_engine="constrained")
    return figure


def series(index: int) -> dict[str, Any]:
    return dict(zip(("color", "marker"), _SERIES[index % len(_SERIES)], strict=True))


def plain(text: object, width: int = LABEL_WIDTH, lines: int = LABEL_LINES) -> str:
    """Fit a user's text, and keep matplotlib from reading $x_$ as mathematics."""
    whole = re.sub(r"[\x00-\x08\x0e-\x1f\ufffe\uffff]", "?", str(text))  # which no SVG may hold
    keep = width * lines // 2 - 1
    if len(whole) > width * lines:  # labels that share a start differ at the end
        # Cut between words, lest 27.7 read as 7.7.
        start, end = re.sub(r" \S{0,12}$", " ", whole[:keep]), re.sub(r"^\S{0,12} ", " ", whole[-keep:])
        whole = f"{start}…{end}"
    return textwrap.fill(whole, width).replace("$", r"\$")


def rows_size(labels: Iterable[object], width: float = 7.5) -> tuple[float, float]:
    """Return the size of a figure with a row for each label."""
    lines = [plain(label).count("\n") + 1 for label in labels]
    return width, 1.7 + len(lines) * (0.11 + 0.15 * max(lines, default=1))


def label_rows(ax: Axes, labels: Sequence[object] | pd.Index | None, count: int) -> None:
    """Lay out rows 0, 1, ... from the top, with alternate ones shaded."""
    ax.set_yticks(range(count), [""] * count if labels is None else map(plain, labels), fontsize="small")
    ax.set_ylim(count - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    for row in range(0, count, 2):
        ax.axhspan(row - 0.5, row + 0.5, color=GREY, alpha=0.07, linewidth=0)


def legend(ax: Axes, columns: int = 3) -> None:
    """Put the legend under the x label, which must be set by now. The top stays free for a title."""
    ticks = max((tick.get_text().count("\n") for tick in ax.get_xticklabels()), default=0) + 1
    lines = ticks + len(ax.get_xlabel().splitlines())
    points = (12 + 1.25 * lines * float(ax.xaxis.label.get_fontsize())) * ax.axison
    below = ax.transAxes + ScaledTranslation(0, -points / 72, ax.figure.dpi_scale_trans)
    style: dict[str, Any] = {"ncols": columns, "frameon": False, "fontsize": "small", "borderpad": 0}
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=below, **style)


def legend_beside(ax: Axes) -> None:
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")


def plain_log_ticks(axis: Any) -> None:
    """Label a log axis 0.5, 1, 2 and not in powers of ten."""
    decades = np.ptp(np.log10(axis.get_view_interval()))
    axis.set_major_locator(
        LogLocator(subs=(1,) if decades > 3 else (1, 2, 5)) if decades > 1 else MaxNLocator(6)
    )
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())


def checked(result: Any, kind: type, source: str) -> Any:
    if not isinstance(result, kind):
        raise TypeError(f"Expected a result from {source}, not {type(result).__name__}.")
    return result


def require(table: Any, columns: Sequence[str], source: str) -> None:
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"Expected a table from {source}, not {type(table).__name__}.")
    if absent := [name for name in columns if name not in table]:
        raise ValueError(f"The table has no {listing(absent)}. Pass one from {source}.")
    if table.empty:
        raise ValueError(f"The table has no rows. Pass one from {source}.")


class ProbabilityScale:
    """Places probabilities by their logs, so that 1e-400 has a place; linearly if none is small."""

    def __init__(self, log_p: Any) -> None:
        logs = np.asarray(log_p, float)
        least = logs[np.isfinite(logs)].min(initial=0) / math.log(10)
        self.linear = least > -2
        low, high = (0, 1) if self.linear else (math.floor(least), 0)
        self.limits = low - 0.04 * (high - low), high + 0.04 * (high - low)

    def __call__(self, log_p: Any) -> np.ndarray:
        logs = np.asarray(log_p, float)
        return np.exp(logs) if self.linear else np.maximum(logs / math.log(10), self.limits[0])

    def label(self, axis: Any) -> None:
        axis.set_label_text("P(reversal)")
        if not self.linear:
            axis.set_major_locator(MaxNLocator(4, integer=True))
            axis.set_major_formatter(FuncFormatter(lambda power, _: f"1e{power:.0f}" if power else "1"))
