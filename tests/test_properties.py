"""Seeded, awkward studies: what must hold in every space."""

import numpy as np
import pandas as pd
import pytest

import bayes_sens as bs
from tests.cases import X, table_study

priors = bs.priors


def awkward(seed):
    """One stratum or many, shares down to 1e-12, tied effects, and risks of 0 and 1."""
    rng = np.random.default_rng(seed)
    size = rng.choice([1, 2, 3, 6, 20])
    weight = np.exp(rng.normal(0, rng.choice([0.3, 3]), size))
    weight[0] *= rng.choice([1, 1, 1e-12])
    mu0, mu1 = rng.random((2, size)).round(rng.choice([1, 8]))
    e = rng.choice([0.2, 0.5, 0.9, 1.0], size, p=[0.3, 0.3, 0.3, 0.1])
    e[-1] = 0.4
    concentration, aggregate = 10 ** rng.uniform(-4, 5), str(rng.choice(["population", "mean", "sum"]))
    arm = int(rng.integers(2))
    options = {"by": ["x"], "aggregate": aggregate}
    confounding = bs.Confounding(**options, bounded=bool(arm))
    space, mirrored, prior = [
        (shift := bs.CovariateShift(by=["x"]), shift, priors.Dirichlet(concentration=concentration)),
        (
            bs.OutcomeShift(arm=arm, **options),
            bs.OutcomeShift(arm=1 - arm, **options),
            priors.Beta(concentration=concentration),
        ),
        (confounding, confounding, priors.TruncatedNormal(sigma=10 ** rng.uniform(-2, 0.3))),
    ][seed % 3]
    study = table_study(weight, mu0, mu1, e)
    delta = study.estimate + rng.choice([-1, 1]) * rng.choice([1e-9, 0.01, 0.1, 0.4])
    return study, space, prior, delta, table_study(weight, mu1, mu0, 1 - e), mirrored


@pytest.mark.parametrize("seed", range(120))
def test_bounds_solvers_and_swapped_arms(seed):
    study, space, prior, delta, swapped, mirrored = awkward(seed)
    result = bs.bsv(study, space, prior, delta=delta, draws=500)
    other = bs.bsv(swapped, mirrored, prior, delta=-delta, draws=500, random_seed=2)
    worst = result.worst
    assert "nan" not in repr(worst).lower().split("stratum")[0]
    for method in ("auto", "slsqp", "dual-ascent"):
        assert bs.worst_case(study, space, delta=delta, method=method).value == pytest.approx(
            worst.value, abs=1e-7
        )
    assert other.worst.value == pytest.approx(worst.value, abs=1e-9)
    if not worst.reachable:
        assert (result.value, result.p_reversal, worst.value) == (0, 0, 0)
        return
    assert np.sign(study.estimate - delta) * (worst.tau - delta) <= 1e-11
    if worst.problem.on_edge:
        assert np.isnan(result.value)
        assert result.notes
        return
    assert 0 <= result.value <= worst.value <= 1
    assert -np.inf < result.log_p_reversal <= 0
    assert abs(result.value - other.value) <= 4 * np.hypot(result.mcse, other.mcse) + 1e-9
    assert (
        abs(result.log_p_reversal - other.log_p_reversal)
        <= 4 * np.hypot(result.log_p_mcse, other.log_p_mcse) + 1e-6
    )


@pytest.mark.parametrize("delta", [-0.4, -0.1, 0.0, 0.3])
def test_adding_a_covariate_never_lowers_a_covariate_shifts_worst_case(simulation, delta):
    spaces = bs.CovariateShift.subsets(X, sizes=range(5))
    values = {frozenset(space.by): bs.worst_case(simulation, space, delta=delta).value for space in spaces}
    assert all(
        values[wide] >= values[narrow] - 1e-12 for wide in values for narrow in values if narrow < wide
    )


@pytest.mark.parametrize("factor", [1e-9, 1e9])
@pytest.mark.parametrize(
    "space",
    [
        bs.CovariateShift(by=["g"]),
        bs.OutcomeShift(arm=0, by=["g"]),
        bs.Confounding(by=["g"]),
        bs.Confounding(by=["g"], additive=True),
    ],
    ids=repr,
)
def test_the_outcomes_unit_changes_nothing(space, factor):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"g": rng.integers(0, 3, 500), "x": rng.normal(size=500), "t": rng.integers(0, 2, 500)}
    )
    data["y"] = 3 + data.t * data.g + rng.exponential(size=500)

    def run(unit):
        study = bs.Study.from_data(
            data.assign(y=data.y * unit), treatment="t", outcome="y", covariates=["g", "x"]
        )
        result = bs.bsv(study, space, delta=0.5 * unit, draws=500)
        return (
            bs.worst_case(study, space, delta=0.5 * unit, method="slsqp").value,
            result.value,
            result.log_p_reversal,
        )

    assert run(factor) == pytest.approx(run(1), rel=1e-5)


