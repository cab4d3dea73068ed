"""Laws that are tilted on a grid, against the convolution of their densities."""

import pickle

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayes_sens as bs
from tests.cases import table_study


def convolved(law, strata, total, cap=np.inf, cells=3000):
    """Return log P(sum of r >= total) and the BSV, when each r follows `law` below `cap` and all count alike."""
    step = total / cells
    edges = step * (np.arange(10 * cells + 1) - 0.5).clip(0)
    mass = -np.diff(law.sf(edges.clip(0, cap)), append=law.sf(cap)) / law.cdf(cap)

    def tail(mass):
        beyond = mass[::-1].cumsum()[::-1] - mass / 2  # half of the last cell is past the total
        below, found = np.eye(1, cells + 1)[0], 0.0
        for _ in range(strata - 1):
            whole = np.convolve(below, mass[: cells + 1])
            found = found * mass.sum() + whole[cells + 1 :].sum() + below.sum() * mass[cells + 1 :].sum()
            below = whole[: cells + 1]
        return found * mass.sum() + below @ beyond[cells::-1]

    sensitivity = np.exp(-((step * np.arange(len(mass)) - 1) ** 2) / 2 / strata)
    return np.log(tail(mass)), tail(mass * sensitivity) / tail(mass)


@pytest.mark.parametrize(
    ("prior", "law", "strata", "ratio", "bounded"),
    [
        (bs.priors.LogNormal(sigma=0.2), stats.lognorm(0.2), 1, 3, False),
        (bs.priors.LogNormal(sigma=0.2), stats.lognorm(0.2), 12, 1.5, False),
        (bs.priors.LogNormal(sigma=0.2), stats.lognorm(0.2), 12, 1.5, True),
        (bs.priors.LogNormal(sigma=0.2), stats.lognorm(0.2), 6, 2.2, False),  # one large r, or many small
        (bs.priors.LogNormal(sigma=0.5), stats.lognorm(0.5), 12, 3, False),  # one large r
        (bs.priors.LogNormal(sigma=1), stats.lognorm(1), 4, 3, True),
        (pm.Gamma.dist(0.5, 0.5), stats.gamma(0.5, scale=2), 5, 6, False),
        (pm.StudentT.dist(4, mu=1, sigma=0.02), stats.t(4, 1, 0.02), 5, 1.5, False),
        (pm.Uniform.dist(0.5, 1.7), stats.uniform(0.5, 1.2), 8, 1.5, True),
    ],
    ids=lambda value: str(value) if np.isscalar(value) else "",
)
def test_a_sum_of_ratios_matches_its_convolution(prior, law, strata, ratio, bounded):
    """For the ATT only eps0 counts, and the effect reaches delta when its mean reaches `ratio`."""
    study = table_study(np.ones(strata), 0.25, 0.5, estimand="att")
    space = bs.Confounding(by=["x"], bounded=bounded)
    result = bs.bsv(study, space, prior, delta=0.5 - 0.25 * ratio)
    log_p, value = convolved(law, strata, strata * ratio, 4 if bounded else np.inf)
    assert result.method == "tilted"
    assert abs(result.log_p_reversal - log_p) < 4 * result.log_p_mcse
    assert abs(result.value - value) < 4 * result.mcse
    drawn = pickle.loads(pickle.dumps(result))._drawn.posterior.points.reshape(5000, -1)
    sensitivity = np.exp(-result.worst.problem.divergence(drawn))
    assert result.worst.problem.reverses(drawn).all()
    assert abs(sensitivity.mean() - value) < 4 * stats.sem(sensitivity)


@pytest.mark.parametrize(("sigma", "ratio"), [(0.2, 1.9), (0.2, 2.2), (0.1, 2)])
def test_a_long_jump_is_found_without_waste(sigma, ratio):
    """P(reversal) rests on one large r, and the BSV on that or on many smaller ones."""
    study, space = (
        table_study(np.ones(12), 0.25, 0.5, estimand="att"),
        bs.Confounding(by=["x"], bounded=False),
    )
    result = bs.bsv(study, space, bs.priors.LogNormal(sigma=sigma), delta=0.5 - 0.25 * ratio, method="tilted")
    coarse, fine = (np.array(convolved(stats.lognorm(sigma), 12, 12 * ratio, cells=n)) for n in (2000, 4000))
    log_p, value = (4 * fine - coarse) / 3  # the cells' error goes with the square of their width
    assert abs(result.log_p_reversal - log_p) < 4 * result.log_p_mcse
    assert abs(result.value - value) < 4 * result.mcse
    assert result.acceptance_rate > 0.2


