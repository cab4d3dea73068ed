"""The priors of PreliZ and pymc-extras as PyMC variables. Neither library is imported."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import pymc as pm
import pytensor.tensor as pt

# The distributions of PreliZ that PyMC lacks, from those that it has.
MISSING: dict[str, Callable[[Any, Any], Any]] = {
    "BetaScaled": lambda d, size: d.lower + (d.upper - d.lower) * pm.Beta.dist(d.alpha, d.beta, size=size),
    "BetaPrime": lambda d, size: 1 / pm.Beta.dist(d.beta, d.alpha, size=size) - 1,
    "Frechet": lambda d, size: d.sigma / pm.Weibull.dist(d.alpha, 1, size=size),
    "LogLogistic": lambda d, size: pt.exp(pm.Logistic.dist(pt.log(d.alpha), 1 / d.beta, size=size)),
}


def from_preliz(prior: Any, shape: tuple[int, ...]) -> Any:
    build = MISSING.get(type(prior).__name__)
    return build(prior, shape) if build else _distribution(prior)


def _distribution(prior: Any) -> Any:
    kind = type(prior).__name__
    if kind in MISSING:
        return pm.CustomDist.dist(dist=lambda size: MISSING[kind](prior, size))
    if kind in ("Truncated", "Censored"):
        return getattr(pm, kind).dist(_distribution(prior.dist), lower=prior.lower, upper=prior.upper)
    if kind == "Mixture":
        return pm.Mixture.dist(prior.weights, [_distribution(part) for part in prior.dist])
    if kind != "Hurdle" and not hasattr(pm, kind):
        raise ValueError(f"PyMC has no twin of PreliZ's {kind}. Write it as a function of a PriorContext.")
    with pm.Model(model=None):
        variable = prior.to_pymc("value")
    variable.name = None
    return variable


def from_extras(prior: Any, dims: tuple[str, ...], name: str) -> Any:
    inner = prior = deepcopy(prior)
    while hasattr(inner, "dist"):  # a Scaled takes its dims from what it scales
        inner = inner.dist
    inner.dims = inner.dims or dims
    return prior.create_variable(name)
