"""Studies and reference values that many tests share."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_sens as bs

REFERENCE = Path(__file__).parent / "reference"
X = ["x1", "x2", "x3", "x4"]
NHEFS = {
    "treatment": "qsmk",
    "outcome": "gained_5kg",
    "covariates": [
        "sex",
        "race",
        "age",
        "education",
        "exercise",
        "active",
        "smokeintensity",
        "smokeyrs",
        "wt71",
    ],
    "bins": {"age": [45, 60]},
    "missing": "drop",
}


@dataclass
class Case:
    """Values for the paper's simulation that were found independently of this package."""

    space: object
    prior: object
    delta: float
    worst_case: float
    bsv: float
    bsv_se: float
    log_p_reversal: float | None
    log_p_se: float

    def __str__(self):
        return f"{self.space}-{self.prior}-{self.delta}"


def _case(space, args, prior, **values):
    ((family, parameters),) = prior.items()
    return Case(getattr(bs, space)(**args), getattr(bs.priors, family)(**parameters), **values)


CASES = [_case(**row) for row in json.loads((REFERENCE / "simulation_values.json").read_text())]


def simulation_study(**options):
    return bs.Study.from_estimates(pd.read_csv(REFERENCE / "simulation_cells.csv"), covariates=X, **options)


def table_study(weight, mu0, mu1, propensity=0.5, **options):
    """A study with one covariate, x, and a stratum for each weight."""
    table = pd.DataFrame({"weight": weight, "propensity": propensity, "mu0": mu0, "mu1": mu1})
    table["x"] = np.arange(len(table))
    return bs.Study.from_estimates(table, covariates=["x"], categorical=["x"], **options)
