import json

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

import bayes_sens as bs
from tests.cases import REFERENCE, X
from tests.study.tables import ROLES, confounded

PEERS = json.loads((REFERENCE / "study_peer_values.json").read_text())
ESTIMATORS = ["imputation", "ipw", "aipw"]


def naive_models(data):
    design, t = np.column_stack([np.ones(len(data)), data.x, data.g]), data.t.to_numpy()
    loss = minimize(
        lambda b: np.logaddexp(0, design @ b).sum() - t @ design @ b,
        np.zeros(3),
        jac=lambda b: (expit(design @ b) - t) @ design,
        tol=1e-9,
    )
    mu0, mu1 = (design @ np.linalg.lstsq(design[t == arm], data.y[t == arm])[0] for arm in (0, 1))
    return expit(design @ loss.x), mu0, mu1


def test_estimators_match_lu_and_dings_formulas():
    data, eps0, eps1 = confounded(1), 1.1, 0.9
    (e, mu0, mu1), t, y = naive_models(data), data.t, data.y
    imputation = np.mean(t * y + (1 - t) * mu1 / eps1 - t * mu0 * eps0 - (1 - t) * y)
    w1, w0 = e + (1 - e) / eps1, e * eps0 + 1 - e
    ipw = np.mean(w1 * t * y / e - w0 * (1 - t) * y / (1 - e))
    aipw = ipw - np.mean((t - e) * (mu1 / (e * eps1) + mu0 * eps0 / (1 - e)))
    odds = (1 - t) * e / (1 - e)
    unseen = [(t * mu0).sum(), (odds * y).sum(), (t * mu0 + odds * (y - mu0)).sum()]
    for estimator, ate, missing in zip(ESTIMATORS, (imputation, ipw, aipw), unseen, strict=True):
        assert bs.Study.from_data(data, **ROLES, estimator=estimator).tau(
            eps0=eps0, eps1=eps1
        ) == pytest.approx(ate)
        att = bs.Study.from_data(data, **ROLES, estimator=estimator, estimand="att")
        assert att.tau(eps0=eps0, eps1=eps1) == pytest.approx(((t * y).sum() - eps0 * missing) / t.sum())


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_with_cell_means_the_estimators_agree_in_every_shared_space(estimand):
    rows = bs.datasets.simulation(8000, random_seed=2)
    studies = [
        bs.Study.from_data(rows, treatment="t", outcome="y", covariates=X, estimator=name, estimand=estimand)
        for name in ("imputation", "aipw", "ipw")
    ]
    shift, confounding = bs.CovariateShift(by=["x1", "x4"]), bs.Confounding(by=["x1"])
    spaces = [shift, confounding, bs.Confounding(additive=True), bs.Joint([shift, confounding])]
    delta = studies[0].estimate - 0.1
    for space, sharing in [
        *((space, studies) for space in spaces),
        (bs.OutcomeShift(arm=0, by=["x2"]), studies[:2]),
    ]:
        values = [bs.worst_case(study, space, delta=delta).value for study in sharing]
        assert 0 < values[0] < 1
        np.testing.assert_allclose(values, values[0], rtol=1e-8)
    np.testing.assert_allclose([study.standard_error for study in studies], studies[0].standard_error)


