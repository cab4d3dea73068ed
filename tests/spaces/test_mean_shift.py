"""MeanShift against plain reweighting of the rows, CovariateShift, refits and simulation."""

import pickle
import subprocess
import sys
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import Bounds, brentq
from scipy.special import expit, softmax

import bayes_sens as bs
from bayes_sens.spaces import bind, reweighting
from bayes_sens.spaces.mean_shift import modifier

COLUMNS = {"treatment": "t", "outcome": "y", "covariates": ["age", "income", "group", "sex"], "terms": "main"}
AGE, TWO, ALL = (bs.MeanShift(of=of) for of in (["age"], ["age", "income"], COLUMNS["covariates"]))


def people(rows=1200, seed=0, slope=1.0):
    rng = np.random.default_rng(seed)
    age, other = rng.normal(size=(2, rows))
    group, sex = rng.choice(3, rows, p=[0.6, 0.3, 0.1]), rng.integers(2, size=rows)
    t = rng.random(rows) < expit(0.4 * age + 0.3 * sex)
    y = 9 + age + 0.3 * other + t * (1 + slope * (age - 0.8 * (group == 1))) + rng.normal(size=rows)
    income = 30_000 * np.exp(0.3 * age + 0.4 * other)
    data = pd.DataFrame({"age": 50 + 10 * age, "income": income, "group": group, "sex": sex, "t": t, "y": y})
    return data.assign(w=rng.uniform(0.5, 2, rows), site=rng.integers(40, size=rows))


DATA = people()


@cache
def study_of(**options):
    return bs.Study.from_data(DATA, **COLUMNS, **options)


def standardised(data, names):
    return ((data[names] - data[names].mean()) / data[names].std(ddof=0)).to_numpy()


def effects(study):
    return (study.predictions["mu1"] - study.predictions["mu0"]).to_numpy()


def at_one_tilt(space, tilt):
    """A prior that holds every draw at one tilt."""
    labels = bind(study_of(), space, None).blocks[0].axis.index
    return bs.priors.FromDraws(pd.DataFrame([tilt] * 200, columns=labels))


def posterior_study(data, draws=400):
    rng, x = np.random.default_rng(3), np.column_stack([np.ones(len(data)), standardised(data, ["age"])])
    mu0, mu1 = (rng.normal(centre, 0.2, (draws, 2)) @ x.T for centre in ([9, 1], [10, 2]))
    columns = {name: value for name, value in COLUMNS.items() if name != "terms"}
    return bs.Study.from_posterior(data, **columns, mu0=mu0, mu1=mu1), mu1 - mu0


# The worst case


def test_one_covariate_matches_a_root_of_the_reweighted_rows():
    study, x = study_of(), standardised(DATA, ["age"])[:, 0]
    tilt = brentq(lambda b: softmax(b * x) @ effects(study), -3, 0, xtol=1e-14)
    weights, worst = softmax(tilt * x), bs.worst_case(study, AGE)
    assert worst.divergence == pytest.approx(weights @ np.log(weights * len(x)), rel=1e-6)
    assert worst.optimum.loc["age", "worst"] == pytest.approx(weights @ DATA["age"], rel=1e-6)
    assert (
        worst.tipping_point == f"mean age falls from {DATA['age'].mean():.1f} to {weights @ DATA['age']:.1f}"
    )


def test_a_linear_effect_gives_the_least_divergent_of_all_reweightings():
    study = study_of()
    tilt = brentq(lambda b: softmax(b * effects(study)) @ effects(study), -5, 0, xtol=1e-14)
    assert bs.worst_case(study, ALL).value == pytest.approx(np.exp(tilt * effects(study)).mean(), rel=1e-7)


OPTIONS = [
    {},
    {"estimator": "aipw", "estimand": "att"},
    {"estimator": "ipw"},
    {"estimator": "hajek", "scale": "ratio"},
    {"estimand": "att", "scale": "ratio", "weights": "w"},
    {"estimator": "aipw", "cluster": "site"},
]


