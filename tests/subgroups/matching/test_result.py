import numpy as np
import pytest

from bayes_sens.subgroups import match
from tests.subgroups.matching.cases import COLUMNS, units


@pytest.mark.parametrize(("estimand", "who"), [("att", [True]), ("atc", [False]), ("ate", [True, False])])
def test_the_study_estimates_the_effect_on_the_estimands_people(estimand, who):
    data = units(3000)
    data["y"] += data.z * (1 + 2 * data.a)
    study = match(data, **COLUMNS, method="full", estimand=estimand, caliper=None).study(outcome="y")
    assert abs(study.estimate - (1 + 2 * data.a[data.z.isin(who)]).mean()) < 4 * study.standard_error < 0.8


def test_a_study_of_pairs_has_the_error_of_their_differences():
    data = units(2000)
    matched = match(data.assign(y=data.y + 3 * data.a), **COLUMNS)
    differences = matched.data.pivot(index="set", columns="z", values="y").diff(axis=1)[True]
    study = matched.study(outcome="y", covariates=[])
    assert study.estimate == pytest.approx(differences.mean())
    assert study.standard_error == pytest.approx(differences.sem(), rel=0.01)


def test_a_missing_outcome_leaves_its_weight_to_its_set():
    data = units(600).assign(weight="taken")
    data.loc[::7, "y"] = np.nan
    matched = match(data, **COLUMNS, ratio=3)
    with pytest.raises(ValueError, match="Missing values"):
        matched.study(outcome="y")
    study = matched.study(outcome="y", covariates=[], missing="drop")
    assert study.estimate == pytest.approx(
        matched.data.pivot_table("y", "set", "z").diff(axis=1)[True].mean()
    )
    assert study.dropped == {"y": matched.data.y.isna().sum()}


@pytest.mark.parametrize(
    ("options", "message"),
    [({"estimand": "ate"}, "The match decides"), ({"cluster": "site"}, "span several")],
)
def test_a_study_that_contradicts_the_match_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        match(units(300), **COLUMNS).study(outcome="y", **options)
