"""Fit Dirichlet-multinomials that share one concentration. A beta-binomial is one with two categories.

Counts have shape (population, law, category), and need not be whole numbers.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import betaln, digamma, softmax

from bayes_sens.core.options import option

LEAST_CONCENTRATION = 1e-3
UNSEEN = 0.5  # the people credited to a category in which nobody was seen


def average(counts: np.ndarray, concentration: float) -> np.ndarray:
    """Average the populations' shares, each weighted by its precision at this concentration."""
    sizes = counts.sum(axis=2, keepdims=True)
    pooled = (counts / (concentration + sizes)).sum(axis=0)
    shares = pooled / pooled.sum(axis=1, keepdims=True)
    return _normalised(np.where(shares > 0, shares, UNSEEN / sizes.sum(axis=0)))


def maximise(counts: np.ndarray, ceiling: float) -> tuple[np.ndarray, float]:
    """Return the maximum-likelihood means, of shape (law, category), and concentration, up to `ceiling`."""
    seen, sizes = counts.any(axis=0), counts.sum(axis=2)
    filled = counts > 0
    cell = np.flatnonzero(filled) % seen.size
    people, totals = counts[filled], sizes[sizes > 0]

    def loss(alpha: np.ndarray, k: float) -> float:
        return float(betaln(alpha, people).sum() - betaln(k, totals).sum())

    grid = np.geomspace(0.1, ceiling, 8)
    start = min(grid, key=lambda k: loss(k * average(counts, k).ravel()[cell], k))
    centre = average(counts, start)
    origin = np.where(seen, np.log(centre), -np.inf)
    # Steps are in rough standard errors, which spares the optimiser most of its work.
    information = (sizes * (start + 1) / (start + sizes)).sum(axis=0)[:, None]
    step, k_step = 1 / np.sqrt(1 + information * centre), np.sqrt(2 / len(people))

    def unpack(x: np.ndarray) -> tuple[np.ndarray, float]:
        return softmax(origin + step * x[1:].reshape(seen.shape), axis=1), float(np.exp(k_step * x[0]))

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        mean, k = unpack(x)
        alpha = np.maximum(k * mean.ravel()[cell], 1e-300)
        pull = alpha * (digamma(alpha) - digamma(alpha + people))
        pull = np.bincount(cell, pull, seen.size).reshape(seen.shape)
        by_k = pull.sum() - k * (digamma(k) - digamma(k + totals)).sum()
        by_mean = step * (pull - mean * pull.sum(axis=1, keepdims=True))
        return loss(alpha, k), np.append(k_step * by_k, by_mean)

    lower, upper = np.log([LEAST_CONCENTRATION, ceiling]) / k_step
    found = minimize(
        objective,
        np.append(np.log(start) / k_step, np.zeros(seen.size)),
        jac=True,
        method="L-BFGS-B",
        bounds=[(lower, upper), *[(None, None)] * seen.size],
        options={"ftol": 1e-15, "gtol": 1e-5},
    )
    if not np.abs(found.jac[int(found.x[0] in (lower, upper)) :]).max() < 0.1:
        raise RuntimeError(
            f"The fit to the evidence did not converge ({found.message}). Give {option('concentration')}."
        )
    mean, k = unpack(found.x)
    # One person in a category earns it an alpha of about 1 / exposure.
    exposure = (digamma(k + sizes) - digamma(k)).sum(axis=0)[:, None]
    mean = _normalised(np.where(seen, mean, UNSEEN / (k * exposure)))
    return mean, ceiling if found.x[0] == upper else k


def _normalised(mass: np.ndarray) -> np.ndarray:
    return mass / mass.sum(axis=1, keepdims=True)