@pytest.mark.parametrize("transport", [False, True])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_one_category_is_a_covariate_shift(options, transport):
    study = study_of(**options)
    study = study.transported({"sex=0": 1, "sex=1": 3}, by=["sex"]) if transport else study
    strata, shift, means = study.strata(["group"]), bs.CovariateShift(by=["group"]), bs.MeanShift(of="group")
    delta = (study.estimate + strata["effect"].min()) / 2
    expected, found = (bs.worst_case(study, space, delta=delta) for space in (shift, means))
    assert found.value == pytest.approx(expected.value, rel=1e-7)
    np.testing.assert_allclose(found.optimum["worst"], expected.optimum["worst"], atol=1e-5)
    assert not bs.worst_case(study, means, delta=strata["effect"].min() - 0.01).reachable

    # The same shares bear the same sampling error, but for that of the shares themselves.
    own, theirs = (
        worst.problem.spread(worst.point[None], study.uncertainty.noise(worst.problem.cells)).scale
        for worst in (found, expected)
    )
    assert own == pytest.approx(theirs, rel=0.12)
    untilted = found.problem.spread(np.zeros((1, 3)), study.uncertainty.noise(found.problem.cells))
    assert untilted.scale == pytest.approx(study.standard_error, rel=1e-6)


def test_a_joint_with_one_category_is_that_with_a_covariate_shift():
    values = [
        bs.worst_case(study_of(), bs.Joint([bs.Confounding(by=["sex"]), part], weights=[30, 2])).value
        for part in (bs.CovariateShift(by=["group"]), bs.MeanShift(of=["group"]))
    ]
    assert values[0] == pytest.approx(values[1], rel=1e-6)


def test_rescaling_changes_nothing():
    scaled = DATA.assign(age=2000 - DATA["age"] * 12, income=DATA["income"] / 1e7, y=DATA["y"] * 1e4)
    scaled = scaled.assign(age=-scaled["age"])  # a prior's draws follow the sign
    first, second = (
        [
            (result := bs.bsv(study, TWO, draws=500)).worst.value,
            result.value,
            result.p_reversal,
            result.p_wrong,
        ]
        for study in (study_of(), bs.Study.from_data(scaled, **COLUMNS))
    )
    np.testing.assert_allclose(first, second, rtol=1e-4)


def test_constraints_bind_the_tilts():
    study = study_of()
    held = bs.worst_case(study, TWO, constraints=Bounds([-np.inf, 0], [np.inf, 0]))
    assert held.value == pytest.approx(bs.worst_case(study, AGE).value, rel=1e-6)
    assert not bs.worst_case(study, TWO, constraints=Bounds(-0.1, 0.1)).reachable


def test_the_nearer_side_of_a_curved_effect_is_found():
    x = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    effect = 1.5 + 0.1 * x - 6 * (x > 1.5) * (x - 1.5)  # the slope at the centre points the other way
    table = pd.DataFrame({"x": x, "weight": 50, "propensity": 0.5, "mu0": 9.0, "mu1": 9 + effect + 0.4 * x})
    worst = bs.worst_case(bs.Study.from_estimates(table, covariates=["x"]), bs.MeanShift(of="x"), delta=0.5)
    tilt = brentq(lambda b: softmax(b * x) @ (effect + 0.4 * x) - 0.5, 0.5, 3)
    assert worst.point[0] / x.std() == pytest.approx(tilt, rel=1e-5)


def with_outliers():
    data = people(slope=0).assign(mu0=9.0, mu1=lambda d: 10 + 0.8 * (d["age"] - 50) / 10, e=0.5)
    data.loc[:2, ["income", "mu1"]] = 2e6, -60
    columns = COLUMNS | {
        "estimator": "imputation",
        "predictions": {"mu0": "mu0", "mu1": "mu1", "propensity": "e"},
    }
    return bs.Study.from_data(data, **columns)


def test_a_reversal_by_three_rows_is_refused():
    study = with_outliers()
    alone = bs.bsv(study, bs.MeanShift(of="income"), delta=-0.5)
    assert (alone.reachable, alone.value) == (False, 0)
    assert "handful of rows" in " ".join(str(alone).split())
    both, age = bs.worst_case(study, TWO), bs.worst_case(study, AGE)
    assert both.value == pytest.approx(age.value)
    assert "handful" in str(both)
    assert "handful" not in str(age)
    joint = bs.worst_case(study, bs.Joint([bs.MeanShift(of="income"), bs.Confounding(additive=True)]))
    assert joint.reachable
    assert not joint.problem.refuses(joint.point)


