import pickle
import subprocess
import sys
from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import bayes_sens as bs
from bayes_sens.priors import Empirical, empirical
from bayes_sens.study.replicates import Replicates, one_replicate
from tests.cases import table_study

BY_X = bs.CovariateShift(by=["x"])
MEAN = np.array([0.1, 0.2, 0.3, 0.4])
SUBGROUPS = {"group": "trial", "events": "events", "totals": "n", "arm": 1}


@pytest.fixture(scope="module")
def study():
    return table_study([0.25] * 4, mu0=[0.5, 0.4, 0.3, 0.2], mu1=[0.3, 0.4, 0.5, 0.6])


def site_counts(sites=6, people=200, concentration=30, seed=1):
    rng = np.random.default_rng(seed)
    counts = rng.multinomial(people, rng.dirichlet(concentration * MEAN, sites))
    site, x = np.indices(counts.shape)
    return pd.DataFrame({"site": site.ravel(), "x": x.ravel(), "n": counts.ravel()})


def expanded(table):
    return table.loc[table.index.repeat(table["n"])].drop(columns="n")


def alpha(study, evidence, space=BY_X, **options):
    return Empirical(evidence, **{"group": "site"} | options).fit(study, space).table["alpha"].to_numpy()


def maximum(log_likelihood, size):
    found = optimize.minimize(lambda x: -log_likelihood(x), np.ones(size), method="Powell", tol=1e-12)
    return found.x


@pytest.mark.parametrize(("people", "concentration"), [(200, 30), (15, 2), (100_000, 500)])
def test_shares_maximise_scipys_likelihood(study, people, concentration):
    table = site_counts(people=people, concentration=concentration)
    counts = table["n"].to_numpy().reshape(-1, 4)
    best = maximum(lambda x: stats.dirichlet_multinomial.logpmf(counts, np.exp(x), people).sum(), 4)
    assert_allclose(alpha(study, table, counts="n"), np.exp(best), rtol=1e-3)


@pytest.mark.parametrize("concentration", [5, 50, 500])
def test_a_known_concentration_is_recovered(study, concentration):
    sites, people = 400, 500
    table = site_counts(sites, people, concentration)
    fit = Empirical(table, group="site", counts="n").fit(study, BY_X)
    error = np.sqrt(2 / (3 * sites)) * (1 + concentration / people)  # of a variance, on the log scale
    assert abs(np.log(fit.concentration / concentration)) < 4 * error
    spread = np.sqrt(MEAN * (1 - MEAN) * (1 / concentration + 1 / people) / sites)
    assert (abs(fit.mean - MEAN) < 4 * spread).all()


def test_the_bsv_is_that_of_the_fitted_dirichlet(study):
    prior = Empirical(site_counts(), group="site", counts="n")
    p = np.random.default_rng(1).dirichlet(prior.fit(study, BY_X).table["alpha"], 200_000)
    reversals = p[p @ [-0.2, 0, 0.2, 0.4] >= 0.22]
    sensitivity = np.exp(-stats.entropy(reversals, [0.25] * 4, axis=1))
    result = bs.bsv(study, BY_X, prior, delta=0.22)
    assert result.method == "tilted"
    assert abs(result.value - sensitivity.mean()) < 4 * np.hypot(result.mcse, stats.sem(sensitivity))
    assert abs(result.p_reversal * len(p) - len(reversals)) < 4 * np.sqrt(len(reversals))


def test_counts_equal_their_rows_in_any_order(study):
    table = site_counts()
    expected = alpha(study, expanded(table).sample(frac=1, random_state=1))
    assert_array_equal(alpha(study, table, counts="n"), expected)
    assert_array_equal(alpha(study, table, weights="n", weight_type="counts"), expected)


def test_survey_weights_set_shares_and_not_size(study):
    rows = expanded(site_counts()).assign(w=lambda d: np.where(d["x"] == 0, 3.5, 1.25))
    fit = Empirical(rows, group="site", weights="w").fit(study, BY_X)
    first = rows[rows["site"] == 0]
    assert_allclose(fit.populations["0"], first.groupby("x")["w"].sum() / first["w"].sum(), rtol=1e-6)
    assert fit.sizes["0"] == pytest.approx(first["w"].sum() ** 2 / (first["w"] ** 2).sum())
    whole = rows.assign(w=rows["w"] * 4000)
    assert_array_equal(alpha(study, whole, weights="w", weight_type="sampling"), fit.table["alpha"])
    for ambiguous in (whole, whole.assign(person=range(len(whole)))):
        with pytest.raises(ValueError, match=r"whole numbers.*weight_type"):
            Empirical(ambiguous, group="site", weights="w")


