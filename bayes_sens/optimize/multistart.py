"""Where tau or a constraint is not linear there can be several local optima, so SLSQP starts from several points."""

from collections.abc import Sequence

import numpy as np

from bayes_sens.core.problem import Problem
from bayes_sens.optimize import linearised, slsqp
from bayes_sens.optimize.constraints import (
    FEASIBLE,
    Constraint,
    reversal,
    space_constraints,
    stacked,
    unit_step,
)
from bayes_sens.optimize.feasibility import NO_POINT, restored
from bayes_sens.optimize.solution import ConvergenceError, Solution, solution

STARTS = 6
SCATTERED = 8  # further starts under constraints, and three times as many before giving up
MAX_SCATTERED = 64  # coordinates; a larger space gets one such start


def solve(
    problem: Problem, known: Sequence[np.ndarray], extra: Sequence[Constraint], method: str
) -> Solution | None:
    """Return the best local optimum, or None if no reversal meets `extra`. `known` are starts as well."""
    starts = [problem.assumed, *known, *([] if problem.linear else _nearest_reversals(problem))]
    if extra and not (starts := _allowed_reversals(problem, starts, extra)):
        return None
    found, failure = [], None
    if method == "auto" and not extra and linearised.applies(problem):
        ends = linearised.optima(problem, np.array(starts))
        found = [solution(problem, end, np.nan, "linearised") for end in ends if np.isfinite(end).all()]
        starts = [start for start, end in zip(starts, ends, strict=True) if np.isnan(end).any()]
    for start in starts:
        try:
            found.append(slsqp.solve(problem, start, extra))
        except ConvergenceError as error:
            failure = error
    if failure and not found:
        raise failure
    if any(refused := [problem.refuses(each.point) for each in found]):
        found = [each for each, out in zip(found, refused, strict=True) if not out]
        found += [] if extra else [solution(problem, point, np.nan, "slsqp") for point in known]
    return min(found, key=lambda each: each.divergence, default=None)


def _allowed_reversals(
    problem: Problem, starts: list[np.ndarray], extra: Sequence[Constraint]
) -> list[np.ndarray]:
    """Move each start, and some scattered ones, to a reversal that meets the constraints, where that can be done."""
    others, rng = stacked([space_constraints(problem), *extra]), np.random.default_rng(0)
    rules = stacked([others, reversal(problem, problem.assumed)])
    count = SCATTERED if len(problem.assumed) <= MAX_SCATTERED else 1
    ends = []
    for _ in range(3):
        starts = [*starts, *(_scattered(problem, rng) for _ in range(count))]
        ends += [restored(problem, rules, start) for start in starts]
        if allowed := [point for point, _ in ends if rules.violation(point) <= FEASIBLE]:
            return allowed
        starts = []
    least = min(rules.violation(point) for point, _ in ends)
    if not any(finished and rules.violation(point) <= least + 1e-6 for point, finished in ends):
        raise ConvergenceError(
            f"SLSQP could not tell whether the constraints leave a reversal in {problem.name}. Write each as a "
            "smooth function, or as a LinearConstraint."
        )
    if not any(others.violation(restored(problem, others, point)[0]) <= FEASIBLE for point, _ in ends):
        raise ValueError(NO_POINT)
    return []


def _scattered(problem: Problem, rng: np.random.Generator) -> np.ndarray:
    force = rng.normal(size=len(problem.assumed)) / np.where(problem.free, unit_step(problem), np.inf)
    pushed = np.concatenate([block.pushed(block.assumed, own) for block, own in problem.split(force)])
    return 0.9 * pushed + 0.1 * problem.assumed


def _nearest_reversals(problem: Problem) -> np.ndarray:
    """Walk towards the extreme point, and along each of its coordinates, until the decision reverses."""
    assumed = problem.assumed
    far = 1e6 * np.sqrt(problem.mobility(assumed))
    step = np.where(np.isfinite(problem.extreme), problem.extreme - assumed, np.sign(problem.extreme) * far)
    steps = [step]
    for block in problem.blocks:  # shares can be linear and still multiply the other parts, so those move too
        others = assumed + step if block.space.linear else assumed
        steps += [problem.with_part(others, block, corner) - assumed for corner in block.corners()]
    directions = np.array(steps)
    directions = directions[problem.reverses(assumed + directions)]
    near, beyond = np.zeros((len(directions), 1)), np.ones((len(directions), 1))
    for _ in range(50):
        middle = (near + beyond) / 2
        reverses = problem.reverses(assumed + middle * directions)[:, None]
        near, beyond = np.where(reverses, near, middle), np.where(reverses, middle, beyond)
    points = (assumed + beyond * directions).clip(problem.lower, problem.upper)
    return points[np.argsort(problem.divergence(points))[:STARTS]]