def test_a_reversal_in_the_last_few_rows_is_refused():
    study = study_of()
    edge = np.sort(effects(study)[np.argsort(DATA["age"])[:4]]).mean()
    assert not bs.worst_case(study, AGE, delta=edge + 0.05).reachable
    assert bs.worst_case(study, AGE, delta=edge + 2.2).reachable


# The prior


def awkward():
    rng, data = np.random.default_rng(5), people(3000)
    extra = {f"is{level}": 1 * (data["group"] == level) for level in range(3)}
    extra |= {"one": 1, "twice": 2 * data["age"], "rare": 1 * (rng.random(3000) < 0.02)}
    extra |= {"wealth": np.exp(1.3 * rng.normal(size=3000))}
    data = data.assign(**extra)
    return data, bs.Study.from_data(data, **COLUMNS | {"covariates": [*COLUMNS["covariates"], *extra]})


def test_the_prior_moves_each_mean_by_sigma_with_the_covariates_correlations():
    data, study = awkward()
    adjusted = bs.adjust(study, bs.MeanShift(of=study.covariates))
    tilts = adjusted.idata.posterior["b"].to_series().unstack().drop_duplicates()
    levels = {label: data[label.split("=")[0]] == int(label[-1]) for label in tilts if "=" in label}
    names = [label for label in tilts if label != "one=1"]
    x = standardised(data.assign(**levels).astype(float), names)
    moves = softmax(tilts[names].to_numpy() @ x.T, axis=1) @ x
    error = np.sqrt((stats.kurtosis(moves) + 2) / len(moves)) / 2
    assert (np.abs(moves.std(axis=0) / 0.25 - 1) < 4 * error).all()
    assert np.abs(moves.mean(axis=0)).max() < 4 * 0.25 / np.sqrt(len(moves))
    assert np.abs(np.corrcoef(moves.T) - np.corrcoef(x.T)).max() < 4.5 / np.sqrt(len(moves))
    assert bs.worst_case(study, bs.MeanShift(of=["one", "age"])).held == ("mean in one=1",)
    assert not bs.bsv(study, bs.MeanShift(of="one")).reachable


def test_prior_ranges_are_in_means():
    mean, sd = DATA["age"].mean(), DATA["age"].std(ddof=0)
    ranges = bs.prior_ranges(study_of(), AGE).loc["mean", "age"]
    np.testing.assert_allclose(ranges, mean + 0.25 * sd * stats.norm.ppf([0.5, 0.05, 0.5, 0.95]))
    custom = bs.prior_ranges(study_of(), AGE, at_one_tilt(AGE, [0.3])).loc["mean", "age"]
    assert custom["median"] == pytest.approx(softmax(0.3 * standardised(DATA, ["age"])[:, 0]) @ DATA["age"])


# The BSV


def by_quadrature(delta, of_tilt):
    """Return the BSV and log P(reversal) of age, under a Normal(0, 0.25) on its tilt or on its mean."""
    x, tilts = standardised(DATA, ["age"])[:, 0], np.linspace(-3, 2, 5001)
    weights = softmax(np.outer(tilts, x), axis=1)
    normal = tilts if of_tilt else weights @ x
    mass = stats.norm.pdf(normal, 0, 0.25) * np.gradient(normal)
    margin = weights @ effects(study_of()) - delta
    mass *= (0.5 - margin / np.abs(np.gradient(margin))).clip(0, 1)
    return mass @ np.exp(-(weights * np.log(weights * len(x))).sum(axis=1)) / mass.sum(), np.log(mass.sum())


def custom(context):
    import pymc as pm

    return pm.Normal("b", 0, 0.25, dims=context.dims)