@pytest.fixture(scope="module")
def smokers():
    data = bs.datasets.nhefs().dropna(subset="gained_5kg")
    return data.assign(block=data.seqn // 500, psu=data.seqn % 3, w=1 + data.seqn % 4)


def agrees(data, expected, above, **options):
    """The peers' errors are plain sandwiches, which ours may exceed by a small-sample correction."""
    roles = {"treatment": "qsmk", "outcome": "gained_5kg", "covariates": ["sex", "age", "wt71", "exercise"]}
    for scale, key, link in (("difference", "rd", float), ("ratio", "log_rr", np.log)):
        study = bs.Study.from_data(data, **roles | options, terms="main", scale=scale)
        assert link(study.estimate) == pytest.approx(expected[key][0], abs=1e-8)
        assert 1 <= study.standard_error / expected[key][1] < 1 + above
    return study


@pytest.mark.parametrize("estimator", [*ESTIMATORS, "hajek"])
def test_differences_ratios_and_arms_match_delicatessen(smokers, estimator):
    expected = PEERS["delicatessen"][estimator]
    study = agrees(smokers, expected["independent"], 0.015, estimator=estimator)
    np.testing.assert_allclose(study.arms["mean"], [expected["independent"][f"risk{arm}"] for arm in (0, 1)])
    agrees(smokers, expected["clustered"], 0.04, estimator=estimator, cluster="block")


@pytest.mark.parametrize(
    ("name", "design", "above"),
    [
        ("strata_psu", {"cluster": "psu", "survey_strata": "education"}, 0.015),
        ("psu_only", {"cluster": "block"}, 0.03),
        ("weights_only", {}, 0.015),
    ],
)
def test_survey_designs_match_rs_survey(smokers, name, design, above):
    expected, weights = PEERS["survey"][name], {"weights": "w", "weight_type": "sampling"}
    study = agrees(smokers, expected, above, covariates=["exercise"], **weights, **design)
    assert study.uncertainty.df <= expected["df"]
    if name == "strata_psu":
        assert study.uncertainty.df == 10
        for estimator, values in PEERS["survey_regressions"].items():
            agrees(smokers, values, above, estimator=estimator, **weights, **design)


def test_hajek_is_a_difference_of_weighted_means_whatever_the_outcomes_origin():
    data = confounded(3)
    e, t = naive_models(data)[0], data.t == 1
    for estimand, weight in (("ate", np.where(t, 1 / e, 1 / (1 - e))), ("att", np.where(t, 1, e / (1 - e)))):
        options = ROLES | {"estimator": "hajek", "estimand": estimand, "terms": "main"}
        study, moved = (bs.Study.from_data(data.assign(y=data.y + shift), **options) for shift in (0, 1000))
        means = [np.average(data.y[arm], weights=weight[arm]) for arm in (~t, t)]
        np.testing.assert_allclose(study.arms["mean"], means)
        assert (moved.estimate, moved.standard_error) == pytest.approx(
            (study.estimate, study.standard_error), rel=1e-5
        )


def test_given_predictions_are_used_as_they_are():
    data = confounded(5)
    e, mu0, mu1 = naive_models(data)
    data = data.assign(e=e, m0=mu0, m1=mu1 + 2)
    given = {"propensity": "e", "mu0": "m0", "mu1": "m1"}
    imputed = bs.Study.from_data(data, **ROLES, predictions=given, estimator="imputation")
    assert imputed.estimate == pytest.approx(np.mean(mu1 + 2 - mu0))
    study = bs.Study.from_data(data, **ROLES, predictions=given)
    score = mu1 + 2 - mu0 + np.where(data.t, (data.y - mu1 - 2) / e, (mu0 - data.y) / (1 - e))
    assert study.estimator == "aipw"
    assert (study.estimate, study.standard_error) == pytest.approx(
        (score.mean(), score.std(ddof=1) / np.sqrt(len(data))), rel=1e-3
    )
    np.testing.assert_array_equal(study.predictions, data[["e", "m0", "m1"]])
    overlap, weights = study.overlap(), 1 / e[data.t == 1]
    assert overlap.loc["treated", "effective_n"] == pytest.approx(weights.sum() ** 2 / (weights @ weights))
    assert overlap.loc["control", "max"] == e[data.t == 0].max()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": "ipw", "predictions": {"propensity": "g"}}, "propensity of 0 or 1"),
        ({"predictions": {"propensity": "x"}}, "must hold probabilities"),
        ({"estimator": "aipw", "covariates": ["x", "lone"]}, "'lone=True' holds one arm only"),
        ({"estimator": "ipw", "covariates": ["tell"]}, "do not overlap.*'tell'"),
    ],
)
def test_models_that_cannot_work_are_refused(options, message):
    data = confounded(6, 300).assign(
        lone=lambda d: (d.index < 20) & (d.t == 1), tell=lambda d: d.t + d.x / 50
    )
    with pytest.raises(ValueError, match=message):
        bs.Study.from_data(data, **ROLES | options)
