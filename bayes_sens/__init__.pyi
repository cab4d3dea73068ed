from . import datasets, priors, subgroups
from .optimize import ConvergenceError, WorstCase, worst_case
from .priors import PriorContext
from .sampling import BSV, SamplingError, bsv
from .spaces import Confounding, CovariateShift, Joint, JointLawShift, OutcomeShift, PropensityShift
from .study import Study

__all__ = [
    "BSV",
    "Confounding",
    "ConvergenceError",
    "CovariateShift",
    "Joint",
    "JointLawShift",
    "OutcomeShift",
    "PriorContext",
    "PropensityShift",
    "SamplingError",
    "Study",
    "WorstCase",
    "bsv",
    "datasets",
    "priors",
    "subgroups",
    "worst_case",
]
