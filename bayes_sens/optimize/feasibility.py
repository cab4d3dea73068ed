"""What the constraints leave of a space: a point that meets them, and the coordinates that they pin."""

from typing import Any

import numpy as np
from scipy.optimize import linprog, minimize

from bayes_sens.core.problem import Problem
from bayes_sens.optimize.constraints import Constraint, unit_step

OFF_BOUND = 1e-15  # a KL's gradient is infinite at 0 and 1
PINNED = 1e-8  # in unit steps: a coordinate with less room than this has none
NO_POINT = "No point of the space meets the constraints, reversing or not. Loosen them."


def box(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds that solvers keep to. They meet where a coordinate is held."""
    inset = OFF_BOUND * (problem.is_probability & (problem.assumed < 1))  # a lone share must stay at 1
    lower, upper = np.where(problem.free, [problem.lower + inset, problem.upper - inset], problem.assumed)
    return lower, upper


def deepest_reversal(problem: Problem, rules: Constraint) -> np.ndarray | None:
    """Return a reversal of a linear problem that meets linear `rules`, or None: a linear programme decides."""
    origin, step = problem.assumed, unit_step(problem)
    rows, limits, bounds = _linearised(problem, rules, origin)
    unit = np.linalg.norm(problem.slope * step) or 1.0
    slope = problem.slope * step / unit
    # Deep enough is enough, and keeps the programme bounded.
    result = _programme(
        slope, np.vstack([rows, -slope]), np.r_[limits, 2 * abs(problem.excess) / unit + 1], bounds
    )
    if result.status == 2:  # the constraints may also force the point deeper than that
        result = _programme(0 * slope, rows, limits, bounds)
    if result.status == 2:
        raise ValueError(NO_POINT)
    point = (origin + step * result.x).clip(problem.lower, problem.upper)
    return point if problem.reverses(point) else None


def pinned(problem: Problem, rules: Constraint, point: np.ndarray) -> np.ndarray:
    """Return -1 or 1 for the coordinates that `rules` hold at their lower or upper bound near `point`, else 0."""
    step = unit_step(problem)
    side = 1.0 * (problem.upper - point < PINNED * step) - (point - problem.lower < PINNED * step)
    if not side.any():
        return side
    rows, limits, bounds = _linearised(problem, rules, point)
    while side.any():  # release those that can move inwards, until none can
        result = _programme(side, rows, np.maximum(limits, 0), bounds.clip(-1, 1))
        if not result.success:
            return 0 * side
        if not (moved := -side * result.x > PINNED).any():
            break
        side[moved] = 0
    return side


def restored(problem: Problem, rules: Constraint, start: np.ndarray) -> tuple[np.ndarray, bool]:
    """Minimise the largest violation from `start`. Return the point, and whether the search ran to its end.

    Each row gets the same slack, so this programme is feasible and has no equalities that could be redundant.
    """
    free, (lower, upper) = problem.free, box(problem)
    origin, step = start.clip(lower, upper), unit_step(problem)[free]

    def point(x: np.ndarray) -> np.ndarray:
        a = origin.copy()
        a[free] += step * x[:-1]
        return a.clip(lower, upper)

    def jacobian(x: np.ndarray) -> np.ndarray:
        rows = _both_sides(rules, rules.jacobian(point(x))[:, free] * step)
        return np.column_stack([rows, np.ones(len(rows))])

    last = np.r_[0 * step, 1]
    result = minimize(
        lambda x: x[-1],
        last * rules.violation(origin),
        jac=lambda _: last,
        bounds=[*np.transpose([(lower - origin)[free] / step, (upper - origin)[free] / step]), (0, np.inf)],
        constraints={
            "type": "ineq",
            "fun": lambda x: _both_sides(rules, rules.value(point(x))) + x[-1],
            "jac": jacobian,
        },
        method="SLSQP",
        options={"ftol": 1e-13, "maxiter": 200},
    )
    return point(result.x), result.success


def _both_sides(rules: Constraint, rows: np.ndarray) -> np.ndarray:
    """Write each equality as two inequalities."""
    return np.concatenate([rows, -rows[rules.equality]])


def _linearised(problem: Problem, rules: Constraint, point: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return rows @ x <= limits and the bounds of x, for a move of x unit steps from `point`."""
    step = unit_step(problem)
    room = np.array([problem.lower, problem.upper]) - point
    bounds = np.divide(room, step, out=np.zeros_like(room), where=step > 0).T
    return -_both_sides(rules, rules.jacobian(point) * step), _both_sides(rules, rules.value(point)), bounds


def _programme(cost: np.ndarray, rows: np.ndarray, limits: np.ndarray, bounds: np.ndarray) -> Any:
    return linprog(cost, rows, limits, bounds=bounds, options={"primal_feasibility_tolerance": 1e-10})
