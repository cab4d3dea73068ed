"""Scans against section 4.2 of the paper in vectorised NumPy, side by side, in CPU seconds.

Run: python benchmarks/scan_speed.py [--every 10] (the full run takes about a quarter of an hour)
"""

import argparse
import gc
import time

import numpy as np
from scipy.optimize import LinearConstraint, minimize
from scipy.special import ndtr, ndtri

import bayes_sens as bs
from bayes_sens.core.blocks import Risks, Shares
from bayes_sens.sampling.tilted import untilted
from bayes_sens.spaces import bind

KEPT, FOR_P, DELTA = 5000, 1_000_000, -0.5
NAMES = [f"x{i}" for i in range(1, 9)]


def timed(function):
    """Return the CPU seconds used, and the result. It gets neither the draws nor the garbage of earlier work."""
    untilted._whole_tile.cache_clear()
    gc.collect()
    start, result = time.process_time(), function()
    return time.process_time() - start, result


def paper_sampler(problem, law, rng):
    """Return a function that draws a batch of the prior, and gives the points that reverse."""
    size = (max(2**17 // len(problem.assumed), 1000), len(problem.assumed))
    slope, threshold = problem.slope, problem.slope @ problem.assumed - problem.excess
    if isinstance(problem.blocks[0], Shares):
        alpha = law.alpha[0] if np.ptp(law.alpha) == 0 else law.alpha

        def batch():
            mass = rng.standard_gamma(alpha, size)
            return mass, mass @ (slope - threshold) <= 0  # no need to normalise what is not kept

    elif isinstance(problem.blocks[0], Risks):
        uniform = (law.alpha == 1).all() and (law.beta == 1).all()

        def batch():
            risks = rng.random(size) if uniform else rng.beta(law.alpha, law.beta, size)
            return risks, risks @ slope <= threshold

    else:
        low, high = ndtr((law.lower - 1) / law.sigma), ndtr((law.upper - 1) / law.sigma)

        def batch():
            ratios = 1 + law.sigma * ndtri(low + (high - low) * rng.random(size))
            return ratios, ratios @ slope <= threshold

    return batch


def paper(problems, prior):
    """Return the seconds for the kept draws, the seconds for P(reversal), and the BSVs."""
    rng, for_bsv, for_p, values = np.random.default_rng(0), 0.0, 0.0, []
    for problem in problems:
        batch = paper_sampler(problem, prior.law(problem.blocks[0]), rng)
        start, kept, tried = time.process_time(), [], 0
        while sum(map(len, kept)) < KEPT and tried < FOR_P:  # giving up here only flatters the baseline
            points, reverses = batch()
            kept.append(points[reverses])
            tried += len(points)
        points = np.concatenate(kept)[:KEPT]
        if problem.blocks[0].sums_to_one:
            points /= points.sum(axis=1, keepdims=True)
        values.append(np.exp(-problem.divergence(points)).mean() if len(points) == KEPT else np.nan)
        middle = time.process_time()
        while tried < FOR_P:  # the draws made so far count towards the million
            tried += len(batch()[1])
        for_bsv, for_p = for_bsv + middle - start, for_p + time.process_time() - middle
    return for_bsv, for_p, np.array(values)


def plain_slsqp(problem):
    """Call SLSQP as one would by hand: from the study's shares, with exact gradients and no rescaling."""
    size, threshold = len(problem.assumed), problem.slope @ problem.assumed - problem.excess
    result = minimize(
        problem.divergence,
        problem.assumed,
        jac=problem.divergence_gradient,
        bounds=[(1e-12, 1)] * size,
        constraints=[LinearConstraint(np.ones(size), 1, 1), LinearConstraint(problem.slope, ub=threshold)],
        method="SLSQP",
        options={"ftol": 1e-10, "maxiter": 1000},
    )
    return np.exp(-result.fun)


def worst_cases(study, spaces):
    def ours(method):
        return np.array([bs.worst_case(study, space, delta=DELTA, method=method).value for space in spaces])

    def plain():
        problems = [bind(study, space, DELTA) for space in spaces]
        return np.array([plain_slsqp(problem) if problem.reachable else 0 for problem in problems])

    exact = ours("dual")
    dual = timed(lambda: ours("dual"))[0]
    for name, solver in {"our cold SLSQP": lambda: ours("slsqp"), "plain cold SLSQP": plain}.items():
        took, values = timed(solver)
        print(
            f"Worst cases: dual {dual:.3f} s, {name} {took:.2f} s: {took / dual:.0f} times; "
            f"largest difference {np.abs(values - exact).max():.0e}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--every", type=int, default=1, help="run the baseline on every nth space, and scale its time"
    )
    step = parser.parse_args().every
    study = bs.Study.from_estimates(bs.datasets.simulation_table(8), covariates=NAMES)
    print(f"Estimate {study.estimate:.4f}, delta {DELTA}")
    shifts = bs.CovariateShift.subsets(NAMES, sizes=range(1, 8))
    outcomes = bs.OutcomeShift.subsets(NAMES, sizes=range(1, 8), arm=1)
    confounding = bs.Confounding.subsets(NAMES, sizes=range(1, 8))
    priors = bs.priors
    bs.scan(study, shifts[:1], delta=DELTA)  # so that no import is timed
    for spaces, prior in [
        (shifts, priors.Dirichlet(alpha=1)),
        (shifts, priors.Dirichlet(concentration=100)),
        (confounding, priors.TruncatedNormal(sigma=1)),
        (outcomes, priors.Beta(alpha=1, beta=1)),
        (outcomes, priors.Beta(concentration=100)),
    ]:
        cpu, table = timed(lambda s=spaces, p=prior: bs.scan(study, s, {"p": p}, delta=DELTA))
        reachable = table[table.reachable]
        rows = reachable.iloc[step // 2 :: step]
        for_bsv, for_p, values = paper([bind(study, spaces[row], DELTA) for row in rows.index], prior)
        for_bsv, for_p = np.multiply([for_bsv, for_p], reachable.strata.sum() / rows.strata.sum())
        z = (values - rows.bsv) / (rows.mcse * np.sqrt(1 + rows.ess / KEPT))
        print(
            f"{type(spaces[0]).__name__}, {prior}: {len(spaces)} spaces ({len(reachable)} reachable), least ESS "
            f"{reachable.ess.min():.0f}; scan {cpu:.2f} s, paper {for_bsv + for_p:.1f} s: "
            f"{(for_bsv + for_p) / cpu:.0f} times; without the million {for_bsv:.2f} s: {for_bsv / cpu:.1f} times; "
            f"paper gave up on {np.isnan(values).sum()} of {len(rows)}; largest |z| between them {z.abs().max():.1f}",
            flush=True,
        )
    worst_cases(study, shifts[::step])


if __name__ == "__main__":
    main()
