"""`adjust` against plain simulation: draw the cells' means from their own law, apply the violation, and count."""

import pickle

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, stats

import bayes_sens as bs
from tests.cases import NHEFS

SIZE = 400_000
ROLES = {"treatment": "t", "outcome": "y", "covariates": ["g"]}


@pytest.fixture(scope="module")
def data():
    rng, size = np.random.default_rng(0), 6000
    g = rng.choice(3, size, p=[0.5, 0.3, 0.2])
    t = rng.random(size) < 0.3 + 0.15 * g
    return pd.DataFrame({"g": g, "t": t, "y": rng.random(size) < 0.2 + 0.05 * g + t * (0.11 - 0.06 * g)})


class Plain:
    """Each cell's share and risk, as estimated and as a Bayesian with flat priors would draw them."""

    def __init__(self, data):
        self.rng = rng = np.random.default_rng(1)
        people, events = (data.groupby(["t", "g"]).y.agg(how).unstack().to_numpy() for how in ("size", "sum"))
        self.risk_hat, self.share_hat = events / people, people.sum(axis=0) / people.sum()
        self.risk = rng.normal(
            self.risk_hat, np.sqrt(self.risk_hat * (1 - self.risk_hat) / people), (SIZE, 2, 3)
        )
        self.cell = rng.dirichlet(people.ravel(), SIZE).reshape(SIZE, 2, 3)

    def means(self, r=1.0, shift=0.0, shares=None):
        means = (
            self.cell * self.risk
            + self.cell[:, ::-1] * self.risk * r
            + self.cell.sum(axis=1)[:, None] * shift
        )
        growth = np.ones((SIZE, 3)) if shares is None else shares / self.share_hat
        return (
            (means * growth[:, None]).sum(axis=2) / (self.cell.sum(axis=1) * growth).sum(axis=1)[:, None]
        ).T

    def eps(self, eps):
        return np.stack([eps, 1 / eps], axis=1)[..., None]

    def shares(self):
        return self.rng.dirichlet(15 * self.share_hat, SIZE)


def shared(contexts):
    z = pm.Normal("z", 0, 0.02)
    return [context.assumed + sign * z for context, sign in zip(contexts, (1, -1), strict=True)]


CASES = {
    "sampling": (None, None, lambda p: p.means()),
    "shares": (bs.CovariateShift(by=["g"]), None, lambda p: p.means(shares=p.shares())),
    "ratios": (
        bs.Confounding(by=["g"]),
        bs.priors.LogNormal(sigma=0.15),
        lambda p: p.means(r=p.rng.lognormal(0, 0.15, (SIZE, 2, 3))),
    ),
    "eps": (
        bs.Confounding(by=["g"]),
        bs.priors.Eps(pm.LogNormal.dist(np.log(1.1), 0.1)),
        lambda p: p.means(r=p.eps(p.rng.lognormal(np.log(1.1), 0.1, SIZE))),
    ),
    "confounder": (
        bs.Confounding(),
        bs.priors.Confounder(in_treated=pm.Beta.dist(8, 12), in_controls=0.2, risk_ratio=2),
        lambda p: p.means(r=p.eps((1 + p.rng.beta(8, 12, SIZE)) / 1.2)),
    ),
    "risks": (
        bs.OutcomeShift(arm="both", by=["g"]),
        bs.priors.Beta(concentration=200),
        lambda p: p.means(
            shift=p.rng.beta(200 * p.risk_hat, 200 * (1 - p.risk_hat), (SIZE, 2, 3)) - p.risk_hat
        ),
    ),
    "joint": (
        bs.Joint([bs.CovariateShift(by=["g"]), bs.Confounding()]),
        [None, bs.priors.LogNormal(sigma=0.1)],
        lambda p: p.means(r=p.rng.lognormal(0, 0.1, (SIZE, 2, 1)), shares=p.shares()),
    ),
    "one prior for a joint": (
        bs.Joint([bs.OutcomeShift(arm=0), bs.OutcomeShift(arm=1)]),
        shared,
        lambda p: p.means(shift=p.rng.normal(0, 0.02, (SIZE, 1, 1)) * np.array([[1], [-1]])),
    ),
}


def agrees(adjusted, tau, delta):
    """Both sides have Monte Carlo error. Ours is at most that of counting its draws."""
    for value, expected in [
        (delta, adjusted.p_wrong),
        *zip(adjusted.interval(0.9), (0.05, 0.95), strict=True),
    ]:
        error = np.sqrt(expected * (1 - expected) * (1 / len(tau) + 1 / adjusted.draws))
        assert abs(np.mean(tau <= value) - expected) < 4 * error


