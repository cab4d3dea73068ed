"""Run every script in models/, and check its numbers against plain NumPy."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayes_sens as bs
from bayes_sens.core import compat

MODELS = Path(__file__).parents[1] / "models"
DRAWS = 200_000

pytestmark = pytest.mark.filterwarnings("ignore:PyTensor could not link to a BLAS installation")


@pytest.fixture
def run(monkeypatch):
    compat.load_pymc()

    def script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(MODELS / f"{name}.py"), run_name="__main__")

    return script


def assert_matches(result, divergence, reverses):
    """Compare with independent draws of the prior."""
    values, p = np.exp(-divergence[reverses]), reverses.mean()
    assert abs(result.value - values.mean()) < 4 * np.hypot(result.mcse, stats.sem(values))
    error = np.hypot(result.log_p_mcse, np.sqrt((1 - p) / reverses.sum()))
    assert abs(result.log_p_reversal - np.log(p)) < 4 * error


def shares_case(study, by, p):
    strata = study.strata(by)
    return stats.entropy(p, strata["share"], axis=1), p @ strata["effect"].to_numpy()


@pytest.mark.parametrize(
    "name",
    sorted(
        path.stem
        for path in MODELS.glob("*.py")
        if f"def test_{path.stem}(" not in Path(__file__).read_text()
    ),
)
def test_other_scripts_run(run, name, capsys):
    run(name)
    assert capsys.readouterr().out


def test_hierarchical_dirichlet(run):
    script, rng = run("hierarchical_dirichlet"), np.random.default_rng(1)
    # The posterior by importance sampling, from the model's own prior.
    counts = script["counts"].to_numpy()
    alpha = rng.lognormal(np.log(20), 1.5, (DRAWS, 1)) * rng.dirichlet(np.ones(4), DRAWS)
    log_weight = sum(stats.dirichlet_multinomial.logpmf(row, alpha, row.sum()) for row in counts)
    gammas = rng.gamma(rng.choice(alpha, 300, p=special.softmax(log_weight)))
    divergence, tau = shares_case(script["study"], script["by"], gammas / gammas.sum(axis=1, keepdims=True))
    assert_matches(script["result"], divergence, tau >= 0.15)


def test_logistic_normal(run):
    script, rng = run("logistic_normal"), np.random.default_rng(1)
    ages = np.arange(4)
    correlation = np.kron(0.6 ** abs(ages[:, None] - ages), [[1, 0.9], [0.9, 1]])
    moves = abs(rng.normal(0, 0.7, (DRAWS, 1))) * rng.multivariate_normal(np.zeros(8), correlation, DRAWS)
    p = special.softmax(np.log(script["study"].strata(["age", "sex"])["share"].to_numpy()) + moves, axis=1)
    divergence, tau = shares_case(script["study"], ["age", "sex"], p)
    assert_matches(script["result"], divergence, tau <= 0.13)


def test_shared_confounding(run):
    script = run("shared_confounding")
    result, tipping = script["result"], script["study"].tau
    # Nearly all of a reversal comes from the shared term, so P(reversal) is close to a normal tail.
    log_eps = np.linspace(0, 1, 1001)
    needed = next(value for value in log_eps if tipping(eps0=np.exp(value), eps1=np.exp(value)) <= 0)
    assert stats.norm.sf(needed / 0.2) < result.p_reversal < stats.norm.sf(needed / np.hypot(0.2, 0.1))
    assert np.log(result.idata.posterior["eps"]).mean() > needed
    assert result.p_reversal > 100 * script["independent"].p_reversal


def test_meta_analytic(run):
    script = run("meta_analytic")
    posterior, result = script["fitted"].posterior, script["result"]
    for draws, truth in ((posterior["between"], 0.4), (posterior["typical"], [1.0, 0.0])):
        assert (abs(draws.mean(["chain", "draw"]) - truth) < 4 * draws.std(["chain", "draw"])).all()
    rates = posterior["new_trial"].to_numpy().reshape(-1, 2)
    cells = bs.datasets.simulation_table()
    share = cells.groupby("x2")["weight"].sum().to_numpy()
    assert result.p_reversal == pytest.approx(np.mean(cells["weight"] @ cells["mu1"] - rates @ share >= 0))
    assert np.corrcoef(rates.T)[0, 1] > 0.8


def test_paper_simulation(run, tmp_path):
    run("paper_simulation", tmp_path, "--draws", 100, "--largest", 2)
    figures = {"1", "3", "4", "6", "7_4_covariates", "7_6_covariates", "8"}
    assert {path.stem.removeprefix("figure_") for path in tmp_path.glob("*.png")} == figures
    table = pd.read_csv(tmp_path / "shares_8.csv").query("prior == 'uniform'")
    assert table.groupby("threshold")["reachable"].sum().to_dict() == {"near": 36, "zero": 0}
    # With two strata, the one share that reaches the threshold gives the worst case.
    cells = bs.datasets.simulation_table(8).eval("gain = weight * (mu1 - mu0)").groupby("x1").sum()
    q, effect = cells["weight"].to_numpy(), (cells["gain"] / cells["weight"]).to_numpy()
    p = q + np.array([1, -1]) * 0.02 / (effect[0] - effect[1])
    assert_allclose(table.query("threshold == 'near'")["worst_case"].iloc[0], np.exp(-stats.entropy(p, q)))


def test_paper_diabetes(run, tmp_path, capsys):
    run("paper_diabetes", tmp_path, "--draws", 100)
    assert "SYNTHETIC" in capsys.readouterr().out
    table = pd.read_csv(tmp_path / "synthetic_table_2.csv")
    assert len(table) == 45
    assert (table.filter(like="bsv").max(axis=1) <= table["worst_case"]).all()
    prior, counts = (
        pd.read_csv(tmp_path / "diabetes_prior.csv", index_col="by"),
        bs.datasets.diabetes_counts(),
    )
    assert prior.loc["pounds", "patients"] == counts.query("weight != 'NotRecorded'")["patients"].sum()


@pytest.mark.filterwarnings("ignore:.*(ArviZ|Numba|numba)")
def test_pooled_effects(run):
    script = run("pooled_effects", 300)
    study, posterior, by = script["study"], script["posterior"], script["covariates"]
    effects = (posterior["mu1"] - posterior["mu0"]).to_numpy()[..., script["stratum"]].mean(axis=-1)
    assert study.interval() == pytest.approx(np.quantile(effects, [0.025, 0.975]))
    own = script["data"].groupby([*by, "qsmk"], observed=True)["gained_5kg"].mean().unstack()
    assert study.strata(by)["effect"].std() < (own[1] - own[0]).std() / 2
