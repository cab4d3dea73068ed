"""Tables with a known effect, taken through `Study.from_data` with its defaults.

`bias` is the estimate less the truth, as logs for a ratio; `coverage` is of the 95% interval, and `width` is its
length on the same scale. `refused` is the share of tables that got no study or no interval, and `terms` counts
those added to the main effects. The effect is 0 unless a design gives another.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit

import bayes_sens as bs

ROLES = {"t", "y", "w", "site", "stratum"}


def fit(data, **options):
    covariates = [name for name in data if name not in ROLES]
    return bs.Study.from_data(data, treatment="t", outcome="y", covariates=covariates, **options)


def design(table, *arguments, truth=0.0, **options):
    def run(rng):
        data = table(rng, *arguments)
        try:
            study = fit(data, **options)
            low, high = study.interval()
        except ValueError:
            return {"refused": 1}
        link, added = study.contrast.link, getattr(study.rows.fitted.design, "added", ())
        return {
            "bias": link(study.estimate) - link(truth),
            "coverage": low <= truth <= high,
            "width": link(high) - link(low),
            "terms": len(added),
            "refused": 0,
        }

    return run


def normal(rng, n, columns):
    return pd.DataFrame(rng.normal(size=(n, columns))).add_prefix("x")


def coins(rng, n, columns):
    return pd.DataFrame(rng.integers(0, 2, (n, columns))).add_prefix("b")


def observe(rng, x, propensity, mean, binary=False, sd=1.0):
    """`mean` is the outcome's, as a number for each row or a function of the treatment."""
    t = rng.random(len(x)) < propensity
    mean = mean(t) if callable(mean) else mean
    return x.assign(t=t, y=rng.random(len(x)) < mean if binary else mean + sd * rng.normal(size=len(x)))


# Terms


def linear(rng, n, columns):
    x = normal(rng, n, columns)
    return observe(rng, x, expit(0.5 * x.x0 - 0.4 * x.x1), x.x0 + 0.5 * x.x1)


def product(rng, n, order, noise=1, binary=False):
    x = coins(rng, n, order)
    both = x.prod(axis=1)
    mean = 0.2 + 0.4 * both if binary else 2 * both
    return observe(rng, x.join(normal(rng, n, noise)), 0.2 + 0.6 * both, mean, binary)


def parity(rng, n, order):
    """No main effect or shorter product hints at the term."""
    x = coins(rng, n, order)
    odd = x.sum(axis=1) % 2
    return observe(rng, x.join(normal(rng, n, 2)), 0.3 + 0.4 * odd, odd)


def numbers_product(rng, n, order):
    x = normal(rng, n, 5)
    both = x.iloc[:, :order].prod(axis=1)
    return observe(rng, x, expit(0.5 * both), both)


def weak_products(rng, n):
    """Fifteen interactions, each too weak to be seen."""
    x = coins(rng, n, 6)
    pairs = ((2 * x - 1).sum(axis=1) ** 2 - 6) / 2
    return observe(rng, x.join(normal(rng, n, 1)), expit(0.08 * pairs), 0.04 * pairs)


def curve(rng, n, shape, binary=False):
    x = normal(rng, n, 2)
    f = shape(x.x0, x.x1)
    f = (f - f.mean()) / f.std()
    return observe(rng, x, 0.1 + 0.8 * expit(f), expit(f - 1) if binary else f, binary)


def faint_curve(rng, n):
    x = normal(rng, n, 3)
    return observe(rng, x, expit(0.5 * x.x0 + 0.1 * x.x0**2), x.x0 + 0.07 * x.x0**2)


def skewed(rng, n, sigma, zeros=0.0):
    income = rng.lognormal(0, sigma, n) * (rng.random(n) >= zeros)
    f = np.log(income + 0.05 * (zeros > 0)) / sigma
    return observe(rng, normal(rng, n, 1).assign(income=income), expit(0.7 * f), f)


def wild_value(rng, n):
    """One covariate is mistyped in one row."""
    data = linear(rng, n, 2)
    data.loc[0, "x0"] = 100.0
    return data


def codes(rng, n, levels):
    code = rng.integers(0, levels, n)
    u = rng.normal(size=levels)[code]
    return observe(rng, pd.DataFrame({"code": code}), expit(0.6 * u), u)


