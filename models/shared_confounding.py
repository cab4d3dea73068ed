"""One hidden confounder acts on every stratum, with the prior placed on eps itself.

eps0 and eps1 are how many times higher the risks without and with treatment are among the treated than among
comparable controls. Independent priors let the strata's biases cancel, and so understate the chance of a
reversal. Here both arms and all strata share one log eps, with a little variation around it.
"""

import numpy as np
import pymc as pm

import bayes_sens as bs

study = bs.Study.from_data(
    bs.datasets.nhefs(),
    treatment="qsmk",
    outcome="gained_5kg",
    covariates=["sex", "race", "age", "education", "exercise", "smokeintensity", "smokeyrs", "wt71"],
    bins={"age": [45, 60]},
    missing="drop",
)
space = bs.Confounding(by=["age", "sex"])
SHARED, OWN = 0.2, 0.1  # standard deviations of log eps


def shared_confounder(context):
    shared = pm.Normal("shared", 0, SHARED)
    return pm.math.exp(shared + pm.Normal("own", 0, OWN, dims=context.dims))


result = bs.bsv(study, space, bs.priors.Eps(shared_confounder))
independent = bs.bsv(study, space, bs.priors.TruncatedNormal(sigma=np.hypot(SHARED, OWN)))  # a like spread
print(result, independent, sep="\n\n")
