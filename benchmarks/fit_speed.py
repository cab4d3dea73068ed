"""CPU seconds to fit a study, give its interval, and refit it without each covariate.

    python benchmarks/fit_speed.py [pattern] [--rhc rhc.csv]

Each figure is the least of `--repeats`. With zEpid installed, its AIPW is timed beside ours. The RHC data are
those of the Vanderbilt Department of Biostatistics.
"""

import argparse
import importlib.util
import re
import time

import numpy as np
import pandas as pd
from scipy.special import expit

import bayes_sens as bs

NOT_COVARIATES = ["cat2", "death", "survival_days_30", "adld3p", "urin1", "ptid"]


def nhefs():
    covariates = [
        "sex",
        "race",
        "age",
        "education",
        "exercise",
        "active",
        "smokeintensity",
        "smokeyrs",
        "wt71",
    ]
    data = bs.datasets.nhefs().rename(columns={"qsmk": "t", "gained_5kg": "y"})
    return data[["t", "y", *covariates]].dropna()


def cells(rows):
    rng = np.random.default_rng(0)
    return pd.DataFrame({name: rng.integers(0, 2, rows) for name in "abcdty"})


def few(rows, binary):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"a": rng.integers(0, 2, rows), "b": rng.integers(0, 3, rows), "c": rng.integers(0, 2, rows)}
    )
    data["x"] = rng.normal(size=rows)
    data["t"] = rng.random(rows) < expit(0.5 * data.x - 0.5 * data.a)
    linear = 0.5 * data.t + 0.5 * data.x + 0.3 * data.b - 1
    return data.assign(y=rng.random(rows) < expit(linear) if binary else linear + rng.normal(size=rows))


def ten(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 10))
    t = 1 * (rng.random(rows) < expit(0.25 * x[:, :5].sum(axis=1)))
    y = 1 * (rng.random(rows) < expit(-1 + 0.5 * t + 0.25 * x[:, 2:8].sum(axis=1)))
    return pd.DataFrame(x).add_prefix("x").assign(t=t, y=y)


def ours(data, **options):
    covariates, clock = [name for name in data if name not in ("t", "y")], [time.process_time()]
    study = bs.Study.from_data(data, treatment="t", outcome="y", covariates=covariates, **options)
    clock.append(time.process_time())
    study.interval()
    clock.append(time.process_time())
    for name in covariates if hasattr(study, "totals_without") else ():
        study.totals_without([name])
    return np.diff([*clock, time.process_time()])


def zepid(data):
    from zepid.causal.doublyrobust import AIPTW

    terms, start = " + ".join(name for name in data if name not in ("t", "y")), time.process_time()
    model = AIPTW(data, exposure="t", outcome="y")
    model.exposure_model(terms, print_results=False)
    model.outcome_model(f"t * ({terms})", print_results=False)
    model.fit()
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--rhc", help="the path of rhc.csv")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    aipw = {"terms": "main", "estimator": "aipw", "scale": "ratio"}
    cases = {
        "NHEFS": (nhefs, {}),
        "cell means, 10 million rows": (lambda: cells(10**7), {}),
        "four covariates, a million rows, binary": (lambda: few(10**6, True), {}),
        "four covariates, a million rows, continuous": (lambda: few(10**6, False), {}),
        "ten covariates, a million rows": (lambda: ten(10**6), {}),
        "main-effects AIPW, a million rows": (lambda: ten(10**6), aipw),
    }
    if given.rhc:
        rhc = (
            pd.read_csv(given.rhc).drop(columns=NOT_COVARIATES).rename(columns={"rhc": "t", "death_d30": "y"})
        )
        cases["RHC"] = (lambda: rhc, {})
    for name, (table, options) in cases.items():
        if not re.search(given.pattern, name):
            continue
        data = table()
        fit, interval, refits = np.min([ours(data, **options) for _ in range(given.repeats)], axis=0)
        print(f"{name}: fit {fit:.2f}, interval {interval:.2f}, {data.shape[1] - 2} refits {refits:.2f}")
        if options and importlib.util.find_spec("zepid"):
            theirs = min(zepid(data) for _ in range(given.repeats))
            print(
                f"    zEpid {theirs:.2f}, which is {theirs / (fit + interval):.1f} times our fit and interval"
            )


if __name__ == "__main__":
    main()
