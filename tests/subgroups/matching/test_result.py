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


@pytest.mark.parametrize("options", [{"ratio": 3}, {"method": "full", "estimand": "ate"}], ids=str)
def test_a_missing_outcome_leaves_its_weight_to_its_set(options):
    data = units(600).assign(**{"matching weight": "taken"})
    data.loc[::7, "y"] = np.nan
    matched = match(data, **COLUMNS, **options)
    with pytest.raises(ValueError, match="Missing values"):
        matched.study(outcome="y")
    study = matched.study(outcome="y", covariates=[], missing="drop")
    differences = matched.data.pivot_table("y", "set", "z").diff(axis=1)[True].dropna()
    sizes = matched.data.groupby("set").y.count()[differences.index] if "estimand" in options else None
    assert study.estimate == pytest.approx(np.average(differences, weights=sizes))
    assert study.dropped == {"y": matched.data.y.isna().sum()}


@pytest.mark.parametrize(
    ("options", "message"),
    [({"estimand": "ate"}, "The match decides"), ({"cluster": "site"}, "span several")],
)
def test_a_study_that_contradicts_the_match_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        match(units(300), **COLUMNS).study(outcome="y", **options)


def test_a_study_of_everyone_weighs_sets_by_size_and_keeps_the_arms_shares():
    data = units(1000)
    matched = match(data.assign(y=np.exp(data.y)), **COLUMNS, method="full", estimand="ate")
    sets, study = matched.data.groupby("set"), matched.study(outcome="y", covariates=[])
    means = matched.data.pivot_table("y", "set", "z")
    assert study.estimate == pytest.approx(np.average(means[True] - means[False], weights=sets.size()))
    # Only the controls' outcome under treatment is counterfactual in the treated arm's mean.
    counterfactual = means[True] @ (sets.size() - sets.z.sum()) / len(matched.data)
    assert study.rows.totals[1, 1] == pytest.approx(counterfactual)


def test_an_unbalanced_full_match_is_told_to_cap_its_sets():
    data = units(300).assign(c=lambda d: d.b + 10 * d.z)
    matched = match(data, treatment="z", covariates="c", score="a", method="full")
    assert "cap the sets with max_ratio" in " ".join(str(matched).split())
