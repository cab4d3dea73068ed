"""Where reversals are common no tilt is needed, and every question with one seed can reject from the same draws.

Under each default prior, the margin and D come from sums over coordinates of a draw x and of one function f(x).
So a question costs two matrix products with tiles of those. A tile depends only on the seed and on its place, so
keeping the latest saves time and changes no number.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from bayes_sens.core.divergences import KL, TINY, BernoulliKL, HalfSquare
from bayes_sens.core.problem import Problem
from bayes_sens.priors.laws import BetaLaw, DirichletLaw, NormalLaw
from bayes_sens.sampling.tilted.dirichlet import stratum_margins
from bayes_sens.sampling.tilted.independent import SKEWED
from bayes_sens.sampling.tilted.inversion import log_probability

COMMON = 0.1  # the P(reversal) from which plain draws will do
SPARE = 1.5  # the most reversals that are sought for each draw asked for
ROWS, COLUMNS = 8, 8192  # the coordinates and the draws of a tile
TILES = 96  # that are kept, which is 48 MB at most; a question that needs more is tilted
QUANTILES = 2**16  # of a normal, which stand in for it; that moves a result by far less than its error
LEAST_INSIDE = 0.25  # the share of them that a truncation must leave

Numbers = tuple[float, float, float, float, float, float]


class _Question(NamedTuple):
    p: float  # P(reversal), exactly or roughly
    tile: Callable[[int, int, int, Any], Any]  # x and f(x), from the seed, a tile's place and a part of it
    factors: np.ndarray  # of x in each sum, a row each; and then of f(x), which adds to the last sum
    limit: float  # the greatest first sum of a reversal
    divergence: Callable[..., np.ndarray]  # from the other sums


def sample(problem: Problem, law: Any, draws: int, seed: np.random.SeedSequence) -> Numbers | None:
    """Return an Estimate's numbers; or None unless the prior suits, reversals are common and many carry the mean."""
    pose, exact = _POSERS.get((type(law), type(problem.blocks[0].metric))), isinstance(law, DirichletLaw)
    room = TILES // math.ceil(np.count_nonzero(problem.free) / ROWS) * COLUMNS  # the draws that can be kept
    if not pose or draws > room or not (question := pose(problem, law)) or not question.p >= COMMON:
        return None
    # A tilt pairs independent coordinates, which is worth more draws unless nearly all of them reverse.
    if (wanted := draws * (1 if exact else min(SPARE, question.p**-2))) > question.p * room:
        return None
    reversals, tried = _reversals(question, wanted, int(seed.generate_state(1, np.uint64)[0]))
    values = np.exp(-question.divergence(*reversals))
    value, count = float(values.sum()) / len(values), len(values)
    values -= value
    if not (variance := float(values @ values) / (count - 1)) < SKEWED * value**2:
        return None
    # Counting one more miss leaves an error where every draw reversed.
    p, error = (question.p, 0.0) if exact else (count / tried, math.sqrt((tried - count + 1) / tried / count))
    return value, math.sqrt(variance / count), float(count), math.log(p), error, count / tried


def _reversals(question: _Question, wanted: float, seed: int) -> tuple[np.ndarray, int]:
    """Return the other sums of the draws that reverse, and the number of draws tried."""
    factors, count, tried = question.factors.astype("f"), 0, 0
    kept: list[np.ndarray] = []
    while count < wanted:
        size = min(int(1.03 * (wanted - count) / question.p) + 200, COLUMNS)
        sums = np.zeros((len(factors) - 1, size), "f")
        for start in range(0, factors.shape[1], ROWS):
            own = factors[:, start : start + ROWS]
            x, f = question.tile(seed, start, len(kept), np.s_[: own.shape[1], :size])
            sums += (own[:-1, None] @ x)[:, 0]  # row by row, which BLAS does faster for so few
            sums[-1] += own[-1] @ f
        kept.append(sums[1:].take((sums[0] <= question.limit).nonzero()[0], axis=1))
        count, tried = count + kept[-1].shape[1], tried + size
    return np.concatenate(kept, axis=1, dtype=float), tried


def _tile(functions: Callable[[np.ndarray], Any], seed: int, start: int, column: int, part: Any) -> Any:
    return [whole[part] for whole in _whole_tile(functions, seed, start, column)]


