"""The speed of custom priors: forward draws against PyMC's own, a scan of 50 spaces, and rare reversals.

python benchmarks/custom_priors.py [--draws 1000000]

Times are CPU seconds, and include building the model and any compiling.
"""

import argparse
import resource
import time
from unittest import mock

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.compile import FunctionMaker

import bayes_sens as bs
from bayes_sens.priors.choice import choose
from bayes_sens.sampling import draw_prior
from bayes_sens.spaces import bind

NAMES = [f"x{i}" for i in range(10)]


def hierarchical(context):
    return pm.Dirichlet("p", pm.Gamma("k", 20, 2) * context.assumed, dims=context.dims)


def made_up_study():
    rng = np.random.default_rng(1)
    table = pd.DataFrame(np.indices([2] * len(NAMES)).reshape(len(NAMES), -1).T, columns=NAMES)
    effect = 0.01 + (table - 0.5) @ rng.uniform(0.04, 0.08, len(NAMES))
    table = table.assign(weight=rng.uniform(1, 2, len(table)), propensity=0.5, mu0=0.5, mu1=0.5 + effect)
    return bs.Study.from_estimates(table, covariates=NAMES)


def timed(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def by_pymc(problem, draws):
    with pm.Model(coords=problem.blocks[0].coords):
        hierarchical(bs.PriorContext(problem.blocks[0]))
        pm.sample_prior_predictive(draws, random_seed=1)


def rare_reversals():
    def logistic_normal(context):
        spread = pm.LogNormal("sd", np.log(0.6), 0.1) * pm.Normal("z", dims=context.dims)
        return pm.math.sigmoid(np.log(context.assumed / (1 - context.assumed)) + spread)

    rng = np.random.default_rng(0)
    for name, strata, prior in [
        ("a bare Beta(9, 11)", 59, pm.Beta.dist(9, 11)),
        ("a Censored normal", 12, pm.Censored.dist(pm.Normal.dist(0.6, 0.2), 0, 1)),
        ("a hierarchy with 60 free values", 59, logistic_normal),
    ]:
        table = pd.DataFrame({"x": range(strata), "weight": rng.gamma(5, size=strata), "propensity": 0.5})
        table = table.assign(mu0=rng.uniform(0.2, 0.4, strata), mu1=rng.uniform(0.35, 0.55, strata))
        study, start = (
            bs.Study.from_estimates(table, covariates=["x"], categorical=["x"]),
            time.process_time(),
        )
        result = bs.bsv(study, bs.OutcomeShift(arm=1, by=["x"]), prior)
        print(
            f"{strata} risks, {name}: {time.process_time() - start:.1f} s by {result.method}, "
            f"log P {result.log_p_reversal:.2f} ± {result.log_p_mcse:.2f}, ESS {result.ess:,.0f}"
        )


def main(draws):
    study = made_up_study()
    problem = bind(study, bs.CovariateShift(by=NAMES[:3]), 0.0)
    ours = timed(lambda: draw_prior(problem, choose(problem, hierarchical, study), draws, 1))

    spaces = bs.CovariateShift.subsets(NAMES)[:50]
    with mock.patch.object(
        FunctionMaker, "create", autospec=True, side_effect=FunctionMaker.create
    ) as compiled:
        scan = timed(lambda: bs.scan(study, spaces, {"hierarchical": hierarchical}, progressbar=False))
        print(f"Scan of {len(spaces)} spaces: {scan:.2f} s, {compiled.call_count} functions compiled")
        print(f"Peak memory so far: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")
        theirs = timed(lambda: by_pymc(problem, draws))
        print(f"pm.sample_prior_predictive: {theirs:.2f} s, {compiled.call_count} compiled by now")
    print(f"{draws:,} draws over 8 strata: {ours:.2f} s, {theirs / ours:.0f} times faster")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1_000_000)
    main(parser.parse_args().draws)
    rare_reversals()
