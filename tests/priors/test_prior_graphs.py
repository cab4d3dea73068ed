"""Priors whose graphs are easy to misread, against NumPy or another way of writing them."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor import ifelse
from scipy import optimize, stats

import bayes_sens as bs
from bayes_sens.priors.custom.batched import Batched
from tests.cases import table_study
from tests.priors.test_custom_priors import EFFECT, RISKS, STUDY, N, agree, assert_follows

ROWS = 2000
NEIGHBOURS = 1 - np.eye(3)


def last_correlations(matrix):
    return matrix[-1, :-1]


def walk(start, rng=None, size=None):
    return np.cumsum(rng.normal(start, 1, size), axis=0)


@pytest.mark.parametrize(
    ("make", "mean_square"),
    [
        (lambda: pm.CustomDist.dist(0.0, random=walk, shape=3), [1, 2, 3]),
        (
            lambda: ifelse(pm.Bernoulli.dist(0.25), pm.Normal.dist(0, 2, shape=3), pt.ones(3)),
            [0.25 * 4 + 0.75] * 3,
        ),
        (
            lambda: pm.CAR.dist(np.zeros(3), NEIGHBOURS, alpha=0.5, tau=1),
            np.linalg.inv(2 * np.eye(3) - 0.5 * NEIGHBOURS).diagonal(),
        ),
        (  # x[t] = x[t - 1] - x[t - 2] / 2 + noise
            lambda: pm.AR.dist([1, -0.5], init_dist=pm.Normal.dist(0, [2, 3]), ar_order=2, steps=2),
            [4, 9, 9 + 1 + 1, 9 / 4 + 1 + 1 + 1],
        ),
        (
            lambda: last_correlations(pm.LKJCholeskyCov.dist(n=4, eta=2, sd_dist=pm.Gamma.dist(9, 9))[1]),
            1 / (2 * 2 + 4 - 1),
        ),
    ],
    ids=["own sampler", "ifelse", "CAR", "AR", "LKJ"],
)
def test_rows_are_drawn_apart(make, mean_square):
    squares = Batched([make()])(ROWS, rng=np.random.default_rng(1))[0] ** 2
    assert (abs(squares.mean(axis=0) - mean_square) < 4 * squares.std(axis=0) / ROWS**0.5).all()


def test_a_car_has_the_same_law_by_its_draws_and_its_density():
    def spatial(context):
        return pm.math.sigmoid(pm.CAR("z", np.zeros(4), 1 - np.eye(4), 0.8, pm.Gamma("tau", 9, 9)))

    agree(*(bs.bsv(STUDY, RISKS, spatial, method=method, draws=2000) for method in ("rejection", "smc")))


def censored(context):
    return pm.Censored("x", pm.Normal.dist(0.6, 0.4), 0, 1, shape=4)


def clipped(context):
    return pm.CustomDist("x", 0.6, dist=lambda m, size: pm.Normal.dist(m, 0.4, size=size).clip(0, 1), shape=4)


def spike(context):
    return context.assumed + pm.Mixture("x", [0.7, 0.3], [pm.DiracDelta.dist(0.0), pm.Normal.dist()], shape=4)


def hurdle(context):
    return context.assumed - pm.HurdleGamma("x", 0.3, 2, 10, shape=4)


bare_censored = pm.Censored.dist(pm.Normal.dist(0.6, 0.4), 0, 1)
IN_NUMPY = dict.fromkeys(
    [censored, clipped, bare_censored], lambda rng: rng.normal(0.6, 0.4, (N, 4)).clip(0, 1)
) | {
    spike: lambda rng: 0.4 + EFFECT + (rng.random((N, 4)) < 0.3) * rng.normal(size=(N, 4)),
    hurdle: lambda rng: 0.4 + EFFECT - (rng.random((N, 4)) < 0.3) * rng.gamma(2, 0.1, (N, 4)),
}


@pytest.mark.parametrize("prior", IN_NUMPY)
@pytest.mark.filterwarnings("ignore::UserWarning:pymc")
def test_a_point_mass_is_not_taken_for_a_density(prior):
    result = bs.bsv(STUDY, RISKS, prior, method="smc", draws=1000)
    assert_follows(result, IN_NUMPY[prior](np.random.default_rng(0)))


def test_a_point_mass_that_cannot_be_written_out_is_refused():
    with pytest.raises(ValueError, match="single values"):
        bs.bsv(STUDY, RISKS, lambda _: 0.9 * pm.Censored.dist(pm.Normal.dist(), 0, 1, shape=4), method="smc")


@pytest.mark.filterwarnings("ignore::UserWarning:pymc")
def test_rare_reversals_under_a_spike_and_slab():
    """eps is 1 or else a gamma, so the reversals are the slab's own, at its weight."""

    def slab():
        return pm.Gamma.dist(100, 100)

    spiked = bs.priors.Eps(pm.Mixture.dist([0.7, 0.3], [pm.DiracDelta.dist(1.0), slab()]))
    study = table_study([1], 0.2, 0.36)
    result = bs.bsv(study, bs.Confounding(), spiked, draws=1000)
    limit = optimize.brentq(lambda eps: study.tau(eps0=eps, eps1=eps), 1, 3)
    assert result.method == "smc"
    expected = np.log(0.3) + stats.gamma(100, scale=0.01).logsf(limit)
    assert abs(result.log_p_reversal - expected) < 4 * result.log_p_mcse


