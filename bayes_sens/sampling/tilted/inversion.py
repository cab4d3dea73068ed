"""P(c . G <= 0) for independent G_s ~ Gamma(alpha_s), by inverting its Laplace transform.

The transform is M(z) = prod (1 + z c_s)^-alpha_s, and the probability is the integral of M(z) / (2 pi i z)
up a vertical line. Through the saddle point the integrand hardly oscillates, so the trapezoid rule keeps its
relative accuracy however small the probability.
"""

import math
from typing import NamedTuple

import numpy as np

from bayes_sens.core.options import option
from bayes_sens.core.roots import falling_root
from bayes_sens.sampling.contract import SamplingError

TINY_ALPHA = 1e-5
MAX_EVALUATIONS = 10**8


class Saddle(NamedTuple):
    """The tilt t that makes M(t) / t least, and the gammas' rates 1 + t c under it."""

    tilt: float
    rates: np.ndarray


def saddle(c: np.ndarray, alpha: np.ndarray, size_biased: bool = False, enough: float = 0.05) -> Saddle:
    """`size_biased` multiplies M by the tilted mean of the negative part of c . G."""
    reach = -c.min()
    offset, pull, negative = 1 + c / reach, alpha * c / reach, np.minimum(c / reach, 0)

    def at(logit: float) -> Saddle:  # on this scale the smallest rate keeps its precision
        t = 1 / (1 + math.exp(-logit))
        return Saddle(t, t * offset + 1 / (1 + math.exp(logit)))

    def drift(logit: float) -> float:
        t, rates = at(logit)
        means = pull / rates
        bias = (means @ (negative / rates)) / (means @ (negative < 0)) if size_biased else 0.0
        return math.asinh(t * (means.sum() + bias) + 1)

    mean, variance = float(pull.sum()), float(pull @ c / reach)
    normal = 2 / (math.sqrt(mean**2 + 4 * variance) - mean + 1e-300)  # the tilt if c . G were normal
    t, rates = at(falling_root(drift, min(math.log(normal), 1.0), enough))
    return Saddle(t / reach, rates)


def log_probability(c: np.ndarray, alpha: np.ndarray, point: Saddle | None = None) -> float:
    if c.min() > 0 or c.max() < 0:
        return -math.inf if c.min() > 0 else 0.0
    if alpha @ c < -2 * math.sqrt(alpha @ c**2):  # the other tail is the small one
        return math.log1p(-math.exp(log_probability(-c, alpha)))
    t, rates = point or saddle(c, alpha, enough=0.5)  # the integral is the same through any point
    # Where a tiny alpha sets the saddle, M is nearly the transform of the rest, whose integral would swamp
    # the answer in rounding. So integrate M less that transform, and add the rest's own probability.
    tiny = (c < 0) & (alpha < TINY_ALPHA) & (alpha[c.argmin()] < TINY_ALPHA)
    log_part = math.log(_integral(c * t / rates, alpha, rates, tiny)) - alpha[~tiny] @ np.log(rates[~tiny])
    if tiny.any():
        log_part = np.logaddexp(log_part, log_probability(c[~tiny], alpha[~tiny]))
    return min(float(log_part), 0.0)


def _integral(k: np.ndarray, alpha: np.ndarray, rates: np.ndarray, tiny: np.ndarray) -> float:
    """Integrate over z = t (1 + i y), y >= 0, where M(z) / M(t) = prod (1 + i y k)^-alpha."""
    width = 1 / max(math.sqrt(alpha @ k**2 + 1), np.abs(k).max())
    bend = math.asinh(1 / (width * min(np.abs(k).min(), 1))) + 2  # past here M decays as a power of y

    def log_transform(y: np.ndarray, beyond: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        yk, a = np.multiply.outer(k[chosen], y), alpha[chosen]
        return -(a @ np.log1p(yk * yk)) / 2 - a.sum() * beyond - 1j * (a @ np.arctan(yk))

    def integrand(s: np.ndarray) -> np.ndarray:
        u = s + 2 * math.exp(-bend) * np.sinh(s)  # speeds up after the bend; y = width sinh(u)
        capped = np.minimum(u, 200)
        y = width * np.sinh(capped)
        value = np.exp(log_transform(y, u - capped, ~tiny)) / (1 + 1j * y)
        if tiny.any():
            value *= np.expm1(log_transform(y, u - capped, tiny) - alpha[tiny] @ np.log(rates[tiny]))
        return value * (width / math.pi * np.cosh(capped) * (1 + 2 * math.exp(-bend) * np.cosh(s)))

    step = 0.125
    values = integrand(np.arange(0, bend + math.log(1 + 50 / alpha[~tiny].sum()) + 1, step))
    count = np.flatnonzero(np.abs(values) > 1e-15 * np.abs(values).max())[-1] + 1
    coarser, total = (every * step * (values.real[::every].sum() - values[0].real / 2) for every in (2, 1))
    while count * len(k) < MAX_EVALUATIONS:
        if abs(total - coarser) < 1e-7 * total:  # halving the step squares the error
            return float(total)
        middles = step * (np.arange(count) + 0.5)
        chunk = 1 + 2**20 // len(k)
        between = sum(integrand(middles[i : i + chunk]).real.sum() for i in range(0, count, chunk))
        coarser, total, step, count = total, (total + step * between) / 2, step / 2, 2 * count
    raise SamplingError(
        f"P(reversal) could not be integrated for this prior. Give the space {option('pool', 10)}."
    )
