"""`bsv`, and the choice of a sampler."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from bayes_sens.core import checks, compat
from bayes_sens.core.problem import Problem
from bayes_sens.core.spread import Noise
from bayes_sens.optimize import WorstCase, solve
from bayes_sens.priors.choice import Chosen, choose
from bayes_sens.priors.implied import ranges_of
from bayes_sens.sampling import crossed, given, halfspaces, rejection, tilted
from bayes_sens.sampling.contract import (
    MAX_STREAMED,
    MAX_VALUES,
    Estimate,
    Groups,
    SamplingError,
    check_size,
)
from bayes_sens.sampling.prior import draw_prior, prior_alone
from bayes_sens.sampling.result import BSV
from bayes_sens.spaces import Space, bind, undecided
from bayes_sens.study import Study

Method = Literal["auto", "rejection", "tilted", "mcmc", "smc"]
METHODS = get_args(Method)
MAX_DRAWS = 10_000_000

RANGE_DRAWS = 20_000
NO_MASS = (
    "Only the boundary of the space reverses the decision, and the prior gives it no mass, "
    "so the BSV is undefined."
)


@compat.filters_kept()
def bsv(
    study: Study,
    space: Space,
    prior: Any = None,
    *,
    delta: float | None = None,
    draws: int = 5000,
    method: Method = "auto",
    random_seed: int | None = 1,
) -> BSV:
    """Compute the Bayesian sensitivity value, E[exp(-D) | reversal] (Dhawan et al. 2026, eq. 7).

    Parameters
    ----------
    prior
        One of `priors`, or any PyMC prior; a list for a Joint space. By default shares and risks are
        uniform, and confounding is normal with sigma 1.
    delta
        The decision's threshold: a reversal takes the estimate to it or past it. By default 0, or 1 for a ratio.
    draws
        The number of draws in `idata.posterior`, which holds reversals only.
    method
        "tilted" serves the Dirichlet prior and independent distributions at any rarity. "rejection" is the paper's.
        "smc" serves any prior when reversals are rare. "mcmc" is NUTS. "auto" takes the first of those
        that suits.

    Examples
    --------
    >>> study = bs.Study.from_estimates(bs.datasets.simulation_table(), covariates=["x1", "x2", "x3", "x4"])
    >>> result = bs.bsv(study, bs.Confounding())
    >>> 0 < result.value < result.worst.value
    True
    """
    check_options(method, draws)
    seed, problem = checks.seed(random_seed), bind(study, space, delta)
    chosen = choose(problem, prior, study)
    worst = solve(problem)  # first, so that a space too large for it is refused before any sampling
    return answer(worst, chosen, method, draws, seed, noise_of(study, problem))


def answer(
    worst: WorstCase,
    prior: Chosen,
    method: str,
    draws: int,
    seed: int,
    noise: Noise | Callable[[], Noise] | None,
) -> BSV:
    """The one path to a BSV, so that a question and a seed give the same numbers wherever they are asked."""
    found = estimate(worst.problem, prior, method, draws, np.random.SeedSequence(seed))
    return BSV.of(found, worst, prior, draws, seed, noise)


def noise_of(study: Study, problem: Problem) -> Callable[[], Noise] | None:
    return partial(study.uncertainty.noise, problem.cells) if study.uncertainty else None


def check_options(method: str, draws: int) -> None:
    checks.choice("method", method, METHODS)
    checks.whole("draws", draws, 10, MAX_DRAWS)


def prior_ranges(
    study: Study, space: Space, prior: Any = None, *, level: float = 0.9, random_seed: int | None = 1
) -> pd.DataFrame:
    """Say what a prior implies: the median and central range of each share, risk or eps, beside the assumed value.

    The ranges are exact for the built-in priors. For any other they come from 20,000 draws inside the space.

    Examples
    --------
    >>> study = bs.Study.from_estimates(bs.datasets.simulation_table(), covariates=["x1", "x2", "x3", "x4"])
    >>> bs.prior_ranges(study, bs.CovariateShift(by=["x1"])).shape
    (2, 4)
    """
    checks.fraction("level", level)
    seed = np.random.SeedSequence(checks.seed(random_seed))
    problem = bind(study, space, undecided(study))
    chosen, size = choose(problem, prior, study), min(RANGE_DRAWS, MAX_VALUES // len(problem.assumed))
    points = None if all(chosen.laws) else draw_prior(problem, chosen, size, seed)
    return ranges_of(problem, chosen.laws, points, level).table()


@compat.filters_kept()
def estimate(
    problem: Problem, prior: Chosen, method: str, draws: int, seed: np.random.SeedSequence
) -> Estimate:
    sampler = halfspaces if halfspaces.applies(problem, prior) else tilted
    tilts = sampler.applies(problem, prior)
    streams = tilts and method in ("auto", "tilted")  # it keeps no draws until idata is wanted
    check_size(problem, draws, MAX_STREAMED if streams else MAX_VALUES)
    if method == "tilted" and not tilts and (prior.laws[0] or not problem.linear or given.applies(prior)):
        raise tilted.UnsuitedError.of(problem, prior)
    if not problem.reachable:
        return _without_reversals(problem, prior, draws, seed, 0.0)
    if not problem.free.any():  # a bootstrap replicate that is reversed already, and cannot move
        return replace(_without_reversals(problem, prior, draws, seed, 0.0), value=1.0, log_p=0.0)
    if problem.on_edge and (
        all(prior.laws) or not problem.reverses(draw_prior(problem, prior, draws, seed)).any()
    ):
        return _without_reversals(problem, prior, draws, seed, np.nan, NO_MASS)
    if streams:
        try:
            return sampler.sample(problem, prior, draws, seed)
        except SamplingError:
            if method == "tilted" or tilted.certain(problem, prior):
                raise
        check_size(problem, draws)
    rng = np.random.default_rng(seed)
    if given.applies(prior) and method in ("auto", "rejection"):
        return given.sample(problem, prior, draws, rng)
    if rejection.applies(prior) and method == "rejection":
        return rejection.sample(rejection.Laws(problem, prior, rng), draws)
    if rejection.applies(prior) and method == "auto":
        with suppress(rejection.BudgetError):
            if crossed.applies(problem):
                return crossed.sample(problem, prior, draws, rng, rejection.CHEAP)
            return rejection.sample(rejection.Laws(problem, prior, rng), draws, rejection.CHEAP)
    compat.load_pymc()
    from bayes_sens.sampling import general

    return general.sample(problem, prior, method, draws, rng)


def _prior_groups(problem: Problem, prior: Chosen, size: int, seed: np.random.SeedSequence) -> Groups:
    return prior_alone(problem, prior, size, [seed])[0]


def _without_reversals(
    problem: Problem, prior: Chosen, draws: int, seed: np.random.SeedSequence, value: float, *notes: str
) -> Estimate:
    """A built-in prior is drawn when idata is wanted. Any other is drawn now, which also checks it."""
    later = partial(_prior_groups, problem, prior, draws, seed)
    groups, outside = (later, 0.0) if all(prior.laws) else prior_alone(problem, prior, draws, [seed])
    return Estimate("geometry", value, value, 0.0, -np.inf, 0.0, 0.0, groups, outside, notes=notes)
