"""The E-value."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from bayes_sens.core.checks import fraction
from bayes_sens.core.display import Displayed, Summary, format_number
from bayes_sens.spaces import decision_of
from bayes_sens.study import Study
from bayes_sens.study.standard_error import standard_error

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


def e_value(study: Study, *, delta: float = 0.0, level: float = 0.95) -> EValue:
    """Return the E-value, B + sqrt(B (B - 1)) for the bias factor B that takes the estimate to `delta`.

    For a binary outcome with standardised risks p1 > p0 and a treated share f, B solves
    (p1 - p0 B) (f + (1 - f) / B) = delta; at delta 0 it is the risk ratio. For a continuous outcome,
    B = exp(0.91 d) for the standardised difference d (VanderWeele and Ding 2017).
    """
    decision = decision_of(study, delta)
    z = float(ndtri(0.5 + fraction("level", level) / 2))
    bias = _binary_bias if study.binary_outcome else _continuous_bias
    known = math.isfinite(study.standard_error)
    factors = (
        bias(study, delta, decision.sign, 0),
        bias(study, delta, decision.sign, z) if known else math.nan,
    )
    estimate, limit = (factor + math.sqrt(factor * (factor - 1)) for factor in factors)
    return EValue(estimate, limit, decision.delta, level, not study.binary_outcome)


def _continuous_bias(study: Study, delta: float, sign: float, z: float) -> float:
    distance = abs(study.estimate - delta) - (z and z * study.standard_error)
    sd = math.sqrt(np.r_[study._total.control, study._total.treated] @ study._residual_sd**2)
    return math.exp(min(LOG_RISK_RATIO_PER_SD * max(distance, 0) / sd, 300)) if sd else math.inf


def _binary_bias(study: Study, delta: float, sign: float, z: float) -> float:
    """Solve for the estimate less z standard errors. A negative effect is a positive one with the arms swapped."""
    order = slice(None, None, int(sign))
    (low, high), (f_low, f_high) = (
        study._arm_means[order],
        np.r_[study._total.control, study._total.treated][order],
    )
    var_low = var_high = covariance = 0.0
    if z:
        parts = study._sample, study._fit, study.estimator, study.estimand
        var_low, var_high = [standard_error(*parts, arms) ** 2 for arms in ((1, 0), (0, 1))][order]
        covariance = (var_low + var_high - study.standard_error**2) / 2

    def margin(log_bias: float) -> float:
        bias = math.exp(log_bias)
        spread = math.sqrt(max(var_high - 2 * bias * covariance + bias**2 * var_low, 0))
        return (high - low * bias - z * spread) * (f_high + f_low / bias) - sign * delta

    if margin(0) <= 0:
        return 1.0
    reach = math.log(LARGEST_BIAS)
    return math.inf if margin(reach) > 0 else math.exp(brentq(margin, 0, reach))
