"""What every solver returns."""

from dataclasses import dataclass

import numpy as np

from bayes_sens.core.problem import Problem

MAX_GAP = 1e-8  # in divergence, relative to it where it is above 1


class ConvergenceError(RuntimeError):
    """A solver did not reach an answer that it can vouch for."""


@dataclass(frozen=True, eq=False)
class Solution:
    point: np.ndarray
    divergence: float
    gap: float  # how far the divergence can be above the least; NaN where nothing certifies it
    method: str

    @property
    def certified(self) -> bool:
        return self.gap <= MAX_GAP * max(1, self.divergence)


def solution(problem: Problem, point: np.ndarray, lower_bound: float, method: str) -> Solution:
    divergence = max(float(problem.divergence(point)), 0.0)
    return Solution(point, divergence, abs(divergence - lower_bound), method)


def lagrangian_bound(problem: Problem, force: np.ndarray, constant: float) -> float:
    """Return the least of D(a) + force . (a - assumed) + constant: by weak duality, a bound on the optimum."""
    point = problem.blocks[0].pushed(problem.assumed, force)
    return float(problem.divergence(point) + force @ (point - problem.assumed) + constant)
