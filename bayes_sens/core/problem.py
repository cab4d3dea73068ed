"""A space bound to a study and a decision: all that solvers and samplers see.

A point is a flat array of every block's coordinates. `tau`, `margin` and `divergence` take points on the
last axis, as NumPy arrays or PyTensor tensors.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np

from bayes_sens.core.divergences import KL, BernoulliKL, Divergence, HalfSquare
from bayes_sens.core.strata import Strata

Kind = Literal["shares", "risks", "means", "ratios", "shifts"]

DIVERGENCES: dict[Kind, Divergence] = {
    "shares": KL(),
    "risks": BernoulliKL(),
    "means": HalfSquare(),
    "ratios": HalfSquare(),
    "shifts": HalfSquare(),
}


@dataclass(frozen=True, eq=False)
class Block:
    """One assumption's coordinates, flat: a value per stratum or, for confounding, per arm and stratum."""

    name: str  # of the PyMC variable
    kind: Kind
    noun: str  # what a coordinate is, in words
    strata: Strata
    assumed: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    weight: np.ndarray  # in the divergence; 0 where a coordinate is held at its assumed value
    scale: float = 1.0  # the outcome's residual standard deviation, for means
    dim: str = "stratum"
    subject: Mapping[str, Any] = field(default_factory=dict)  # facts about the outcome that it concerns

    @property
    def per_arm(self) -> bool:
        return self.kind in ("ratios", "shifts")

    @property
    def shape(self) -> tuple[int, ...]:
        return (2, len(self.strata)) if self.per_arm else (len(self.strata),)

    @property
    def dims(self) -> tuple[str, ...]:
        return ("arm", self.dim) if self.per_arm else (self.dim,)

    @property
    def coords(self) -> dict[str, list[Any]]:
        return ({"arm": [0, 1]} if self.per_arm else {}) | {self.dim: list(self.strata.index)}

    @cached_property
    def free(self) -> np.ndarray:
        return self.weight > 0

    @property
    def metric(self) -> Divergence:
        return DIVERGENCES[self.kind]

    def divergence(self, a: Any, log: Callable[[Any], Any] = np.log) -> Any:
        return self.metric.terms(a, self.assumed, log) @ self.weight

    def costs(self, a: np.ndarray) -> np.ndarray:
        """Split the divergence into a part per coordinate, none negative, so that a falling share counts too."""
        terms = self.metric.terms(a, self.assumed, np.log)
        return self.weight * (terms - a + self.assumed if self.kind == "shares" else terms)

    def pushed(self, centre: np.ndarray, force: np.ndarray) -> np.ndarray:
        """Return the point of the block that minimises its divergence from `centre` plus force . a."""
        moved = self.metric.pushed(centre, force * self._compliance)
        return np.where(self.free, np.minimum(np.maximum(moved, self.lower), self.upper), self.assumed)

    def mobility(self, a: np.ndarray) -> np.ndarray:
        """Return how far each coordinate gives per unit of force: the inverse of D's curvature at `a`."""
        return self.metric.inverse_curvature(a) * self._compliance

    def extreme(self, slope: np.ndarray, tolerance: float) -> np.ndarray:
        """Return the least divergent of the points where slope . a is least. It may be infinite."""
        if self.kind == "shares":
            mass = self.assumed * (slope <= slope.min() + tolerance)
            return mass / mass.sum()
        return np.where(self.free & (slope != 0), np.where(slope > 0, self.lower, self.upper), self.assumed)

    @cached_property
    def _compliance(self) -> np.ndarray:
        return np.divide(1, self.weight, out=np.zeros(len(self.weight)), where=self.free)


class Effect(Protocol):
    """A tau that is not linear."""

    def __call__(self, a: Any) -> Any: ...

    def extreme(self, problem: "Problem") -> np.ndarray:
        """Return a point that reverses the decision if any does."""


@dataclass(frozen=True)
class Decision:
    estimate: float
    delta: float
    sign: float  # of estimate - delta; a bootstrap replicate keeps the original study's
    tolerance: float  # a margin this small is zero
    covers_delta: bool = False  # whether the estimate's 95% interval does


@dataclass(frozen=True, eq=False)
class Problem:
    name: str
    blocks: tuple[Block, ...]
    decision: Decision
    effect: np.ndarray | Effect  # tau's gradient where tau is linear
    parts: tuple["Problem", ...] = ()  # of a joint space, one per block
    conventions: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def linear(self) -> bool:
        return isinstance(self.effect, np.ndarray)

    def tau(self, a: Any) -> Any:
        if isinstance(self.effect, np.ndarray):
            return self.decision.estimate + (a - self.assumed) @ self.effect
        return self.effect(a)

    def margin(self, a: Any) -> Any:
        """Return how far tau is from reversing the decision: 0 or less on a reversal."""
        return self.decision.sign * (self.tau(a) - self.decision.delta)

    def reverses(self, a: Any) -> Any:
        return self.margin(a) <= self.decision.tolerance

    def divergence(self, a: Any, log: Callable[[Any], Any] = np.log) -> Any:
        return sum(block.divergence(part, log) for block, part in self.split(a))

    def split(self, a: Any) -> Iterator[tuple[Block, Any]]:
        start = 0
        for block in self.blocks:
            yield block, a[..., start : (start := start + len(block.assumed))]

    def _joined(self, attribute: str) -> np.ndarray:
        return np.concatenate([getattr(block, attribute) for block in self.blocks])

    assumed = cached_property(lambda self: self._joined("assumed"))
    lower = cached_property(lambda self: self._joined("lower"))
    upper = cached_property(lambda self: self._joined("upper"))
    free = cached_property(lambda self: self._joined("free"))

    @cached_property
    def is_probability(self) -> np.ndarray:
        return np.concatenate([np.full(len(b.assumed), b.kind in ("shares", "risks")) for b in self.blocks])

    @cached_property
    def slope(self) -> np.ndarray:
        """The margin's gradient at the assumed point; everywhere, if the problem is linear."""
        return self.margin_gradient(self.assumed)

    @cached_property
    def excess(self) -> float:
        """The margin at the assumed point."""
        return self.decision.sign * (self.decision.estimate - self.decision.delta)

    def margin_gradient(self, a: np.ndarray) -> np.ndarray:
        if isinstance(self.effect, np.ndarray):
            return self.decision.sign * self.effect
        return self.margin(a + 1e-30j * np.eye(len(a))).imag / 1e-30  # a complex step: exact to rounding

    def divergence_gradient(self, a: np.ndarray) -> np.ndarray:
        return np.concatenate([b.weight * b.metric.gradient(part, b.assumed) for b, part in self.split(a)])

    def mobility(self, a: np.ndarray) -> np.ndarray:
        return np.concatenate([block.mobility(part) for block, part in self.split(a)])

    @cached_property
    def extreme(self) -> np.ndarray:
        """The point furthest towards a reversal. It may be infinite."""
        if isinstance(self.effect, np.ndarray):
            return self.blocks[0].extreme(self.slope, self.decision.tolerance)
        return self.effect.extreme(self)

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
