import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayes_sens as bs
from tests.cases import NHEFS

QUICK = {"sizes": 1, "bootstrap": 0, "draws": 100, "progressbar": False}


def people(effect=lambda data: 0.15, size=3000):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"old": rng.integers(2, size=size), "coin": rng.integers(2, size=size)})
    data["t"] = rng.random(size) < expit(data["old"] - 0.5)
    return data.assign(y=rng.random(size) < 0.3 + 0.2 * data["old"] + data["t"] * effect(data))


def study_of(data, covariates=("old", "coin"), **options):
    return bs.Study.from_data(data, treatment="t", outcome="y", covariates=covariates, **options)


def prose(result):
    return " ".join(repr(result).split())


def test_each_row_is_adjust_under_its_calibrated_prior():
    study = bs.Study.from_data(bs.datasets.nhefs(), **NHEFS | {"missing": "model"})
    verdict = bs.analyze(study, delta=0.1).verdict["p_wrong"]
    spaces = [bs.Confounding(), bs.MeanShift(of=study.covariates), bs.MissingOutcomes()]
    expected = [bs.adjust(study, space, delta=0.1).p_wrong for space in (None, *spaces, bs.Joint(spaces))]
    np.testing.assert_allclose(verdict.dropna(), expected)
    assert list(verdict.index[[0, -1]]) == ["Sampling error", "All together"]


@pytest.mark.parametrize(("scale", "delta"), [("difference", 0.05), ("ratio", 1.1)])
def test_the_tipping_points_take_the_estimate_to_delta(scale, delta):
    study = study_of(people(), scale=scale)
    tipping = bs.analyze(study, delta=delta).verdict["tipping_point"]
    found = re.match(
        r"a confounder (\S+) times as strong as old; the treated had (\S+) times", tipping.iloc[1]
    )
    times, eps = map(float, found.groups())
    old = bs.covariate_benchmarks(study).loc["old"]
    assert (
        study.tau(eps0=eps + 0.005, eps1=eps + 0.005) < delta < study.tau(eps0=eps - 0.005, eps1=eps - 0.005)
    )
    weaker, stronger = (study.tau(eps0=old.eps0**k, eps1=old.eps1**k) for k in (times - 0.05, times + 0.05))
    assert stronger < delta < weaker
    treated, control = (
        float(risk) / 100 for risk in re.findall(r"([\d.]+)%", tipping["Wrong outcomes or model"])
    )
    mean0, mean1 = study.arms["mean"]
    for pair in ((mean0, treated), (control, mean1)):
        assert (pair[1] / pair[0] if scale == "ratio" else pair[1] - pair[0]) == pytest.approx(
            delta, abs=2e-3
        )


def test_a_modifier_is_named_only_if_it_is_real():
    real = bs.analyze(study_of(people(lambda data: 0.3 - 0.4 * data["old"]))).verdict["tipping_point"]
    assert re.match(r"the share of old=\d goes from .*the effect varies with old", real["Another population"])
    assert (
        "no covariate clearly"
        in bs.analyze(study_of(people())).verdict["tipping_point"]["Another population"]
    )
    assert "coin" not in " ".join(bs.analyze(study_of(people(), ["coin"])).verdict["tipping_point"])


def test_with_no_covariate_it_gives_the_tipping_point_alone():
    analysis = bs.analyze(study_of(people(), []))
    assert np.isnan(analysis.verdict["p_wrong"]["Hidden confounding"])
    assert re.search("E-value .*no covariate", analysis.verdict["tipping_point"]["Hidden confounding"])
    assert "there is no hidden confounding" in prose(analysis)


def test_dropped_outcomes_get_a_row_too(nhefs):
    modelled = bs.Study.from_data(bs.datasets.nhefs(), **NHEFS | {"missing": "model"})
    row = bs.analyze(nhefs, delta=0.1).verdict.loc["Missing outcomes"]
    assert row["p_wrong"] == pytest.approx(bs.adjust(modelled, bs.MissingOutcomes(), delta=0.1).p_wrong)


def test_evidence_replaces_the_prior_on_the_population():
    study = study_of(people(lambda data: 0.3 - 0.4 * data["old"]))
    evidence = bs.priors.Empirical(pd.DataFrame({"old": [1] * 8 + [0] * 2}), concentration=50)
    expected = bs.adjust(study, bs.CovariateShift(by=["old"]), evidence).p_wrong
    assert expected > 0.5
    assert bs.analyze(study, evidence=evidence).verdict["p_wrong"]["Another population"] == pytest.approx(
        expected
    )


def test_studies_without_sampling_error_get_tipping_points(simulation):
    one_each = study_of(people().assign(site=lambda data: data["t"]), cluster="site")
    for study in (simulation, one_each):
        analysis = bs.analyze(study)
        assert np.isnan(analysis.p_wrong)
        assert "E-value" in analysis.verdict["tipping_point"]["Hidden confounding"]


