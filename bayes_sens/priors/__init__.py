"""Priors over how an assumption fails. A prior is a function from a `PriorContext` to a PyMC variable."""

from bayes_sens.priors.benchmark import Benchmark
from bayes_sens.priors.builtin import Beta, Dirichlet, LogNormal, Normal, TruncatedNormal
from bayes_sens.priors.confounder import Confounder, Eps
from bayes_sens.priors.context import PriorContext
from bayes_sens.priors.draws import FromDraws
from bayes_sens.priors.empirical import Empirical, EmpiricalFit
from bayes_sens.priors.misclassification import Misclassification
from bayes_sens.priors.missing import MissingShift

__all__ = [
    "Benchmark",
    "Beta",
    "Confounder",
    "Dirichlet",
    "Empirical",
    "EmpiricalFit",
    "Eps",
    "FromDraws",
    "LogNormal",
    "Misclassification",
    "MissingShift",
    "Normal",
    "PriorContext",
    "TruncatedNormal",
]
