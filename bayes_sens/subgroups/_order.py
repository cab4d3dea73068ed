"""The order in which screening drops groups: least promising first.

Any order keeps the guarantee if it never reads a hidden sign of a group that is still in play, so the
working model here affects power alone. It shrinks each group's apparent effect towards a ridge regression
on the groups' covariates, and is refitted as dropped groups give up their signs.
"""

import numpy as np
from sklearn.linear_model import RidgeCV

ROUNDS = {"fixed": 1, "refitted": 8}
_GROUPS_FOR_REGRESSION = 10


def screening_order(
    apparent: np.ndarray,
    actual: np.ndarray,
    group: np.ndarray,
    covariates: np.ndarray,
    keys: np.ndarray,
    order: str,
) -> np.ndarray:
    """All groups, in the order in which they would be dropped.

    ``apparent`` is each set's effect if its hidden sign is favourable. ``actual`` is its effect with the
    sign known, and is read only for groups already dropped. ``keys`` break ties.
    """
    sizes = np.bincount(group)
    effect, true_effect = np.bincount(group, apparent) / sizes, np.bincount(group, actual) / sizes
    variance = max(apparent.var(), 1e-12) / sizes
    ranking, n_dropped = np.arange(len(sizes)), 0
    for _ in range(ROUNDS[order]):
        left = ranking[n_dropped:]
        promise = _promise(effect, variance, covariates, np.average(effect[left], weights=sizes[left]))
        ranking[n_dropped:] = left[np.lexsort((keys[left], promise[left]))]
        n_dropped += len(left) // 5
        effect[ranking[:n_dropped]] = true_effect[ranking[:n_dropped]]
    return ranking


def _promise(effect: np.ndarray, variance: np.ndarray, covariates: np.ndarray, typical: float) -> np.ndarray:
    """By how many posterior standard deviations each group's effect exceeds the ``typical`` one."""
    if covariates.shape[1] == 0 or len(effect) < _GROUPS_FOR_REGRESSION:
        return (effect - typical) / np.sqrt(variance)
    model = RidgeCV(alphas=len(effect) * np.logspace(-2, 3, 6))
    expected = model.fit(covariates, effect, sample_weight=variance.mean() / variance).predict(covariates)
    between = max(np.mean((effect - expected) ** 2 - variance), variance.mean() / 4)
    return ((effect - typical) / variance + (expected - typical) / between) / np.sqrt(
        1 / variance + 1 / between
    )
