"""The worst case: the least divergent point that reverses the decision."""

from bayes_sens.optimize.dispatch import SOLVERS, Solver, solve, worst_case
from bayes_sens.optimize.result import WorstCase
from bayes_sens.optimize.solution import ConvergenceError

__all__ = ["SOLVERS", "ConvergenceError", "Solver", "WorstCase", "solve", "worst_case"]
