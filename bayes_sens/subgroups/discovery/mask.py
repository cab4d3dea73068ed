"""Split each matched set into what may be looked at and one hidden sign.

A set reveals its sorted outcomes and that the treated unit holds one of two mirror ranks, r or n + 1 - r.
The sign says which. With no effect, the two units' odds of treatment differ by at most Gamma, so given all
that is revealed the signs are independent and each is positive with chance at most Gamma / (1 + Gamma).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayes_sens.subgroups.bounds.sets import MatchedSets

# Each takes the sorted outcomes (a row per set) and the gap between the outcomes at the two mirror ranks.
MAGNITUDES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "np": lambda ordered, gap: gap,
    "max": lambda ordered, gap: ordered[:, -1],
    "top-gap": lambda ordered, gap: ordered[:, -1] - ordered[:, -2],
    "median-split": lambda ordered, gap: ordered[:, -1] - np.median(ordered[:, :-1], axis=1),
}
_TRIM = 3.0


@dataclass(frozen=True)
class Revealed:
    """All that may be known of each set while its sign is hidden."""

    magnitude: np.ndarray
    upper: np.ndarray  # the outcome at the higher mirror rank, less the mean of the set's other units
    lower: np.ndarray  # the same for the lower rank
    tie_break: np.ndarray  # random keys

    @property
    def has_sign(self) -> np.ndarray:
        return self.upper > self.lower

    @property
    def weight(self) -> np.ndarray:
        """The magnitude on a scale from 0 to 1, with outliers trimmed."""
        return trimmed(self.magnitude - min(self.magnitude.min(), 0.0))

    def take(self, sets: np.ndarray) -> "Revealed":
        return Revealed(self.magnitude[sets], self.upper[sets], self.lower[sets], self.tie_break[sets])


def mask(
    sets: MatchedSets, outcome: np.ndarray, magnitude: str, rng: np.random.Generator
) -> tuple[Revealed, np.ndarray]:
    """What each set reveals, and its sign: +1 if the treated unit is the higher of the mirror pair."""
    place_among_ties, tie_break = rng.random((2, len(sets)))
    size, upper, lower = np.empty((3, len(sets)))
    sign = np.empty(len(sets), dtype=int)
    for block in sets.blocks:
        y = block.signed(outcome)
        n, each = len(y), np.arange(len(block.sets))
        rank = (y < y[0]).sum(axis=0) + (place_among_ties[block.sets] * (y == y[0]).sum(axis=0)).astype(int)
        ordered = np.sort(y.T, axis=1)
        high = ordered[each, np.maximum(rank, n - 1 - rank)]
        low = ordered[each, np.minimum(rank, n - 1 - rank)]
        mean = ordered.mean(axis=1)
        size[block.sets] = MAGNITUDES[magnitude](ordered, high - low)
        upper[block.sets] = (high - mean) * n / (n - 1)
        lower[block.sets] = (low - mean) * n / (n - 1)
        sign[block.sets] = np.sign(2 * rank - (n - 1))
    revealed = Revealed(size, upper, lower, tie_break)
    return revealed, sign * revealed.has_sign


def random_pairs(sets: MatchedSets, outcome: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """In each set, the treated outcome less that of a control chosen at random."""
    draws, difference = rng.random(len(sets)), np.empty(len(sets))
    for block in sets.blocks:
        controls = np.sort(block.signed(outcome)[1:].T, axis=1)
        chosen = (draws[block.sets] * controls.shape[1]).astype(int)
        difference[block.sets] = block.signed(outcome)[0] - controls[np.arange(len(chosen)), chosen]
    return difference


def trimmed(values: np.ndarray) -> np.ndarray:
    """Values as a share of three times their median non-zero size, clipped to [-1, 1]."""
    sizes = np.abs(values[values != 0])
    return np.clip(values / (_TRIM * np.median(sizes)), -1, 1) if len(sizes) else values
