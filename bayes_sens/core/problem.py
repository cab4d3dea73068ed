"""A space bound to a study and a decision: all that solvers and samplers see.

A point is a flat array of every block's coordinates. `tau`, `margin` and `divergence` take points on the
last axis, as NumPy arrays or PyTensor tensors.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bayes_sens.core.blocks import Block
from bayes_sens.core.contrast import Contrast
from bayes_sens.core.layers import Layer, applied, layers_of, loadings
from bayes_sens.core.spread import Noise, Spread
from bayes_sens.core.strata import Strata

STEP = 1e-30  # an imaginary step, which gives derivatives that are exact to rounding
CELL_VALUES = 2**15  # points times cells at once


@dataclass(frozen=True, eq=False)
class Decision:
    means: np.ndarray  # of the control arm and the treated arm
    contrast: Contrast
    delta: float
    sign: float  # of estimate - delta; a replicate keeps the original study's
    tolerance: float  # a margin this small is zero
    covers_delta: bool = False  # whether the estimate's 95% interval does

    @property
    def estimate(self) -> float:
        return float(self.contrast(*self.means))

    @cached_property
    def weights(self) -> np.ndarray:
        """The margin's gradient in the arms' means."""
        return self.sign * self.contrast.weights(self.delta)

    def margin(self, mean0: Any, mean1: Any) -> Any:
        return self.sign * self.contrast.excess(mean0, mean1, self.delta)


@dataclass(frozen=True, eq=False)
class Problem:
    name: str
    blocks: tuple[Block, ...]
    decision: Decision
    cells: Strata  # every row of the study, summed by all that the blocks tell apart
    parts: tuple["Problem", ...] = ()  # of a joint space, one per block
    conventions: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def linear(self) -> bool:
        return len(self.blocks) == 1 and self.blocks[0].space.linear

    @cached_property
    def layers(self) -> list[Layer]:
        return layers_of(self.cells, self.blocks)

    @cached_property
    def reach(self) -> np.ndarray:
        """Of a linear problem: how far a unit of each coordinate moves each arm's mean."""
        (block,), own = self.blocks, np.arange(len(self.assumed)).reshape(self.blocks[0].shape)
        moved = block.space.perturb(block, block.axis.sums, STEP * 1j * block.free[own], own)
        reach = np.imag(moved.means) / STEP
        return (np.eye(2)[..., None] * reach).reshape(2, -1) if block.per_arm else reach

    def means(self, a: Any) -> tuple[Any, Any]:
        """Return the arms' mean outcomes under a violation."""
        if self.linear:
            move = a - self.assumed
            return self.decision.means[0] + move @ self.reach[0], self.decision.means[1] + move @ self.reach[
                1
            ]
        if isinstance(a, np.ndarray) and a.ndim == 2 and 1 < len(a) > CELL_VALUES // len(self.cells):
            return tuple(map(np.concatenate, zip(*map(self.means, np.array_split(a, 2)), strict=True)))  # type: ignore[return-value]
        mean0, mean1 = applied(self.layers, self.cells.sums, a).means
        return mean0.sum(axis=-1), mean1.sum(axis=-1)

    def tau(self, a: Any) -> Any:
        return self.decision.contrast(*self.means(a))

    def margin(self, a: Any) -> Any:
        """Return how far the means are from reversing the decision: 0 or less on a reversal."""
        if self.linear:
            return self.excess + (a - self.assumed) @ self.slope
        return self.decision.margin(*self.means(a))

    def spread(self, points: np.ndarray, noise: Noise, gain: Any = None) -> Spread:
        """Return the effect's sampling law at each point. `gain` multiplies each arm's error there."""
        means = np.array([np.broadcast_to(mean, len(points)) for mean in self.means(points)])
        batches = loadings(self.layers, self.cells.sums, points, means, gain)
        return noise.spread(batches, len(points), self.decision.contrast, self.decision.means)

    def reverses(self, a: Any) -> Any:
        return self.margin(a) <= self.decision.tolerance

    def divergence(self, a: Any, log: Callable[[Any], Any] = np.log) -> Any:
        return sum(block.divergence(part, log) for block, part in self.split(a))

    def split(self, a: Any) -> Iterator[tuple[Block, Any]]:
        start = 0
        for block in self.blocks:
            yield block, a[..., start : (start := start + len(block.assumed))]

    def with_part(self, point: np.ndarray, block: Block, values: np.ndarray) -> np.ndarray:
        return np.concatenate([values if own is block else part for own, part in self.split(point)])

    def _joined(self, attribute: str) -> np.ndarray:
        return np.concatenate([getattr(block, attribute) for block in self.blocks])

    assumed = cached_property(lambda self: self._joined("assumed"))
    lower = cached_property(lambda self: self._joined("lower"))
    upper = cached_property(lambda self: self._joined("upper"))
    free = cached_property(lambda self: self._joined("free"))

    @cached_property
    def is_probability(self) -> np.ndarray:
        return np.concatenate([np.full(len(b.assumed), b.bounds == (0, 1)) for b in self.blocks])

    @cached_property
    def slope(self) -> np.ndarray:
        """The margin's gradient at the assumed point; everywhere, if the problem is linear."""
        return self.decision.weights @ self.reach if self.linear else self.margin_gradient(self.assumed)

    @cached_property
    def excess(self) -> float:
        """The margin at the assumed point."""
        return float(self.decision.margin(*self.decision.means))

    def margin_gradient(self, a: np.ndarray) -> np.ndarray:
        return self.slope if self.linear else self.margin(a + STEP * 1j * np.eye(len(a))).imag / STEP

    def divergence_gradient(self, a: np.ndarray) -> np.ndarray:
        return np.concatenate([block.divergence_gradient(part) for block, part in self.split(a)])

    def mobility(self, a: np.ndarray) -> np.ndarray:
        return np.concatenate([block.mobility(part) for block, part in self.split(a)])

    @cached_property
    def extreme(self) -> np.ndarray:
        """The point furthest towards a reversal. It may be infinite."""
        return self.blocks[0].furthest(self)

    @property
    def cost(self) -> int:
        """The work of trying a point, in coordinates drawn."""
        return len(self.assumed)

    @property
    def nearest(self) -> np.ndarray | None:
        """The nearest reversal, of a problem that can find its own."""
        return None

    def completed(self, replicates: list[Any], seed: int) -> list["Problem"]:
        """Give its replicates whatever noise their cells do not hold."""
        return replicates

    def refuses(self, point: np.ndarray) -> bool:
        """Whether too little of the data bears out a reversal for it to be the worst case."""
        return False

    @property
    def cautions(self) -> list[str]:
        return []

    @cached_property
    def least_margin(self) -> float:
        return float(self.margin(self.extreme)) if np.isfinite(self.extreme).all() else -np.inf

    @property
    def reachable(self) -> bool:
        return self.least_margin <= self.decision.tolerance

    @property
    def on_edge(self) -> bool:
        """Whether only the boundary of the space reverses the decision."""
        return abs(self.least_margin) <= self.decision.tolerance < self.excess
