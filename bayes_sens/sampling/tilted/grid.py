"""Any independent laws with densities, tilted on a grid. The grid only proposes: weights keep the draws exact."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from bayes_sens.priors.laws import LogNormalLaw

STEP = 0.05
KNOTS = STEP * np.arange(-140, 141)
GRID_ERROR = 2e-3  # in log P(reversal), at most
NOTHING = -1e6  # stands in for the log of no density
SLOTS = 1024  # in each row of a Picker


@dataclass(frozen=True, eq=False)
class GridLaw:
    """Each coordinate is a smooth map of a knot, which spreads the knots over its bulk, its tails and its edges.

    Arrays have a row for each free coordinate.
    """

    log_density: Callable[[np.ndarray], np.ndarray]
    lower: np.ndarray  # of the support, inside the space
    upper: np.ndarray
    quartiles: np.ndarray

    @classmethod
    def of(cls, law: LogNormalLaw, free: np.ndarray) -> "GridLaw":
        log = law.logarithm
        centre, sigma, upper = (part[free, None] for part in (log.centre, log.sigma, log.upper))
        constant = np.log(math.sqrt(2 * math.pi) * sigma * ndtr((upper - centre) / sigma))

        def log_density(x: np.ndarray) -> np.ndarray:
            return -(((logs := np.log(x)) - centre) ** 2) * (0.5 / sigma**2) - logs - constant

        quartiles = np.column_stack([law.quantile(level)[free] for level in (0.25, 0.75)])
        return cls(log_density, np.zeros_like(upper), np.exp(upper), quartiles)

    @cached_property
    def _map(self) -> tuple[np.ndarray, ...]:
        """x is edge + sign g / (1 + g / width) with g = exp(v), or v itself where it has no edge."""
        edge = np.where(np.isfinite(self.lower), self.lower, self.upper)
        sign, squeeze = np.where(np.isfinite(self.lower), 1, -1), 1 / (self.upper - self.lower)
        with np.errstate(invalid="ignore", divide="ignore"):
            v = np.where(np.isfinite(edge), -np.log(1 / abs(self.quartiles - edge) - squeeze), self.quartiles)
        return edge, sign, squeeze, v.mean(axis=1, keepdims=True), abs(np.diff(v))

    def at(self, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the values at some places on the grid, and the log density per unit of knot."""
        edge, sign, squeeze, centre, spread = self._map
        with np.errstate(all="ignore"):
            v = centre + spread * (sinh := np.sinh(knots))
            growth = np.exp(v.clip(-200, 200))
            room = 1 / (1 + growth * squeeze)
            x, slope = edge + sign * growth * room, growth * room * room * (abs(v) < 200)
            if not (bounded := np.isfinite(edge)).all():
                x, slope = np.where(bounded, x, v), np.where(bounded, slope, 1)
            logs = self.log_density(x) + np.log(slope * spread * np.sqrt(1 + sinh * sinh))
        return x, np.where((logs > NOTHING) & (logs < np.inf), logs, NOTHING)

    @cached_property
    def nodes(self) -> tuple[np.ndarray, np.ndarray]:
        return self.at(KNOTS)

    @cached_property
    def masses(self) -> np.ndarray:
        """Each coordinate's mass inside the space, twice: by the knots, and by the points between them."""
        return STEP * np.exp([self.nodes[1], self.at(KNOTS + STEP / 2)[1]]).sum(axis=2)

    def holds(self, inside: np.ndarray, draws: int) -> bool:
        """Whether the grid resolves the law, and finds the share of some `draws` that fell inside the space."""
        (x, logs), mass = self.nodes, self.masses.mean(axis=0)
        rounded = np.isclose(x, self.lower, 1e-13, 1e-80) | np.isclose(x, self.upper, 1e-13, 1e-80)
        error = np.sqrt((mass * (1 - mass)).clip(0) / draws) + (inside < 1) / draws
        return bool(
            (np.ptp(self.masses, axis=0) <= GRID_ERROR / len(mass) * mass).all()
            and (abs(mass - inside) < 5 * error + GRID_ERROR).all()
            and (logs[rounded] < math.log(GRID_ERROR / len(mass))).all()
        )


class Pieces:
    """Densities whose logs are linear between knots, with a row for each coordinate."""

    def __init__(self, law: GridLaw, knots: np.ndarray, logs: np.ndarray) -> None:
        self._law, rises, widths = law, np.diff(logs) + 1e-100, np.diff(knots)
        growth, run, start = np.expm1(rises), widths / rises, logs[:, :-1].copy()
        self.masses = np.exp(start) * growth * run
        self._parts = growth, np.tile(knots[:-1], len(logs)), run, start

    def within(self, piece: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return a value in each piece, and the log of the law's density over this one's."""
        growth, knot, run, start = (part.take(piece) for part in self._parts)
        climb = np.log1p(rng.random(piece.shape) * growth)
        x, logs = self._law.at(knot + climb * run)
        return x, logs - start - climb


class Picker:
    """Draws by rows of masses. A table of equal slots names most draws, and a search finds the rest."""

    def __init__(self, masses: np.ndarray) -> None:
        totals = masses.cumsum(axis=1)
        self._edges = SLOTS * (totals / totals[:, -1:] + np.arange(len(masses))[:, None]).ravel()
        self._table = np.repeat(np.arange(masses.size), np.diff(np.ceil(self._edges), prepend=0).astype(int))

    def __call__(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a draw from each of `rows`, as an index into all the rows laid end to end."""
        places = (
            rng.random(rows.shape) * (SLOTS - 1e-8) + SLOTS * rows
        )  # rounding must not reach the next row
        picked = self._table.take(places.astype(np.intp))
        late = np.flatnonzero(places >= self._edges.take(picked))
        picked.put(late, self._edges.searchsorted(places.take(late), side="right"))
        return picked


class TiltedGrid:
    """Proposes y, which is `sign` times x.

    A heavy tail has no exponential tilt, so the tilt stops a little past the `floor` where y alone reverses.
    """

    def __init__(self, law: GridLaw, sign: np.ndarray, floor: np.ndarray, theta: np.ndarray) -> None:
        self._sign = sign[:, None]
        y = np.maximum(self._sign * law.nodes[0], (floor - 2 / (theta + 1e-100))[:, None])
        logs = law.nodes[1] - theta[:, None] * y
        self._top = logs.max(axis=1, keepdims=True)
        heights = np.exp(logs := np.maximum(logs - self._top, -300))
        self.mean, self._pieces = (heights * y).sum(axis=1) / heights.sum(axis=1), Pieces(law, KNOTS, logs)
        self.log_mgf = self._top[:, 0] + np.log(self._pieces.masses.sum(axis=1) / law.masses.mean(axis=0))

    @cached_property
    def _pick(self) -> Picker:
        return Picker(self._pieces.masses)

    def draw(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        x, logs = self._pieces.within(self._pick(np.indices((len(self.mean), size))[0], rng), rng)
        return self._sign * x, logs - self._top
