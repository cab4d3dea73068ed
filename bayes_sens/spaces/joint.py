"""Several assumptions may fail at once."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

import numpy as np

from bayes_sens.core.checks import positive
from bayes_sens.core.problem import Decision, Problem
from bayes_sens.core.strata import Strata
from bayes_sens.spaces.base import Space, Stratified
from bayes_sens.study import Study


@dataclass(frozen=True, repr=False)
class Joint(Space):
    """Several spaces at once. The divergence is the sum of theirs, each times its weight.

    tau includes their interactions: a wrong outcome model counts for more in a stratum that has grown.
    Its prior is a list of independent priors, one per part, or one function that takes the list of the parts'
    contexts and returns a value for each.

    Parameters
    ----------
    parts
        Spaces for different assumptions. An OutcomeShift for each arm counts as two.
    weights
        One positive number per part; all 1 by default.

    Examples
    --------
    >>> joint = bs.Joint([bs.Confounding(), bs.CovariateShift(by=["age"])])
    >>> bs.worst_case(study, joint).value > bs.worst_case(study, bs.Confounding()).value
    True
    """

    parts: Sequence[Stratified]
    _: KW_ONLY
    weights: Sequence[float] = ()

    title, question = "Several assumptions", "what if they fail together?"

    def __post_init__(self) -> None:
        parts = tuple(self.parts) if isinstance(self.parts, Sequence) else ()
        if len(parts) < 2 or not all(isinstance(part, Stratified) for part in parts):
            raise TypeError(
                f"Joint takes a list of two or more spaces, none of them joint; got {self.parts!r}."
            )
        if len(moved := [thing for part in parts for thing in part.moves]) > len(set(moved)):
            raise ValueError(
                "Two parts of this Joint shift the same thing. Make them one space, with both by=."
            )
        weights = tuple(positive("A weight", weight) for weight in self.weights) or (1.0,) * len(parts)
        if len(weights) != len(parts):
            raise ValueError(f"Joint has {len(parts)} parts but {len(weights)} weights. Give one for each.")
        object.__setattr__(self, "parts", parts)
        object.__setattr__(self, "weights", weights)

    def __repr__(self) -> str:
        weights = "" if set(self.weights) == {1} else f", weights={list(self.weights)}"
        return f"Joint({list(self.parts)}{weights})"

    @property
    def covariates(self) -> Sequence[str]:
        return list(dict.fromkeys(name for part in self.parts for name in part.covariates))

    def margin(self, study: Study) -> list[str]:
        return list(dict.fromkeys(name for part in self.parts for name in part.margin(study)))

    def problem(self, study: Study, decision: Decision, cells: Strata) -> Problem:
        problems = tuple(part.problem(study, decision, cells.by(part.margin(study))) for part in self.parts)
        blocks = []
        for part, problem, weight in zip(self.parts, problems, self.weights, strict=True):
            (block,) = problem.blocks
            name = block.name + ("" if block.per_arm else str(getattr(part, "arm", "")))
            blocks.append(replace(block, name=name, dim=f"{name}_stratum", weight=weight * block.weight))
        joint: Problem = JointProblem(
            repr(self), tuple(blocks), decision, cells, problems, {"weights": list(self.weights)}
        )
        for part in self.parts:
            joint = part.joined(study, joint)
        return joint


class JointProblem(Problem):
    @cached_property
    def extreme(self) -> np.ndarray:
        """tau is linear in the shares, so try each stratum alone with the other parts at their bounds."""
        for block, alone in zip(self.blocks, self.parts, strict=True):
            if alone.least_margin < -self.decision.tolerance:
                return self.with_part(self.assumed, block, alone.extreme)
        point = np.concatenate([part.extreme for part in self.parts])
        corners = [
            self.with_part(point, b, corner) for b in self.blocks if b.sums_to_one for corner in b.corners()
        ]
        candidates = [point, *corners, *map(self._at_bounds, corners or [point])]
        return min(candidates, key=lambda a: self.margin(a) if np.isfinite(a).all() else -np.inf)

    def _at_bounds(self, point: np.ndarray) -> np.ndarray:
        """Move each part to its worst bound given the others, which can differ from its worst bound alone."""
        for block in self.blocks:
            if block.space.linear and not block.sums_to_one and np.isfinite(point).all():
                slope = dict(self.split(self.margin_gradient(point)))[block]
                point = self.with_part(
                    point, block, block.extreme(slope * (np.abs(slope) > self.decision.tolerance), 0)
                )
        return point
