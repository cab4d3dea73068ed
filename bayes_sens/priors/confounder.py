"""Priors on confounding in an epidemiologist's words. One draw serves all strata and both arms."""

from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from bayes_sens.core.blocks import Ratios
from bayes_sens.core.checks import finite, positive
from bayes_sens.priors.choice import prior_name
from bayes_sens.priors.context import PriorContext


class Composed:
    """A prior whose arguments are numbers or scalar distributions, of any kind that a custom prior may be."""

    def scalar(self, name: str, context: PriorContext, given: Any = None) -> Any:
        from bayes_sens.priors.custom.program import named_value

        return named_value(getattr(self, name) if given is None else given, name, context)

    def __repr__(self) -> str:
        shown = (f"{field.name}={prior_name(getattr(self, field.name))}" for field in fields(self))  # type: ignore[arg-type]
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True, eq=False, repr=False)
class Eps(Composed):
    """A prior on eps itself, with eps0 = eps1: how many times higher the treated people's outcomes are anyway.

    Parameters
    ----------
    eps
        A number, a scalar distribution, or a function of a `PriorContext` that returns eps: one value, one for each
        stratum, or one for each arm and stratum.

    Examples
    --------
    >>> import pymc as pm
    >>> prior = bs.priors.Eps(pm.LogNormal.dist(np.log(1.2), 0.1))
    >>> bs.adjust(study, bs.Confounding(), prior).estimate < study.estimate
    True
    """

    eps: Any

    def __post_init__(self) -> None:
        if isinstance(self.eps, Real):
            positive("eps", self.eps)

    def __call__(self, context: PriorContext) -> Any:
        if isinstance(self.eps, Real):
            _require_risks(self, float(self.eps), context)
        return _as_ratios(self, self.scalar("eps", context), context)


@dataclass(frozen=True, eq=False, repr=False)
class Confounder(Composed):
    """A hidden yes-or-no trait, which gives eps = (1 + (RR - 1) in_treated) / (1 + (RR - 1) in_controls).

    Parameters
    ----------
    in_treated, in_controls
        Its prevalence in each arm, among people with the same covariates. A number or a scalar distribution.
    risk_ratio
        RR, how many times it multiplies the mean outcome. Likewise.

    Examples
    --------
    >>> prior = bs.priors.Confounder(in_treated=0.4, in_controls=0.2, risk_ratio=2)
    >>> abs(bs.adjust(study, bs.Confounding(), prior).estimate - study.tau(eps0=7 / 6, eps1=7 / 6)) < 1e-9
    True
    """

    in_treated: Any
    in_controls: Any
    risk_ratio: Any

    def __post_init__(self) -> None:
        for name in ("in_treated", "in_controls"):
            if isinstance(value := getattr(self, name), Real) and not 0 <= finite(name, value) <= 1:
                raise ValueError(f"{name} is a prevalence, so it must be from 0 to 1; got {value!r}.")
        if isinstance(self.risk_ratio, Real):
            positive("risk_ratio", self.risk_ratio)

    def __call__(self, context: PriorContext) -> Any:
        import pytensor.tensor as pt

        given = self.in_treated, self.in_controls, self.risk_ratio
        if all(isinstance(each, Real) for each in given):
            _require_risks(self, _bias(*given), context)
        treated, controls, ratio = (self.scalar(field.name, context) for field in fields(self))
        possible = (abs(treated - 0.5) <= 0.5) & (abs(controls - 0.5) <= 0.5) & (ratio > 0)
        # An impossible draw is outside the space.
        return _as_ratios(self, pt.where(possible, _bias(treated, controls, ratio), -1.0), context)


def _bias(treated: Any, controls: Any, ratio: Any) -> Any:
    return (1 + (ratio - 1) * treated) / (1 + (ratio - 1) * controls)


def _require_risks(prior: Composed, eps: float, context: PriorContext) -> None:
    if not isinstance(block := context.block, Ratios):
        return
    most, inverse_least = block.by_variable(block.upper).min(axis=1)
    if eps > most or 1 / eps > inverse_least:
        raise ValueError(
            f"{prior!r} has an eps of {eps:.3g}, which would take a counterfactual risk above 1. This study allows "
            f"{1 / inverse_least:.3g} to {most:.3g}. Give a weaker one, or use Confounding(bounded=False)."
        )


def _as_ratios(prior: Composed, eps: Any, context: PriorContext) -> Any:
    import pytensor.tensor as pt

    if not isinstance(block := context.block, Ratios):
        raise ValueError(
            f"{type(prior).__name__} is a prior on the ratios of Confounding(), and this space's coordinates are "
            f"{block.holds}."
        )
    return block.derived(eps * pt.ones(context.shape))["eps"]
