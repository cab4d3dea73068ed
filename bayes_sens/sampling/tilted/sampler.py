"""Draw from a tilted proposal until the estimate is worth the draws that were asked for."""

import math
from functools import partial
from typing import Any

import numpy as np

from bayes_sens.core.options import option
from bayes_sens.core.problem import Problem
from bayes_sens.priors.choice import Chosen
from bayes_sens.priors.laws import BetaLaw, DirichletLaw, LogNormalLaw, NormalLaw
from bayes_sens.sampling.contract import Draws, Estimate, Groups, SamplingError, in_chains
from bayes_sens.sampling.prior import prior_alone
from bayes_sens.sampling.tilted import jumps, untilted
from bayes_sens.sampling.tilted.dirichlet import DirichletProposal
from bayes_sens.sampling.tilted.grid import GridLaw
from bayes_sens.sampling.tilted.independent import IndependentProposal, PairedProposal
from bayes_sens.sampling.tilted.moments import Moments, batch_size

LEAST_EFFICIENCY = 2e-4  # effective draws per draw made, below which the sampler gives up
LEAST_ON_A_GRID = 0.05  # below it, the grid does not resolve the reversals, which SMC finds better
CORNERED = 0.05  # below this concentration a draw off the corners is so rare that a run may see none

Proposal = DirichletProposal | PairedProposal


class UnsuitedError(ValueError):
    """The tilted sampler does not serve this prior on this space."""

    @classmethod
    def of(cls, problem: Problem, prior: Chosen) -> "UnsuitedError":
        return cls(
            f"{option('method', 'tilted')} serves priors.Dirichlet, and independent distributions with smooth "
            f"densities, on one linear space; not {prior.name} on {problem.name}. Use {option('method', 'auto')}."
        )


def certain(problem: Problem, prior: Chosen) -> bool:
    """Whether the prior tilts in closed form. One on a grid may have to be left to another method."""
    return problem.linear and isinstance(prior.laws[0], DirichletLaw | BetaLaw | NormalLaw)


def applies(problem: Problem, prior: Chosen) -> bool:
    return certain(problem, prior) or (problem.linear and isinstance(prior.laws[0], LogNormalLaw))


def sample(
    problem: Problem, prior: Chosen, draws: int, seed: np.random.SeedSequence, grid: GridLaw | None = None
) -> Estimate:
    """`grid` is the law of a custom prior."""
    law = grid or prior.laws[0]
    if found := untilted.sample(problem, law, draws, seed):
        return Estimate("tilted", *found, partial(_groups, problem, prior, law, draws, seed))
    proposal, rng, tally = _proposal(problem, law), _generator(seed), Moments()
    size = batch_size(len(problem.assumed), int(draws / proposal.usual_efficiency))
    while tally.ess < draws or not proposal.covered(tally):
        if tally.count * LEAST_EFFICIENCY > max(draws, 5000):
            raise SamplingError(
                f"The tilted sampler got {tally.ess:,.0f} effective draws from {tally.count:,} on {problem.name}, "
                "where the prior gives some stratum almost no weight. Give the space "
                f"{option('pool', 10)}, or use {option('method', 'smc')}."
            )
        tally.add(proposal.moments(size, rng))
        if not (certain(problem, prior) or tally.ess + 10 > LEAST_ON_A_GRID * tally.count):
            raise SamplingError(
                f"The reversals of {problem.name} lie too far out in the tail of {prior.name} for the tilted "
                f"sampler. Use {option('method', 'smc')}."
            )
        size = batch_size(len(problem.assumed), tally.still_needed(draws))
    value, mcse, log_p, log_p_mcse = proposal.conclude(tally, rng)
    if isinstance(law, DirichletLaw | BetaLaw) and law.concentration < CORNERED:
        mcse = math.hypot(mcse, min(value, 1 - value) / tally.ess)  # what one such draw would change
    groups = partial(_groups, problem, prior, law, draws, int(rng.integers(2**63)))
    return Estimate("tilted", value, mcse, tally.ess, log_p, log_p_mcse, tally.ess / tally.count, groups)


def _proposal(problem: Problem, law: Any) -> Proposal:
    if isinstance(law, LogNormalLaw):
        grid = GridLaw.of(law, problem.free)
        return (jumps.JumpProposal if jumps.applies(problem, grid) else IndependentProposal)(problem, grid)
    return (DirichletProposal if isinstance(law, DirichletLaw) else IndependentProposal)(problem, law)


def _generator(seed: np.random.SeedSequence | int) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(seed))  # NumPy's fastest


def _groups(problem: Problem, prior: Chosen, law: Any, draws: int, seed: Any) -> Groups:
    """Thin proposals by their weights, which leaves independent, equally weighted reversals."""
    proposal, rng, width = _proposal(problem, law), _generator(seed), len(problem.assumed)
    size = batch_size(width, 10**9)
    ceiling = _ceiling(proposal, size, rng)
    posterior, filled = np.empty((draws, width)), 0
    while filled < draws:
        points, log_weight = proposal.weighted(size, rng)
        kept = points[log_weight + rng.standard_exponential(size) > ceiling][: draws - filled]
        posterior[filled : (filled := filled + len(kept))] = kept
    return Groups(prior_alone(problem, prior, draws, [rng])[0].prior, Draws(in_chains(posterior)))


def _ceiling(proposal: Proposal, size: int, rng: np.random.Generator) -> float:
    """Return the largest log weight: if it is not known, in a run so long that under 0.1% of the mass can lie above."""
    if proposal.log_weight_ceiling is not None:
        return proposal.log_weight_ceiling
    largest, total = 0.0, 0.0
    while total <= 1000 * largest:
        weight = np.exp(proposal.weighted(size, rng)[1])
        largest, total = max(largest, weight.max()), total + weight.sum()
    return math.log(largest)
