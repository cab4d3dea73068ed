"""Whether adjusted intervals hold the truth when the prior is right, and whether noise is ever named."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import bayes_sens as bs

ROWS = 2000
SHARES, RISK0, RISK1 = np.array([0.5, 0.3, 0.2]), np.array([0.2, 0.3, 0.35]), np.array([0.4, 0.35, 0.3])
PROPENSITY = np.array([0.3, 0.45, 0.6])


def observed(rng: np.random.Generator, shift1: Any = 0.0) -> bs.Study:
    g = rng.choice(3, ROWS, p=SHARES)
    t = rng.random(ROWS) < PROPENSITY[g]
    data = pd.DataFrame({"g": g, "t": t, "y": rng.random(ROWS) < np.where(t, (RISK1 + shift1)[g], RISK0[g])})
    return bs.Study.from_data(data, treatment="t", outcome="y", covariates=["g"])


def effect(shares: np.ndarray = SHARES, r: Any = (1.0, 1.0)) -> float:
    mean0, mean1 = (
        RISK0 * (1 - PROPENSITY + PROPENSITY * r[0]),
        RISK1 * (PROPENSITY + (1 - PROPENSITY) * r[1]),
    )
    return float(shares @ (mean1 - mean0))


def adjusted_coverage(rng: np.random.Generator) -> dict[str, float]:
    """The violation is drawn from the prior, and decides the true effect behind the data."""
    study, by = observed(rng), ["g"]
    shares, r = rng.dirichlet(15 * SHARES), rng.lognormal(0, 0.2, (2, 3))
    ratios, recorded = bs.priors.LogNormal(sigma=0.2), rng.normal(0, 0.1 * 0.48, 3)
    cases = {
        "confounding": (study, bs.Confounding(by=by), ratios, effect(r=r)),
        "population": (study, bs.CovariateShift(by=by), None, effect(shares)),
        "both": (
            study,
            bs.Joint([bs.Confounding(by=by), bs.CovariateShift(by=by)]),
            [ratios, None],
            effect(shares, r),
        ),
        "outcomes": (
            observed(rng, recorded),
            bs.OutcomeShift(arm=1, by=by, family="gaussian"),
            bs.priors.Normal(sigma=0.1),
            effect(),
        ),
    }
    found = {}
    for name, (*question, truth) in cases.items():
        low, high = bs.adjust(*question, draws=2000).interval(0.9)
        found[f"{name} covers"] = float(low <= truth <= high)
    return found


def noisy(rng: np.random.Generator, modified: bool) -> bs.Study:
    x, g, noise, coin = (
        rng.normal(size=ROWS),
        rng.random(ROWS) < 0.3,
        rng.normal(size=ROWS),
        rng.integers(2, size=ROWS),
    )
    t = rng.random(ROWS) < expit(0.5 * x + g - 0.5)
    risk = 0.15 + 0.2 * g + 0.1 * np.tanh(x) + t * (0.2 - 0.3 * g * modified)
    data = pd.DataFrame({"x": x, "g": g, "wobble": noise, "coin": coin, "t": t, "y": rng.random(ROWS) < risk})
    return bs.Study.from_data(data, treatment="t", outcome="y", covariates=["x", "g", "wobble", "coin"])


def noise_named(modified: bool) -> Callable[[np.random.Generator], dict[str, float]]:
    def run(rng: np.random.Generator) -> dict[str, float]:
        analysis = bs.analyze(noisy(rng, modified), delta=0.05, bootstrap=40, draws=200, progressbar=False)
        verdict, details = (
            " ".join(analysis.verdict["tipping_point"]),
            " ".join(repr(analysis.details).split()),
        )
        winners = [text.split(". ")[0] for text in details.split("Highest BSV: ")[1:]]
        return {
            "noise in the verdict": float("wobble" in verdict or "coin" in verdict),
            "noise wins a ranking": float(any("wobble" in name or "coin" in name for name in winners)),
            "the verdict names a modifier": float("the effect varies with" in verdict),
        }

    return run


DESIGNS: dict[str, Callable[[np.random.Generator], dict[str, float]]] = {
    "adjusted 90% intervals": adjusted_coverage,
    "noise, constant effect": noise_named(False),
    "noise, beside a real modifier": noise_named(True),
}
