"""One assumption's coordinates. Each subclass is a geometry: its divergence, its corners and its natural units."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Protocol

import numpy as np

from bayes_sens.core.display import format_number
from bayes_sens.core.divergences import KL, BernoulliKL, Divergence, HalfSquare
from bayes_sens.core.strata import Sums

SHARES_TOLERANCE = 1e-6
UNDER = ("under control", "under treatment")


class Assumption(Protocol):
    """What a block asks of the space that made it. `spaces.Stratified` explains each."""

    title: ClassVar[str]
    question: ClassVar[str]
    stage: ClassVar[int]
    linear: ClassVar[bool]
    stacks: ClassVar[bool]
    corrects_outcomes: ClassVar[bool]

    def perturb(self, block: "Block", cells: Sums, move: Any, own: Any) -> Sums: ...

    def describe(self, block: "Block") -> str: ...

    def default_prior(self, block: "Block") -> Any: ...

    def calibrated_prior(self, block: "Block") -> Any: ...


@dataclass(frozen=True, eq=False)
class Block:
    """Flat coordinates: one for each item of `axis` or, if `per_arm`, for each arm and item."""

    space: Assumption
    name: str  # of the PyMC variable
    noun: str  # what a coordinate is, in words
    axis: Any  # usually Strata, and always an Axis
    assumed: np.ndarray
    weight: np.ndarray  # in the divergence; 0 where a coordinate is held at its assumed value
    _: KW_ONLY
    lower: np.ndarray = None  # type: ignore[assignment]  # the geometry's own, by default
    upper: np.ndarray = None  # type: ignore[assignment]
    per_arm: bool = False
    scale: Any = 1.0  # the unit of a prior's sigma, for all coordinates or for each
    dim: str = "stratum"
    subject: Mapping[str, Any] = field(default_factory=dict)  # what its space and its priors need to know

    metric: ClassVar[Divergence] = HalfSquare()
    bounds: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    holds: ClassVar[str]  # what the coordinates are, and which priors suit them
    sums_to_one: ClassVar[bool] = False
    logarithmic: ClassVar[bool] = False  # whether its natural units are best drawn on a log axis
    unit: ClassVar[str] = ""
    units: ClassVar[str] = ""  # a sentence that explains them, where their names do not

    def __post_init__(self) -> None:
        for name, bound in zip(("lower", "upper"), self.bounds, strict=True):
            if getattr(self, name) is None:
                object.__setattr__(self, name, np.full(len(self.assumed), bound))

    @property
    def shape(self) -> tuple[int, ...]:
        return (2, len(self.axis)) if self.per_arm else (len(self.axis),)

    @property
    def dims(self) -> tuple[str, ...]:
        return ("arm", self.dim) if self.per_arm else (self.dim,)

    @property
    def coords(self) -> dict[str, list[Any]]:
        return ({"arm": [0, 1]} if self.per_arm else {}) | {self.dim: list(self.axis.index)}

    @cached_property
    def free(self) -> np.ndarray:
        return self.weight > 0

    # Geometry

    def divergence(self, a: Any, log: Callable[[Any], Any] = np.log) -> Any:
        return self.metric.terms(a, self.assumed, log) @ self.weight

    def divergence_gradient(self, a: np.ndarray) -> np.ndarray:
        return self.weight * self.metric.gradient(a, self.assumed)

    def costs(self, a: np.ndarray) -> np.ndarray:
        """Split the divergence into a part per coordinate, none negative."""
        return self.weight * self.metric.terms(a, self.assumed, np.log)

    def tangent(self, slope: np.ndarray) -> np.ndarray:
        """Return the part of a slope that lies along the block."""
        return slope

    def pushed(self, centre: np.ndarray, force: np.ndarray) -> np.ndarray:
        """Return the point of the block that minimises its divergence from `centre` plus force . a."""
        moved = self.metric.pushed(centre, force * self._compliance)
        return np.where(self.free, np.minimum(np.maximum(moved, self.lower), self.upper), self.assumed)

    def mobility(self, a: np.ndarray) -> np.ndarray:
        """Return how far each coordinate gives per unit of force: the inverse of D's curvature at `a`."""
        return self.metric.inverse_curvature(a) * self._compliance

    def extreme(self, slope: np.ndarray, tolerance: float) -> np.ndarray:
        """Return the least divergent of the points where slope . a is least. It may be infinite."""
        return np.where(self.free & (slope != 0), np.where(slope > 0, self.lower, self.upper), self.assumed)

    def furthest(self, problem: Any) -> np.ndarray:
        """Return the point that goes furthest towards a reversal, in a problem of this block alone."""
        return self.extreme(problem.slope, problem.decision.tolerance)

    def corners(self) -> Iterator[np.ndarray]:
        """Yield the points at which one stratum alone may carry a reversal, for a search to start towards."""
        return iter(())

    def normalised(self, points: np.ndarray, prior: str) -> np.ndarray:
        """Return a prior's draws with any rounding error removed, or refuse them."""
        return points

    @cached_property
    def _compliance(self) -> np.ndarray:
        return np.divide(1, self.weight, out=np.zeros(len(self.weight)), where=self.free)

    # Natural units

    @property
    def variables(self) -> tuple[str, ...]:
        """The names that users know, one for each row of `by_variable`."""
        return (f"{self.name}0", f"{self.name}1") if self.per_arm else (self.name,)

    @property
    def nouns(self) -> tuple[str, ...]:
        return tuple(f"{self.noun} {under}" for under in UNDER) if self.per_arm else (self.noun,)

    def by_variable(self, flat: np.ndarray) -> np.ndarray:
        return flat.reshape(*flat.shape[:-1], -1, len(self.axis))

    def in_units(self, a: np.ndarray) -> np.ndarray:
        """Turn flat coordinates into natural units, or back."""
        return a

    def from_units(self, values: np.ndarray) -> np.ndarray:
        return self.in_units(values)

    def reported(self, a: np.ndarray) -> np.ndarray:
        """Return values that `natural` can read one by one, so that their quantiles carry over."""
        return a

    def natural(self, a: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.variables, np.moveaxis(self.by_variable(self.in_units(a)), -2, 0), strict=True))

    def derived(self, value: Any) -> dict[str, Any]:
        """Return further variables to record beside a value of shape (..., *shape), an array or a tensor."""
        return {}

    def columns(self, a: np.ndarray) -> dict[str, np.ndarray]:
        """Return a worst case as the columns of a table."""
        arms = ("0", "1") if self.per_arm else ("",)
        points = {"assumed": self.by_variable(self.assumed), "worst": self.by_variable(a)}
        return {name + arm: rows[row] for row, arm in enumerate(arms) for name, rows in points.items()}

    def place(self, item: int) -> str:
        return "" if (label := self.axis.label(item)) == "all" else f" in {label}"

    def leading(self, a: np.ndarray) -> int:
        """Return the item of the axis that moves most."""
        return int(self.by_variable(self.costs(a)).sum(axis=0).argmax())

    def move(self, a: np.ndarray, item: int) -> str:
        """Say how an item moves."""
        before, after, free = (self.by_variable(flat)[:, item] for flat in (self.assumed, a, self.free))
        return ", and ".join(
            f"{noun}{self.place(item)} goes from {format_number(old)} to {format_number(new)}"
            for noun, old, new, moves in zip(self.nouns, before, after, free, strict=True)
            if moves
        )

    def range(self, row: int, item: int, assumed: float, ends: str) -> str:
        return f"{self.nouns[row]}{self.place(item)} (now {format_number(assumed)}) {ends}"


