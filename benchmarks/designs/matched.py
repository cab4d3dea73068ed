"""Tables taken through `match` to a test, a discovery and a study, all by default.

With no effect, `size` is whether the one-sided test rejects at 5%, and `adjusted size` whether it does given the
covariates. `fdr` is whether `discover` selects anything at 10%: with every group null, that is its share of false
discoveries. `coverage` is of the study's 95% interval, and `kept` is the share of the treated who were matched.
The "matched study" designs have an effect that differs between the arms, so that each estimand has its own truth.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit

from bayes_sens.subgroups import discover, match, rosenbaum_test


def normal(rng, n, columns=2):
    return pd.DataFrame(rng.normal(size=(n, columns))).add_prefix("x")


def linear(intercept=-0.5, strength=1.0):
    def table(rng, n):
        x = normal(rng, n)
        return x, 0.7 * x.x0 + intercept, strength * x.x0

    return table


def curved_outcome(rng, n):
    x = normal(rng, n)
    return x, 0.7 * x.x0 - 0.5, np.exp(x.x0) + x.x1**2


def curved_propensity(rng, n):
    x = normal(rng, n)
    return x, 0.5 * x.x0 + 0.4 * x.x1**2 - 1, x.x0 + x.x1**2


def faint_curve(rng, n):
    """A curve in the propensity that a test can barely see, and that matters much to the outcome."""
    x = normal(rng, n)
    return x, 0.5 * x.x0 + 3.5 / np.sqrt(n) * x.x1**2 - 1, x.x0 + x.x1**2


def faint_interaction(rng, n):
    x = normal(rng, n, 3)
    return x, 0.5 * x.x0 + 5 / np.sqrt(n) * x.x1 * x.x2 - 1, x.x0 + 1.5 * x.x1 * x.x2


def interaction(rng, n):
    x = normal(rng, n, 3)
    return x, 0.5 * x.x0 + 0.6 * x.x1 * x.x2 - 0.8, x.x0 + x.x1 * x.x2


def skewed(rng, n):
    x = np.exp(normal(rng, n))
    return x, 0.8 * np.log(x.x0) - 0.5, np.log(x.x0)


def step(rng, n):
    x = normal(rng, n)
    return x, 1.2 * (x.x0 > 0.5) - 1, 1.0 * (x.x0 > 0.5)


def site_codes(rng, n):
    x = normal(rng, n, 1).assign(site=rng.integers(1, 16, n))
    return x, 0.5 * x.x0 + x.site % 2 - 1, x.x0 + x.site % 2


def near_cells(rng, n):
    """A cell of few treated widens the caliper until it spans two cells whose outcomes differ."""
    cell = rng.integers(0, 3, n)
    return pd.DataFrame({"cell": cell}), np.array([-0.15, 0.15, -4.5])[cell], 2.0 * (cell == 1)


def closed_ward(lowered):
    def table(rng, n):
        x = normal(rng, n, 1).assign(closed=rng.random(n) < 0.4)
        return x, 0.4 * x.x0 - lowered * x.closed, 2 * x.x0

    return table


def poor_overlap(rng, n):
    x = normal(rng, n)
    return x, 2.5 * x.x0, 2 * x.x0


def many_covariates(rng, n):
    x = normal(rng, n, 20)
    index = x.sum(axis=1) / np.sqrt(20)
    return x, 0.8 * index - 0.7, 2 * index


def design(table, n=5000, binary=False, **options):
    def run(rng: np.random.Generator) -> dict[str, float]:
        x, logit, mean = table(rng, n)
        y = 1 * (rng.random(n) < expit(mean)) if binary else mean + rng.normal(size=n)
        data = x.assign(t=rng.random(n) < expit(logit), y=y).sort_values("y", ignore_index=True)
        matched = match(data, treatment="t", covariates=list(x), **options)
        columns = {"treatment": "t", "outcome": "y", "matched_set": "set"}
        low, high = matched.study(outcome="y").interval()
        return {
            "size": float(rosenbaum_test(matched.data, **columns).p_value <= 0.05),
            "adjusted size": float(
                rosenbaum_test(matched.data, **columns, covariates=list(x)).p_value <= 0.05
            ),
            "fdr": float(len(discover(matched.data, **columns, covariates=list(x)).selected) > 0),
            "coverage": float(low <= 0 <= high),
            "kept": float(matched.data.t.sum() / data.t.sum()),
        }

    return run


def study_design(intercept, n=1000, binary=False, estimand="att", **options):
    def means(x0, x1):
        control, treated = x0 + 0.5 * x1**2, 1 + 2 * x0 + 0.5 * x1**2
        return (expit(control - 1), expit(treated - 1)) if binary else (control, treated)

    nodes, mass = np.polynomial.hermite_e.hermegauss(40)
    chance = expit(0.5 * nodes + intercept)
    people = np.outer(mass * {"att": chance, "atc": 1 - chance, "ate": 1}[estimand], mass)
    control, treated = means(nodes[:, None], nodes)
    truth = np.average(treated - control, weights=people)

    def run(rng: np.random.Generator) -> dict[str, float]:
        x = normal(rng, n)
        t = rng.random(n) < expit(0.5 * x.x0 + intercept)
        mean = np.where(t, *means(x.x0, x.x1)[::-1])
        data = x.assign(t=t, y=1 * (rng.random(n) < mean) if binary else mean + rng.normal(size=n))
        study = match(data, treatment="t", covariates=list(x), estimand=estimand, **options).study(
            outcome="y"
        )
        low, high = study.interval()
        return {"bias": study.estimate - truth, "coverage": float(low <= truth <= high), "width": high - low}

    return run


DESIGNS: dict[str, Callable[[np.random.Generator], dict[str, float]]] = {
    "match 1:1": design(linear()),
    "match 1:1, 500 rows": design(linear(), 500),
    "match 1:1, 20,000 rows": design(linear(), 20_000),
    "match 1:3, 20,000 rows": design(linear(), 20_000, ratio=3),
    "match, more treated than controls": design(linear(0.7)),
    "match, a binary outcome": design(linear(), binary=True),
    "match, a covariate that nearly fixes the outcome": design(linear(strength=10)),
    "match, a curved outcome": design(curved_outcome),
    "match, a curved propensity": design(curved_propensity),
    "match, a faintly curved propensity": design(faint_curve),
    "match, a faint interaction": design(faint_interaction),
    "match, an interaction": design(interaction),
    "match, a skewed covariate": design(skewed),
    "match, a step in the propensity": design(step),
    "match, fifteen site codes": design(site_codes),
    "match, two cells within a caliper": design(near_cells, 20_000),
    "match, a level with only controls": design(closed_ward(50)),
    "match, a level with few treated": design(closed_ward(5)),
    "match, poor overlap": design(poor_overlap),
    "match, 20 covariates": design(many_covariates),
    "match, Mahalanobis": design(linear(), distance="mahalanobis"),
    "match, Mahalanobis, 20 covariates": design(many_covariates, distance="mahalanobis"),
    "match, optimal 1:1": design(linear(), method="optimal"),
    "match, optimal 1:3, 20,000 rows": design(linear(), 20_000, method="optimal", ratio=3),
    "match, optimal, Mahalanobis": design(linear(), 2000, method="optimal", distance="mahalanobis"),
    "match, 1 to 4 controls": design(linear(), ratio=2, max_ratio=4),
    "match, full": design(linear(), method="full"),
    "match, full, poor overlap": design(poor_overlap, method="full"),
    "matched study, ATT, 1:1": study_design(-2),
    "matched study, ATT, 1:3": study_design(-2, ratio=3),
    "matched study, ATT, optimal 1 to 4": study_design(-2, method="optimal", ratio=2, max_ratio=4),
    "matched study, ATT, full": study_design(-1, method="full"),
    "matched study, ATC, 1:2": study_design(2, estimand="atc", ratio=2),
    "matched study, ATC, optimal": study_design(2, estimand="atc", method="optimal"),
    "matched study, ATC, full": study_design(-1, estimand="atc", method="full"),
    "matched study, ATE, full": study_design(-1, estimand="ate", method="full"),
    "matched study, ATE, full, 200 rows": study_design(-1, 200, estimand="ate", method="full"),
    "matched study, ATE, full, binary": study_design(-1, binary=True, estimand="ate", method="full"),
    "matched study, ATT, 1:1, binary": study_design(-2, binary=True),
}
