"""Priors of the user's own, against plain NumPy or a built-in prior that they equal."""

import pickle
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy import stats
from scipy.special import rel_entr, softmax

import bayes_sens as bs
from bayes_sens.core.problem import Decision
from bayes_sens.priors.choice import choose
from bayes_sens.sampling import draw_prior
from bayes_sens.sampling.dispatch import estimate
from bayes_sens.spaces import bind
from tests.cases import simulation_study, table_study

SHARE, EFFECT = np.array([0.4, 0.3, 0.2, 0.1]), np.array([0.3, 0.1, -0.1, -0.2])
STUDY = table_study(SHARE, [0.4] * 4, 0.4 + EFFECT)
SHARES, RISKS = bs.CovariateShift(by=["x"]), bs.OutcomeShift(arm=1, by=["x"])
COVARIANCE = 0.5 * np.eye(4) + 0.5
N = 400_000


def agree(first, second):
    assert abs(first.value - second.value) < 4 * np.hypot(first.mcse, second.mcse)
    assert abs(first.log_p_reversal - second.log_p_reversal) < 4 * np.hypot(
        first.log_p_mcse, second.log_p_mcse
    )


def dirichlet(rng, concentration):
    mass = rng.gamma(concentration[:, None] * SHARE)
    return mass / mass.sum(axis=1, keepdims=True)


def hierarchical(context):
    return pm.Dirichlet("p", pm.Gamma("k", 4, 0.3) * context.assumed, dims=context.dims)


def correlated(context):
    return pm.math.softmax(pm.MvNormal("z", np.log(SHARE), pm.Gamma("v", 3, 3) * COVARIANCE), axis=-1)


def mixture(context):
    return pm.Mixture("p", [0.3, 0.7], [pm.Dirichlet.dist(5 * SHARE), pm.Dirichlet.dist(40 * SHARE)])


def discrete_parent(context):
    return pm.Dirichlet("p", pt.as_tensor([5.0, 40.0])[pm.Categorical("regime", [0.3, 0.7])] * SHARE)


def unnamed(context):
    logits = pt.inc_subtensor(
        pt.as_tensor(np.log(SHARE))[2:], pm.Normal.dist(0, pm.Gamma.dist(3, 2), shape=2)
    )
    return pm.math.softmax(logits, axis=-1)


IN_NUMPY = {
    hierarchical: lambda rng: dirichlet(rng, rng.gamma(4, 1 / 0.3, N)),
    correlated: lambda rng: softmax(
        np.log(SHARE) + rng.gamma(3, 1 / 3, (N, 1)) ** 0.5 * rng.multivariate_normal([0] * 4, COVARIANCE, N),
        axis=1,
    ),
    mixture: lambda rng: dirichlet(rng, rng.choice([5, 40], N, p=[0.3, 0.7])),
    discrete_parent: lambda rng: dirichlet(rng, rng.choice([5, 40], N, p=[0.3, 0.7])),
    unnamed: lambda rng: softmax(
        np.log(SHARE) + rng.gamma(3, 0.5, (N, 1)) * rng.normal(size=(N, 4)) * [0, 0, 1, 1], axis=1
    ),
}


def matches_draws(result, points):
    reversals = points[points @ EFFECT <= 0]
    values = np.exp(-rel_entr(reversals, SHARE).sum(axis=1))
    assert abs(result.value - values.mean()) < 4 * np.hypot(result.mcse, stats.sem(values))
    error = np.hypot(result.log_p_mcse, len(values) ** -0.5)
    assert abs(result.log_p_reversal - np.log(len(values) / len(points))) < 4 * error


@pytest.mark.parametrize("method", ["rejection", "smc"])
@pytest.mark.parametrize("prior", IN_NUMPY)
def test_a_prior_matches_its_simulation_in_numpy(prior, method):
    result = bs.bsv(STUDY, SHARES, prior, method=method, draws=2000)
    matches_draws(result, IN_NUMPY[prior](np.random.default_rng(0)))


