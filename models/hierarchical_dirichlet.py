"""Would job training still fall short of a 15-point gain in employment among men of another age?

The NSW experiment gives the estimate. The CPS, split into age groups, shows how the mix of marriage and
schooling varies between populations. A hierarchical Dirichlet learns that, and its prediction for a new
population is the prior. Unlike `priors.Empirical`, it carries the uncertainty of the mean and concentration.
"""

import numpy as np
import pandas as pd
import pymc as pm

import bayes_sens as bs

by = ["marr", "nodegree"]
study = bs.Study.from_data(bs.datasets.nsw(), treatment="treat", outcome="employed78", covariates=by)

cps = bs.datasets.cps()
stratum = "marr=" + cps["marr"].astype(str) + ", nodegree=" + cps["nodegree"].astype(str)
counts = pd.crosstab(cps["age"] // 5, stratum)

with pm.Model(coords={"stratum": counts.columns}):
    mean = pm.Dirichlet("mean", np.ones(counts.shape[1]), dims="stratum")
    concentration = pm.LogNormal("concentration", np.log(20), 1.5)
    pm.DirichletMultinomial("counts", counts.sum(axis=1).to_numpy(), concentration * mean, observed=counts)
    pm.Dirichlet("new_population", concentration * mean, dims="stratum")
    fitted = pm.sample(tune=500, chains=2, cores=1, nuts_sampler="pymc", random_seed=1, progressbar=False)

prior = bs.priors.FromDraws(fitted.posterior["new_population"])  # matched to the study's strata by label
result = bs.bsv(study, bs.CovariateShift(by=by), prior, delta=0.15)
print(result)