def test_the_text_is_short_whatever_the_names():
    names = [f"a covariate with quite a long name, number {number}" for number in range(40)]
    data = people().join(pd.DataFrame(np.random.default_rng(0).integers(0, 30, (3000, 40)), columns=names))
    data["y"] = data["y"].mask(data.index < 50).astype(float) - data[names[0]]
    assert len(repr(bs.analyze(study_of(data, ["old", *names], missing="model"))).splitlines()) <= 45


def test_the_figures_draw_the_verdicts_numbers():
    study = study_of(people())
    analysis = bs.analyze(study, delta=0.05)
    drawn = bs.plots.data(bs.plots.sources(analysis.adjusted))
    np.testing.assert_allclose(drawn.loc["Sampling error", ["low", "high"]], study.interval())
    curve = bs.plots.data(bs.plots.strength(study, delta=0.05))
    np.testing.assert_allclose(curve.iloc[0], analysis.verdict["p_wrong"]["Sampling error"], rtol=1e-6)
    old = people().groupby("t")["old"]
    balance = bs.plots.data(bs.plots.overlap(study)).loc["old=1"]
    assert balance["before"] == pytest.approx(old.mean().diff().iloc[1] / np.sqrt(old.var(ddof=0).mean()))
    assert balance["after"] == pytest.approx(0, abs=1e-9)
    plt.close("all")


def test_no_tipping_point_needs_an_impossible_outcome():
    data = people()
    tipping = bs.analyze(study_of(data), delta=0.95).verdict["tipping_point"]
    assert tipping["Hidden confounding"].startswith("no bias")
    tipping = bs.analyze(study_of(data.assign(y=100.0 * data["y"] + data["coin"])), delta=-60).verdict[
        "tipping_point"
    ]
    assert re.fullmatch(r"mean y is really \d+ without treatment", tipping["Wrong outcomes or model"])


def test_the_missing_outcomes_that_tip_lie_in_the_observed_range():
    data = people().assign(y=lambda data: np.random.default_rng(2).exponential(1 + 2 * data["t"]))
    data["y"] = data["y"].mask(data.index % 4 == 0)
    row = bs.analyze(study_of(data, [], missing="model")).verdict["tipping_point"]["Missing outcomes"]
    treated, control = map(float, re.findall(r"(\S+) with(?:out)? treatment", row))
    assert treated == pytest.approx(data["y"].min(), rel=0.01)
    filled = data["y"].fillna(data["t"].map({True: treated, False: control})).groupby(data["t"]).mean()
    assert filled[True] == pytest.approx(filled[False], abs=0.005)


def test_keeping_the_dropped_rows_may_itself_reverse_the_decision():
    data = people(lambda data: 0.2 - 0.5 * data["old"])
    data["y"] = data["y"].astype(float).mask((data["old"] == 1) & (data.index % 4 > 0))
    analysis = bs.analyze(study_of(data, missing="drop"), **QUICK)
    assert re.match("nothing more; .* estimate is -", analysis.verdict["tipping_point"]["Missing outcomes"])
    assert "largest source of doubt is the missing outcomes" in prose(analysis)
    assert "we kept the rows" in analysis.methods
    assert ",," not in analysis.methods
    assert "space(s)" not in repr(analysis.details)


def test_a_prior_that_leans_is_blamed_however_tight_it_is():
    study = study_of(people(lambda data: 0.3 - 0.4 * data["old"]))
    evidence = bs.priors.Empirical(pd.DataFrame({"old": [1] * 9 + [0]}), concentration=5000)
    text = prose(bs.analyze(study, evidence=evidence))
    assert re.search("more likely wrong than right.*largest source of doubt is the population", text)


def test_a_constant_covariate_is_no_yardstick():
    analysis = bs.analyze(study_of(people().assign(one=1), ["one"]))
    assert np.isnan(analysis.verdict["p_wrong"]["Hidden confounding"])
    assert "there is no hidden confounding" in prose(analysis)


def test_the_opening_says_whom_it_is_of_and_if_it_is_crude():
    assert "With no adjustment" in prose(bs.analyze(study_of(people(), [])))
    moved = study_of(people()).transported({"old=0": 1, "old=1": 3}, by=["old"])
    assert "the risk of y in the target population is" in prose(bs.analyze(moved))


def test_a_delta_in_points_is_refused():
    with pytest.raises(ValueError, match=r"Write 10 percentage points as 0\.1"):
        bs.analyze(study_of(people()), delta=10)


def test_the_treated_level_is_named():
    analysis = bs.analyze(
        study_of(people().assign(t=lambda d: d["t"].map({True: "A", False: "B"})), treated="B"), **QUICK
    )
    assert repr(analysis).startswith("The effect of t = B on y")
    assert "The treated are those with t = B." in analysis.methods


def test_a_posterior_vouches_for_no_chance_below_one_of_its_draws():
    data, risk = people(size=400), np.random.default_rng(0).normal(0.3, 0.01, (2, 200, 1)) * np.ones(400)
    columns = {"treatment": "t", "outcome": "y", "covariates": []}
    text = prose(bs.analyze(bs.Study.from_posterior(data, **columns, mu0=risk[0], mu1=risk[1] + 0.3)))
    assert "< 0.01 " in text
    assert "under 1%" in text
