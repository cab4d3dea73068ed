"""Plots along a grid: of confounding, of delta, or of a prior's scale."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayes_sens.core.checks import whole
from bayes_sens.plots import canvas
from bayes_sens.spaces import decision_of
from bayes_sens.study import Study
from bayes_sens.yardsticks import covariate_benchmarks, eps_grid


def eps_contour(
    study: Study,
    *,
    delta: float | None = None,
    eps0: Sequence[float] | None = None,
    eps1: Sequence[float] | None = None,
    benchmarks: int = 5,
    ax: Axes | None = None,
) -> Axes:
    """Draw the estimate under constant confounding (Lu and Ding 2023), with the reversals shaded.

    A dashed line shows where the 95% interval reaches delta. For an outcome that can be negative, the axes are shifts.

    Parameters
    ----------
    eps0, eps1
        The grid. By default it holds the tipping points and the benchmarks.
    benchmarks
        How many covariates to mark, from the one that moves the estimate most. Each sits at the
        confounding that leaving it out would produce.

    Examples
    --------
    >>> bs.plots.eps_contour(study, delta=0.1).get_xlabel()
    'eps0'
    """
    decision, default = decision_of(study, delta), eps_grid(study, delta=delta)
    delta, names = decision.delta, [default.index.name, default.columns.name]
    marks = pd.DataFrame(columns=[*names, "tau"], dtype=float)
    if whole("benchmarks", benchmarks, 0, 1000) and study.covariates:
        marks = covariate_benchmarks(study)[[*names, "tau"]]
        marks = marks.loc[(marks["tau"] - study.estimate).abs().nlargest(benchmarks).index]
    eps0, eps1 = (
        np.linspace(*_span([*own, *marks[own.name].dropna()]), 60).tolist()
        if given is None
        else sorted(given)
        for given, own in ((eps0, default.index), (eps1, default.columns))
    )
    grid = eps_grid(study, eps0=eps0, eps1=eps1)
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
    limit = eps_grid(study, eps0=eps0, eps1=eps1, value="low" if decision.sign > 0 else "high").to_numpy().T
    if limit.min() < delta < limit.max():
        panel.contour(x, y, limit, [delta], colors=canvas.VERMILION, linestyles="dashed")
        panel.plot(
            [], [], color=canvas.VERMILION, linestyle="--", label=f"the 95% interval reaches {delta:g}"
        )
    none = default.index[len(default) // 2]
    panel.plot(none, none, linestyle="", label="no confounding", zorder=4, **canvas.ASSUMED)
    for index, (name, mark) in enumerate(marks.iterrows()):
        label = canvas.plain(f"as strong as {name}", 28)
        panel.plot(*mark[names], linestyle="", label=label, **canvas.series(index))
    panel.set(xlabel=names[0], ylabel=names[1])
    canvas.legend_beside(panel)
    return panel


def _span(values: Sequence[float]) -> tuple[float, float]:
    return min(values) - 0.03 * abs(min(values)), max(values) * 1.03


def curve(table: pd.DataFrame, *, ax: canvas.Panels | None = None) -> np.ndarray:
    """Draw the worst case and the BSV, and beside them P(reversal), along delta or a prior's scale.

    Parameters
    ----------
    table
        From `delta_curve` or `prior_curve`. The band is two Monte Carlo errors of the BSV.
    ax
        Two axes.

    Examples
    --------
    >>> len(bs.plots.curve(bs.delta_curve(study, bs.Confounding(), [0, 0.1], draws=200)))
    2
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
