"""The weighted M-tests: their weights know nothing of a group's own test, and any such weights hold the FDR."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayes_sens.subgroups import discover, rosenbaum_test
from bayes_sens.subgroups.discovery.screen import calibrate
from bayes_sens.subgroups.discovery.weights import _learnt
from benchmarks.designs.discovery import COLUMNS, Design, simulate, trial


@pytest.mark.parametrize("n_active", [0, 3])
def test_uneven_weights_hold_the_fdr_over_every_outcome(n_active):
    levels, cutoff, fdr = np.array([0.01, 0.03, 0.07, 0.2, 1.0]), 0.2, 0.3
    weight, rate = np.array([3.0, 2.0, 0.5, 0.1, 0.0, 1.0, 0.2, 4.0])[: 5 + n_active], 0.0
    for outcome in map(list, itertools.product(range(5), repeat=5)):
        selected = calibrate(np.r_[levels[outcome], np.zeros(n_active)], weight, cutoff, fdr)
        assert not selected[4]
        rate += np.diff(levels, prepend=0)[outcome].prod() * selected[:5].sum() / max(selected.sum(), 1)
    assert fdr * weight[:5].sum() / weight.sum() / 2 < rate <= fdr  # and uses much of the null groups' share


def test_weights_learnt_from_the_other_tests_hold_the_fdr_where_plain_refitting_does_not():
    levels, cutoff, fdr, rates = np.array([0.1, 0.3, 1.0]), 0.3, 0.15, np.zeros(2)
    covariates = np.random.default_rng(0).normal(size=(7, 3))
    covariates -= covariates.mean(axis=0)
    for outcome in map(list, itertools.product(range(3), repeat=7)):
        positive = levels[outcome] <= cutoff
        refitted = covariates @ np.linalg.lstsq(covariates, positive)[0]
        for i, fit in enumerate([_learnt(covariates, positive), refitted]):
            selected = calibrate(levels[outcome], np.exp(20 * fit), cutoff, fdr)
            rates[i] += np.diff(levels, prepend=0)[outcome].prod() * selected.any()
    assert 0 < rates[0] <= fdr < rates[1]


@pytest.mark.parametrize("alternative", ["greater", "two-sided"])
@pytest.mark.parametrize("gamma", [1, 3])
def test_who_was_treated_in_the_tested_sets_changes_no_weight(gamma, alternative):
    data = simulate(Design(controls=1, sets=60), rng := np.random.default_rng(1))
    gap = data.groupby("set").y.transform(np.ptp)
    wide = gap > gap.groupby(data.group).transform("quantile", 0.6)
    coin = (rng.random(len(data)) < 0.5)[data["set"]]

    def table(swapped):
        options = {"group": "group", "gamma": gamma, "alternative": alternative}
        return discover(data.assign(z=data.z ^ swapped), **COLUMNS, **options).table

    original, tested, quiet = table(False), table(coin & wide), table(coin & ~wide)
    assert original.weight.nunique() > 1
    assert not np.allclose(tested.p_value, original.p_value)
    assert tested.weight.to_numpy() == pytest.approx(original.weight)
    assert np.allclose(quiet.weight, original.weight) == (gamma == 1)  # above 1, the quietest sets are read


def test_two_sided_p_values_stay_valid_when_the_sides_get_uneven_shares():
    data = simulate(Design(4000, 8, active=0, gamma=1), np.random.default_rng(2))
    p_value = discover(data, **COLUMNS, group="group", alternative="two-sided").table.p_value
    for level in (0.02, 0.1):
        assert level / 2 < (p_value <= level).mean() <= level + 3 * np.sqrt(level / len(p_value))


def test_weights_gain_over_plain_tests_where_bias_is_less_than_gamma():
    rng = np.random.default_rng(3)
    runs = [trial(Design(20, 40, 1.1, 3, bias=1, controls=2), rng, ["storey-m"]) for _ in range(30)]
    gain = np.array([run["power"] - run["power storey-m"] for run in runs])
    assert gain.mean() > 3 * gain.std() / np.sqrt(len(gain))


def test_a_plain_effect_is_found_in_a_group_whose_outcomes_vary_least():
    data = simulate(Design(40, 30, active=0, gamma=1), np.random.default_rng(4))
    data["y"] = np.where(data.group == 0, (data.y + 3 * data.z) / 100, data.y)
    assert 0 in discover(data, **COLUMNS, group="group").selected


def pairs_in_groups(sizes, effect, rng):
    group = np.repeat(np.arange(len(sizes)), 2 * np.array(sizes))
    data = pd.DataFrame({"group": group, "set": np.arange(len(group)) // 2, "z": np.arange(len(group)) % 2})
    return data.assign(y=rng.normal(size=len(data)) + data.z * np.array(effect)[group])


@pytest.mark.parametrize("alternative", ["greater", "two-sided"])
def test_clear_groups_are_found_beside_many_tiny_ones(alternative):
    data = pairs_in_groups([3] * 100 + [20] * 2, [0] * 100 + [5] * 2, np.random.default_rng(5))
    assert {100, 101} <= set(discover(data, **COLUMNS, group="group", alternative=alternative).selected)


def test_a_two_sided_test_of_tiny_groups_keeps_a_sign_for_the_direction():
    data = pairs_in_groups([2] * 200, [0, 6, 0, -6] * 50, np.random.default_rng(6))
    found = discover(data, **COLUMNS, group="group", alternative="two-sided")
    assert sum(group % 2 for group in found.selected) > 90


def test_the_labels_of_tied_sets_change_no_weighted_test():
    data = simulate(
        Design(8, 200, 0.7, 2, bias=1, controls=1, outcome="binary"), rng := np.random.default_rng(7)
    )
    renumbered = data.assign(set=rng.permutation(1600)[data["set"]])
    one, other = (discover(d, **COLUMNS, group="group", gamma=2).table for d in (data, renumbered))
    pd.testing.assert_frame_equal(one, other)


@pytest.mark.parametrize("outcome", ["binary", "jittered"])
def test_a_few_events_in_large_sets_get_no_normal_tail(outcome):
    sets, place = np.divmod(np.arange(14_000), 100)
    rng = np.random.default_rng(8)
    data = pd.DataFrame({"set": sets, "z": place == 0, "x": rng.normal(size=len(sets)), "group": 0})
    data["y"] = (place == (sets >= 5)) + (outcome == "jittered") * 0.01 * (place == 50)
    exact = stats.binom.sf(4, 140, 0.01)  # five treated events, where 1.4 are expected
    if outcome == "binary":
        assert rosenbaum_test(data, **COLUMNS, covariates="x").p_value == pytest.approx(exact)
    assert discover(data, **COLUMNS, group="group", covariates="x").table.p_value.item() > 0.99 * exact


def test_groups_that_pass_on_the_strength_of_others_are_named():
    data = pairs_in_groups([8] * 30, [9] * 29 + [0], np.random.default_rng(9))
    data.loc[data.group == 29, "y"] = np.repeat([1.0] * 6 + [-1.0] * 2, 2) * data.z[data.group == 29]
    summary = " ".join(str(discover(data, **COLUMNS, group="group")).split())
    assert "with a p-value above 0.1: '29'." in summary  # six signs of eight have a chance of 0.14
