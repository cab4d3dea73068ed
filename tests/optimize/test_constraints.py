"""Constrained worst cases on random problems, against answers that do not use SLSQP."""

import os

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint, OptimizeResult, brentq
from scipy.special import logsumexp, rel_entr, softmax

import bayes_sens as bs
from bayes_sens.optimize import feasibility, slsqp
from tests.cases import table_study

SEEDS = range(int(os.environ.get("RANDOM_PROBLEMS", "4")))
SHIFT = bs.CovariateShift(by=["x"])
THREE = table_study([0.5, 0.3, 0.2], 0.5, [0.9, 0.4, 0.1])  # effects 0.4, -0.1 and -0.4


def random_shares(seed, size=None):
    """Return a generator, shares, effects, their study and a delta between the estimate and the least effect."""
    rng = np.random.default_rng(seed)
    size = size or rng.integers(4, 20)
    q, effect = rng.dirichlet(np.full(size, 2.0)), rng.uniform(-0.4, 0.4, size)
    delta = q @ effect - rng.uniform(0.05, 0.8) * (q @ effect - effect.min())
    return rng, q, effect, table_study(q, 0.5, 0.5 + effect), delta


def tilted(q, effect, delta):
    """The least KL from masses q to shares whose mean effect is at most delta: an exponential tilt."""
    if effect.min() > delta:
        return np.inf

    def excess(rate):
        return softmax(np.log(q) - rate * effect) @ effect - delta

    rate = brentq(excess, 0, 1e8, xtol=1e-13) if excess(0) > 0 else 0
    return -rate * delta - logsumexp(np.log(q) - rate * effect)


@pytest.mark.parametrize("form", ["bounds", "sum", "dict"])
@pytest.mark.parametrize("seed", SEEDS)
def test_shares_pinned_to_zero_leave_a_tilt_of_the_rest(seed, form):
    rng, q, effect, study, delta = random_shares(seed)
    out = rng.permutation(len(q)) < rng.integers(1, len(q))
    constraint = {
        "bounds": Bounds(0, 1.0 * ~out),
        "sum": LinearConstraint(1.0 * out, ub=0),
        "dict": {"type": "eq", "fun": lambda p: p[out]},
    }[form]
    worst = bs.worst_case(study, SHIFT, delta=delta, constraints=constraint)
    assert worst.divergence == pytest.approx(tilted(q[~out], effect[~out], delta), abs=1e-7)


@pytest.mark.parametrize("seed", SEEDS)
def test_redundant_equalities_change_nothing(seed):
    """Two shares that keep their ratio act as one stratum."""
    rng, q, effect, study, delta = random_shares(seed)
    row = np.r_[q[1], -q[0], np.zeros(len(q) - 2)]
    merged = np.r_[q[:2].sum(), q[2:]], np.r_[q[:2] @ effect[:2] / q[:2].sum(), effect[2:]]
    same = [
        LinearConstraint([row, -3 * row], 0, 0),
        {"type": "eq", "fun": lambda p: 1e7 * row @ p},
        {"type": "eq", "fun": lambda p: 1e-9 * row @ p},
        NonlinearConstraint(lambda p: (q[1] * p[0]) ** 2 - (q[0] * p[1]) ** 2, 0, 0),
        NonlinearConstraint(lambda p: np.exp(row @ p) + p.sum(), 2, 2),
    ]
    idle = [
        {"type": "eq", "fun": lambda p: p.sum() - 1},
        {"type": "eq", "fun": lambda p: (p.sum() - 1) ** 2},
        {"type": "eq", "fun": lambda p: 0.0},
        {"type": "ineq", "fun": lambda p: 1 - p.sum()},
        LinearConstraint(np.ones(len(q)), 1, 1),
    ]
    constraints = [*rng.choice(same, 3), *rng.choice(idle, 2)]
    worst = bs.worst_case(study, SHIFT, delta=delta, constraints=constraints)
    assert worst.divergence == pytest.approx(tilted(*merged, delta), abs=1e-6)


@pytest.mark.parametrize("shape", ["inside", "outside", "diamond"])
@pytest.mark.parametrize("seed", SEEDS)
def test_nonlinear_constraints_match_a_grid(seed, shape):
    rng, q, effect, study, delta = random_shares(seed, 3)
    centre, radius = rng.dirichlet([3, 3, 3]), rng.uniform(0.1, 0.5)

    def room(p):
        distance = np.linalg.norm(p - centre, 1 if shape == "diamond" else 2, axis=-1)
        return distance - radius if shape == "outside" else radius - distance

    a, b = np.triu_indices(801)
    grid = np.column_stack([a, b - a, 800 - b]) / 800
    cost, slack = rel_entr(grid, q).sum(axis=1), np.minimum(room(grid), delta - grid @ effect)
    worst = bs.worst_case(study, SHIFT, delta=delta, constraints={"type": "ineq", "fun": room})
    assert worst.divergence <= cost[slack >= 0].min(initial=np.inf) + 1e-7
    assert not worst.reachable or min(room(worst.point), delta - worst.point @ effect) > -1e-8


