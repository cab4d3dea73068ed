"""The Normal prior on a mean shift: draw the means, and find the tilt that has them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri

from bayes_sens.core.tilt import RIDGE, Cloud
from bayes_sens.priors.context import PriorContext
from bayes_sens.priors.laws import Law

ROOM = 3  # sigmas to the end of a covariate's range, below which its mean follows a Beta law
MOST = 0.9  # of the greatest variance that a mean within its range could have
GRID = np.sinh(np.linspace(-1, 1, 201) * np.arcsinh(12)) * 3  # of normals, to where their tails underflow
WORK = 200_000_000  # in a mixture: tilts times rows, times 20 more than the covariates
FAR, FAR_DRAWS = 9, 1000  # how far out, in standard deviations, a small p_wrong is sought
REUSE = 40  # the most draws of a mixture that share a tilt

# A mean shift alone and in a Joint have the same draws.
_LATEST: WeakKeyDictionary[Cloud, tuple[Any, np.ndarray]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class TiltLaw(Law):
    """Each mean moves by `sigma` standard deviations times a normal, with the covariates' own correlations.

    A rare level's share cannot fall that far, so it follows the Beta law with the same mean and variance.
    """

    cloud: Cloud
    sigma: float

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        room = -self.cloud.limits.prod(axis=0)
        if (self.sigma**2 > MOST * room[room > 0]).any():
            return (
                f"Some means cannot vary by {self.sigma:g} standard deviations, so the prior moves them less.",
            )
        return ()

    @cached_property
    def root(self) -> np.ndarray:
        """Takes independent normals, one for each covariate, to correlated ones."""
        values, axes = self.cloud.axes
        return (axes * np.sqrt(values)) @ axes.T

    def at(self, normals: np.ndarray) -> np.ndarray:
        """Return the tilts that rows of independent standard normals stand for."""
        return self.cloud.tilts(self.means(normals @ self.root))

    def normals(self, means: np.ndarray) -> np.ndarray:
        """Return the independent normals that give these means."""
        own, (values, axes) = means / self.sigma, self.cloud.axes
        for column, table in self._tables.items():
            own[column] = np.interp(means[column], table, GRID)
        return (axes / np.sqrt(values)) @ (own @ axes)

    def pulled_back(self, normals: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Turn a gradient in the tilt at one row of normals into one in the normals."""
        axes, own = self.cloud.axes[1], normals @ self.root
        curvature = self.cloud.slopes(self.at(normals), self.cloud.weighted)
        in_means = axes @ np.linalg.solve(
            axes.T @ curvature @ axes + RIDGE * np.eye(axes.shape[1]), gradient @ axes
        )
        return self.root @ (in_means * (self.means(own + 0.01) - self.means(own - 0.01)) / 0.02)

    def means(self, normals: np.ndarray) -> np.ndarray:
        means = self.sigma * normals
        for column, table in self._tables.items():
            means[..., column] = np.interp(normals[..., column], GRID, table)
        return means.clip(*self.cloud.limits)

    def variable(self, context: PriorContext) -> Any:
        import pymc as pm

        from bayes_sens.priors.custom.tilt import Balance

        return Balance(self)(pm.Normal("z", dims=context.dims))

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return self.at(rng.standard_normal((size, len(self.root))))

    def quantile(self, level: float) -> np.ndarray:
        return self.means(np.full(len(self.root), ndtri(level)))

    def for_mixture(self, problem: Any, size: int, seed: int) -> tuple[Law, Any]:
        """This prior favours no direction, so only the size of the effect's slopes matters, and noise inflates it."""
        values, axes = self.cloud.axes
        leading = (axes / np.sqrt(values)) @ (axes.T @ problem.rough_slope)
        affordable = max(size // REUSE, WORK // (len(self.cloud) * (20 + len(leading))), 1)
        count = size // max(size // affordable, 1)
        key = self.sigma, leading.tobytes(), count, seed
        if (latest := _LATEST.get(self.cloud)) is None or latest[0] != key:
            latest = _LATEST[self.cloud] = (
                key,
                self._along(leading, ndtri((np.arange(count) + 0.5) / count), seed),
            )
        return _Reused(self.cloud, self.sigma, leading, latest[1]), problem.discounted(latest[1])

    def _along(self, direction: np.ndarray, along: np.ndarray, seed: int) -> np.ndarray:
        """Return draws whose normals go given distances in one direction."""
        direction = direction / (np.linalg.norm(direction) or 1)
        normals = np.random.default_rng([seed, 3]).standard_normal((len(along), len(direction)))
        return self.at(normals + np.outer(along - normals @ direction, direction))

    @cached_property
    def _tables(self) -> dict[int, np.ndarray]:
        tables = {}
        for column, (low, high) in enumerate(self.cloud.limits.T):
            if 0 < min(-low, high) < ROOM * self.sigma:
                people = 1 / min(self.sigma**2 / (-low * high), MOST) - 1
                alpha, beta = people * np.array([-low, high]) / (high - low)
                tail = ndtr(-np.abs(GRID))
                shares = np.where(GRID < 0, betaincinv(alpha, beta, tail), 1 - betaincinv(beta, alpha, tail))
                tables[column] = np.maximum.accumulate(low + (high - low) * np.nan_to_num(shares, nan=0))
        return tables


@dataclass(frozen=True, eq=False)
class _Reused(TiltLaw):
    """Each tilt costs several passes over the rows, so a mixture uses each a few times.

    They are evenly spread in the direction that moves the effect most, which takes out most of their Monte Carlo error.
    """

    leading: np.ndarray
    tilts: np.ndarray

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(self.tilts)[np.arange(size) % len(self.tilts)]

    def distinct(self, size: int) -> int:
        return min(size, len(self.tilts))

    def far_out(self, seed: int) -> tuple[np.ndarray, np.ndarray] | None:
        if not self.leading.any():
            return None
        along = np.linspace(-FAR, FAR / 2, FAR_DRAWS)
        return self._along(self.leading, along, seed), np.ptp(along) * np.exp(-(along**2) / 2) / np.sqrt(
            2 * np.pi
        )
