"""Each link in the argument that the false discovery rate is held."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayes_sens.subgroups import discover, rosenbaum_test
from bayes_sens.subgroups.discovery.screen import calibrate, screen
from bayes_sens.subgroups.discovery.select import _attained, select
from benchmarks.designs.discovery import COLUMNS, DESIGNS, FDR, GUARANTEED, Design, simulate, trial


def repeated(run, runs):
    rng = np.random.default_rng(1)
    return pd.DataFrame([run(rng) for _ in range(runs)])


def test_the_vote_is_stricter_than_a_majority():
    # At Gamma 2, two votes of three come up with chance 20/27, which is above 2/3; all three are needed.
    assert _attained(np.array([3]), 2 / 3, 2 / 3) == pytest.approx(8 / 27)
    assert _attained(np.array([1, 3]), 2 / 3, 2 / 3) == pytest.approx(2 / 3)


@pytest.mark.parametrize("n_active", [0, 2])
def test_screening_and_calibration_hold_the_fdr_over_every_outcome(n_active):
    levels, cutoff, fdr, n_null = np.array([0.05, 0.2, 1.0]), 0.2, 0.3, 6
    order = np.arange(n_null + n_active)
    rates = np.zeros(2)
    for outcome in map(list, itertools.product(range(3), repeat=n_null)):
        p_value = np.r_[levels[outcome], np.zeros(n_active)]
        sign = np.where(p_value <= cutoff, 1, -1)
        left, passed = screen(sign, order, cutoff / (1 - cutoff), fdr)
        selected = np.array([left & (sign > 0) & passed, calibrate(p_value, 1.0 * left, cutoff, fdr)])
        assert (selected[0] <= selected[1]).all()
        chance = np.diff(levels, prepend=0)[outcome].prod()
        rates += chance * selected[:, :n_null].sum(axis=1) / np.maximum(selected.sum(axis=1), 1)
    assert fdr / 2 < rates[0] <= rates[1] <= fdr


@pytest.mark.parametrize(
    "design",
    [
        Design(gamma=1, active=0, outcome="binary"),
        Design(gamma=2, active=0, outcome="tied", unequal=True, groups=20),
        Design(gamma=3, effect=2, outcome="heavy", sets=15),
        Design(gamma=2, effect=1.5, tree=True, groups=20, sets=15),
        Design(gamma=2, effect=2, tree=True, groups=10, sets=30, noise=10),
        Design(gamma=1, two_sided=True, groups=150, sets=4, k=1),
    ],
    ids=["binary", "tied-unequal", "heavy", "tree", "wide-tree", "two-sided"],
)
def test_fdr_under_the_worst_bias_in_files_sorted_by_outcome(design):
    false = repeated(lambda rng: trial(design, rng, GUARANTEED), 50).filter(like="fdr")
    assert (false.mean() <= FDR + 3 * false.sem()).all(), false.mean()


def test_fdr_from_a_raw_table_to_the_leaves():
    runs = repeated(DESIGNS["tree from a raw table, a modifier, Gamma 2, ties, 1:2"], 30)
    assert runs.fdr.mean() <= FDR + 3 * runs.fdr.sem()
    assert runs.power.mean() > 0.8


def test_the_guarantee_ends_where_bias_exceeds_gamma():
    assert repeated(lambda rng: trial(Design(gamma=1, bias=3, active=0), rng), 10).fdr.mean() > 0.5


@pytest.mark.parametrize(
    "design",
    [
        Design(200, 5, 2, 2),
        Design(10, 80, 0.25, 1, controls=5),
        Design(50, 7, 3, 3, bias=1, controls=5, outcome="binary"),
        Design(100, 15, 2.5, 1, outcome="prevented"),
        Design(40, 25, 0.6, 1, spread=0.6),
    ],
    ids=["tiny", "large", "few-signs", "prevented", "uneven-noise"],
)
def test_auto_keeps_up_with_the_best_method_in_opposite_designs(design):
    runs = repeated(lambda rng: trial(design, rng, ("storey-m", "calibrated")), 25)
    behind = runs.filter(like="power ").sub(runs.power, axis=0)
    assert (behind.mean() <= 0.03 + 3 * behind.sem()).all()
    assert behind.mean().min() < -0.1  # the choice matters


def test_storeys_method_is_benjamini_hochberg_over_the_estimated_number_of_null_groups():
    data = simulate(Design(200, 40, 0.4, 1, active=0.5), np.random.default_rng(1))
    found, plain = (discover(data, **COLUMNS, group="group", method=m) for m in ("storey-m", "bh-m"))
    p = plain.table.p_value
    null_share = (1 + (p > FDR).sum()) / (1 - FDR) / len(p)
    assert found.table.selected.equals((stats.false_discovery_control(p) * null_share <= FDR) & (p <= FDR))
    assert set(plain.selected) < set(found.selected)


def mirrored(data, sets):
    """Moves the treatment, in the given sets of four, to the unit of the mirror rank."""
    rank = data.groupby("set").y.rank()
    treated_rank = (rank * data.z).groupby(data["set"]).transform("sum")
    return data.assign(z=np.where(data["set"].isin(sets), rank == 5 - treated_rank, data.z))


@pytest.mark.parametrize("magnitude", ["np", "max", "top-gap", "median-split"])
def test_no_sign_reaches_the_plan(magnitude):
    data = simulate(Design(), np.random.default_rng(1))
    options = COLUMNS | {"group": "group", "magnitude": magnitude, "method": "calibrated"}
    found, flipped = (discover(d, **options) for d in (data, mirrored(data, range(1000))))
    assert found.selected != flipped.selected
    assert (found.k, found.cutoff) == (flipped.k, flipped.cutoff)


@pytest.mark.parametrize("alternative", ["greater", "two-sided"])
@pytest.mark.parametrize("k", [2, 10])
def test_a_groups_hidden_signs_change_nothing_until_it_is_dropped(k, alternative):
    data = simulate(Design(sets=10), np.random.default_rng(2))
    data[["x1", "x2"]] = data.groupby("set")[["x1", "x2"]].transform("mean")  # or residuals would be ranked
    gap = (data.y * data.z - data.y * mirrored(data, range(400)).z).groupby(data["set"]).sum().abs()
    hidden = gap.index[gap.groupby(gap.index // 10).rank(ascending=False) <= k]
    options = COLUMNS | {"group": "group", "covariates": ["x1", "x2"], "k": k, "alternative": alternative}

    def ranks(sets):
        return discover(mirrored(data, sets), **options).table.screening_rank

    original = ranks([])
    assert ranks(hidden).idxmin() == original.idxmin()
    early = original <= 20
    assert ranks(hidden[~early[hidden // 10]])[early].equals(original[early])
    assert not ranks(hidden).equals(original)  # revealed signs do refit the order


@pytest.mark.parametrize("method", ["bh", "bh-m"])
def test_ties_get_their_exact_chances_and_no_coin(method):
    # Three of a set's four units have the event, so at Gamma 2 the treated one has it with chance 6/7.
    data = pd.DataFrame({"set": np.repeat(np.arange(30), 4), "z": [1, 0, 0, 0] * 30, "y": [1, 1, 1, 0] * 30})
    found = discover(data.assign(g=1), **COLUMNS, group="g", gamma=2, method=method)
    assert found.table.p_value.item() == pytest.approx((6 / 7) ** 30)


def test_rounding_error_from_the_null_effect_is_no_evidence():
    data = simulate(Design(active=0, outcome="tied"), np.random.default_rng(3)).assign(y=lambda d: d.y / 10)
    plain = discover(data, **COLUMNS, group="group")
    shifted = discover(data.assign(y=data.y + 0.2 * data.z), **COLUMNS, group="group", null_effect=0.2)
    columns = ["p_value", "selected"]
    pd.testing.assert_frame_equal(shifted.table[columns], plain.table[columns])


def randomised_pairs(outcomes, per_group, rng):
    """Pairs with the given outcomes, a row each, in which a coin decides who is treated."""
    pair = np.repeat(np.arange(len(outcomes)), 2)
    z = np.arange(2) == rng.integers(2, size=(len(outcomes), 1))
    return pd.DataFrame({"set": pair, "group": pair // per_group, "y": outcomes.ravel(), "z": z.ravel()})


def test_single_precision_does_not_turn_ties_into_evidence():
    rng = np.random.default_rng(4)
    data = randomised_pairs(rng.choice([0.2, 0.3, 0.4], (1000, 2), p=[0.8, 0.1, 0.1]), 50, rng)
    saved = data.assign(y=(data.y + 0.1 * data.z).astype("float32"))
    plain = discover(data, **COLUMNS, group="group")
    shifted = discover(saved, **COLUMNS, group="group", null_effect=0.1)
    assert np.array_equal(shifted._analysis.evidence.sign, plain._analysis.evidence.sign)
    deviate = rosenbaum_test(saved, **COLUMNS, null_effect=0.1).deviate
    assert deviate == pytest.approx(rosenbaum_test(data, **COLUMNS).deviate, abs=1e-5)


@pytest.mark.parametrize("side", [1, -1])
def test_sets_numbered_by_the_treated_outcome_do_not_betray_their_signs(side):
    # All groups reveal the same, so only the rounding of their sums could order them.
    n_groups = 400
    data = randomised_pairs(np.tile([[0, 1], [0, 2], [0, 4]], (n_groups, 1)), 3, np.random.default_rng(5))
    data["set"] = (side * data.y[data.z]).rank(method="first").to_numpy()[data["set"]]
    table = discover(data, **COLUMNS, group="group", k=3, order="fixed").table
    assert abs(table.p_value.corr(table.screening_rank.astype(float))) < 4 / np.sqrt(n_groups)


@pytest.mark.parametrize("per_group", [2, 3])
def test_two_sided_p_screening_has_uniform_p_values_without_bias(per_group):
    data = randomised_pairs(np.tile([0, 1], (3000, 1)), per_group, np.random.default_rng(6))
    found = discover(data, **COLUMNS, group="group", method="p-screening", alternative="two-sided")
    assert found.guaranteed
    assert stats.kstest(found.table.p_value, "uniform").pvalue > 1e-3


@pytest.mark.parametrize(("wins", "expected"), [(0, [False, False]), (4, [True, False])])
def test_leaves_are_selected_only_with_a_finding_at_half_the_rate(wins, expected):
    # The first leaf's p-value of 1/32 passes at 0.1 and not at 0.05, so the whole sample decides.
    data = randomised_pairs(np.zeros((10, 2)), 5, np.random.default_rng(7))
    data["y"] = data.z == (data["set"] < 5 + wins)
    leaves, whole = (discover(d, **COLUMNS, group="group")._analysis for d in (data, data.assign(group=0)))
    request = replace(leaves.request, method="bh-m")
    assert select(leaves.evidence, request).selected.tolist() == [True, False]
    assert select(leaves.evidence, request, whole.evidence).selected.tolist() == expected
