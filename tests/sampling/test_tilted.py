"""The tilted sampler against closed forms and quadrature, far beyond where rejection can go."""

from fractions import Fraction
from itertools import pairwise
from math import log, prod

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import bayes_sens as bs
from bayes_sens.sampling.tilted.inversion import log_probability
from tests.cases import CASES, table_study

SHIFT = bs.CovariateShift(by=["x"])


def beta_tail(a, b, limit, function=lambda x: 1.0):
    """Return log P(B <= limit) and E[function(B) | B <= limit] for B ~ Beta(a, b), by quadrature in logits."""
    top = special.logit(limit)

    def log_density(v):
        return a * special.log_expit(v) + b * special.log_expit(-v)

    edges = top - np.r_[0, np.geomspace(1e-6, 100 + 100 / a, 60)]
    peak = max(log_density(edges).max(), log_density(min(top, np.log(a / b))))

    def integral(f):
        def integrand(v):
            return np.exp(log_density(v) - peak) * f(special.expit(v))

        return sum(integrate.quad(integrand, low, high, epsabs=1e-14)[0] for high, low in pairwise(edges))

    mass = integral(lambda x: 1.0)
    return np.log(mass) + peak - special.betaln(a, b), integral(function) / mass


def agrees(result, value, error=0.0):
    return abs(result.value - value) <= 4 * np.hypot(result.mcse, error) + 1e-12 * value


@pytest.mark.parametrize("concentration", [1e-4, 1e-2, 1, 100, 3000, 1e5])
def test_two_strata_match_quadrature_at_any_concentration(concentration):
    study = table_study([0.7, 0.3], 0.5, [0.7, 0.3])
    result = bs.bsv(study, SHIFT, bs.priors.Dirichlet(concentration=concentration))
    log_p, value = beta_tail(
        0.7 * concentration,
        0.3 * concentration,
        0.5,
        lambda p: np.exp(-stats.entropy([p, 1 - p], [0.7, 0.3])),
    )
    assert result.log_p_reversal == pytest.approx(log_p, abs=1e-6)
    assert agrees(result, value)
    assert result.ess >= 5000


@pytest.mark.parametrize("concentration", [1e-4, 0.1, 30, 1e5])
def test_tied_and_zero_margins_match_the_beta_that_they_merge_into(concentration):
    study = table_study([3, 4, 1, 2, 5], 0.5, [0.7, 0.7, 0.3, 0.3, 0.5])
    result = bs.bsv(study, SHIFT, bs.priors.Dirichlet(concentration=concentration), draws=2000)
    assert result.log_p_reversal == pytest.approx(
        beta_tail(*concentration * np.array([7, 3]) / 15, 0.5)[0], abs=1e-6
    )
    level = result._drawn.posterior.points[..., 4]  # independent of the sign, so it keeps its prior
    assert abs(level.mean() - 1 / 3) < 4 * level.std() / np.sqrt(level.size)


@pytest.mark.parametrize("seed", range(8))
def test_log_p_of_a_uniform_prior_matches_exact_partial_fractions(seed):
    rng = np.random.default_rng(seed)
    c = [Fraction(int(value), 1000) for value in rng.choice(np.arange(1, 2000), 30, replace=False)]
    c[: 1 + seed] = [-value / 4**seed / 3 for value in c[: 1 + seed]]
    exact = sum(prod(own / (own - other) for other in c if other != own) for own in c if own < 0)
    expected = log(exact.numerator) - log(exact.denominator)
    assert log_probability(np.array(c, float), np.ones(30)) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("share", [1e-3, 1e-6, 1e-12])
def test_a_reversal_that_rests_on_a_tiny_stratum(share):
    """The other strata have one effect, so the reversing share is a Beta and their split is free."""
    study = table_study(
        [share / 3, 2 * share / 3, 0.4 * (1 - share), 0.6 * (1 - share)], 0.5, [0.1, 0.1, 0.6, 0.6]
    )
    result = bs.bsv(study, SHIFT, bs.priors.Dirichlet(concentration=200))
    log_p, mean = beta_tail(200 * (1 - share), 200 * share, 0.8, lambda p: p)
    assert result.log_p_reversal == pytest.approx(log_p, abs=1e-6)
    rest = result._drawn.posterior.points[..., 2:].sum(axis=-1)
    assert abs(rest.mean() - mean) < 4 * rest.std() / np.sqrt(rest.size)
    assert result.acceptance_rate > 0.2


def test_a_thin_adverse_stratum_among_others_matches_plain_rejection():
    q, effects = np.array([0.002, 0.2, 0.3, 0.498]), np.array([-0.5, -0.05, 0.1, 0.2])
    result = bs.bsv(
        table_study(q, 0.5, 0.5 + effects), SHIFT, bs.priors.Dirichlet(concentration=15), draws=20_000
    )
    p = np.random.default_rng(0).dirichlet(15 * q, 3_000_000)
    kept = np.exp(-stats.entropy(p[p @ effects <= 0], q, axis=1))
    assert agrees(result, kept.mean(), stats.sem(kept))


