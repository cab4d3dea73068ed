"""The BSV and log P(reversal) of many linear problems of one shape at once, as a bootstrap needs them.

A law's parameters have a row for each problem, or one for all. A problem that a method cannot serve gets NaN.
"""

import math
from dataclasses import fields
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_ndtr, ndtr, roots_hermitenorm

from bayes_sens.core.divergences import TINY, Divergence
from bayes_sens.optimize.roots import falling_roots
from bayes_sens.priors.laws import BetaLaw, DirichletLaw, NormalLaw
from bayes_sens.sampling.tilted.dirichlet import gammas
from bayes_sens.sampling.tilted.untilted import COMMON

SCORES, MASSES = roots_hermitenorm(16)
NEWTON_STEPS = 12
SPARE = 6  # draws of shares for each that is wanted, so that few rare reversals fall short
NEAR_BSV, NEAR_LOG_P = 0.02, 0.1  # how near a saddlepoint must come to the first problem's own values
VALUES_AT_ONCE = 2**19
LEAST_ALPHA = 0.5  # below it a law is so skewed that neither method should be trusted


class Linear(NamedTuple):
    """A row for each problem."""

    excess: np.ndarray
    slope: np.ndarray
    assumed: np.ndarray
    weight: np.ndarray


def serves(law: Any) -> bool:
    return type(law) in (DirichletLaw, BetaLaw, NormalLaw)


