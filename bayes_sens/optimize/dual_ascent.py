"""Algorithm 1 of Dhawan et al. (2026): mirror descent on the point, gradient ascent on the multiplier."""

import numpy as np

from bayes_sens.core.options import option
from bayes_sens.core.problem import Problem
from bayes_sens.optimize.dual import first_guess
from bayes_sens.optimize.solution import ConvergenceError, Solution, lagrangian_bound, solution

ASCENT_STEPS = 2_000
DESCENT_STEPS = 18
DESCENT_RATE = 0.9  # each step leaves a tenth of the distance to the Lagrangian's minimiser


def solve(problem: Problem) -> Solution:
    (block,) = problem.blocks
    slope, guess = first_guess(problem)
    multiplier, rate, last_margin = 0.0, guess / problem.excess, problem.excess
    for _ in range(ASCENT_STEPS):
        point = problem.assumed
        for _ in range(DESCENT_STEPS):  # entropic for shares and risks, projected for the rest
            gradient = problem.divergence_gradient(point) + multiplier * slope
            point = block.pushed(point, DESCENT_RATE * gradient)
        margin = float(problem.margin(point))
        if abs(margin) <= problem.decision.tolerance:
            bound = lagrangian_bound(problem, multiplier * slope, multiplier * problem.excess)
            if (found := solution(problem, point, bound, "dual-ascent")).certified:
                return found
        # The paper leaves the rate open: grow it while the dual climbs, and cut it on an overshoot.
        rate *= 1.2 if np.sign(margin) == np.sign(last_margin) else 0.4
        multiplier, last_margin = max(multiplier + rate * margin, 0.0), margin
    raise ConvergenceError(
        f"Dual ascent did not converge in {ASCENT_STEPS:,} steps. Use {option('method', 'dual')}."
    )
