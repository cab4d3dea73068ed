import numpy as np
import pandas as pd
import pytest

from bayes_sens.subgroups import discover, rosenbaum_test

COLUMNS = {"treatment": "z", "outcome": "y", "matched_set": "set"}


def leaning_pairs(outcome, n=3000):
    """Pairs in which the treated unit is higher in x where x is high, as a match in order of propensity leaves them."""
    rng, z = np.random.default_rng(1), np.tile([1, 0], n)
    x = np.repeat(rng.normal(size=n), 2)
    x += rng.normal(0.3 * z * (x > 0.5), 0.1)
    y = outcome(x) + rng.normal(size=2 * n)
    return pd.DataFrame({"set": np.repeat(np.arange(n), 2), "z": z, "x": x, "y": y, "g": 1})


@pytest.mark.parametrize("outcome", [lambda x: 3 * x, lambda x: 2 * x**2], ids=["line", "curve"])
def test_covariates_remove_the_bias_that_a_match_left(outcome):
    data = leaning_pairs(outcome)
    assert rosenbaum_test(data, **COLUMNS).deviate > 4
    adjusted = rosenbaum_test(data, **COLUMNS, covariates="x")
    assert adjusted.adjusted
    assert abs(adjusted.deviate) < 3
    assert discover(data, **COLUMNS, group="g").table.p_value.item() < 1e-4
    assert discover(data, **COLUMNS, group="g", covariates="x").table.p_value.item() > 1e-3


def test_the_adjusted_interval_holds_the_effect_and_inverts_the_test():
    data = leaning_pairs(lambda x: 3 * x).eval("y = y + 2 * z")
    low, high = rosenbaum_test(data, **COLUMNS, covariates="x").confidence_interval(level=0.999)
    assert low < 2 < high < rosenbaum_test(data, **COLUMNS).confidence_interval()[0]
    assert rosenbaum_test(data, **COLUMNS, covariates="x", null_effect=low).p_value == pytest.approx(5e-4)


def test_the_fit_is_blind_to_treatment():
    data = leaning_pairs(np.exp, 200)
    test, swapped = (rosenbaum_test(d, **COLUMNS, covariates="x") for d in (data, data.assign(z=1 - data.z)))
    assert swapped.deviate == pytest.approx(-test.deviate)


def test_exactly_matched_covariates_and_rare_events_leave_the_test_as_it_was():
    data = leaning_pairs(np.exp, 200)
    assert repr(rosenbaum_test(data, **COLUMNS, covariates="g")) == repr(rosenbaum_test(data, **COLUMNS))
    rare = data.assign(y=1 * data.index.isin([0, 2, 4]))
    assert rosenbaum_test(rare, **COLUMNS, covariates="x").p_value == pytest.approx(1 / 8)
