"""`worst_case`, and the choice of a solver."""

from contextlib import suppress
from typing import Any, Literal, get_args

import numpy as np

from bayes_sens.core.checks import choice
from bayes_sens.core.compat import filters_kept
from bayes_sens.core.options import option
from bayes_sens.core.problem import Problem
from bayes_sens.optimize import dual, dual_ascent, multistart, slsqp
from bayes_sens.optimize.constraints import FEASIBLE, Constraint, space_constraints, stacked, user_constraints
from bayes_sens.optimize.feasibility import deepest_reversal
from bayes_sens.optimize.result import WorstCase
from bayes_sens.optimize.solution import ConvergenceError, Solution, solution
from bayes_sens.spaces import Space, bind
from bayes_sens.study import Study

Solver = Literal["auto", "slsqp", "dual", "dual-ascent"]
SOLVERS = get_args(Solver)
MAX_POLISHED = 64  # coordinates; beyond this SLSQP's cubic cost shows


def worst_case(
    study: Study, space: Space, *, delta: float | None = None, method: Solver = "auto", constraints: Any = ()
) -> WorstCase:
    """Find the smallest violation in `space` that takes the estimate to `delta` or past it.

    Its value is the supremum of exp(-D) over reversals (Dhawan et al. 2026, eq. 6).

    Parameters
    ----------
    delta
        The decision's threshold. By default no effect: 0, or 1 for a ratio.
    method
        "dual" is exact and fast for one linear space. "slsqp" solves any space, from a cold start.
        "dual-ascent" is the paper's algorithm. "auto" runs SLSQP from the dual's point, or the dual alone
        on a large space. For a Joint it repeats the dual on a linearised tau, with SLSQP where that does not settle.
    constraints
        SciPy's LinearConstraint, NonlinearConstraint, Bounds or dicts, on the flat coordinates: one per stratum,
        in the order of `study.strata(by)`; for confounding, every r0 = eps0 and then every r1 = 1 / eps1.
        If they leave no reversal, the result is not `reachable`. Where the space or a constraint is not linear,
        the answer is the best of several local searches, and its `gap` is NaN.

    Examples
    --------
    >>> study = bs.Study.from_estimates(bs.datasets.simulation_table(), covariates=["x1", "x2", "x3", "x4"])
    >>> bs.worst_case(study, bs.Confounding()).reachable
    True
    """
    choice("method", method, SOLVERS)
    return solve(bind(study, space, delta), method, constraints, polish=True)


@filters_kept("Values in x were outside bounds")  # by rounding, in SLSQP
def solve(
    problem: Problem, method: str = "auto", constraints: Any = (), *, polish: bool = False
) -> WorstCase:
    if not problem.linear or constraints:
        slsqp.check_size(problem)
    extra = user_constraints(problem, constraints)
    if method.startswith("dual") and (extra or not problem.linear):
        raise ValueError(
            f"{option('method', method)} takes one linear space and no constraints. Use {option('method', 'slsqp')}."
        )
    found = _solve(problem, method, extra, polish) if problem.reachable else None
    if found is None:
        proven = not problem.reachable or (problem.linear and all(c.linear.all() for c in extra))
        nowhere = np.full(len(problem.assumed), np.nan)
        gap, method = (0.0, "geometry") if proven else (np.nan, "slsqp")
        return WorstCase(np.inf, gap, method, nowhere, bool(extra), problem)
    found.point.flags.writeable = False
    return WorstCase(found.divergence, found.gap, found.method, found.point, bool(extra), problem)


def _solve(problem: Problem, method: str, extra: list[Constraint], polish: bool) -> Solution | None:
    # A bootstrap replicate can be reversed already.
    if not extra and problem.excess <= problem.decision.tolerance:
        return solution(problem, problem.assumed.copy(), 0.0, "geometry")
    if not extra and problem.nearest is not None:
        return solution(problem, problem.nearest.copy(), np.nan, "slsqp")
    if not problem.linear:
        return multistart.solve(problem, _optima_of_parts(problem), extra, method)
    if not all(constraint.linear.all() for constraint in extra):
        # The optimum under the linear constraints alone is the answer if it meets the others too.
        relaxed = _solve(problem, method, [c for c in extra if c.linear.all()], polish)
        if relaxed is None or stacked(extra).violation(relaxed.point) <= FEASIBLE:
            return relaxed
        return multistart.solve(problem, [relaxed.point], extra, method)
    if extra:
        deepest = deepest_reversal(problem, stacked([space_constraints(problem), *extra]))
        return None if deepest is None else slsqp.solve(problem, (problem.assumed + deepest) / 2, extra)
    if problem.on_edge:
        return solution(problem, problem.extreme.copy(), problem.divergence(problem.extreme), "geometry")
    if method == "slsqp":
        return slsqp.solve(problem, problem.assumed)
    found = dual_ascent.solve(problem) if method == "dual-ascent" else dual.solve(problem)
    if polish and method == "auto" and len(problem.assumed) <= MAX_POLISHED:
        with suppress(ConvergenceError):  # the dual's point stands on its own certificate
            return slsqp.solve(problem, found.point)
    return found


def _optima_of_parts(problem: Problem) -> list[np.ndarray]:
    return [
        np.concatenate([solve(part).point if part is alone else part.assumed for part in problem.parts])
        for alone in problem.parts
        if alone.reachable
    ]
