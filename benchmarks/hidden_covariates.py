"""Hide each covariate of a real study in turn: does `Benchmark()`, calibrated on the rest, hold the true bias?

    python -m benchmarks.hidden_covariates [FILE TREATMENT OUTCOME COVARIATE ...]

With no arguments it runs the bundled studies.
"""

import sys
from typing import Any

import numpy as np
import pandas as pd

import bayes_sens as bs


def held(data: pd.DataFrame, covariates: list[str], **options: Any) -> list[bool]:
    """The bias is the estimate with the covariate less that without it. The range is the prior's central 90%."""
    full, found = bs.Study.from_data(data, covariates=covariates, **options), []
    for hidden in covariates:
        study = bs.Study.from_data(
            data, covariates=[name for name in covariates if name != hidden], **options
        )
        mixture = bs.adjust(study, bs.Confounding.suited(study), draws=2000).mixture
        low, high = np.quantile(mixture.spread.centre, [0.05, 0.95])
        found.append(bool(low <= full.estimate <= high))
    return found


def bundled() -> dict[str, list[bool]]:
    data = bs.datasets
    smokers = "sex race age education exercise active smokeintensity smokeyrs wt71"
    workers, men = "age educ black hisp marr nodegree re74 re75", "exper black south smsa smsa66 momdad14"
    compared = pd.concat([data.nsw().query("treat == 1"), data.cps()], ignore_index=True)
    return {
        "NHEFS": held(data.nhefs(), smokers.split(), treatment="qsmk", outcome="gained_5kg", missing="drop"),
        "NSW": held(data.nsw(), workers.split(), treatment="treat", outcome="re78"),
        "NSW with the CPS": held(
            compared, workers.split(), treatment="treat", outcome="re78", estimand="att"
        ),
        "Card": held(data.card(), men.split(), treatment="nearc4", outcome="lwage"),
    }


if __name__ == "__main__":
    if len(sys.argv) > 1:
        path, treatment, outcome, *names = sys.argv[1:]
        results = {path: held(pd.read_csv(path), names, treatment=treatment, outcome=outcome)}
    else:
        results = bundled()
    for name, cases in results.items():
        print(f"{name}: {sum(cases)} of {len(cases)}")
