"""The general solver: SciPy's SLSQP with exact gradients. It takes constraints, and any tau."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import qr
from scipy.optimize import minimize, nnls

from bayes_sens.core.options import option
from bayes_sens.core.problem import Problem
from bayes_sens.optimize.constraints import (
    FEASIBLE,
    Constraint,
    reversal,
    space_constraints,
    stacked,
    unit_step,
)
from bayes_sens.optimize.feasibility import box, pinned, restored
from bayes_sens.optimize.solution import ConvergenceError, Solution, lagrangian_bound, solution

MAX_COORDINATES = 1_000
RESTARTS = 8
DEPENDENT = 1e-6  # a row this near to the span of others adds nothing to them
ACTIVE = 1e-6  # a row or bound this near to its limit may bear a force
STATIONARY = 1e-5  # the force that may be left over; the divergence still to gain is about half its square


def solve(problem: Problem, start: np.ndarray, extra: Sequence[Constraint] = ()) -> Solution:
    """Minimise the divergence from `start`, restarting with fresh scaling until the answer holds.

    SLSQP's own verdict is not used. A convex problem needs a closed duality gap, and any other a point that
    meets the first-order conditions.
    """
    check_size(problem)
    others = stacked([space_constraints(problem), *extra])
    convex = problem.linear and others.linear.all()
    point, pins, kinked = start, np.zeros(len(start)), np.zeros(len(start), bool)
    for _ in range(RESTARTS):
        rules = stacked([others, reversal(problem, point)])
        if extra:  # redundancy shows only where the constraints hold
            point = restored(problem, rules, point)[0] if rules.violation(point) > FEASIBLE else point
            pins = pinned(problem, rules, point)
        point, multipliers, message = _run(problem, point, rules, pins, kinked)
        bound = _bound(problem, rules, multipliers, pins) if convex else np.nan
        found = solution(problem, point, bound, "slsqp")
        feasible = problem.reverses(point) and others.violation(point) <= FEASIBLE
        if feasible and (found.certified if convex else _stationary(problem, others, point)):
            return found
        # SLSQP stalls at a kink, so every other run holds the coordinates that sit at one.
        kinked = np.asarray(_one_sided(problem, rules, point)[1].any(axis=0) & (not kinked.any()))
    advice = (
        "Write each constraint as a smooth function whose gradient is not 0 where it binds, or as a LinearConstraint."
        if extra
        else "Try coarser strata, a nearer delta or another method."
    )
    raise ConvergenceError(f"SLSQP did not converge on {problem.name} (it ended with: {message}). {advice}")


def check_size(problem: Problem) -> None:
    if (size := len(problem.assumed)) > MAX_COORDINATES:
        raise ValueError(
            f"SLSQP takes at most {MAX_COORDINATES:,} coordinates, and {problem.name} has {size:,}. "
            f"Use coarser strata or, for one linear space without constraints, {option('method', 'dual')}."
        )


def _run(
    problem: Problem, start: np.ndarray, rules: Constraint, pins: np.ndarray, held: np.ndarray
) -> tuple[np.ndarray, np.ndarray, str]:
    """Run SLSQP once, in units that make the divergence's Hessian the identity at the start."""
    free, (lower, upper) = problem.free & (pins == 0) & ~held, box(problem)
    origin = np.select([pins < 0, pins > 0], [lower, upper], start.clip(lower, upper))
    unit = np.maximum(np.sqrt(problem.mobility(origin)), 1e-3 * unit_step(problem))[free]
    multipliers = np.zeros(len(rules.equality))
    if not free.any():
        return origin, multipliers, "every coordinate is pinned"

    def point(x: np.ndarray) -> np.ndarray:
        a = origin.copy()
        a[free] += unit * x
        return a.clip(lower, upper)

    kept = _independent(rules, (rules.jacobian(origin) * unit_step(problem))[:, free], rules.value(origin))
    result = minimize(
        lambda x: problem.divergence(point(x)),
        np.zeros(len(unit)),
        jac=lambda x: problem.divergence_gradient(point(x))[free] * unit,
        bounds=np.column_stack([lower - origin, upper - origin])[free] / unit[:, None],
        constraints=[
            {
                "type": kind,
                "fun": lambda x, rows=rows: rules.value(point(x))[rows],
                "jac": lambda x, rows=rows: rules.jacobian(point(x))[rows][:, free] * unit,
            }
            for kind, rows in zip(("eq", "ineq"), kept, strict=True)
            if len(rows)
        ],
        method="SLSQP",
        options={"ftol": 1e-14, "maxiter": 200},
    )
    found, rows = point(result.x), np.concatenate(kept)
    multipliers[rows] = result.multipliers[: len(rows)]
    at_zero = (problem.lower == 0) & ~problem.is_probability & (found < 1e-14)  # or eps1 is 1 / rounding
    return np.where(at_zero, 0, found), multipliers, result.message


