import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint
from scipy.special import rel_entr

import bayes_sens as bs
from bayes_sens.optimize import dual_ascent
from bayes_sens.spaces import bind
from tests.cases import CASES, simulation_study, table_study

SHIFT = bs.CovariateShift(by=["x"])
THREE = table_study([0.5, 0.3, 0.2], 0.5, [0.9, 0.4, 0.1])  # effects 0.4, -0.1 and -0.4


def bernoulli_kl(a, b):
    return rel_entr(a, b) + rel_entr(1 - a, 1 - b)


@pytest.mark.parametrize("method", ["auto", "slsqp", "dual", "dual-ascent"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_reference_values(simulation, case, method):
    worst = bs.worst_case(simulation, case.space, delta=case.delta, method=method)
    assert worst.value == pytest.approx(case.worst_case, abs=1e-7)
    assert worst.reachable == (case.worst_case > 0)
    assert 0 <= worst.gap < 1e-8


@pytest.mark.parametrize(
    ("aggregate", "weight"), [("population", [0.125, 0.375]), ("mean", 0.25), ("sum", 1.0)]
)
def test_unbounded_confounding_is_a_projection(aggregate, weight):
    study = table_study([1, 3], [0.2, 0.3], [0.3, 0.35], propensity=[0.4, 0.7])
    slopes = np.array([[0.25 * 0.4 * 0.2, 0.75 * 0.7 * 0.3], [0.25 * 0.6 * 0.3, 0.75 * 0.3 * 0.35]])
    worst = bs.worst_case(study, bs.Confounding(by=["x"], aggregate=aggregate))
    assert worst.divergence == pytest.approx(study.estimate**2 / (slopes**2 / weight).sum())
    assert (worst.optimum[["eps0", "eps1"]] > 1).all(axis=None)


def test_a_counterfactual_risk_stops_at_one():
    study = table_study([1], 0.9, 0.95, propensity=0.9)
    bounded, free = (bs.worst_case(study, bs.Confounding(bounded=flag), delta=-0.1) for flag in (True, False))
    assert bounded.optimum.eps0["all"] == pytest.approx(1 / 0.9)
    assert bounded.value < free.value
    assert study.tau(**bounded.optimum.loc["all", ["eps0", "eps1"]]) == pytest.approx(-0.1)


def test_coordinates_that_cannot_move_are_held_and_reported():
    study = table_study([1, 1], [0.0, 0.4], [1.0, 0.3])
    worst = bs.worst_case(study, bs.OutcomeShift(arm=1, by=["x"]), delta=0.4)
    assert worst.optimum.worst.tolist() == pytest.approx([1, 0.2])
    assert worst.divergence == pytest.approx(bernoulli_kl(0.2, 0.3))
    assert worst.held == ("mu in x=0",)
    assert bs.worst_case(study, bs.Confounding(by=["x"])).held == ("eps0 in x=0",)


def test_the_edge_is_reachable_and_beyond_it_is_not():
    assert bs.worst_case(THREE, SHIFT, delta=-0.4).value == pytest.approx(0.2)
    assert bs.worst_case(THREE, SHIFT, delta=-0.4 + 1e-10).value == pytest.approx(0.2)
    beyond = bs.worst_case(THREE, SHIFT, delta=-0.4 - 1e-10)
    assert (beyond.value, beyond.reachable) == (0, False)
    assert "No violation" in repr(beyond)
    with pytest.raises(ValueError, match="equals delta"):
        bs.worst_case(THREE, SHIFT, delta=0.09)


@pytest.mark.parametrize(
    "constraint",
    [
        LinearConstraint([0, 0, 1], ub=0.22),
        LinearConstraint([0, 0, 1], 0.22, 0.22),
        Bounds(0, [1, 1, 0.22]),
        NonlinearConstraint(lambda p: p[2] ** 2, 0, 0.22**2),
        {"type": "ineq", "fun": lambda p, cap: cap - p[2], "args": (0.22,)},
    ],
)
def test_a_binding_constraint_leaves_one_point(constraint):
    p = np.linalg.solve([[1, 1, 1], [0.4, -0.1, -0.4], [0, 0, 1]], [1, 0, 0.22])
    worst = bs.worst_case(THREE, SHIFT, constraints=[constraint])
    np.testing.assert_allclose(worst.point, p, atol=1e-7)
    assert worst.gap < 1e-8 if isinstance(constraint, LinearConstraint | Bounds) else np.isnan(worst.gap)


def test_constraints_can_put_a_reversal_out_of_reach():
    assert not bs.worst_case(THREE, SHIFT, constraints=LinearConstraint([1, 0, 0], lb=0.6)).reachable
    with pytest.raises(ValueError, match="No point of the space"):
        bs.worst_case(THREE, SHIFT, constraints=LinearConstraint([1, 0, 0], lb=2))
    with pytest.raises(ValueError, match="2 columns, but the space has 3"):
        bs.worst_case(THREE, SHIFT, constraints=LinearConstraint([1, 0], lb=0))
    with pytest.raises(ValueError, match="no constraints"):
        bs.worst_case(THREE, SHIFT, method="dual", constraints=Bounds(0, 1))


def test_a_solver_that_has_not_converged_raises(monkeypatch):
    monkeypatch.setattr(dual_ascent, "ASCENT_STEPS", 2)
    with pytest.raises(bs.ConvergenceError):
        bs.worst_case(THREE, SHIFT, method="dual-ascent")


@pytest.mark.parametrize("seed", range(12))
def test_propensity_shift_matches_a_grid(seed):
    rng = np.random.default_rng(seed)
    q, e, (mu0, mu1) = rng.dirichlet([0.7, 0.7]), rng.uniform(0.1, 0.9, 2), rng.uniform(0.1, 0.9, (2, 2))
    study = table_study(q, mu0, mu1, e, estimator="ipw")
    delta = study.estimate + rng.uniform(-0.8, 0.8)
    # Put one propensity on a grid and solve eq. 12 for the other, which tau falls with.
    least = np.inf
    grid = 1 / (1 + np.exp(np.linspace(-14, 14, 40001)))
    for a, b in ((0, 1), (1, 0)):
        own, other = (q[s] * (mu1[s] * e[s] / grid - mu0[s] * (1 - e[s]) / (1 - grid)) for s in (a, b))
        solved = np.interp(delta - own, other, grid, left=np.nan, right=np.nan)
        least = min(least, np.nanmin(q[a] * bernoulli_kl(grid, e[a]) + q[b] * bernoulli_kl(solved, e[b])))
    worst = bs.worst_case(study, bs.PropensityShift(by=["x"]), delta=delta)
    assert worst.divergence == pytest.approx(least, abs=1e-6)
    assert np.isnan(worst.gap)


def test_joint_law_shift_reweights_equation_13():
    study = table_study([1], 0.3, 0.6, propensity=0.25, estimator="ipw")
    table = bs.worst_case(study, bs.JointLawShift()).optimum
    np.testing.assert_allclose(table.assumed, [0.75 * 0.7, 0.75 * 0.3, 0.25 * 0.4, 0.25 * 0.6])
    np.testing.assert_allclose(table.effect, [0, -1 / 0.75, 0, 1 / 0.25])
    assert table.worst @ table.effect == pytest.approx(0, abs=1e-10)


def test_joint_tau_is_equation_2_with_every_part_changed(simulation):
    parts = [
        bs.Confounding(by=["x3"], bounded=False),
        bs.CovariateShift(by=["x1"]),
        bs.OutcomeShift(arm=1, by=["x2"], where={"x4": 1}),
    ]
    worst = bs.worst_case(simulation, bs.Joint(parts, weights=[1, 2, 0.5]), delta=0.2)
    cells, (r, p, mu) = (
        bs.datasets.simulation_table(),
        (worst.optimum.loc[name] for name in ("r", "p", "mu1")),
    )
    weight = cells.weight * (p.worst / p.assumed).to_numpy()[cells.x1]
    mu1 = 1 - (1 - cells.mu1) * np.where(
        cells.x4, ((1 - mu.worst) / (1 - mu.assumed)).to_numpy()[cells.x2], 1
    )
    e, eps0, eps1 = cells.propensity, r.eps0.to_numpy()[cells.x3], r.eps1.to_numpy()[cells.x3]
    assert weight @ (mu1 * (e + (1 - e) / eps1) - cells.mu0 * (1 - e + e * eps0)) == pytest.approx(0.2)
    assert worst.contributions.divergence.iloc[1] == pytest.approx(2 * rel_entr(p.worst, p.assumed).sum())
    assert worst.contributions.sum().tolist() == pytest.approx([worst.divergence, 0.2 - simulation.estimate])


@pytest.mark.parametrize("delta", [-0.6, 0.0, 0.3, 0.55])
@pytest.mark.parametrize("estimator", ["imputation", "ipw"])
def test_a_joint_worst_case_is_at_least_each_parts(estimator, delta):
    study = simulation_study(estimator=estimator)
    model = bs.PropensityShift(by=["x2"]) if estimator == "ipw" else bs.OutcomeShift(arm=0, by=["x2"])
    parts = [bs.CovariateShift(by=["x1", "x2"]), model, bs.Confounding(by=["x4"])]
    joint = bs.worst_case(study, bs.Joint(parts), delta=delta)
    assert joint.tau == pytest.approx(delta, abs=1e-9)
    assert joint.value > max(bs.worst_case(study, part, delta=delta).value for part in parts)


def test_a_joint_space_reaches_what_no_part_does():
    study = table_study([1, 1], [0.2, 0.6], 0.7)  # together the parts reach 0 - 0.6, and no further
    parts = [SHIFT, bs.OutcomeShift(arm=1)]
    assert not any(bs.worst_case(study, part, delta=-0.5).reachable for part in parts)
    p, m = np.meshgrid(np.linspace(0, 1, 2001), np.linspace(0, 1, 2001))
    grid = (bernoulli_kl(p, 0.5) + bernoulli_kl(m, 0.7))[m - 0.2 - 0.4 * p <= -0.5 + 1e-12].min()
    assert bs.worst_case(study, bs.Joint(parts), delta=-0.5).divergence == pytest.approx(grid, abs=1e-4)
    assert not bs.worst_case(study, bs.Joint(parts), delta=-0.61).reachable


def test_a_joint_space_is_each_part_alone_and_keeps_every_risk_possible(nhefs):
    parts = [
        bs.CovariateShift(by=["age", "sex"]),
        bs.OutcomeShift(arm=0, by=["race"]),
        bs.Confounding(by=["active"]),
    ]
    joint, rng = bind(nhefs, bs.Joint([*parts, bs.OutcomeShift(arm=1)]), 0.1), np.random.default_rng(0)
    for alone in joint.parts:
        a = rng.uniform(alone.lower, alone.upper)
        a /= a.sum() if alone is joint.parts[0] else 1
        point = np.concatenate([a if part is alone else part.assumed for part in joint.parts])
        assert joint.tau(point) == pytest.approx(alone.tau(a))
    corners = np.where(rng.random((5000, len(joint.assumed))) < 0.5, joint.lower, joint.upper)
    corners[:, :6] = np.eye(6)[rng.integers(6, size=5000)]
    assert np.abs(joint.tau(corners)).max() == pytest.approx(1)


def test_redundant_and_boundary_constraints(simulation):
    space, first = bs.CovariateShift(by=["x1", "x2"]), [1, 1, 0, 0]
    margin = simulation.strata(["x1"]).share.to_numpy()
    one = bs.worst_case(simulation, space, constraints=LinearConstraint(first, margin[0], margin[0]))
    both = bs.worst_case(
        simulation, space, constraints=LinearConstraint([first, [0, 0, 1, 1]], margin, margin)
    )
    assert both.value == pytest.approx(one.value)
    excluded = bs.worst_case(THREE, SHIFT, constraints=Bounds(0, [1, 0, 1]))
    assert excluded.divergence == pytest.approx(rel_entr([0.5, 0.5], [0.5, 0.2]).sum())
    att = simulation_study(estimand="att")
    held = bs.worst_case(att, bs.Confounding(), constraints=Bounds([0, 1], [5, 1]))
    assert held.value == pytest.approx(bs.worst_case(att, bs.Confounding()).value)


def test_a_ratio_is_refused_where_the_fitted_mean_is_negative():
    x = np.tile(np.linspace(0, 1, 50), 2)
    data = pd.DataFrame({"x": x, "g": x < 0.2, "t": np.repeat([0, 1], 50), "y": x**6})
    fitted = data.assign(m=np.polyval(np.polyfit(x, data.y, 1), x))
    roles = {"treatment": "t", "outcome": "y", "covariates": ["g"], "predictions": {"mu0": "m", "mu1": "m"}}
    study = bs.Study.from_data(fitted, **roles, estimator="imputation")
    with pytest.raises(ValueError, match=r"negative in 'g=True'.*additive=True"):
        bs.worst_case(study, bs.Confounding(by=["g"]), delta=0.1)


def test_controls_outside_the_treateds_strata_are_accounted_for():
    data = bs.datasets.simulation(3000).query("not (x1 == 1 and x2 == 1 and t == 1)")
    roles = {"treatment": "t", "outcome": "y", "covariates": ["x1", "x2"], "estimand": "att"}
    study, space = bs.Study.from_data(data, **roles, estimator="aipw"), bs.CovariateShift(by=["x1", "x2"])
    assert "Controls in strata with no treated" in repr(bs.worst_case(study, space))
    pooled = bs.worst_case(study, bs.CovariateShift(by=["x1", "x2"], pool=1)).optimum
    assert pooled.share @ pooled.effect == pytest.approx(study.estimate)
    with pytest.raises(ValueError, match="stratum with one arm"):
        bs.worst_case(bs.Study.from_data(data, **roles, estimator="ipw"), space)


def test_continuous_outcomes_are_measured_in_residual_sds():
    table = pd.DataFrame({"x": [0, 1], "weight": [1, 3], "propensity": 0.25, "mu0": -1.0, "mu1": [0.0, 2.0]})
    study = bs.Study.from_estimates(table.assign(sd0=2.0, sd1=5.0), covariates=["x"])
    assert bs.worst_case(study, bs.OutcomeShift(arm=1, by=["x"])).divergence == pytest.approx(
        2.5**2 / (2 * 5**2)
    )
    additive = bs.worst_case(study, bs.Confounding(by=["x"], additive=True))
    assert additive.divergence == pytest.approx(2.5**2 / (2 * ((0.25 * 2) ** 2 + (0.75 * 5) ** 2)))
    with pytest.raises(ValueError, match="additive=True"):
        bs.worst_case(study, bs.Confounding())
    with pytest.raises(ValueError, match="sd0 and sd1"):
        bs.worst_case(bs.Study.from_estimates(table, covariates=["x"]), bs.OutcomeShift(arm=1))


def test_thin_strata_are_flagged_and_can_be_pooled():
    counts = pd.DataFrame(
        [
            (x, t, y, n)
            for x, size in enumerate([200, 300, 20, 1])
            for t, y, n in [(0, 0, size), (1, 1, size), (1, 0, 2)]
        ]
        + [(4, 1, 0, 1), (0, 0, 1, 50)],
        columns=["x", "t", "y", "n"],
    )
    roles = {"treatment": "t", "outcome": "y", "covariates": ["x"], "weights": "n", "weight_type": "counts"}
    study = bs.Study.from_data(counts, **roles)
    assert "x=4" in bs.worst_case(study, SHIFT, delta=0.5).thin_strata
    pooled = bs.worst_case(study, bs.CovariateShift(by=["x"], pool=10), delta=0.85)
    assert pooled.optimum.n_control.to_dict() == {"x=0": 250, "x=1": 300, "thin strata, pooled": 21}
    assert pooled.optimum.share @ pooled.optimum.effect == pytest.approx(study.estimate)
    assert not pooled.thin_strata
    ipw = bs.Study.from_data(counts.assign(e=0.5), **roles, estimator="ipw", predictions={"propensity": "e"})
    with pytest.raises(ValueError, match="stratum with one arm: 'x=4'"):
        bs.worst_case(ipw, SHIFT)


@pytest.mark.parametrize(
    ("estimator", "space", "message"),
    [
        ("ipw", bs.OutcomeShift(arm=1), "no outcome model"),
        ("imputation", bs.PropensityShift(), "assumption of IPW"),
        ("aipw", bs.JointLawShift(), "assumption of IPW"),
        ("aipw", bs.CovariateShift(by=["x9"]), "No covariate named 'x9'"),
        ("aipw", bs.OutcomeShift(arm=1, where={"x1": 7}), "no level 7"),
    ],
)
def test_a_space_that_the_study_lacks_is_refused(estimator, space, message):
    with pytest.raises(ValueError, match=message):
        bs.worst_case(simulation_study(estimator=estimator), space)


def test_results_are_frozen_pickle_and_escape_labels():
    table = pd.DataFrame(
        {"x": ["<script>", "b"], "weight": 1, "propensity": 0.5, "mu0": 0.5, "mu1": [0.2, 0.9]}
    )
    worst = bs.worst_case(bs.Study.from_estimates(table, covariates=["x"]), SHIFT)
    assert "<script>" in repr(pickle.loads(pickle.dumps(worst)))
    assert "<script>" not in worst._repr_html_()
    with pytest.raises(AttributeError):
        worst.divergence = 0


def test_the_tipping_point_names_a_share_that_falls():
    worst = bs.worst_case(
        table_study([0.45, 0.45, 0.1], [0.3, 0.3, 0.1], [0.29, 0.3, 0.9]), SHIFT, delta=0.01
    )
    assert worst.tipping_point.startswith("the share of x=2 goes from 0.100 to 0.01")


@pytest.mark.parametrize("delta", [0.1, -0.3, 0.6])
@pytest.mark.parametrize("confounded", [["age"], []])
def test_a_joints_repeated_dual_finds_what_slsqp_does(nhefs, delta, confounded):
    parts = [bs.CovariateShift(by=["sex"]), bs.OutcomeShift(arm=0, by=["age"]), bs.Confounding(by=confounded)]
    quick, general = (bs.worst_case(nhefs, bs.Joint(parts), delta=delta, method=m) for m in ("auto", "slsqp"))
    assert (quick.method, general.method) == ("linearised", "slsqp")
    assert quick.divergence == pytest.approx(general.divergence, rel=1e-9)
