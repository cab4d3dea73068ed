"""A linear space's replicates as the rows of a few arrays, so that one solve and one set of draws serve them all.

Whatever this cannot vouch for comes back as NaN, and is then worked out one replicate at a time.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayes_sens.core.blocks import Block
from bayes_sens.core.problem import STEP, Problem
from bayes_sens.optimize import dual
from bayes_sens.priors.choice import Chosen
from bayes_sens.priors.laws import Law
from bayes_sens.sampling import together
from bayes_sens.sampling.together import parameters
from bayes_sens.study import Study

ARRAYS = ("assumed", "weight", "lower", "upper")
MAX_COORDINATES = 2000


@dataclass(frozen=True, eq=False)
class Stack:
    """The first row is the study itself, which checks the method."""

    original: Problem
    block: Block  # every row's coordinates, end to end
    slope: np.ndarray  # row, coordinate
    excess: np.ndarray

    @classmethod
    def of(cls, study: Study, original: Problem, replicates: Problem) -> "Stack | None":
        """Return None for a space whose `block` does not carry a first axis of its sums through."""
        (own,), decision = original.blocks, original.decision
        sums = own.axis.sums.each(
            lambda one, many: np.concatenate([one[None], many]), replicates.blocks[0].axis.sums
        )
        count, width = len(sums.share), len(own.assumed)

        def in_rows(values: Any) -> np.ndarray:
            if np.shape(values) == (count * width,):  # by arm, row and stratum
                return values.reshape(-1, count, len(own.axis)).swapaxes(0, 1).ravel()
            return np.broadcast_to(values, (count, width)).ravel()

        if width > MAX_COORDINATES or not own.space.stacks:
            return None
        try:
            block = own.space.block(study, replace(own.axis, sums=sums))  # type: ignore[attr-defined]
            block = replace(block, **{name: in_rows(getattr(block, name)) for name in (*ARRAYS, "scale")})
            place = np.arange(count * width).reshape(count, *own.shape)
            place = np.moveaxis(place, 0, -2).reshape(*own.shape[:-1], -1)
            moved = block.space.perturb(block, sums.each(np.ravel), STEP * 1j * block.free[place], place)
        except (ValueError, IndexError, TypeError):
            return None
        parts = [
            weight / STEP * np.imag(mean).reshape(count, -1)
            for weight, mean in zip(decision.weights, moved.means, strict=True)
        ]
        slope = np.hstack(parts) if own.per_arm else parts[0] + parts[1]
        found = np.hstack([slope[0], *(getattr(block, name)[:width] for name in ARRAYS)])
        wanted = np.hstack([original.slope, *(getattr(own, name) for name in ARRAYS)])
        if not np.allclose(found, wanted, 1e-9, 0):
            return None
        return cls(
            original, block, slope, np.r_[original.excess, decision.margin(*replicates.decision.means)]
        )

    def rows(self, flat: np.ndarray) -> np.ndarray:
        return flat.reshape(-1, self.slope.shape[1])

    @cached_property
    def worst(self) -> np.ndarray:
        """The worst case of each row."""
        block, excess, tolerance = self.block, self.excess, self.original.decision.tolerance
        assumed, slope = self.rows(block.assumed), self.slope
        if block.sums_to_one:
            slope = slope - (slope * assumed).sum(axis=1, keepdims=True)
            least = excess + slope.min(axis=1)
        else:
            least = excess + (slope * (self.rows(block.extreme(slope.ravel(), 0)) - assumed)).sum(axis=1)
        needed = (excess > tolerance) & (least < -tolerance)
        curvature = (slope**2 * self.rows(block.mobility(block.assumed))).sum(axis=1)
        points, multipliers = dual.solve_rows(
            lambda force: dual.pushed(block, force),
            assumed,
            slope,
            excess,
            np.divide(excess, curvature, out=np.ones(len(excess)), where=needed),
            np.where(needed, 1e-6 * np.minimum(excess, -least), np.inf),
        )
        margin = excess + (slope * (points - assumed)).sum(axis=1)
        divergence = self.rows(block.costs(points.ravel())).sum(axis=1) + multipliers * margin
        cases = [excess <= tolerance, needed, least > tolerance]
        found = np.select(cases, [1, np.exp(-np.where(needed, divergence, 0)), 0], np.nan)
        return np.where((found == 0) & needed, np.nan, found)  # 0 stands for no reversal

    def values(self, prior: Chosen, draws: int, seed: int, exact: np.ndarray) -> np.ndarray:
        """Return each row's worst case, BSV and log P(reversal). `exact` has the study's BSV, log P and mcse."""
        found = np.full((len(self.excess), 3), np.nan)
        if not (law := self._law(prior)):
            return found
        found[self.worst == 0] = 0, 0, -np.inf
        rows, block = np.flatnonzero(self.worst > 0), self.block
        if len(rows):
            arrays = self.excess, self.slope, self.rows(block.assumed), self.rows(block.weight)
            own = together.law_of(law, rows)
            values = together.solve(
                together.Linear(*(part[rows] for part in arrays)), block.metric, own, draws, seed, exact
            )
            found[rows] = np.column_stack([self.worst[rows], values])
        return np.where(np.isnan(found).any(axis=1, keepdims=True), np.nan, found)

    def _law(self, chosen: Chosen) -> Law | None:
        """Return the prior's law with a row of each parameter for each row, or one that serves them all."""
        (own,) = chosen.laws
        if own is None or not together.serves(own):
            return None
        try:
            parts = [self.rows(part) for part in parameters(chosen.priors[0].law(self.block))]
        except (ValueError, IndexError):
            return None
        if not np.allclose([part[0] for part in parts], parameters(own), 1e-9, 0):
            return None
        return type(own)(*(part[:1] if (part == part[0]).all() else part for part in parts))
