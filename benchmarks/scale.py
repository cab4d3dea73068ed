"""CPU time and memory of each library call, on small inputs and large.

Run from the repository's root: python -m benchmarks.scale [PART ...] [--rhc rhc.csv]
"""

import argparse
import os
import subprocess
import sys
import time
import tracemalloc
from functools import partial
from unittest import mock

import joblib
import numpy as np
import pandas as pd

import bayes_sens as bs
from bayes_sens.ranking import uncertainty
from tests.cases import NHEFS, table_study


def clock():
    """Return the CPU seconds of this process, and of its children that have ended."""
    return time.process_time() + sum(os.times()[2:4])


def seconds(function, repeats=3):
    times = []
    for _ in range(repeats):
        start = clock()
        function()
        times.append(clock() - start)
    return float(np.median(times))


def megabytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def people(rows, covariates, levels=2, dtype="int8"):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({f"c{i}": rng.integers(0, levels, rows).astype(dtype) for i in range(covariates)})
    roles = {"treatment": "t", "outcome": "y", "covariates": list(data.columns)}
    treated = rng.random(rows) < 0.3 + 0.2 * (data.c0 > 0)
    event = rng.random(rows) < 0.3 + treated * (0.3 * (data.c1 > 0) - 0.1)
    return data.assign(t=treated.astype(dtype), y=event.astype(dtype)), roles


def cold_starts():
    for name, arguments in {
        "import bayes_sens": ["-c", "import bayes_sens"],
        "bayes-sens --help": ["-m", "bayes_sens", "--help"],
    }.items():
        took = seconds(
            lambda a=arguments: subprocess.run([sys.executable, *a], capture_output=True, check=True)
        )
        print(f"{name}, cold: {took:.2f} s")


def small_calls():
    data = bs.datasets.nhefs()

    def fit(**options):
        return bs.Study.from_data(data, **NHEFS, **options)

    study, ipw, by = fit(), fit(estimator="ipw"), ["age", "education"]
    spaces = [bs.CovariateShift(by=by), bs.OutcomeShift(arm=1, by=by), bs.Confounding(by=by)]
    calls = {"Study.from_data": fit}
    for space in spaces:
        calls[f"worst_case, {type(space).__name__}"] = lambda s=space: bs.worst_case(study, s, delta=0.1)
        calls[f"bsv, {type(space).__name__}"] = lambda s=space: bs.bsv(study, s, delta=0.1)
    calls |= {
        "worst_case, Joint": lambda: bs.worst_case(study, bs.Joint(spaces), delta=0.1),
        "bsv, Joint": lambda: bs.bsv(study, bs.Joint(spaces), delta=0.1),
        "worst_case, PropensityShift": lambda: bs.worst_case(ipw, bs.PropensityShift(by=by), delta=0.1),
        "bsv, PropensityShift": lambda: bs.bsv(ipw, bs.PropensityShift(by=by), delta=0.1),
        "idata": lambda: bs.bsv(study, spaces[0], delta=0.1).idata,
        "covariate_benchmarks": lambda: bs.covariate_benchmarks(study),
        "e_value": lambda: bs.e_value(study),
        "value_of_information": lambda: bs.value_of_information(study, spaces[2], delta=0.1),
    }
    for name, call in calls.items():
        print(f"NHEFS, 15 strata, {name}: {1e3 * seconds(call, 5):.1f} ms")
    scans("NHEFS", study, 0.1)


def scans(name, study, delta):
    """Scan each covariate and pair of them, for shares, each arm's outcomes and confounding."""
    names = study.stratifiers
    spaces = [
        *bs.CovariateShift.subsets(names),
        *(space for arm in (0, 1) for space in bs.OutcomeShift.subsets(names, arm=arm)),
        *bs.Confounding.subsets(names),
    ]
    with (
        joblib.parallel_config(backend="sequential"),  # so that the clock sees all the work
        mock.patch.object(uncertainty, "bootstrapped", timed := Timed(uncertainty.bootstrapped)),
    ):
        took = seconds(lambda: bs.scan(study, spaces, delta=delta, bootstrap=100), 1)
    print(f"{name}, scan of {len(spaces):,} spaces: {took:.1f} s, of which 100 replicates {timed.took:.1f} s")


