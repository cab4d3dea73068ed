import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit, logit

from bayes_sens.subgroups import match, rosenbaum_test

OPTIONS = {"treatment": "z", "covariates": ["a", "b"]}


def units(n, seed=1, intercept=-1.0):
    rng = np.random.default_rng(seed)
    a, noise = rng.normal(size=(2, n))
    z = rng.random(n) < expit(a + intercept)
    site = rng.choice(["x", "y", "w"], n)
    return pd.DataFrame({"a": a, "b": 10 * (a + noise), "site": site, "z": z, "y": a + rng.normal(size=n)})


def distances(data, matched):
    """From each row to each other, and infinite outside the caliper or the exact stratum."""
    score = logit(matched.propensity).to_numpy()
    distance = apart = np.abs(score[:, None] - score)
    if matched.distance == "mahalanobis":
        x = data[["a", "b"]]
        within = (x - x.groupby(data.z).transform("mean")).cov()
        distance = cdist(x, x, "mahalanobis", VI=np.linalg.inv(within))
    allowed = apart <= (matched.caliper or np.inf) * score.std(ddof=1)
    for name in matched.exact:
        allowed &= np.equal.outer(*[data[name].to_numpy()] * 2)
    return np.where(allowed, distance, np.inf)


def links(matched):
    rows = matched.data
    leader = pd.Series(rows.index[rows.z], rows["set"][rows.z])
    return set(zip(leader[rows["set"][~rows.z]], rows.index[~rows.z], strict=True))


@pytest.mark.parametrize("distance", ["propensity", "mahalanobis"])
@pytest.mark.parametrize("limits", [{"caliper": None}, {"caliper": 0.2}, {"caliper": 0.5, "exact": "site"}])
def test_greedy_matches_a_naive_search(distance, limits):
    data = units(400)
    matched = match(data, **OPTIONS, ratio=3, distance=distance, **limits)
    remaining, expected = distances(data, matched), set()
    remaining[:, data.z] = np.inf
    for unit in 3 * list(matched.propensity[data.z].sort_values(ascending=False).index):
        if remaining[unit, nearest := remaining[unit].argmin()] < np.inf:
            expected.add((unit, nearest))
            remaining[:, nearest] = np.inf
    assert links(matched) == expected


@pytest.mark.parametrize("distance", ["propensity", "mahalanobis"])
@pytest.mark.parametrize("caliper", [None, 1.0])
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_optimal_matches_enumeration(distance, caliper, seed):
    data = units(9, seed).assign(z=np.arange(9) < 3)
    matched = match(data, **OPTIONS, ratio=2, method="optimal", distance=distance, caliper=caliper)
    apart = distances(data, matched)

    def merit(chosen):
        counts = np.bincount([unit for unit, _ in chosen], minlength=3)
        total = sum(apart[link] for link in chosen)
        return (counts.max() <= 2 and total < np.inf, (counts > 0).sum(), len(chosen), -total)

    owners = itertools.product(range(-1, 3), repeat=6)
    best = max(merit([(unit, 3 + j) for j, unit in enumerate(owner) if unit >= 0]) for owner in owners)
    assert merit(links(matched))[1:] == pytest.approx(best[1:])


def test_the_propensity_solves_the_logistic_score_equations():
    data = units(500)
    residual = data.z - match(data, **OPTIONS).propensity
    assert residual @ data[["a", "b"]].assign(one=1).to_numpy() == pytest.approx(0, abs=1e-5)


def test_balance_is_what_pandas_gives_and_matching_removes_the_bias():
    data = units(3000)
    matched = match(data, **OPTIONS, ratio=3, exact="site")
    before = data.groupby("z").a
    after = matched.data.pivot_table("a", "set", "z").mean()
    spread = np.sqrt(before.var(ddof=0).mean())
    expected = [before.mean().diff().iloc[1] / spread, after.diff().iloc[1] / spread]
    assert matched.balance.loc["a", ["smd_before", "smd_after"]].tolist() == pytest.approx(expected)
    assert matched.balance.loc["site=x", "smd_after"] == 0
    test = rosenbaum_test(
        matched.data, treatment="z", outcome="y", matched_set="set", alternative="two-sided"
    )
    assert abs(test.deviate) < 4


def test_every_row_is_matched_once_or_has_a_reason():
    data = units(300).set_axis([f"u{i}" for i in range(300)])
    data.loc["u0", "a"] = np.nan
    data.loc["u1", ["site", "z"]] = "alone", True
    data.loc["u2", ["a", "z"]] = 30.0, True
    with pytest.raises(ValueError, match='missing="drop"'):
        match(data, **OPTIONS)
    before, matched = data.copy(), match(data, **OPTIONS, exact="site", missing="drop")
    assert sorted([*matched.data.index, *matched.unmatched.index]) == sorted(data.index)
    assert matched.unmatched.reason[:3].tolist() == [
        "missing values",
        "no control in its exact stratum",
        "no free control in reach",
    ]
    assert "1 rows were left out" in repr(pickle.loads(pickle.dumps(matched)))
    pd.testing.assert_frame_equal(data, before)
    pd.testing.assert_frame_equal(matched.data.drop(columns="set"), data.loc[matched.data.index])


@pytest.mark.parametrize("distance", ["propensity", "mahalanobis"])
@pytest.mark.parametrize("method", ["greedy", "optimal"])
def test_ties_follow_the_seed_and_neither_the_row_order_nor_the_outcome(distance, method):
    data = units(1500, intercept=-2).assign(notes=[[]] * 1500).sort_values("y")
    options = {"treatment": "z", "covariates": ["site"], "distance": distance, "method": method}
    shuffled = data.sample(frac=1, random_state=1, ignore_index=True)
    first, again, other = (
        match(d, **options, random_seed=s).data for d, s in [(data, 1), (shuffled, 1), (data, 2)]
    )
    assert first.y.tolist() == again.y.tolist() != other.y.tolist()
    chosen, pool = first.y[~first.z], data.y[~data.z]
    assert abs(chosen.mean() - pool.mean()) < 4 * pool.std() / np.sqrt(len(chosen))


@pytest.mark.parametrize("distance", ["propensity", "mahalanobis"])
def test_a_constant_covariate_matches_at_random(distance):
    data = units(60).assign(a=1.0)
    matched = match(data, treatment="z", covariates=["a"], distance=distance)
    assert len(matched.data) == 2 * data.z.sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ratio": 0}, "ratio must"),
        ({"caliper": -1}, "caliper must"),
        ({"covariates": []}, "covariates is empty"),
        ({"covariates": ["a", "z"]}, "is the treatment"),
        ({"matched_set": "site"}, "already has a column 'site'"),
        ({"unit_id": "site"}, "appear twice"),
        ({"caliper": 1e-12}, "No treated unit has a control"),
        ({"method": "optimal", "ratio": 1000}, "limit is 50,000,000"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        match(units(1000), **(OPTIONS | options))