def extra_row(rng):
    """A row alone in its cell ends the cell means. `move` is how far that takes the estimate, in standard errors."""
    data = product(rng, 5000, 3, noise=0)
    before, after = fit(data), fit(pd.concat([data, data[:1].assign(b0=2)]))
    low, high = after.interval()
    return {
        "move": abs(after.estimate - before.estimate) / before.standard_error,
        "coverage": low <= 0 <= high,
    }


def noise_column(rng):
    data = product(rng, 5000, 2, noise=0)
    before, after = fit(data), fit(data.join(normal(rng, 5000, 1)))
    return {"move": abs(after.estimate - before.estimate) / before.standard_error}


def sparse_cells(rng, n):
    x = pd.DataFrame({"a": rng.integers(0, 6, n), "b": rng.integers(0, 5, n), "c": rng.integers(0, 4, n)})
    u = rng.normal(size=(6, 5))[x.a, x.b]
    return observe(rng, x, expit(0.6 * u - 0.5), u)


# Overlap


def shifted(rng, n, slope, intercept=0.0):
    x = normal(rng, n, 2)
    return observe(rng, x, expit(intercept + slope * x.x0), x.x0)


def separated(rng, n):
    age = rng.uniform(20, 80, n)
    return observe(rng, pd.DataFrame({"age": age}), age > 50, np.maximum(age - 40, 0) ** 2 / 400, sd=0.3)


def never_treated(rng, n):
    """Nobody in the oldest quarter is treated."""
    age = rng.uniform(20, 80, n)
    return observe(rng, pd.DataFrame({"age": age}), 0.4 * (age < 65), np.maximum(age - 60, 0) / 5)


# Few people, events or clusters


def few_treated(rng, treated, columns, binary=False, sd=1.0):
    x = normal(rng, treated + 300, columns)
    t = np.arange(len(x)) < treated
    return observe(rng, x, t, expit(x.x0 - 0.5) if binary else x.x0, binary, np.where(t, sd, 1))


def few_events(rng, treated, controls, risk, columns=0, ratio=1.0):
    x = normal(rng, treated + controls, columns)
    t = np.arange(len(x)) < treated
    base = 2 * risk * expit(x.x0) if columns else risk
    return observe(rng, x, t, base * np.where(t, ratio, 1), binary=True)


def clusters(rng, sizes, columns=0, binary=False, within=False):
    """Clusters are treated whole, or else `within` each, with an effect of its own."""
    site = np.repeat(np.arange(len(sizes)), sizes)
    x, u = normal(rng, len(site), columns).assign(site=site), rng.normal(0, 0.5, len(sizes))[site]
    own = x.x0 if columns else 0

    def mean(t):
        value = own + (u * (2 * t - 1) if within else u)
        return expit(value - 1) if binary else value

    return observe(rng, x, expit(0.5 * own) if within else site % 2, mean, binary)


def centres(rng, sizes):
    """The cluster is a covariate too."""
    return clusters(rng, sizes, 1, within=True).assign(centre=lambda data: data.site)


def cluster_covariates(rng, count, continuous):
    """Categories of the clusters themselves, whose cells cannot vouch for a term."""
    data = clusters(rng, [30] * count, columns=int(continuous))
    kinds = pd.DataFrame(rng.integers(0, 2, (count, 4))).add_prefix("kind")
    return data.join(kinds, on="site")


def survey(rng, strata, units):
    stratum, site = np.divmod(np.repeat(np.arange(strata * units), 40), units)
    x = normal(rng, len(site), 2).assign(stratum=stratum, site=site, w=rng.lognormal(0, 0.5, len(site)))
    effect = np.linspace(-1, 1, strata)[stratum] + rng.normal(0, 0.4, (strata, units))[stratum, site]
    return observe(rng, x, expit(0.5 * x.x0), lambda t: x.x0 + t * effect)


def weighted(rng, n, sigma):
    """People with large effects are sampled less, and weigh more. The population's effect is sigma."""
    x, z = normal(rng, n, 2), rng.normal(size=n)
    return observe(rng, x.assign(w=np.exp(sigma * z)), expit(0.5 * x.x0), lambda t: x.x0 + t * z)


def heavy_tail(rng, n):
    data = shifted(rng, n, 0.5, -1.5)
    return data.assign(y=np.exp(data.y))


# Missing outcomes, ratios and learners


