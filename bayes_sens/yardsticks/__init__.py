"""Measures that readers already know, to set beside the worst case and the BSV."""

from bayes_sens.yardsticks.benchmarks import covariate_benchmarks
from bayes_sens.yardsticks.bounds import ConfoundingBounds
from bayes_sens.yardsticks.constant import eps_grid, eps_tipping_points
from bayes_sens.yardsticks.evalue import EValue, e_value
from bayes_sens.yardsticks.marginal import LambdaValue, lambda_bounds, lambda_value
from bayes_sens.yardsticks.partial_r2 import RobustnessValue, r2_benchmarks, r2_bounds, robustness_value
from bayes_sens.yardsticks.target import Transported, transport

__all__ = [
    "ConfoundingBounds",
    "EValue",
    "LambdaValue",
    "RobustnessValue",
    "Transported",
    "covariate_benchmarks",
    "e_value",
    "eps_grid",
    "eps_tipping_points",
    "lambda_bounds",
    "lambda_value",
    "r2_benchmarks",
    "r2_bounds",
    "robustness_value",
    "transport",
]
