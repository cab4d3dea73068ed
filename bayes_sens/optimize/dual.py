"""For a given multiplier the Lagrangian's minimiser is closed-form, which leaves one root to find."""

import numpy as np
from scipy.optimize import brentq

from bayes_sens._problem import Problem
from bayes_sens.optimize.solution import ConvergenceError, Solution, solution


def solve(problem: Problem) -> Solution:
    (block,), assumed = problem.blocks, problem.assumed
    slope, multiplier = first_guess(problem)

    def margin(multiplier: float) -> float:
        return problem.excess + slope @ (block.pushed(assumed, multiplier * slope) - assumed)

    low, high = 0.0, 1.5 * multiplier
    while margin(high) > 0:
        low, high = high, 4 * high
        if high > 1e100 * multiplier:
            raise ConvergenceError(
                "The dual found no reversal: delta is within rounding of the edge. Move delta."
            )
    multiplier = brentq(margin, low, high, xtol=1e-300, rtol=1e-14, maxiter=500)
    point = block.pushed(assumed, multiplier * slope)
    bound = problem.divergence(point) + multiplier * problem.margin(point)
    return solution(problem, point, float(bound), "dual")


def first_guess(problem: Problem) -> tuple[np.ndarray, float]:
    """Return the margin's slope along the space, and the multiplier if D were quadratic and unbounded."""
    slope = problem.slope
    if problem.blocks[0].kind == "shares":
        slope = slope - slope @ problem.assumed
    return slope, problem.excess / (slope**2 @ problem.mobility(problem.assumed))
