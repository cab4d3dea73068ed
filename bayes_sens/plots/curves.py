"""Plots along a grid: of confounding, of delta, or of a prior's scale."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

import bayes_sens as bs
from bayes_sens.core.checks import whole
from bayes_sens.plots import canvas


def eps_contour(
    study: bs.Study,
    *,
    delta: float = 0.0,
    eps0: Sequence[float] | None = None,
    eps1: Sequence[float] | None = None,
    benchmarks: int = 5,
    ax: Axes | None = None,
) -> Axes:
    """Draw the estimate under constant confounding (Lu and Ding 2023), with the reversals shaded.

    Parameters
    ----------
    eps0, eps1
        The grid. By default it holds the tipping points and the benchmarks.
    benchmarks
        How many covariates to mark, from the one that moves the estimate most. Each sits at the
        confounding that leaving it out would produce.
    """
    marks = pd.DataFrame(columns=["eps0", "eps1", "tau"], dtype=float)
    if whole("benchmarks", benchmarks, 0, 1000) and study.covariates:
        marks = bs.covariate_benchmarks(study)[["eps0", "eps1", "tau"]]
        marks = marks.loc[(marks["tau"] - study.estimate).abs().nlargest(benchmarks).index]
    default = bs.eps_grid(study, delta=delta)
    spans = [
        np.linspace(*_span([*own, *marks[name].dropna()]), 60).tolist() if given is None else given
        for name, given, own in (("eps0", eps0, default.index), ("eps1", eps1, default.columns))
    ]
    grid = bs.eps_grid(study, eps0=spans[0], eps1=spans[1], delta=delta).sort_index().sort_index(axis=1)
    if min(grid.shape) < 2:
        raise ValueError("A contour needs two or more values of eps0 and of eps1. Give more.")
    cells = grid.stack().rename("tau").reset_index()
    table = pd.concat([cells, marks.rename_axis("covariate").reset_index()], ignore_index=True)
    (panel,) = canvas.panels(ax, table, (7.5, 5))

    x, y, z = grid.index, grid.columns, grid.to_numpy().T
    panel.clabel(
        panel.contour(x, y, z, colors=canvas.PALE, linestyles="solid"), fontsize="small", colors=canvas.GREY
    )
    margin = np.sign(study.estimate - delta) * (z - delta)
    if margin.min() < 0:
        panel.contourf(x, y, margin, [margin.min(), 0], colors=canvas.VERMILION, alpha=0.12)
        panel.contour(x, y, margin, [0], colors=canvas.VERMILION, linewidths=2)
        panel.plot([], [], color=canvas.VERMILION, linewidth=2, label=f"tau = {delta:g}; reversals shaded")
    panel.plot(1, 1, linestyle="", label="no confounding", zorder=4, **canvas.ASSUMED)
    for index, (name, mark) in enumerate(marks.iterrows()):
        label = canvas.plain(f"as strong as {name}", 28)
        panel.plot(mark["eps0"], mark["eps1"], linestyle="", label=label, **canvas.series(index))
    panel.set(xlabel="eps0", ylabel="eps1")
    panel.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    return panel


def _span(values: Sequence[float]) -> tuple[float, float]:
    return min(values) * 0.97, max(values) * 1.03


def curve(table: pd.DataFrame, *, ax: canvas.Panels | None = None) -> np.ndarray:
    """Draw the worst case and the BSV, and beside them P(reversal), along delta or a prior's scale.

    Parameters
    ----------
    table
        From `delta_curve` or `prior_curve`. The band is two Monte Carlo errors of the BSV.
    ax
        Two axes.
    """
    canvas.require(table, ["worst_case", "bsv", "mcse", "log_p_reversal"], "delta_curve or prior_curve")
    if table.index.name not in ("delta", "scale"):
        raise ValueError(
            "The table's index must be delta or scale. Pass one from delta_curve or prior_curve."
        )
    table = table.sort_index()
    values, chance = axes = canvas.panels(ax, table, (9, 3.8), 2)
    x, bsv, reach = table.index, table["bsv"], 2 * table["mcse"]
    values.plot(x, table["worst_case"], markersize=4, label="worst case", **canvas.WORST)
    values.plot(x, bsv, markersize=4, label="BSV", **canvas.series(0))
    values.fill_between(x, bsv - reach, bsv + reach, color=canvas.BLUE, alpha=0.2, linewidth=0)
    values.set(ylabel="Sensitivity", ylim=(-0.04, 1.04))

    scale = canvas.ProbabilityScale(log_p := table["log_p_reversal"])
    chance.plot(x, scale(log_p.where(scale.linear | (log_p > -np.inf))), markersize=4, **canvas.series(0))
    chance.set(ylim=scale.limits, xlim=values.get_xlim())
    scale.label(chance.yaxis)
    for panel in axes:
        panel.set_xlabel("delta" if x.name == "delta" else "Scale of the prior")
        if x.name == "scale" and x.max() > 20 * x.min():
            panel.set(xscale="log", xlim=(x.min() / 1.2, x.max() * 1.2))
            canvas.plain_log_ticks(panel.xaxis)
    canvas.legend(values)
    return axes