@pytest.mark.parametrize("method", ["auto", "rejection", "smc"])
def test_a_prior_of_plain_numbers_is_one_violation(nhefs, method):
    trait = bs.priors.Confounder(in_treated=0.4, in_controls=0.2, risk_ratio=2)
    for prior, eps in ((bs.priors.Eps(1.2), 1.2), (trait, 1.4 / 1.2)):
        tau = nhefs.tau(eps0=eps, eps1=eps)
        past, short = (
            bs.bsv(nhefs, bs.Confounding(), prior, delta=tau + d, method=method) for d in (0.01, -0.01)
        )
        assert past.value == pytest.approx(np.exp(-((eps - 1) ** 2 + (1 / eps - 1) ** 2) / 2))
        assert (past.p_reversal, short.p_reversal) == (1, 0)
        assert np.isnan(short.value)
        assert "does not reverse" in repr(short)
        assert short.p_wrong < 0.5 < past.p_wrong
    assert past.idata.posterior["tau"].to_numpy() == pytest.approx(tau)


def test_censoring_written_as_a_clip_suits_smc():
    by_smc = bs.bsv(STUDY, RISKS, lambda _: pm.Normal("x", 0.6, 0.4, shape=4).clip(0, 1), method="smc")
    agree(by_smc, bs.bsv(STUDY, RISKS, censored))


def test_a_variable_of_another_model_is_refused():
    with pm.Model():
        risk = pm.Beta("risk", 1, 1, shape=4)
        pm.Binomial("events", 50, risk, observed=[25] * 4)
    for prior in (risk, lambda _: risk, lambda _: pm.Beta("x", 1 + risk, 1)):
        with pytest.raises(ValueError, match="'risk', a variable of another model"):
            bs.bsv(STUDY, RISKS, prior)
    assert risk.name == "risk"


def test_a_distribution_from_outside_the_function_serves_again():
    risk = pm.Beta.dist(2, 3, shape=4)
    assert len({bs.bsv(STUDY, RISKS, lambda _: risk, draws=100).value for _ in range(2)}) == 1


def test_bounds_in_a_transform_count():
    inner = pm.distributions.transforms.Interval(0.2, 0.6)
    by_transform = bs.bsv(STUDY, RISKS, lambda _: pm.Uniform("x", 0, 1, shape=4, default_transform=inner))
    agree(by_transform, bs.bsv(STUDY, RISKS, pm.Uniform.dist(0.2, 0.6), method="rejection"))
