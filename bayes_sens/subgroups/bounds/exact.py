"""Exact Rosenbaum p-values for weighted signs, for all groups at once.

The statistic is the total weight of a group's positive signs. Under a bias of at most Gamma it is
stochastically largest when the signs are independent and positive with chance Gamma / (1 + Gamma). With
integer weights that law has a generating function in closed form, which one FFT inverts.
"""

import numpy as np
from scipy import fft

# Exceeds the error of the inversion and is added to every p-value, so that none is too small.
ERROR = 1e-11
_CELLS_PER_BATCH = 2_000_000


def upper_tail(group: np.ndarray, weight: np.ndarray, observed: np.ndarray, chance: float) -> np.ndarray:
    """P(sum of weight * Bernoulli(chance) >= observed) in each group.

    `group` and `weight` are integers with an entry per sign. The last axis of `observed` has an
    entry per group; leading axes ask for several thresholds at the cost of one.
    """
    n_groups = observed.shape[-1]
    levels, level = np.unique(weight, return_inverse=True)
    cells = np.bincount(group * len(levels) + level, minlength=n_groups * len(levels))
    counts = cells.reshape(n_groups, len(levels))
    total = counts @ levels
    # By Hoeffding's inequality all but 3e-14 of the mass lies in a window this wide about the mean.
    needed = np.minimum(total, 8 * np.sqrt(counts @ levels**2)) + 2
    widths = 2 ** np.ceil(np.log2(needed)).astype(int)

    tail = np.empty(observed.shape)
    for width in np.unique(widths):
        members = np.flatnonzero(widths == width)
        for batch in np.array_split(members, 1 + len(members) * width // _CELLS_PER_BATCH):
            start = np.rint(chance * total[batch]).astype(int) - width // 2
            start = np.clip(start, 0, np.maximum(total[batch] + 1 - width, 0))
            values = start[:, None] + np.arange(width)
            mass = np.take_along_axis(_wrapped_law(counts[batch], levels, chance, width), values % width, 1)
            tail[..., batch] = (mass * (values >= observed[..., batch, None])).sum(axis=-1)
    return np.clip(tail + ERROR, ERROR, 1.0)


def _wrapped_law(counts: np.ndarray, levels: np.ndarray, chance: float, width: int) -> np.ndarray:
    """The law of each row's weighted sum modulo `width`."""
    log_factor = np.log(1 - chance + chance * np.exp(-2j * np.pi * np.arange(width) / width))
    log_factors = log_factor[np.outer(levels, np.arange(width // 2 + 1)) % width]
    return fft.irfft(np.exp(counts @ log_factors), width)
