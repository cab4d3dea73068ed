"""Where tau is not linear there can be several local optima, so SLSQP starts from several reversals."""

from collections.abc import Sequence

import numpy as np

from bayes_sens.core.problem import Problem
from bayes_sens.optimize import slsqp
from bayes_sens.optimize.constraints import Constraint
from bayes_sens.optimize.solution import ConvergenceError, Solution

STARTS = 6


def solve(problem: Problem, known: Sequence[np.ndarray], extra: Sequence[Constraint]) -> Solution:
    """Return the best local optimum. `known` are reversals to start from as well."""
    found, failure = [], None
    for start in [problem.assumed, *known, *_nearest_reversals(problem)]:
        try:
            found.append(slsqp.solve(problem, start, extra))
        except ConvergenceError as error:
            failure = error
    if failure and not found:
        raise failure
    return min(found, key=lambda solution: solution.divergence)


def _nearest_reversals(problem: Problem) -> np.ndarray:
    """Walk towards the extreme point, and along each of its coordinates, until the decision reverses."""
    assumed = problem.assumed
    far = 1e6 * np.sqrt(problem.mobility(assumed))
    step = np.where(np.isfinite(problem.extreme), problem.extreme - assumed, np.sign(problem.extreme) * far)
    steps = [step]
    index = np.arange(len(assumed))
    for part, (block, own) in zip(problem.parts or [problem], problem.split(index), strict=True):
        if not part.linear:  # one stratum's propensity alone can carry a reversal, at either pole
            steps += [(index == i) * (pole - assumed) for i in own for pole in (1e-15, 1 - 1e-15)]
        elif block.kind == "shares":
            steps += [np.where(np.isin(index, own), (index == i) - assumed, step) for i in own]
    directions = np.array(steps)
    directions = directions[problem.reverses(assumed + directions)]
    near, beyond = np.zeros((len(directions), 1)), np.ones((len(directions), 1))
    for _ in range(50):
        middle = (near + beyond) / 2
        reverses = problem.reverses(assumed + middle * directions)[:, None]
        near, beyond = np.where(reverses, near, middle), np.where(reverses, middle, beyond)
    points = (assumed + beyond * directions).clip(problem.lower, problem.upper)
    return points[np.argsort(problem.divergence(points))[:STARTS]]
