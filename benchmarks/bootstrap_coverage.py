"""How often 90% bootstrap intervals cover the simulation's exact values, and how often noise passes for a finding.

Run: python benchmarks/bootstrap_coverage.py [runs]
"""

import sys

import numpy as np
import pandas as pd

import bayes_sens as bs

X = ["x1", "x2", "x3", "x4"]
ROLES = {"treatment": "t", "outcome": "y", "covariates": X}
SPACES = [
    bs.CovariateShift(by=["x1"]),
    bs.CovariateShift(by=["x1", "x2"]),
    bs.OutcomeShift(arm=1, by=["x1", "x2"]),
    bs.Confounding(by=["x1"]),
]
MEASURES = ["worst_case", "bsv", "p_reversal"]
REPLICATES = 99


def coverage(rows, runs):
    population = bs.Study.from_estimates(bs.datasets.simulation_table(), covariates=X)
    exact = bs.scan(population, SPACES, draws=1_000_000).set_index("space")[MEASURES]
    covered = 0 * exact
    for seed in range(runs):
        study = bs.Study.from_data(bs.datasets.simulation(rows, random_seed=seed), **ROLES)
        table = bs.scan(study, SPACES, bootstrap=REPLICATES, random_seed=seed, progressbar=False).set_index(
            "space"
        )
        for name in MEASURES:
            covered[name] += exact[name].between(table[f"{name}_low"], table[f"{name}_high"])
    print(f"Coverage with {rows:,} rows, {runs} runs (standard error {np.sqrt(0.09 / runs):.3f})")
    print((covered / runs).round(3).to_string(), flush=True)


def noise(runs):
    """Give NHEFS a constant effect, so that no covariate shift can truly reverse the decision."""
    covariates = ["sex", "race", "age", "education", "exercise", "active"]
    data, outcomes = bs.datasets.nhefs()[[*covariates, "qsmk"]], []
    for seed in range(runs):
        y = np.random.default_rng(seed).random(len(data)) < 0.3 + 0.17 * data.qsmk
        study = bs.Study.from_data(
            data.assign(y=y), treatment="qsmk", outcome="y", covariates=covariates, bins={"age": [45, 60]}
        )
        spaces = bs.CovariateShift.subsets(covariates, sizes=[1])
        table = bs.scan(
            study, spaces, delta=0.1, draws=200, bootstrap=39, random_seed=seed, progressbar=False
        )
        reachable = table.reachable.any()
        outcomes.append(
            (reachable, reachable and not any("not a finding" in note for note in table.attrs["notes"]))
        )
    shares = pd.DataFrame(outcomes, columns=["some shift is reachable", "and is not called noise"]).mean()
    print(f"Constant effect, {runs} runs\n{shares.to_string()}")


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 400
    coverage(10_000, count)
    coverage(2_000, count)
    noise(count // 2)
