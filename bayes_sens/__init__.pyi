from . import datasets, plots, priors, subgroups
from .optimize import ConvergenceError, WorstCase, worst_case
from .priors import PriorContext
from .ranking import delta_curve, prior_curve, scan, value_of_information
from .report import Analysis, analyze, methods_paragraph
from .sampling import BSV, Adjusted, SamplingError, SamplingWarning, adjust, bsv, prior_ranges
from .sampling.model import build_model, summarize
from .spaces import Confounding, CovariateShift, Joint, JointLawShift, OutcomeShift, PropensityShift
from .study import Study
from .yardsticks import (
    EValue,
    Transported,
    covariate_benchmarks,
    e_value,
    eps_grid,
    eps_tipping_points,
    transport,
)

__all__ = [
    "BSV",
    "Adjusted",
    "Analysis",
    "Confounding",
    "ConvergenceError",
    "CovariateShift",
    "EValue",
    "Joint",
    "JointLawShift",
    "OutcomeShift",
    "PriorContext",
    "PropensityShift",
    "SamplingError",
    "SamplingWarning",
    "Study",
    "Transported",
    "WorstCase",
    "adjust",
    "analyze",
    "bsv",
    "build_model",
    "covariate_benchmarks",
    "datasets",
    "delta_curve",
    "e_value",
    "eps_grid",
    "eps_tipping_points",
    "methods_paragraph",
    "plots",
    "prior_curve",
    "prior_ranges",
    "priors",
    "scan",
    "subgroups",
    "summarize",
    "transport",
    "value_of_information",
    "worst_case",
]
