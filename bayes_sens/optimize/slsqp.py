"""The general solver: SciPy's SLSQP with exact gradients. It takes constraints, and any tau."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from bayes_sens.core.problem import Problem
from bayes_sens.optimize.constraints import Constraint, space_constraints, without_redundancy
from bayes_sens.optimize.solution import ConvergenceError, Solution, lagrangian_bound, solution

MAX_COORDINATES = 1_000
RESTARTS = 8
FEASIBLE = 1e-9
OFF_BOUND = 1e-15  # a KL's gradient is infinite at 0 and 1


def solve(problem: Problem, start: np.ndarray, extra: Sequence[Constraint] = ()) -> Solution:
    """Minimise the divergence from `start`, restarting with fresh scaling until the answer holds."""
    check_size(problem)
    convex = problem.linear and all(constraint.linear for constraint in extra)
    others = [*space_constraints(problem), *extra]
    independent = without_redundancy(problem, others)
    point, previous = start, np.inf
    for _ in range(RESTARTS):
        constraints = sorted(
            [*independent, _reversal(problem, point)], key=lambda c: not c.equality
        )  # SLSQP's order
        point, multipliers, message = _run(problem, point, constraints)
        bound = _bound(problem, constraints, multipliers) if convex else np.nan
        found = solution(problem, point, bound, "slsqp")
        feasible = problem.reverses(point) and all(c.violation(point) <= FEASIBLE for c in others)
        settled = abs(found.divergence - previous) <= 1e-11 * max(1, found.divergence)
        if feasible and (found.certified if convex else settled):
            return found
        previous = found.divergence
    advice = (
        "Check that the constraints leave a reversal."
        if extra
        else "Try coarser strata, a nearer delta or another method."
    )
    raise ConvergenceError(f"SLSQP did not converge on {problem.name} ({message}). {advice}")


def check_size(problem: Problem) -> None:
    if (size := len(problem.assumed)) > MAX_COORDINATES:
        raise ValueError(
            f"SLSQP takes at most {MAX_COORDINATES:,} coordinates, and {problem.name} has {size:,}. "
            'Use coarser strata or, for one linear space without constraints, method="dual".'
        )


def _reversal(problem: Problem, near: np.ndarray) -> Constraint:
    unit = np.sqrt(problem.margin_gradient(near) ** 2 @ problem.mobility(near)) or 1.0
    return Constraint(
        False,
        lambda a: np.array([-problem.margin(a) / unit]),
        lambda a: -problem.margin_gradient(a)[None] / unit,
        problem.linear,
    )


def _run(
    problem: Problem, start: np.ndarray, constraints: list[Constraint]
) -> tuple[np.ndarray, np.ndarray, str]:
    """Run SLSQP once, in units that make the divergence's Hessian the identity at the start."""
    free = problem.free
    inset = OFF_BOUND * (problem.is_probability & (problem.assumed < 1))  # a lone share must stay at 1
    lower, upper = (problem.lower + inset)[free], (problem.upper - inset)[free]
    floor = 1e-6 * problem.mobility(problem.assumed)
    unit, origin = np.sqrt(np.maximum(problem.mobility(start), floor))[free], start[free].clip(lower, upper)

    def point(x: np.ndarray) -> np.ndarray:
        a = problem.assumed.copy()
        a[free] = (origin + unit * x).clip(lower, upper)
        return a

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Values in x were outside bounds")
        result = minimize(
            lambda x: problem.divergence(point(x)),
            np.zeros(len(unit)),
            jac=lambda x: problem.divergence_gradient(point(x))[free] * unit,
            bounds=np.column_stack([lower - origin, upper - origin]) / unit[:, None],
            constraints=[
                {
                    "type": "eq" if c.equality else "ineq",
                    "fun": lambda x, c=c: c.value(point(x)),
                    "jac": lambda x, c=c: c.jacobian(point(x))[:, free] * unit,
                }
                for c in constraints
            ],
            method="SLSQP",
            options={"ftol": 1e-14, "maxiter": 200},
        )
    found = point(result.x)
    at_zero = (
        (problem.lower == 0) & ~problem.is_probability & (found < 1e-14)
    )  # or eps1 would be 1 / rounding
    return np.where(at_zero, 0, found), result.multipliers, result.message


def _bound(problem: Problem, constraints: list[Constraint], multipliers: np.ndarray) -> float:
    """Turn SLSQP's own multipliers into a lower bound on the divergence."""
    values = [constraint.value(problem.assumed) for constraint in constraints]
    signed = np.repeat([constraint.equality for constraint in constraints], [len(value) for value in values])
    multipliers = np.where(signed, multipliers, np.maximum(multipliers, 0))
    jacobian = np.vstack([constraint.jacobian(problem.assumed) for constraint in constraints])
    return lagrangian_bound(problem, -multipliers @ jacobian, -multipliers @ np.concatenate(values))