@pytest.mark.parametrize(
    ("method", "prior", "delta"),
    [
        ("tilted", None, 0.5),
        ("auto", None, -0.8),
        ("rejection", None, 0.5),
        ("smc", None, 0.0),
        ("auto", custom, 0.5),
        ("smc", custom, 0.0),
    ],
)
def test_every_method_matches_quadrature(method, prior, delta):
    result = bs.bsv(study_of(), AGE, prior, delta=delta, method=method, draws=1000)
    value, log_p = by_quadrature(delta, prior is custom)
    assert abs(result.value - value) < 4 * result.mcse
    assert abs(result.log_p_reversal - log_p) < 4 * result.log_p_mcse
    posterior = pickle.loads(pickle.dumps(result)).idata.posterior
    assert posterior["tau"].max() <= delta + 1e-9
    assert posterior["covariate_mean"].max() < DATA["age"].mean()


def test_pymc_gets_the_gradient_that_nuts_needs():
    from bayes_sens.core.compat import load_pymc
    from bayes_sens.priors.choice import choose

    load_pymc()
    import pytensor
    import pytensor.tensor as pt

    from bayes_sens.priors.custom.tilt import Balance

    problem, z, at = bind(study_of(), TWO, None), pt.vector(), np.array([-1.0, 0.5])
    law = choose(problem, None, None).laws[0]
    gradient = pytensor.function([z], pt.grad(problem.margin(Balance(law)(z)), z), mode="FAST_COMPILE")
    expected = [
        (problem.margin(law.at(at + step)) - problem.margin(law.at(at - step))) / 0.2
        for step in 0.1 * np.eye(2)
    ]
    np.testing.assert_allclose(gradient(at), expected, atol=0.02 * np.linalg.norm(expected))


def test_the_tilted_sampler_agrees_with_rejection_in_several_dimensions():
    plain, tilted = (
        bs.bsv(study_of(), ALL, delta=0.35, method=m, draws=1000) for m in ("rejection", "tilted")
    )
    assert abs(plain.value - tilted.value) < 4 * np.hypot(plain.mcse, tilted.mcse)
    assert abs(plain.log_p_reversal - tilted.log_p_reversal) < 4 * np.hypot(
        plain.log_p_mcse, tilted.log_p_mcse
    )


@pytest.mark.parametrize("estimator", ["imputation", "aipw"])
def test_a_subsample_stands_in_for_a_large_study(estimator, monkeypatch):
    data, tilts = people(30_000), np.random.default_rng(0).normal(0, 0.2, (40, 6))
    found = []
    for limit in (reweighting.EXACT_ROWS, 10**6):
        monkeypatch.setattr(reweighting, "EXACT_ROWS", limit)
        study = bs.Study.from_data(data, **COLUMNS, estimator=estimator)
        problem = bind(study, bs.Joint([ALL, bs.Confounding(by=["sex"])]), None)
        points = np.hstack([tilts, np.tile([1.02, 1, 0.99, 1], (40, 1))])
        spread = problem.spread(points, study.uncertainty.noise(problem.cells))
        found.append((spread, problem.divergence(points), bs.worst_case(study, ALL).value))
    (rough, rough_kl, rough_worst), (exact, exact_kl, exact_worst) = found
    assert rough_worst == pytest.approx(exact_worst, rel=1e-7)
    assert np.sqrt(np.mean(((rough.centre - exact.centre) / exact.scale) ** 2)) < 0.5
    assert np.median(np.abs(rough.scale / exact.scale - 1)) < 0.05
    assert np.median(np.abs(rough_kl / exact_kl - 1)) < 0.02


def test_a_subsample_keeps_a_small_treated_arm(monkeypatch):
    data, found = people(14_000), []
    data = data[~data["t"] | (data.index % 40 == 0)]
    for limit in (5000, 10**6):
        monkeypatch.setattr(reweighting, "EXACT_ROWS", limit)
        study = bs.Study.from_data(data, **COLUMNS, estimator="aipw", estimand="att")
        found.append(bs.adjust(study, ALL, draws=500).interval())
    np.testing.assert_allclose(*found, atol=0.5 * study.standard_error)


# The adjusted effect