@pytest.mark.parametrize("seed", SEEDS)
def test_bounded_propensities_match_a_grid(seed):
    rng = np.random.default_rng(seed)
    q, e, (mu0, mu1) = rng.dirichlet([2, 2]), rng.uniform(0.2, 0.8, 2), rng.uniform(0.1, 0.9, (2, 2))
    study = table_study(q, mu0, mu1, e, estimator="ipw")
    low, high, delta = e - rng.uniform(0, 0.15, 2), e + rng.uniform(0, 0.15, 2), study.estimate - 0.15
    grid = np.stack(np.meshgrid(*np.linspace(low, high, 400).T), axis=-1)
    tau = (mu1 * e / grid - mu0 * (1 - e) / (1 - grid)) @ q
    least = ((rel_entr(grid, e) + rel_entr(1 - grid, 1 - e)) @ q)[tau <= delta].min(initial=np.inf)
    worst = bs.worst_case(study, bs.PropensityShift(by=["x"]), delta=delta, constraints=Bounds(low, high))
    assert least - 1e-3 <= worst.divergence <= least + 1e-9


def test_constraints_that_leave_no_reversal_or_no_point():
    worst = bs.worst_case(THREE, SHIFT, constraints=NonlinearConstraint(lambda p: p[0] ** 2, 0.5, 1))
    assert (worst.reachable, worst.value, np.isnan(worst.gap)) == (False, 0, True)
    assert "found no violation" in repr(worst)
    joint, near = bs.Joint([SHIFT, bs.OutcomeShift(arm=1)]), np.array([0.5, 0.3, 0.2, 0.59])
    assert not bs.worst_case(THREE, joint, constraints=Bounds(near - 0.01, near + 0.01)).reachable
    assert bs.worst_case(THREE, joint, constraints=Bounds(near - 0.07, near + 0.07)).reachable
    with pytest.raises(ValueError, match="No point of the space"):
        bs.worst_case(THREE, SHIFT, constraints=NonlinearConstraint(lambda p: p @ p, 2, 3))


@pytest.mark.parametrize(("module", "success"), [(slsqp, True), (slsqp, False), (feasibility, False)])
def test_a_stalled_solver_is_not_settled(monkeypatch, module, success):
    def stalled(_, start, **__):
        return OptimizeResult(x=start, multipliers=np.zeros(9), message="stalled", success=success)

    monkeypatch.setattr(module, "minimize", stalled)
    study = table_study([0.4, 0.3, 0.2, 0.1], 0.5, [0.9, 0.4, 0.1, 0.3])
    with pytest.raises(bs.ConvergenceError):
        bs.worst_case(study, SHIFT, constraints=NonlinearConstraint(lambda p: p[2] ** 2, 0.01, 0.01))


@pytest.mark.parametrize(
    "constraints",
    [
        {"type": "EQ", "fun": lambda p: p[2] - 0.22, "jac": None},
        iter([{"type": "Ineq", "fun": lambda p: [[0.22 - p[2]]], "jac": lambda p: [0, 0, -1]}]),
        NonlinearConstraint(lambda p: p[2], 0, 0.22, jac=lambda p: sparse.csr_array([[0, 0, 1]])),
        NonlinearConstraint(lambda p: p, 0, [1, np.inf, 0.22], jac="3-point"),
        LinearConstraint(sparse.csr_matrix([[0, 0, 1]]), ub=0.22),
    ],
)
def test_what_scipy_takes_is_taken(constraints):
    p = np.linalg.solve([[1, 1, 1], [0.4, -0.1, -0.4], [0, 0, 1]], [1, 0, 0.22])
    np.testing.assert_allclose(bs.worst_case(THREE, SHIFT, constraints=constraints).point, p, atol=1e-7)


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        ({"type": "equality", "fun": sum}, "got 'equality'"),
        ({"fun": sum}, '"type" is'),
        ({"type": "eq"}, "needs a function"),
        ({"type": "eq", "fun": sum, "jac": "2-point"}, "needs a function"),
        ({"type": "eq", "fun": sum, "jac": lambda p: [1, 1]}, "Jacobian of shape"),
        ({"type": "eq", "fun": lambda p: np.nan}, "NaN"),
        (NonlinearConstraint(sum, [0, 0], 1), "each limit"),
        (NonlinearConstraint(sum, 1, 0), "No value lies between"),
        (LinearConstraint([1, 0, 0], np.nan), "No value lies between"),
    ],
)
def test_what_scipy_refuses_is_refused(constraint, message):
    with pytest.raises(ValueError, match=message):
        bs.worst_case(THREE, SHIFT, constraints=constraint)