@pytest.mark.parametrize(("scale", "delta"), [("difference", 0.04), ("ratio", 1.16)])
@pytest.mark.parametrize("case", CASES)
def test_p_wrong_and_the_interval_match_plain_simulation(data, case, scale, delta):
    space, prior, simulate = CASES[case]
    mean0, mean1 = simulate(Plain(data))
    adjusted = bs.adjust(bs.Study.from_data(data, **ROLES, scale=scale), space, prior, delta=delta)
    agrees(adjusted, mean1 - mean0 if scale == "difference" else mean1 / mean0, delta)


def test_a_propensity_shift_matches_plain_simulation(data):
    plain, study = Plain(data), bs.Study.from_data(data, **ROLES, estimator="ipw")
    e = data.groupby("g").t.mean().to_numpy()
    moved = plain.rng.beta(300 * e, 300 * (1 - e), (SIZE, 3))
    parts = plain.cell.sum(axis=1)[:, None] * plain.risk
    tau = (parts[:, 1] * e / moved - parts[:, 0] * (1 - e) / (1 - moved)).sum(axis=1)
    agrees(bs.adjust(study, bs.PropensityShift(by=["g"]), bs.priors.Beta(concentration=300), 0.04), tau, 0.04)


@pytest.mark.parametrize("scale", ["difference", "ratio"])
def test_with_no_space_it_is_the_studys_own_interval(data, scale):
    study = bs.Study.from_data(data, **ROLES, scale=scale)
    low, high = study.interval(0.9)
    assert bs.adjust(study).interval(0.9) == pytest.approx((low, high))
    assert bs.adjust(study, delta=high).p_wrong == pytest.approx(0.05)


