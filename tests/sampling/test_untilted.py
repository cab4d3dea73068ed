"""The shared plain draws, against rejection from the prior's own law."""

import numpy as np
import pytest
from scipy import stats

import bayes_sens as bs
from bayes_sens.priors.choice import choose
from bayes_sens.sampling.tilted import untilted
from bayes_sens.spaces import bind
from tests.cases import NHEFS

BY = ["age", "education"]  # more coordinates than a tile has, and no multiple of them
QUESTIONS = [
    ({}, bs.CovariateShift(by=BY), None, 0.16),
    ({}, bs.OutcomeShift(arm="both", by=BY), None, 0),
    ({"scale": "ratio"}, bs.OutcomeShift(arm=1), None, 1),
    ({}, bs.Confounding(by=BY), None, 0.18),
    ({"estimand": "att"}, bs.Confounding(by=BY), bs.priors.TruncatedNormal(sigma=1e-3), None),
    ({"outcome": "wt82_71"}, bs.OutcomeShift(arm=0, by=BY), None, 3),
]


def drawn(study, space, prior=None, delta=0.18, draws=5000, seed=1):
    problem = bind(study, space, delta)
    return untilted.sample(
        problem, choose(problem, prior, study).laws[0], draws, np.random.SeedSequence(seed)
    )


@pytest.mark.parametrize(("options", "space", "prior", "delta"), QUESTIONS, ids=str)
def test_they_match_plain_rejection(options, space, prior, delta):
    study = bs.Study.from_data(bs.datasets.nhefs(), **NHEFS | options)
    delta = study.estimate - 1e-5 if prior else delta  # within a tight prior's reach
    value, mcse, ess, log_p, log_p_mcse, _ = drawn(study, space, prior, delta, 20_000)
    problem = bind(study, space, delta)
    points = choose(problem, prior, study).from_laws(problem, 200_000, [np.random.default_rng(0)])
    reverses = problem.reverses(points)
    values = np.exp(-problem.divergence(points[reverses]))
    assert ess >= 20_000
    assert abs(value - values.mean()) < 4 * np.hypot(mcse, stats.sem(values))
    assert abs(log_p - np.log(reverses.mean())) < 4 * np.hypot(
        log_p_mcse, stats.sem(reverses) / reverses.mean()
    )


def test_their_errors_are_the_spread_between_seeds(nhefs):
    runs = np.array([drawn(nhefs, bs.Confounding(by=BY), draws=200, seed=seed) for seed in range(200)])
    for found, error in ((0, 1), (3, 4)):
        assert abs(runs[:, found].std() / runs[:, error].mean() - 1) < 4 / np.sqrt(2 * len(runs))


def test_what_was_asked_before_changes_no_number(nhefs):
    untilted._whole_tile.cache_clear()
    first = drawn(nhefs, bs.Confounding(by=["sex"]))
    drawn(nhefs, bs.Confounding(by=BY), draws=20_000)
    assert drawn(nhefs, bs.Confounding(by=["sex"])) == first


@pytest.mark.parametrize(
    ("space", "prior", "draws"),
    [
        (bs.Confounding(by=BY), bs.priors.TruncatedNormal(sigma=0.002), 5000),
        (bs.Confounding(), bs.priors.TruncatedNormal(sigma=100), 5000),
        (bs.Confounding(by=BY, aggregate="sum"), None, 5000),
        (bs.Confounding(by=BY), None, 10**6),
        (bs.OutcomeShift(arm=1), bs.priors.Beta(alpha=2), 5000),
    ],
    ids=["rare", "mostly truncated", "skewed", "too many to keep", "another law"],
)
def test_other_questions_are_left_to_a_tilt(nhefs, space, prior, draws):
    assert drawn(nhefs, space, prior, draws=draws) is None