def _independent(rules: Constraint, jacobian: np.ndarray, value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return equalities of full rank, which SLSQP requires, and the inequalities that they do not settle."""
    weighted = jacobian * np.where(rules.linear, 1e3, 1)[:, None]  # exact rows go first
    equal = np.flatnonzero(rules.equality)
    basis, triangle, order = qr(weighted[equal].T, mode="economic", pivoting=True, check_finite=False)
    rank = int((np.abs(triangle.diagonal()) > DEPENDENT).sum())
    beyond = np.linalg.norm(weighted - weighted @ basis[:, :rank] @ basis[:, :rank].T, axis=1)
    settled = (beyond <= DEPENDENT) & (np.abs(value) <= FEASIBLE)
    return equal[order[:rank]], np.flatnonzero(~rules.equality & ~settled)


def _one_sided(problem: Problem, rules: Constraint, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Jacobian in local units and, where a binding row has a kink as abs does, the jump across it.

    A joint tau has such a kink at the assumed value of each risk and ratio.
    """
    unit = np.sqrt(problem.mobility(point))
    step = 1e-5 * np.minimum(unit, np.minimum(point - problem.lower, problem.upper - point))
    left, right = (rules.jacobian(point + sign * step) * unit for sign in (-1, 1))
    kink = np.abs(right - left) > 1e-5 + 1e-3 * np.abs(left)
    kink &= (~rules.equality & (rules.value(point) <= ACTIVE))[:, None]
    return np.where(kink, left, rules.jacobian(point) * unit), kink * (right - left)


def _stationary(problem: Problem, others: Constraint, point: np.ndarray) -> bool:
    """Whether forces from the rows and bounds that bind can cancel the divergence's gradient (KKT)."""
    rules, unit = stacked([others, reversal(problem, point)]), np.sqrt(problem.mobility(point))
    (jacobian, jump), value, axes = _one_sided(problem, rules, point), rules.value(point), np.eye(len(point))
    equal, unequal = _independent(rules, rules.jacobian(point) * unit_step(problem), value)
    at_lower, at_upper = point - problem.lower <= ACTIVE * unit, problem.upper - point <= ACTIVE * unit
    binding = unequal[value[unequal] <= ACTIVE]
    forces = np.vstack(
        [jacobian[binding], jacobian[equal], -jacobian[equal], axes[at_lower], -axes[at_upper], 0 * unit]
    )
    gradient = problem.divergence_gradient(point) * unit
    if not np.isfinite(forces).all():
        return False
    if (jump := jump[binding]).any():  # each may add up to its whole size, times the force of its row
        rows, columns = np.nonzero(jump)
        jumps = jump[rows, columns, None] * axes[columns]
        sizes = nnls(np.vstack([forces, jumps]).T, gradient)[0]
        gradient = gradient - np.minimum(sizes[len(forces) :], sizes[rows]) @ jumps
    return nnls(forces.T, gradient)[1] <= STATIONARY * max(1.0, float(np.linalg.norm(gradient)))


def _bound(problem: Problem, rules: Constraint, multipliers: np.ndarray, pins: np.ndarray) -> float:
    """Turn SLSQP's own multipliers into a lower bound on the divergence."""
    origin, multipliers = problem.assumed, np.where(rules.equality, multipliers, np.maximum(multipliers, 0))
    force = -multipliers @ rules.jacobian(origin)
    # A pin is one more equality, with a multiplier large enough to hold its coordinate at the bound.
    distance = np.select([pins < 0, pins > 0], [problem.lower - origin, problem.upper - origin])
    hold = -pins * (2 * np.abs(force).max() + problem.blocks[0].weight * (100 + np.abs(distance)))
    return lagrangian_bound(problem, force + hold, -multipliers @ rules.value(origin) - hold @ distance)
