"""Choose among the samplers that serve any PyMC prior. Importing this loads PyMC."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from bayes_sens.core.options import option
from bayes_sens.core.problem import Problem
from bayes_sens.priors.choice import Chosen
from bayes_sens.priors.custom.density import NoDensityError
from bayes_sens.priors.custom.forward import Forward
from bayes_sens.priors.custom.marginals import marginals
from bayes_sens.priors.custom.program import Program
from bayes_sens.priors.draws import FromDraws
from bayes_sens.priors.support import within
from bayes_sens.sampling import mcmc, rejection, smc, tilted
from bayes_sens.sampling.contract import Estimate, SamplingError, sensitivity
from bayes_sens.sampling.diagnostics import announced
from bayes_sens.sampling.particles import NoMassError
from bayes_sens.sampling.tilted.grid import GridLaw

PILOT = 2000  # forward draws, which place a grid and check it


def sample(problem: Problem, prior: Chosen, method: str, draws: int, rng: np.random.Generator) -> Estimate:
    program = Program(problem, prior)
    if not program.model.free_RVs and method != "tilted":
        return _at_one_point(program, draws, rng)
    if method == "tilted":
        return _on_a_grid(program, draws, rng)
    if method == "rejection" or (method == "auto" and _has_draws(prior) and not program.reweighted):
        return rejection.sample(_forward(program, rng), draws)
    require_density(prior)
    if method == "auto" and not program.reweighted and not rejection.applies(prior):
        with suppress(SamplingError, tilted.UnsuitedError):
            return _on_a_grid(program, draws, rng)
        with suppress(rejection.BudgetError):
            return rejection.sample(_forward(program, rng), draws, rejection.CHEAP)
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
        return rejection.sample(_forward(program, rng), draws)
    except rejection.BudgetError:
        raise SamplingError(f"Reversals are too rare for rejection, and SMC cannot run. {obstacle}") from None


def _forward(program: Program, rng: np.random.Generator) -> Forward:
    if program.reweighted:
        raise ValueError(
            f"The prior {program.chosen.name} has observed data, a Potential or a constraining transform, which "
            f"rejection sampling would ignore. Use {option('method', 'smc')} or {option('method', 'mcmc')}."
        )
    return Forward(program, rng)


def _at_one_point(program: Program, draws: int, rng: np.random.Generator) -> Estimate:
    """A prior of plain numbers reverses the decision or does not."""
    problem, groups = program.problem, rejection.prior_alone(Forward(program, rng), draws)[0]
    assert groups.prior is not None
    if problem.reverses(point := groups.prior.points[0, :1])[0]:
        value = float(sensitivity(problem, point)[0])
        return Estimate("geometry", value, 0, 0, 0, 0, 1, replace(groups, posterior=groups.prior))
    note = (
        f"The prior is one violation, which takes tau to {problem.tau(point)[0]:.4g} and does not reverse the "
        "decision, so the BSV is undefined."
    )
    return Estimate("geometry", np.nan, np.nan, 0, -np.inf, 0, 0, groups, notes=(note,))


def _on_a_grid(program: Program, draws: int, rng: np.random.Generator) -> Estimate:
    """Tilt independent distributions, if a grid holds the same mass inside the space as forward draws find."""
    problem, unsuited = program.problem, tilted.UnsuitedError.of(program.problem, program.chosen)
    if not problem.linear or problem.blocks[0].sums_to_one or not (found := marginals(program)):
        raise unsuited
    points = Forward(program, rng).draw(PILOT).points
    inside = within(problem, points)[:, problem.free]
    if inside.sum(axis=0).min() < 20:
        raise unsuited
    quartiles = np.nanquantile(np.where(inside, points[:, problem.free], np.nan), [0.25, 0.75], axis=0)
    law = GridLaw(*found, quartiles.T)
    if not law.holds(inside.mean(axis=0), PILOT):
        raise unsuited
    result = tilted.sample(problem, program.chosen, draws, np.random.SeedSequence(rng.integers(2**63)), law)
    outside = 0.0 if inside.all() else 1 - law.masses.mean(axis=0).clip(0, 1).prod()
    return replace(result, groups=result.groups(), outside=outside)  # now, since the prior may not pickle


def require_density(prior: Chosen) -> None:
    if _has_draws(prior):
        raise ValueError(
            "FromDraws has no density for SMC or MCMC to explore. Use "
            f"{option('method', 'rejection')} and priors without data "
            "or Potentials beside it, or write the draws' model as a PyMC prior."
        )


def _has_draws(prior: Chosen) -> bool:
    return any(isinstance(part, FromDraws) for part in prior.priors)
