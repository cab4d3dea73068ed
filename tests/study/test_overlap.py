import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayes_sens as bs
from tests.study.tables import confounded, fit, near

ESTIMATORS = ["imputation", "ipw", "hajek", "aipw"]
TRAINING = ["age", "educ", "black", "hisp", "marr", "nodegree", "re74", "re75"]


def by_age(propensity, size=1500):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"age": rng.uniform(20, 80, size), "noise": rng.normal(size=size)})
    return data.assign(t=rng.random(size) < propensity(data.age), y=data.age / 20 + rng.normal(size=size))


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("estimand", ["ate", "att"])
@pytest.mark.parametrize("rule", [lambda age: age > 50, lambda age: abs(age - 50) < 15])
def test_separated_arms_are_refused_with_the_covariate_and_the_ways_out(estimator, estimand, rule):
    with pytest.raises(ValueError, match=r"in 'age'.*trim=0.05.*extrapolate=True") as error:
        fit(by_age(rule), ["noise", "age"], estimator=estimator, estimand=estimand)
    assert "noise" not in str(error.value)


def test_extrapolation_can_be_accepted_and_is_then_said():
    study = fit(by_age(lambda age: age > 50), ["age"], extrapolate=True)
    assert near(study, 0)
    assert "rests on extrapolation" in " ".join(repr(study).split())


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_job_training_against_a_survey_has_an_att_and_no_ate(estimator):
    data = pd.concat([bs.datasets.nsw().query("treat == 1"), bs.datasets.cps()])
    data = data.rename(columns={"treat": "t", "re78": "y"})
    options = {"estimator": estimator, "terms": "auto" if estimator == "imputation" else "main"}
    low, high = fit(data, TRAINING, estimand="att", **options).interval()
    assert low < 1794 < high  # the experiment's result
    with pytest.raises(ValueError, match='estimand="att"'):
        fit(data, TRAINING, **options)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_treatment_that_is_rare_for_everyone_is_not_refused(estimator):
    data = by_age(lambda age: 0.004 + age / 10_000, 6000).assign(region=np.arange(6000) % 8)
    assert near(fit(data, ["age", "region"], estimator=estimator), 0)


def test_a_level_with_one_arm_rules_out_the_ate_alone():
    data = confounded(1).assign(closed=lambda d: d.index < 300).assign(t=lambda d: d.t * ~d.closed)
    with pytest.raises(ValueError, match=r"'closed=True' holds one arm only, with 20%"):
        fit(data, ["g", "closed"])
    kept = fit(data[~data.closed], ["g"], estimand="att")
    assert near(fit(data, ["g", "closed"], estimand="att"), kept.estimate)


def test_trimming_refits_on_those_who_could_be_in_either_arm():
    data = by_age(lambda age: expit((age - 50) / 4)).rename(index=lambda i: f"row {i}")
    e = fit(data, ["age"], extrapolate=True).predictions.propensity
    study, kept = fit(data, ["age"], trim=0.1), data[e.between(0.1, 0.9)]
    pd.testing.assert_frame_equal(study.predictions, fit(kept, ["age"]).predictions)
    left = data.drop(kept.index).t
    said = f"left out {left.sum()} treated and {(~left).sum()} controls, who differ most in age"
    assert said in " ".join(repr(study).split())
    with pytest.raises(ValueError, match="an arm is empty"):
        fit(by_age(lambda age: age > 50), ["age"], trim=0.499)


def test_the_summary_gives_each_arms_effective_size():
    study = fit(data := confounded(2))
    weight = 1 / study.predictions.propensity[data.t == 1]
    assert f"effective sizes of {weight.sum() ** 2 / (weight @ weight):.0f} treated" in " ".join(
        repr(study).split()
    )
