"""Rejection on a Joint that shifts the shares, with each draw of them tried against many of the other parts.

The margin is a sum over cells of a growth, which the shares set, times a margin, which the other parts set. So
one matrix product gives it for every pair in a group of draws, and exp(-D) is a product too. The groups are
independent, which gives the errors.
"""

import math
from functools import partial

import numpy as np

from bayes_sens.core.layers import applied
from bayes_sens.core.problem import CELL_VALUES, Problem
from bayes_sens.core.strata import Sums
from bayes_sens.priors.choice import Chosen
from bayes_sens.sampling import rejection
from bayes_sens.sampling.contract import Estimate, Groups
from bayes_sens.spaces.joint import JointProblem

GROUP = 16
LEAST_GROUPS = 100  # with a reversal; the spread of fewer says too little about the error


def applies(problem: Problem) -> bool:
    """Whether it is a Joint whose last layer shifts the shares, and whose means are those of its layers."""
    last = max(reversed(problem.blocks), key=lambda block: block.space.stage)
    return type(problem) is JointProblem and last.sums_to_one and last.space.linear


def sample(problem: Problem, prior: Chosen, draws: int, rng: np.random.Generator, budget: int) -> Estimate:
    """Match the errors that `draws` reversals would give. Those are only drawn when idata is wanted."""
    source, tried, wanted = rejection.Laws(problem, prior, rng), 0, LEAST_GROUPS
    most, found = max(min(source.rows, CELL_VALUES // len(problem.cells)) // GROUP, 4), []
    while tried < wanted:
        found.append(_moments(problem, source.draw(GROUP * min(wanted - tried, most)).points))
        if (tried := tried + found[-1].shape[1]) < wanted:
            continue
        share, first, second = np.hstack(found)
        if (p := share.mean()) * rejection.limit(problem, budget, draws) < draws:
            return rejection.sample(source, draws, budget)  # which tells whether they are too rare
        value = first.mean() / p
        errors = np.var([first - value * share, share], axis=1, ddof=1) / (tried * p**2)  # squared
        variances = np.array([second.mean() / p - value**2, 1 - p])
        told = (errors > 0) & (variances > 1e-12 * np.array([value**2, 1]))
        ess = float((variances[told] / errors[told]).min(initial=tried * GROUP**2 * p))
        if (short := max(draws / ess, LEAST_GROUPS / np.count_nonzero(share))) > 1:
            wanted = math.ceil(tried * min(1.03 * short, 4))
    mcse, log_p_mcse = np.sqrt(errors).tolist()
    groups = partial(_groups, problem, prior, draws, int(rng.integers(2**63)))
    return Estimate("rejection", float(value), mcse, ess, math.log(p), log_p_mcse, float(p), groups)


def _moments(problem: Problem, points: np.ndarray) -> np.ndarray:
    """Return each group's means of r, r f and r f^2 over its pairs, where r marks a reversal and f is exp(-D)."""
    (*others, last), decision = problem.layers, problem.decision
    mean0, mean1 = applied(others, problem.cells.sums, points).means
    margins = decision.weights[0] * mean0 + decision.weights[1] * mean1
    growths = last(Sums._make([1.0] * len(Sums._fields)), points).share
    margins, growths = (each.reshape(-1, GROUP, len(problem.cells)) for each in (margins, growths))
    reverses = margins @ growths.mT <= decision.tolerance - decision.margin(0.0, 0.0)
    parts = {block: block.divergence(part).clip(0) for block, part in problem.split(points)}
    own, rest = (
        np.exp(-divergence.reshape(-1, GROUP, 1) * np.arange(3))
        for divergence in (parts.pop(last.block), np.sum(list(parts.values()), axis=0))
    )
    return np.einsum("gik,gik->kg", rest, reverses @ own) / GROUP**2


def _groups(problem: Problem, prior: Chosen, draws: int, seed: int) -> Groups:
    return rejection.sample(rejection.Laws(problem, prior, np.random.default_rng(seed)), draws).groups()