@pytest.mark.parametrize("ratio", [7, 9])
def test_a_bsv_that_rests_on_unlikely_reversals_is_found(ratio):
    """The prior reverses by one huge r, and exp(-D) is far larger where many share the work."""
    study = table_study(np.ones(6), 0.05, 0.5, estimand="att")
    space, prior = bs.Confounding(by=["x"], bounded=False), bs.priors.LogNormal(sigma=0.7)
    result = bs.bsv(study, space, prior, delta=0.5 - 0.05 * ratio, method="tilted")
    coarse, fine = (convolved(stats.lognorm(0.7), 6, 6 * ratio, cells=n)[1] for n in (2000, 4000))
    assert abs(result.value - (4 * fine - coarse) / 3) < 4 * result.mcse < 0.2 * result.value


def test_a_jump_beside_a_slight_stratum_matches_quadrature():
    """The density of the jump then has a cliff, which must not fall between two knots."""
    study, law = table_study([1, 1000], 0.25, 0.5, estimand="att"), stats.lognorm(0.1)
    space = bs.Confounding(by=["x"], bounded=False)
    result = bs.bsv(study, space, bs.priors.LogNormal(sigma=0.1), delta=-0.25)
    slight = law.ppf((np.arange(1000) + 0.5) / 1000)
    log_p = np.log(law.sf((3 * 1001 - slight) / 1000).mean())
    assert abs(result.log_p_reversal - log_p) < 4 * result.log_p_mcse


def test_a_jump_too_long_for_the_grid_is_left_to_smc(monkeypatch):
    study = table_study(np.arange(1, 13), 0.25, 0.5, estimand="att")
    question = study, bs.Confounding(by=["x"], bounded=False), bs.priors.LogNormal(sigma=0.02)
    with pytest.raises(bs.SamplingError, match=r'too far out.*method="smc"'):
        bs.bsv(*question, delta=-0.25, method="tilted")
    monkeypatch.setattr("bayes_sens.sampling.smc.MAX_FREE_VALUES", 1)  # to see that it is reached, at no cost
    with pytest.raises(bs.SamplingError, match="SMC and MCMC take 1 to 1"):
        bs.bsv(*question, delta=-0.25)


def test_a_bare_normal_is_conditioned_on_the_space_like_the_built_in_one():
    study, space = table_study([1, 2, 3], 0.3, [0.5, 0.6, 0.7]), bs.Confounding(by=["x"])
    bare, built_in = (
        bs.bsv(study, space, prior, delta=-0.1)
        for prior in (pm.Normal.dist(1, 0.4), bs.priors.TruncatedNormal(sigma=0.4))
    )
    assert abs(bare.value - built_in.value) < 4 * np.hypot(bare.mcse, built_in.mcse)
    error = np.hypot(bare.log_p_mcse, built_in.log_p_mcse)
    assert abs(bare.log_p_reversal - built_in.log_p_reversal) < 4 * error
    inside = np.diff(stats.norm(1, 0.4).cdf([np.zeros(6), 1 / np.array([0.3] * 3 + [0.5, 0.6, 0.7])]), axis=0)
    assert bare.outside == pytest.approx(1 - inside.prod(), abs=1e-4)


@pytest.mark.parametrize(
    "prior",
    [
        pm.Beta.dist(0.05, 0.05),  # a tenth of it rounds to 1
        pm.Censored.dist(pm.Normal.dist(0.5, 0.5), 0, 1),
        lambda context: pm.Beta("risk", pm.Gamma("a", 4, 2), 2, dims=context.dims),
    ],
    ids=["rounded", "censored", "hierarchical"],
)
def test_what_a_grid_cannot_hold_goes_to_another_method(prior):
    study, space = table_study([1, 2], 0.3, [0.5, 0.6]), bs.OutcomeShift(arm=1, by=["x"])
    assert bs.bsv(study, space, prior, draws=100).method == "rejection"
    with pytest.raises(ValueError, match=r'smooth densities.*method="auto"'):
        bs.bsv(study, space, prior, method="tilted")
