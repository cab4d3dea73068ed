"""A prior on how the people who lack an outcome differ from those who have one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit, ndtri

from bayes_sens.core.blocks import Block, Means, Risks
from bayes_sens.core.checks import finite
from bayes_sens.priors.builtin import BuiltIn
from bayes_sens.priors.context import PriorContext
from bayes_sens.priors.laws import Law


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MissingShift(BuiltIn):
    """Each arm's log odds shift by Normal(mean, sigma), independently of the other arm's and alike in all strata.

    For a continuous outcome the means shift, in residual standard deviations. This is the calibrated prior of
    `MissingOutcomes`: at 0.7, the missing may well have twice or half the odds.

    Parameters
    ----------
    mean
        A number, or a pair for (control, treated). With a sigma of 0 the shifts are fixed.

    Examples
    --------
    >>> data = bs.datasets.nhefs()
    >>> study = bs.Study.from_data(data, treatment="qsmk", outcome="gained_5kg", covariates=["sex"], missing="model")
    >>> prior = bs.priors.MissingShift(mean=(1, -1), sigma=0)
    >>> round(bs.adjust(study, bs.MissingOutcomes(by=["sex"]), prior).estimate, 4)
    0.1154
    """

    mean: Any = 0.0
    sigma: float = 0.7

    _suits = (Risks, Means)

    def __post_init__(self) -> None:
        if np.shape(self.mean) not in ((), (2,)):
            raise ValueError(f"mean must be a number, or a pair for (control, treated); got {self.mean!r}.")
        means = tuple(finite("mean", each) for each in np.atleast_1d(self.mean).tolist())
        object.__setattr__(self, "mean", means if len(means) > 1 else means[0])
        if finite("sigma", self.sigma) < 0:
            raise ValueError(f"sigma must be 0 or more; got {self.sigma!r}.")

    def __repr__(self) -> str:
        return f"MissingShift({f'mean={self.mean}, ' if np.any(self.mean) else ''}sigma={self.sigma:g})"

    def _law(self, block: Block) -> Law:
        if not block.per_arm:
            raise ValueError(
                "MissingShift moves both arms, and this space has one. Use it on MissingOutcomes()."
            )
        return ArmShiftLaw(block, np.broadcast_to(self.mean, 2), self.sigma)


@dataclass(frozen=True, eq=False)
class ArmShiftLaw(Law):
    block: Block
    mean: np.ndarray
    sigma: float

    def at(self, z: Any, inverse_logit: Any = expit) -> Any:
        """`z` has the arms on its last axis."""
        block = self.block
        shift = (self.mean + self.sigma * z)[..., np.repeat([0, 1], len(block.axis))]
        if isinstance(block, Risks):
            return inverse_logit(shift + logit(np.where(block.free, block.assumed, 0.5)))
        return shift * block.scale + block.assumed

    def variable(self, context: PriorContext) -> Any:
        import pymc as pm

        return self.at(pm.Normal("z", dims="arm"), pm.math.invlogit).reshape(context.shape)

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return self.at(rng.standard_normal((size, 2)))

    def quantile(self, level: float) -> np.ndarray:
        return self.at(np.full(2, ndtri(level)))
