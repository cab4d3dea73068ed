"""The plane of two coordinates, with the draws and the line between the decisions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayes_sens.core.checks import listing
from bayes_sens.core.display import format_probability
from bayes_sens.core.problem import Problem
from bayes_sens.plots import canvas
from bayes_sens.plots.coordinates import blocks_of, coordinates_of, natural_units
from bayes_sens.sampling import BSV

MAX_SCATTERED = 1000  # draws of each kind
GRID = 100


def boundary(result: BSV, *, x: str | None = None, y: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw prior draws, the reversal boundary and the worst case in a plane (Dhawan et al. 2026, figure 1).

    In a space of more than two dimensions the draws are projected, and the boundary is the slice through
    the worst case. In a space of one, the second axis is tau.

    Parameters
    ----------
    x, y
        Coordinates, named as the rows of `shares`. By default, the two that move most in the worst case.

    Examples
    --------
    >>> result = bs.bsv(study, bs.Confounding(), draws=200)
    >>> bs.plots.boundary(result, x="eps0").get_ylabel()
    'eps1'
    """
    worst, drawn = canvas.checked(result, BSV, "bsv").worst, result._drawn
    problem, coordinates = worst.problem, coordinates_of(worst)
    dimensions = problem.free.sum() - sum(block.sums_to_one for block in problem.blocks)
    pair = _chosen(coordinates, problem.free, [x, y][: 1 + (dimensions > 1)])
    points = {
        name: draws.points.reshape(-1, len(coordinates))[:MAX_SCATTERED]
        for name, draws in (("prior", drawn.prior), ("reversals", drawn.posterior))
        if draws
    }
    points |= {"assumed": problem.assumed[None]} | (
        {"worst case": worst.point[None]} if worst.reachable else {}
    )
    names = list(coordinates.index[pair])
    frames = {
        kind: pd.DataFrame(natural_units(problem, a)[:, pair], columns=names).assign(tau=problem.tau(a))
        for kind, a in points.items()
    }
    (panel,) = canvas.panels(ax, pd.concat(frames, names=["kind", "draw"]), (6.5, 5.5))

    cloud: dict[str, Any] = {"markersize": 3, "alpha": 0.5, "markeredgewidth": 0, "marker": "o"}
    styles = {
        "prior": cloud | {"color": canvas.GREY, "alpha": 0.3, "zorder": 2.5},
        "reversals": cloud | {"color": canvas.BLUE, "marker": "s"},
        "assumed": canvas.ASSUMED | {"markersize": 9, "zorder": 4},
        "worst case": canvas.WORST | {"markersize": 8, "markeredgecolor": "white", "zorder": 4},
    }
    for kind, frame in frames.items():
        chance = f", P = {format_probability(result.log_p_reversal)}" if kind == "reversals" else ""
        panel.plot(frame.iloc[:, 0], frame.iloc[:, 1], linestyle="", label=kind + chance, **styles[kind])
    for axis, index in zip("xy", pair, strict=False):
        if blocks_of(problem)[index].logarithmic:
            _ratio_axis(panel, axis, [frame[coordinates.index[index]] for frame in frames.values()])
    nouns = np.concatenate([np.repeat(block.nouns, len(block.axis)) for block in problem.blocks])
    nouns = np.array([noun.removeprefix("the ").capitalize() for noun in nouns])
    labels = [canvas.plain(": ".join(filter(None, [nouns[i], coordinates.index[i]])), 60) for i in pair]
    panel.set(xlabel=labels[0], ylabel=[*labels, "tau"][1])
    if len(pair) == 1:
        panel.axhline(worst.delta, color="black", label="boundary")
    elif worst.reachable:
        _Slice(problem, worst.point, pair).draw(panel, "boundary (a slice)" if dimensions > 2 else "boundary")
    canvas.legend(panel)
    return panel


def _chosen(coordinates: pd.DataFrame, free: np.ndarray, names: list[str | None]) -> list[int]:
    known = list(coordinates.index)
    given = [name for name in names if name is not None]
    if not set(given) <= set(known) or len(set(given)) < len(given):
        raise ValueError(f"x and y must be two of {listing(known, 12)}; got {listing(given)}.")
    order = np.lexsort([-coordinates["cost"], ~free])
    spare = (int(index) for index in order if known[index] not in given)
    return [next(spare) if name is None else known.index(name) for name in names]


def _ratio_axis(ax: Axes, axis: str, groups: list[pd.Series]) -> None:
    """eps1 = 1 / r1 has a long tail, so leave each cloud's outer draws out of view."""
    ends = np.concatenate([np.quantile(group, [0.01, 0.99], method="nearest") for group in groups])
    ends = ends[np.isfinite(ends) & (ends > 0)]
    pad = (ends.max() / ends.min()) ** 0.05 * 1.01
    ax.set(**{f"{axis}scale": "log", f"{axis}lim": (ends.min() / pad, ends.max() * pad)})
    canvas.plain_log_ticks(getattr(ax, f"{axis}axis"))


@dataclass(frozen=True)
class _Slice:
    """The plane through a point in which two coordinates move. The other shares keep their proportions."""

    problem: Problem
    point: np.ndarray
    pair: list[int]

    def draw(self, ax: Axes, label: str) -> None:
        limits = ax.get_xlim(), ax.get_ylim()
        xs, ys = (
            (np.geomspace if scale == "log" else np.linspace)(low, high, GRID)
            for scale, (low, high) in zip((ax.get_xscale(), ax.get_yscale()), limits, strict=True)
        )
        margin = np.ma.masked_invalid([self.margins(xs, y) for y in ys])
        if (margin < 0).any() and (margin > 0).any():
            ax.contour(xs, ys, margin, [0], colors="black", linewidths=1.2, zorder=3)
            ax.plot([], [], color="black", linewidth=1.2, label=label)
        ax.set(xlim=limits[0], ylim=limits[1])

    def margins(self, xs: np.ndarray, y: float) -> np.ndarray:
        problem = self.problem
        points = np.tile(natural_units(problem, self.point), (len(xs), 1))
        points[:, self.pair[0]], points[:, self.pair[1]] = xs, y
        points, shares = (
            np.hstack([block.from_units(values) for block, values in problem.split(points)]),
            np.array([block.sums_to_one for block in blocks_of(problem)]),
        )
        rest = shares & ~np.isin(np.arange(len(shares)), self.pair)
        if rest.any():
            mix = self.point[rest] if self.point[rest].any() else problem.assumed[rest]
            points[:, rest] = np.outer(1 - points[:, shares & ~rest].sum(axis=1), mix / mix.sum())
        inside = ((points >= problem.lower) & (points <= problem.upper)).all(axis=1)
        return np.where(inside, problem.margin(np.where(inside[:, None], points, self.point)), np.nan)
