import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import bayes_sens as bs
from tests.cases import table_study
from tests.peer_cases import KINDS, VALUES, fitted, nhefs, of_kind, people


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_it_matches_the_peers(estimand):
    study, expected = nhefs(estimator="aipw", estimand=estimand), VALUES["partial_r2"][estimand]
    for case in expected["settings"]:
        bounds = bs.r2_bounds(study, case["cf_y"], case["cf_d"], case["rho"], level=case["level"])
        value = bs.robustness_value(study, case["null"], case["rho"], level=case["level"])
        found = [bounds.lower, bounds.upper, bounds.low, bounds.high, value.estimate, value.limit]
        names = ["lower", "upper", "ci_lower", "ci_upper", "rv", "rva"]
        assert found == pytest.approx([case[name] for name in names], rel=1e-8)
    table = bs.r2_benchmarks(study)
    for name, row in expected["benchmarks"].items():
        assert table.loc[name, "cf_y":"bias"].tolist() == pytest.approx(list(row.values()), rel=1e-7)
        assert table.loc[name, "lower"] == pytest.approx(bs.r2_bounds(study, row["cf_y"], row["cf_d"]).lower)


@pytest.mark.parametrize("outcome", ["y", "patchy"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_study_reaches_delta_at_its_value(kind, outcome):
    study = of_kind(kind, outcome, missing="model")
    none = bs.r2_bounds(study, 0, 0)
    assert (none.lower, none.upper) == pytest.approx((study.estimate,) * 2)
    if kind != "posterior" and (study.estimator != "aipw" or kind == "clusters"):
        assert (none.low, none.high) == pytest.approx(study.interval(0.9))
    for delta, near, nearer in (
        (study.contrast.null, "lower", "low"),
        (1.8 * study.estimate, "upper", "high"),
    ):
        value = bs.robustness_value(study, delta)
        assert 0 < value.limit < value.estimate < 1
        assert getattr(bs.r2_bounds(study, value.estimate, value.estimate), near) == pytest.approx(delta)
        assert getattr(bs.r2_bounds(study, value.limit, value.limit), nearer) == pytest.approx(
            delta, abs=1e-9
        )


@pytest.mark.parametrize("scale", ["difference", "ratio"])
@pytest.mark.parametrize("estimand", ["ate", "att"])
@pytest.mark.parametrize("target", [None, [0.2, 0.8]])
def test_a_known_confounder_attains_the_bound(estimand, scale, target):
    """In a population of cells x by u, a confounder's own cf_y, cf_d and rho give exactly its bias."""
    share, e = np.array([[0.3, 0.3], [0.1, 0.3]]), np.array([[0.2, 0.5], [0.4, 0.7]])
    risk = np.array([[[0.1, 0.3], [0.2, 0.5]], [[0.3, 0.6], [0.3, 0.7]]])  # arm, x, u
    mass = share * np.array([1 - e, e])
    short = (mass * risk).sum(axis=2) / mass.sum(axis=2)
    study = table_study(share.sum(1), *short, mass[1].sum(1) / share.sum(1), estimand=estimand, scale=scale)
    people = share if estimand == "ate" else mass[1]
    people = people / people.sum()
    if target:
        study = study.transported({"x=0": target[0], "x=1": target[1]}, by=["x"])
        people = people * (target / people.sum(1))[:, None]
    truth = study.contrast(*(people * risk).sum(axis=(1, 2)))
    signs = study.contrast.weights(truth)[:, None, None]
    weight = signs * people / mass
    in_weight = weight - signs * (people.sum(1) / mass.sum(2))[..., None]
    in_risk = risk - short[..., None]
    cf_y = (mass * in_risk**2).sum() / (mass.sum(2) * short * (1 - short)).sum()
    cf_d = (mass * in_weight**2).sum() / (mass * weight**2).sum()
    rho = (mass * in_risk * in_weight).sum() / np.sqrt(
        (mass * in_risk**2).sum() * (mass * in_weight**2).sum()
    )
    bounds = bs.r2_bounds(study, cf_y, cf_d, rho)
    assert bounds.lower == pytest.approx(truth)
    assert np.isnan([bounds.low, bs.robustness_value(study).limit]).all()


@pytest.mark.parametrize("options", [{"scale": "ratio"}, {"estimand": "att"}])
def test_the_errors_of_a_bound_match_the_jackknife(options):
    data, given = people(), {"propensity": "e", "mu0": "m0", "mu1": "m1"}
    study = fitted(data, predictions=given, **options)
    link, bounds, step = study.contrast.link, bs.r2_bounds(study, 0.2, 0.2), 1e-6
    sites = [data.assign(w=1 + step * (data.site == site)) for site in range(40)]
    moved = [
        bs.r2_bounds(fitted(each, predictions=given, weights="w", **options), 0.2, 0.2) for each in sites
    ]
    clustered = bs.r2_bounds(by_site := fitted(data, predictions=given, cluster="site", **options), 0.2, 0.2)
    for end, limit in (("lower", "low"), ("upper", "high")):
        error = (
            np.linalg.norm([link(getattr(each, end)) - link(getattr(bounds, end)) for each in moved]) / step
        )
        reach = abs(link(getattr(clustered, limit)) - link(getattr(clustered, end)))
        assert 1 <= reach / by_site.uncertainty.quantile(0.95) / error < 1.04  # the small-sample corrections


def test_counts_are_people_and_units_do_not_matter():
    data = people().round({"x": 1})
    counted = fitted(data, "amount", weights="w", weight_type="counts", estimator="aipw")
    listed = fitted(
        data.loc[data.index.repeat(data.w)].eval("amount = 1e6 * amount - 3"), "amount", estimator="aipw"
    )
    for measure in (bs.robustness_value, bs.lambda_value):
        one, other = measure(counted), pickle.loads(pickle.dumps(measure(listed)))
        assert (one.estimate, one.limit) == pytest.approx((other.estimate, other.limit), rel=1e-5)


def test_a_few_people_in_a_level_with_one_arm_hardly_matter():
    data = people()
    data.loc[data.index[~data.t][:3], "g"] = 9
    value = bs.robustness_value(fitted(data))
    assert value.estimate == pytest.approx(bs.robustness_value(fitted()).estimate, rel=0.03)
    assert "like nobody in the treated arm" in " ".join(value.notes)


def test_one_huge_weight_does_not_make_a_study_look_robust():
    data = people()
    plain = bs.robustness_value(fitted(data, predictions={"propensity": "e"}, estimator="imputation"))
    data.loc[data.t.idxmax(), "e"] = 0.0135  # which takes the debiased mean square of the weights to about 0
    value = bs.robustness_value(fitted(data, predictions={"propensity": "e"}, estimator="imputation"))
    assert value.estimate < plain.estimate
    assert "far larger weights" in " ".join(value.notes)


def test_benchmarks_take_groups_factors_and_given_predictions():
    data = pd.get_dummies(people(), columns=["g"], drop_first=True)
    table = bs.r2_benchmarks(fitted(data, covariates=["x", "g_1", "g_2"]), covariates=["g_1", ["x", "g"]])
    given = bs.r2_benchmarks(fitted(predictions={"mu0": "m0", "mu1": "m1"}))
    assert list(table.index) == ["g", "x + g"]
    assert table.loc["g", "cf_y":"cf_d"].tolist() == pytest.approx(given.loc["g", "cf_y":"cf_d"].tolist())
    assert table.loc["x + g", "cf_y"] > given["cf_y"].max()


@pytest.mark.parametrize("options", [{}, {"scale": "ratio"}, {"covariates": ()}])
def test_the_contour_draws_the_bounds(options):
    study = nhefs(**options)
    table = bs.plots.data(bs.plots.r2_contour(study, ax=Figure().subplots()))
    assert set(table["covariate"].dropna()) == set(study.covariates)
    assert table["bound"].min() < study.contrast.null
    row = table.iloc[1000]
    assert row["bound"] == pytest.approx(bs.r2_bounds(study, row["cf_y"], row["cf_d"]).lower)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda study: bs.r2_bounds(study, 3, 3), "Write 3% as 0.03"),
        (lambda study: bs.r2_bounds(study, 0.1, 1), "below 1"),
        (lambda study: bs.robustness_value(study, rho=0), "correlation"),
        (lambda study: bs.robustness_value(study, level=0.05), "one-sided"),
        (lambda study: bs.r2_benchmarks(study, covariates=["height"]), "No covariate named"),
        (lambda _: bs.robustness_value(table_study([1, 1], [3, 4], [5, 7])), "sd0 and sd1"),
    ],
)
def test_bad_input_names_the_way_out(call, message):
    with pytest.raises(ValueError, match=message):
        call(nhefs())
