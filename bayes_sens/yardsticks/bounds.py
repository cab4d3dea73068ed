"""What the measures that bound the effect under hidden confounding return."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bayes_sens.core.display import Displayed, Summary, format_number


@dataclass(frozen=True, repr=False)
class ConfoundingBounds(Displayed):
    """The range of effects that some amount of hidden confounding allows.

    Attributes
    ----------
    lower, upper
        The range's estimated ends.
    low, high
        The same with sampling error. NaN where that is unknown.
    """

    lower: float
    upper: float
    low: float
    high: float
    confounding: str
    confidence: str
    notes: tuple[str, ...]

    def _summary(self) -> Summary:
        lower, upper, low, high = map(format_number, (self.lower, self.upper, self.low, self.high))
        sampled = (
            [] if math.isnan(self.low) else [f"With sampling error, {low} to {high} ({self.confidence})."]
        )
        return Summary(f"Effect from {lower} to {upper} at {self.confounding}", [*sampled, *self.notes])


@dataclass(frozen=True, eq=False, repr=False)
class TippingStrength(Displayed):
    """The least hidden confounding, by some measure, that could take the effect to `delta`."""

    estimate: float
    delta: float
    level: float
    notes: tuple[str, ...]
    _limit: Callable[[], float] | float

    @cached_property
    def limit(self) -> float:
        """The least that could take the confidence bound there. NaN where sampling error is unknown."""
        return self._limit() if callable(self._limit) else self._limit

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_limit": self.limit}  # and not the study
