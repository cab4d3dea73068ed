"""Apply each block's violation in turn to the cells that all their strata cut the study into."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayes_sens.core.blocks import Block
from bayes_sens.core.spread import Loadings
from bayes_sens.core.strata import Strata, Sums

BATCH_VALUES = 8192  # violations times cells, so that a batch stays in the processor's cache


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


def loadings(
    layers: Sequence[Layer], cells: Sums, points: np.ndarray, means: np.ndarray, gain: Any
) -> Iterator[Loadings]:
    """Yield, in batches, how the `means` at each point move with the cells' sums.

    A violation is a fixed linear function of the sums, so its value at a unit of one is the derivative.
    """
    layers, count = [layer.unbounded() for layer in layers], len(cells.share)
    nothing = Sums(*[0.0] * len(cells))
    per_share = cells.each(lambda part: part / np.where(cells.share > 0, cells.share, np.inf))
    units = [
        per_share._replace(share=1.0, a0=0.0, b0=0.0, a1=0.0, b1=0.0),
        nothing._replace(a0=1.0, a1=1.0),
        nothing._replace(b0=1.0, b1=1.0),
    ]
    size = int(np.clip(BATCH_VALUES // count, 64, 500))
    for start in range(0, len(points), size):
        batch, own = points[start : start + size], means[:, start : start + size]
        moved = [applied(layers, unit, batch) for unit in units]
        found = np.empty((3, 2, len(batch), count))
        for field, sums in enumerate(moved):
            found[field, 0], found[field, 1] = sums.means
        found[0] -= own[..., None] * moved[0].share  # the shares are divided by their total
        if gain is not None:
            found *= gain[:, start : start + size, None]
        yield Loadings(own, *found)
