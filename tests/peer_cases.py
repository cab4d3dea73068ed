"""Studies of every kind, for the measures that must serve them all."""

import json
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

import bayes_sens as bs
from tests.cases import REFERENCE

VALUES = json.loads((REFERENCE / "bias_values.json").read_text())


@cache
def nhefs(outcome="gained_5kg", covariates=("sex", "age", "wt71", "exercise"), **options):
    options = {"terms": "main", "missing": "drop"} | options
    return bs.Study.from_data(
        bs.datasets.nhefs(), treatment="qsmk", outcome=outcome, covariates=covariates, **options
    )


def people(n=1200, seed=0):
    """`y` is binary and `amount` is positive. `gappy` and `patchy` are the same with some missing."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=n), "g": rng.integers(3, size=n), "w": rng.integers(1, 4, n)})
    data["t"] = rng.random(n) < (e := expit(0.5 * data.x + 0.4 * data.g - 0.6))
    risk = [expit(0.6 * data.x + 0.3 * data.g - 1.2 + arm) for arm in (0, 1)]
    data["y"] = 1.0 * (rng.random(n) < np.where(data.t, risk[1], risk[0]))
    data["amount"] = 5 + 0.5 * data.x + data.g + data.t + rng.gamma(2, 1 + data.g / 2)
    seen = rng.random(n) < expit(2 - 0.7 * data.g)
    return data.assign(
        gappy=data.y.where(seen),
        patchy=data.amount.where(seen),
        site=np.arange(n) % 40,
        region=np.arange(n) % 4,
        e=e,
        m0=risk[0],
        m1=risk[1],
    )


def fitted(data=None, outcome="y", covariates=("x", "g"), **options):
    data = people() if data is None else data
    return bs.Study.from_data(
        data, treatment="t", outcome=outcome, covariates=covariates, terms="main", **options
    )


def posterior(outcome, **options):
    data, rng = people(), np.random.default_rng(1)
    means = fitted(data, outcome, **options).predictions
    draws = {name: means[name].to_numpy() * rng.normal(1, 0.02, (400, 1)) for name in ("mu0", "mu1")}
    return bs.Study.from_posterior(
        data, treatment="t", outcome=outcome, covariates=["x", "g"], **draws, **options
    )


OPTIONS = {
    **{name: {"estimator": name} for name in ("imputation", "ipw", "hajek", "aipw")},
    "att": {"estimand": "att"},
    "ratio": {"scale": "ratio"},
    "att ratio by aipw": {"estimand": "att", "scale": "ratio", "estimator": "aipw"},
    "weights": {"weights": "w", "weight_type": "sampling"},
    "clusters": {"cluster": "site", "estimator": "aipw"},
    "survey": {"cluster": "site", "survey_strata": "region", "weights": "w", "weight_type": "sampling"},
    "cells": {"covariates": ["g"]},
}
KINDS = [*OPTIONS, "posterior", "transported"]


def of_kind(kind, outcome, **options):
    if kind == "posterior":
        return posterior(outcome, **options)
    if kind == "transported":
        return fitted(outcome=outcome, **options).transported({"g=0": 1, "g=1": 0, "g=2": 3}, by=["g"])
    return fitted(outcome=outcome, **OPTIONS[kind], **options)
