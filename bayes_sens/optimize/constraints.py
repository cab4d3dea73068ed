"""The constraints on a point besides its bounds: the space's own, the user's, and the reversal."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint
from scipy.sparse import issparse

from bayes_sens.core.problem import Problem

FEASIBLE = 1e-9


@dataclass(frozen=True, eq=False)
class Constraint:
    """Rows of value(a) = 0 or value(a) >= 0, each scaled so that a unit step changes it by about 1."""

    value: Callable[[np.ndarray], np.ndarray]
    jacobian: Callable[[np.ndarray], np.ndarray]
    equality: np.ndarray  # for each row
    linear: np.ndarray

    def violation(self, a: np.ndarray) -> float:
        value = self.value(a)
        return float(np.where(self.equality, np.abs(value), -value).max(initial=0))


def stacked(parts: Sequence[Constraint]) -> Constraint:
    return Constraint(
        lambda a: np.concatenate([part.value(a) for part in parts]),
        lambda a: np.vstack([part.jacobian(a) for part in parts]),
        np.concatenate([part.equality for part in parts]),
        np.concatenate([part.linear for part in parts]),
    )


def unit_step(problem: Problem) -> np.ndarray:
    """Return the move in each coordinate that costs about the same divergence: 0 where it is held."""
    return np.sqrt(problem.mobility(problem.assumed))


def space_constraints(problem: Problem) -> Constraint:
    """Return the rule that shares sum to one, which has no rows where there are no shares."""
    index = np.arange(len(problem.assumed))
    rows = [np.isin(index, own) for block, own in problem.split(index) if block.sums_to_one]
    matrix, every = np.array(rows, float).reshape(-1, len(index)), np.ones(len(rows), bool)
    return Constraint(lambda a: matrix @ a - 1, lambda _: matrix, every, every)


def reversal(problem: Problem, near: np.ndarray) -> Constraint:
    unit = np.sqrt(problem.margin_gradient(near) ** 2 @ problem.mobility(near)) or 1.0
    return Constraint(
        lambda a: np.array([-problem.margin(a) / unit]),
        lambda a: -problem.margin_gradient(a)[None] / unit,
        np.array([False]),
        np.array([problem.linear]),
    )


def user_constraints(problem: Problem, given: Any) -> list[Constraint]:
    """Read what `scipy.optimize.minimize` takes as constraints, and Bounds."""
    if given is None:
        return []
    several = isinstance(given, Iterable) and not isinstance(given, Mapping | str)
    return [_read(problem, item) for item in (given if several else [given])]


def _read(problem: Problem, item: Any) -> Constraint:
    size = len(problem.assumed)
    if isinstance(item, Bounds):
        if item.lb.size not in (1, size):
            raise ValueError(f"Bounds has {item.lb.size} entries, but the space has {size} coordinates.")
        item = LinearConstraint(np.eye(size), item.lb, item.ub)
    if isinstance(item, LinearConstraint):
        matrix = _dense(item.A)
        if matrix.shape[1] != size:
            raise ValueError(
                f"A constraint has {matrix.shape[1]} columns, but the space has {size} coordinates: one per "
                "stratum in the order of study.strata(by) or, for confounding, every r0 and then every r1."
            )
        return _rows(problem, item, matrix.__matmul__, lambda _: matrix)
    if isinstance(item, Mapping):
        item = _from_dict(item)
    if not isinstance(item, NonlinearConstraint):
        raise TypeError(
            f"A constraint is SciPy's LinearConstraint, NonlinearConstraint, Bounds or dict; got {item!r}."
        )

    def value(a: np.ndarray) -> np.ndarray:
        return np.array(item.fun(a.copy()), float).ravel()

    if callable(item.jac):
        return _rows(problem, item, value, lambda a: _dense(item.jac(a.copy())))
    return _rows(problem, item, value, lambda a: _differences(problem, value, a))


def _from_dict(item: Mapping[str, Any]) -> NonlinearConstraint:
    kind, fun, jac, args = item.get("type"), item.get("fun"), item.get("jac"), item.get("args", ())
    if not isinstance(kind, str) or kind.lower() not in ("eq", "ineq"):
        raise ValueError(
            f'A constraint\'s "type" is "eq" (fun is 0) or "ineq" (fun is 0 or more); got {kind!r}.'
        )
    if not callable(fun) or not (jac is None or callable(jac)):
        raise ValueError(
            f'A constraint needs a function as "fun", and a function or None as "jac"; got {item!r}.'
        )
    upper = 0 if kind.lower() == "eq" else np.inf
    return NonlinearConstraint(lambda a: fun(a, *args), 0, upper, jac and (lambda a: jac(a, *args)))


def _dense(matrix: Any) -> np.ndarray:
    return np.atleast_2d(np.asarray(matrix.toarray() if issparse(matrix) else matrix, float))


def _differences(problem: Problem, value: Callable[[np.ndarray], np.ndarray], a: np.ndarray) -> np.ndarray:
    """Return a Jacobian by central differences that stay inside the bounds."""
    step, index = 1e-6 * np.maximum(np.abs(a), 0.01 * unit_step(problem)), np.arange(len(a))
    low, high = np.maximum(a - step, (a + problem.lower) / 2), np.minimum(a + step, (a + problem.upper) / 2)
    rises = [value(np.where(index == i, high, a)) - value(np.where(index == i, low, a)) for i in index]
    return np.transpose(rises) / np.where(high > low, high - low, np.inf)


def _rows(problem: Problem, limits: Any, value: Any, jacobian: Any) -> Constraint:
    """Split lb <= value <= ub into scaled equalities and one-sided rows."""
    origin, step = problem.assumed, unit_step(problem)
    count, shape = len(value(origin)), jacobian(origin).shape
    if shape != (count, len(origin)) or {np.size(limits.lb), np.size(limits.ub)} - {1, count}:
        raise ValueError(
            f"A constraint gives {count} values, so it needs 1 or {count} of each limit and a Jacobian of shape "
            f"{count, len(origin)}; got {np.size(limits.lb)} and {np.size(limits.ub)} limits, and shape {shape}."
        )
    lower, upper = (np.resize(np.asarray(limit, float), count) for limit in (limits.lb, limits.ub))
    if not ((lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all():
        raise ValueError(
            f"No value lies between a constraint's limits, {lower} and {upper}. Use inf for no limit."
        )
    equal = lower == upper
    below, above = np.flatnonzero(np.isfinite(lower)), np.flatnonzero(np.isfinite(upper) & ~equal)
    rows, limit = np.r_[below, above], np.r_[lower[below], upper[above]]
    # The slope is taken around the assumed point, since it can be 0 there.
    probes = origin + 0.2 * step * np.random.default_rng(0).normal(size=(3, len(origin)))
    probes = probes.clip((origin + problem.lower) / 2, (origin + problem.upper) / 2)
    slope = np.median([np.linalg.norm(jacobian(probe) * step, axis=1) for probe in probes], axis=0)[rows]
    if np.isnan(value(origin)).any():
        raise ValueError("A constraint is NaN at the assumed point. It must be a number all over the space.")
    scale = np.repeat([1, -1], [len(below), len(above)]) / np.where(slope > 0, slope, 1)
    return Constraint(
        lambda a: scale * (value(a)[rows] - limit),
        lambda a: scale[:, None] * jacobian(a)[rows],
        equal[rows],
        np.full(len(rows), isinstance(limits, LinearConstraint)),
    )
