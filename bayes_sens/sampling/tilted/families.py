"""Independent coordinates y, each tilted by exp(-theta y) with theta >= 0, and drawn exactly."""

import math
from typing import Protocol

import numpy as np
from scipy.special import erfcx, exprel, gammaln, log_ndtr, ndtri, ndtri_exp

from bayes_sens.sampling.contract import SamplingError

TOO_NEAR_THE_EDGE = (
    "A reversal is so improbable under this prior, or delta so near the edge of what the space can reach, that "
    "rounding would decide the result. Widen the prior or move delta; worst_case still applies."
)


class Family(Protocol):
    mean: np.ndarray
    log_mgf: np.ndarray  # log E exp(-theta y) before the tilt

    def draw(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray | None]:
        """Return a row of draws per coordinate and, unless they are theta y, the logs of their weights."""


class TiltedNormal:
    """A standard normal on [lower, upper]: tilting only moves its centre to -theta."""

    def __init__(self, lower: np.ndarray, upper: np.ndarray, theta: np.ndarray) -> None:
        if theta.max() > 1e12:  # the mean holds this far, for the search for a tilt
            raise SamplingError(TOO_NEAR_THE_EDGE)
        self._theta, bounds = theta, np.array([lower, upper]).clip(-1e9, 1e9)
        log_tails, untilted = log_ndtr(-bounds - theta), np.exp(log_ndtr(-bounds))
        self._log_tail, self._inside = log_tails[0], -np.expm1(log_tails[1] - log_tails[0])
        hazard = math.sqrt(2 / math.pi) / erfcx((bounds + theta) / math.sqrt(2))
        self.mean = (hazard[0] - hazard[1] * (1 - self._inside)) / self._inside - theta
        self.log_mgf = theta**2 / 2 + self._log_tail + np.log(self._inside / (untilted[0] - untilted[1]))

    def draw(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, None]:
        if self._theta.max() > 1e7:  # rounding would show in the weights
            raise SamplingError(TOO_NEAR_THE_EDGE)
        tail, deep = rng.random((len(self._theta), size)), self._log_tail.min() < -600
        whole = np.exp(self._log_tail * (not deep))[:, None] * (1 - 2**-50)
        tail *= whole * self._inside[:, None] * -(1 - 2**-50)  # the factors keep it strictly inside 0 and 1
        tail += whole
        quantile = ndtri_exp(np.log(tail) + self._log_tail[:, None]) if deep else ndtri(tail, out=tail)
        return np.subtract(-self._theta[:, None], quantile, out=quantile), None


class TiltedUniform:
    """Beta(1, 1), the default, which tilts into a truncated exponential."""

    def __init__(self, theta: np.ndarray) -> None:
        self._theta = theta = np.maximum(theta, 1e-100)
        self.log_mgf = np.log(exprel(-theta))
        self.mean = np.where(theta < 1e-6, 0.5, (1 - 1 / exprel(np.minimum(theta, 700))) / theta)

    def draw(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, None]:
        y = rng.random((len(self._theta), size))
        y *= np.expm1(-self._theta)[:, None] * (1 - 2**-50)  # so that rounding cannot pass 1
        np.log1p(y, out=y)
        y *= -1 / self._theta[:, None]
        return y, None


class TiltedBeta:
    """Expanding exp(theta (1 - y)) in powers makes a tilted Beta(a, b) a mixture of Beta(a, b + k)."""

    def __init__(self, a: np.ndarray, b: np.ndarray, theta: np.ndarray) -> None:
        reach = int(9 * math.sqrt(theta.max()) + 15)
        if reach * len(theta) > 3e6:
            raise SamplingError(TOO_NEAR_THE_EDGE)
        self._a, self._b, theta = a[:, None], b[:, None], np.maximum(theta, 1e-100)[:, None]
        a, b = self._a, self._b
        half = (theta - a - b - 1) / 2
        mode = half + np.sqrt(np.maximum(half**2 + theta * b - a - b, 0))
        self._k = k = np.maximum(np.floor(mode) - reach, 0) + np.arange(2 * reach)
        first, ratios = k[:, :1], np.log(theta * (b + k) / ((a + b + k) * (k + 1)))
        log_first = first * np.log(theta) - gammaln(first + 1) - theta
        log_first += gammaln(b + first) - gammaln(b) - (gammaln(a + b + first) - gammaln(a + b))
        logs = ratios.cumsum(axis=1) - ratios
        top = logs.max(axis=1, keepdims=True)
        masses = np.exp(logs - top)
        total = masses.sum(axis=1, keepdims=True)
        self._shares = masses / total
        self.log_mgf = (log_first + top + np.log(total))[:, 0]
        self.mean = (self._shares * a / (a + b + k)).sum(axis=1)

    def draw(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, None]:
        k = np.repeat(self._k, rng.multinomial(size, self._shares).ravel()).reshape(-1, size)
        return rng.beta(self._a, self._b + rng.permuted(k, axis=1)), None
