"""The worst case, as users see it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core import wording
from bayes_sens.core.checks import listing
from bayes_sens.core.display import Displayed, Summary, format_number
from bayes_sens.core.options import option
from bayes_sens.core.problem import Problem
from bayes_sens.core.strata import THIN_ARM


@dataclass(frozen=True, eq=False, repr=False)
class WorstCase(Displayed):
    """The smallest violation that reverses the decision.

    Attributes
    ----------
    divergence
        Its distance D from what the study assumes; infinite if nothing reverses the decision.
    gap
        The duality gap: the true least divergence is within this. NaN if the problem is not convex.
    point
        Its flat coordinates, in the order that constraints use. `optimum` has them labelled.
    """

    divergence: float
    gap: float
    method: str
    point: np.ndarray
    constrained: bool
    problem: Problem

    @property
    def value(self) -> float:
        """exp(-D): near 1 if a slight violation is enough, and 0 if none is."""
        return math.exp(-self.divergence)

    @property
    def reachable(self) -> bool:
        return self.divergence < math.inf

    @property
    def space(self) -> str:
        return self.problem.name

    @property
    def delta(self) -> float:
        return self.problem.decision.delta

    @property
    def conventions(self) -> Mapping[str, Any]:
        return dict(self.problem.conventions)

    @property
    def tau(self) -> float:
        return float(self.problem.tau(self.point))

    @property
    def optimum(self) -> pd.DataFrame:
        """The violation by stratum, in natural units, with the people per arm. NaN if unreachable."""
        return wording.point_table(self.problem, self.point)

    @cached_property
    def tipping_point(self) -> str:
        return wording.tipping_point(self.problem, self.point) if self.reachable else ""

    @cached_property
    def thin_strata(self) -> tuple[str, ...]:
        """The strata with under ten people in an arm on which the reversal rests."""
        return tuple(wording.rests_on_thin(self.problem, self.point)) if self.reachable else ()

    @property
    def held(self) -> tuple[str, ...]:
        """The coordinates that stay as assumed, because they cannot move or do not affect tau."""
        return tuple(wording.held_coordinates(self.problem))

    @property
    def contributions(self) -> pd.DataFrame:
        """Each part's divergence, and the change in tau that it would make alone."""
        return wording.contributions(self.problem, self.point[None])

    def _finding(self) -> str:
        goal = wording.reversal_phrase(self.problem.decision)
        if not self.reachable:
            if math.isnan(self.gap):
                return (
                    f"A search from many starts found no violation within the constraints that takes {goal}."
                )
            return f"No violation in this space takes {goal}."
        return f"The smallest violation that takes {goal}: {self.tipping_point}."

    def _cautions(self) -> list[str]:
        cautions = [*wording.remarks(self.problem), *self.problem.cautions]
        if self.thin_strata:
            cautions.append(
                f"This rests on strata with under {THIN_ARM} people in an arm: {listing(self.thin_strata, 3)}. "
                f"Give the space {option('pool', THIN_ARM)} to join them."
            )
        if self.held:
            cautions.append(f"Held as assumed, since they cannot move tau: {listing(self.held, 3)}.")
        if unshared := max((block.axis.unshared for block in self.problem.blocks), key=abs):
            cautions.append(
                f"Controls in strata with no treated add {format_number(unshared)} to the estimate. That part "
                f"stays fixed, unless {option('pool')} joins them to other strata."
            )
        if self.problem.decision.covers_delta:
            cautions.append(wording.NOISE_WARNING)
        return cautions

    def _summary(self) -> Summary:
        title = f"Worst case {format_number(self.value)} for {self.space}"
        if self.constrained:
            title += ", under the given constraints"
        return Summary(title, [self._finding(), *self._cautions()], self.optimum if self.reachable else None)
