"""The Bayesian sensitivity value: one file per method, each with the contract in `contract`."""

from bayes_sens.sampling.contract import MAX_VALUES, SamplingError
from bayes_sens.sampling.diagnostics import SamplingWarning
from bayes_sens.sampling.dispatch import Method, bsv, check_options, draw_prior, estimate, prior_ranges
from bayes_sens.sampling.result import BSV

__all__ = [
    "BSV",
    "MAX_VALUES",
    "Method",
    "SamplingError",
    "SamplingWarning",
    "bsv",
    "check_options",
    "draw_prior",
    "estimate",
    "prior_ranges",
]
