"""A built-in prior fitted to a block: a known distribution, with its parameters as flat arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri

from bayes_sens.priors.context import PriorContext


class Law:
    """`variable` defines the prior; everything else is a shortcut to what it implies."""

    notes: tuple[str, ...] = ()  # what a reader of any result under this prior must know

    def variable(self, context: PriorContext) -> Any:
        raise NotImplementedError

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return a row of flat coordinates for each draw."""
        raise NotImplementedError

    def quantile(self, level: float) -> np.ndarray:
        """Return each coordinate's marginal quantile."""
        raise NotImplementedError

    def nodes(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return points and weights that integrate over it, if it has one dimension."""
        return None

    def for_mixture(self, problem: Any, size: int, seed: int) -> tuple["Law", Any]:
        """Return the law and the problem from which to find the adjusted effect."""
        return self, problem

    def far_out(self, seed: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Return points in a row that reaches far towards a reversal, and their importance weights."""
        return None

    def distinct(self, size: int) -> int:
        """Return the number of draws after which they repeat."""
        return size

    @property
    def outside(self) -> float:
        """The share of the prior that was lost by conditioning it on the space."""
        return 0.0


@dataclass(frozen=True, eq=False)
class DirichletLaw(Law):
    alpha: np.ndarray

    @property
    def concentration(self) -> float:
        return float(self.alpha.sum())

    def variable(self, context: PriorContext) -> Any:
        import pymc as pm

        return pm.Dirichlet("p", self.alpha, dims=context.dims)

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return rng.dirichlet(self.alpha, size)

    def quantile(self, level: float) -> np.ndarray:
        rest = self.alpha.sum() - self.alpha
        return betaincinv(self.alpha, rest, level) if len(self.alpha) > 1 else np.ones(1)


@dataclass(frozen=True, eq=False)
class BetaLaw(Law):
    alpha: np.ndarray
    beta: np.ndarray

    @property
    def concentration(self) -> float:
        return float((self.alpha + self.beta).max())

    def variable(self, context: PriorContext) -> Any:
        import pymc as pm

        return pm.Beta(
            "risk", self.alpha.reshape(context.shape), self.beta.reshape(context.shape), dims=context.dims
        )

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        shape = size, len(self.alpha)
        return (
            rng.random(shape)
            if (self.alpha == 1).all() and (self.beta == 1).all()
            else rng.beta(self.alpha, self.beta, shape)
        )

    def quantile(self, level: float) -> np.ndarray:
        return betaincinv(self.alpha, self.beta, level)


@dataclass(frozen=True, eq=False)
class NormalLaw(Law):
    """Independent normals, each truncated to bounds that contain its centre."""

    centre: np.ndarray
    sigma: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def variable(self, context: PriorContext) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        parts = self.centre, self.sigma, self.lower, self.upper
        centre, sigma, lower, upper = (part.reshape(context.shape) for part in parts)
        if np.isinf(lower).all() and np.isinf(upper).all():
            return pm.Normal("value", centre, sigma, dims=context.dims)
        # PyMC's transform needs all bounds finite or all infinite. Nothing lies beyond 1,000 sigma or more.
        reach = 1e3 * sigma + 1e6
        bounds = {
            name: None if np.isinf(bound).all() else pt.as_tensor(bound.clip(centre - reach, centre + reach))
            for name, bound in (("lower", lower), ("upper", upper))
        }
        return pm.TruncatedNormal("value", centre, sigma, **bounds, dims=context.dims)

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        scores, ends = rng.standard_normal((size, len(self.centre))), self.ends
        missed = np.flatnonzero((scores < ends[0]) | (scores > ends[1]))
        low, high = ndtr(ends).take(missed % len(self.centre), axis=1)
        scores.put(missed, ndtri(low + rng.uniform(1e-16, 1, len(missed)) * (high - low)))
        return np.minimum(np.maximum(self.centre + self.sigma * scores, self.lower), self.upper)

    def quantile(self, level: Any) -> np.ndarray:
        low, high = map(ndtr, self.ends)
        return self.centre + self.sigma * ndtri(low + level * (high - low))

    @property
    def ends(self) -> list[np.ndarray]:
        """The bounds, in standard deviations from the centre."""
        return [(bound - self.centre) / self.sigma for bound in (self.lower, self.upper)]


@dataclass(frozen=True, eq=False)
class LogNormalLaw(Law):
    logarithm: NormalLaw

    def variable(self, context: PriorContext) -> Any:
        return self.logarithm.variable(context).exp()

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return np.exp(self.logarithm.draw(size, rng))

    def quantile(self, level: float) -> np.ndarray:
        return np.exp(self.logarithm.quantile(level))

    @property
    def outside(self) -> float:
        return float(1 - ndtr(self.logarithm.upper / self.logarithm.sigma).prod())
