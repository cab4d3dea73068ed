"""Priors over how an assumption fails. A prior is a function from a `PriorContext` to a PyMC variable."""

from bayes_sens.priors.builtin import Beta, Dirichlet, LogNormal, Normal, TruncatedNormal
from bayes_sens.priors.context import PriorContext
from bayes_sens.priors.draws import FromDraws
from bayes_sens.priors.empirical import Empirical, EmpiricalFit

__all__ = [
    "Beta",
    "Dirichlet",
    "Empirical",
    "EmpiricalFit",
    "FromDraws",
    "LogNormal",
    "Normal",
    "PriorContext",
    "TruncatedNormal",
]
