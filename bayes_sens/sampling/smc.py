"""Sequential Monte Carlo: the BSV and P(reversal) of any prior, from independent populations of particles."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from bayes_sens.core.options import option
from bayes_sens.priors.custom.density import Density, NoDensityError
from bayes_sens.priors.custom.forward import Forward
from bayes_sens.priors.custom.program import Program
from bayes_sens.priors.support import Batch, require_overlap
from bayes_sens.sampling import rejection
from bayes_sens.sampling.contract import Estimate, Groups, SamplingError, as_draws, sensitivity
from bayes_sens.sampling.diagnostics import error_of_mean, flagged
from bayes_sens.sampling.particles import NoMassError, Particles

POPULATIONS = 12
LEAST_PARTICLES = 600
PARTICLES_PER_VALUE = 40
MAX_FREE_VALUES = 300


@dataclass(frozen=True, eq=False)
class Run:
    """A population that has reached the reversals."""

    particles: Particles
    prior: np.ndarray  # its positions before the reversal was imposed
    log_inside: float
    log_p: float


def sample(program: Program, draws: int, rng: np.random.Generator) -> Estimate:
    density = Density(program, rng)
    return conclude(populations(density, POPULATIONS, draws, rng), draws, rng)


def populations(density: Density, count: int, draws: int, rng: np.random.Generator) -> list[Run]:
    first = _run(density, draws, rng)
    try:
        return [first, *(_run(density, draws, rng) for _ in range(count - 1))]
    except NoMassError:
        raise SamplingError(
            f"Only some of SMC's populations found the reversals of {density.program.problem.name}, which must lie "
            "in a rare part of the prior. Use "
            f"{option('draws', 20 * POPULATIONS * first.particles.draws)} for more particles."
        ) from None


def _run(density: Density, draws: int, rng: np.random.Generator) -> Run:
    problem, (particles, log_inside) = density.program.problem, _start(density, draws, rng)
    prior = particles.positions.copy()
    try:
        log_p = particles.confine("margin", problem.decision.tolerance)
    except NoMassError as error:
        tau = problem.decision.delta + problem.decision.sign * error.args[0]
        raise NoMassError(
            f"The space holds a reversal, but the prior appears to give it no mass: SMC could take tau no further "
            f"than {tau:.4g}. The BSV is undefined; widen the prior."
        ) from None
    if any(len(margins) for margins, _ in particles.passed):
        particles.mutate()  # the draws that are reported should be nearer to independent
    return Run(particles, prior, log_inside, log_p)


def conclude(runs: list[Run], draws: int, rng: np.random.Generator) -> Estimate:
    density = runs[0].particles.density
    ends = [r.particles.positions for r in runs]
    values = np.array([sensitivity(density.program.problem, density.batch(end).points) for end in ends])
    mcse = error_of_mean(values)
    ess = min(values.var(ddof=1) / mcse**2, values.size) if mcse else values.size
    log_ps = np.array([r.log_p for r in runs])
    log_p = float(logsumexp(log_ps) - math.log(len(runs)))
    independent = math.sqrt(min(-log_p, math.expm1(min(-log_p, 50))) / values.size) if log_p < 0 else 0.0
    log_p_mcse = max(
        error_of_mean(np.exp(log_ps - log_p)[:, None]), error_of_mean(log_ps[:, None]), independent
    )
    prior, posterior = (_pooled(density, part, draws, rng) for part in ([r.prior for r in runs], ends))
    stages = float(np.mean([len(r.particles.passed) for r in runs]))
    return Estimate(
        "smc",
        float(values.mean()),
        mcse,
        ess,
        min(log_p, 0.0),
        log_p_mcse,
        1 - sum(len(r.particles.passed[-1][0]) for r in runs) / values.size,
        Groups(as_draws(prior), as_draws(posterior), **density.program.labels),
        outside=float(1 - np.mean([math.exp(r.log_inside) for r in runs])),
        diagnostics={"stages": stages, "particles": values.size, "log_p_spread": float(log_ps.std(ddof=1))},
        notes=flagged(
            "SMC",
            {
                f"its ESS is {ess:.0f}, below 200": ess < 200,
                f"log P runs from {log_ps.min():.1f} to {log_ps.max():.1f} across its populations": (
                    log_ps.std(ddof=1) > max(1.5, -0.01 * log_p)
                ),
            },
            f"Use {option('draws', 4 * values.size)}, which gives it more particles, or write the "
            "prior in non-centred form.",
        ),
    )


def prior_alone(program: Program, size: int, rng: np.random.Generator) -> tuple[Groups, float]:
    """Return draws of the prior inside the space, and the share that lay outside. Forward draws, if they will do."""
    if not program.reweighted:
        with suppress(rejection.BudgetError):
            return rejection.prior_alone(Forward(program, rng), size)
    density = Density(program, rng)
    starts = [_start(density, size, rng) for _ in range(POPULATIONS)]
    batch = _pooled(density, [particles.positions for particles, _ in starts], size, rng)
    outside = 1 - np.mean([math.exp(log_inside) for _, log_inside in starts])
    return Groups(as_draws(batch), None, **density.program.labels), float(outside)


def _start(density: Density, draws: int, rng: np.random.Generator) -> tuple[Particles, float]:
    """Return a population that follows the prior inside the space, and the log of the prior's mass there."""
    program, width = density.program, len(density.discrete)
    if not 0 < width <= MAX_FREE_VALUES:
        raise NoDensityError(
            f"The prior {program.chosen.name} has {width:,} free values on {program.problem.name}, and SMC and MCMC "
            f"take 1 to {MAX_FREE_VALUES}. Use a coarser space, or a built-in prior."
        )
    size = max(LEAST_PARTICLES, PARTICLES_PER_VALUE * width, -(-draws // POPULATIONS))
    particles = Particles(density, size, rng)
    particles.absorb_data()
    if particles.terms.outside.all():
        require_overlap(program.problem, program.chosen.name, density.batch(particles.positions).points)
    try:
        return particles, particles.confine("outside", 0.0)
    except NoMassError:
        raise ValueError(
            f"The prior {program.chosen.name} puts nothing inside the space: some coordinate is always out of "
            "bounds. See context.lower and context.upper."
        ) from None


def _pooled(density: Density, populations: list[np.ndarray], size: int, rng: np.random.Generator) -> Batch:
    """Take `size` particles evenly, keeping each population's together so that ArviZ can see any disagreement."""
    shuffled = np.concatenate([rng.permutation(population) for population in populations])
    return density.batch(shuffled[np.arange(size) * len(shuffled) // size])
