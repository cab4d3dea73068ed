"""SMC and MCMC against the reference values, on every case with log P(reversal) below -20.

Run from the repository's root: python -m benchmarks.sampler_accuracy [smc] [mcmc] [errors]
"errors" compares SMC's reported Monte Carlo errors with its spread over seeds.
"""

import sys
import time

import numpy as np

import bayes_sens as bs
from tests.cases import CASES, simulation_study

RARE = [case for case in CASES if case.log_p_reversal is not None and case.log_p_reversal < -20]
SEEDS = 40


def sweep(method):
    study = simulation_study()
    for case in RARE:
        start = time.process_time()
        result = bs.bsv(study, case.space, case.prior, delta=case.delta, method=method, draws=2000)
        z = (result.value - case.bsv) / np.hypot(result.mcse, case.bsv_se)
        diagnostics = ", ".join(f"{name} {value:.4g}" for name, value in result.diagnostics.items())
        print(
            f"{method} {case}\n    BSV {result.value:.6f} for {case.bsv:.6f} ({z:+.1f} errors), "
            f"log P {result.log_p_reversal:.2f} ± {result.log_p_mcse:.2f} for {case.log_p_reversal:.2f}, "
            f"acceptance {result.acceptance_rate:.2f}, {diagnostics}, {time.process_time() - start:.1f} s",
            flush=True,
        )


def errors():
    study, case = simulation_study(), next(case for case in RARE if isinstance(case.space, bs.OutcomeShift))
    results = [
        bs.bsv(study, case.space, case.prior, method="smc", draws=2000, random_seed=seed)
        for seed in range(SEEDS)
    ]
    for name, error, truth in (
        ("value", "mcse", case.bsv),
        ("log_p_reversal", "log_p_mcse", case.log_p_reversal),
    ):
        found, reported = (
            np.array([getattr(result, field) for result in results]) for field in (name, error)
        )
        print(
            f"{name} over {SEEDS} seeds: bias {found.mean() - truth:+.2g}, spread {found.std(ddof=1):.2g}, "
            f"mean {error} {reported.mean():.2g}, worst miss {np.abs((found - truth) / reported).max():.1f} errors"
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["smc", "mcmc", "errors"]:
        errors() if part == "errors" else sweep(part)
