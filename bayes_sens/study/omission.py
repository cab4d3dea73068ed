"""What leaving out a measured covariate would do: a yardstick for one that was never measured."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayes_sens.core.blocks import Block, Ratios
from bayes_sens.core.checks import listing
from bayes_sens.study.factors import factors
from bayes_sens.study.study import Study


@dataclass(frozen=True, eq=False)
class Omission:
    name: str
    covariates: tuple[str, ...]
    estimate: float  # without them
    bias: float  # of that estimate, on the scale of the interval
    missed: np.ndarray  # in each arm's mean
    counterfactual: np.ndarray  # each arm's B without them
    unseen: np.ndarray  # the share of the population whose outcome in each arm is counterfactual

    def point(self, block: Block) -> np.ndarray:
        """Return the constant confounding, for each arm, that would undo the omission."""
        ratios = isinstance(block, Ratios)
        per_unit = self.counterfactual if ratios else self.unseen * block.subject["sd"]
        moves = block.by_variable(block.free).any(axis=1) & (per_unit != 0)
        move = np.divide(self.missed, per_unit, out=np.zeros(2), where=moves)
        return np.maximum(1 + move, 1e-3) if ratios else move


def factors_of(study: Study, covariates: Sequence[str] | None = None) -> dict[str, tuple[str, ...]]:
    """Return the study's factors by name: all, or those that are named or have a column that is."""
    found = factors(study.rows.fitted.covariates, study.rows.sample.count)
    if covariates is None:
        return found
    owner = {name: name for name in found} | {
        column: name for name, columns in found.items() for column in columns
    }
    if unknown := [name for name in covariates if name not in owner]:
        raise ValueError(
            f"No covariate named {listing(unknown)}. The study has: {listing(study.covariates, 60)}."
        )
    return {owner[name]: found[owner[name]] for name in covariates}


def omissions(study: Study, covariates: Sequence[str] | None = None) -> list[Omission]:
    """Leave out each factor in turn."""
    return [_omit(study, name, columns) for name, columns in factors_of(study, covariates).items()]


def omission(study: Study, covariates: Sequence[str]) -> Omission:
    """Leave out some factors together."""
    return _omit(study, *group_of(study, covariates))


def group_of(study: Study, covariates: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    """Return the name of some factors taken together, and all their columns."""
    found = factors_of(study, covariates)
    return " + ".join(found), tuple(column for columns in found.values() for column in columns)


def _omit(study: Study, name: str, columns: tuple[str, ...]) -> Omission:
    reduced, contrast, total = study.totals_without(columns), study.contrast, study.cells.total
    full, short = study.totals_without(()).sum(axis=1), reduced.sum(axis=1)
    bias = float(contrast.linked(*short) - contrast.linked(*full))
    return Omission(
        name,
        columns,
        float(contrast(*short)),
        bias,
        full - short,
        reduced[:, 1],
        np.r_[total.treated, total.control],
    )
