"""Time a mean shift of ten covariates on a large study: python benchmarks/mean_shift_speed.py [ROWS] [ESTIMATOR]."""

import resource
import sys
import time
import tracemalloc

import numpy as np
import pandas as pd

import bayes_sens as bs
from bayes_sens.spaces.mean_shift import modifier


def simulated(rows: int, estimator: str) -> bs.Study:
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, 10))
    x[:, 1] = np.exp(0.6 * x[:, 1])
    treated = rng.random(rows) < 1 / (1 + np.exp(-0.5 * x[:, 0]))
    y = x[:, :3].sum(axis=1) + treated * (0.6 + 0.8 * x[:, 0] + 0.3 * x[:, 1]) + rng.normal(size=rows)
    names = [f"x{column}" for column in range(10)]
    data = pd.DataFrame(x, columns=names).assign(t=treated, y=y)
    return bs.Study.from_data(data, treatment="t", outcome="y", covariates=names, estimator=estimator)


def main(rows: int = 1_000_000, estimator: str = "imputation") -> None:
    study = simulated(rows, estimator)
    space, confounding = bs.MeanShift(of=study.covariates), bs.Confounding.suited(study)
    bs.adjust(study, confounding)  # so that the study's own interval and benchmarks are not counted
    calls = {
        "worst_case": lambda: bs.worst_case(study, space).value,
        "bsv": lambda: bs.bsv(study, space).value,
        "adjust": lambda: bs.adjust(study, space).p_wrong,
        "adjust, with confounding": lambda: bs.adjust(study, bs.Joint([space, confounding])).p_wrong,
        "modifier": lambda: modifier(study)[1],
    }
    print(f"The study: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:,.0f} MB at its peak")
    for name, call in calls.items():
        start = time.process_time()
        value = call()
        print(f"{name}: {time.process_time() - start:.2f} s ({value:.4g})")
    print(f"With them all: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:,.0f} MB")
    tracemalloc.start()
    bs.bsv(study, bs.MeanShift(of=study.covariates[::-1]))
    print(f"A worst case and BSV allocate {tracemalloc.get_traced_memory()[1] / 1e6:,.0f} MB at most")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]), *sys.argv[2:3])
