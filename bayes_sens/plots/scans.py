"""Plots of a scan."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from bayes_sens.core.checks import whole
from bayes_sens.plots import canvas
from bayes_sens.plots.rows import alike, doubt, ranked, row_names

_COLUMNS = [
    "space",
    "prior",
    "assumption",
    "by",
    "strata",
    "worst_case",
    "bsv",
    "log_p_reversal",
    "reachable",
]


def ranking(
    table: pd.DataFrame, *, top: int = 15, every: bool = False, ax: canvas.Panels | None = None
) -> np.ndarray:
    """Draw the worst case, the BSV and P(reversal) side by side (Dhawan et al. 2026, figure 5).

    Lines are bootstrap intervals, if the scan has them. A star marks a row that rests on a thin stratum. Where the
    worst cases of one assumption barely differ there is no ranking, and the row nearest to a constant violation
    stands for all.

    Parameters
    ----------
    table
        From `scan`. Each prior gets a colour, and the first sets the order.
    top
        The most spaces to draw, from the highest BSV.
    every
        Draw the rows even where their worst cases barely differ.
    ax
        Three axes.

    Examples
    --------
    >>> table = bs.scan(study, bs.CovariateShift.subsets(["age", "sex"]), delta=0.15)
    >>> len(bs.plots.data(bs.plots.ranking(table, top=2)))
    2
    """
    canvas.require(table, [*_COLUMNS, "thin"], "scan")
    table = table.reset_index(drop=True).drop_duplicates(["space", "prior"])
    table = table.assign(label=row_names(table) + np.where(table["thin"], canvas.STAR, ""))
    priors = dict(list(table.groupby("prior", sort=False)))
    spaces = pd.concat(map(ranked, priors.values())).drop_duplicates("space")
    shown = spaces.head(whole("top", top, 1, 1000)).reset_index(drop=True)
    if alike(table) and not every:
        shown = (
            spaces.nsmallest(1, "strata").assign(label=f"any of the {len(spaces):,}").reset_index(drop=True)
        )
    drawn = shown[["space"]].reset_index(names="row").merge(table, on="space")
    width, height = canvas.rows_size(shown["label"], 9)
    axes = canvas.panels(ax, drawn, (width, max(height, 2.4) + 0.3 * (len(priors) > 1)), 3)

    scale = canvas.ProbabilityScale(drawn["log_p_reversal"])
    _dots(axes[0], drawn.drop_duplicates("space"), "worst_case", 0, np.asarray, canvas.WORST)
    for index, prior in enumerate(priors):
        rows, shift = drawn[drawn["prior"] == prior], 0.7 * ((index + 0.5) / len(priors) - 0.5)
        style = canvas.series(index) | {"label": f" {canvas.plain(prior, 20)}"}  # a leading _ would hide it
        _dots(axes[1], rows, "bsv", shift, np.asarray, style)
        _dots(axes[2], rows[rows["log_p_reversal"] > -np.inf], "log_p_reversal", shift, scale, style)
    for row in shown.index[~shown["reachable"]]:
        place = axes[2].get_yaxis_transform()
        axes[2].text(0.5, row, "unreachable", transform=place, ha="center", va="center", color=canvas.GREY)

    axes[0].set(xlabel="Worst case", xlim=(-0.04, 1.04))
    caption = _caption(next(iter(priors.values())), shown, len(spaces))
    axes[1].set(xlabel=f"BSV\n\n{caption}".strip(), xlim=(-0.04, 1.04))
    axes[2].set(xlim=scale.limits)
    scale.label(axes[2].xaxis)
    for panel in axes[::-1]:  # the first comes last, in case the axes share their ticks
        canvas.label_rows(panel, list(shown["label"]) if panel is axes[0] else None, len(shown))
    if len(priors) > 1:
        canvas.legend(axes[1])
    return axes


def _dots(ax: Axes, rows: pd.DataFrame, column: str, shift: float, place: Any, style: dict[str, Any]) -> None:
    if f"{column}_low" in rows:
        ends = place(rows[f"{column}_low"]), place(rows[f"{column}_high"])
        ax.hlines(rows["row"] + shift, *ends, color=style["color"], alpha=0.6)
    ax.plot(place(rows[column]), rows["row"] + shift, linestyle="", markersize=5, **style)


def _caption(leading: pd.DataFrame, shown: pd.DataFrame, spaces: int) -> str:
    parts = [f"Top {len(shown)} of {spaces:,}"] if 1 < len(shown) < spaces else []
    if "bsv_low" in shown:
        level = leading.attrs.get("level")
        parts.append(f"Lines: {f'{level:.0%} ' if level else ''}bootstrap intervals")
    parts += ["* Rests on a thin stratum"] if shown["thin"].any() else []
    reason = doubt(leading) if spaces > 1 else ""
    return "\n".join(filter(None, [reason, ". ".join(parts)]))


def by_dimension(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw a scan's values against the number of strata (Dhawan et al. 2026, figure 3).

    Lines join the means over spaces, and bars reach one standard deviation. An unreachable space counts as 0.

    Examples
    --------
    >>> table = bs.scan(study, bs.Confounding.subsets(["age", "sex"]), draws=200)
    >>> bs.plots.by_dimension(table).get_xlabel()
    'Strata'
    """
    canvas.require(table, _COLUMNS, "scan")
    values = {"worst case": table.drop_duplicates("space").groupby("strata")["worst_case"]}
    for prior, rows in table.groupby("prior", sort=False):
        values[f"BSV, {prior}"] = rows.groupby("strata")["bsv"]
    summaries = {name: groups.agg(["mean", "std", "count"]) for name, groups in values.items()}
    (panel,) = canvas.panels(ax, pd.concat(summaries, names=["value"]), (6.5, 4))
    for index, (name, rows) in enumerate(summaries.items()):
        style = canvas.series(index - 1) if index else canvas.WORST
        panel.errorbar(rows.index, rows["mean"], rows["std"], capsize=3, label=canvas.plain(name), **style)
    panel.set_xscale("log", base=2)
    panel.xaxis.set_major_formatter("{x:g}")
    panel.xaxis.set_minor_locator(NullLocator())
    panel.set(xlabel="Strata", ylabel="Mean over spaces", ylim=(-0.04, 1.04))
    canvas.legend(panel)
    return panel
