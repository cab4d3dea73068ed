"""Pool the strata's effects in PyMC, and take the posterior to a verdict.

Thirty strata of age, sex and education hold few people each, so their own effects are mostly noise. A hierarchical
model shrinks them towards each other. Its draws of each person's risk, without and with treatment, make the study.
"""

import sys

import numpy as np
import pandas as pd
import pymc as pm

import bayes_sens as bs

DRAWS = int(sys.argv[1]) if len(sys.argv) > 1 else 1000

data = bs.datasets.nhefs().dropna(subset="gained_5kg")
data = data.assign(age_group=pd.cut(data["age"], [0, 45, 60, 100]))
covariates = ["age_group", "sex", "education"]
stratum = data.groupby(covariates, observed=True).ngroup().to_numpy()
cells = (
    data.groupby([stratum, "qsmk"])["gained_5kg"].agg(["size", "sum"]).reset_index(names=["stratum", "qsmk"])
)

with pm.Model(coords={"stratum": np.arange(stratum.max() + 1)}):
    # Each stratum's log odds without treatment, and its log odds ratio, vary about a common value.
    centre, spread = pm.Normal("centre", 0, 1.5, shape=(2, 1)), pm.HalfNormal("spread", 0.5, shape=(2, 1))
    both = centre + spread * pm.Normal("own", shape=(2, stratum.max() + 1))
    baseline, effect = both[0], both[1]
    pm.Deterministic("mu0", pm.math.sigmoid(baseline), dims="stratum")
    pm.Deterministic("mu1", pm.math.sigmoid(baseline + effect), dims="stratum")
    own = cells["stratum"].to_numpy()
    logit = baseline[own] + effect[own] * cells["qsmk"].to_numpy()
    pm.Binomial("events", cells["size"].to_numpy(), logit_p=logit, observed=cells["sum"].to_numpy())
    posterior = pm.sample(DRAWS, tune=DRAWS, chains=2, cores=1, target_accept=0.9, random_seed=1).posterior

study = bs.Study.from_posterior(
    data,
    treatment="qsmk",
    outcome="gained_5kg",
    covariates=covariates,
    mu0=posterior["mu0"].isel(stratum=stratum),  # a column for each row of the data
    mu1=posterior["mu1"].isel(stratum=stratum),
)
print(bs.analyze(study, delta=0.1))
