import numpy as np
import pytest
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import (
    RandomForestClassifier,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDRegressor
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from tests.study.tables import confounded, fit, near

DATA = confounded(4, 400).assign(w=lambda d: np.exp(np.sin(d.index)), g=lambda d: d.g.map({0: "a", 1: "b"}))
LINEAR, LOGISTIC = LinearRegression(), LogisticRegression()
SCALED = make_pipeline(StandardScaler(), LINEAR)
BY_NAME = make_column_transformer((StandardScaler(), ["x"]), (OneHotEncoder(), ["g"]))
LEAST_SQUARES = {
    "pipeline": SCALED,
    "named columns": make_pipeline(BY_NAME, LINEAR),
    "voting": VotingRegressor([("a", LINEAR), ("b", LINEAR)]),
    "voting of pipelines": VotingRegressor([("a", SCALED), ("b", LINEAR)]),
    "transformed target": TransformedTargetRegressor(LINEAR, transformer=StandardScaler()),
    "transformed pipeline": TransformedTargetRegressor(SCALED, transformer=StandardScaler()),
    "search": GridSearchCV(SCALED, {"standardscaler__with_mean": [True]}, cv=2),
}


@pytest.mark.parametrize(("weights", "routing"), [(None, False), ("w", False), ("w", True)])
@pytest.mark.parametrize("name", LEAST_SQUARES)
def test_least_squares_in_any_wrapping_is_least_squares(name, weights, routing):
    with config_context(enable_metadata_routing=routing):
        wrapped, plain = (
            fit(DATA, outcome_model=model, weights=weights, folds=2)
            for model in (LEAST_SQUARES[name], LINEAR)
        )
    np.testing.assert_allclose(wrapped.predictions, plain.predictions)
    assert wrapped.estimator == "aipw"


def test_each_fold_is_predicted_from_the_weighted_others():
    study = fit(DATA, ["x"], outcome_model=SCALED, weights="w", folds=2)
    first = study.rows.fitted.supplied.folds == 0
    others = DATA[~first & (DATA.t == 1)]
    line = np.polyfit(others.x, others.y, 1, w=np.sqrt(others.w))
    np.testing.assert_allclose(study.predictions.mu1[first], np.polyval(line, DATA.x[first]))


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "learners",
    [
        {"outcome_model": StackingRegressor([("a", SCALED), ("b", LINEAR)], cv=KFold(2, shuffle=True))},
        {"outcome_model": make_pipeline(StandardScaler(), SGDRegressor())},
        {"propensity_model": StackingClassifier([("a", make_pipeline(BY_NAME, LOGISTIC))], cv=2)},
        {"propensity_model": VotingClassifier([("a", LOGISTIC), ("b", LOGISTIC)], voting="soft")},
        {"propensity_model": CalibratedClassifierCV(LinearSVC(), cv=2), "estimator": "hajek"},
    ],
)
def test_ensembles_find_the_effect_and_repeat_it_in_any_row_order(learners, weights):
    study, again = (fit(data, **learners, weights=weights, folds=2) for data in (DATA, DATA.sort_values("x")))
    assert near(study, 1.5)
    assert study.standard_error < 0.25
    assert again.estimate == pytest.approx(study.estimate)


def test_a_learner_never_sees_the_row_that_it_predicts():
    noise = DATA.assign(y=np.random.default_rng(0).integers(0, 2, len(DATA)))
    predicted = fit(noise, outcome_model=KNeighborsClassifier(1)).predictions
    own_arm = np.where(noise.t, predicted.mu1, predicted.mu0)
    assert abs((own_arm == noise.y).mean() - 0.5) < 4 * 0.5 / np.sqrt(len(DATA))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"propensity_model": LinearSVC()}, "LinearSVC has no predict_proba"),
        ({"propensity_model": VotingClassifier([("a", LOGISTIC)])}, "has no predict_proba"),
        ({"outcome_model": RandomForestClassifier()}, "Use a regressor"),
        ({"propensity_model": KNeighborsClassifier(), "weights": "w"}, "takes no sample_weight"),
        ({"propensity_model": LOGISTIC, "predictions": {"propensity": "w"}}, "that has no learner"),
    ],
)
def test_learners_that_cannot_work_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit(DATA, **options)