@pytest.mark.parametrize("method", ["rejection", "smc"])
def test_results_keep_hyperparameters_pickle_and_repeat(method):
    def prior(context):  # a local function cannot be pickled
        return pm.math.softmax(np.log(SHARE) + pm.Normal("z", shape=4) / pm.Gamma("k", 4, 4), axis=-1)

    first, again, other = (
        bs.bsv(STUDY, SHARES, prior, method=method, draws=400, random_seed=seed) for seed in (1, 1, 2)
    )
    idata = pickle.loads(pickle.dumps(first)).idata
    assert first.value == again.value != other.value
    assert len(np.unique(idata.prior["prior::k"])) == 400
    assert idata.posterior["prior::k"].mean() < 0.8 * idata.prior["prior::k"].mean()  # reversals need spread


@pytest.mark.parametrize("base", [pm.LogNormal.dist(0, 1), pm.Wald.dist(1, 2)], ids=["icdf", "no icdf"])
@pytest.mark.filterwarnings("ignore:Scan return signature")
def test_truncated_priors_follow_their_law(base):
    problem = bind(STUDY, bs.Confounding(bounded=False), 0.0)
    chosen = choose(problem, lambda context: pm.Truncated("r", base, upper=1.5, dims=context.dims), STUDY)
    law = stats.lognorm(1) if "log" in base.owner.op.name else stats.invgauss(0.5, scale=2)
    points = draw_prior(problem, chosen, 2000, 1)
    assert stats.kstest(law.cdf(points.ravel()) / law.cdf(1.5), "uniform").pvalue > 1e-4


def preliz():
    if sys.version_info < (3, 12):
        pytest.skip("Python 3.11 gets PreliZ 0.24 at most, which cannot be imported beside Matplotlib 3.11.")
    import preliz

    return preliz


def beta_from_preliz():
    return preliz().Beta(2, 3)


def beta_from_extras():
    from pymc_extras.prior import Prior

    return Prior("Beta", alpha=2, beta=3)


@pytest.mark.parametrize("make", [lambda: pm.Beta.dist(2, 3), beta_from_preliz, beta_from_extras])
@pytest.mark.parametrize("method", ["rejection", "smc"])
@pytest.mark.filterwarnings(
    "ignore:pymc_extras:DeprecationWarning", "ignore:better_optimize:DeprecationWarning"
)
def test_a_scalar_distribution_stands_for_independent_coordinates(make, method):
    agree(bs.bsv(STUDY, RISKS, make(), method=method), bs.bsv(STUDY, RISKS, bs.priors.Beta(alpha=2, beta=3)))


def assert_follows(result, risks):
    """Compare a BSV on RISKS with NumPy's draws of the prior."""
    risks, assumed = risks[((risks >= 0) & (risks <= 1)).all(axis=1)], 0.4 + EFFECT
    reversals = risks[risks @ SHARE <= 0.4]
    values = np.exp(-(rel_entr(reversals, assumed) + rel_entr(1 - reversals, 1 - assumed)) @ SHARE)
    assert abs(result.value - values.mean()) < 4 * np.hypot(result.mcse, stats.sem(values))
    error = np.hypot(result.log_p_mcse, len(values) ** -0.5)
    assert abs(result.log_p_reversal - np.log(len(values) / len(risks))) < 4 * error


@pytest.mark.parametrize(
    ("make", "draw", "method"),
    [
        (lambda pz: pz.BetaScaled(2, 3, 0.1, 0.9), stats.beta(2, 3, 0.1, 0.8).rvs, "rejection"),
        (lambda pz: pz.BetaScaled(2, 3, 0.1, 0.9), stats.beta(2, 3, 0.1, 0.8).rvs, "smc"),
        (lambda pz: pz.Truncated(pz.BetaScaled(2, 3, 0, 1.5), 0, 1), stats.beta(2, 3, 0, 1.5).rvs, "auto"),
        (lambda pz: pz.BetaPrime(3, 8), stats.betaprime(3, 8).rvs, "auto"),
        (lambda pz: pz.Frechet(4, 0.3), stats.invweibull(4, scale=0.3).rvs, "auto"),
        (lambda pz: pz.LogLogistic(0.4, 4), stats.fisk(4, scale=0.4).rvs, "auto"),
    ],
)
def test_distributions_of_preliz_that_pymc_lacks(make, draw, method):
    assert_follows(bs.bsv(STUDY, RISKS, make(preliz()), method=method), draw((N, 4), 0))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of importing pymc-extras
