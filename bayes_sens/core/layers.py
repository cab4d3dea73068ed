"""Apply each block's violation in turn to the cells that all their strata cut the study into."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bayes_sens.core.blocks import Block
from bayes_sens.core.strata import Strata, Sums

BATCH_VALUES = 8192  # violations times cells, so that a batch stays in the processor's cache
BATCH = 500  # violations, at most


@dataclass(frozen=True, eq=False)
class Layer:
    block: Block
    start: int  # of the block in a point
    own: np.ndarray  # each cell's place in the block, per arm where it has arms
    moves: np.ndarray  # 0 for the cells outside the block

    @classmethod
    def over(cls, cells: Strata, block: Block, start: int) -> "Layer":
        stratum = block.axis.locate(cells.covariates, len(cells))
        own = np.arange(len(block.assumed)).reshape(block.shape)[..., stratum]
        return cls(block, start, own, 1.0 * (block.free[own] & (stratum >= 0)))

    def __call__(self, cells: Sums, a: Any) -> Sums:
        move = (a[..., self.start + self.own] - self.block.assumed[self.own]) * self.moves
        return self.block.space.perturb(self.block, cells, move, self.own)

    def unbounded(self) -> "Layer":
        """A bound is on the study as it stands, and does not bear on how its sums could have differed."""
        infinite = np.full(len(self.block.assumed), np.inf)
        return replace(self, block=replace(self.block, lower=-infinite, upper=infinite))


def layers_of(cells: Strata, blocks: Sequence[Block]) -> list[Layer]:
    starts = np.cumsum([0, *(len(block.assumed) for block in blocks)]).tolist()
    layers = [Layer.over(cells, block, start) for block, start in zip(blocks, starts, strict=False)]
    return sorted(layers, key=lambda layer: layer.block.space.stage)


def applied(layers: Sequence[Layer], cells: Sums, a: Any) -> Sums:
    for layer in layers:
        cells = layer(cells, a)
    return cells


class Direct(NamedTuple):
    """Loadings worked out at each violation. The last axis is that of a Noise's columns."""

    means: np.ndarray
    arms: np.ndarray  # of each arm's sum
    total: np.ndarray  # of the total share, which divides both
    gain: Any

    def errors(self, first: Any, second: Any, noise: np.ndarray) -> np.ndarray:
        first, second, both = _weights(self, first, second)
        return (first * self.arms[0] + second * self.arms[1] - both * self.total) @ noise.T


class Affine(NamedTuple):
    """Loadings that are linear in the violation, so that those of each coordinate serve every point."""

    means: np.ndarray
    moves: np.ndarray  # by violation: 1, and then how far each coordinate has moved
    projected: Callable[
        [np.ndarray], np.ndarray
    ]  # a noise, on each arm's sum and the total, for each of those
    gain: Any

    def errors(self, first: Any, second: Any, noise: np.ndarray) -> np.ndarray:
        (first, second, both), (arm0, arm1, total) = _weights(self, first, second), self.projected(noise)
        if np.ndim(first):
            return np.hstack([first * self.moves, second * self.moves, -both * self.moves]) @ np.vstack(
                [arm0, arm1, total]
            )
        if not total[1:].any():  # the shares stay, and their total has no error
            return self.moves @ (first * arm0 + second * arm1)
        return np.hstack([self.moves, -both * self.moves]) @ np.vstack([first * arm0 + second * arm1, total])


def _weights(batch: Direct | Affine, first: Any, second: Any) -> tuple[Any, Any, np.ndarray]:
    if batch.gain is not None:
        first, second = first * batch.gain[0, :, None], second * batch.gain[1, :, None]
    return first, second, first * batch.means[0, :, None] + second * batch.means[1, :, None]


def loadings(
    layers: Sequence[Layer], cells: Sums, points: np.ndarray, means: np.ndarray, gain: Any
) -> Iterator[Direct | Affine]:
    """Yield, in batches, how the `means` at each point move with the cells' sums."""
    layers, width = [layer.unbounded() for layer in layers], points.shape[1]
    linear = len(layers) == 1 and layers[0].block.space.linear and 4 * width < min(len(points), 4 * BATCH)
    size = BATCH if linear else int(np.clip(BATCH_VALUES // len(cells.share), 64, BATCH))
    if linear:
        assumed = layers[0].block.assumed
        moves = np.hstack([np.ones((len(points), 1)), points - assumed])
        basis = _derivatives(layers, cells, assumed + np.eye(1 + width, width, -1))
        basis[:, 1:] -= basis[:, :1]
        last: list[np.ndarray] = []

        def projected(noise: np.ndarray) -> np.ndarray:
            if not last or last[0] is not noise:
                last[:] = noise, basis @ noise.T
            return last[1]

    for start in range(0, len(points), size):
        rows = slice(start, start + size)
        own = None if gain is None else gain[:, rows]
        if linear:
            yield Affine(means[:, rows], moves[rows], projected, own)
        else:
            found = _derivatives(layers, cells, points[rows])
            yield Direct(means[:, rows], found[:2], found[2], own)


def _derivatives(layers: Sequence[Layer], cells: Sums, points: np.ndarray) -> np.ndarray:
    """Return those of each arm's sum and of the total share, by point, in each cell's share, a0, b0, a1 and b1.

    A violation is a fixed linear function of the sums, so its value at a unit of one is the derivative.
    """
    nothing = Sums._make([0.0] * len(cells))
    per_share = cells.each(lambda part: part / np.where(cells.share > 0, cells.share, np.inf))
    units = [
        per_share._replace(share=1.0, a0=0.0, b0=0.0, a1=0.0, b1=0.0),
        nothing._replace(a0=1.0, a1=1.0),
        nothing._replace(b0=1.0, b1=1.0),
    ]
    share, a, b = (applied(layers, unit, points) for unit in units)
    found = np.zeros((3, len(points), 5, len(cells.share)))
    found[2, :, 0] = share.share
    for arm in (0, 1):
        for field, moved in ((0, share), (1 + 2 * arm, a), (2 + 2 * arm, b)):
            found[arm, :, field] = moved.means[arm]
    return found.reshape(3, len(points), -1)
