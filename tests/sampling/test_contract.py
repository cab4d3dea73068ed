"""What every method promises, against values found independently."""

import pickle
import subprocess
import sys
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pytest

import bayes_sens as bs
from bayes_sens.core.compat import arviz
from tests.cases import CASES, simulation_study, table_study

METHODS = ["rejection", "tilted", "smc", "mcmc"]
DRAWS = 1000
REACHABLE = [case for case in CASES if case.log_p_reversal is not None]
COMMON = [case for case in REACHABLE if case.log_p_reversal > -5]
# A covariate shift, confounding and an outcome shift. The first and last are too rare for rejection.
THREE = {"rejection": (8, 14, 19), "tilted": (9, 14, 20), "smc": (9, 14, 20), "mcmc": (9, 14, 20)}


@cache
def run(method, index):
    case = CASES[index]
    return bs.bsv(simulation_study(), case.space, case.prior, delta=case.delta, method=method, draws=DRAWS)


@pytest.mark.parametrize(("method", "index"), [(m, index) for m in METHODS for index in THREE[m]])
def test_every_method_matches_the_reference(method, index):
    result, case = run(method, index), CASES[index]
    assert (result.method, result.notes) == (method, ())
    assert abs(result.value - case.bsv) < 4 * np.hypot(result.mcse, case.bsv_se)
    assert (
        abs(result.log_p_reversal - case.log_p_reversal)
        < 4 * np.hypot(result.log_p_mcse, case.log_p_se) + 1e-6
    )
    assert abs(result.log_p_reversal - case.log_p_reversal) < 0.5
    tau = result.idata.posterior["tau"].to_numpy()
    assert tau.shape == (4, DRAWS // 4)
    assert (tau >= case.delta - 1e-12).all()  # the estimate is negative
    assert result.idata.prior["tau"].size == DRAWS
    if method == "mcmc":
        assert result.diagnostics["r_hat"] <= 1.01
        assert result.diagnostics["divergences"] == 0
        assert result.acceptance_rate > 0.2


@pytest.mark.parametrize("case", COMMON, ids=str)
def test_rejection_agrees_with_tilted(simulation, case):
    plain, tilted = (
        bs.bsv(simulation, case.space, case.prior, delta=case.delta, method=method) for method in METHODS[:2]
    )
    assert abs(plain.value - tilted.value) < 4 * np.hypot(plain.mcse, tilted.mcse)
    assert abs(plain.log_p_reversal - tilted.log_p_reversal) < 4 * np.hypot(
        plain.log_p_mcse, tilted.log_p_mcse
    )


def test_rejection_errors_match_the_spread_over_seeds(simulation):
    results = [
        bs.bsv(simulation, CASES[4].space, method="rejection", draws=200, random_seed=seed)
        for seed in range(200)
    ]
    for value, error in (("value", "mcse"), ("log_p_reversal", "log_p_mcse")):
        spread = np.std([getattr(result, value) for result in results])
        assert np.mean([getattr(result, error) for result in results]) == pytest.approx(spread, rel=0.2)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.filterwarnings("ignore::matplotlib.MatplotlibDeprecationWarning")  # ArviZ 0.23's own
@pytest.mark.filterwarnings("ignore:Dataset.to_array")  # and ArviZ 1's
def test_arviz_takes_idata_as_it_is(method, tmp_path):
    az, result = arviz(), run(method, 14)
    idata = pickle.loads(pickle.dumps(result)).idata
    assert "eps[1, x1=0]" in az.summary(idata).index
    assert az.ess(idata)["sensitivity"] > 100
    assert az.rhat(idata)["tau"] < 1.05
    plt.switch_backend("agg")
    compare = az.plot_dist_comparison if az.__version__.startswith("0.") else az.plot_prior_posterior
    for plot in (az.plot_trace, az.plot_forest, compare):
        plot(idata, var_names=["tau"] if plot is compare else ["r", "tau"])
        assert plt.gcf().axes
        plt.close("all")
    idata.to_netcdf(path := str(tmp_path / "draws.nc"))
    loaded = az.from_netcdf(path)
    assert loaded.posterior["r"].equals(idata.posterior["r"])
    assert (loaded.posterior.attrs["method"], loaded.posterior.attrs["bsv"]) == (method, result.value)


@pytest.mark.parametrize("method", METHODS)
def test_unreachable_is_decided_by_geometry(simulation, method):
    result = bs.bsv(simulation, bs.CovariateShift(by=["x3"]), delta=0.3, method=method, draws=100)
    assert (result.value, result.p_reversal, result.reachable, result.method) == (0, 0, False, "geometry")
    assert pickle.loads(pickle.dumps(result)).idata.prior["p"].shape == (4, 25, 2)
    assert not hasattr(result.idata, "posterior")


def test_a_reversal_on_the_boundary_has_no_bsv():
    result = bs.bsv(table_study([1, 1], [0.2, 0.2], [0.2, 0.6]), bs.CovariateShift(by=["x"]))
    assert result.reachable
    assert np.isnan(result.value)
    assert result.p_reversal == 0
    assert "no mass" in result.notes[0]


def test_an_exhausted_budget_names_the_next_method(simulation):
    with pytest.raises(bs.SamplingError, match=r'0 reversed the decision.*method="smc"'):
        bs.bsv(simulation, CASES[1].space, CASES[1].prior, method="rejection")


def test_tilted_refuses_a_prior_that_it_cannot_serve():
    with pytest.raises(ValueError, match=r'not Beta.*method="auto"'):
        bs.bsv(simulation_study(estimator="ipw"), bs.PropensityShift(), method="tilted")


def test_too_many_values_are_refused(simulation):
    with pytest.raises(ValueError, match="limit of 25,000,000"):
        bs.bsv(simulation, CASES[8].space, draws=2_000_000, method="rejection")


def test_built_in_priors_do_not_load_pymc():
    code = (
        "import sys, bayes_sens as bs; from tests.cases import simulation_study as s\n"
        "for delta in (0, 0.3): repr(bs.bsv(s(), bs.CovariateShift(by=['x3']), delta=delta))\n"
        "repr(bs.bsv(s(), bs.Confounding(), bs.priors.LogNormal()))\n"
        "repr(bs.bsv(s(), bs.Joint([bs.Confounding(), bs.CovariateShift(by=['x3'])])))\n"
        "assert 'pymc' not in sys.modules and 'pytensor' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
