"""The error of a study's sums once its rows are reweighted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import hstack

from bayes_sens.core.strata import membership


class Path(NamedTuple):
    """One way in which the units move a total: the product of some matrices, times one of the rows' derivatives."""

    name: str  # of the derivative
    matrices: Sequence[Any]


@dataclass(frozen=True, eq=False)
class RowNoise:
    """How independent units, or a posterior's draws, move any weighted total of some rows' terms."""

    terms: Mapping[str, Sequence[np.ndarray]]  # derivatives of each row's share, a0, b0, a1 and b1
    paths: Sequence[Path]
    survey: Any = None  # units by survey strata
    drawn: bool = False  # whether the units are a posterior's draws, each over the root of their number
    gain: float = 1.0

    def errors(self, growth: np.ndarray, loadings: np.ndarray, cell: np.ndarray | None = None) -> np.ndarray:
        """Return a row for each unit and a column for each total.

        A total has a column of `growth`, by row, and one of `loadings`, by sum and then by the rows' `cell`.
        """
        size = len(loadings) // 5
        moved = {}
        for name, fields in self.terms.items():
            if cell is None or size == 1:
                matrix = np.column_stack(fields)
            else:
                matrix = hstack([membership(cell, size, field) for field in fields], format="csr")
            moved[name] = (matrix @ (self.gain * loadings)) * growth
        total: Any = 0.0
        for name, matrices in self.paths:
            part = moved[name]
            for matrix in reversed(matrices):
                part = matrix @ part
            total += part
        if self.survey is not None:
            total -= self.survey @ (self.survey.T @ total / self.survey.sum(axis=0).clip(1)[:, None])
        return total

    def of_units(self, units: Any) -> "RowNoise":
        """Keep some of a posterior's draws."""
        if isinstance(units, slice):
            return self
        return replace(self, paths=[Path(name, [first[units], *rest]) for name, (first, *rest) in self.paths])

    def scaled(self, covariance: np.ndarray, totals: np.ndarray) -> "RowNoise":
        """Return it such that the difference of the arms' means has the variance that all the rows give it."""
        loadings = np.array([[totals[0].sum() - totals[1].sum(), -1, -1, 1, 1]]).T
        own, wanted = np.sum(self.errors(np.ones((1, 1)), loadings) ** 2), covariance @ [-1, 1] @ [-1, 1]
        return replace(self, gain=float(np.sqrt(max(wanted, 0) / own))) if own > 0 else self
