"""The E-value."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from bayes_sens.core.checks import fraction
from bayes_sens.core.display import Displayed, Summary, format_number
from bayes_sens.core.problem import Decision
from bayes_sens.spaces import decision_of
from bayes_sens.study import Study

LOG_RISK_RATIO_PER_SD = 0.91
LARGEST_BIAS = 1e12


@dataclass(frozen=True, repr=False)
class EValue(Displayed):
    """The E-value of the estimate, and of the confidence limit nearer to delta."""

    estimate: float
    limit: float
    delta: float
    level: float
    approximate: bool

    def _summary(self) -> Summary:
        sentences = [
            f"To take the estimate to {self.delta:g}, a hidden confounder would need risk ratios of "
            f"{format_number(self.estimate)} with both treatment and outcome, beyond the measured covariates."
        ]
        if not math.isnan(self.limit):
            sentences.append(f"For the {self.level:.0%} interval to reach it, {format_number(self.limit)}.")
        if self.approximate:
            sentences.append("The outcome is continuous, so its risk ratio is an approximation.")
        return Summary(f"E-value {format_number(self.estimate)}", sentences)


def e_value(study: Study, *, delta: float | None = None, level: float = 0.95) -> EValue:
    """Return the E-value, B + sqrt(B (B - 1)) for the bias factor B that takes the estimate to `delta`.

    For a binary outcome with standardised risks p1 > p0 and a treated share f, B solves
    (p1 - p0 B) (f + (1 - f) / B) = delta; at delta 0 it is the risk ratio. For a continuous outcome,
    B = exp(0.91 d) for the standardised difference d (VanderWeele and Ding 2017). On the ratio scale, B is the ratio
    over `delta`.

    Examples
    --------
    >>> result = bs.e_value(study)
    >>> 1 < result.limit < result.estimate
    True
    """
    decision, level = decision_of(study, delta), fraction("level", level)
    binary = study.binary_outcome
    bias = _ratio_bias if study.scale == "ratio" else _binary_bias if binary else _continuous_bias
    limit = bias(study, decision, level) if study.uncertainty else math.nan
    estimate, limit = (
        factor + math.sqrt(factor * (factor - 1)) for factor in (bias(study, decision, 0), limit)
    )
    return EValue(estimate, limit, decision.delta, level, not binary and bias is not _ratio_bias)


def _nearer(study: Study, decision: Decision, level: float) -> float:
    """Return the confidence limit on delta's side or, at level 0, the estimate."""
    return study.interval(level)[decision.sign < 0] if level else study.estimate


def _ratio_bias(study: Study, decision: Decision, level: float) -> float:
    return max((_nearer(study, decision, level) / decision.delta) ** decision.sign, 1)


def _continuous_bias(study: Study, decision: Decision, level: float) -> float:
    distance, total = decision.sign * (_nearer(study, decision, level) - decision.delta), study.cells.total
    sd = math.sqrt(np.r_[total.control, total.treated] @ study.rows.residual_sd**2)
    return math.exp(min(LOG_RISK_RATIO_PER_SD * max(distance, 0) / sd, 300)) if sd else math.inf


def _binary_bias(study: Study, decision: Decision, level: float) -> float:
    """A negative effect is a positive one with the arms swapped."""
    order, total = slice(None, None, int(decision.sign)), study.cells.total
    (low, high), (f_low, f_high) = study.means[order], np.r_[total.control, total.treated][order]
    scatter = np.zeros((2, 2))
    if level and study.uncertainty and study.standard_error:
        errors = (study.estimate - _nearer(study, decision, level)) / study.standard_error
        scatter = errors**2 * study.uncertainty.covariance[order, order]

    def margin(log_bias: float) -> float:
        weights = np.array([-(bias := math.exp(log_bias)), 1])
        reach = math.sqrt(max(weights @ scatter @ weights, 0))
        return (high - low * bias - reach) * (f_high + f_low / bias) - decision.sign * decision.delta

    if margin(0) <= 0:
        return 1.0
    most = math.log(LARGEST_BIAS)
    return math.inf if margin(most) > 0 else math.exp(brentq(margin, 0, most))