def risks(rng, n, missing=False):
    """Risks of 0.2 and 0.3."""
    x = normal(rng, n, 2)
    data = observe(rng, x, expit(0.6 * x.x0), lambda t: 0.4 * expit(x.x0) * (1 + t / 2), binary=True)
    return data.assign(y=(1.0 * data.y).mask(missing & (rng.random(n) < expit(x.x0 * data.t - 1))))


def lost(rng, n):
    """The treated with high outcomes drop out, and the outcome's model is curved."""
    x = normal(rng, n, 2)
    data = observe(rng, x, expit(0.5 * x.x0), x.x0 + x.x1 + 0.3 * x.x1**2)
    return data.assign(y=data.y.mask(rng.random(n) < expit(x.x1 * data.t - 1)))


def learners(make):
    def run(rng):
        from sklearn import ensemble, linear_model

        outcome, propensity = make(ensemble, linear_model)
        return design(linear, 1000, 3, outcome_model=outcome, propensity_model=propensity)(rng)

    return run


def forests(ensemble, _):
    size = {"n_estimators": 20, "min_samples_leaf": 20}
    return ensemble.RandomForestRegressor(**size), ensemble.RandomForestClassifier(**size)


def strata_effects(rng):
    """The share of 32 strata whose interval holds the constant effect."""
    x = pd.DataFrame({"a": rng.integers(0, 8, 2000), "b": rng.integers(0, 4, 2000)})
    table = fit(observe(rng, x, 0.5, lambda t: 0.2 + 0.1 * t, binary=True)).strata(["a", "b"])
    return {"coverage": ((table.low <= 0.1) & (table.high >= 0.1)).mean()}


CURVES = {
    "a square": lambda x, z: x**2,
    "a kink": lambda x, z: np.abs(x - 0.5),
    "a step": lambda x, z: x > 0.5,
    "a wave": lambda x, z: np.sin(3 * x),
    "an exponential": lambda x, z: np.exp(x),
    "a curve times a number": lambda x, z: np.abs(x) * z,
    "the larger of two": np.maximum,
    "a step on a slope": lambda x, z: x + (x > 0.8),
    "a corner": lambda x, z: (x > 0) & (z > 0),
}
SITE, SURVEY = {"cluster": "site"}, {"cluster": "site", "survey_strata": "stratum", "weights": "w"}
UNEQUAL = [10, 15, 20, 20, 30, 40, 60, 100, 200, 300]

