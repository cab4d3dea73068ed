"""NUTS on the constrained model. Its draws that reverse the decision follow the constrained prior exactly."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.hmc.quadpotential import QuadPotentialFull

from bayes_sens.core import compat
from bayes_sens.core.options import option
from bayes_sens.core.problem import Problem
from bayes_sens.priors.custom.density import Density
from bayes_sens.priors.custom.program import Program
from bayes_sens.priors.support import Batch
from bayes_sens.sampling import smc
from bayes_sens.sampling.constrained import REVERSING, Constrained, constrain, factors
from bayes_sens.sampling.contract import Estimate, SamplingError, as_draws, sensitivity
from bayes_sens.sampling.diagnostics import flagged

CHAINS = 4
TUNE = 300  # for the step size alone: the pilot gives the metric
TARGET_ACCEPT, CAREFUL_TARGET_ACCEPT = 0.9, 0.99
LEAST_PER_CHAIN = 750  # reversals, so that R-hat and the ESS mean something however few draws are asked for
MAX_R_HAT = 1.01
LEAST_ESS = 400
MAX_LENGTHENING = 10
NUMBA_NOTICES = (
    ".*(faster on contiguous arrays|Cannot cache compiled function"  # which PyTensor means to hide
    "|object mode to run Balance)"
)


def sample(program: Program, draws: int, rng: np.random.Generator) -> Estimate:
    """Run once, and once more with smaller steps or longer chains if the first run is in doubt."""
    constrained, density, reversals = constrain(program, rng)
    wanted = max(-(-draws // CHAINS), LEAST_PER_CHAIN)
    length, target_accept = math.ceil(1.3 * wanted / REVERSING), TARGET_ACCEPT
    run = _run(density, reversals, length, target_accept, rng)
    fewest = run.posterior["reverses"].sum("draw").min().item()
    if fewest * CHAINS < draws:
        length = math.ceil(length * min(1.3 * wanted / (fewest + 1), MAX_LENGTHENING))
    else:
        found = conclude(run, constrained, program.model, draws)
        if found.notes == constrained.pilot.notes:
            return found
        length *= 1 if found.diagnostics["divergences"] else 2
    if _divergences(compat.group(run, "sample_stats")):
        target_accept = CAREFUL_TARGET_ACCEPT
    return conclude(_run(density, reversals, length, target_accept, rng), constrained, program.model, draws)


@compat.filters_kept(NUMBA_NOTICES)
def _run(
    density: Density, reversals: np.ndarray, length: int, target_accept: float, rng: np.random.Generator
) -> Any:
    continuous, step = reversals[:, ~density.discrete], None
    with (
        density.program.model as model,
        np.errstate(all="ignore"),
    ):  # steps that NUTS goes on to reject overflow
        if continuous.size:
            metric = QuadPotentialFull(np.atleast_2d(np.cov(continuous.T)))
            step = pm.NUTS(model.continuous_value_vars, potential=metric, target_accept=target_accept)
        return pm.sample(
            length,
            tune=TUNE,
            chains=CHAINS,
            cores=1,
            step=step,
            nuts_sampler="pymc",
            initvals=[density.initial_values(position) for position in reversals[:CHAINS]],
            random_seed=int(rng.integers(2**32)),
            compute_convergence_checks=False,
            progressbar=False,
            quiet=True,
        )


def conclude(run: Any, constrained: Constrained, model: Any, draws: int | None = None) -> Estimate:
    """Keep `draws` of a run's reversals, or as many as chains of equal length can hold."""
    program, pilot = constrained.prior, constrained.pilot
    whole, stats = compat.group(run, "posterior"), compat.group(run, "sample_stats")
    reverses = whole["reverses"].to_numpy().astype(bool)
    chains, length = len(reverses), int(reverses.sum(axis=1).min())
    if chains * length < (draws or 10 * chains):
        raise SamplingError(
            f"The chains hold {', '.join(map(str, reverses.sum(axis=1)))} reversals in {reverses.shape[1]:,} draws "
            f"each, which is too few. Run them longer, or use {option('method', 'smc')}."
        )
    rows = np.concatenate([_evenly(np.flatnonzero(r), length) + i * len(r) for i, r in enumerate(reverses)])
    kept = Batch(_points(program.problem, whole), _extras(program, whole))[rows]
    values = sensitivity(program.problem, kept.points).reshape(chains, length)
    mcse, diagnostics = _diagnose(kept, values, stats)

    posterior = as_draws(kept[_evenly(np.arange(len(kept)), draws)]) if draws else as_draws(kept, chains)
    groups, outside = smc.prior_alone(
        constrained.prior, draws or len(kept), np.random.default_rng(constrained.seed)
    )
    other = {"whole_run": whole} | ({"whole_run_stats": stats} if stats else {})
    unchanged = factors(model) == constrained.factors  # else the pilot was of another prior
    gap = abs(values.mean() - pilot.value)
    faults = {
        f"R-hat is {diagnostics['r_hat']:.3f}, above {MAX_R_HAT}": diagnostics["r_hat"] > MAX_R_HAT,
        f"the ESS is {diagnostics['least_ess']:.0f}, below {LEAST_ESS}": diagnostics["least_ess"] < LEAST_ESS,
        f"{diagnostics['divergences']:.0f} transitions diverged": diagnostics["divergences"] > 0,
        "one chain gives no R-hat": chains == 1,
        f"it gives {values.mean():.5g} where {pilot.method} gives {pilot.value:.5g}": (
            unchanged and gap > 5 * math.hypot(mcse, pilot.mcse) + 1e-12
        ),
    }
    return Estimate(
        "mcmc",
        float(values.mean()),
        mcse,
        values.var(ddof=1) / mcse**2 if mcse else values.size,
        pilot.log_p if unchanged else np.nan,
        pilot.log_p_mcse if unchanged else np.nan,
        float(reverses.mean()),
        replace(groups, posterior=posterior, other=other),
        outside,
        diagnostics,
        pilot.notes
        + flagged(
            "MCMC",
            faults,
            f"Use {option('method', 'smc')}, or sample build_model longer with a higher target_accept.",
        ),
    )


