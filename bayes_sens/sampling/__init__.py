"""The Bayesian sensitivity value: one file per method, each with the contract in `contract`."""

from bayes_sens.sampling.adjusted import Adjusted, adjust
from bayes_sens.sampling.contract import MAX_VALUES, SamplingError
from bayes_sens.sampling.diagnostics import SamplingWarning
from bayes_sens.sampling.dispatch import Method, answer, bsv, check_options, prior_ranges
from bayes_sens.sampling.prior import draw_prior
from bayes_sens.sampling.result import BSV

__all__ = [
    "BSV",
    "MAX_VALUES",
    "Adjusted",
    "Method",
    "SamplingError",
    "SamplingWarning",
    "adjust",
    "answer",
    "bsv",
    "check_options",
    "draw_prior",
    "prior_ranges",
]
