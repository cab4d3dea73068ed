"""Choose among the samplers that serve any PyMC prior. Importing this loads PyMC."""

import numpy as np

from bayes_sens._problem import Problem
from bayes_sens.priors.choice import Chosen
from bayes_sens.priors.custom.program import Program
from bayes_sens.sampling import rejection
from bayes_sens.sampling.contract import Estimate, Groups, as_draws


def sample(problem: Problem, prior: Chosen, method: str, draws: int, rng: np.random.Generator) -> Estimate:
    return rejection.sample(Program(problem, prior), draws, rng)


def prior_alone(problem: Problem, prior: Chosen, size: int, rng: np.random.Generator) -> tuple[Groups, float]:
    program = Program(problem, prior)
    batch, outside = rejection.prior_draws(program, size, rng, rejection.BUDGET)
    return Groups(as_draws(batch), None, **program.labels), outside
