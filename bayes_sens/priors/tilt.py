"""The Normal prior on a mean shift: draw the means, and find the tilt that has them."""

from dataclasses import dataclass, replace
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
WORK = 5_000_000  # tilts times rows, in a mixture
FAR, FAR_DRAWS = 9, 1000  # how far out, in standard deviations, a small p_wrong is sought
REUSE = 20  # the most draws of a mixture that share a tilt

# A mean shift alone and in a Joint have the same draws.
_RECENT: WeakKeyDictionary[Cloud, dict[Any, np.ndarray]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class TiltLaw(Law):
    """Each mean moves by `sigma` standard deviations times a normal, with the covariates' own correlations.

    A rare level's share cannot fall that far, so it follows the Beta law with the same mean and variance.
    """

    cloud: Cloud
    sigma: float
    leading: np.ndarray | None = None  # in a mixture: the normals' direction in which the effect moves most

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
        if self.leading is None:
            return self.at(rng.standard_normal((size, len(self.root))))
        count = self.distinct(size)
        return self.pilot(count, int(rng.integers(2**63)))[np.arange(size) % count]

    def pilot(self, count: int, seed: int = 0) -> np.ndarray:
        """Return draws that are evenly spread along `leading`, which takes out most of their Monte Carlo error."""
        assert self.leading is not None
        key = self.sigma, self.leading.tobytes(), count, seed
        if key not in (recent := _RECENT.setdefault(self.cloud, {})):
            even = ndtri((np.arange(count) + 0.5) / count)
            if len(recent) > 3:
                recent.clear()
            recent[key] = tilts = self._along(even, seed)
            return tilts
        return recent[key]

    def far_out(self, seed: int) -> tuple[np.ndarray, np.ndarray] | None:
        along = np.linspace(-FAR, 2, FAR_DRAWS)
        return self._along(along, seed), (FAR + 2) * np.exp(-(along**2) / 2) / np.sqrt(2 * np.pi)

    def _along(self, along: np.ndarray, seed: int) -> np.ndarray:
        assert self.leading is not None
        direction = self.leading / (np.linalg.norm(self.leading) or 1)
        normals = np.random.default_rng(seed).standard_normal((len(along), len(direction)))
        return self.at(normals + np.outer(along - normals @ direction, direction))

    def distinct(self, size: int) -> int:
        """Each tilt costs several passes over the rows, so a mixture uses each a few times."""
        wanted = max(size // REUSE, WORK // len(self.cloud))
        return size if self.leading is None else size // max(size // wanted, 1)

    def quantile(self, level: float) -> np.ndarray:
        return self.means(np.full(len(self.root), ndtri(level)))

    def for_mixture(self, problem: Any) -> tuple["TiltLaw", Any]:
        """This prior favours no direction, so only the size of the effect's slopes matters, and noise inflates it."""
        values, axes = self.cloud.axes
        law = replace(self, leading=(axes / np.sqrt(values)) @ (axes.T @ problem.rough_slope))
        return law, problem.discounted(law)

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
