"""The built-in priors."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd

from bayes_sens.core.blocks import Block, Means, Ratios, Risks, Shares, Shifts
from bayes_sens.core.checks import fraction, listing, positive
from bayes_sens.core.tilt import Tilts
from bayes_sens.priors.context import PriorContext
from bayes_sens.priors.laws import BetaLaw, DirichletLaw, Law, LogNormalLaw, NormalLaw
from bayes_sens.priors.tilt import TiltLaw

PerStratum: TypeAlias = float | pd.Series | Mapping[str, float]


class BuiltIn:
    """A prior that reduces to a known law on each block of the geometries that it suits."""

    _suits: ClassVar[tuple[type[Block], ...]]

    def __call__(self, context: PriorContext) -> Any:
        return self.law(context.block).variable(context)

    def fitted(self, study: Any) -> "BuiltIn":
        """Return the prior with whatever it takes from the study."""
        return self

    def law(self, block: Block) -> Law:
        if not isinstance(block, self._suits):
            raise ValueError(
                f"A {type(self).__name__} prior does not fit this space, whose coordinates are "
                f"{block.holds}, or a PyMC prior of your own."
            )
        return self._law(block)

    def _law(self, block: Block) -> Law:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class _Parametric(BuiltIn):
    def __post_init__(self) -> None:
        for name, value in self._given().items():
            if name in ("alpha", "beta") and isinstance(value, pd.Series | Mapping):
                labelled = pd.Series(value).map(lambda number, name=name: positive(f"Every {name}", number))
                object.__setattr__(self, name, labelled)
            elif np.ndim(value):
                raise ValueError(
                    f"{name} must be a number or, for alpha and beta, a Series labelled by stratum, like "
                    "study.strata(by)['share']. Bare positions could be matched to the wrong strata."
                )
            else:
                object.__setattr__(self, name, positive(name, value))
        if (whole := {"concentration", "smd"} & set(self._given())) and len(self._given()) > 1:
            raise ValueError(f"{min(whole)} sets the other parameters. Give it or them, not both.")

    def _given(self) -> dict[str, Any]:
        return {f.name: value for f in fields(self) if (value := getattr(self, f.name)) is not None}

    def __repr__(self) -> str:
        given = self._given() or {f.name: 1 for f in fields(self) if f.name not in ("concentration", "smd")}
        shown = (f"{name}={'<by stratum>' if np.ndim(v) else format(v, 'g')}" for name, v in given.items())
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dirichlet(_Parametric):
    """A prior on shares. `alpha` (1 by default, the uniform prior) is a number or a Series by stratum.

    `concentration` centres it on the study instead, with the spread of a sample of that many people. So does
    `smd`, the standard deviation of each share's move as a standardised difference: a concentration of 1 / smd^2 - 1.

    Examples
    --------
    >>> bs.prior_ranges(study, bs.CovariateShift(by=["sex"]), bs.priors.Dirichlet(smd=0.25)).round(1).iloc[0].tolist()
    [0.5, 0.3, 0.5, 0.7]
    """

    alpha: PerStratum | None = None
    concentration: float | None = None
    smd: float | None = None

    _suits = (Shares,)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.smd is not None:
            fraction("smd", self.smd)

    def _law(self, block: Block) -> Law:
        if self.smd is not None:
            return DirichletLaw((1 / self.smd**2 - 1) * block.assumed)
        if self.concentration is not None:
            return DirichletLaw(self.concentration * block.assumed)
        return DirichletLaw(_aligned("alpha", self.alpha, block))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Beta(_Parametric):
    """Independent priors on risks. `alpha` and `beta` (1 by default) are numbers or Series by stratum.

    `concentration` centres each on the study instead, with the spread of a sample of that many people.

    Examples
    --------
    >>> bs.adjust(study, bs.OutcomeShift(arm=1), bs.priors.Beta(concentration=200)).prior
    'Beta(concentration=200)'
    """

    alpha: PerStratum | None = None
    beta: PerStratum | None = None
    concentration: float | None = None

    _suits = (Risks,)

    def _law(self, block: Block) -> Law:
        if self.concentration is not None:
            mean = np.where(block.free, block.assumed, 0.5)
            return BetaLaw(self.concentration * mean, self.concentration * (1 - mean))
        return BetaLaw(_aligned("alpha", self.alpha, block), _aligned("beta", self.beta, block))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Normal(_Parametric):
    """Independent normals centred on the study, for a continuous outcome's means or additive confounding.

    `sigma` is in residual standard deviations of the outcome. On a MeanShift it is in each covariate's standard
    deviations, and the means move with the covariates' own correlations.

    Examples
    --------
    >>> bs.adjust(study, bs.Confounding(additive=True), bs.priors.Normal(sigma=0.1)).p_wrong < 0.01
    True
    """

    sigma: float = 1.0

    _suits: ClassVar[tuple[type[Block], ...]] = (Means, Shifts, Tilts)

    def _law(self, block: Block) -> Law:
        if isinstance(block, Tilts):
            return TiltLaw(block.axis.few, self.sigma)
        return NormalLaw(
            block.assumed, np.full(len(block.assumed), self.sigma) * block.scale, block.lower, block.upper
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TruncatedNormal(Normal):
    """Independent normals on the confounding ratios r, centred on 1 and truncated to the space.

    Examples
    --------
    >>> ranges = bs.prior_ranges(study, bs.Confounding(), bs.priors.TruncatedNormal(sigma=0.1))
    >>> ranges.round(2).iloc[0].tolist()
    [1.0, 0.84, 1.0, 1.16]
    """

    _suits = (Ratios,)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LogNormal(_Parametric):
    """Independent log-normals on the confounding ratios r, with median 1, conditioned on the space.

    Examples
    --------
    >>> bs.prior_ranges(study, bs.Confounding(), bs.priors.LogNormal(sigma=0.2)).round(2).iloc[0].tolist()
    [1.0, 0.72, 1.0, 1.39]
    """

    sigma: float = 0.2

    _suits = (Ratios,)

    def _law(self, block: Block) -> Law:
        zero = np.zeros(len(block.assumed))
        return LogNormalLaw(NormalLaw(zero, zero + self.sigma, zero - np.inf, np.log(block.upper)))


def default_prior(block: Block) -> BuiltIn:
    return next(
        family for family in (Dirichlet, Beta, TruncatedNormal, Normal) if isinstance(block, family._suits)
    )()


def _aligned(name: str, value: PerStratum | None, block: Block) -> np.ndarray:
    if not isinstance(value, pd.Series):
        return np.full(len(block.assumed), 1.0 if value is None else value)
    strata = block.axis.index
    if value.index.has_duplicates or set(value.index) != set(strata):
        raise ValueError(
            f"{name} must have one value for each stratum. Its labels are {listing(value.index, 12)}; "
            f"the strata are {listing(strata, 12)}. Take the labels from study.strata(by).index."
        )
    return np.resize(value.loc[strata].to_numpy(float), len(block.assumed))
