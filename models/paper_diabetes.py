"""Table 2 of Dhawan et al. (arXiv 2605.07993) in form: their real covariate prior, on a SYNTHETIC study.

The paper's study table is not public. The stand-in has its five covariates and made-up coefficients, so its
sensitivities say nothing about any drug. Only the covariate prior rests on real data (Clore et al. 2014).
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import bayes_sens as bs

CUTS = {"age": 45, "bmi": 28.5, "hba1c": 7.5, "weight": 220}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--draws", type=int, default=5000)
parser.add_argument("--kilograms", action="store_true", help="read the evidence's weights as kg, not pounds")
options = parser.parse_args()
options.folder.mkdir(parents=True, exist_ok=True)


def synthetic_study():
    high = pd.DataFrame(product([0, 1], repeat=5), columns=["age", "sex", "bmi", "hba1c", "weight"])
    control = 0.5 - 0.3 * high["age"] + 0.3 * high["sex"] - 0.3 * high["hba1c"] + 0.2 * high["bmi"]
    effect = -0.2 + 1.0 * high["weight"] - 0.3 * high["age"] + 0.2 * high["bmi"]
    # `weight` is the name that a table of estimates gives to its shares.
    cells = (high[list(CUTS)] + pd.Series(CUTS)).rename(columns={"weight": "pounds"})
    table = cells.assign(
        sex=np.where(high["sex"], "Female", "Male"),
        weight=np.where(high["bmi"] == high["weight"], 0.045, 0.0175),
        propensity=expit(-0.5 + 0.6 * high["weight"]),
        mu0=expit(control),
        mu1=expit(control + effect),
    )
    bins = {name: [cut] for name, cut in zip(cells, CUTS.values(), strict=True)}
    return bs.Study.from_estimates(table, covariates=["age", "sex", "bmi", "hba1c", "pounds"], bins=bins)


def midpoint(band):
    """The evidence gives bands such as [40-50). Each goes to the side of a cut that holds its midpoint."""
    if band == "NotRecorded":
        return None
    return 225 if band == ">200" else np.mean([float(edge) for edge in band.strip("[)").split("-")])


def pounds(band):
    return None if band == "NotRecorded" else midpoint(band) * (2.2046 if options.kilograms else 1)


study = synthetic_study()
prior = bs.priors.Empirical(
    bs.datasets.diabetes_counts(),
    group="race",
    counts="patients",
    columns={"sex": "gender", "hba1c": "A1Cresult", "pounds": "weight"},
    recode={"age": midpoint, "pounds": pounds, "hba1c": {"Norm": 7, ">7": 7.5, ">8": 9, "NotMeasured": None}},
    missing="drop",
)

shares = bs.CovariateShift.subsets(["age", "sex", "hba1c", "pounds"])
fits = {", ".join(space.by): prior.fit(study, space) for space in shares}
evidence = pd.DataFrame(
    [(fit.concentration, fit.sizes.sum(), fit.dropped, len(fit.without_evidence)) for fit in fits.values()],
    index=list(fits),
    columns=["concentration", "patients", "dropped", "strata without evidence"],
)
evidence.to_csv(options.folder / "diabetes_prior.csv", index_label="by")
print(f"The covariate prior, from real data\n{evidence.round(3).to_string()}\n\n{fits['pounds']}")

outcomes = [
    bs.OutcomeShift(arm=arm, where={name: level.partition("=")[2]})
    for name in study.covariates
    for arm in (0, 1)
    for level in study.strata([name]).index
]
confounders = bs.Confounding.subsets(study.covariates, bounded=False, aggregate="mean")
sections = [
    (shares, {"uniform": bs.priors.Dirichlet(), "empirical": prior}),
    (outcomes, {"uniform": bs.priors.Beta()}),  # the paper's trial figures are not in the package
    (confounders, {"normal": bs.priors.TruncatedNormal(sigma=1)}),
]
rows = pd.concat(bs.scan(study, *section, draws=options.draws, progressbar=False) for section in sections)
by_prior = rows.pivot(index="space", columns="prior", values=["bsv", "p_reversal"])
table = rows.drop_duplicates("space").set_index("space")[["worst_case"]].rename_axis("synthetic_study_space")
for name in rows["prior"].unique():
    table[[f"{name}_bsv", f"{name}_p"]] = by_prior.xs(name, axis=1, level="prior")
table.to_csv(options.folder / "synthetic_table_2.csv")
print(f"\nSYNTHETIC study, estimate {study.estimate:.3f}, delta 0")
print(table.to_string(float_format="{:.2g}".format, na_rep="-"))
