import numpy as np
import pytest

from tests.study.tables import confounded, fit, near

FULL = confounded(1, 4000)
LOST = np.random.default_rng(0).random(4000) < 0.1 + 0.6 * FULL.g
DATA = FULL.assign(y=FULL.y.mask(LOST))


@pytest.mark.parametrize("estimator", ["imputation", "ipw", "hajek", "aipw"])
@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_rows_without_an_outcome_stay_in_the_population(estimator, estimand):
    study = fit(DATA, ["g"], missing="model", estimator=estimator, estimand=estimand)
    shares = (DATA[DATA.t == 1] if estimand == "att" else DATA).g.value_counts(normalize=True)
    np.testing.assert_allclose(study.arms["mean"], shares @ DATA.groupby(["g", "t"]).y.mean().unstack())


def test_modelling_them_finds_the_effect_that_dropping_them_misses():
    assert near(fit(DATA, missing="model"), 1.5)
    assert not near(fit(DATA, missing="drop"), 1.5)


def test_a_row_that_lacks_a_covariate_is_dropped_and_counted():
    study = fit(DATA.assign(x=DATA.x.mask(DATA.index < 7)), missing="model")
    assert study.dropped == {"x": 7}
    assert f"{LOST[7:].sum():,} row(s) lack y" in " ".join(repr(study).split())


@pytest.mark.parametrize("estimator", ["imputation", "aipw"])
@pytest.mark.parametrize("estimand", ["ate", "att"])
@pytest.mark.parametrize(
    ("gone", "named"), [("g == 1", "g=1"), ("g == 1 and t == 1", "g=1"), ("x > 0.3", "x")]
)
def test_a_part_of_an_arm_with_no_outcome_at_all_is_refused(estimator, estimand, gone, named):
    data = FULL.assign(y=FULL.y.mask(FULL.eval(gone)))
    with pytest.raises(ValueError, match=f"'{named}'.*with an outcome.*extrapolate=True"):
        fit(data, missing="model", estimator=estimator, estimand=estimand)
