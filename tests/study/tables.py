"""Simulated tables that the tests of a study share."""

import numpy as np
import pandas as pd
from scipy.special import expit

import bayes_sens as bs

ROLES = {"treatment": "t", "outcome": "y", "covariates": ["x", "g"]}


def confounded(seed, size=1500):
    """The true ATE is 1.5."""
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=size), rng.integers(0, 2, size)
    t = rng.random(size) < expit(0.7 * x - g)
    return pd.DataFrame({"x": x, "g": g, "t": 1 * t, "y": 10 + x + t * (1 + g) + rng.normal(size=size)})


def fit(data, covariates=("x", "g"), **options):
    return bs.Study.from_data(data, treatment="t", outcome="y", covariates=list(covariates), **options)


def near(study, truth):
    return abs(study.estimate - truth) < 4 * study.standard_error