@pytest.mark.parametrize("options", [{}, {"estimator": "aipw", "estimand": "att", "scale": "ratio"}], ids=str)
def test_a_tilts_sampling_error_is_its_spread_over_samples(options):
    runs, found, only_age = 120, [], {"covariates": ["age", "sex"]}
    for seed in range(runs):
        study = bs.Study.from_data(
            people(500, seed).assign(y=lambda d: d["y"] + 5), **COLUMNS | only_age, **options
        )
        problem = bind(study, bs.Joint([AGE, bs.Confounding()]), None)
        spread = problem.spread(np.array([[-0.7, 1.1, 1.0]]), study.uncertainty.noise(problem.cells))
        found.append([spread.centre[0], spread.scale[0]])
    centre, scale = np.transpose(found)
    assert np.sqrt(np.mean(scale**2)) == pytest.approx(centre.std(), rel=4 / np.sqrt(2 * runs))


def test_adjust_matches_plain_simulation_of_a_posterior():
    study, draws = posterior_study(DATA)
    x, rng = standardised(DATA, ["age"])[:, 0], np.random.default_rng(1)
    tilts = np.linspace(-1.5, 1.5, 601)
    weights = softmax(np.outer(tilts, x), axis=1)
    nearest = np.abs(weights @ x - 0.25 * rng.normal(size=(8000, 1))).argmin(axis=1)
    tau = (weights @ draws.T)[nearest, rng.integers(len(draws), size=8000)]
    adjusted, wrong = bs.adjust(study, AGE, delta=0.5), np.mean(tau <= 0.5)
    assert abs(adjusted.p_wrong - wrong) < 4 * np.hypot(np.sqrt(wrong / 8000), adjusted.mcse)
    low, high = adjusted.interval(0.8)
    assert np.mean((low < tau) & (tau < high)) == pytest.approx(0.8, abs=4 * np.sqrt(0.16 / 8000))


@pytest.mark.parametrize("delta", [0.4, -0.6])
def test_p_wrong_matches_quadrature_however_small(delta):
    study, x = study_of(), standardised(DATA, ["age"])[:, 0]
    problem, tilts = bind(study, AGE, delta), np.linspace(-2.5, 2.5, 801)
    means = softmax(np.outer(tilts, x), axis=1) @ x
    tails = problem.spread(tilts[:, None], study.uncertainty.noise(problem.cells)).tail(delta, 1)
    expected = stats.norm.pdf(means, 0, 0.25) * np.gradient(means) @ tails
    assert bs.adjust(study, AGE, delta=delta).p_wrong == pytest.approx(expected, rel=0.05)


def test_noise_in_many_slopes_does_not_drown_the_estimate():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(1500, 30))).add_prefix("x").assign(t=rng.random(1500) < 0.5)
    widths = []
    for slope in (0, 1):
        outcome = data.assign(y=data["t"] * (1 + slope * data["x0"]) + rng.normal(size=1500))
        study = bs.Study.from_data(
            outcome, treatment="t", outcome="y", covariates=list(data)[:30], terms="main"
        )
        widths.append(np.ptp(bs.adjust(study, bs.MeanShift(of=study.covariates)).interval()))
        widths[-1] /= 2 * 1.96 * np.hypot(study.standard_error, 0.25 * slope)
    assert 1 <= widths[0] < 1.5  # taken at face value, the slopes would make it sqrt(1 + 2 * 30 / 16) = 2.2
    assert widths[1] == pytest.approx(1, abs=0.15)


