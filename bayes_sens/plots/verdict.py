"""Plots behind a verdict: the adjusted effect, the strength of a confounder, and how alike the arms are."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayes_sens.core.checks import fraction, whole
from bayes_sens.core.display import format_chance
from bayes_sens.core.regression import design_matrix
from bayes_sens.plots import canvas
from bayes_sens.priors import Benchmark
from bayes_sens.sampling import Adjusted, adjust
from bayes_sens.study import Study
from bayes_sens.study.overlap import ARMS, inverse_weights
from bayes_sens.yardsticks.constant import Constant


def sources(
    result: Adjusted | Mapping[str, Adjusted], *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Draw the adjusted effect under each source of doubt: its median, its middle half and its interval.

    Parameters
    ----------
    result
        From `adjust`, or several by name, such as `analysis.adjusted`.

    Examples
    --------
    >>> list(bs.plots.data(bs.plots.sources(bs.adjust(study, bs.Confounding()))).index)
    ['sampling error', 'Confounding(by=[])']
    """
    if isinstance(result, Adjusted):
        result = result.parts | ({"all together": result} if len(result.parts) > 2 else {})
    if not isinstance(result, Mapping) or not result:
        raise TypeError("Expected a result from adjust, or a dict of one or more.")
    rows = [
        (
            canvas.checked(each, Adjusted, "adjust").estimate,
            *each.interval(0.5),
            *each.interval(level),
            each.p_wrong,
        )
        for each in result.values()
    ]
    table = pd.DataFrame(
        rows, pd.Index(list(result), name="source"), ["median", "25%", "75%", "low", "high", "p_wrong"]
    )
    labels = [f"{name} (p_wrong {format_chance(p)})" for name, p in table["p_wrong"].items()]
    (panel,) = canvas.panels(ax, table, canvas.rows_size(labels))
    first = next(iter(result.values()))
    decision, places = first.mixture.problem.decision, np.arange(len(table))
    panel.hlines(
        places,
        table["low"],
        table["high"],
        color=canvas.BLUE,
        label=f"{fraction('level', level):.0%} interval",
    )
    panel.hlines(places, table["25%"], table["75%"], color=canvas.BLUE, linewidth=5, label="middle half")
    panel.plot(table["median"], places, linestyle="", **canvas.ASSUMED)
    panel.axvline(decision.delta, color=canvas.VERMILION, label="the decision changes")
    canvas.label_rows(panel, labels, len(table))
    panel.set_xlabel(f"The {decision.contrast.noun}")
    if first.study.binary_outcome and first.study.scale == "difference":  # as the verdict gives it
        panel.xaxis.set_major_formatter(lambda value, _: f"{100 * value:.4g}")
        panel.set_xlabel("The difference in risk, in percentage points")
    canvas.legend(panel)
    return panel


def strength(study: Study, *, delta: float | None = None, ax: Axes | None = None) -> Axes:
    """Draw p_wrong against the strength of a hidden confounder, in multiples of the strongest measured covariate.

    One line is for a confounder of just that strength that works against the decision. The other is for
    `priors.Benchmark` with that `strength`, whose confounder may be weaker or push the other way.

    Examples
    --------
    >>> bs.plots.data(bs.plots.strength(study))["against"].is_monotonic_increasing
    True
    """
    constant, uncertainty = Constant.of(study, delta), study.require_uncertainty()
    problem, block, omitted = constant.problem, constant.block, Benchmark().fitted(study).omitted
    assert omitted is not None
    direction = block.strength(omitted.point(block))
    direction = direction * -np.sign(problem.slope @ direction)
    tipping = abs(constant.tipping(direction, capped=True))
    times = np.linspace(0, np.clip(np.nan_to_num(1.6 * tipping, nan=10), 2, 1000), 33)
    spread = problem.spread(
        np.minimum(constant.along(direction, times), block.upper), uncertainty.noise(problem.cells)
    )
    space: Any = block.space
    either = [adjust(study, space, Benchmark(max(each, 1e-9)), delta).p_wrong for each in times]
    against = spread.tail(study.contrast.link(problem.decision.delta), problem.decision.sign)
    table = pd.DataFrame({"against": against, "either_way": either}, pd.Index(times, name="strength"))
    (panel,) = canvas.panels(ax, table, (7.5, 4.2))
    panel.plot(times, against, color=canvas.VERMILION, label="just so strong, against the decision")
    panel.plot(times, either, color=canvas.BLUE, linestyle="--", label="about so strong, either way")
    panel.axvline(1, color=canvas.GREY, linestyle=":", label="as the verdict assumes")
    label = f"A hidden confounder's strength, as a multiple of {canvas.plain(omitted.name, 40, 1)}'s"
    panel.set(xlabel=label, ylabel="Chance that the decision is wrong", ylim=(-0.02, 1.02))
    canvas.legend(panel, 2)
    return panel


def overlap(study: Study, *, top: int = 12, ax: canvas.Panels | None = None) -> np.ndarray:
    """Draw the arms' balance before and after weighting by the propensity, and beside it their propensities.

    Parameters
    ----------
    top
        The most covariates or levels to draw, from the least balanced.
    ax
        Two axes.

    Examples
    --------
    >>> bs.plots.data(bs.plots.overlap(study)).index[0]
    'age'
    """
    rows = canvas.checked(study, Study, "Study.from_data").rows
    sample, table = rows.sample, _balance(study)
    table = table.loc[table.abs().max(axis=1).nlargest(whole("top", top, 1, 1000)).index]
    width, height = canvas.rows_size(table.index, 9)
    left, right = axes = canvas.panels(ax, table, (width, max(height, 3.5)), 2)
    left.plot(table["before"], np.arange(len(table)), linestyle="", label="as observed", **canvas.ASSUMED)
    left.plot(table["after"], np.arange(len(table)), "s", color=canvas.BLUE, markersize=5, label="weighted")
    left.axvspan(-canvas.BALANCED, canvas.BALANCED, color=canvas.GREEN, alpha=0.12, linewidth=0)
    canvas.label_rows(left, table.index, max(len(table), 1))
    left.set_xlabel("Treated less controls, in SDs")
    for arm, name in enumerate(ARMS):
        own = sample.treated == arm
        shares, edges = np.histogram(rows.fitted["propensity"][own], 40, (0, 1), weights=sample.weight[own])
        right.stairs(
            shares / shares.sum(),
            edges,
            fill=True,
            alpha=0.5,
            color=(canvas.GREY, canvas.BLUE)[arm],
            label=name,
        )
    right.set(xlabel="Chance of being treated", ylabel="Share of the arm")
    for panel in axes:
        canvas.legend(panel)
    return axes


def _balance(study: Study) -> pd.DataFrame:
    sample = study.rows.sample
    found: dict[str, np.ndarray] = {}
    stages = [sample.weight, sample.weight * inverse_weights(study.rows)]
    arms = np.array([weight * (sample.treated == arm) for weight in stages for arm in (0, 1)])
    arms /= arms.sum(axis=1, keepdims=True)
    for name, covariate in study.rows.fitted.covariates.items():
        columns = design_matrix([covariate])
        means = arms @ (columns := columns - columns.mean(axis=0))
        spread = np.sqrt((arms[:2] @ columns**2 - means[:2] ** 2).mean(axis=0).clip(1e-300))
        labels = [f"{name}={level}" for level in covariate.levels] or [name]
        found |= list(zip(labels, ((means[1::2] - means[::2]) / spread).T, strict=True))[len(labels) == 2 :]
    return pd.DataFrame(
        found.values(), pd.Index(list(found), name="covariate"), ["before", "after"], dtype=float
    )