def test_a_given_concentration_needs_no_group(study):
    table = site_counts(sites=1)
    found = alpha(study, table, group=None, counts="n", concentration=50)
    assert_allclose(found, 50 * table["n"] / table["n"].sum())


def test_identical_populations_are_capped_at_their_size(study):
    table = pd.concat([site_counts(sites=1).assign(site=site) for site in "abc"])
    fit = Empirical(table, group="site", counts="n").fit(study, BY_X)
    assert fit.concentration == 600
    assert "no more than chance" in repr(fit)


def test_evidence_is_cut_at_the_studys_cut_points(nhefs):
    evidence = pd.DataFrame(
        {"months": [12 * age for age in (20, 45, 45.5, 60, 61, 99)], "Gender": ["Male ", "female"] * 3}
    )
    options = {"concentration": 6, "columns": {"age": "months", "sex": "Gender"}}
    recode = {"age": lambda months: months / 12, "sex": {"male": 0, "female": 1}}
    before = evidence.copy()
    prior = pickle.loads(pickle.dumps(Empirical(evidence, recode=recode, **options)))
    assert_allclose(prior.fit(nhefs, bs.CovariateShift(by=["age", "sex"])).table["people"], 1)
    pd.testing.assert_frame_equal(evidence, before)
    with pytest.raises(ValueError, match=r"study has '0', '1'; the evidence has 'Male ', 'female'"):
        Empirical(evidence, **options).fit(nhefs, bs.CovariateShift(by=["sex"]))
    bands = pd.DataFrame({"age": ["(45, 60]", "70", "(45, 60]", 20]})
    fit = Empirical(bands, concentration=4).fit(nhefs, bs.CovariateShift(by=["age"]))
    assert_allclose(fit.table["alpha"], [1, 2, 1])


def test_the_study_as_its_own_evidence_gives_its_shares_in_pooled_strata(nhefs):
    rows = bs.datasets.nhefs().dropna(subset="gained_5kg")
    space = bs.CovariateShift(by=["race", "education", "age"], pool=10)
    fit = Empirical(rows, concentration=100).fit(nhefs, space)
    assert fit.table.index[-1] == "thin strata, pooled"
    assert_allclose(fit.mean, fit.table["assumed"])


def test_cps_outside_the_nsw_is_reported():
    by, nsw, cps = ["black", "hisp", "marr", "educ"], bs.datasets.nsw(), bs.datasets.cps()
    study = bs.Study.from_data(
        nsw, treatment="treat", outcome="employed78", covariates=by, categorical=["educ"]
    )
    fit = Empirical(cps, concentration=50).fit(study, bs.CovariateShift(by=by))
    inside = len(cps.merge(nsw[by].drop_duplicates()))
    assert fit.dropped == fit.dropped_outside == pytest.approx(1 - inside / len(cps))
    assert fit.dropped > 0
    assert f"{100 * fit.dropped:.3g}% of the evidence" in repr(fit)


def test_extra_levels_and_empty_strata_are_reported(study):
    table = site_counts()
    extra = pd.concat([table, pd.DataFrame({"site": [0], "x": [9], "n": [300]})])
    fit = Empirical(extra, group="site", counts="n").fit(study, BY_X)
    assert fit.dropped_outside == 0.2
    assert "x=9" in fit.notes[1]
    fit = Empirical(table[table["x"] != 2], group="site", counts="n").fit(study, BY_X)
    assert fit.without_evidence == ("x=2",)
    assert 0 < fit.mean["x=2"] < 0.01
    assert "x=2" in fit.notes[1]


