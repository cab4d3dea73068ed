"""Time the robustness value on given predictions against DoubleML, and then both tipping values, in seconds of CPU.

pip install doubleml
python benchmarks/peers_speed.py [--rows 1000000]
"""

import argparse
import time

import doubleml
import numpy as np
import pandas as pd
from doubleml.utils import DMLDummyClassifier, DMLDummyRegressor, PSProcessorConfig
from scipy.special import expit

import bayes_sens as bs

COVARIATES = [f"x{j}" for j in range(10)]
COLUMNS = {"treatment": "t", "covariates": COVARIATES}


def simulated(rows):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, len(COVARIATES)))
    data = pd.DataFrame(x, columns=COVARIATES).assign(
        e=expit(x[:, :3].sum(axis=1) / 3), m0=x[:, :5].sum(axis=1) / 2
    )
    data["m1"], data["t"] = data.m0 + 0.5, 1 * (rng.random(rows) < data.e)
    data["y"] = data.m0 + 0.5 * data.t + rng.normal(size=rows)
    return data.assign(event=1 * (rng.random(rows) < expit(data.m0 + 0.5 * data.t)))


def ours(data):
    study = bs.Study.from_data(
        data, **COLUMNS, outcome="y", predictions={"propensity": "e", "mu0": "m0", "mu1": "m1"}
    )
    value = bs.robustness_value(study)
    return value.estimate, value.limit


def theirs(data):
    model = doubleml.DoubleMLIRM(
        doubleml.DoubleMLData(data, "y", "t", COVARIATES),
        DMLDummyRegressor(),
        DMLDummyClassifier(),
        ps_processor_config=PSProcessorConfig(clipping_threshold=1e-12),
    )
    given = {
        name: data[[column]].to_numpy() for name, column in (("ml_m", "e"), ("ml_g0", "m0"), ("ml_g1", "m1"))
    }
    found = model.fit(external_predictions={"t": given}).sensitivity_analysis().sensitivity_params
    return found["rv"][0], found["rva"][0]


def timed(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    data = simulated(parser.parse_args().rows)
    runs = [[timed(function, data) for function in (ours, theirs)] for _ in range(3)]
    best = [min(each) for each in zip(*runs, strict=True)]
    for name, (seconds, (value, limit)) in zip(
        ("bayes_sens", f"DoubleML {doubleml.__version__}"), best, strict=True
    ):
        print(
            f"{name}: {seconds:.2f} s from the table to a robustness value of {value:.5f} (limit {limit:.5f})"
        )
    print(f"{best[1][0] / best[0][0]:.1f} times as fast, best of 3 each")
    for outcome in ("event", "y"):
        for estimator in ("imputation", "aipw"):
            study = bs.Study.from_data(data, **COLUMNS, outcome=outcome, estimator=estimator, terms="main")
            for measure in (bs.robustness_value, bs.lambda_value):
                seconds, value = timed(measure, study)
                print(f"{outcome}, {estimator}: {measure.__name__} {value.estimate:.3f} in {seconds:.2f} s")


if __name__ == "__main__":
    main()