def test_a_joint_adds_its_parts_and_needs_no_pymc():
    study = study_of()
    joint = bs.adjust(study, bs.Joint([ALL, bs.Confounding()]), delta=0.3)
    assert joint.sources.loc[repr(ALL), "p_wrong"] == pytest.approx(bs.adjust(study, ALL, delta=0.3).p_wrong)
    assert joint.p_wrong > joint.sources["p_wrong"].max()
    code = (
        "import sys, bayes_sens as bs; space = bs.MeanShift(of=['age', 'educ'])\n"
        "s = bs.Study.from_data(bs.datasets.nsw(), treatment='treat', outcome='re78', covariates=space.of)\n"
        "repr(bs.bsv(s, space, delta=1500, draws=100)), bs.adjust(s, bs.Joint([space, bs.Confounding()]), draws=100)\n"
        "assert 'pymc' not in sys.modules and 'pytensor' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


# Findings


def test_modifier_names_the_covariate_and_holds_its_level():
    assert modifier(study_of())[0] == "age"
    assert modifier(study_of(cluster="site"))[1] < 1e-6
    assert modifier(posterior_study(DATA)[0])[0] == "age"
    named = [modifier(bs.Study.from_data(people(400, seed, 0), **COLUMNS))[1] < 0.2 for seed in range(100)]
    assert stats.binomtest(sum(named), 100, 0.2, "greater").pvalue > 0.001
    assert modifier(bs.Study.from_data(DATA, treatment="t", outcome="y", covariates=[])) == ("", 1.0)


def test_a_sure_posterior_does_not_make_a_modifier_of_noise():
    named = 0
    for rng in map(np.random.default_rng, range(60)):
        data = pd.DataFrame(rng.normal(size=(300, 3)), columns=["z", "noise", "y"]).assign(t=[0, 1] * 150)
        mu1 = rng.normal(1, 0.01, (50, 1)) * data["z"].to_numpy() ** 2
        columns = {"treatment": "t", "outcome": "y", "covariates": ["noise"]}
        named += modifier(bs.Study.from_posterior(data, **columns, mu0=0 * mu1, mu1=mu1))[1] < 0.05
    assert named <= stats.binom.isf(0.001, 60, 0.05)


def test_a_scan_tells_a_modifier_from_noise():
    spaces = bs.MeanShift.subsets(["age", "sex"], sizes=1)
    table = bs.scan(study_of(), spaces, delta=0.4, draws=100, bootstrap=40, progressbar=False).set_index("by")
    assert table.loc["age", "heterogeneity_p"] < 0.05 < table.loc["sex", "heterogeneity_p"]
    assert (
        table.loc["age", "worst_case_low"]
        < table.loc["age", "worst_case"]
        < table.loc["age", "worst_case_high"]
    )
    assert table.loc["age", "top_share"] > 0.9


def test_a_replicates_slopes_vary_as_those_of_samples_do():
    from bayes_sens.ranking.uncertainty import _Bootstrap
    from bayes_sens.study.replicates import Replicates

    samples = [bs.Study.from_data(people(400, seed), **COLUMNS) for seed in range(100)]
    problem = bind(samples[0], AGE, None)
    replicates = _Bootstrap(samples[0], Replicates(samples[0], [], 300, 1)).problems(AGE, problem)
    spread = np.std([bind(study, AGE, None).differences for study in samples])
    assert np.std([each.differences for each in replicates]) == pytest.approx(
        spread, rel=4 * np.sqrt(1 / 200 + 1 / 600)
    )


@pytest.mark.parametrize("space", [AGE, ALL, bs.Joint([TWO, bs.Confounding()])], ids=repr)
def test_plots_and_the_methods_paragraph(space):
    study = study_of()
    result = bs.bsv(study, space, delta=0.3, draws=200)
    for plot in (bs.plots.shares, bs.plots.tau, bs.plots.boundary):
        assert plot(result).has_data()
    labels = [label.get_text() for label in bs.plots.shares(result).get_yticklabels()]
    plt.close("all")
    assert any("age" in label for label in labels)
    assert "exponential tilt" in bs.methods_paragraph(study, result)


def test_the_plotted_boundary_passes_through_the_worst_case():
    result = bs.bsv(study_of(), TWO, delta=0.0, draws=100)
    panel = bs.plots.boundary(result, x="age", y="income")
    line = np.vstack([path.vertices for path in panel.collections[0].get_paths()])
    plt.close("all")
    assert np.linalg.norm(line - result.worst.optimum["smd"].to_numpy(), axis=1).min() < 0.02


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bs.MeanShift(of=[]), "needs a covariate"),
        (lambda: bs.worst_case(study_of(), bs.MeanShift(of="height")), "No covariate named 'height'"),
        (lambda: bs.Joint([AGE, bs.CovariateShift(by=["sex"])]), "same thing"),
        (lambda: bs.bsv(study_of(), AGE, bs.priors.Dirichlet()), "use Normal"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_control_far_beyond_the_treated_overflows_nothing():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": np.r_[rng.normal(size=399), 40], "t": [1, 0] * 200, "y": rng.normal(size=400)})
    study = bs.Study.from_data(data, treatment="t", outcome="y", covariates=["x"], estimand="att")
    assert bind(study, bs.MeanShift(of=["x"]), None).refuses(np.array([12.0]))