@pytest.mark.parametrize("distance", [1e-3, 1e-6, 1e-10])
def test_next_to_the_edge_a_uniform_prior_gives_the_corners_volume(distance):
    study = table_study([0.3, 0.7], 0.5, [0.3, 0.8])
    shares = bs.bsv(study, bs.CovariateShift(by=["x"]), delta=-0.2 + distance)
    assert shares.p_reversal == pytest.approx(distance / 0.5, rel=1e-5)
    risks = bs.bsv(study, bs.OutcomeShift(arm=1, by=["x"]), delta=-0.5 + distance)
    assert abs(risks.log_p_reversal - np.log(distance**2 / (2 * 0.3 * 0.7))) < 4 * risks.log_p_mcse


def test_input_past_a_limit_is_refused_at_once(simulation):
    with pytest.raises(ValueError, match="limit is 100,000"):
        bs.CovariateShift.subsets([f"c{i}" for i in range(60)], sizes=[30])
    with pytest.raises(ValueError, match="draws must be a whole number"):
        bs.bsv(simulation, bs.Confounding(), draws=10**12)
    wide = table_study(np.ones(100_001), 0.5, np.linspace(0, 0.9, 100_001))
    with pytest.raises(ValueError, match="100,001 strata"):
        bs.worst_case(wide, bs.CovariateShift(by=["x"]))
    with pytest.raises(ValueError, match="SLSQP takes at most"):
        bs.worst_case(table_study(np.ones(2000), 0.5, 0.6), bs.Confounding(by=["x"]), method="slsqp")


def test_labelled_priors_align_by_label(simulation):
    space, alpha = bs.CovariateShift(by=["x1"]), pd.Series({"x1=1": 2.0, "x1=0": 9.0})
    forward, backward = (bs.bsv(simulation, space, priors.Dirichlet(alpha=a)) for a in (alpha, alpha[::-1]))
    assert forward.value == backward.value
    assert forward.prior_ranges().loc[("p", "x1=0"), "median"] > 0.8
    with pytest.raises(ValueError, match=r"labels are 'x1=1'.*strata are 'x1=0', 'x1=1'"):
        bs.bsv(simulation, space, priors.Dirichlet(alpha=alpha[:1]))
    with pytest.raises(ValueError, match="does not fit this space"):
        bs.bsv(simulation, space, priors.TruncatedNormal())
    for bad in ({"alpha": [1, 2]}, {"alpha": -1}, {"alpha": 1, "concentration": 2}, {"alpha": alpha - 5}):
        with pytest.raises(ValueError, match=r"alpha|concentration"):
            priors.Dirichlet(**bad)


@pytest.mark.parametrize(("control_events", "delta"), [(0, 0.02), (2, 0.0)])
def test_rare_events_lose_no_bootstrap_replicate(control_events, delta):
    y = np.r_[np.arange(200) < control_events, np.arange(200) < 5]
    data = pd.DataFrame({"t": np.repeat([0, 1], 200), "x": [0, 1] * 200, "y": y})
    study = bs.Study.from_data(data, treatment="t", outcome="y", covariates=["x"])
    spaces = [bs.Confounding(by=["x"]), bs.OutcomeShift(arm=0, by=["x"])]
    table = bs.scan(study, spaces, delta=delta, draws=100, bootstrap=100)  # a failed replicate would warn
    assert (table.worst_case_high == 1).all()


def test_a_reversal_hundreds_of_sigmas_out():
    """eps1 is pinned at its bound, so the rest of the margin falls on a normal tail of eps0."""
    result = bs.bsv(table_study([1], 2e-4, 0.05), bs.Confounding())
    assert result.log_p_reversal == pytest.approx(-(248**2) / 2, rel=1e-3)


def test_a_part_that_cannot_move_changes_nothing_in_a_joint_space():
    study, propensity = table_study([1], 0.3, 0.5, estimator="ipw"), bs.PropensityShift()
    joint, alone = (
        bs.worst_case(study, s, delta=-0.2) for s in (bs.Joint([propensity, bs.CovariateShift()]), propensity)
    )
    assert (joint.value, joint.tipping_point) == (pytest.approx(alone.value), alone.tipping_point)


@pytest.mark.parametrize("call", [bs.worst_case, bs.bsv])
def test_a_large_joint_space_is_refused_before_any_work(call):
    joint = bs.Joint([bs.CovariateShift(by=["x"]), bs.Confounding(by=["x"])])
    with pytest.raises(ValueError, match="SLSQP takes at most"):
        call(table_study(np.ones(1000), 0.3, 0.5), joint, delta=-5)