def test_missing_values_raise_or_are_reported(study):
    table = site_counts()
    gaps = pd.concat([table, pd.DataFrame({"site": [0, None], "x": [None, 1], "n": [200, 100]})])
    with pytest.raises(ValueError, match="1 in 'site'"):
        Empirical(gaps, group="site", counts="n")
    with pytest.raises(ValueError, match="1 in 'x'"):
        alpha(study, gaps.dropna(subset="site"), counts="n")
    fit = Empirical(gaps, group="site", counts="n", missing="drop").fit(study, BY_X)
    assert fit.dropped_missing == 0.2
    assert "20% of the evidence was dropped as missing" in fit.notes[1]
    assert_array_equal(fit.table["alpha"], alpha(study, table, counts="n"))


def trial_rows():
    rng = np.random.default_rng(1)
    rows = bs.datasets.simulation(3000).assign(trial=rng.integers(5, size=3000))
    rates = rng.beta(6, 4, (5, 2, 2))
    outcome = rng.random(3000) < rates[rows["trial"], rows["t"], rows["x1"]]
    return rows.rename(columns={"t": "treatment"}).assign(outcome=outcome)


def published(rows, margins):
    treated = rows[rows["treatment"] == 1]
    parts = [treated.groupby(["trial", *by])["outcome"].agg(events="sum", n="size") for by in margins]
    return pd.concat(part.reset_index() for part in parts)


def test_rates_maximise_scipys_likelihood(simulation):
    rows = trial_rows()
    cells = rows.query("treatment == 0 and x3 == 1").groupby(["trial", "x1"])["outcome"]
    events, totals = cells.sum().unstack(), cells.size().unstack()

    def parameters(x):
        mean = 1 / (1 + np.exp(-x[1:]))
        return np.exp(x[0]) * np.array([mean, 1 - mean])

    best = maximum(lambda x: stats.betabinom.logpmf(events, totals, *parameters(x)).sum(), 3)
    fit = Empirical(rows, group="trial").fit(simulation, bs.OutcomeShift(arm=0, by=["x1"], where={"x3": 1}))
    assert_allclose(fit.table[["alpha", "beta"]].T, parameters(best), rtol=1e-3)
    assert_allclose(fit.populations.T, events / totals)


@pytest.mark.parametrize("options", [{"by": ["x1"]}, {"by": ["x2"]}, {}, {"where": {"x1": 1}}])
def test_a_table_of_margins_counts_each_person_once(simulation, options):
    rows, space = trial_rows(), bs.OutcomeShift(arm=1, **options)
    table = published(rows, [[], ["x1"], ["x2"], ["x1", "x3"]])
    expected = Empirical(rows, group="trial").fit(simulation, space)
    for spelt in (table, table.map(lambda value: "Overall" if pd.isna(value) else value)):
        fit = Empirical(spelt, **SUBGROUPS).fit(simulation, space)
        pd.testing.assert_frame_equal(fit.table, expected.table)
        assert fit.dropped == 0


def test_gaps_in_a_table_of_margins_are_reported(simulation):
    table = published(trial_rows(), [["x1"], ["x2"]])
    prior = Empirical(table.query("x1 != 1 and not (trial == 4 and x1 == 0)"), **SUBGROUPS)
    fit = prior.fit(simulation, bs.OutcomeShift(arm=1, by=["x1"]))
    assert fit.table.loc["x1=1", ["alpha", "beta"]].tolist() == [1, 1]
    assert fit.notes[1:] == (
        "Populations with no evidence for this space: '4'.",
        "Strata without evidence (1 of 2) get a uniform prior: 'x1=1'.",
    )
    with pytest.raises(ValueError, match="'x1', 'x2' together"):
        prior.fit(simulation, bs.OutcomeShift(arm=1, by=["x1", "x2"]))
    with pytest.raises(ValueError, match="of arm 1"):
        prior.fit(simulation, bs.OutcomeShift(arm=0, by=["x1"]))


