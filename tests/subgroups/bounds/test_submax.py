import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayes_sens.subgroups import rosenbaum_test, submax

COLUMNS = {"treatment": "z", "outcome": "y", "matched_set": "set"}


@pytest.fixture
def pairs():
    """The control's outcome is 0, so the treated rows hold the differences. Men have the larger effect."""
    rng, n = np.random.default_rng(1), 200
    treated = pd.DataFrame({"set": range(n), "z": 1, "sex": rng.choice(["f", "m"], n), "age": rng.random(n)})
    treated["y"] = rng.normal(0.1 + 0.3 * (treated.sex == "m"))
    return pd.concat([treated, treated.assign(z=0, y=0.0)])


@pytest.mark.parametrize("gamma", [1, 1.5])
def test_pairs_follow_the_formula_and_scipys_normal_law(pairs, gamma):
    test = submax(pairs, **COLUMNS, covariates=["sex", "age"], gamma=gamma)
    rows, chance = pairs[pairs.z == 1], gamma / (1 + gamma)
    young = rows.age <= rows.age.median()
    sizes = np.array([rows.z == 1, rows.sex == "f", rows.sex == "m", young, ~young]) * rows.y.abs().to_numpy()
    covariance = chance * (1 - chance) * sizes @ sizes.T
    spread = np.sqrt(covariance.diagonal())
    assert test.deviates.tolist() == pytest.approx(sizes @ ((rows.y > 0) - chance) / spread)
    assert test.deviates.index[:3].tolist() == ["all", "sex = f", "sex = m"]

    law = stats.multivariate_normal(cov=covariance / np.outer(spread, spread), allow_singular=True, seed=1)
    largest = law.rvs(400_000).max(axis=1)
    for level, chance in ((test.critical, 0.05), (test.deviates.max(), test.p_value)):
        assert abs(np.mean(largest > level) - chance) < 4 * np.sqrt(chance / len(largest))


def test_the_other_side_mirrors_and_two_sides_cost_more(pairs):
    options = COLUMNS | {"covariates": "sex", "gamma": 1.2}
    test = submax(pairs, **options)
    less = submax(pairs.assign(y=-pairs.y), **options, alternative="less")
    assert (*less.deviates, less.p_value) == pytest.approx((*test.deviates, test.p_value))
    assert submax(pairs, **options, alternative="two-sided").p_value == pytest.approx(2 * test.p_value)
    whole = rosenbaum_test(pairs, **COLUMNS, gamma=1.2, trim=np.inf)
    assert test.deviates["all"] == pytest.approx(whole.deviate)


def test_a_few_events_get_no_more_than_their_exact_due(pairs):
    three = pairs.assign(y=1 * ((pairs["set"] < 3) & (pairs.z == 1)))
    assert submax(three, **COLUMNS, covariates="sex").p_value >= 1 / 8
    assert submax(pairs.assign(y=0), **COLUMNS, covariates="sex").p_value == 1


def test_a_comparison_without_sets_is_named_and_too_many_are_refused(pairs):
    test = submax(pairs.assign(side=pairs.z == pairs["set"] % 2), **COLUMNS, covariates=["side", "sex"])
    assert test.deviates.index.tolist() == ["all", "sex = f", "sex = m"]
    assert "side = False, side = True" in test.notes[0]
    with pytest.raises(ValueError, match="201 comparisons"):
        submax(pairs, **COLUMNS, covariates="age", categorical="age")