def test_a_small_p_wrong_keeps_its_digits():
    """The prior's spread is three times the sampling error, so plain draws would never reach a reversal."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"t": np.arange(40_000) % 2}).assign(y=lambda d: rng.normal(0.2 * d.t))
    study = bs.Study.from_data(data, treatment="t", outcome="y", covariates=[])
    adjusted = bs.adjust(study, bs.OutcomeShift(arm=1), bs.priors.Normal(sigma=0.03))
    spread = np.hypot(study.standard_error, 0.03 * data.y[data.t == 1].std())
    expected = stats.norm.sf(study.estimate / spread)
    assert expected < 1e-8
    assert abs(adjusted.p_wrong - expected) < 4 * adjusted.mcse < expected


def test_the_benchmark_is_the_strongest_covariate_times_a_normal():
    def fit(covariates):
        return bs.Study.from_data(
            bs.datasets.nhefs(), **NHEFS | {"covariates": covariates, "bins": None}, terms="main"
        )

    study, short = fit(NHEFS["covariates"]), fit([name for name in NHEFS["covariates"] if name != "age"])
    assert abs(short.estimate - study.estimate) == pytest.approx(0.010, abs=5e-4)
    row = bs.covariate_benchmarks(study).loc["age"]

    def tail(z):
        low = bs.eps_grid(study, eps0=[row.eps0**z], eps1=[row.eps1**z], value="low", level=0.6).iloc[0, 0]
        tau, law = study.tau(eps0=row.eps0**z, eps1=row.eps1**z), stats.t(study.uncertainty.df)
        return stats.norm.pdf(z, 0, 3) * law.sf((tau - 0.05) * law.ppf(0.8) / (tau - low))

    grid = np.linspace(-24, 24, 49)
    adjusted = bs.adjust(study, bs.Confounding(), bs.priors.Benchmark(3), delta=0.05)
    assert adjusted.prior == "Benchmark(strength=3, covariates=['age'])"
    assert adjusted.p_wrong == pytest.approx(integrate.trapezoid([tail(z) for z in grid], grid), rel=1e-4)


def test_a_group_is_omitted_together_and_bsv_takes_the_prior(nhefs):
    prior = bs.priors.Benchmark(4, covariates=["age", "smokeyrs"])
    others = [name for name in NHEFS["covariates"] if name not in prior.covariates]
    full, short = (
        bs.Study.from_data(bs.datasets.nhefs(), **NHEFS | {"covariates": names, "bins": None}, terms="main")
        for names in (NHEFS["covariates"], others)
    )
    assert prior.fitted(full).omitted.estimate == pytest.approx(short.estimate)
    result = bs.bsv(nhefs, bs.Confounding(), prior, delta=0.15, draws=2000)
    drawn = (
        bs.adjust(nhefs, bs.Confounding(), prior, delta=0.15).idata.posterior["eps"].to_numpy().reshape(-1, 2)
    )
    share = np.mean([nhefs.tau(eps0=eps0, eps1=eps1) <= 0.15 for eps0, eps1 in drawn[:4000]])
    assert abs(result.p_reversal - share) < 4 * np.hypot(np.sqrt(share / 4000), share * result.log_p_mcse)


def test_smd_is_the_spread_of_a_standardised_difference(nhefs):
    shares = bs.adjust(nhefs, bs.CovariateShift(by=["age"]), bs.priors.Dirichlet(smd=0.2)).idata.posterior[
        "p"
    ]
    own = nhefs.strata(["age"])["share"].to_numpy()
    np.testing.assert_allclose(
        shares.std(["chain", "draw"]) / np.sqrt(own * (1 - own)), 0.2, rtol=4 / 20_000**0.5
    )


def test_one_question_has_one_p_wrong(nhefs):
    space, prior = bs.CovariateShift(by=["age"]), bs.priors.Dirichlet(smd=0.25)
    expected, result = bs.adjust(nhefs, space, delta=0.13).p_wrong, bs.bsv(nhefs, space, prior, delta=0.13)
    joint = bs.adjust(nhefs, bs.Joint([bs.Confounding(), space]), delta=0.13)
    assert result.p_wrong == expected == pickle.loads(pickle.dumps(result)).p_wrong
    assert "p_wrong" in repr(result)
    assert bs.scan(nhefs, [space], {"smd": prior}, delta=0.13)["p_wrong"][0] == pytest.approx(expected)
    assert joint.sources.loc[repr(space), "p_wrong"] == pytest.approx(expected)
    assert joint.sources.loc["sampling error", "p_wrong"] == bs.adjust(nhefs, delta=0.13).p_wrong


def test_the_draws_go_into_arviz_and_their_variance_splits_by_source(nhefs):
    adjusted = bs.adjust(nhefs, bs.Joint([bs.Confounding(), bs.CovariateShift(by=["age"])]), delta=0.13)
    tau = adjusted.idata.posterior["tau"].to_numpy()
    assert abs((tau <= 0.13).mean() - adjusted.p_wrong) < 4 * np.sqrt(adjusted.p_wrong / tau.size)
    assert {"tau", "eps", "p"} <= set(az.rhat(adjusted.idata).data_vars)
    alone = bs.covariate_benchmarks(nhefs)["tau"].sub(nhefs.estimate).abs().max()
    assert adjusted.sources["variance_share"].iloc[1] == pytest.approx(
        alone**2 / tau.var(), rel=4 * (2 / tau.size) ** 0.5
    )


def test_a_posteriors_draws_stand_for_sampling_error(data):
    plain = Plain(data)
    mu0, mu1 = (plain.risk[:2000, arm][:, data.g] for arm in (0, 1))
    study = bs.Study.from_posterior(data, **ROLES, mu0=mu0, mu1=mu1)
    effects = plain.risk[:2000, 1] - plain.risk[:2000, 0]
    assert bs.adjust(study, delta=0.05).p_wrong == pytest.approx(np.mean(effects @ plain.share_hat <= 0.05))
    assert bs.adjust(study).interval() == pytest.approx(study.interval())
    tau = (plain.shares() * np.tile(effects, (SIZE // 2000, 1))).sum(axis=1)
    agrees(bs.adjust(study, bs.CovariateShift(by=["g"]), delta=0.04), tau, 0.04)


def test_what_cannot_be_adjusted_says_why(data, simulation):
    study = bs.Study.from_data(data, **ROLES)
    for call, message in [
        (lambda: bs.adjust(study, bs.OutcomeShift(arm=1)), "needs a prior.*use Beta"),
        (lambda: bs.adjust(study, prior=bs.priors.Dirichlet()), "needs the space"),
        (lambda: bs.adjust(simulation), "sampling error is unknown"),
        (
            lambda: bs.adjust(bs.Study.from_data(data, **ROLES | {"covariates": []}), bs.Confounding()),
            "no covariate",
        ),
        (
            lambda: bs.adjust(study, bs.Confounding(additive=True), bs.priors.Eps(1.2)),
            "ratios of Confounding",
        ),
        (
            lambda: bs.adjust(study, CASES["joint"][0], lambda contexts: contexts[0].assumed),
            "must return 2 values",
        ),
        (lambda: bs.priors.Confounder(in_treated=40, in_controls=0.2, risk_ratio=2), "from 0 to 1"),
        (lambda: bs.priors.Dirichlet(smd=1), "between 0 and 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert np.isnan(bs.bsv(simulation, bs.Confounding(), draws=100).p_wrong)


@pytest.mark.parametrize("prior", [bs.priors.Eps(0.3), bs.priors.Confounder(0.9, 0.1, 20)])
def test_a_fixed_eps_that_no_risk_allows_is_refused_in_its_own_terms(nhefs, prior):
    with pytest.raises(ValueError, match=r"counterfactual risk above 1.*bounded=False"):
        bs.adjust(nhefs, bs.Confounding(), prior)
    assert bs.adjust(nhefs, bs.Confounding(bounded=False), prior).estimate != nhefs.estimate
