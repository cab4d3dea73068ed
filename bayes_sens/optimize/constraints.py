"""The constraints on a point besides its bounds: the space's own, and the user's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import orth
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint, approx_fprime, linprog
from scipy.sparse import issparse

from bayes_sens.core.problem import Problem

SLACK = 1e-11


@dataclass(frozen=True, eq=False)
class Constraint:
    """value(a) = 0, or value(a) >= 0."""

    equality: bool
    value: Callable[[np.ndarray], np.ndarray]
    jacobian: Callable[[np.ndarray], np.ndarray]
    linear: bool

    def violation(self, a: np.ndarray) -> float:
        value = self.value(a)
        return float((np.abs(value) if self.equality else -value).max(initial=0))


def space_constraints(problem: Problem) -> list[Constraint]:
    """Return the rule that shares sum to one, where there are shares."""
    index = np.arange(len(problem.assumed))
    rows = [np.isin(index, own) for block, own in problem.split(index) if block.kind == "shares"]
    matrix = np.array(rows, float)
    return [Constraint(True, lambda a: matrix @ a - 1, lambda _: matrix, linear=True)] if rows else []


def user_constraints(problem: Problem, given: Any) -> list[Constraint]:
    """Split SciPy's constraint objects into equalities and inequalities."""
    size, found = len(problem.assumed), []
    for item in given if isinstance(given, Sequence) else [given]:
        if isinstance(item, Bounds):
            if item.lb.size not in (1, size):
                raise ValueError(f"Bounds has {item.lb.size} entries, but the space has {size} coordinates.")
            item = LinearConstraint(np.eye(size), item.lb, item.ub)
        if isinstance(item, Mapping) and {"type", "fun"} <= set(item):
            item = _from_dict(item)
        if isinstance(item, LinearConstraint):
            matrix = item.A.toarray() if issparse(item.A) else item.A
            if matrix.shape[1] != size:
                raise ValueError(
                    f"A constraint has {matrix.shape[1]} columns, but the space has {size} coordinates: one per "
                    "stratum in the order of study.strata(by) or, for confounding, every r0 and then every r1."
                )
            found += _sides(problem, item, matrix.__matmul__, lambda _, matrix=matrix: matrix, linear=True)
        elif isinstance(item, NonlinearConstraint):
            jacobian = item.jac if callable(item.jac) else lambda a, fun=item.fun: approx_fprime(a, fun)
            found += _sides(problem, item, item.fun, jacobian, linear=False)
        else:
            raise TypeError(
                f"A constraint is SciPy's LinearConstraint, NonlinearConstraint or Bounds; got {item!r}."
            )
    return found


def _from_dict(item: Mapping[str, Any]) -> NonlinearConstraint:
    args, upper = item.get("args", ()), 0 if item["type"] == "eq" else np.inf
    jacobian = (lambda a: item["jac"](a, *args)) if "jac" in item else None
    return NonlinearConstraint(lambda a: item["fun"](a, *args), 0, upper, jacobian)


def _sides(problem: Problem, limits: Any, fun: Any, jacobian: Any, linear: bool) -> list[Constraint]:
    _, lower, upper = np.broadcast_arrays(np.atleast_1d(fun(problem.assumed)), limits.lb, limits.ub)
    equal = lower == upper

    def seen(a: np.ndarray) -> np.ndarray:  # so that "this share is 0" holds a hair inside the space
        return a + SLACK * problem.is_probability * (2 * a - 1) * linear

    def side(rows: np.ndarray, sign: float, limit: np.ndarray) -> Constraint:
        return Constraint(
            rows is equal,
            lambda a: sign * (np.atleast_1d(fun(seen(a)))[rows] - limit[rows]),
            lambda a: sign * np.atleast_2d(jacobian(a))[rows],
            linear,
        )

    sides = [
        (equal, 1, lower),
        (np.isfinite(lower) & ~equal, 1, lower),
        (np.isfinite(upper) & ~equal, -1, upper),
    ]
    return [side(*entry) for entry in sides if entry[0].any()]


def without_redundancy(problem: Problem, constraints: Sequence[Constraint]) -> list[Constraint]:
    """Reduce the linear equalities to full rank on the free coordinates, which SLSQP requires."""
    equalities, origin = [c for c in constraints if c.equality and c.linear], problem.assumed
    others = [c for c in constraints if c not in equalities]
    if not equalities:
        return others
    matrix = np.vstack([c.jacobian(origin) for c in equalities])
    basis = orth(matrix[:, problem.free], rcond=1e-10).T
    matrix, offset = basis @ matrix, basis @ np.concatenate([c.value(origin) for c in equalities])
    reduced = Constraint(True, lambda a: matrix @ (a - origin) + offset, lambda _: matrix, linear=True)
    return [reduced] * bool(len(basis)) + others


def deepest_reversal(problem: Problem, constraints: Sequence[Constraint]) -> np.ndarray | None:
    """Return a reversing point that meets the linear constraints, or None: a linear programme decides."""
    origin, unit = np.zeros(len(problem.assumed)), abs(problem.excess) + np.abs(problem.slope).max()
    rows = [(c.jacobian(origin), c.value(origin), c.equality) for c in constraints if c.linear]
    rows += [(-matrix, -constant, False) for matrix, constant, equality in rows if equality]
    # Deep enough is enough, and keeps the programme bounded.
    rows.append((problem.slope[None] / unit, np.array([problem.margin(origin) / unit + 2]), False))
    bounds = np.where(problem.free, [problem.lower, problem.upper], problem.assumed).T
    result = linprog(
        problem.slope / unit,
        -np.vstack([r[0] for r in rows]),
        np.concatenate([r[1] for r in rows]),
        bounds=bounds,
    )
    if result.status == 2:
        raise ValueError("No point of the space meets the constraints, reversing or not. Loosen them.")
    return result.x if problem.reverses(result.x) else None