class Means(Block):
    holds = "means of a continuous outcome: use Normal"


class Risks(Block):
    metric, bounds, holds = BernoulliKL(), (0.0, 1.0), "risks: use Beta"


class Shares(Block):
    metric, bounds, holds, sums_to_one = KL(), (0.0, 1.0), "shares of strata: use Dirichlet", True

    def costs(self, a: np.ndarray) -> np.ndarray:
        return super().costs(a) + self.weight * (self.assumed - a)  # so that a falling share counts too

    def tangent(self, slope: np.ndarray) -> np.ndarray:
        return slope - slope @ self.assumed

    def extreme(self, slope: np.ndarray, tolerance: float) -> np.ndarray:
        mass = self.assumed * (slope <= slope.min() + tolerance)
        return mass / mass.sum()

    def corners(self) -> Iterator[np.ndarray]:
        return iter(np.eye(len(self.assumed)))

    def normalised(self, points: np.ndarray, prior: str) -> np.ndarray:
        total = points @ np.ones(points.shape[1])
        if abs(worst := total[np.abs(total - 1).argmax()] - 1) > SHARES_TOLERANCE:
            raise ValueError(
                f"The prior {prior} gives shares that sum to {1 + worst:.7g}, outside the space: they must sum "
                "to 1. Use a Dirichlet or a softmax, or divide by the sum."
            )
        return points / total[:, None]

    def place(self, item: int) -> str:
        return super().place(item).replace(" in ", " of ", 1)


