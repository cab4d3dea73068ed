"""Each method against a naive search or an integer program over all pairs."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import LinearConstraint, milp
from scipy.spatial.distance import cdist

from bayes_sens.subgroups import match
from bayes_sens.subgroups.matching import full, greedy, pool
from tests.subgroups.matching.cases import COLUMNS, links, units

LIMITS = [
    {"caliper": None},
    {"caliper": 0.3},
    {"caliper": 0.5, "exact": "site"},
    {"caliper": None, "exact": "site"},
]
LIMITS += [{"caliper": 1.0, "calipers": {"b": 6}}]
distances_and_limits = pytest.mark.parametrize(
    "options",
    [{"distance": name} | limits for name in ("propensity", "mahalanobis") for limits in LIMITS],
    ids=str,
)


def tied(data):
    return data.assign(a=data.a.round() + 0.5, b=(data.b / 6).round() * 6 + 0.5)


def distances(data, matched):
    """From each row to each other; infinite unless the first is treated and the second a control in reach."""
    score = matched.score.to_numpy()
    distance = apart = np.abs(score[:, None] - score)
    if matched.distance == "mahalanobis":
        x = data[["a", "b"]]
        within = (x - x.groupby(data.z).transform("mean")).cov(ddof=0)
        distance = cdist(x, x, "mahalanobis", VI=np.linalg.inv(within))
    allowed = (apart <= (matched.caliper or np.inf) * score.std(ddof=1)) & np.outer(data.z, ~data.z)
    for name in matched.exact:
        allowed &= np.equal.outer(*[data[name].to_numpy()] * 2)
    for name, limit in matched.calipers.items():
        allowed &= np.abs(np.subtract.outer(*[data[name].to_numpy()] * 2)) <= limit
    return np.where(allowed, distance, np.inf)


def closest_first(distance, places, most=np.inf):
    """Take pairs out of `distance`, giving each treated unit up to its `places`."""
    found = []
    while len(found) < most and (open_ := np.where(places[:, None] > 0, distance, np.inf)).min() < np.inf:
        found.append(np.unravel_index(open_.argmin(), open_.shape))
        places[found[-1][0]] -= 1
        distance[:, found[-1][1]] = np.inf
    return found


def best_links(distance, rewards, most, total=None):
    """The integer program: a unit's kth link earns rewards[unit][k], and 0 up to `most` links."""
    i, j = np.nonzero(distance < np.inf)
    n, depth = rewards.shape
    ends = sparse.coo_array((np.ones(2 * len(i)), (np.r_[i, j], np.tile(np.arange(len(i)), 2))), (n, len(i)))
    filled = sparse.hstack([ends, -sparse.kron(sparse.eye_array(n), np.ones((1, depth)))])
    rules = [
        LinearConstraint(filled, 0),
        LinearConstraint(sparse.hstack([ends, np.zeros((n, n * depth))]), 0, most),
    ]
    if total is not None:
        rules.append(LinearConstraint(np.r_[np.ones(len(i)), np.zeros(n * depth)], 0, total))
    cost = np.r_[distance[i, j], -1000 * rewards.ravel()]
    chosen = (
        milp(cost, constraints=rules, bounds=(0, 1), integrality=1, options={"mip_rel_gap": 0}).x[: len(i)]
        > 0.5
    )
    return list(zip(i[chosen], j[chosen], strict=True))


def total(distance, chosen):
    return sum(distance[link] for link in chosen)


@distances_and_limits
@pytest.mark.parametrize("intercept", [-1.5, 0.5])
def test_greedy_takes_the_closest_pairs_first(options, intercept, monkeypatch):
    monkeypatch.setattr(greedy, "SHORTLIST", 2)
    data = units(200, intercept=intercept)
    matched = match(data, **COLUMNS, ratio=3, **options)
    left = distances(data, matched)
    assert links(matched) == {link for _ in range(3) for link in closest_first(left, np.ones(200))}


@distances_and_limits
def test_greedy_leaves_no_closer_pair_among_ties(options):
    data = tied(units(300, intercept=0))
    matched = match(data, **COLUMNS, **options)
    distance, own = distances(data, matched), np.full(300, np.inf)
    for link in links(matched):
        own[list(link)] = distance[link]
    assert (own[matched.data.index] < np.inf).all()
    assert (distance >= np.minimum.outer(own, own) - 1e-8).all()


@distances_and_limits
def test_greedy_with_a_variable_ratio(options):
    data = units(200, intercept=-1.5)
    matched = match(data, **COLUMNS, ratio=1.5, max_ratio=4, **options)
    left = distances(data, matched)
    first = closest_first(left, np.ones(200))
    further = closest_first(left, np.full(200, 3), round(0.5 * len(first)))
    assert links(matched) == {*first, *further}


