import numpy as np
import pytest
from scipy.optimize import root
from scipy.special import expit
from sklearn.linear_model import LinearRegression

from bayes_sens.core.regression import Regressor, fit_regression


def table(size):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(size, 3))
    return x, rng.random(size) < expit(x @ [1.5, -1, 0.2] - 1), rng.uniform(0.5, 2, size)


def by_scipy(x, y, weight):
    design = np.column_stack([np.ones(len(x)), x])
    found = root(lambda b: (weight * (y - expit(design @ b))) @ design, np.zeros(design.shape[1]), tol=1e-12)
    return expit(design @ found.x)


@pytest.mark.parametrize("size", [200, 120_000])
def test_fits_match_other_solvers_whatever_the_scales_and_redundant_columns(size):
    x, y, weight = table(size)
    awkward = np.column_stack([x * [1e-6, 1, 1e6] + [0, 2e4, 0], x[:, 0] + x[:, 1], np.full(size, 7.0)])
    logistic, linear = (fit_regression(awkward, y, weight, logistic=kind) for kind in (True, False))
    np.testing.assert_allclose(logistic.predict(awkward), by_scipy(x, y, weight), atol=1e-8)
    np.testing.assert_allclose(
        linear.predict(awkward), LinearRegression().fit(x, y, weight).predict(x), atol=1e-8
    )
    assert not logistic.separated


def test_a_fit_on_some_columns_may_start_from_a_very_different_one():
    x, y, weight = table(500)
    regressor = Regressor(x, y, weight)
    logits = regressor.fit(True).linear_predictor(x)
    curvature = regressor.curvature(expit(logits) * expit(-logits))
    fewer = regressor.fit(True, columns=np.array([False, True, True]), start=logits, curvature=curvature)
    np.testing.assert_allclose(fewer.predict(x), by_scipy(x[:, 1:], y, weight), atol=1e-8)


def test_separated_data_get_a_finite_fit_that_says_so():
    x = table(200)[0]
    fit = fit_regression(x, x[:, 0] > 0, logistic=True)
    assert fit.separated
    np.testing.assert_array_equal(fit.predict(x) > 0.5, x[:, 0] > 0)