def belongs(whole: Any, problem: Problem) -> bool:
    """Whether a run's tau and reversals are the ones that this problem gives its points."""
    points, tau, reverses = (
        _points(problem, whole),
        _rows(whole["tau"]),
        _rows(whole["reverses"]).astype(bool),
    )
    interior = ((points > problem.lower) & (points < problem.upper)).all(axis=1)
    return np.allclose(problem.tau(points), tau) and (problem.reverses(points) == reverses)[interior].all()


def _diagnose(kept: Batch, values: np.ndarray, stats: Any) -> tuple[float, dict[str, float]]:
    """Return the error of the mean of `values`, and the worst R-hat and ESS of it and the coordinates."""
    az = compat.arviz()
    series = [s for s in (values, *kept.points.T.reshape(-1, *values.shape)) if np.ptp(s) > 0]
    with np.errstate(all="ignore"):
        mcse = (
            values.std(ddof=1) / math.sqrt(az.ess(values / values.std(), method="mean"))
            if values.std()
            else 0
        )
        return float(mcse), {
            "r_hat": float(max((az.rhat(s) for s in series), default=1)) if len(values) > 1 else np.nan,
            "least_ess": float(min((az.ess(s) for s in series), default=values.size)),
            "divergences": _divergences(stats),
        }


def _divergences(stats: Any) -> int:
    return int(stats["diverging"].sum()) if "diverging" in stats else 0


def _evenly(items: np.ndarray, count: int) -> np.ndarray:
    return items[np.arange(count) * len(items) // count]


def _rows(variable: Any) -> np.ndarray:
    return variable.to_numpy().reshape(-1, *variable.shape[2:])


def _points(problem: Problem, whole: Any) -> np.ndarray:
    return np.hstack([_rows(whole[block.name]).reshape(-1, len(block.assumed)) for block in problem.blocks])


def _extras(program: Program, whole: Any) -> dict[str, np.ndarray]:
    return {v.name: _rows(whole[v.name]) for v in program.extras if v.name in whole}
