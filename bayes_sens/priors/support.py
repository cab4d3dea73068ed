"""Hold draws of a prior against the space."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayes_sens.core.problem import Problem

BATCH_VALUES = 4_000_000  # held at once while a batch is made


@dataclass(frozen=True, eq=False)
class Batch:
    """Points, a row each, with the prior's other variables."""

    points: np.ndarray
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: np.ndarray) -> "Batch":
        return Batch(self.points[rows], {name: values[rows] for name, values in self.extras.items()})

    @staticmethod
    def joined(batches: Sequence["Batch"]) -> "Batch":
        extras = {name: np.concatenate([b.extras[name] for b in batches]) for name in batches[0].extras}
        return Batch(np.concatenate([batch.points for batch in batches]), extras)


def rows_at_once(problem: Problem, width: float = 0) -> int:
    """Return the size of a batch whose rows take `width` values to draw, besides those that tau needs."""
    cells = len(problem.cells)
    return int(np.clip(BATCH_VALUES / (width + 4 * len(problem.assumed) + 8 * cells), 2, 50_000))


def require_shapes(problem: Problem, name: str, values: Sequence[np.ndarray]) -> None:
    for block, value in zip(problem.blocks, values, strict=True):
        if value.shape[1:] != block.shape:
            raise ValueError(
                f"The prior {name} gives shape {value.shape[1:]}, and {problem.name} needs shape {block.shape}, "
                f"with dims {block.dims}. Pass dims=context.dims or shape=context.shape to its distribution."
            )


def checked(problem: Problem, name: str, values: Sequence[np.ndarray]) -> np.ndarray:
    """Return flat points from each block's draws, with the held coordinates at their assumed values."""
    require_shapes(problem, name, values)
    parts = []
    for block, value in zip(problem.blocks, values, strict=True):
        flat = np.asarray(value, float).reshape(len(value), -1)
        flat = flat if block.free.all() else np.where(block.free, flat, block.assumed)
        if not np.isfinite(flat).all():
            raise ValueError(
                f"The prior {name} gives non-finite draws of {block.name} (NaN or infinite). "
                "Check its parameters, and any log, root or division in it."
            )
        parts.append(block.normalised(flat, name))
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def beyond(problem: Problem, points: Any) -> Any:
    """Return how far each coordinate lies outside the space, for arrays or tensors."""
    return abs(points - points.clip(problem.lower, problem.upper))


def within(problem: Problem, points: np.ndarray) -> np.ndarray:
    """Return which coordinates of each point are within their bounds."""
    return (points >= problem.lower) & (points <= problem.upper)


def require_overlap(problem: Problem, name: str, points: np.ndarray) -> None:
    """Raise if some coordinate is out of bounds in every draw."""
    for block, (some, low, high) in problem.split(
        np.array([within(problem, points).any(axis=0), points.min(axis=0), points.max(axis=0)])
    ):
        if not some.all():
            i = int(some.argmin())
            raise ValueError(
                f"The prior {name} puts nothing inside the space: in {len(points):,} draws, {block.name} in stratum "
                f"{block.axis.label(i % len(block.axis))!r} ran from {low[i]:.3g} to {high[i]:.3g}, and it must "
                f"lie between {block.lower[i]:.3g} and {block.upper[i]:.3g}. See context.lower and context.upper."
            )
