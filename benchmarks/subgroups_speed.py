"""Time the Rosenbaum test, discovery and matching on large inputs, and R's MatchIt and optmatch on the same matches.

python benchmarks/subgroups_speed.py [--rscript PATH] [--scale 10] [--only matching]
"""

import argparse
import shutil
import subprocess
import tempfile
import time
import timeit
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from bayes_sens.subgroups import discover, match, rosenbaum_test

REPEATS = 3
COVARIATES = ["x0", "x1", "x2", "x3", "x4"]
R_SCRIPT = """
suppressMessages({{library(MatchIt); library(optmatch)}})
options(optmatch_max_problem_size = Inf)
d <- read.csv(commandArgs(trailingOnly = TRUE))
f <- z ~ {formula}
it <- function(...) matchit(f, data = d, link = "linear.logit", ...)
gaps <- function() match_on(glm(f, binomial, d), data = d)
spent <- c()
while (length(spent) < {repeats} && sum(spent) < 5) spent <- c(spent, sum(system.time({call})[1:2]))
cat(min(spent))
"""
# A name, the rows, our options, and the like calls in R. MatchIt's "closest" order makes our greedy pairs.
MATCHES = [
    ("greedy 1:1", 100_000, {}, ["it(caliper = 0.2)", "it(caliper = 0.2, m.order = 'closest')"]),
    ("greedy 1:3", 100_000, {"ratio": 3}, ["it(caliper = 0.2, ratio = 3)"]),
    ("greedy 1:1", 2_000, {}, ["it(caliper = 0.2)"]),
    ("greedy 1:1, Mahalanobis", 20_000, {"distance": "mahalanobis"}, ["it(caliper = 0.2, mahvars = f[-2])"]),
    (
        "optimal 1:1, no caliper",
        3_000,
        {"method": "optimal", "caliper": None},
        ["it(method = 'optimal')", "pairmatch(gaps(), data = d)"],
    ),
    (
        "optimal 1:1, Mahalanobis, no caliper",
        3_000,
        {"method": "optimal", "caliper": None, "distance": "mahalanobis"},
        ["pairmatch(f, data = d)"],
    ),
    (
        "optimal 1 to 4, mean 2, no caliper",
        2_000,
        {"method": "optimal", "caliper": None, "ratio": 2, "max_ratio": 4},
        ["it(method = 'optimal', ratio = 2, max.controls = 4)"],
    ),
    ("optimal 1:3", 100_000, {"method": "optimal", "ratio": 3}, []),
    (
        "full, no caliper",
        3_000,
        {"method": "full", "caliper": None},
        ["it(method = 'full')", "fullmatch(gaps(), data = d)"],
    ),
    (
        "full, Mahalanobis, no caliper",
        3_000,
        {"method": "full", "caliper": None, "distance": "mahalanobis"},
        ["fullmatch(f, data = d)"],
    ),
    (
        "full, at most 4 to 1, no caliper",
        2_000,
        {"method": "full", "caliper": None, "max_ratio": 4},
        ["fullmatch(gaps(), 1 / 4, 4, data = d)"],
    ),
    ("full", 100_000, {"method": "full"}, []),
]


def matched_sets(n_sets, rng):
    """Sets of five in shuffled rows, with three ways to group them."""
    sets, z = np.repeat(np.arange(n_sets), 5), np.tile([1, 0, 0, 0, 0], n_sets)
    x = rng.normal(size=(n_sets, len(COVARIATES)))[sets]
    data = pd.DataFrame(x, columns=COVARIATES).assign(set=sets, z=z)
    data["y"] = rng.normal(size=len(z)) + z * (sets < 0.3 * n_sets)
    data = data.assign(**{f"of_{size}": sets // size for size in (5, 100, 10_000)})
    return data.sample(frac=1, random_state=rng)


def unmatched_rows(n_rows, rng):
    """About 27% of the rows are treated."""
    x = rng.normal(size=(n_rows, len(COVARIATES)))
    z = rng.random(n_rows) < expit(x @ [0.5, -0.4, 0.3, 0.2, 0.1] - 1.1)
    return pd.DataFrame(x, columns=COVARIATES).assign(z=z.astype(int))


def report(name, call, repeats=REPEATS):
    seconds = min(timeit.repeat(call, timer=time.process_time, number=1, repeat=repeats))
    tracemalloc.start()
    call()
    print(f"{name:62} {seconds:7.3f} s {tracemalloc.get_traced_memory()[1] / 1e6:6.0f} MB", flush=True)
    tracemalloc.stop()
    return seconds


def report_in_r(rscript, call, units, ours):
    with tempfile.TemporaryDirectory() as folder:
        script, table = Path(folder, "match.R"), Path(folder, "units.csv")
        script.write_text(R_SCRIPT.format(formula=" + ".join(COVARIATES), repeats=REPEATS, call=call))
        units.to_csv(table, index=False)
        run = subprocess.run([rscript, script, table], capture_output=True, text=True)
    if run.returncode:
        print(f"  R failed on {call}: {run.stderr.strip()}")
    else:
        print(
            f"  R: {call:57} {float(run.stdout):7.3f} s, {float(run.stdout) / ours:.1f} times ours with main effects",
            flush=True,
        )


def time_tests(n_sets, rng):
    print(f"{n_sets:,} sets of five")
    data = matched_sets(n_sets, rng)
    columns = {"treatment": "z", "outcome": "y", "matched_set": "set", "gamma": 2.0}
    for statistic in ("m", "wilcoxon"):
        report(f"rosenbaum_test, {statistic}", partial(rosenbaum_test, data, **columns, statistic=statistic))
    report("its confidence interval", rosenbaum_test(data, **columns).confidence_interval, repeats=1)
    for group in ("of_5", "of_100", "of_10000"):
        report(f"discover, groups of {group[3:]} sets", partial(discover, data, **columns, group=group))
    report("discover, a tree on five covariates", partial(discover, data, **columns, covariates=COVARIATES))


def time_matches(scale, rscript, rng):
    if rscript is None:
        print("R skipped: no Rscript on the PATH. Give one with --rscript.")
    for name, n_rows, options, in_r in MATCHES:
        units = unmatched_rows(int(n_rows * scale), rng)
        run = partial(match, units, treatment="z", covariates=COVARIATES, **options)
        ours = report(f"match {len(units):,} rows, {name}", partial(run, terms="main"))  # as R's models are
        report("  with the default search for terms", run)
        for call in in_r if rscript else []:
            report_in_r(rscript, call, units, ours)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", default=shutil.which("Rscript"))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the numbers of sets and rows")
    parser.add_argument("--only", choices=("tests", "matching"))
    options = parser.parse_args()
    print(f"CPU time, the best of up to {REPEATS} runs, and peak memory allocated")
    if options.only != "matching":
        time_tests(int(100_000 * options.scale), np.random.default_rng(1))
    if options.only != "tests":
        time_matches(options.scale, options.rscript, np.random.default_rng(1))


if __name__ == "__main__":
    main()
