"""A custom prior that is one plain distribution for each coordinate, independently."""

from collections.abc import Callable

import numpy as np
import pymc as pm

from bayes_sens.priors.custom.batched import Batched
from bayes_sens.priors.custom.internals import is_plain
from bayes_sens.priors.custom.program import Program


def marginals(program: Program) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray, np.ndarray] | None:
    """Return the free coordinates' log density and the ends of their support, with a row for each; if it is one."""
    model, problem, value = program.model, program.problem, program.values[0]
    if model.free_RVs != program.values or program.extras or program.reweighted or not is_plain(value):
        return None
    shape, x = problem.blocks[0].shape, value.type()
    try:
        logp = Batched([pm.logp(value, x)], [x])
    except NotImplementedError:
        return None
    values = Batched(model.replace_rvs_by_values([value]), [model.rvs_to_values[value]])
    ends = np.sort(values(2, np.multiply.outer([-np.inf, np.inf], np.ones(shape)))[0].reshape(2, -1), axis=0)

    def log_density(free: np.ndarray) -> np.ndarray:
        points = np.tile(problem.assumed, (free.shape[1], 1))
        points[:, problem.free] = free.T
        return logp(len(points), points.reshape(-1, *shape))[0].reshape(points.shape).T[problem.free]

    lower, upper = ends.clip(problem.lower, problem.upper)[:, problem.free, None]
    return log_density, lower, upper
