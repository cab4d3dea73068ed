"""Plots of matching and of subgroup discovery."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayes_sens.core.checks import whole
from bayes_sens.core.display import format_number
from bayes_sens.plots import canvas
from bayes_sens.subgroups import Discovery, Matching

_VERDICTS: dict[bool, dict[str, Any]] = {
    True: {"color": canvas.BLUE, "marker": "s", "label": "selected"},
    False: {"color": canvas.GREY, "marker": "o", "markerfacecolor": "white", "label": "not selected"},
}


def balance(matching: Matching, *, top: int = 30, ax: Axes | None = None) -> Axes:
    """Draw the standardised differences before and after matching, for the `top` largest of either.

    Examples
    --------
    >>> data = bs.datasets.nsw()
    >>> matched = bs.subgroups.match(data, treatment="treat", covariates=["age", "educ"])
    >>> list(bs.plots.data(bs.plots.balance(matched)).columns)
    ['smd_before', 'smd_after']
    """
    table = canvas.checked(matching, Matching, "subgroups.match").balance[["smd_before", "smd_after"]]
    order = np.argsort(-table.abs().max(axis=1).to_numpy(), kind="stable")
    kept = table.iloc[order[: whole("top", top, 1, 1000)]]
    labels = kept.index + np.where(np.isinf(kept).any(axis=1), " (infinite)", "")
    (panel,) = canvas.panels(ax, kept, canvas.rows_size(labels))
    rows = np.arange(len(kept))
    panel.plot(kept["smd_before"], rows, linestyle="", label="before", **canvas.ASSUMED)
    panel.plot(kept["smd_after"], rows, "s", color=canvas.BLUE, markersize=5, label="after")
    panel.axvline(0, color="black", linewidth=0.8, zorder=1)
    for edge in (-canvas.BALANCED, canvas.BALANCED):
        panel.axvline(edge, color=canvas.GREY, linewidth=0.8, linestyle=":")
    _finish(panel, labels, len(table), "Standardised difference, treated less controls")
    return panel


def forest(found: Discovery, *, top: int = 30, ax: Axes | None = None) -> Axes:
    """Draw each subgroup's effect and 95% interval, which assume no hidden bias and ignore selection.

    With more than `top` groups, the selected ones and then those with the smallest p-values are kept.

    Examples
    --------
    >>> data = bs.datasets.nsw()
    >>> matched = bs.subgroups.match(data, treatment="treat", covariates=["age", "educ"])
    >>> roles = {"treatment": "treat", "outcome": "re78", "matched_set": "set", "covariates": ["age", "educ"]}
    >>> found = bs.subgroups.discover(matched.data, **roles)
    >>> ax = bs.plots.forest(found)
    """
    kept = _leading(found, top).sort_values("effect", ascending=False).reset_index(drop=True)
    (panel,) = canvas.panels(ax, kept, canvas.rows_size(labels := _names(found, kept)))
    for selected, rows in kept.groupby("selected"):
        panel.hlines(rows.index, rows["ci_low"], rows["ci_high"], color=_VERDICTS[selected]["color"])
        panel.plot(rows["effect"], rows.index, linestyle="", **_VERDICTS[selected])
    if not np.ndim(found.null_effect):
        panel.axvline(found.null_effect, color="black", linewidth=0.8, zorder=1)
    _finish(panel, labels, len(found.table), "Effect and 95% interval, not adjusted for selection")
    return panel


def selections(
    found: Discovery, *, gammas: Iterable[float] | None = None, top: int = 30, ax: Axes | None = None
) -> Axes:
    """Draw which subgroups are selected at each Gamma. Under each is the number selected among all groups.

    Examples
    --------
    >>> data = bs.datasets.nsw()
    >>> matched = bs.subgroups.match(data, treatment="treat", covariates=["age", "educ"])
    >>> roles = {"treatment": "treat", "outcome": "re78", "matched_set": "set", "covariates": ["age", "educ"]}
    >>> found = bs.subgroups.discover(matched.data, **roles)
    >>> ax = bs.plots.selections(found, gammas=[1, 1.5, 2])
    """
    kept = _leading(found, top)
    if gammas is None:
        gammas = [*(1, 1.25, 1.5, 2, 3), found.gamma]
    table = found.across_gamma(sorted(set(gammas)))
    grid = table.pivot(index="group", columns="gamma", values="selected")
    counts, grid = grid.sum(), grid.loc[kept["group"]].reset_index(drop=True)
    order = np.argsort(-grid.sum(axis=1).to_numpy(), kind="stable")
    labels = _names(found, kept.iloc[order])
    (panel,) = canvas.panels(ax, table, canvas.rows_size(labels))
    for selected, style in _VERDICTS.items():
        rows, columns = np.nonzero(grid.to_numpy()[order] == selected)
        panel.plot(columns, rows, linestyle="", **style)
    panel.set_xticks(range(len(counts)), [f"{gamma:g}\n({count:,})" for gamma, count in counts.items()])
    panel.set_xlim(-0.5, len(counts) - 0.5)
    _finish(panel, labels, len(found.table), "Gamma (and groups selected)")
    return panel


def tree(found: Discovery, *, ax: Axes | None = None) -> Axes:
    """Draw the tree as an outline, a node to a line, with the selected leaves marked.

    Examples
    --------
    >>> data = bs.datasets.nsw()
    >>> matched = bs.subgroups.match(data, treatment="treat", covariates=["age", "educ"])
    >>> roles = {"treatment": "treat", "outcome": "re78", "matched_set": "set", "covariates": ["age", "educ"]}
    >>> found = bs.subgroups.discover(matched.data, **roles)
    >>> ax = bs.plots.tree(found)
    """
    nodes = canvas.checked(found, Discovery, "subgroups.discover").tree
    if nodes is None:
        raise ValueError("These groups were given, so there is no tree. Draw them with forest.")
    effects = found.table.set_index("group")["effect"]
    nodes = nodes.assign(effect=nodes["group"].map(effects))
    (panel,) = canvas.panels(ax, nodes, (8.5, 0.7 + 0.25 * len(nodes)))
    step = min(0.04, 0.35 / max(nodes["depth"].max(), 1))
    x = nodes["depth"].to_numpy() * step
    for row, node in enumerate(nodes.itertuples()):
        if pd.notna(parent := node.parent):
            panel.plot([x[parent], x[parent], x[row]], [parent, row, row], color=canvas.PALE, zorder=1)
        style: dict[str, Any] = {"va": "center", "fontsize": "small"}
        style |= {"color": canvas.BLUE, "fontweight": "bold"} if node.selected else {}
        panel.text(
            x[row] + 0.015, row, canvas.plain(node.split, int(100 * (0.65 - x[row])), lines=1), **style
        )
        if pd.notna(node.group):
            text = f"{node.group}: {node.sets:,} sets, effect {format_number(node.effect)}"
            panel.text(0.67, row, text, **style)
    for selected, style in _VERDICTS.items():
        rows = np.flatnonzero(nodes["group"].notna() & (nodes["selected"] == selected))
        panel.plot(x[rows], rows, linestyle="", markersize=5, **style)
    panel.set(xlim=(-0.02, 1), ylim=(len(nodes) - 0.5, -0.5))
    panel.set_axis_off()
    canvas.legend(panel)
    return panel


def _leading(found: Discovery, top: int) -> pd.DataFrame:
    table = canvas.checked(found, Discovery, "subgroups.discover").table
    return table.sort_values(["selected", "p_value"], ascending=[False, True]).head(
        whole("top", top, 1, 1000)
    )


def _names(found: Discovery, rows: pd.DataFrame) -> list[str]:
    return list(rows["rule"] if found.tree is None else rows["group"] + ": " + rows["rule"])


def _finish(ax: Axes, labels: Any, total: int, title: str) -> None:
    canvas.label_rows(ax, labels, len(labels))
    ax.set_xlabel(f"{title}\n{len(labels)} of {total:,} rows" if len(labels) < total else title)
    canvas.legend(ax)
