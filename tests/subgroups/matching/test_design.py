import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit

from bayes_sens.subgroups import match, rosenbaum_test
from benchmarks.designs.matched import faint_curve, faint_interaction
from tests.subgroups.matching.cases import COLUMNS, links, units

every_method = pytest.mark.parametrize("method", ["greedy", "optimal", "full"])


def deviate(matched):
    return rosenbaum_test(matched.data, treatment="z", outcome="y", matched_set="set").deviate


@pytest.mark.parametrize("method", ["greedy", "optimal"])
@pytest.mark.parametrize(("ratio", "intercept"), [(1, -0.5), (3, -1), (1, 0.7)])
def test_matching_makes_no_effect(method, ratio, intercept):
    data = units(20_000, intercept=intercept)
    matched = match(data.assign(y=data.y + 4 * data.a), **COLUMNS, method=method, ratio=ratio)
    assert abs(deviate(matched)) < 3.5


def test_a_caliper_that_reaches_the_next_cell_makes_no_effect():
    rng = np.random.default_rng(1)
    cell = rng.integers(0, 3, 18_000)
    z = rng.random(len(cell)) < np.array([0.465, 0.535, 0.01])[cell]
    data = pd.DataFrame({"cell": cell, "z": z, "y": 5 * (cell == 1) + rng.normal(size=len(z))})
    matched, plain = (match(data, treatment="z", covariates=["cell"], caliper=c) for c in ("auto", 0.2))
    assert abs(deviate(matched)) < 3.5 < deviate(plain)
    assert matched.data.groupby("set").cell.nunique().max() == 1
    assert (matched.unmatched.reason == "dropped to balance the score").sum() == len(plain.data) - len(
        matched.data
    )
    assert "mistake for an effect" in str(plain).replace("\n", " ")


@pytest.mark.parametrize("caliper", ["auto", 0.2])
@pytest.mark.parametrize("arm", [False, True])
def test_a_level_with_one_arm_changes_no_match(caliper, arm):
    data = units(1000)
    more = pd.concat([data, units(500, 2).assign(site="closed", z=arm)], ignore_index=True)
    plain, matched = (
        match(d, treatment="z", covariates=["a", "site"], caliper=caliper) for d in (data, more)
    )
    assert links(matched) == links(plain)
    assert matched.separated
    assert not plain.separated


def test_covariates_that_decide_the_treatment_are_refused():
    data = units(200)
    with pytest.raises(ValueError, match="No level of 'ward'"):
        match(data.assign(ward=np.where(data.z, "a", "b")), treatment="z", covariates=["a", "ward"])
    with pytest.raises(ValueError, match="determines the treatment"):
        match(data.assign(z=data.a > 0), **COLUMNS)


def test_the_propensity_solves_the_logistic_score_equations():
    data = units(500)
    residual = data.z - match(data, **COLUMNS, terms="main").propensity
    assert residual @ data[["a", "b"]].assign(one=1).to_numpy() == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    ("shape", "term"),
    [(lambda d: d.a**2, "the square of a"), (lambda d: d.a * (d.site == "x"), "a by site")],
    ids=["curve", "interaction"],
)
def test_a_propensity_that_main_effects_miss_makes_no_effect(shape, term):
    data, rng = units(5000), np.random.default_rng(2)
    data = data.assign(z=rng.random(5000) < expit(shape(data) - 1.5), y=shape(data) + rng.normal(size=5000))
    matched, plain = (match(data, treatment="z", covariates=["a", "site"], terms=t) for t in ("auto", "main"))
    assert abs(deviate(matched)) < 3.5 < deviate(plain)
    assert term in matched.terms
    assert plain.terms == ()


@pytest.mark.parametrize("table", [faint_curve, faint_interaction])
def test_a_term_that_the_data_only_hint_at_makes_no_effect(table):
    rng, deviates = np.random.default_rng(1), []
    for _ in range(40):
        x, logit, mean = table(rng, 2000)
        data = x.assign(z=rng.random(2000) < expit(logit), y=rng.normal(mean))
        deviates.append(deviate(match(data, treatment="z", covariates=list(x))))
    assert np.mean(deviates) < 3 / np.sqrt(40)


def test_a_score_needs_no_covariates():
    data = units(300)
    assert links(match(data, treatment="z", score="a")) == links(match(data, **COLUMNS, score="a"))


def test_balance_is_what_pandas_gives_and_matching_removes_the_bias():
    data = units(3000)
    matched = match(data, **COLUMNS, ratio=3, exact="site")
    before = data.groupby("z").a
    after = matched.data.pivot_table("a", "set", "z").mean()
    spread = np.sqrt(before.var(ddof=0).mean())
    expected = [before.mean().diff().iloc[1] / spread, after.diff().iloc[1] / spread]
    assert matched.balance.loc["a", ["smd_before", "smd_after"]].tolist() == pytest.approx(expected)
    assert matched.balance.loc["site=x", "smd_after"] == 0
    test = rosenbaum_test(
        matched.data, treatment="z", outcome="y", matched_set="set", alternative="two-sided"
    )
    assert abs(test.deviate) < 4


def test_every_row_is_matched_once_or_has_a_reason():
    data = units(300).set_axis([f"u{i}" for i in range(300)])
    data.loc["u0", "a"] = np.nan
    data.loc["u1", ["site", "z"]] = "alone", True
    data.loc["u2", ["a", "z"]] = 30.0, True
    with pytest.raises(ValueError, match='missing="drop"'):
        match(data, **COLUMNS)
    before, matched = data.copy(), match(data, **COLUMNS, exact="site", missing="drop")
    assert sorted([*matched.data.index, *matched.unmatched.index]) == sorted(data.index)
    assert matched.unmatched.reason[:3].tolist() == [
        "missing values",
        "no control in its exact stratum",
        "no free control in reach",
    ]
    assert "missing values: 1." in repr(pickle.loads(pickle.dumps(matched))).replace("\n", " ")
    pd.testing.assert_frame_equal(data, before)
    pd.testing.assert_frame_equal(matched.data.drop(columns="set"), data.loc[matched.data.index])


