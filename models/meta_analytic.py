"""An outcome prior from earlier trials: the rates that a random-effects model predicts for a new one.

A trial that runs high in one subgroup runs high in the others, which independent Beta priors would miss.
The trials here are SIMULATED. Replace `trials` with the control arms' published events and totals.
"""

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

import bayes_sens as bs

study = bs.Study.from_estimates(bs.datasets.simulation_table(), covariates=["x1", "x2", "x3", "x4"])

rng = np.random.default_rng(1)
trials = pd.DataFrame({"trial": np.repeat(range(12), 2), "stratum": ["x2=0", "x2=1"] * 12, "total": 150})
trials["events"] = rng.binomial(150, expit(np.tile([1.0, 0.0], 12) + rng.normal(0, 0.4, 12).repeat(2)))

trial, trial_names = pd.factorize(trials["trial"])
stratum, strata = pd.factorize(trials["stratum"])
with pm.Model(coords={"trial": trial_names, "stratum": strata}):
    typical = pm.Normal("typical", 0, 1.5, dims="stratum")  # log odds
    between = pm.HalfNormal("between", 0.5)
    offset = pm.Normal("offset", 0, between, dims="trial")
    log_odds = typical[stratum] + offset[trial]
    pm.Binomial("events", trials["total"].to_numpy(), logit_p=log_odds, observed=trials["events"])
    pm.Deterministic("new_trial", pm.math.invlogit(typical + between * pm.Normal("z")), dims="stratum")
    fitted = pm.sample(tune=500, chains=2, cores=1, nuts_sampler="pymc", random_seed=1, progressbar=False)

prior = bs.priors.FromDraws(fitted.posterior["new_trial"])  # matched to the study's strata by label
result = bs.bsv(study, bs.OutcomeShift(arm=0, by=["x2"]), prior)
print(result)
