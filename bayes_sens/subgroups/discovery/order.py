"""The order in which screening drops groups: least promising first.

Any order keeps the guarantee if it never reads a hidden sign of a group that is still in play, so the
working model here affects power alone. It shrinks each group's apparent effect towards a ridge regression
on the groups' covariates, and is refitted as dropped groups give up their signs.
"""

import numpy as np

ROUNDS = {"fixed": 1, "refitted": 8}
_GROUPS_FOR_REGRESSION = 10
_PENALTIES = np.logspace(-2, 3, 6)[:, None]


def screening_order(
    apparent: np.ndarray,
    actual: np.ndarray,
    group: np.ndarray,
    covariates: np.ndarray,
    keys: np.ndarray,
    order: str,
    last: np.ndarray | bool = False,
) -> np.ndarray:
    """All groups, in the order in which they would be dropped.

    `apparent` is each set's effect if its hidden sign is favourable. `actual` is each group's effect with
    its signs known, and is read only once the group is dropped. `keys` break ties, and the groups
    marked in `last` go after all others.
    """
    sizes = np.bincount(group)
    effect, variance = np.bincount(group, apparent) / sizes, max(apparent.var(), 1e-12) / sizes
    regression = regression_on(covariates, sizes)
    ranking, n_dropped = np.arange(len(sizes)), 0
    for _ in range(ROUNDS[order]):
        expected, between = effect, np.inf
        if regression:
            expected = regression.fitted(effect)
            between = max(((effect - expected) ** 2 - variance).mean(), variance.mean() / 4)
        left = ranking[n_dropped:]
        typical = effect[left] @ sizes[left] / sizes[left].sum()
        # By how many posterior standard deviations each group's effect exceeds that of those left.
        promise = ((effect - typical) / variance + (expected - typical) / between) / np.sqrt(
            1 / variance + 1 / between
        )
        ranking[n_dropped:] = left[np.lexsort((keys[left], np.where(last, np.inf, promise)[left]))]
        n_dropped += len(left) // 5
        effect[ranking[:n_dropped]] = actual[ranking[:n_dropped]]
    return ranking


def regression_on(covariates: np.ndarray, sizes: np.ndarray) -> "_Ridge | None":
    """None if there are no covariates, or too few groups to learn from."""
    return _Ridge(covariates, sizes) if covariates.size and len(sizes) >= _GROUPS_FOR_REGRESSION else None


class _Ridge:
    """Weighted ridge regression tuned by generalised cross-validation. One SVD serves every refit."""

    def __init__(self, covariates: np.ndarray, sizes: np.ndarray) -> None:
        self.share = sizes / sizes.sum()
        self.root = np.sqrt(self.share)
        centred = self.root[:, None] * (covariates - self.share @ covariates)
        self.basis, singular, _ = np.linalg.svd(centred, full_matrices=False)
        self.shrinkage = singular**2 / (singular**2 + _PENALTIES)

    def fitted(self, effect: np.ndarray) -> np.ndarray:
        mean = self.share @ effect
        target = self.root * (effect - mean)
        fits = (self.shrinkage * (target @ self.basis)) @ self.basis.T
        spare = len(effect) - 1 - self.shrinkage.sum(axis=1)
        return mean + fits[np.argmin(((target - fits) ** 2).sum(axis=1) / spare**2)] / self.root