@every_method
@pytest.mark.parametrize("distance", ["propensity", "mahalanobis"])
def test_ties_follow_the_seed_and_nothing_else(distance, method):
    data = units(1500, intercept=-2).sort_values("y", ignore_index=True)
    data["a"] = data.a.round()
    options = {"treatment": "z", "distance": distance, "method": method}
    other = data.assign(y=0, notes=[[]] * 1500).sample(frac=1, random_state=1).iloc[:, ::-1]
    first = match(data, covariates=["a", "site"], **options)
    assert links(first) == links(match(other, covariates=["site", "a"], **options))
    assert links(first) != links(match(data, covariates=["a", "site"], **options, random_seed=2))
    # The rows are sorted by outcome, so their labels must not decide who is chosen.
    controls = data[~data.z]
    chosen = (controls.y - controls.groupby(["a", "site"]).y.transform("mean"))[
        first.data.index[~first.data.z]
    ]
    assert abs(chosen.mean()) < 4 * chosen.std() / np.sqrt(len(chosen))


def test_unit_id_breaks_ties_where_the_index_is_lost():
    data = units(300).assign(person=[f"p{i}" for i in range(300)])
    tables = data, pl.from_pandas(data.sample(frac=1, random_state=1))
    first, again = (match(d, treatment="z", covariates=["site"], unit_id="person").data for d in tables)
    assert first.person.tolist() == again.person.tolist()


@every_method
def test_a_given_score_replaces_the_model(method):
    data = units(400)
    fitted = match(data, **COLUMNS, method=method)
    given = match(data.assign(own=3 * fitted.score), treatment="z", covariates=[], score="own", method=method)
    assert sorted(given.data.index[given.data.z]) == sorted(fitted.data.index[fitted.data.z])
    assert given.propensity.isna().all()
    assert fitted.propensity.to_numpy() == pytest.approx(expit(fitted.score))


def test_a_caliper_on_a_date_is_in_days():
    data = units(400)
    data["seen"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(400), "D")
    rows = match(data, **COLUMNS, calipers={"seen": 7}).data
    assert rows.groupby("set").seen.agg(np.ptp).max() == pd.Timedelta(days=7)


@pytest.mark.parametrize("method", ["greedy", "optimal"])
def test_under_atc_the_controls_seek(method):
    data = units(400, intercept=1).assign(own=lambda d: d.a)
    options = {"treatment": "z", "covariates": ["a"], "score": "own", "ratio": 3, "method": method}
    matched, mirrored = match(data, **options, estimand="atc"), match(data.assign(z=~data.z), **options)
    assert sorted(matched.data.index) == sorted(mirrored.data.index)
    assert (matched.weights[~matched.data.z] == 1).all()
    assert set(matched.unmatched.reason[matched.unmatched.treated]) == {"treated unit not needed"}


@pytest.mark.parametrize(("estimand", "who"), [("att", [True]), ("atc", [False]), ("ate", [True, False])])
def test_the_weights_of_a_full_match_stand_for_the_estimand(estimand, who):
    data = units(3000)
    matched = match(data, **COLUMNS, method="full", estimand=estimand, caliper=None)
    target = data.a[data.z.isin(who)]
    for _, arm in matched.data.groupby("z"):
        assert matched.weights[arm.index].sum() == pytest.approx(len(target))
        assert np.average(arm.a, weights=matched.weights[arm.index]) == pytest.approx(target.mean(), abs=0.02)


def test_variance_ratios_are_what_numpy_gives():
    data = units(500)
    matched = match(data, **COLUMNS, ratio=3, exact="site")
    after = [np.cov(arm.b, aweights=matched.weights[arm.index]) for _, arm in matched.data.groupby("z")]
    before = data.groupby("z").b.var()
    ratios = matched.balance[["variance_ratio_before", "variance_ratio_after"]]
    assert ratios.loc["b"].tolist() == pytest.approx([before[True] / before[False], after[1] / after[0]])
    assert ratios.loc["site=x"].isna().all()


@pytest.mark.parametrize("distance", ["propensity", "mahalanobis"])
def test_a_constant_covariate_matches_at_random(distance):
    data = units(60).assign(a=1.0)
    matched = match(data, treatment="z", covariates=["a"], distance=distance)
    assert len(matched.data) == 2 * data.z.sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ratio": 0}, "ratio must"),
        ({"caliper": -1}, "caliper must"),
        ({"covariates": []}, "is empty"),
        ({"covariates": ["a", "z"]}, "is the treatment"),
        ({"matched_set": "site"}, "already has a column 'site'"),
        ({"unit_id": "site"}, "appear twice"),
        ({"caliper": 1e-12}, "No treated unit has a control"),
        ({"method": "optimal", "ratio": 1000, "caliper": 1}, "limit is 50,000,000"),
        ({"ratio": 1.5}, "ratio must be a whole number"),
        ({"ratio": 5, "max_ratio": 4}, "at most 4"),
        ({"method": "full", "ratio": 2}, "max_ratio="),
        ({"estimand": "ate"}, 'method="full"'),
        ({"score": "site"}, "must hold numbers"),
        ({"calipers": {"b": 0}}, "caliper of 'b' must be above 0"),
        ({"calipers": {"agee": 1}}, "No column named 'agee'"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        match(units(1000), **(COLUMNS | options))
