"""Exact Rosenbaum p-values for weighted signs, for all groups at once.

The statistic is the total weight of a group's positive signs. Under a bias of at most Gamma it is
stochastically largest when the signs are independent and each is positive with the largest chance allowed.
With integer weights that law has a generating function in closed form, which one FFT inverts.
"""

import numpy as np
import pandas as pd
from scipy import fft, sparse

# Exceeds the error of the inversion and is added to every p-value, so that none is too small.
ERROR = 1e-11
_CELLS_PER_BATCH = 2_000_000


def upper_tail(group: np.ndarray, weight: np.ndarray, chance: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """P(sum of weight * Bernoulli(chance) >= observed) in each group.

    `group`, `weight` and `chance` have an entry per sign, and the first two are integers. The last axis of
    `observed` has an entry per group; leading axes ask for several thresholds at the cost of one.
    """
    n_groups = observed.shape[-1]
    kind, kinds = pd.factorize(weight + 1j * chance, sort=True)
    weights, chances = kinds.real.astype(int), kinds.imag
    counts = sparse.csr_array((np.ones(len(kind), dtype=int), (group, kind)), (n_groups, len(kinds)))
    total, mean = counts @ weights, counts @ (weights * chances)
    # By Hoeffding's inequality all but 3e-14 of the mass lies in a window this wide about the mean.
    needed = np.minimum(total, 8 * np.sqrt(counts @ weights**2)) + 2
    widths = 2 ** np.ceil(np.log2(needed)).astype(int)

    tail = np.empty(observed.shape)
    for width in np.unique(widths):
        members = np.flatnonzero(widths == width)
        log_factors = _log_factors(weights, chances, width)
        for batch in np.array_split(members, 1 + len(members) * width // _CELLS_PER_BATCH):
            start = np.rint(mean[batch]).astype(int) - width // 2
            start = np.clip(start, 0, np.maximum(total[batch] + 1 - width, 0))
            values = start[:, None] + np.arange(width)
            wrapped = fft.irfft(np.exp(counts[batch] @ log_factors), width)  # the law modulo the width
            mass = np.take_along_axis(wrapped, values % width, 1)
            tail[..., batch] = (mass * (values >= observed[..., batch, None])).sum(axis=-1)
    return np.clip(tail + ERROR, ERROR, 1.0)


def _log_factors(weights: np.ndarray, chances: np.ndarray, width: int) -> np.ndarray:
    """The log of each kind of sign's generating function, at the roots of unity."""
    distinct, which = np.unique(chances, return_inverse=True)
    logs = np.log(1 - distinct[:, None] + distinct[:, None] * np.exp(-2j * np.pi * np.arange(width) / width))
    return logs[which[:, None], np.outer(weights, np.arange(width // 2 + 1)) % width]


def largest_chance(odds: np.ndarray, gamma: float) -> np.ndarray:
    """Of an event whose odds are `odds` when there is no bias."""
    return gamma * odds / (1 + gamma * odds)
