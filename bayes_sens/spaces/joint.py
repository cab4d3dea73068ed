"""Several assumptions may fail at once."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from bayes_sens.core.checks import positive
from bayes_sens.core.problem import Block, Decision, Problem
from bayes_sens.core.strata import Strata, Sums
from bayes_sens.spaces.base import Space, Stratified
from bayes_sens.study import Study


@dataclass(frozen=True, repr=False)
class Joint(Space):
    """Several spaces at once. The divergence is the sum of theirs, each times its weight.

    tau includes their interactions: a wrong outcome model counts for more in a stratum that has grown.
    Give `bsv` a list of priors, one per part; they are independent.

    Parameters
    ----------
    parts
        Spaces for different assumptions. An OutcomeShift for each arm counts as two.
    weights
        One positive number per part; all 1 by default.
    """

    parts: Sequence[Stratified]
    _: KW_ONLY
    weights: Sequence[float] = ()

    def __post_init__(self) -> None:
        parts = tuple(self.parts) if isinstance(self.parts, Sequence) else ()
        if len(parts) < 2 or not all(isinstance(part, Stratified) for part in parts):
            raise TypeError(
                f"Joint takes a list of two or more spaces, none of them joint; got {self.parts!r}."
            )
        if len({(part._stage, getattr(part, "arm", None)) for part in parts}) < len(parts):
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

    def _problem(self, study: Study, decision: Decision) -> Problem:
        problems = tuple(part._problem(study, decision) for part in self.parts)
        blocks = []
        for part, problem, weight in zip(self.parts, problems, self.weights, strict=True):
            (block,) = problem.blocks
            name = f"{block.name}{getattr(part, 'arm', '')}"
            blocks.append(replace(block, name=name, dim=f"{name}_stratum", weight=weight * block.weight))
        wheres = [getattr(part, "where", None) or {} for part in self.parts]
        names = [
            name for b, where in zip(blocks, wheres, strict=True) for name in (*b.strata.covariates, *where)
        ]
        cells = study._margin(list(dict.fromkeys(names)))
        layers, start = [], 0
        for part, block, where in zip(self.parts, blocks, wheres, strict=True):
            layers.append(_Layer.over(cells, part, block, where, start))
            start += len(block.assumed)
        effect = _Layered(cells.sums, tuple(sorted(layers, key=lambda layer: layer.space._stage)))
        return Problem(repr(self), tuple(blocks), decision, effect, problems, {"weights": list(self.weights)})


@dataclass(frozen=True, eq=False)
class _Layer:
    """One part, spread over the cells that all the parts' strata cut the study into."""

    space: Stratified
    block: Block
    start: int  # of the block in a point
    own: np.ndarray  # each cell's place in the block, per arm where the part has arms
    moves: np.ndarray  # 0 for the cells outside the part

    @classmethod
    def over(cls, cells: Strata, space: Stratified, block: Block, where: Any, start: int) -> "_Layer":
        stratum = block.strata.locate(cells.covariates, len(cells))
        own = np.arange(len(block.assumed)).reshape(block.shape)[..., stratum]
        moves = block.free[own] & (stratum >= 0) & cells.matches(where)
        return cls(space, block, start, own, 1.0 * moves)

    def apply(self, cells: Sums, a: Any) -> Sums:
        value = a[..., self.start + self.own] * self.moves + self.block.assumed[self.own] * (1 - self.moves)
        return self.space._perturb(self.block, cells, value, self.own)


@dataclass(frozen=True, eq=False)
class _Layered:
    cells: Sums
    layers: tuple[_Layer, ...]

    def __call__(self, a: Any) -> Any:
        cells = self.cells
        for layer in self.layers:
            cells = layer.apply(cells, a)
        return cells.effect.sum(axis=-1)

    def extreme(self, problem: Problem) -> np.ndarray:
        """tau is linear in the shares, so try each stratum alone with the other parts at their bounds."""
        for alone in problem.parts:
            if alone.least_margin < -problem.decision.tolerance:
                return np.concatenate([p.extreme if p is alone else p.assumed for p in problem.parts])
        point = np.concatenate([part.extreme for part in problem.parts])
        shares = np.concatenate([np.full(len(b.assumed), b.kind == "shares") for b in problem.blocks])
        corners = [
            np.where(shares, np.arange(len(point)) == stratum, point) for stratum in np.flatnonzero(shares)
        ]
        candidates = [point, *corners, *(self._at_bounds(problem, corner) for corner in corners or [point])]
        return min(candidates, key=lambda a: problem.margin(a) if np.isfinite(a).all() else -np.inf)

    @staticmethod
    def _at_bounds(problem: Problem, point: np.ndarray) -> np.ndarray:
        """Move each part to its worst bound given the others, which can differ from its worst bound alone."""
        point = point.copy()
        for index, (block, values) in enumerate(problem.split(point)):
            if block.kind != "shares" and problem.parts[index].linear and np.isfinite(point).all():
                _, slope = list(problem.split(problem.margin_gradient(point)))[index]
                values[:] = block.extreme(slope * (np.abs(slope) > problem.decision.tolerance), 0.0)
        return point
