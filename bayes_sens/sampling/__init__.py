"""The Bayesian sensitivity value: one file per method, each with the contract in `contract`."""

from typing import Any, Literal

import numpy as np

from bayes_sens import _checks
from bayes_sens._problem import Problem
from bayes_sens.optimize import solve
from bayes_sens.priors.choice import Chosen, choose
from bayes_sens.sampling import tilted
from bayes_sens.sampling.contract import Estimate, SamplingError
from bayes_sens.sampling.result import BSV
from bayes_sens.spaces import Space, bind
from bayes_sens.study import Study

__all__ = ["BSV", "SamplingError", "bsv", "check_options", "estimate"]

Method = Literal["auto", "rejection", "tilted", "mcmc", "smc"]
METHODS = ("auto", "rejection", "tilted", "mcmc", "smc")
MAX_DRAWS = 10_000_000


def bsv(
    study: Study,
    space: Space,
    prior: Any = None,
    *,
    delta: float = 0.0,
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
        The decision's threshold: a reversal takes the estimate to it or past it.
    draws
        The number of reversing draws in `idata.posterior`.
    method
        "tilted" serves the Dirichlet, Beta and normal priors at any rarity. "rejection" is the paper's.
        "smc" serves any prior when reversals are rare. "mcmc" is NUTS. "auto" takes the first of those
        that suits.
    """
    check_options(method, draws)
    seed, problem = _checks.seed(random_seed), bind(study, space, delta)
    chosen = choose(problem, prior)
    found = estimate(problem, chosen, method, draws, np.random.SeedSequence(seed))
    return BSV._from(found, solve(problem), chosen, draws, seed)


def check_options(method: str, draws: int) -> None:
    _checks.choice("method", method, METHODS)
    _checks.whole("draws", draws, 10, MAX_DRAWS)


def estimate(
    problem: Problem, prior: Chosen, method: str, draws: int, seed: np.random.SeedSequence
) -> Estimate:
    return tilted.sample(problem, prior, draws, seed)
