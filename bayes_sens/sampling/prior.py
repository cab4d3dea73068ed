"""Draws of any prior, conditioned on the space."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayes_sens.core import compat
from bayes_sens.core.problem import Problem
from bayes_sens.priors.choice import Chosen
from bayes_sens.priors.support import Batch
from bayes_sens.sampling import given
from bayes_sens.sampling.contract import Groups, as_draws, check_size


def draw_prior(problem: Problem, prior: Chosen, size: int, seed: Any) -> np.ndarray:
    check_size(problem, size)
    drawn = prior_alone(problem, prior, size, [seed])[0].prior
    assert drawn is not None
    return drawn.points.reshape(size, -1)


@compat.filters_kept()
def prior_alone(problem: Problem, prior: Chosen, size: int, seeds: Sequence[Any]) -> tuple[Groups, float]:
    """Return draws, and the share of the prior that lay outside the space. `seeds` has one, or one per block."""
    generators = [np.random.default_rng(seed) for seed in seeds]
    rng = generators[0]
    if all(prior.laws):
        own = generators if len(generators) > 1 else [rng] * len(prior.laws)
        return Groups(as_draws(Batch(prior.from_laws(problem, size, own))), None), 0.0
    if given.applies(prior):
        points, inside = given.inside_space(problem, prior)
        return Groups(as_draws(Batch(given.resampled(points[inside], size, rng))), None), 1 - inside.mean()
    compat.load_pymc()
    from bayes_sens.priors.custom.program import Program
    from bayes_sens.sampling import smc

    return smc.prior_alone(Program(problem, prior), size, rng)
