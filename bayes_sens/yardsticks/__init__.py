"""Measures that readers already know, to set beside the worst case and the BSV."""

from bayes_sens.yardsticks.benchmarks import covariate_benchmarks
from bayes_sens.yardsticks.constant import eps_grid, eps_tipping_points
from bayes_sens.yardsticks.evalue import EValue, e_value
from bayes_sens.yardsticks.target import Transported, transport

__all__ = [
    "EValue",
    "Transported",
    "covariate_benchmarks",
    "e_value",
    "eps_grid",
    "eps_tipping_points",
    "transport",
]