def solve(
    problems: Linear, metric: Divergence, law: Any, draws: int, seed: int, first: np.ndarray
) -> np.ndarray:
    """Return a row for each problem. `first` is the BSV, log P and mcse that are known for the first."""
    (bsv, log_p, mcse), width, shared = first, problems.slope.shape[1], len(parameters(law)[0]) == 1
    if isinstance(law, DirichletLaw):
        method, cost = partial(_shares, draws=draws, seed=seed), SPARE * draws * (1 if shared else width)
    elif isinstance(law, BetaLaw) and shared and len(law.beta) == 1 and log_p > math.log(COMMON):
        cost = int(1.5 * draws / math.exp(log_p))
        points = BetaLaw(law.alpha[0], law.beta[0]).draw(cost, np.random.default_rng(seed)).T
        method = partial(_plain, metric=metric, points=points, draws=draws)
    else:
        method, cost = partial(_saddlepoint, metric=metric), 2 * len(SCORES) * width
    found, size = np.empty((len(problems.excess), 2)), max(VALUES_AT_ONCE // cost, 1)
    for rows in (slice(start, start + size) for start in range(0, len(found), size)):
        own = law_of(law, rows)
        found[rows] = np.transpose(method(Linear(*(part[rows] for part in problems)), own))
    near = abs(found[0, 0] - bsv) < NEAR_BSV * bsv + 4 * mcse and math.isclose(
        found[0, 1], log_p, abs_tol=NEAR_LOG_P
    )
    return found if near or method.func is not _saddlepoint else found * np.nan


def law_of(law: Any, rows: Any) -> Any:
    """Return the law of some of the problems."""
    return type(law)(*(part if len(part) == 1 else part[rows] for part in parameters(law)))


def parameters(law: Any) -> list[np.ndarray]:
    return [getattr(law, field.name) for field in fields(law)]


def _plain(
    problems: Linear, law: Any, metric: Divergence, points: np.ndarray, draws: int
) -> tuple[np.ndarray, np.ndarray]:
    """Reject from one set of risks. D from any centre is D from a half, plus what is linear in the risks."""
    (excess, slope, assumed, weight), half = problems, np.full(1, 0.5)
    reverses = slope @ points <= ((slope * assumed).sum(axis=1) - excess)[:, None]
    least = (weight * metric.terms(half, assumed, np.log)).sum(axis=1, keepdims=True)
    values = -np.hstack([weight, weight * metric.gradient(half, assumed), least]) @ np.vstack(
        [metric.terms(points, half, np.log), points - half, np.ones(points.shape[1])]
    )
    np.exp(values, out=values)
    values *= reverses
    count = np.where((found := reverses.sum(axis=1, dtype=np.int32)) >= draws / 2, found, np.nan)
    return values.sum(axis=1) / count, np.log(count / points.shape[1])


def _shares(problems: Linear, law: Any, draws: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Tilting a Dirichlet's gammas only rescales them, so each problem's sums are a product with one set of draws."""
    excess, slope, assumed, _ = problems
    alpha, size = law.alpha, SPARE * draws
    c = slope + (excess - (slope * assumed).sum(axis=1))[:, None]
    c /= -c.min(axis=1, keepdims=True)

    def rates(logit: np.ndarray) -> np.ndarray:
        return expit(logit)[:, None] * (1 + c) + expit(-logit)[:, None]

    def drift(logit: np.ndarray) -> np.ndarray:
        return np.arcsinh(expit(logit) * (alpha * c / rates(logit)).sum(axis=1) + 1)

    scale = 1 / rates(falling_roots(drift, np.zeros(len(c)), 0.05))
    base = gammas(alpha.ravel(), size, np.random.default_rng(seed)).reshape(*alpha.shape, size)

    def summed(factors: np.ndarray, values: np.ndarray) -> np.ndarray:
        return factors @ values[0] if len(values) == 1 else (factors[:, None] @ values)[:, 0]

    total = summed(scale, base)
    log_total, raw = np.log(total), np.log(base.sum(axis=1))
    weight = np.exp(np.minimum(alpha.sum(axis=1, keepdims=True) * (raw - log_total), 0))
    weight *= summed(c * scale, base) <= 0
    entropy = summed(scale, base * np.log(base + TINY)) + summed(scale * np.log(scale / assumed), base)
    with np.errstate(divide="ignore", invalid="ignore"):
        mass = weight.sum(axis=1)
        enough = mass**2 / np.einsum("ij,ij->i", weight, weight) >= draws / 2
        value = np.einsum("ij,ij->i", weight, np.exp(log_total - entropy / total)) / mass
        log_p = np.log(mass / size) + (alpha * np.log(scale)).sum(axis=1)
    return np.where(enough & (alpha.min(axis=1) >= LEAST_ALPHA), value, np.nan), log_p


def _saddlepoint(problems: Linear, law: Any, metric: Divergence) -> tuple[np.ndarray, np.ndarray]:
    """The prior times exp(-D) is independent too, so the BSV is a ratio of two tails of sums.

    Each is a saddlepoint approximation, in Barndorff-Nielsen's r* form, from each coordinate's quadrature nodes.
    """
    excess, slope, assumed, weight = problems
    x = law.quantile(ndtr(SCORES)[:, None, None])
    margins = (x - assumed) * slope
    log_factors = np.stack([np.zeros(margins.shape), -weight * metric.terms(x, assumed, np.log)])
    log_factors += np.log(MASSES / MASSES.sum())[:, None, None]
    tilt, squares = np.zeros((2, len(excess))), margins**2
    with np.errstate(all="ignore"):
        for _ in range(NEWTON_STEPS):
            masses = np.exp(log_factors - tilt[:, None, :, None] * margins)
            total = masses.sum(axis=1)
            if not tilt.any():
                log_whole = np.log(total).sum(axis=2)
            means, seconds = (np.einsum("mkrc,krc->mrc", masses, part) / total for part in (margins, squares))
            mean, spread = excess + means.sum(axis=2), np.sqrt((seconds - means**2).sum(axis=2))
            if not (unsettled := abs(mean) > 1e-3 * abs(tilt) * spread**2 + 1e-9 * spread).any():
                break
            tilt = tilt + mean / spread**2
        log_bound = np.log(total).sum(axis=2) - tilt * excess - log_whole - (mean / spread) ** 2 / 2
        tilt += mean / spread**2
        root = np.sign(tilt) * np.sqrt(abs(2 * log_bound))
        log_p, log_part = log_whole + log_ndtr(-root - np.log(tilt * spread / root) / root)
        # The nodes must span the tilted law, and resolve it.
        coarse = (masses[:, [0, -1]].sum(axis=1) > 0.002 * total) | (masses.max(axis=1) > 0.6 * total)
        doubtful = (coarse.any(axis=2) | unsettled | (abs(root) < 1e-4)).any(axis=0)
        if isinstance(law, BetaLaw):
            doubtful |= (np.minimum(law.alpha, law.beta) < LEAST_ALPHA).any(axis=1)
        return np.where(doubtful, np.nan, np.exp(log_part - log_p)), log_p
