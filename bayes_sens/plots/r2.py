"""The plane of a hidden confounder's partial R-squared."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayes_sens.core.checks import whole
from bayes_sens.core.display import format_number
from bayes_sens.plots import canvas
from bayes_sens.study import Study
from bayes_sens.yardsticks import r2_benchmarks, robustness_value
from bayes_sens.yardsticks.partial_r2 import OmittedVariable, strength_of

GRID = 61
MOST = 0.99  # of either share


def r2_contour(
    study: Study, *, delta: float | None = None, rho: float = 1.0, benchmarks: int = 5, ax: Axes | None = None
) -> Axes:
    """Draw the bound of `r2_bounds` on delta's side, with the confounders that could reverse the decision shaded.

    A dashed line shows where the one-sided 95% bound reaches delta.

    Parameters
    ----------
    benchmarks
        How many covariates to mark, from the strongest by `r2_benchmarks`.

    Examples
    --------
    >>> list(bs.plots.data(bs.plots.r2_contour(study)))
    ['cf_d', 'cf_y', 'bound', 'covariate']
    """
    value, omitted = robustness_value(study, delta, rho), OmittedVariable(study)
    delta, side = value.delta, omitted.side(value.delta)
    marks = pd.DataFrame(columns=["cf_d", "cf_y"], dtype=float)
    if whole("benchmarks", benchmarks, 0, 1000) and (
        study.binary_outcome or not study.rows.source.means_only
    ):
        marks = r2_benchmarks(study)[["cf_d", "cf_y"]].clip(upper=MOST)
        marks = marks.loc[strength_of(marks["cf_y"], marks["cf_d"], 1).nlargest(benchmarks).index]
    x, y = (
        np.linspace(0, 1, GRID) ** 2 * min(max(2 * value.estimate, *1.15 * marks[name], 1e-3), MOST)
        for name in marks
    )
    cells = pd.DataFrame({"cf_d": np.tile(x, GRID), "cf_y": np.repeat(y, GRID)})
    table = pd.concat([cells, marks.rename_axis("covariate").reset_index()], ignore_index=True)
    strength = strength_of(table["cf_y"], table["cf_d"], rho).to_numpy()
    table.insert(2, "bound", omitted.bound(strength, side))
    (panel,) = canvas.panels(ax, table, (7.5, 5))

    bound, strength = (
        np.reshape(each[: len(cells)], (GRID, GRID)) for each in (table["bound"].to_numpy(), strength)
    )
    lines = panel.contour(x, y, np.ma.masked_invalid(bound), colors=canvas.PALE, linestyles="solid")
    panel.clabel(lines, fontsize="small", colors=canvas.GREY)
    for share, style, label in (
        (value.estimate, "solid", f"the bound reaches {delta:g}; reversals shaded"),
        (value.limit, "dashed", f"the one-sided 95% bound reaches {delta:g}"),
    ):
        if 0 < share < MOST:
            level = strength_of(share, share, rho)
            panel.contour(x, y, strength, [level], colors=canvas.VERMILION, linestyles=style)
            panel.plot([], [], color=canvas.VERMILION, linestyle=style, label=label)
            if style == "solid":
                panel.contourf(x, y, strength, [level, strength.max()], colors=canvas.VERMILION, alpha=0.12)
    label = f"robustness value {format_number(value.estimate)}"
    panel.plot(value.estimate, value.estimate, linestyle="", label=label, **canvas.WORST)
    for index, (name, mark) in enumerate(marks.iterrows()):
        label = canvas.plain(f"as strong as {name}", 28)
        panel.plot(*mark, linestyle="", label=label, clip_on=False, **canvas.series(index))
    panel.set(
        xlabel="cf_d: share of the weights' variance", ylabel="cf_y: share of the outcome's residual variance"
    )
    canvas.legend_beside(panel)
    return panel
