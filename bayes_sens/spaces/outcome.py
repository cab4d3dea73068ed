"""The outcome model may be wrong."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bayes_sens.core.blocks import UNDER, Block, Means, Risks
from bayes_sens.core.checks import choice
from bayes_sens.core.columns import label
from bayes_sens.core.divergences import TINY
from bayes_sens.core.options import option
from bayes_sens.core.strata import Strata, Sums
from bayes_sens.spaces.base import AGGREGATES, Aggregate, Stratified, residual_sd, stratum_weights
from bayes_sens.study import Study


@dataclass(frozen=True, kw_only=True, repr=False)
class OutcomeShift(Stratified):
    """An arm's mean outcome mu changes in each stratum of `by`, among the rows that match `where`.

    Parameters
    ----------
    arm
        1 for the outcome under treatment, 0 for that under control. With "both", the coordinates have
        dims (arm, stratum) and the divergence is the mean of the two arms'.
    where
        Levels that confine the shift, as in ``{"sex": 0}``.
    family
        The divergence in a stratum is the KL between two Bernoullis, or between two normals with the arm's
        residual variance. "auto" takes "bernoulli" for an outcome of 0 or 1; ask for it for a proportion.
    aggregate
        Combine the strata's divergences by their share of the "population", by their "mean" or their "sum".
    pool
        Join the strata that have fewer people than this in an arm.

    Examples
    --------
    >>> bs.worst_case(study, bs.OutcomeShift(arm=1)).tipping_point[:32]
    'the mean outcome under treatment'
    """

    arm: int | Literal["both"]
    where: Mapping[str, Any] | None = None
    family: Literal["auto", "bernoulli", "gaussian"] = "auto"
    aggregate: Aggregate = "population"

    title, question = "Outcome model", "what if an arm's mean outcomes are wrong?"
    stacks, corrects_outcomes = True, True

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.arm, bool | float) or self.arm not in (0, 1, "both"):
            raise ValueError(f'arm must be 0, 1 or "both"; got {self.arm!r}.')
        object.__setattr__(self, "arm", self.arm if isinstance(self.arm, str) else int(self.arm))
        choice("family", self.family, ("auto", "bernoulli", "gaussian"))
        if not isinstance(self.where, Mapping | None):
            raise TypeError(f'where must map covariates to levels, as in {{"sex": 0}}; got {self.where!r}.')
        levels = {
            name: v.item() if isinstance(v, np.generic) else v for name, v in (self.where or {}).items()
        }
        object.__setattr__(self, "where", levels or None)

    def __hash__(self) -> int:
        return hash((self.arm, self.by))

    @property
    def arms(self) -> tuple[int, ...]:
        return (0, 1) if isinstance(self.arm, str) else (self.arm,)

    @property
    def moves(self) -> set[Any]:
        return {(self.title, arm) for arm in self.arms}

    def block(self, study: Study, strata: Strata) -> Block:
        if not study.rows.method.models_outcome:
            raise ValueError(
                f"IPW has no outcome model to shift. Use PropensityShift, or {option('estimator', 'aipw')}."
            )
        share, where, both = strata.sums.share, self.where or {}, len(self.arms) > 1
        assumed = np.array([strata.sums.arm(arm).mu / share for arm in self.arms])
        noun = "the mean outcome" + "".join(f" with {name}={label(value)}" for name, value in where.items())
        noun += "" if both else f" {UNDER[self.arms[0]]}"
        if self.family == "bernoulli" or (self.family == "auto" and study.binary_outcome):
            assumed = as_risks(study, assumed)
            weight = [stratum_weights(self.aggregate, share, (own > 0) & (own < 1)) for own in assumed]
            subject = {
                "outcome": study.outcome,
                "treatment": study.treatment,
                "arm": self.arm,
                "where": {
                    name: (study.cells.margin([name]).covariates[name], v) for name, v in where.items()
                },
            }
            return Risks(
                self,
                "mu",
                noun,
                strata,
                assumed.ravel(),
                np.ravel(weight) / len(weight),
                per_arm=both,
                subject=subject,
            )
        sd = np.repeat([residual_sd(study, arm) for arm in self.arms], len(strata))
        weights = (
            np.tile(stratum_weights(self.aggregate, share, share > 0), len(assumed)) / sd**2 / len(assumed)
        )
        return Means(
            self, "mu", noun, strata, assumed.ravel(), weights, per_arm=both, scale=sd if both else sd[0]
        )

    def perturb(self, block: Block, cells: Sums, move: Any, own: Any) -> Sums:
        for arm in self.arms:
            shift, place = (move[..., arm, :], own[arm]) if block.per_arm else (move, own)
            a, b, seen, unseen, mean, _ = cells.arm(arm)
            if np.isfinite(
                block.upper
            ).all():  # every risk in a stratum goes the same part of its way to 0, or to 1
                assumed = block.assumed[place]
                down, up = shift * (shift <= 0) / (assumed + TINY), shift * (shift > 0) / (1 - assumed + TINY)
                a, b = a + down * a + up * (seen - a), b + down * (mean - a) + up * (unseen - mean + a)
            else:
                a, b = a + seen * shift, b + unseen * shift
            cells = cells.with_arm(arm, a, b)
        return cells

    def describe(self, block: Block) -> str:
        family = "Bernoulli" if isinstance(block, Risks) else "Gaussian"
        whose = (
            "both arms' mean outcomes, the mean of their" if block.per_arm else "an arm's mean outcome, the"
        )
        return f"for {whose} {family} KL divergence, {AGGREGATES[self.aggregate]}"


def as_risks(study: Study, means: np.ndarray) -> np.ndarray:
    near = 1e-14  # rounding in a mean of zeros or of ones
    if np.abs(means - 0.5).max() > 0.5 + near:
        raise ValueError(
            f"The fitted means of {study.outcome!r} run from {means.min():g} to {means.max():g}, and "
            'family="bernoulli" needs them between 0 and 1. Use family="gaussian".'
        )
    return np.where(np.abs(means - 0.5) > 0.5 - near, means > 0.5, means)
