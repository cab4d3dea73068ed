import numpy as np
import pandas as pd
import pytest

import bayes_sens as bs
from tests.study.tables import confounded, fit

DATA = confounded(1)
TARGET = pd.DataFrame({"g": [0, 1, 1], "n": [2.0, 3.0, 5.0]})


@pytest.mark.parametrize("estimator", ["imputation", "ipw", "hajek", "aipw"])
@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_a_transported_study_mixes_the_strata_in_the_targets_shares(estimator, estimand):
    moved = fit(DATA, ["g"], estimator=estimator, estimand=estimand).transported(
        TARGET, by=["g"], weights="n"
    )
    cells, shares = DATA.groupby(["g", "t"]).y, np.array([0.2, 0.8])
    np.testing.assert_allclose(moved.arms["mean"], shares @ cells.mean().unstack())
    assert moved.standard_error == pytest.approx(
        np.sqrt(shares**2 @ (cells.sem() ** 2).unstack().sum(axis=1)), 1e-3
    )
    np.testing.assert_allclose(moved.strata(["g"]).share, shares)
    np.testing.assert_allclose(moved.strata()[["low", "high"]].iloc[0], moved.interval())


def test_a_transported_study_goes_into_an_analysis():
    moved = fit(DATA).transported(TARGET, by=["g"], weights="n")
    copied = fit(DATA.assign(w=np.where(DATA.g, 0.8 / DATA.g.mean(), 0.2 / (1 - DATA.g.mean()))), weights="w")
    ours, expected = (
        bs.worst_case(study, bs.CovariateShift(by=["g"]), delta=1.4) for study in (moved, copied)
    )
    assert ours.value == pytest.approx(expected.value, abs=0.02)


@pytest.mark.parametrize(
    ("target", "by", "message"),
    [
        (DATA.assign(x=DATA.x + 3), ["x"], "'x' outside the study's range"),
        (DATA.assign(g=DATA.g + 1), ["g"], "strata that the study lacks"),
        ({"g=0": 1, "g=2": 1}, ["g"], "50% of the target"),
        (DATA[["x"]], ["g"], "No column named 'g'"),
    ],
)
def test_a_target_beyond_the_data_is_refused(target, by, message):
    with pytest.raises(ValueError, match=message):
        fit(DATA, bins={"x": 3}).transported(target, by=by)
