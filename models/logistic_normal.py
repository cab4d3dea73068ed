"""A covariate shift in which similar strata grow and shrink together, which no Dirichlet can express.

The log shares move from the study's by a Gaussian process over age band and sex: a population with more
older men tends to have more older women too. The decision is whether quitting smoking raises the risk of
gaining 5 kg by more than 13 points.
"""

import numpy as np
import pandas as pd
import pymc as pm

import bayes_sens as bs

study = bs.Study.from_data(
    bs.datasets.nhefs(),
    treatment="qsmk",
    outcome="gained_5kg",
    covariates=["sex", "race", "age", "education", "exercise", "smokeintensity", "smokeyrs", "wt71"],
    bins={"age": [35, 45, 60]},
    missing="drop",
)


def correlated_shares(context):
    age, sex = (pd.factorize(context.labels[name])[0] for name in ("age", "sex"))  # strata come sorted
    correlation = 0.6 ** abs(age[:, None] - age) * 0.9 ** (sex[:, None] != sex)
    scale = pm.HalfNormal("scale", 0.7)
    z = pm.Normal("z", dims=context.dims)
    return pm.math.softmax(np.log(context.assumed) + scale * pm.math.dot(np.linalg.cholesky(correlation), z))


result = bs.bsv(study, bs.CovariateShift(by=["age", "sex"]), correlated_shares, delta=0.13)
print(result)
print(result.prior_ranges())