def test_a_stratum_without_events_keeps_a_small_rate(simulation):
    table = published(trial_rows(), [["x1"]]).assign(events=lambda d: d["events"] * d["x1"])
    fit = Empirical(table, **SUBGROUPS).fit(simulation, bs.OutcomeShift(arm=1, by=["x1"]))
    assert 0 < fit.mean["x1=0"] < 1 / fit.table.loc["x1=0", "people"]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"group": None}, "Give group="),
        ({}, {"group": "x"}, "overlaps"),
        ({"site": lambda d: d["x"] + 10}, {}, "overlaps"),
        ({"site": lambda d: d["site"] % 2}, {}, "fewer than three"),
        ({"x": lambda d: d["x"] + 1}, {}, "labels of 'x' do not match"),
        ({"n": 0.5}, {}, "must count people"),
        ({"n": -1}, {}, "negative"),
        ({"n": np.nan}, {}, "Missing values"),
        ({}, {"weights": "n"}, "only one"),
        ({}, {"events": "n"}, "both events= and totals="),
        ({"e": 1000}, {"counts": None, "events": "e", "totals": "n"}, "from 0 to the row's total"),
        ({}, {"concentration": 0}, "above 0"),
        ({}, {"recode": {"z": {}}}, "No column named 'z'"),
    ],
)
def test_bad_evidence_is_refused(study, change, options, message):
    with pytest.raises(ValueError, match=message):
        alpha(study, site_counts().assign(**change), **{"counts": "n"} | options)


@pytest.mark.parametrize(
    ("evidence", "space", "message"),
    [
        (lambda d: d, bs.Confounding(), "does not fit this space"),
        (lambda d: d.drop(columns="x1"), bs.CovariateShift(by=["x1"]), "lacks the study's 'x1'"),
        (lambda d: d.drop(columns="treatment"), bs.OutcomeShift(arm=1), "arm is unknown"),
        (lambda d: d.assign(outcome=d["x1"] + d["x2"]), bs.OutcomeShift(arm=1), "must be 0 or 1"),
    ],
)
def test_spaces_that_the_evidence_cannot_serve_are_refused(simulation, evidence, space, message):
    with pytest.raises(ValueError, match=message):
        Empirical(evidence(trial_rows()), group="trial").fit(simulation, space)


def test_replicates_share_a_fit_and_other_strata_do_not(nhefs, monkeypatch):
    calls, tally = [], empirical.prior.tally
    monkeypatch.setattr(empirical.prior, "tally", lambda *args: calls.append(1) or tally(*args))
    rows = bs.datasets.nhefs()
    prior, space = Empirical(rows, group="education"), bs.CovariateShift(by=["age"])
    recut = bs.Study.from_data(
        rows, treatment="qsmk", outcome="death", covariates=["age"], bins={"age": [30, 40]}
    )
    replicate = one_replicate(Replicates(nhefs, ["age"], 1, 1).of(nhefs.cells.margin(["age"])), 0)
    problems = space.bind(nhefs), space.bind(nhefs, cells=replicate), space.bind(recut)
    laws = [prior.law(problem.blocks[0]) for problem in problems]
    assert len(calls) == 2
    assert laws[0] is laws[1]
    assert laws[2].alpha[0] < laws[0].alpha[0]


def test_a_fit_is_frozen_pickles_and_shows_labels_as_text(study):
    table = site_counts().assign(site=lambda d: "<b>" + d["site"].astype(str))
    prior = Empirical(table, group="site", counts="n")
    fit = prior.fit(study, BY_X)
    assert repr(prior) == "Empirical(group='site')"
    assert repr(pickle.loads(pickle.dumps(fit))) == repr(fit)
    assert "&lt;b&gt;0" in fit._repr_html_()
    with pytest.raises(FrozenInstanceError):
        fit.concentration = 1


def test_no_pymc_is_imported():
    script = """
import sys, bayes_sens as bs
study = bs.Study.from_estimates(bs.datasets.simulation_table(), covariates=["x1", "x2"])
bs.bsv(study, bs.CovariateShift(by=["x2"]), bs.priors.Empirical(bs.datasets.simulation(), concentration=9))
sys.exit("pymc" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_bootstrapped_scan_fits_each_subset(nhefs):
    prior = Empirical(bs.datasets.nhefs(), group="education")
    spaces = bs.CovariateShift.subsets(["age", "exercise"])
    options = {"delta": 0.16, "draws": 200, "progressbar": False}
    table = bs.scan(nhefs, spaces, {"evidence": prior}, bootstrap=20, **options)
    for space, log_p in zip(spaces, table["log_p_reversal"], strict=True):
        fitted = bs.priors.Dirichlet(alpha=prior.fit(nhefs, space).table["alpha"])
        assert log_p == pytest.approx(bs.bsv(nhefs, space, fitted, delta=0.16).log_p_reversal)
