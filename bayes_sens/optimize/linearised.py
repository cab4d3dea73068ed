"""A Joint of linear spaces: linearise its margin, solve that by the dual, and repeat, from all starts at once."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bayes_sens.core.layers import applied
from bayes_sens.core.problem import STEP, Problem
from bayes_sens.optimize import dual

ROUNDS = 40
SETTLED = 1e-7  # the last move, in units that cost a divergence of a half


def applies(problem: Problem) -> bool:
    return bool(problem.parts) and all(part.linear for part in problem.parts)


def optima(problem: Problem, starts: np.ndarray) -> np.ndarray:
    """Return where each start settles, which meets the first-order conditions; or NaN if it does not.

    The cheap gradients miss what one cell does to another, so exact ones have the last word.
    """
    ends = _settled(problem, starts, partial(_by_cell, problem))
    ends = np.where(np.isnan(ends), starts, ends)
    _, first, twin = np.unique(ends.round(5), axis=0, return_index=True, return_inverse=True)
    return _settled(problem, ends[first], partial(np.apply_along_axis, problem.margin_gradient, 1))[
        twin.ravel()
    ]


def _settled(
    problem: Problem, starts: np.ndarray, gradients: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    found, rows, points = np.full(starts.shape, np.nan), np.arange(len(starts)), starts
    curvature = np.divide(1, problem.mobility(problem.assumed), out=0 * starts[0], where=problem.free)
    multipliers = None

    def pushed(force: np.ndarray) -> np.ndarray:
        return np.hstack([dual.pushed(block, own) for block, own in problem.split(force)])

    for _ in range(ROUNDS):
        slope = gradients(points)
        excess = problem.margin(points) + ((problem.assumed - points) * slope).sum(axis=1)
        if multipliers is None:
            multipliers = abs(excess) / (slope**2 @ problem.mobility(problem.assumed) + 1e-300) + 1e-300
        moved, multipliers = dual.solve_rows(
            pushed, problem.assumed, slope, excess, multipliers, problem.decision.tolerance / 10
        )
        settled = ((moved - points) ** 2 @ curvature < SETTLED**2) & problem.reverses(moved)
        found[rows[settled]] = moved[settled]
        if not (going := ~settled & np.isfinite(multipliers)).any():
            break
        rows, points, multipliers = rows[going], moved[going], multipliers[going]
    return found


def _by_cell(problem: Problem, points: np.ndarray) -> np.ndarray:
    """A cell meets one coordinate of each part and arm, so one imaginary step serves all those coordinates."""
    places = [layer.start + own for layer in problem.layers for own in np.atleast_2d(layer.own)]
    steps = np.zeros((len(places), points.shape[1]), complex)
    np.put_along_axis(steps, np.array(places), STEP * 1j, axis=1)
    mean0, mean1 = applied(problem.layers, problem.cells.sums, points[:, None] + steps).means
    by_cell = np.imag(problem.decision.weights[0] * mean0 + problem.decision.weights[1] * mean1) / STEP
    return np.array([np.bincount(np.ravel(places), row.ravel(), points.shape[1]) for row in by_cell])
