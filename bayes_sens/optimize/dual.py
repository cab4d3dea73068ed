"""For a given multiplier the Lagrangian's minimiser is closed-form, which leaves one root to find."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bayes_sens.core.blocks import Block
from bayes_sens.core.problem import Problem
from bayes_sens.core.roots import falling_root
from bayes_sens.optimize.roots import falling_roots
from bayes_sens.optimize.solution import ConvergenceError, Solution


def solve(problem: Problem) -> Solution:
    (block,), assumed = problem.blocks, problem.assumed
    slope, multiplier = first_guess(problem)

    def margin(log_multiplier: float) -> float:
        return problem.excess + slope @ (block.pushed(assumed, math.exp(log_multiplier) * slope) - assumed)

    # Near the edge the optimum moves fast with the margin, so the tolerance follows the room that is left.
    enough = min(problem.decision.tolerance, 1e-12 * problem.excess, -1e-12 * problem.least_margin)
    multiplier = math.exp(falling_root(margin, math.log(multiplier), enough))
    if math.isnan(multiplier):
        raise ConvergenceError(
            "The dual found no reversal: delta is within rounding of the edge. Move delta."
        )
    point = block.pushed(assumed, multiplier * slope)
    gap = abs(multiplier * float(problem.margin(point)))  # between D and the Lagrangian
    return Solution(point, max(float(problem.divergence(point)), 0.0), gap, "dual")


def solve_rows(
    pushed: Callable[[np.ndarray], np.ndarray],
    assumed: np.ndarray,
    slope: np.ndarray,
    excess: np.ndarray,
    guess: np.ndarray,
    enough: Any,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the point and the multiplier of a linear problem in each row: NaN where none is found."""

    def margins(log_multipliers: np.ndarray) -> np.ndarray:
        return excess + ((pushed(np.exp(log_multipliers)[:, None] * slope) - assumed) * slope).sum(axis=1)

    multipliers = np.exp(falling_roots(margins, np.log(guess), enough))
    points = pushed(np.nan_to_num(multipliers)[:, None] * slope)
    return np.where(np.isnan(multipliers)[:, None], np.nan, points), multipliers


def pushed(block: Block, force: np.ndarray) -> np.ndarray:
    """Push a block by each row of forces. It has the coordinates of one row, or of them all end to end."""
    force = force - force.min(axis=1, keepdims=True) if block.sums_to_one else force
    points = block.pushed(block.assumed, force.reshape(-1, len(block.assumed))).reshape(force.shape)
    return points / points.sum(axis=1, keepdims=True) if block.sums_to_one else points


def first_guess(problem: Problem) -> tuple[np.ndarray, float]:
    """Return the margin's slope along the space, and the multiplier if D were quadratic and unbounded."""
    slope = problem.blocks[0].tangent(problem.slope)
    return slope, problem.excess / (slope**2 @ problem.mobility(problem.assumed))
