"""Weighted quantiles given covariates: exactly within cells, or by linear quantile regression."""

import numpy as np

from bayes_sens.core.regression import gram

NEWTON_STEPS = 60
GAP = 1e-9  # between the primal and the dual, for an outcome and weights of size 1


class CellQuantiles:
    """Sorted once, for any level."""

    def __init__(self, cell: np.ndarray, y: np.ndarray, weight: np.ndarray) -> None:
        order = np.argsort(y)
        order = order[np.argsort(cell.astype(np.min_scalar_type(cell.max()))[order], kind="stable")]
        self._cell, self._y, self._ends = cell, y[order], np.bincount(cell).cumsum()
        self._below = (weight / np.bincount(cell, weight)[cell])[order].cumsum()  # each cell adds 1

    def __call__(self, level: float) -> np.ndarray:
        place = np.searchsorted(self._below, np.arange(len(self._ends)) + level)
        return self._y[place.clip(np.r_[0, self._ends[:-1]], self._ends - 1)][self._cell]


class LinearQuantiles:
    """Fitted to `most` rows at most, which are spread evenly over the ranks of y but closer in its tails."""

    def __init__(self, features: np.ndarray, y: np.ndarray, weight: np.ndarray, most: int) -> None:
        self._features, kept = features, np.arange(len(y))
        if len(y) > most:
            order = np.argsort(y)
            edges = weight.sum() * (1 - np.cos(np.linspace(0, np.pi, most + 1))) / 2
            place = np.searchsorted(weight[order].cumsum(), (edges[1:] + edges[:-1]) / 2).clip(0, len(y) - 1)
            kept, which = np.unique(order[place], return_inverse=True)
            weight = np.bincount(which, np.diff(edges))
        self._fitted_to = features[kept], y[kept], weight

    def __call__(self, level: float) -> np.ndarray:
        return self._features @ quantile_regression(*self._fitted_to, level)


def quantile_regression(features: np.ndarray, y: np.ndarray, weight: np.ndarray, level: float) -> np.ndarray:
    """Return the coefficients, by Mehrotra's interior point method on the dual linear program.

    The dual maximises y . a over 0 <= a <= weight, with features' a = (1 - level) features' weight. General solvers
    take tens of times as long.
    """
    weight = weight / weight.sum()
    beta = np.zeros(features.shape[1])
    if not (unit := weight @ np.abs(y)):
        return beta
    y = y / unit
    a, room = (1 - level) * weight, level * weight
    above, below = (
        y.clip(0) + 0.5,
        (-y).clip(0) + 0.5,
    )  # the parts of the residual, which pair with room and a
    for _ in range(NEWTON_STEPS):
        if (gap := a @ below + room @ above) < GAP * min(level, 1 - level):
            break
        ease = 1 / (below / a + above / room)
        normal = gram(features, ease)
        normal[np.diag_indices_from(normal)] += 1e-13 * normal.trace() / len(normal)
        aim_a, aim_room = np.zeros(1), np.zeros(1)
        for predicts in (True, False):
            push = above - below + aim_a / a - aim_room / room
            d_beta = np.linalg.solve(normal, (ease * push) @ features)
            d_a = ease * (push - features @ d_beta)
            d_below, d_above = (aim_a - below * d_a) / a - below, (aim_room + above * d_a) / room - above
            primal = 1 / max(1, (-d_a / a).max() / 0.9995, (d_a / room).max() / 0.9995)
            dual = 1 / max(1, (-d_below / below).max() / 0.9995, (-d_above / above).max() / 0.9995)
            moved = a + primal * d_a, room - primal * d_a, below + dual * d_below, above + dual * d_above
            if predicts:
                centre = ((moved[0] @ moved[2] + moved[1] @ moved[3]) / gap) ** 3 * gap / (2 * len(y))
                aim_a, aim_room = centre - d_a * d_below, centre + d_a * d_above
        (a, room, below, above), beta = moved, beta + dual * d_beta
    return beta * unit
