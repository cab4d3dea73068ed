"""Plots of one result: its worst case, and its draws from the prior."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayes_sens.core.checks import fraction, whole
from bayes_sens.core.display import format_probability
from bayes_sens.core.strata import THIN_ARM
from bayes_sens.optimize import WorstCase
from bayes_sens.plots import canvas
from bayes_sens.plots.coordinates import coordinates_of, natural_units
from bayes_sens.sampling import BSV


def shares(result: BSV | WorstCase, *, top: int = 30, level: float = 0.9, ax: Axes | None = None) -> Axes:
    """Draw each stratum's assumed, worst-case and typical reversing value (Dhawan et al. 2026, figure 2).

    The values are shares for a covariate shift, and means, propensities or eps for the other spaces.
    A star marks a thin stratum.

    Parameters
    ----------
    result
        From `bsv`, or from `worst_case` to draw no typical reversal.
    top
        The most rows to draw; those that move most in the worst case are kept.
    level
        The share of reversing draws inside each line, around their median.

    Examples
    --------
    >>> result = bs.bsv(study, bs.Confounding(), draws=200)
    >>> list(bs.plots.data(bs.plots.shares(result)).index)
    ['eps0', 'eps1']
    """
    worst = (
        result.worst if isinstance(result, BSV) else canvas.checked(result, WorstCase, "bsv or worst_case")
    )
    problem, reach = worst.problem, fraction("level", level) / 2
    table = coordinates_of(worst)
    if isinstance(result, BSV) and (posterior := result._drawn.posterior):
        draws = natural_units(problem, np.concatenate(posterior.points))
        quantiles = np.quantile(draws, [0.5, 0.5 - reach, 0.5 + reach], axis=0, method="nearest")
        table[["typical", "low", "high"]] = quantiles.T
    kept = table[table["cost"].rank(method="first", ascending=False) <= whole("top", top, 1, 1000)]
    labels = kept.index + np.where(kept["thin"], canvas.STAR, "")
    (panel,) = canvas.panels(ax, kept.drop(columns="cost"), canvas.rows_size(labels))

    rows = np.arange(len(kept))
    panel.plot(kept["assumed"], rows, linestyle="", label="assumed", zorder=3, **canvas.ASSUMED)
    if worst.reachable:
        panel.plot(kept["worst"], rows - 0.15, linestyle="", label="worst case", markersize=5, **canvas.WORST)
    if "typical" in kept:
        panel.hlines(rows + 0.15, kept["low"], kept["high"], color=canvas.BLUE, alpha=0.6)
        panel.plot(
            kept["typical"], rows + 0.15, "s", color=canvas.BLUE, ms=5, label=f"{level:.0%} of reversals"
        )
    canvas.label_rows(panel, labels, len(kept))
    if all(block.logarithmic for block in problem.blocks):
        panel.set_xscale("log")
        canvas.plain_log_ticks(panel.xaxis)
    said = {
        "No reversal is reachable": not worst.reachable,
        f"{len(kept)} of {len(table):,} rows": len(kept) < len(table),
        f"* Under {THIN_ARM} people in an arm": kept["thin"].any(),
    }
    notes, (first, *others) = [note for note, holds in said.items() if holds], problem.blocks
    noun = (
        "value" if others else first.noun.removeprefix("the ") + (f", in{first.unit}" if first.unit else "")
    )
    panel.set_xlabel(f"{canvas.plain(noun[0].upper() + noun[1:], 60)}\n{'. '.join(notes)}".strip())
    canvas.legend(panel)
    return panel


def tau(result: BSV, *, bins: int = 60, ax: Axes | None = None) -> Axes:
    """Draw the effect under the prior, with the estimate, delta and the reversing part marked.

    Examples
    --------
    >>> result = bs.bsv(study, bs.Confounding(), draws=200)
    >>> len(bs.plots.tau(result).get_legend().texts)
    3
    """
    problem, prior = canvas.checked(result, BSV, "bsv").worst.problem, result._drawn.prior
    if prior is None:
        raise ValueError('This result holds no draws of its prior. Compute it with method="auto".')
    values, decision = problem.tau(np.concatenate(prior.points)), problem.decision
    ends = [*np.quantile(values, [0.002, 0.998]), decision.estimate, decision.delta]
    width = np.ptp(ends) / whole("bins", bins, 2, 10_000)
    steps = (np.array(ends) - decision.delta) / width
    edges = decision.delta + width * np.arange(
        np.floor(steps.min()), np.ceil(steps.max()) + 1
    )  # one at delta
    table = pd.DataFrame({"low": edges[:-1], "high": edges[1:]})
    table["share"] = np.histogram(values, edges)[0] / len(values)
    table["reverses"] = decision.sign * (table["low"] + width / 2 - decision.delta) < 0
    (panel,) = canvas.panels(ax, table, (6.5, 3.8))

    label = f"reversal, P = {format_probability(result.log_p_reversal)}"
    panel.stairs(table["share"] * ~table["reverses"], edges, fill=True, color=canvas.PALE)
    panel.stairs(table["share"] * table["reverses"], edges, fill=True, color=canvas.BLUE, label=label)
    panel.axvline(decision.delta, color=canvas.VERMILION, label="delta")
    panel.axvline(decision.estimate, color="black", linestyle="--", label="estimate")
    panel.set(xlabel=f"The {decision.contrast.noun}, tau, under the prior", ylabel="Share of draws")
    canvas.legend(panel)
    return panel
