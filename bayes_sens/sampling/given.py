"""Rejection on a prior given as draws: each is looked at once, so the only error is that they are finite."""

import math

import numpy as np

from bayes_sens.core import compat
from bayes_sens.core.options import option
from bayes_sens.core.problem import Problem
from bayes_sens.priors.choice import Chosen
from bayes_sens.priors.draws import FromDraws
from bayes_sens.priors.support import Batch, checked, require_overlap, within
from bayes_sens.sampling.contract import Estimate, Groups, SamplingError, as_draws, sensitivity

LEAST_REVERSALS = 20  # with fewer, their spread says little about the error


def applies(chosen: Chosen) -> bool:
    """Whether every part's prior is draws, and they pair up."""
    return all(
        isinstance(prior, FromDraws) and len(prior) == len(chosen.priors[0]) for prior in chosen.priors
    )


def sample(problem: Problem, chosen: Chosen, draws: int, rng: np.random.Generator) -> Estimate:
    prior, (points, inside) = chosen.priors[0], inside_space(problem, chosen)
    reverses = inside & problem.reverses(points.clip(problem.lower, problem.upper))
    require_enough(count := int(reverses.sum()), prior)
    values = sensitivity(problem, points[reverses])
    residuals = np.zeros(len(points))
    residuals[reverses] = values - values.mean()
    mcse = error_of_sum(prior, residuals / (count - 1))
    prior_draws, posterior = (
        as_draws(Batch(resampled(points[kept], draws, rng))) for kept in (inside, reverses)
    )
    return Estimate(
        "rejection",
        float(values.mean()),
        mcse,
        min(values.var(ddof=1) / mcse**2, count) if mcse else count,
        math.log(count / inside.sum()),
        error_of_sum(prior, reverses / count - inside / inside.sum()),
        count / len(points),
        Groups(prior_draws, posterior),
        outside=float(1 - inside.mean()),
        notes=(
            f"This rests on the {count:,} of the prior's {len(points):,} draws that reverse the decision.",
        ),
    )


def inside_space(problem: Problem, chosen: Chosen) -> tuple[np.ndarray, np.ndarray]:
    """Return the draws as points, and which of them are inside the space."""
    values = [prior._aligned(block) for prior, block in zip(chosen.priors, problem.blocks, strict=True)]
    points = checked(problem, chosen.name, values)
    require_overlap(problem, chosen.name, points)
    if not (inside := within(problem, points).all(axis=1)).any():
        raise ValueError(
            f"{chosen.name} puts nothing inside the space: each draw has a coordinate out of bounds."
        )
    return points, np.asarray(inside)


def resampled(points: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return `size` of the points in a random order, with none used twice before all have been used once."""
    return points[rng.permutation(np.resize(rng.permutation(len(points)), size))]


def require_enough(count: int, prior: FromDraws) -> None:
    if count < LEAST_REVERSALS:
        raise SamplingError(
            f"Only {count} of the prior's {len(prior):,} draws reverse the decision, and a BSV needs "
            f"{LEAST_REVERSALS}. Give more draws, or write their model as a PyMC prior and use "
            f"{option('method', 'smc')}."
        )


def error_of_sum(prior: FromDraws, terms: np.ndarray) -> float:
    """Return the standard error of a sum with a term for each draw, which may come from Markov chains."""
    if not terms.std():
        return 0.0
    chains = terms.reshape(prior._chains, -1)
    ess = compat.arviz().ess(chains / terms.std(), method="mean") if chains.shape[1] >= 4 else len(terms)
    return float(terms.std() * len(terms) / math.sqrt(min(ess, len(terms))))
