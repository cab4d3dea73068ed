from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import bayes_sens as bs
from tests.cases import X

ESTIMATORS = ["imputation", "ipw", "aipw"]
ROLES = {"treatment": "t", "outcome": "y", "covariates": ["x", "g"]}


def confounded(seed, size=1500):
    """The true ATE is 1.5."""
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=size), rng.integers(0, 2, size)
    t = rng.random(size) < expit(0.7 * x - g)
    return pd.DataFrame({"x": x, "g": g, "t": 1 * t, "y": 10 + x + t * (1 + g) + rng.normal(size=size)})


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


@pytest.mark.parametrize("estimand", ["ate", "att"])
@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("binary", [False, True])
def test_standard_error_matches_finite_differences_of_the_whole_fit(estimator, estimand, binary):
    data = confounded(2, 60).assign(site=np.arange(60) % 12, w=np.linspace(0.5, 1.5, 60))
    data["y"] = data.y % 1 > 0.5 if binary else data.y

    def fit(table):
        return bs.Study.from_data(
            table, **ROLES, estimator=estimator, estimand=estimand, weights="w", cluster="site"
        )

    study, step = fit(data), 1e-4
    nudged = [fit(data.assign(w=data.w * (1 + step * (data.site == site)))).estimate for site in range(12)]
    influence = (np.array(nudged) - study.estimate) / step
    assert study.standard_error == pytest.approx(np.sqrt(influence @ influence * 12 / 11), rel=1e-3)


def test_standard_error_of_two_means_is_the_textbook_one():
    data = confounded(3)
    study = bs.Study.from_data(data, treatment="t", outcome="y", covariates=[])
    arms = data.groupby("t").y
    assert study.standard_error == pytest.approx(
        np.sqrt((arms.var(ddof=0) / arms.size()).sum() * 1500 / 1499)
    )


def test_learners_are_cross_fitted_and_ignore_row_order():
    data = confounded(4)
    learners = {
        "outcome_model": LinearRegression(),
        "propensity_model": make_pipeline(StandardScaler(), LogisticRegression()),
    }
    study = bs.Study.from_data(data, **ROLES, estimator="aipw", **learners)
    assert abs(study.estimate - 1.5) < 4 * study.standard_error
    assert bs.Study.from_data(data[::-1], **ROLES, estimator="aipw", **learners).estimate == pytest.approx(
        study.estimate
    )
    with ThreadPoolExecutor(1) as executor:
        row = bs.scan(study, [bs.Confounding()], bootstrap=10, executor=executor).iloc[0]
    assert 0 < row.worst_case_low < row.worst_case_high

    noise = data.assign(y=np.random.default_rng(0).integers(0, 2, len(data)))
    memoriser = bs.Study.from_data(noise, **ROLES, outcome_model=KNeighborsClassifier(1))
    own_arm = np.where(noise.t, memoriser._fit.predictions.mu1, memoriser._fit.predictions.mu0)
    assert abs((own_arm == noise.y).mean() - 0.5) < 4 * 0.5 / np.sqrt(len(data))


def test_given_predictions_are_used_as_they_are():
    data = confounded(5)
    e, mu0, mu1 = naive_models(data)
    data = data.assign(e=e, m0=mu0, m1=mu1 + 2)
    study = bs.Study.from_data(data, **ROLES, predictions={"propensity": "e", "mu0": "m0", "mu1": "m1"})
    assert study.estimate == pytest.approx(np.mean(mu1 + 2 - mu0))
    overlap, weights = study.overlap(), 1 / e[data.t == 1]
    assert overlap.loc["treated", "effective_n"] == pytest.approx(weights.sum() ** 2 / (weights @ weights))
    assert overlap.loc["control", "max"] == e[data.t == 0].max()
    with pytest.raises(ValueError, match="cannot refit predictions"):
        bs.scan(study, [bs.Confounding()], bootstrap=20)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"propensity_model": LinearSVC()}, "LinearSVC has no predict_proba"),
        ({"outcome_model": RandomForestClassifier()}, "Use a regressor"),
        ({"estimator": "ipw", "predictions": {"propensity": "g"}}, "propensity of 0 or 1"),
        ({"predictions": {"propensity": "x"}}, "must hold probabilities"),
        ({"estimator": "aipw", "covariates": ["x", "lone"]}, "'lone=True' holds one arm only"),
        ({"estimator": "ipw", "covariates": ["tell"]}, "separate the arms"),
    ],
)
def test_models_that_cannot_work_are_refused(options, message):
    data = confounded(6, 300).assign(
        lone=lambda d: (d.index < 20) & (d.t == 1), tell=lambda d: d.t + d.x / 50
    )
    with pytest.raises(ValueError, match=message):
        bs.Study.from_data(data, **ROLES | options)
