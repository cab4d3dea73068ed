"""The weighted M-tests: their weights know nothing of what is tested, and any such weights hold the FDR."""

import itertools

import numpy as np
import pytest

from bayes_sens.subgroups import discover
from bayes_sens.subgroups.discovery.screen import calibrate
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
    assert original.weight.std() > 0.1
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