@lru_cache(TILES)
def _whole_tile(functions: Callable[[np.ndarray], Any], seed: int, start: int, column: int) -> Any:
    """Return functions of uniform draws that lie strictly inside 0 and 1, in single precision."""
    rng = np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=(start, column))))
    return functions((rng.integers(2**23, size=(ROWS, COLUMNS), dtype=np.int32).astype("f") + 0.5) / 2**23)


def _exponential(uniform: np.ndarray) -> Any:
    mass = -np.log(uniform)
    return mass, mass * np.log(mass)


def _risk(uniform: np.ndarray) -> Any:
    return uniform - 0.5, BernoulliKL().terms(uniform, np.full(1, 0.5, "f"), np.log)


def _level(uniform: np.ndarray) -> Any:
    return [uniform]


@cache
def _quantiles() -> np.ndarray:
    return ndtri((np.arange(QUANTILES) + 0.5) / QUANTILES).astype("f")


def _shares(problem: Problem, law: DirichletLaw) -> _Question | None:
    """Uniform shares are exponentials over their total."""
    c, ones = stratum_margins(problem), law.alpha
    rare = c.sum() > math.sqrt(c @ c / COMMON)  # by Cantelli's inequality
    if rare or (reach := -c.min()) <= 0 or ((ones != 1) | (problem.blocks[0].weight != 1)).any():
        return None
    return _Question(
        math.exp(log_probability(c[c != 0], ones[c != 0])),
        partial(_tile, _exponential),
        np.array([c / reach, ones, -np.log(problem.assumed), ones]),
        0,
        lambda total, logs: logs / total - np.log(total),
    )


def _risks(problem: Problem, law: BetaLaw) -> _Question | None:
    if ((law.alpha != 1) | (law.beta != 1)).any():
        return None
    return _independent(problem, partial(_tile, _risk), law.alpha / 2, 1.0, 1.0, 0.0, 1 / 12)


def _normals(problem: Problem, law: NormalLaw) -> _Question | None:
    """Each space truncates its own way, so what they share is the levels of the quantiles."""
    bounds = np.array(law.ends)[:, problem.free].clip(-40, 40)
    low, high = ndtr(bounds)
    if (inside := high - low).min() < LEAST_INSIDE:
        return None
    first, width = (QUANTILES * np.array([low, inside], "f"))[..., None]

    def tile(seed: int, start: int, column: int, part: Any) -> Any:
        places = _tile(_level, seed, start, column, part)[0] * width[start : start + ROWS]
        places += first[start : start + ROWS]
        x = _quantiles().take(places.astype(np.intp), mode="clip")
        return x, np.square(x, out=places)

    density = np.exp(-(bounds**2) / 2) / (math.sqrt(2 * math.pi) * inside)
    mean = density[0] - density[1]
    variance = 1 + bounds[0] * density[0] - bounds[1] * density[1] - mean**2
    return _independent(problem, tile, law.centre, law.sigma, law.sigma**2 / 2, mean, variance)


def _independent(
    problem: Problem, tile: Any, centre: np.ndarray, unit: Any, cost: Any, mean: Any, variance: Any
) -> _Question:
    """A coordinate is centre + unit x, and cost f(x) is its divergence from the centre. x has these moments.

    D from the assumed point is D from the centre, plus what is linear in x.
    """
    (block,), margin = problem.blocks, float(problem.margin(centre))
    factors = np.array([problem.slope * unit, block.divergence_gradient(centre) * unit, block.weight * cost])
    factors, least = factors[:, problem.free], block.divergence(centre)
    slope, size = factors[0], float(np.abs(factors[1:]).max()) + TINY
    spread = math.sqrt((slope**2 * variance).sum()) + TINY
    p = float(ndtr(-(margin + float((slope * mean).sum())) / spread))
    factors /= [[spread], [size], [size]]  # for single precision
    return _Question(p, tile, factors, min(-margin / spread, 1e30), lambda total: least + size * total)


_POSERS: dict[tuple[type, type], Callable[[Problem, Any], _Question | None]] = {
    (DirichletLaw, KL): _shares,
    (BetaLaw, BernoulliKL): _risks,
    (NormalLaw, HalfSquare): _normals,
}
