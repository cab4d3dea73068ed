"""The built-in priors."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd

from bayes_sens.core.checks import listing, positive
from bayes_sens.core.problem import Block, Kind
from bayes_sens.priors.context import PriorContext
from bayes_sens.priors.laws import BetaLaw, DirichletLaw, Law, LogNormalLaw, NormalLaw

PerStratum: TypeAlias = float | pd.Series | Mapping[str, float]

SUITED = {
    "shares": "shares of strata: use Dirichlet",
    "risks": "risks: use Beta",
    "ratios": "ratios: use TruncatedNormal or LogNormal",
    "means": "means of a continuous outcome: use Normal",
    "shifts": "shifts in standard deviations: use Normal",
}


class BuiltIn:
    """A prior that reduces to a known law on each block of the kinds that it suits."""

    _kinds: ClassVar[tuple[Kind, ...]]

    def __call__(self, context: PriorContext) -> Any:
        return self.law(context._block).variable(context)

    def law(self, block: Block) -> Law:
        if block.kind not in self._kinds:
            raise ValueError(
                f"A {type(self).__name__} prior does not fit this space, whose coordinates are "
                f"{SUITED[block.kind]}, or a PyMC prior of your own."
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
        if "concentration" in self._given() and len(self._given()) > 1:
            raise ValueError("concentration sets the other parameters. Give it or them, not both.")

    def _given(self) -> dict[str, Any]:
        return {f.name: value for f in fields(self) if (value := getattr(self, f.name)) is not None}

    def __repr__(self) -> str:
        given = self._given() or {f.name: 1 for f in fields(self) if f.name != "concentration"}
        shown = (f"{name}={'<by stratum>' if np.ndim(v) else format(v, 'g')}" for name, v in given.items())
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dirichlet(_Parametric):
    """A prior on shares. `alpha` (1 by default, the uniform prior) is a number or a Series by stratum.

    `concentration` centres it on the study instead, with the spread of a sample of that many people.
    """

    alpha: PerStratum | None = None
    concentration: float | None = None

    _kinds = ("shares",)

    def _law(self, block: Block) -> Law:
        if self.concentration is not None:
            return DirichletLaw(self.concentration * block.assumed)
        return DirichletLaw(_aligned("alpha", self.alpha, block))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Beta(_Parametric):
    """Independent priors on risks. `alpha` and `beta` (1 by default) are numbers or Series by stratum.

    `concentration` centres each on the study instead, with the spread of a sample of that many people.
    """

    alpha: PerStratum | None = None
    beta: PerStratum | None = None
    concentration: float | None = None

    _kinds = ("risks",)

    def _law(self, block: Block) -> Law:
        if self.concentration is not None:
            mean = np.where(block.free, block.assumed, 0.5)
            return BetaLaw(self.concentration * mean, self.concentration * (1 - mean))
        return BetaLaw(_aligned("alpha", self.alpha, block), _aligned("beta", self.beta, block))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Normal(_Parametric):
    """Independent normals centred on the study, for a continuous outcome's means or additive confounding.

    `sigma` is in residual standard deviations of the outcome.
    """

    sigma: float = 1.0

    _kinds: ClassVar[tuple[Kind, ...]] = ("means", "shifts")

    def _law(self, block: Block) -> Law:
        return NormalLaw(block.assumed, self.sigma * block.scale, block.lower, block.upper)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TruncatedNormal(Normal):
    """Independent normals on the confounding ratios r, centred on 1 and truncated to the space."""

    _kinds = ("ratios",)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LogNormal(_Parametric):
    """Independent log-normals on the confounding ratios r, with median 1, conditioned on the space."""

    sigma: float = 0.2

    _kinds = ("ratios",)

    def _law(self, block: Block) -> Law:
        zero = np.zeros(len(block.assumed))
        return LogNormalLaw(NormalLaw(zero, self.sigma, zero - np.inf, np.log(block.upper)))


def default_prior(block: Block) -> BuiltIn:
    defaults = {"shares": Dirichlet, "risks": Beta, "ratios": TruncatedNormal}
    return defaults.get(block.kind, Normal)()


def _aligned(name: str, value: PerStratum | None, block: Block) -> np.ndarray:
    if not isinstance(value, pd.Series):
        return np.full(len(block.strata), 1.0 if value is None else value)
    strata = block.strata.index
    if value.index.has_duplicates or set(value.index) != set(strata):
        raise ValueError(
            f"{name} must have one value for each stratum. Its labels are {listing(value.index, 12)}; "
            f"the strata are {listing(strata, 12)}. Take the labels from study.strata(by).index."
        )
    return value.loc[strata].to_numpy(float)