DESIGNS: dict[str, Callable[[np.random.Generator], dict[str, float]]] = {
    "terms, none needed": design(linear, 1000, 5),
    "terms, none needed, 150 rows": design(linear, 150, 5),
    "terms, a pair and a noise column": design(product, 5000, 2),
    "terms, a pair, binary": design(product, 2000, 2, 1, True),
    "terms, a pair among 20 columns": design(product, 2000, 2, 18),
    "terms, a triple": design(product, 3000, 3),
    "terms, parity of three": design(parity, 2000, 3),
    "terms, parity of four": design(parity, 2000, 4),
    "terms, two numbers multiplied": design(numbers_product, 2000, 2),
    "terms, three numbers multiplied": design(numbers_product, 2000, 3),
    "terms, many weak pairs": design(weak_products, 2000),
    **{f"terms, {name}": design(curve, 3000, shape) for name, shape in CURVES.items()},
    "terms, a square, binary": design(curve, 3000, CURVES["a square"], True),
    "terms, a square, 300 rows": design(curve, 300, CURVES["a square"]),
    "terms, a faint curve": design(faint_curve, 1000),
    "terms, a skewed covariate": design(skewed, 3000, 1.5),
    "terms, a skewed covariate with zeros": design(skewed, 3000, 1.0, 0.3),
    "terms, one wild value": design(wild_value, 1000),
    "terms, 11 site codes": design(codes, 3000, 11),
    "terms, 60 site codes": design(codes, 3000, 60),
    "terms, sparse cells": design(sparse_cells, 1500),
    "terms, one extra row": extra_row,
    "terms, one noise column": noise_column,
    "overlap, separated arms": design(separated, 1000),
    "overlap, a quarter never treated": design(never_treated, 1000),
    "overlap, a quarter never treated, ATT": design(never_treated, 1000, estimand="att"),
    "overlap, 1% treated": design(shifted, 3000, 0.5, -4.7),
    "overlap, weak": design(shifted, 1000, 2.0),
    "overlap, weak, AIPW": design(shifted, 1000, 2.0, estimator="aipw"),
    "overlap, weak, Hajek": design(shifted, 1000, 2.0, estimator="hajek"),
    "overlap, poor, trimmed": design(shifted, 1000, 4.0, trim=0.05),
    "few, 12 treated for 5 covariates": design(few_treated, 12, 5),
    "few, 12 treated for 5 covariates, AIPW": design(few_treated, 12, 5, estimator="aipw"),
    "few, 12 treated for 5 covariates, Hajek": design(few_treated, 12, 5, estimator="hajek"),
    "few, 12 treated for 5 covariates, ATT": design(few_treated, 12, 5, False, 3, estimand="att"),
    "few, 12 treated for 5 covariates, binary": design(few_treated, 12, 5, True),
    "few, 55 treated for 25 covariates": design(few_treated, 55, 25),
    "few, 55 treated for 25 covariates, binary": design(few_treated, 55, 25, True),
    "few, 1 event expected in 50 treated": design(few_events, 50, 3000, 0.02),
    "few, 3 events expected in 150 treated": design(few_events, 150, 3000, 0.02),
    "few, 5 events expected in 100 treated": design(few_events, 100, 3000, 0.05),
    "few, 3 events expected, 3 covariates": design(few_events, 150, 1000, 0.02, 3),
    "few, 2 and 6 events expected": design(few_events, 200, 200, 0.01, 0, 3, truth=0.02),
    "few, 4 and 12 events, ratio": design(few_events, 200, 200, 0.02, 2, 3, truth=3, scale="ratio"),
    **{f"clusters, {count}": design(clusters, [50] * count, **SITE) for count in (4, 6, 10)},
    "clusters, 6, covariates": design(clusters, [50] * 6, 2, **SITE),
    "clusters, 6, covariates, AIPW": design(clusters, [50] * 6, 2, **SITE, estimator="aipw"),
    "clusters, 6, covariates, Hajek": design(clusters, [50] * 6, 2, **SITE, estimator="hajek"),
    "clusters, 6, covariates, ATT": design(clusters, [50] * 6, 2, **SITE, estimand="att"),
    "clusters, 6, covariates, binary": design(clusters, [50] * 6, 2, True, **SITE),
    "clusters, 10 unequal": design(clusters, UNEQUAL, 1, **SITE),
    "clusters, 6, one dominant in each arm": design(clusters, [10, 10, 20, 20, 200, 200], **SITE),
    "clusters, 5, treated within": design(clusters, [60] * 5, 1, False, True, **SITE),
    "clusters, 10 unequal, treated within": design(clusters, UNEQUAL, 1, False, True, **SITE),
    "clusters, 6 as a covariate": design(centres, [60] * 6, **SITE),
    "clusters, 8 unequal as a covariate": design(centres, UNEQUAL[2:], **SITE),
    "clusters, 30 with categories": design(cluster_covariates, 30, False, **SITE),
    "clusters, 30 with categories and a number": design(cluster_covariates, 30, True, **SITE),
    "survey, 8 strata of 2 units": design(survey, 8, 2, **SURVEY),
    "survey, 3 strata of 3 units": design(survey, 3, 3, **SURVEY),
    "weights, informative": design(weighted, 1000, 0.5, truth=0.5, weights="w"),
    "weights, very unequal": design(weighted, 1000, 1.0, truth=1.0, weights="w"),
    "outcome with a long tail": design(heavy_tail, 1000),
    "ratio": design(risks, 1000, truth=1.5, scale="ratio"),
    "ratio, ATT by AIPW": design(risks, 1000, truth=1.5, scale="ratio", estimand="att", estimator="aipw"),
    "missing, a ratio": design(risks, 1000, True, truth=1.5, scale="ratio", missing="model"),
    **{
        f"missing, {name}": design(lost, 1000, missing="model", estimator=name)
        for name in ("imputation", "aipw", "hajek")
    },
    "missing, ATT": design(lost, 1000, missing="model", estimand="att"),
    "learners, forests": learners(forests),
    "learners, a shrunken outcome model": learners(lambda _, linear: (linear.Lasso(0.3), None)),
    "strata, 32 with a binary outcome": strata_effects,
}