class Timed:
    def __init__(self, function):
        self.function, self.took = function, 0.0

    def __call__(self, *arguments):
        start, result = clock(), self.function(*arguments)
        self.took += clock() - start
        return result


def rhc(path):
    data = pd.read_csv(path)
    others = ["rhc", "death", "death_d30", "survival_days_30", "ptid", "cat2", "adld3p", "urin1"]
    covariates = [name for name in data if name not in others]
    scans("RHC", bs.Study.from_data(data, treatment="rhc", outcome="death_d30", covariates=covariates), 0)


def hard_cases():
    rng = np.random.default_rng(0)
    study = table_study(rng.gamma(5, size=12), rng.uniform(0.2, 0.3, 12), rng.uniform(0.35, 0.45, 12))
    for bounded in (True, False):
        for prior in (bs.priors.TruncatedNormal(sigma=0.2), bs.priors.LogNormal(sigma=0.2)):
            call = partial(bs.bsv, study, bs.Confounding(by=["x"], bounded=bounded), prior)
            print(
                f"12 strata, {bounded=}, {prior}: {1e3 * seconds(call, 9):.1f} ms, log P {call().log_p_reversal:.0f}"
            )
    study = table_study(rng.gamma(5, size=100), rng.uniform(0.1, 0.8, 100), rng.uniform(0.2, 0.9, 100))
    joint = bs.Joint(
        [bs.CovariateShift(by=["x"]), bs.OutcomeShift(arm=1, by=["x"]), bs.Confounding(by=["x"])]
    )
    print(f"100 strata, worst_case, Joint: {1e3 * seconds(lambda: bs.worst_case(study, joint)):.0f} ms")


def many_rows():
    for rows, dtype in [(10**6, "int8"), (10**7, "int8"), (10**7, "int64")]:
        data, roles = people(rows, 8, 3, dtype)

        def fit(data=data, roles=roles):
            return bs.Study.from_data(data, **roles).estimate

        ours, groupby = (
            seconds(fit),
            seconds(lambda d=data, r=roles: d.groupby([*r["covariates"], "t"]).y.mean()),
        )
        memory = megabytes(fit) / (data.memory_usage().sum() / 1e6)
        print(
            f"from_data, {rows:,} {dtype} rows: {ours:.2f} s, {ours / groupby:.2f} groupbys, {memory:.2f} inputs"
        )


def many_spaces():
    for rows in (10**5, 10**6):
        data, roles = people(rows, 20)
        start = clock()
        study = bs.Study.from_data(data, **roles)
        print(f"from_data, {rows:,} rows, 20 covariates, regressions: {clock() - start:.1f} s")
        for kind in (bs.CovariateShift, bs.Confounding):
            spaces = kind.subsets(study.covariates, sizes=[1, 2, 3])
            took = seconds(lambda s=spaces, study=study: bs.scan(study, s), 1)
            print(f"  scan of {len(spaces):,} {kind.__name__} spaces: {took:.1f} s")


def many_strata():
    rng = np.random.default_rng(0)
    for size in (1000, 10_000):
        table = pd.DataFrame({"x": range(size), "weight": rng.gamma(5, size=size), "propensity": 0.4})
        table = table.assign(mu0=rng.uniform(0.1, 0.8, size), mu1=rng.uniform(0.2, 0.9, size))
        study = bs.Study.from_estimates(table, covariates=["x"], categorical=["x"])
        for space in (
            bs.CovariateShift(by=["x"]),
            bs.OutcomeShift(arm=1, by=["x"]),
            bs.Confounding(by=["x"]),
        ):
            worst = seconds(lambda s=space, study=study: bs.worst_case(study, s))
            took = seconds(sample := lambda s=space, study=study: bs.bsv(study, s), 1)
            print(
                f"{size:,} strata, {type(space).__name__}: worst case {1e3 * worst:.1f} ms, "
                f"BSV {took:.1f} s and {megabytes(sample):.0f} MB"
            )


PARTS = {
    part.__name__: part
    for part in (cold_starts, small_calls, hard_cases, many_rows, many_spaces, many_strata)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}")
    parser.add_argument(
        "--rhc", help="the right heart catheterisation data of Connors et al. (1996), as a CSV"
    )
    arguments = parser.parse_args()
    for name in arguments.parts or ([] if arguments.rhc else PARTS):
        PARTS[name]()
    if arguments.rhc:
        rhc(arguments.rhc)
