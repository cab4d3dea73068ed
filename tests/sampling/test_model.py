"""build_model and summarize, with a run of the user's own."""

import copy
import gc
import weakref

import numpy as np
import pymc as pm
import pytest

import bayes_sens as bs
from tests.cases import table_study

STUDY = table_study([0.6, 0.4], [0.3, 0.5], [0.6, 0.6])
SPACE = bs.Confounding(bounded=False)


def leaky(context):
    """A hierarchical prior with mass below 0, outside the space."""
    return 1 + pm.Gamma("sd", 10, 15) * pm.Normal("z", dims=context.dims)


@pytest.fixture(scope="module")
def model():
    return bs.build_model(STUDY, SPACE, leaky)


@pytest.fixture(scope="module")
def run(model):
    return pm.sample(2000, chains=2, cores=1, model=model, random_seed=1, target_accept=0.9, quiet=True)


def test_the_model_is_named_and_starts_from_a_reversal(model):
    assert {"r", "eps", "tau", "divergence", "sensitivity", "reverses", "prior::sd"} <= set(model.named_vars)
    assert model.named_vars_to_dims["eps"] == ("arm", "stratum")
    assert model.compile_fn(model.potentiallogp, mode="FAST_COMPILE")(model.initial_point()) == 0


def test_a_plain_run_agrees_with_rejection(model, run):
    result, expected = bs.summarize(run, model), bs.bsv(STUDY, SPACE, leaky, method="rejection", draws=20_000)
    assert abs(result.value - expected.value) < 4 * np.hypot(result.mcse, expected.mcse)
    assert abs(result.log_p_reversal - expected.log_p_reversal) < 4 * result.log_p_mcse
    posterior = result.idata.posterior
    assert posterior.sizes["draw"] == run.posterior["reverses"].sum("draw").min() > 400
    assert posterior["tau"].max() <= 0 <= posterior["r"].min()
    assert posterior["prior::z"].dims == ("chain", "draw", "arm", "stratum")
    assert result.idata.whole_run["tau"].shape == result.idata.whole_run_stats["diverging"].shape == (2, 2000)


def test_a_bad_run_says_so_with_numbers(model, run):
    short = copy.deepcopy(run.isel(draw=slice(100)))
    short.sample_stats["diverging"][0, :3] = True
    with pytest.warns(bs.SamplingWarning, match=r"the ESS is \d+, below 400; 3 transitions diverged"):
        result = bs.summarize(short, model)
    assert "3 transitions diverged" in " ".join(repr(result).split())
    with pytest.raises(bs.SamplingError, match="too few"):
        bs.summarize(run.isel(draw=slice(8)), model)


def test_a_run_must_be_of_the_model(model, run):
    with pytest.raises(ValueError, match="not of this model"):
        bs.summarize(run, bs.build_model(STUDY, SPACE, delta=0.1))
    by_smc = copy.deepcopy(run)
    by_smc.sample_stats["beta"] = 1.0
    with pytest.raises(ValueError, match="sample_smc"):
        bs.summarize(by_smc, model)
    with pytest.raises(TypeError, match="build_model"):
        bs.summarize(run, pm.Model())


def test_a_model_is_plain_and_can_be_freed():
    model = bs.build_model(STUDY, SPACE)
    assert all(
        value in model.named_vars.values()
        for name, value in vars(model).items()
        if name not in vars(pm.Model())
    )
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_there_is_no_model_without_a_reversal():
    with pytest.raises(ValueError, match="no reversals to sample"):
        bs.build_model(STUDY, bs.CovariateShift(by=["x"]))