def test_wrapped_priors_of_pymc_extras():
    from pymc_extras.prior import Censored, Prior, Scaled

    def censored(dims=None):
        return Censored(Prior("Normal", mu=0.4, sigma=0.4, dims=dims), lower=0, upper=1)

    rng = np.random.default_rng(0)
    for prior in (censored(), lambda context: censored(context.dims).create_variable("risk")):
        assert_follows(bs.bsv(STUDY, RISKS, prior), rng.normal(0.4, 0.4, (N, 4)).clip(0, 1))
    assert_follows(
        bs.bsv(STUDY, RISKS, Scaled(Prior("Beta", alpha=2, beta=2), 0.9)), 0.9 * rng.beta(2, 2, (N, 4))
    )


@pytest.mark.parametrize("method", ["rejection", "smc"])
@pytest.mark.filterwarnings("ignore:.*experimental")
def test_variables_with_dims(method):
    import pymc.dims as pmd

    def hierarchy(context):
        return pmd.math.sigmoid(pmd.Normal("z", -0.3, pmd.LogNormal("sd", 0, 0.5), dims=context.dims))

    def backwards(context):
        sd = pmd.as_xtensor(np.array([0.01, 0.3]), dims=["arm"])
        return pmd.LogNormal("r", 0, sd, dims=context.dims[::-1])

    rng = np.random.default_rng(0)
    z = rng.normal(-0.3, rng.lognormal(0, 0.5, (N, 1)), (N, 4))
    assert_follows(bs.bsv(STUDY, RISKS, hierarchy, method=method), 1 / (1 + np.exp(-z)))
    r = bs.bsv(STUDY, bs.Confounding(bounded=False), backwards, method=method).idata.prior["r"]
    assert np.log(r).std(["chain", "draw"]).values.ravel() == pytest.approx([0.01, 0.3], rel=0.08)


@pytest.mark.parametrize("method", ["rejection", "smc"])
@pytest.mark.filterwarnings("ignore:Scan return signature")  # from inside pm.Truncated, in PyMC 5
def test_a_truncated_with_a_random_scalar_bound(method):
    def prior(context):  # PyMC has no inverse CDF for a Wald
        return pm.Truncated("risk", pm.Wald.dist(0.5, 1), upper=pm.Uniform("cap", 0.4, 1), dims=context.dims)

    rng, law, grid = np.random.default_rng(0), stats.invgauss(0.5), np.linspace(0, 1, 5001)
    levels = law.cdf(rng.uniform(0.4, 1, (N, 1))) * rng.random((N, 4))
    assert_follows(bs.bsv(STUDY, RISKS, prior, method=method), np.interp(levels, law.cdf(grid), grid))


def test_a_zero_sum_transform_conditions_on_the_sum():
    sd = np.array([0.2, 0.05, 1, 2])

    def prior(context):
        return pm.math.sigmoid(pm.Normal("z", 0, sd, transform=transforms.ZeroSumTransform([-1])) - 0.3)

    z = np.random.default_rng(0).normal(0, sd, (N, 4))
    z -= z.sum(axis=1, keepdims=True) * sd**2 / (sd**2).sum()
    result = bs.bsv(STUDY, RISKS, prior)
    assert_follows(result, 1 / (1 + np.exp(0.3 - z)))
    assert result.idata.prior["prior::z"].std(["chain", "draw"]).values == pytest.approx(
        z.std(axis=0), rel=0.08
    )


@pytest.mark.parametrize("transform", [transforms.simplex, transforms.SumTo1()])
def test_gammas_held_to_a_sum_of_one_are_a_dirichlet(transform):
    def prior(context):
        return pm.Gamma("p", 12 * SHARE, 3, dims=context.dims, default_transform=transform)

    agree(bs.bsv(STUDY, SHARES, prior), bs.bsv(STUDY, SHARES, bs.priors.Dirichlet(concentration=12)))