class Departures(Block):
    """Coordinates of each arm that users know by name, and that need no assumed value beside them."""

    stem: ClassVar[str]

    @property
    def variables(self) -> tuple[str, ...]:
        return f"{self.stem}0", f"{self.stem}1"

    @property
    def nouns(self) -> tuple[str, ...]:
        return "", ""

    def columns(self, a: np.ndarray) -> dict[str, np.ndarray]:
        return self.natural(a)

    def move(self, a: np.ndarray, item: int) -> str:
        named = zip(self.natural(a).items(), self.by_variable(self.free)[:, item], strict=True)
        values = (
            f"{name} = {format_number(value[item])}{self.unit}" for (name, value), free in named if free
        )
        return " and ".join(values) + self.place(item)

    def range(self, row: int, item: int, assumed: float, ends: str) -> str:
        return f"{self.variables[row]}{self.place(item)} {ends}"


class Shifts(Departures):
    stem, unit, holds = "shift", " SD", "shifts in standard deviations: use Normal"
    units = (
        "shift0 is how far the treated people's mean outcome without treatment lies from the model's, and "
        "shift1 the same for the controls with treatment, in residual standard deviations (SD)."
    )

    def scaled(self, point: np.ndarray, times: Any, exp: Callable[[Any], Any] = np.exp) -> Any:
        """Return a violation like `point`, and `times` as strong."""
        return times * point

    def strength(self, point: np.ndarray) -> np.ndarray:
        """Return the coordinates on the scale where `scaled` multiplies them."""
        return point


class Ratios(Departures):
    """r0 = eps0 and r1 = 1 / eps1, in which the means are linear."""

    stem, bounds, logarithmic, holds = "eps", (0.0, np.inf), True, "ratios: use TruncatedNormal or LogNormal"
    units = (
        "eps0 is the mean outcome without treatment among the treated over that among like controls, and "
        "eps1 is the same ratio with treatment. Both are 1 without confounding."
    )

    def in_units(self, a: np.ndarray) -> np.ndarray:
        return self.derived(self.by_variable(a))["eps"].reshape(a.shape)

    def derived(self, value: Any) -> dict[str, Any]:
        with np.errstate(divide="ignore", over="ignore"):
            return {"eps": value ** np.array([[1.0], [-1.0]])}

    def scaled(self, point: np.ndarray, times: Any, exp: Callable[[Any], Any] = np.exp) -> Any:
        return exp(times * np.log(point))

    def strength(self, point: np.ndarray) -> np.ndarray:
        return np.log(point)
