"""The prior as a pm.Model, held to the reversals by a smooth Potential."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import logsumexp

from bayes_sens.core import compat
from bayes_sens.priors.custom.density import Density
from bayes_sens.priors.custom.program import Program
from bayes_sens.priors.support import beyond
from bayes_sens.sampling import smc, tilted
from bayes_sens.sampling.contract import Estimate

REVERSING = 0.45  # the share of the draws that the reversal's Potential is scaled to keep


@dataclass(frozen=True, eq=False)
class Constrained:
    """What is known of a model before it is sampled. It holds no reference to that model."""

    pilot: Estimate  # from another method, for P(reversal)
    prior: Program  # a copy without the constraint
    factors: int  # the Potentials and observed variables that the model was built with
    seed: int


def constrain(program: Program, rng: np.random.Generator) -> tuple[Constrained, Density, np.ndarray]:
    """Add the constraint, the named results and a start to the program's model. Also return the pilot's reversals.

    A short SMC run supplies what no formula can for an arbitrary prior: a start among the typical reversals,
    in terms of the prior's own variables, and the scale of the Potential.
    """
    compat.find_blas()
    problem, chosen, model = program.problem, program.chosen, program.model
    density, draws = Density(program, rng), smc.LEAST_PARTICLES
    tilts = tilted.certain(problem, chosen)
    runs = smc.populations(density, 1 if tilts else smc.POPULATIONS, draws, rng)
    if tilts:
        pilot = tilted.sample(problem, chosen, 10 * draws, np.random.SeedSequence(rng.integers(2**63)))
    else:
        pilot = smc.conclude(runs, draws, rng)
    reversals = rng.permutation(np.concatenate([run.particles.positions for run in runs]))
    with model:
        point = program.point
        inside: Any = np.True_
        if not all(chosen.laws):  # the built-in priors cannot leave the space
            distance = beyond(problem, point) / _space_scales(program, density.batch(reversals).points)
            pm.Potential("space", -0.5 * (distance**2).sum())
            inside, point = pt.all(pt.eq(distance, 0)), point.clip(problem.lower, problem.upper)
        _name_results(program, point)
        margin = problem.margin(point)
        pm.Deterministic("reverses", (margin <= problem.decision.tolerance) & inside)
        pm.Potential("reversal", -0.5 * (pt.maximum(margin, 0) / _reversal_scale(runs[0])) ** 2)
    for name, value in density.initial_values(reversals[0]).items():
        model.set_initval(model[name], value)
    return (
        Constrained(pilot, Program(problem, chosen), factors(model), int(rng.integers(2**63))),
        density,
        reversals,
    )


def factors(model: Any) -> int:
    return len(model.potentials) + len(model.observed_RVs)


def _name_results(program: Program, point: Any) -> None:
    problem = program.problem
    for block, flat in problem.split(point):
        value = pm.Deterministic(block.name, flat.reshape(block.shape), dims=block.dims)
        for name, derived in block.derived(value).items():
            pm.Deterministic(name, derived, dims=block.dims)
    pm.Deterministic("tau", problem.tau(point))
    pm.Deterministic(
        "sensitivity", pt.exp(-pm.Deterministic("divergence", problem.divergence(point, pt.log)))
    )


def _reversal_scale(run: smc.Run) -> float:
    """Return the softest scale at which enough draws reverse, from the mass that the particles left behind."""
    passed = run.particles.passed
    margins = np.concatenate([margins for margins, _ in passed])
    log_mass = np.concatenate([np.full(len(margins), mass) for margins, mass in passed])
    scale = float(max(margins.max(initial=0), run.particles.terms.margin.std())) or 1.0
    while len(margins) and logsumexp(log_mass - 0.5 * (margins / scale) ** 2) > run.log_p + np.log(
        1 / REVERSING - 1
    ):
        scale *= 0.9
    return scale


def _space_scales(program: Program, points: np.ndarray) -> np.ndarray:
    """Return a scale for each coordinate's bounds, so small that most draws stay inside all of them."""
    problem, spread = program.problem, points.std(axis=0)
    moves = problem.free & (spread > 0)
    room = np.minimum(points - problem.lower, problem.upper - points)[:, moves] / spread[moves]
    return np.where(moves, spread, 1) * np.clip(np.quantile(room.min(axis=1, initial=1), 0.25), 1e-3, 1)