def with_data(context):
    risk = pm.Beta("risk", 1, 1, dims=context.dims)
    pm.Binomial("events", 50, risk, observed=[25] * 4)
    return risk


def with_potential(context):
    risk = pm.Beta("risk", 1, 1, dims=context.dims)
    pm.Potential("evidence", 25 * pt.log(risk * (1 - risk)).sum() - 1000)
    return risk


@pytest.mark.parametrize("prior", [with_data, with_potential])
def test_data_and_potentials_count(prior):
    result = bs.bsv(STUDY, RISKS, prior)
    assert result.method == "smc"
    agree(result, bs.bsv(STUDY, RISKS, bs.priors.Beta(alpha=26, beta=26)))
    assert result.idata.prior["mu"].std() == pytest.approx(stats.beta(26, 26).std(), rel=0.05)
    with pytest.raises(ValueError, match="Potential"):
        bs.bsv(STUDY, RISKS, prior, method="rejection")


def test_an_ordering_transform_counts():
    def ordered(context):
        return pm.Beta("risk", 2, 2, dims=context.dims, transform=pm.distributions.transforms.ordered)

    by_sorting = bs.bsv(STUDY, RISKS, lambda context: pt.sort(pm.Beta("risk", 2, 2, shape=4)), draws=2000)
    agree(bs.bsv(STUDY, RISKS, ordered), by_sorting)


def test_auto_turns_to_smc_when_reversals_are_rare():
    result = bs.bsv(STUDY, SHARES, pm.Dirichlet.dist(100 * SHARE))
    assert result.method == "smc"
    agree(result, bs.bsv(STUDY, SHARES, bs.priors.Dirichlet(concentration=100)))


@pytest.mark.parametrize("method", ["rejection", "smc"])
def test_a_prior_is_conditioned_on_the_space(method):
    space = bs.Confounding(by=["x"], bounded=False)
    result = bs.bsv(STUDY, space, pm.Normal.dist(1, 1), method=method)
    agree(result, bs.bsv(STUDY, space))
    assert result.outside == pytest.approx(1 - stats.norm.cdf(1) ** 8, abs=4 * np.sqrt(0.25 * 0.75 / 7200))


@pytest.mark.parametrize("method", ["rejection", "smc"])
def test_held_coordinates_ignore_the_prior(method):
    study = table_study([1, 1], [0.3, 0.3], [0.0, 0.9])
    result = bs.bsv(study, RISKS, pm.Beta.dist(1, 1), method=method)
    assert (result.idata.posterior["mu"][..., 0] == 0).all()
    agree(result, bs.bsv(study, RISKS))


@pytest.mark.parametrize(
    ("space", "prior"),
    [
        (bs.PropensityShift(by=["x1"]), bs.priors.Beta(concentration=30)),
        (bs.Joint([bs.CovariateShift(by=["x1"]), bs.Confounding()]), [hierarchical, bs.priors.LogNormal()]),
    ],
)
def test_rejection_and_smc_agree_where_tau_is_not_linear(space, prior):
    study = simulation_study(estimator="ipw")
    agree(*(bs.bsv(study, space, prior, method=method) for method in ("rejection", "smc")))


@pytest.mark.parametrize("method", ["rejection", "smc"])
def test_a_replicate_that_is_reversed_already(method):
    problem = bind(STUDY, SHARES, Decision(STUDY.means, STUDY.contrast, 0.15, 1, 1e-12))
    found, expected = (
        estimate(problem, choose(problem, None, STUDY), name, 2000, np.random.SeedSequence(1))
        for name in (method, "tilted")
    )
    assert abs(found.value - expected.value) < 4 * np.hypot(found.mcse, expected.mcse)


def test_a_tiny_alpha_puts_each_draw_at_a_corner():
    result = bs.bsv(STUDY, SHARES, pm.Dirichlet.dist(np.full(4, 1e-4)))
    assert abs(result.value - SHARE[2:].mean()) < 4 * result.mcse
    assert abs(result.log_p_reversal - np.log(0.5)) < 4 * result.log_p_mcse


