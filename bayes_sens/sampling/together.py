"""The BSV and log P(reversal) of many linear problems of one shape at once, as a bootstrap needs them.

A law's parameters have a row for each problem, or one for all. A problem that a method cannot serve gets NaN.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_ndtr, ndtr, roots_hermitenorm

from bayes_sens.core.divergences import TINY, Divergence
from bayes_sens.optimize.roots import falling_roots
from bayes_sens.priors.laws import BetaLaw, DirichletLaw, NormalLaw
from bayes_sens.sampling.tilted.dirichlet import gammas

SCORES, MASSES = roots_hermitenorm(16)
NEWTON_STEPS = 12
SPARE = 3  # draws of shares for each that is wanted
LEAST_ALPHA = 0.5  # below it a law is so skewed that neither method should be trusted


class Linear(NamedTuple):
    """A row for each problem."""

    excess: np.ndarray
    slope: np.ndarray
    assumed: np.ndarray
    weight: np.ndarray
    metric: Divergence


def serves(law: Any) -> bool:
    return type(law) in (DirichletLaw, BetaLaw, NormalLaw)


def values_per_row(law: Any, draws: int) -> int:
    if isinstance(law, DirichletLaw):
        return SPARE * draws * (1 if len(law.alpha) == 1 else law.alpha.shape[1])
    return 2 * len(SCORES) * (law.alpha if isinstance(law, BetaLaw) else law.centre).shape[1]


def shares(problems: Linear, law: Any, draws: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Tilting a Dirichlet's gammas only rescales them, so each problem's sums are a product with one set of draws."""
    excess, slope, assumed, *_ = problems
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


def independent(problems: Linear, law: Any) -> tuple[np.ndarray, np.ndarray]:
    """The prior times exp(-D) is independent too, so the BSV is a ratio of two tails of sums.

    Each is a saddlepoint approximation, in Barndorff-Nielsen's r* form, from each coordinate's quadrature nodes.
    """
    excess, slope, assumed, weight, metric = problems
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
        skew = (
            np.einsum("mkrc,krc->mrc", masses, squares * margins) / total
            - 3 * seconds * means
            + 2 * means**2 * means
        )
        limit = -skew.sum(axis=2) / (6 * spread**3)  # of the correction, where half the draws reverse
        correction = np.where(abs(root) < 1e-3, limit, np.log(tilt * spread / root) / root)
        log_p, log_part = log_whole + log_ndtr(-root - correction)
        # The nodes must span the tilted law, and resolve it.
        coarse = (masses[:, [0, -1]].sum(axis=1) > 0.002 * total) | (masses.max(axis=1) > 0.6 * total)
        doubtful = (coarse.any(axis=2) | unsettled).any(axis=0)
        if isinstance(law, BetaLaw):
            doubtful |= (np.minimum(law.alpha, law.beta) < LEAST_ALPHA).any(axis=1)
        return np.where(doubtful, np.nan, np.exp(log_part - log_p)), log_p
