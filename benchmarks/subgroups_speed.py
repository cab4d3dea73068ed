"""Time matching, the Rosenbaum test and discovery on large inputs, and R's MatchIt on the same match.

python benchmarks/subgroups_speed.py [--rscript PATH] [--scale 10]
"""

import argparse
import shutil
import subprocess
import tempfile
import timeit
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from bayes_sens.subgroups import discover, match, rosenbaum_test

REPEATS = 5
COVARIATES = ["x0", "x1", "x2", "x3", "x4"]
MATCHIT = f"""
library(MatchIt)
units <- read.csv(commandArgs(trailingOnly = TRUE))
run <- function() matchit(z ~ {" + ".join(COVARIATES)}, data = units, ratio = 3, link = "linear.logit", caliper = 0.2)
cat(min(replicate({REPEATS}, system.time(run())[["elapsed"]])), format(packageVersion("MatchIt")))
"""


def matched_sets(n_sets, rng):
    """Sets of five in shuffled rows, with three ways to group them."""
    sets, z = np.repeat(np.arange(n_sets), 5), np.tile([1, 0, 0, 0, 0], n_sets)
    x = rng.normal(size=(n_sets, len(COVARIATES)))[sets]
    data = pd.DataFrame(x, columns=COVARIATES).assign(set=sets, z=z)
    data["y"] = rng.normal(size=len(z)) + z * (sets < 0.3 * n_sets)
    data = data.assign(**{f"of_{size}": sets // size for size in (5, 100, 10_000)})
    return data.sample(frac=1, random_state=rng)


def unmatched_rows(n_rows, rng):
    """About 15% of the rows are treated."""
    x = rng.normal(size=(n_rows, len(COVARIATES)))
    z = rng.random(n_rows) < expit(x @ [0.5, -0.4, 0.3, 0.2, 0.1] - 1.92)
    return pd.DataFrame(x, columns=COVARIATES).assign(z=z.astype(int))


def report(name, call, repeats=REPEATS):
    seconds = min(timeit.repeat(call, number=1, repeat=repeats))
    tracemalloc.start()
    call()
    print(f"{name:58} {seconds:7.3f} s {tracemalloc.get_traced_memory()[1] / 1e6:6.0f} MB", flush=True)
    tracemalloc.stop()
    return seconds


def compare_with_matchit(rscript, units, seconds):
    if rscript is None:
        print("MatchIt skipped: no Rscript on the PATH. Give one with --rscript.")
        return
    with tempfile.TemporaryDirectory() as folder:
        script, table = Path(folder, "match.R"), Path(folder, "units.csv")
        script.write_text(MATCHIT)
        units.to_csv(table, index=False)
        run = subprocess.run([rscript, script, table], capture_output=True, text=True)
    if run.returncode:
        print(f"MatchIt skipped: {run.stderr.strip()}")
        return
    theirs, version = run.stdout.split()
    name = f"MatchIt {version}, the same match"
    print(f"{name:58} {float(theirs):7.3f} s, {float(theirs) / seconds:.1f} times ours")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", default=shutil.which("Rscript"))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies 100,000 sets and rows")
    options = parser.parse_args()
    size, rng = int(100_000 * options.scale), np.random.default_rng(1)
    print(
        f"Best of {REPEATS} runs, and peak memory allocated; {size:,} sets of five, or {size:,} rows to match"
    )

    data = matched_sets(size, rng)
    columns = {"treatment": "z", "outcome": "y", "matched_set": "set", "gamma": 2.0}
    for statistic in ("m", "wilcoxon"):
        report(f"rosenbaum_test, {statistic}", partial(rosenbaum_test, data, **columns, statistic=statistic))
    report("its confidence interval", rosenbaum_test(data, **columns).confidence_interval, repeats=1)
    for group in ("of_5", "of_100", "of_10000"):
        report(f"discover, groups of {group[3:]} sets", partial(discover, data, **columns, group=group))
    report("discover, a tree on five covariates", partial(discover, data, **columns, covariates=COVARIATES))

    units = unmatched_rows(size, rng)
    run = partial(match, treatment="z", covariates=COVARIATES, ratio=3)
    compare_with_matchit(options.rscript, units, report("match, greedy 1:3", partial(run, units)))
    report("match, greedy 1:3, Mahalanobis", partial(run, units, distance="mahalanobis"), repeats=1)
    report("match, optimal 1:3, 5,000 rows", partial(run, units[:5000], method="optimal"), repeats=1)


if __name__ == "__main__":
    main()