def test_a_prior_that_stops_short_of_a_reversal_has_no_bsv():
    result = bs.bsv(STUDY, bs.OutcomeShift(arm=1), pm.Uniform.dist(0.45, 0.6))
    assert result.reachable
    assert np.isnan([result.value, result.p_reversal]).all()
    assert "no further than 0.05" in result.notes[0]


def test_memory_does_not_grow_with_the_draws_tried():
    tracemalloc.start()
    result = bs.bsv(STUDY, SHARES, pm.Dirichlet.dist(45 * SHARE), method="rejection", draws=500)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 40e6 < 8 * 4 * result.draws / result.acceptance_rate


@pytest.mark.parametrize(
    ("space", "prior", "message"),
    [
        (RISKS, lambda context: pm.Beta("m", 1, 1), r"gives shape \(\).*needs shape \(4,\)"),
        (RISKS, pm.Beta.dist(1, 1, shape=3), r"gives shape \(3,\)"),
        (RISKS, lambda context: pt.log(pm.Normal("m", dims=context.dims)), "non-finite"),
        (RISKS, pm.Uniform.dist(2, 3), "nothing inside the space"),
        (RISKS, pm.Beta.dist(-1, 1), "invalid parameter"),
        (RISKS, pm.Normal.dist(0, -1), "invalid parameter"),
        (RISKS, lambda context: pm.Beta("m", pm.Normal("a"), 1, shape=4), "invalid parameter"),
        (RISKS, lambda context: pm.Flat("m", shape=4), "proper distribution"),
        (RISKS, lambda context: None, "returned NoneType"),
        (RISKS, pd.DataFrame(), "FromDraws"),
        (SHARES, pm.Dirichlet.dist([1, 1, 1, 0]), "above 0"),
        (SHARES, pm.Beta.dist(1, 1), "must sum to 1"),
    ],
)
@pytest.mark.parametrize(
    ("method", "delta"), [("auto", 0), ("smc", 0), ("auto", 5)], ids=["auto", "smc", "far"]
)
def test_a_bad_prior_says_what_is_wrong(space, prior, message, method, delta):
    with pytest.raises((ValueError, TypeError), match=message):
        bs.bsv(STUDY, space, prior, method=method, delta=delta)


@pytest.mark.parametrize(
    ("space", "prior"),
    [
        (SHARES, bs.priors.Dirichlet(concentration=3)),
        (RISKS, bs.priors.Beta(concentration=3)),
        (bs.Confounding(by=["x"]), bs.priors.TruncatedNormal(sigma=0.7)),
        (bs.Confounding(by=["x"]), bs.priors.LogNormal(sigma=0.7)),
        (bs.Confounding(by=["x"], additive=True), bs.priors.Normal(sigma=0.7)),
        (bs.OutcomeShift(arm=0, by=["x"], family="gaussian"), bs.priors.Normal(sigma=0.7)),
    ],
    ids=str,
)
def test_shortcuts_match_the_pymc_variable(space, prior):
    problem, size = bind(STUDY, space, 0.0), 20_000
    chosen = choose(problem, prior, STUDY)
    through_pymc = choose(problem, lambda context: prior(context), STUDY)
    for points in (draw_prior(problem, each, size, 1) for each in (chosen, through_pymc)):
        for level in (0.05, 0.5, 0.95):
            below = (points <= chosen.laws[0].quantile(level)).mean(axis=0)
            assert np.abs(below - level).max() < 4 * np.sqrt(level * (1 - level) / size)


def test_prior_ranges_are_in_natural_units():
    space = bs.Confounding(bounded=False)
    for prior, tolerance in ((bs.priors.LogNormal(sigma=0.2), 1e-9), (pm.LogNormal.dist(0, 0.2), 0.012)):
        ranges = bs.prior_ranges(STUDY, space, prior)
        expected = np.exp(0.2 * stats.norm.ppf([0.05, 0.5, 0.95]))  # the tails have a relative error of 0.003
        assert ranges.loc[("eps1", "all")].to_numpy() == pytest.approx([1, *expected], rel=tolerance)
