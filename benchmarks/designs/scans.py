"""Whether a scan's 90% intervals cover the population's own worst case and BSV, at 2,000 rows."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pandas as pd

import bayes_sens as bs

ROWS, DELTA = 2000, 0.3
SPACES = {
    "shift 4": bs.CovariateShift(by=["b"]),
    "shift 32": bs.CovariateShift(by=["a", "b"]),
    "confounding 32": bs.Confounding(by=["a", "b"]),
    "outcome 32": bs.OutcomeShift(arm=1, by=["a", "b"]),
}
EFFECTS = {
    "constant": lambda a, b: 0.5 + 0 * a,
    "weak slope": lambda a, b: 0.5 + 0.16 * (b - 1.5),
    "strong slope": lambda a, b: 0.5 + 0.3 * (b - 1.5) + 0.1 * (a - 3.5),
    "one faint stratum": lambda a, b: 0.52 - 0.8 * ((a == 0) & (b == 0)),
    "one stratum": lambda a, b: 0.55 - 1.5 * ((a == 0) & (b == 0)),
}


def cells(effect: str) -> pd.DataFrame:
    a, b = np.indices((8, 4)).reshape(2, -1)
    columns = {"a": a, "b": b, "weight": 1 / 32, "propensity": 0.35 + 0.1 * b, "mu0": 6 + 0.1 * a}
    return pd.DataFrame(columns).assign(mu1=columns["mu0"] + EFFECTS[effect](a, b), sd0=1.0, sd1=1.0)


@cache
def truth(effect: str) -> pd.DataFrame:
    population = bs.Study.from_estimates(cells(effect), covariates=["a", "b"])
    return bs.scan(population, SPACES.values(), delta=DELTA, draws=200_000)


def coverage(effect: str, rng: np.random.Generator) -> dict[str, float]:
    people = cells(effect).iloc[rng.integers(32, size=ROWS)]
    t = rng.random(ROWS) < people["propensity"]
    data = people[["a", "b"]].assign(t=t, y=rng.normal(np.where(t, people["mu1"], people["mu0"])))
    study = bs.Study.from_data(data, treatment="t", outcome="y", covariates=["a", "b"])
    table = bs.scan(
        study,
        SPACES.values(),
        delta=DELTA,
        bootstrap=100,
        progressbar=False,
        random_seed=int(rng.integers(2**31)),
    )
    return {
        f"{name}, {measure}": float(covered)
        for measure in ("worst_case", "bsv")
        for name, covered in zip(
            SPACES,
            truth(effect)[measure].between(table[f"{measure}_low"], table[f"{measure}_high"]),
            strict=True,
        )
    }


DESIGNS: dict[str, Callable[[np.random.Generator], dict[str, float]]] = {
    f"scan intervals, {effect}": partial(coverage, effect) for effect in EFFECTS
}
