"""A Joint whose draws of shares are crossed with those of its other parts, against plain rejection."""

import pickle

import numpy as np
import pytest

import bayes_sens as bs
from tests.cases import simulation_study, table_study

SHARES = bs.CovariateShift(by=["x1", "x2"])
THREE = bs.Joint([SHARES, bs.OutcomeShift(arm=1, by=["x2", "x3"]), bs.Confounding(by=["x1"])])


@pytest.mark.parametrize(
    ("options", "space", "delta"),
    [
        ({}, THREE, 0.2),
        ({"scale": "ratio"}, THREE, 1.5),
        ({"estimand": "att"}, bs.Joint([bs.Confounding(), SHARES], weights=[2, 0.5]), 0.1),
        ({"estimator": "ipw"}, bs.Joint([bs.PropensityShift(by=["x1"]), bs.JointLawShift(by=["x1"])]), 0.0),
    ],
    ids=["three", "ratio", "weighted", "ipw"],
)
def test_it_matches_plain_rejection(options, space, delta):
    study = simulation_study(**options)
    crossed, plain = (bs.bsv(study, space, delta=delta, method=method) for method in ("auto", "rejection"))
    assert abs(crossed.value - plain.value) < 4 * np.hypot(crossed.mcse, plain.mcse)
    error = np.hypot(crossed.log_p_mcse, plain.log_p_mcse)
    assert abs(crossed.log_p_reversal - plain.log_p_reversal) < 4 * error
    assert crossed.ess >= 5000
    drawn = pickle.loads(pickle.dumps(crossed))._drawn.posterior.points.reshape(5000, -1)
    assert crossed.worst.problem.reverses(drawn).all()


def test_its_errors_match_the_spread_over_seeds():
    study = table_study([1, 2, 3], 0.3, [0.5, 0.6, 0.7])
    space = bs.Joint([bs.CovariateShift(by=["x"]), bs.OutcomeShift(arm=1, by=["x"])])
    results = [bs.bsv(study, space, draws=500, random_seed=seed) for seed in range(200)]
    for value, error in (("value", "mcse"), ("log_p_reversal", "log_p_mcse")):
        spread = np.std([getattr(result, value) for result in results])
        assert np.mean([getattr(result, error) for result in results]) == pytest.approx(spread, rel=0.2)
