"""Split each matched set into what may be looked at and one hidden sign.

A set reveals its sorted outcomes and that its lone unit has one of two mirror values: the r-th lowest of the
distinct ones, or the r-th highest. The sign says which. With no effect, the odds of a positive sign are at most
Gamma times the ratio of the numbers of units with those two values, whatever else is revealed.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayes_sens.subgroups.bounds.deviate import typical
from bayes_sens.subgroups.bounds.sets import MatchedSets

# Each takes the sorted outcomes (a row per set) and the gap between the two mirror values.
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
    upper: np.ndarray  # the higher mirror value, less the mean of the set's other units
    lower: np.ndarray  # the same for the lower one
    odds: np.ndarray  # of a positive sign when there is no bias

    @property
    def has_sign(self) -> np.ndarray:
        return self.upper > self.lower

    @property
    def weight(self) -> np.ndarray:
        """The magnitude on a scale from 0 to 1, with outliers trimmed."""
        return trimmed(self.magnitude - min(self.magnitude.min(), 0.0))


def mask(sets: MatchedSets, outcome: np.ndarray, magnitude: str) -> tuple[Revealed, np.ndarray]:
    """What each set reveals, and its sign: +1 where that speaks for a positive effect."""
    size, upper, lower, odds = np.empty((4, len(sets)))
    sign = np.empty(len(sets), dtype=int)
    for block in sets.blocks:
        y = block.signed(outcome)
        n, ordered = len(y), np.sort(y, axis=0)
        place = (np.diff(ordered, axis=0, prepend=ordered[:1]) > 0).cumsum(
            axis=0
        )  # among the distinct values
        own = (place * (ordered == y[0])).max(axis=0)
        mirror = place[-1] - own
        at_high, at_low = place == np.maximum(own, mirror), place == np.minimum(own, mirror)
        high, low = (np.where(at, ordered, -np.inf).max(axis=0) for at in (at_high, at_low))
        size[block.sets] = MAGNITUDES[magnitude](ordered.T, high - low)
        upper[block.sets], lower[block.sets] = (np.stack([high, low]) - ordered.mean(axis=0)) * n / (n - 1)
        odds[block.sets] = at_high.sum(axis=0) / at_low.sum(axis=0)
        sign[block.sets] = np.sign(own - mirror)
    revealed = Revealed(size, upper, lower, odds)
    return revealed, sign * revealed.has_sign


def random_pairs(sets: MatchedSets, outcome: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """In each set, the treated outcome less the control's, for the lone unit and another chosen at random."""
    draws, difference = rng.random(len(sets)), np.empty(len(sets))
    for block in sets.blocks:
        y = block.signed(outcome)
        chosen = 1 + (draws[block.sets] * (len(y) - 1)).astype(int)
        difference[block.sets] = y[0] - y[chosen, np.arange(len(chosen))]
    return difference


def trimmed(values: np.ndarray) -> np.ndarray:
    """Values as a share of three times their median non-zero size, clipped to [-1, 1]."""
    return np.clip(values / (_TRIM * typical(np.abs(values))), -1, 1)
