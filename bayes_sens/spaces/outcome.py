"""The outcome model may be wrong."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bayes_sens.core.checks import choice, whole
from bayes_sens.core.columns import label
from bayes_sens.core.divergences import TINY
from bayes_sens.core.problem import Block, Decision, Problem
from bayes_sens.core.strata import Sums
from bayes_sens.spaces.base import Aggregate, Stratified, residual_sd, stratum_weights
from bayes_sens.study import Study


@dataclass(frozen=True, kw_only=True, repr=False)
class OutcomeShift(Stratified):
    """One arm's mean outcome mu changes in each stratum of `by`, among the rows that match `where`.

    Parameters
    ----------
    arm
        1 for the outcome under treatment, 0 for the outcome under control.
    where
        Levels that confine the shift, as in ``{"sex": 0}``.
    family
        The divergence in a stratum is the KL between two Bernoullis, or between two normals with the arm's
        residual variance. "auto" takes "bernoulli" for an outcome of 0 or 1; ask for it for a proportion.
    aggregate
        Combine the strata's divergences by their share of the "population", by their "mean" or their "sum".
    pool
        Join the strata that have fewer people than this in an arm.
    """

    arm: int
    where: Mapping[str, Any] | None = None
    family: Literal["auto", "bernoulli", "gaussian"] = "auto"
    aggregate: Aggregate = "population"

    _stage = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "arm", whole("arm", self.arm, 0, 1))
        choice("family", self.family, ("auto", "bernoulli", "gaussian"))
        if not isinstance(self.where, Mapping | None):
            raise TypeError(f'where must map covariates to levels, as in {{"sex": 0}}; got {self.where!r}.')
        levels = {
            name: v.item() if isinstance(v, np.generic) else v for name, v in (self.where or {}).items()
        }
        object.__setattr__(self, "where", levels or None)

    def __hash__(self) -> int:
        return hash((self.arm, self.by))

    def _problem(self, study: Study, decision: Decision) -> Problem:
        if study.estimator == "ipw":
            raise ValueError('IPW has no outcome model to shift. Use PropensityShift, or estimator="aipw".')
        strata = self._strata(study, self.where)
        share, one = strata.sums.share, np.ones(len(strata))
        assumed = (strata.sums.mu1 if self.arm else strata.sums.mu0) / share
        among = "".join(f" with {name}={label(value)}" for name, value in (self.where or {}).items())
        noun = f"the mean outcome{among} under {'treatment' if self.arm else 'control'}"
        subject = {
            "outcome": study.outcome,
            "treatment": study.treatment,
            "arm": self.arm,
            "where": {
                name: (study._margin([name]).covariates[name], v) for name, v in (self.where or {}).items()
            },
        }
        if self.family == "bernoulli" or (self.family == "auto" and study.binary_outcome):
            assumed = _as_risks(study, assumed)
            weight = stratum_weights(self.aggregate, share, (assumed > 0) & (assumed < 1))
            block = Block("mu", "risks", noun, strata, assumed, 0 * one, one, weight, subject=subject)
        else:
            sd = residual_sd(study, self.arm)
            weight = stratum_weights(self.aggregate, share, one > 0) / sd**2
            block = Block("mu", "means", noun, strata, assumed, -np.inf * one, np.inf * one, weight, sd)
        return self._made(block, decision, share if self.arm else -share)

    def _perturb(self, block: Block, cells: Sums, value: Any, own: Any) -> Sums:
        assumed, shift = block.assumed[own], value - block.assumed[own]
        a, b, mean = (cells.a1, cells.b1, cells.mu1) if self.arm else (cells.a0, cells.b0, cells.mu0)
        seen, unseen = (cells.treated, cells.control) if self.arm else (cells.control, cells.treated)
        if block.kind == "risks":  # every risk in a stratum goes the same part of its way to 0, or to 1
            down, up = shift * (shift <= 0) / (assumed + TINY), shift * (shift > 0) / (1 - assumed + TINY)
            a, b = a + down * a + up * (seen - a), b + down * (mean - a) + up * (unseen - mean + a)
        else:
            a, b = a + seen * shift, b + unseen * shift
        return cells._replace(a1=a, b1=b) if self.arm else cells._replace(a0=a, b0=b)


def _as_risks(study: Study, means: np.ndarray) -> np.ndarray:
    near = 1e-14  # rounding in a mean of zeros or of ones
    if np.abs(means - 0.5).max() > 0.5 + near:
        raise ValueError(
            f"The fitted means of {study.outcome!r} run from {means.min():g} to {means.max():g}, and "
            'family="bernoulli" needs them between 0 and 1. Use family="gaussian".'
        )
    return np.where(np.abs(means - 0.5) > 0.5 - near, means > 0.5, means)
