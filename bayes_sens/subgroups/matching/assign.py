"""Assign controls to treated units within one exact stratum, greedily or optimally.

Both arms come sorted by their score, the logit of the propensity. Each function returns, for every
control, the position of its treated unit, or -1.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

MAX_OPTIMAL_ENTRIES = 50_000_000


@dataclass(frozen=True)
class Arm:
    """Distances are Euclidean between `points`; the caliper applies to `score`."""

    score: np.ndarray
    points: np.ndarray


def greedy(treated: Arm, controls: Arm, ratio: int, width: float) -> np.ndarray:
    """In each of `ratio` rounds, the treated take the nearest free control, the highest score first."""
    on_score = np.array_equal(controls.points.ravel(), controls.score)
    take = _on_line(treated, controls, width) if on_score else _in_space(treated, controls, ratio, width)
    owner = [-1] * len(controls.score)
    seeking = list(reversed(range(len(treated.score))))
    for _ in range(min(ratio, len(owner))):
        taken = [(unit, control) for unit in seeking if (control := take(unit)) >= 0]
        for unit, control in taken:
            owner[control] = unit
        seeking = [unit for unit, _ in taken]
    return np.array(owner)


def optimal(treated: Arm, controls: Arm, ratio: int, width: float) -> np.ndarray:
    """Give a control to as many treated as possible, then a second, and so on, at the least total distance."""
    distance = cdist(treated.points, controls.points)
    allowed = np.abs(treated.score[:, None] - controls.score) <= width
    distance /= 2 * len(controls.score) * (distance.max() or 1.0)  # no total outweighs one more match
    # A row per treated unit and round. Earlier rounds earn more, and a pair outside the caliper earns nothing.
    cost = distance - np.arange(ratio, 0, -1)[:, None, None]
    cost *= allowed
    rows, columns = linear_sum_assignment(cost.reshape(-1, len(controls.score)))
    units = rows % len(treated.score)
    owner = np.full(len(controls.score), -1)
    owner[columns] = np.where(allowed[units, columns], units, -1)
    return owner


def _on_line(treated: Arm, controls: Arm, width: float) -> Callable[[int], int]:
    """Find free neighbours in sorted scores. A used control points on to the next, as in union-find."""
    line = [-np.inf, *controls.score.tolist(), np.inf]
    scores, places = treated.score.tolist(), np.searchsorted(controls.score, treated.score).tolist()
    down = list(range(len(line)))
    up, width = down.copy(), min(width, 1e300)

    def take(unit: int) -> int:
        score, below = scores[unit], places[unit]
        above = below + 1
        while (step := down[below]) != below:
            down[below] = below = down[step]
        while (step := up[above]) != above:
            up[above] = above = up[step]
        nearest = below if score - line[below] <= line[above] - score else above
        if abs(score - line[nearest]) > width:
            return -1
        down[nearest], up[nearest] = nearest - 1, nearest + 1
        return nearest - 1

    return take


def _in_space(treated: Arm, controls: Arm, ratio: int, width: float) -> Callable[[int], int]:
    """Try a shortlist of nearest neighbours, and search the whole caliper once that is used up."""
    length = min(len(controls.score), 8 + 4 * ratio, 64)
    shortlists = KDTree(controls.points).query(treated.points, k=range(1, length + 1))[1]
    first = np.searchsorted(controls.score, treated.score - width)
    last = np.searchsorted(controls.score, treated.score + width, side="right")
    half_norms = (controls.points**2).sum(axis=1) / 2  # infinite once used

    def take(unit: int) -> int:
        start, stop = first[unit], last[unit]
        free = (j for j in shortlists[unit].tolist() if start <= j < stop and half_norms[j] < np.inf)
        nearest = next(free, -1)
        if nearest < 0 and start < stop:
            nearest = start + np.argmin(
                half_norms[start:stop] - controls.points[start:stop] @ treated.points[unit]
            )
        if nearest < 0 or half_norms[nearest] == np.inf:
            return -1
        half_norms[nearest] = np.inf
        return nearest

    return take
