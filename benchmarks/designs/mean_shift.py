"""Whether a mean shift finds modifiers that are not there, and whether its interval holds a target's effect."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import bayes_sens as bs
from bayes_sens.ranking.uncertainty import _Bootstrap, heterogeneity
from bayes_sens.spaces import bind
from bayes_sens.spaces.mean_shift import modifier
from bayes_sens.study.replicates import Replicates

ROWS = 1500
COVARIATES = ["age", "income", "sex", "rare", "region"]
CONSTANT: dict[str, dict[str, Any]] = {
    "normal": {},
    "skewed outcome": {},
    "rare event": {},
    "clusters": {"cluster": "site"},
    "aipw": {"estimator": "aipw"},
    "ratio among the treated": {"scale": "ratio", "estimand": "att"},
}


def constant_effect(kind: str, rng: np.random.Generator) -> bs.Study:
    age, other, noise = rng.normal(size=(3, ROWS))
    site = rng.integers(30, size=ROWS)
    region = rng.choice(4, ROWS, p=[0.5, 0.3, 0.15, 0.05])
    t = rng.random(ROWS) < expit(0.5 * age - 0.7)
    if kind == "clusters":
        t, other = site % 2 == 1, 0.7 * (other + rng.normal(size=30)[site])
        noise = noise + 0.5 * rng.normal(size=30)[site]
    y: Any = 0.5 * t + age + noise
    if kind == "skewed outcome":
        y = 0.5 * t + age + np.exp(noise + 0.3 * other)
    elif kind == "rare event":
        y = rng.random(ROWS) < 0.05 + 0.04 * t
    elif kind.startswith("ratio"):
        y = rng.random(ROWS) < (0.15 + 0.1 * (region == 1)) * (1 + 0.6 * t)
    columns = {"age": age, "income": np.exp(0.8 * other), "sex": rng.random(ROWS) < 0.5, "region": region}
    data = pd.DataFrame(columns).assign(rare=rng.random(ROWS) < 0.03, site=site, t=t, y=y)
    return bs.Study.from_data(data, treatment="t", outcome="y", covariates=COVARIATES, **CONSTANT[kind])


def false_findings(kind: str, rng: np.random.Generator) -> dict[str, float]:
    """The scan's test is run without its BSVs. A finding must be reachable too, so this counts at least as many."""
    study, modifiers = constant_effect(kind, rng), []
    bootstrap = _Bootstrap(study, Replicates(study, [], 100, 1))
    for space in bs.MeanShift.subsets(COVARIATES, sizes=1):
        problem = bind(study, space, None)
        modifiers.append([space.modifiers(each) for each in (problem, *bootstrap.problems(space, problem))])
    return {
        "modifier": modifier(study)[1] <= 0.05,
        "scan": min(heterogeneity(modifiers, study.tolerance)) <= 0.05,
    }


def coverage(slopes: np.ndarray, estimator: str, rng: np.random.Generator) -> dict[str, float]:
    """`width` is over that of an interval that knows the slopes."""
    x = rng.normal(size=(ROWS, len(slopes)))
    t = rng.random(ROWS) < expit(0.4 * x[:, 0])
    data = (
        pd.DataFrame(x).add_prefix("x").assign(t=t, y=x[:, 0] + t * (1 + x @ slopes) + rng.normal(size=ROWS))
    )
    study = bs.Study.from_data(
        data, treatment="t", outcome="y", covariates=list(data)[:-2], estimator=estimator
    )
    low, high = bs.adjust(study, bs.MeanShift(of=study.covariates), draws=2000).interval()
    targets = 1 + 0.25 * rng.normal(size=(200, len(slopes))) @ slopes
    least = 2 * 1.96 * np.hypot(study.standard_error, 0.25 * np.linalg.norm(slopes))
    return {"covers": float(np.mean((low < targets) & (targets < high))), "width": (high - low) / least}


SLOPES = {
    "2 covariates, one modifier": np.array([0.4, 0]),
    "30 covariates, no modifier": np.zeros(30),
    "30 covariates, one faint modifier": 0.2 * np.eye(30)[1],
    "30 covariates, all modify": np.full(30, 0.08),
}
DESIGNS: dict[str, Callable[[np.random.Generator], dict[str, float]]] = {
    **{f"false findings, {kind}": partial(false_findings, kind) for kind in CONSTANT},
    **{f"interval, {name}": partial(coverage, slopes, "imputation") for name, slopes in SLOPES.items()},
    "interval, 30 covariates, no modifier, aipw": partial(coverage, np.zeros(30), "aipw"),
}
