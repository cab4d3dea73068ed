import pickle

import numpy as np
import pytest
from scipy.special import expit

import bayes_sens as bs
from bayes_sens.subgroups import match
from tests.subgroups.matching.cases import units

ON_A = {"treatment": "z", "covariates": ["a"]}


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("options", [{}, {"method": "full", "estimand": "ate"}], ids=str)
def test_a_covariate_is_as_strong_a_benchmark_as_before_matching(options, binary):
    data = units(4000, intercept=-2)
    if binary:
        data["y"] = 1 * (np.random.default_rng(2).random(4000) < expit(data.a))
    study = pickle.loads(pickle.dumps(match(data, **ON_A, **options).study(outcome="y")))
    # There is no effect, so without `a` the arms' whole difference is bias.
    arms = data.groupby("z").y
    without = bs.covariate_benchmarks(study).estimate_without["a"]
    assert abs(without - arms.mean().diff()[True]) < 3 * study.standard_error < without


def test_benchmarks_are_refused_without_the_outcomes_of_the_unmatched():
    data = units(500)
    matched = match(data, **ON_A)
    followed_up = match(data.assign(y=matched.data.y), **ON_A)
    matched.data["y"] *= 100
    matched.data["late"] = matched.data.y
    for each, outcome in [(followed_up, "y"), (matched, "y"), (matched, "late")]:
        study = each.study(outcome=outcome)
        with pytest.raises(ValueError, match=f"unmatched rows lack '{outcome}'"):
            bs.covariate_benchmarks(study)


def test_partial_r2_benchmarks_are_refused_on_a_balanced_sample():
    study = match(units(500), **ON_A).study(outcome="y")
    with pytest.raises(ValueError, match="Matching has balanced the covariates"):
        bs.r2_benchmarks(study)


def test_dropped_outcomes_are_modelled_under_the_weights_of_the_whole_match():
    data = units(600)
    data.loc[::7, "y"] = np.nan
    matched = match(data, **ON_A, ratio=2)
    dropped, modelled = (matched.study(outcome="y", missing=how) for how in ("drop", "model"))
    again = pickle.loads(pickle.dumps(dropped)).with_missing()
    assert again.estimate == modelled.estimate != dropped.estimate
    assert bs.covariate_benchmarks(again).equals(bs.covariate_benchmarks(modelled))