@pytest.mark.parametrize("concentration", [1e-4, 0.5, 40, 1e5])
def test_one_risk_matches_quadrature(concentration):
    result = bs.bsv(
        table_study([1], 0.4, 0.6), bs.OutcomeShift(arm=1), bs.priors.Beta(concentration=concentration)
    )
    log_p, value = beta_tail(
        0.6 * concentration,
        0.4 * concentration,
        0.4,
        lambda m: np.exp(-stats.entropy([m, 1 - m], [0.6, 0.4])),
    )
    assert abs(result.log_p_reversal - log_p) < 4 * result.log_p_mcse
    assert agrees(result, value)


@pytest.mark.parametrize(
    ("strata", "sigma", "aggregate"),
    [
        (1, 1, "population"),
        (5, 0.01, "population"),
        (200, 0.3, "population"),
        (30, 1, "sum"),
        (8, 10, "mean"),
    ],
)
def test_normal_shifts_match_their_closed_form(strata, sigma, aggregate):
    """exp(-D) times the prior is a narrower normal, so the BSV is a ratio of two normal tails."""
    q = np.random.default_rng(0).dirichlet(np.full(strata, 3))
    table = pd.DataFrame(
        {"x": range(strata), "weight": q, "propensity": 0.5, "mu0": 0, "mu1": 0.4, "sd0": 1, "sd1": 1}
    )
    study = bs.Study.from_estimates(table, covariates=["x"], categorical=["x"])
    result = bs.bsv(
        study, bs.OutcomeShift(arm=1, by=["x"], aggregate=aggregate), bs.priors.Normal(sigma=sigma)
    )
    shrink = (
        1
        + sigma**2 * {"population": q, "sum": np.ones(strata), "mean": np.full(strata, 1 / strata)}[aggregate]
    )
    log_p, narrower = (
        special.log_ndtr(-0.4 / (sigma * np.sqrt(q**2 @ (1 / s)))) for s in (shrink**0, shrink)
    )
    assert abs(result.log_p_reversal - log_p) < 4 * result.log_p_mcse
    assert agrees(result, np.exp(narrower - log_p - np.log(shrink).sum() / 2))
    assert result.mcse < 0.1 * result.value


@pytest.mark.parametrize("case", [CASES[i] for i in (4, 9, 14, 16, 19, 20)], ids=str)
def test_mcse_matches_the_spread_over_seeds(simulation, case):
    results = [
        bs.bsv(simulation, case.space, case.prior, draws=1000, random_seed=seed) for seed in range(200)
    ]
    assert np.std([r.value for r in results], ddof=1) == pytest.approx(
        np.mean([r.mcse for r in results]), rel=0.2
    )
    spread = np.std([r.log_p_reversal for r in results], ddof=1)
    assert spread == pytest.approx(np.mean([r.log_p_mcse for r in results]), rel=0.2, abs=1e-12)


@pytest.mark.parametrize("case", [case for case in CASES if case.bsv], ids=str)
def test_posterior_draws_are_reversals_with_the_reference_mean(simulation, case):
    result = bs.bsv(simulation, case.space, case.prior, delta=case.delta, draws=2000)
    problem, points = result.worst.problem, np.concatenate(result._drawn.posterior.points)
    sensitivity = np.exp(-problem.divergence(points))
    assert len(np.unique(points, axis=0)) == 2000
    assert problem.reverses(points).all()
    assert abs(sensitivity.mean() - case.bsv) < 4 * np.hypot(stats.sem(sensitivity), case.bsv_se)


def test_every_reachable_subset_of_eight_covariates_gets_a_bsv():
    names = [f"x{i}" for i in range(1, 9)]
    study = bs.Study.from_estimates(bs.datasets.simulation_table(8), covariates=names)
    table = bs.scan(study, bs.CovariateShift.subsets(names, sizes=range(1, 8)), draws=500)
    reachable = table[table.reachable]
    assert (len(table), len(reachable)) == (254, 101)
    assert ((reachable.bsv > 0) & (reachable.bsv < reachable.worst_case) & (reachable.ess >= 500)).all()
    assert np.isfinite(reachable.log_p_reversal).all()


def test_ten_thousand_strata_need_no_stored_draws():
    study = table_study(np.ones(10_000), 0.5, np.resize([0.3, 0.71], 10_000))
    result = bs.bsv(study, SHIFT, draws=2600)
    assert result.log_p_reversal == pytest.approx(stats.beta.logcdf(0.2 / 0.41, 5000, 5000), abs=1e-6)
    assert abs(result.value - np.exp(np.euler_gamma - 1)) < 0.001  # KL of a flat Dirichlet tends to 1 - gamma
