"""Whether the confidence bounds of the peers' measures, and adjust's intervals for a flawed outcome, hold the truth."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri
from scipy.stats import norm

import bayes_sens as bs

LAMBDA, SHARE = 2.0, 0.1
POPULATION = ndtri((np.arange(20_000) + 0.5) / 20_000)


def laws(x, binary, slope):
    """Return the propensity, and each arm's mean and standard deviation."""
    linear = 0.7 * x - 1 + np.array([[0.0], [0.8]])
    mean = expit(linear) if binary else linear
    return expit(slope * x - 0.5), mean, np.sqrt(mean * (1 - mean)) if binary else 1 + 0.2 * x + 0 * mean


def true_lower_bounds(binary, slope):
    e, mean, sd = laws(POPULATION, binary, slope)
    if binary:
        gap = [np.minimum((LAMBDA - 1) * m, (1 - 1 / LAMBDA) * (1 - m)) for m in (mean[0], 1 - mean[1])]
    else:
        gap = (LAMBDA - 1 / LAMBDA) * norm.pdf(ndtri(1 / (1 + LAMBDA))) * sd
    effect, variance = np.mean(mean[1] - mean[0]), np.mean((1 - e) * sd[0] ** 2 + e * sd[1] ** 2)
    bias = SHARE * np.sqrt(variance * np.mean(1 / (e * (1 - e))) / (1 - SHARE))
    return effect - np.mean(e * gap[0] + (1 - e) * gap[1]), effect - bias


def bounds(rng, binary=True, rows=1000, slope=0.6, clusters=0, **options):
    x, site = rng.normal(size=rows), np.arange(rows) % (clusters or rows)
    e, mean, sd = laws(x, binary, slope)
    t = 1 * (rng.random(rows) < e)
    shared = 0.2 * bool(clusters)  # of the noise's variance, within an arm of a cluster
    noise = shared**0.5 * rng.normal(size=(2, rows))[t, site] + (1 - shared) ** 0.5 * rng.normal(size=rows)
    mean, sd = mean[t, np.arange(rows)], sd[t, np.arange(rows)]
    data = pd.DataFrame(
        {"x": x, "t": t, "y": noise < ndtri(mean) if binary else mean + sd * noise, "site": site}
    )
    data = data.join(pd.DataFrame(rng.normal(size=(rows, 4))).add_prefix("idle"))
    covariates = ["x", *data.filter(like="idle")]
    study = bs.Study.from_data(
        data,
        treatment="t",
        outcome="y",
        covariates=covariates,
        cluster="site" if clusters else None,
        **options,
    )
    marginal, omitted = true_lower_bounds(binary, slope)
    return {
        "Lambda's low holds (0.975)": bs.lambda_bounds(study, LAMBDA).low <= marginal,
        "R-squared's low holds (0.95)": bs.r2_bounds(study, SHARE, SHARE).low <= omitted,
    }


def covers(adjusted, study, truth):
    intervals = {"adjusted": adjusted.interval(), "unadjusted": study.interval()}
    return {f"{name} interval holds": low <= truth <= high for name, (low, high) in intervals.items()}


def missing(rng, rows=2000):
    """About a third lack an outcome, and their log odds differ as the calibrated prior says."""
    shift = rng.normal(0, 0.7, (2, 1))

    def parts(x):
        linear = 0.7 * x - 1 + np.array([[0.0], [0.8]])
        return expit(0.5 * x - 0.8), expit(linear), expit(linear + shift)

    x = rng.normal(size=rows)
    t, (lost, risk, _) = rng.random(rows) < expit(0.6 * x), parts(x)
    y = np.where(rng.random(rows) < lost, np.nan, rng.random(rows) < np.where(t, risk[1], risk[0]))
    data = pd.DataFrame({"x": x, "t": t, "y": y})
    study = bs.Study.from_data(data, treatment="t", outcome="y", covariates=["x"], missing="model")
    lost, risk, shifted = parts(POPULATION)
    truth = np.diff(((1 - lost) * risk + lost * shifted).mean(axis=1))[0]
    return covers(bs.adjust(study, bs.MissingOutcomes(), draws=2000), study, truth)


def misrecorded(rng, rows=2000, scale="difference"):
    x = rng.normal(size=rows)
    e, risk, _ = laws(x, True, 0.6)
    t = rng.random(rows) < e
    y = rng.random(rows) < 0.1 + 0.65 * np.where(t, risk[1], risk[0])
    data = pd.DataFrame({"x": x, "t": t, "y": y})
    study = bs.Study.from_data(data, treatment="t", outcome="y", covariates=["x"], scale=scale)
    prior = bs.priors.Misclassification(sensitivity=0.75, specificity=0.9)
    adjusted = bs.adjust(study, bs.OutcomeShift(arm="both"), prior, draws=10)
    return covers(adjusted, study, study.contrast(*laws(POPULATION, True, 0.6)[1].mean(axis=1)))


DESIGNS = {
    "binary": bounds,
    "binary, AIPW": partial(bounds, estimator="aipw"),
    "binary, 200 rows": partial(bounds, rows=200),
    "binary, poor overlap": partial(bounds, slope=1.5, extrapolate=True),
    "continuous": partial(bounds, binary=False),
    "continuous, AIPW, 200 rows": partial(bounds, binary=False, rows=200, estimator="aipw"),
    "continuous, 20 clusters": partial(bounds, binary=False, clusters=20),
    "missing outcomes": missing,
    "misrecorded outcomes": misrecorded,
    "misrecorded outcomes, ratio": partial(misrecorded, scale="ratio"),
}
