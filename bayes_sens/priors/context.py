"""What a prior is told about the space."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core.blocks import Block


@dataclass(frozen=True, eq=False, repr=False)
class PriorContext:
    """The coordinates that a prior must give values to. Every array has shape `shape`."""

    block: Block

    @property
    def shape(self) -> tuple[int, ...]:
        return self.block.shape

    @property
    def dims(self) -> tuple[str, ...]:
        return self.block.dims

    @property
    def assumed(self) -> np.ndarray:
        """The values that the study assumes."""
        return self._shaped(self.block.assumed)

    @property
    def lower(self) -> np.ndarray:
        return self._shaped(self.block.lower)

    @property
    def upper(self) -> np.ndarray:
        return self._shaped(self.block.upper)

    @property
    def free(self) -> np.ndarray:
        """False where a coordinate stays at its assumed value, whatever the prior gives it."""
        return self._shaped(self.block.free)

    @property
    def scale(self) -> Any:
        """The residual standard deviation for the means of a continuous outcome, and otherwise 1."""
        return self._shaped(self.block.scale) if np.ndim(self.block.scale) else self.block.scale

    @property
    def labels(self) -> pd.DataFrame:
        """A row per stratum, indexed by its label, with each covariate's level as text."""
        return self.block.axis.levels()

    def _shaped(self, flat: np.ndarray) -> np.ndarray:
        return flat.reshape(self.shape).copy()

    def __repr__(self) -> str:
        return f"PriorContext({self.block.name}, shape={self.shape}, dims={self.dims})"


Prior = Callable[[PriorContext], Any]