@distances_and_limits
@pytest.mark.parametrize(
    "data", [units(60, 1, -1.8), units(60, 2, 0.7), tied(units(60, 3, -1.5))], ids=range(3)
)
def test_optimal_matches_most_at_the_least_distance(options, data):
    matched = match(data, **COLUMNS, ratio=2, method="optimal", **options)
    distance = distances(data, matched)
    best, found = best_links(distance, np.outer(data.z, [2, 1]), 1 + data.z), links(matched)
    assert (len(found), len(dict(found))) == (len(best), len(dict(best)))
    assert total(distance, found) == pytest.approx(total(distance, best))


@pytest.mark.parametrize("distance", ["propensity", "mahalanobis"])
@pytest.mark.parametrize("data", [units(150, 1, -1), units(150, 2, 0.5), tied(units(150, 3))], ids=range(3))
def test_optimal_by_default_serves_the_treated_that_greedy_does(distance, data, monkeypatch):
    monkeypatch.setattr("bayes_sens.subgroups.matching.sets.CHANCE", np.inf)
    quick, matched = (
        match(data, **COLUMNS, ratio=2, distance=distance, method=m) for m in ("greedy", "optimal")
    )
    counts = [np.bincount([unit for unit, _ in links(m)], minlength=150) for m in (quick, matched)]
    assert counts[0].tolist() == counts[1].tolist()
    apart = distances(data, matched)
    best = best_links(apart, np.outer(data.z, [1, 1]), np.where(data.z, counts[0], 1))
    assert total(apart, links(matched)) == pytest.approx(total(apart, best))


@pytest.mark.parametrize("options", [{"caliper": None}, {"caliper": 1.0, "distance": "mahalanobis"}])
@pytest.mark.parametrize("ratio", [1.5, 2, 4])
def test_optimal_with_a_variable_ratio(options, ratio):
    data = units(70)
    matched = match(data, **COLUMNS, method="optimal", ratio=ratio, max_ratio=4, **options)
    distance, found = distances(data, matched), links(matched)
    served = len(best_links(distance, np.outer(data.z, [1]), 1))
    best = best_links(distance, np.outer(data.z, [2, 1, 1, 1]), 1 + 3 * data.z, round(ratio * served))
    assert (len(found), len(dict(found))) == (len(best), len(dict(best)))
    assert total(distance, found) == pytest.approx(total(distance, best))


@distances_and_limits
@pytest.mark.parametrize("max_ratio", [None, 2])
@pytest.mark.parametrize("data", [units(70), tied(units(70, 2, 0.5))], ids=["distinct", "tied"])
def test_full_keeps_most_at_the_least_distance(options, max_ratio, data, monkeypatch):
    monkeypatch.setattr(full, "BATCH", 3)
    matched = match(data, **COLUMNS, method="full", max_ratio=max_ratio, **options)
    distance = distances(data, matched)
    best = best_links(distance, np.ones((70, 1)), max_ratio or 70)
    assert len(matched.data) == len(np.unique(best))
    assert total(distance, links(matched)) == pytest.approx(total(distance, best))
    sizes = pd.crosstab(matched.data["set"], matched.data.z)
    assert (sizes.min(axis=1) == 1).all()
    assert sizes.max(axis=None) <= (max_ratio or 70)


def test_a_capped_full_match_is_not_stretched_to_the_caliper():
    data = units(600)
    matched, stretched = (
        match(data, **COLUMNS, method="full", max_ratio=2, caliper=c) for c in ("auto", 0.2)
    )
    assert abs(matched.lean) < 0.01 < stretched.lean
    assert matched.data.z.sum() >= 0.95 * match(data, **COLUMNS).data.z.sum()


def test_a_full_match_shares_tied_units_evenly():
    data = pd.DataFrame({"g": np.repeat(["a", "b"], 40), "z": np.r_[np.arange(40) < 10, np.arange(40) < 30]})
    matched = match(data, treatment="z", covariates=["g"], method="full")
    assert matched.data["set"].value_counts().tolist() == [4] * 20


@pytest.mark.parametrize("method", ["optimal", "full"])
def test_a_match_on_the_score_needs_no_table_of_all_pairs(method, monkeypatch):
    monkeypatch.setattr(pool, "MAX_PAIRINGS", 100_000)
    data = units(3000)
    assert match(data, **COLUMNS, method=method).data.z.sum() > 0.75 * data.z.sum()
    with pytest.raises(ValueError, match="limit is 100,000"):
        match(data, **COLUMNS, method=method, distance="mahalanobis")
