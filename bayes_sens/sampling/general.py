"""Choose among the samplers that serve any PyMC prior. Importing this loads PyMC."""

import numpy as np

from bayes_sens.core.options import option
from bayes_sens.core.problem import Problem
from bayes_sens.priors.choice import Chosen
from bayes_sens.priors.custom.density import NoDensityError
from bayes_sens.priors.custom.program import Program
from bayes_sens.priors.draws import FromDraws
from bayes_sens.sampling import mcmc, rejection, smc
from bayes_sens.sampling.contract import Estimate, SamplingError
from bayes_sens.sampling.diagnostics import announced
from bayes_sens.sampling.particles import NoMassError


def sample(problem: Problem, prior: Chosen, method: str, draws: int, rng: np.random.Generator) -> Estimate:
    program = Program(problem, prior)
    if method == "rejection" or (method == "auto" and _has_draws(prior) and not program.reweighted):
        return rejection.sample(program, draws, rng)
    require_density(prior)
    if method == "auto" and not program.reweighted:
        try:
            return rejection.sample(program, draws, rng, rejection.CHEAP)
        except rejection.BudgetError:
            pass
    try:
        return announced((mcmc if method == "mcmc" else smc).sample(program, draws, rng))
    except NoMassError as error:
        groups, outside = smc.prior_alone(program, draws, rng)
        name = "mcmc" if method == "mcmc" else "smc"
        return Estimate(name, np.nan, np.nan, 0, np.nan, np.nan, 0, groups, outside, notes=(str(error),))
    except NoDensityError as error:
        if method != "auto" or program.reweighted:
            raise
        obstacle = error
    try:
        return rejection.sample(program, draws, rng)
    except rejection.BudgetError:
        raise SamplingError(f"Reversals are too rare for rejection, and SMC cannot run. {obstacle}") from None


def require_density(prior: Chosen) -> None:
    if _has_draws(prior):
        raise ValueError(
            "FromDraws has no density for SMC or MCMC to explore. Use "
            f"{option('method', 'rejection')} and priors without data "
            "or Potentials beside it, or write the draws' model as a PyMC prior."
        )


def _has_draws(prior: Chosen) -> bool:
    return any(isinstance(part, FromDraws) for part in prior.priors)
