"""Confounding that is the same for everyone (Lu and Ding 2023)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayes_sens.core.blocks import Ratios, Shifts
from bayes_sens.core.checks import choice, finite, fraction
from bayes_sens.core.problem import Problem
from bayes_sens.spaces import Confounding, bind, undecided
from bayes_sens.study import Study

GRID_POINTS = 41
STRENGTHS = np.geomspace(1e-9, 1e3, 300)  # on the log scale for ratios, and else in standard deviations


@dataclass(frozen=True, eq=False)
class Constant:
    """Constant confounding of a study. Its points are (r0, r1), or (shift0, shift1)."""

    study: Study
    problem: Problem

    @classmethod
    def of(cls, study: Study, delta: float | None) -> "Constant":
        undecided(study)
        return cls(study, bind(study, Confounding.suited(study), delta))

    @property
    def block(self) -> Ratios | Shifts:
        return self.problem.blocks[0]  # type: ignore[return-value]

    def limits(self, points: np.ndarray, level: float) -> np.ndarray:
        """Return the lower confidence limit at each point, and then the upper."""
        if self.study.uncertainty is None:
            return np.full((2, len(points)), np.nan)
        spread = self.problem.spread(points, self.study.uncertainty.noise(self.problem.cells))
        return self.study.contrast.unlink(spread.limits(level))

    def along(self, direction: np.ndarray, times: Any) -> np.ndarray:
        """Return points at multiples of a direction, which is on the log scale for ratios."""
        move = np.multiply.outer(times, direction)
        return np.exp(move.clip(-30, 30)) if self.block.logarithmic else move

    def tipping(self, direction: np.ndarray, level: float | None = None, *, capped: bool = False) -> float:
        """Return the multiple of a direction, nearest to 0, at which the estimate or its limit reaches delta.

        If `capped`, a counterfactual risk stops at 1.
        """
        decision = self.problem.decision

        def margin(times: np.ndarray) -> np.ndarray:
            points = np.minimum(self.along(direction, times), self.block.upper if capped else np.inf)
            if level is None:
                return self.problem.margin(points)
            return decision.sign * (self.limits(points, level)[int(decision.sign < 0)] - decision.delta)

        if margin(np.zeros(1))[0] <= 0:
            return 0.0
        steps = STRENGTHS / (np.abs(direction).max() or 1)
        roots = [_first_root(margin, side * np.r_[0, steps]) for side in (1, -1)]
        return min(roots, key=lambda root: np.inf if np.isnan(root) else abs(root))


def _first_root(margin: Callable[[np.ndarray], np.ndarray], grid: np.ndarray) -> float:
    """Find where a margin that starts above 0 first reaches it, on ever finer grids."""
    for _ in range(4):
        if not (reached := (values := margin(grid)) <= 0).any():
            return np.nan
        pair = slice(reached.argmax() - 1, reached.argmax() + 1)
        ends = grid[pair]
        grid = np.linspace(ends[0], ends[1], 64)
    return float(np.interp(0, values[pair][::-1], ends[::-1]))


def eps_tipping_points(study: Study, *, delta: float | None = None, level: float = 0.95) -> pd.DataFrame:
    """Return the eps0, the eps1 and the common value of both that take the estimate to `delta`.

    `limit_eps0` and `limit_eps1` take the nearer confidence limit there, and are 1 if it is there already. A value
    is NaN where none does. `feasible` is False then, and where a counterfactual risk would pass 1.

    For an outcome that can be negative the columns are shifts, in residual standard deviations. "both equal" then
    means that the treated would have differed by as much either way, so that shift1 is -shift0.

    Examples
    --------
    >>> both = bs.eps_tipping_points(study).loc["both equal"]
    >>> bool(1 < both["limit_eps0"] < both["eps0"])
    True
    """
    constant, level = Constant.of(study, delta), fraction("level", level)
    block = constant.block
    rows = dict(
        zip(
            [*(f"{name} alone" for name in block.variables), "both equal"],
            [[1, 0], [0, 1], [1, -1]],
            strict=True,
        )
    )
    points = np.array(
        [
            [constant.along(direction, constant.tipping(direction, at)) for at in (None, level)]
            for direction in np.array(list(rows.values()), float)
        ]
    )
    points = np.where(np.isnan(points) & (np.array(list(rows.values()))[:, None] == 0), block.assumed, points)
    table = pd.DataFrame(block.in_units(points[:, 0]), list(rows), block.variables)
    table["feasible"] = (points[:, 0] <= block.upper).all(axis=1)
    table[[f"limit_{name}" for name in block.variables]] = block.in_units(points[:, 1])
    return table


def eps_grid(
    study: Study,
    *,
    eps0: Sequence[float] | None = None,
    eps1: Sequence[float] | None = None,
    delta: float | None = None,
    value: Literal["estimate", "low", "high"] = "estimate",
    level: float = 0.95,
) -> pd.DataFrame:
    """Return the estimate at each eps0 (rows) and eps1 (columns) or, by `value`, a limit of its interval.

    The default axes are symmetric about no confounding, and wide enough to show where the estimate meets `delta`.
    For an outcome that can be negative they are shift0 and shift1, in residual standard deviations.

    Examples
    --------
    >>> grid = bs.eps_grid(study, eps0=[1, 1.5], eps1=[1], value="low")
    >>> bool(abs(grid.loc[1, 1] - study.interval()[0]) < 1e-9)
    True
    """
    choice("value", value, ("estimate", "low", "high"))
    axes = [eps0, eps1]
    if eps0 is None or eps1 is None:
        constant = Constant.of(study, delta)
        both = abs(constant.tipping(np.array([1.0, -1.0])))
        reach = np.clip(2.5 * both, 0.1, 3) if np.isfinite(both) else 1.0
        default = constant.along(np.array(1.0), np.linspace(-reach, reach, GRID_POINTS)).tolist()
        axes = [default if axis is None else axis for axis in axes]
    else:
        decision = undecided(study)
        constant = Constant(study, Confounding.suited(study).bind(study, decision))
    block = constant.block
    index, columns = (pd.Index(axis, name=name) for axis, name in zip(axes, block.variables, strict=True))
    for axis in (index, columns):
        if min(finite(f"Every {axis.name}", each) for each in axis) <= 0 and block.logarithmic:
            raise ValueError(f"Every {axis.name} must be above 0; got {axis.min()!r}.")
    points = block.in_units(
        np.stack(np.meshgrid(index, columns, indexing="ij"), axis=-1).reshape(-1, 2) * 1.0
    )
    if value == "estimate":
        values = constant.problem.tau(points)
    else:
        values = constant.limits(points, fraction("level", level))[int(value == "high")]
    return pd.DataFrame(values.reshape(len(index), -1), index, columns)
