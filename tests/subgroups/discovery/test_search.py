import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayes_sens.subgroups import discover, rosenbaum_test
from bayes_sens.subgroups.discovery.plan import METHODS
from benchmarks.designs.discovery import COLUMNS, Design, simulate, trial

GIVEN = COLUMNS | {"group": "group"}
STRONG = simulate(Design(effect=3, gamma=1), np.random.default_rng(1))
ACTIVE = set(STRONG.group[STRONG.active])


def pairs(differences, group):
    n = len(differences)
    treated = pd.DataFrame({"set": range(n), "z": 1, "y": differences, "group": group})
    return pd.concat([treated, treated.assign(z=0, y=0)])


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_strong_effects_whatever_the_row_order(method):
    found = discover(STRONG, **GIVEN, method=method)
    assert set(found.selected) >= ACTIVE
    assert len(found.selected) < 18
    shuffled = discover(STRONG.sample(frac=1, random_state=1), **GIVEN, method=method)
    pd.testing.assert_frame_equal(shuffled.table, found.table, check_exact=True)


def test_effects_and_intervals_are_those_of_the_set_differences():
    row = discover(STRONG, **GIVEN).table.set_index("group").loc[min(ACTIVE)]
    means = STRONG[STRONG.group == min(ACTIVE)].pivot_table("y", "set", "z")
    test = stats.ttest_rel(means[True], means[False])
    assert (row.ci_low, row.ci_high) == pytest.approx(test.confidence_interval())
    assert row.effect == pytest.approx((row.ci_low + row.ci_high) / 2)
    assert (row.sets, row.units, row.rule) == (25, 100, f"group = {min(ACTIVE)}")
    assert "not adjusted for selection" in row.note


@pytest.mark.parametrize("alternative", ["greater", "less", "two-sided"])
def test_the_wilcoxon_baseline_is_scipys_exact_test(alternative):
    differences = np.random.default_rng(2).normal(0.4, 1, (3, 20))
    data = pairs(differences.ravel(), np.repeat([0, 1, 2], 20))
    found = discover(data, **GIVEN, method="bh-wilcoxon", alternative=alternative)
    expected = stats.wilcoxon(differences, axis=1, alternative=alternative, method="exact").pvalue
    assert found.table.p_value.tolist() == pytest.approx(expected, abs=1e-9)


def test_equal_magnitudes_give_the_sign_test_under_bias():
    found = discover(pairs([1] * 17 + [-1] * 3 + [0] * 9, "all"), **GIVEN, method="bh", gamma=2)
    assert found.table.p_value.item() == pytest.approx(stats.binom.sf(16, 20, 2 / 3))


@pytest.mark.parametrize(
    ("magnitude", "expected"), [("np", 2), ("max", 10), ("top-gap", 6), ("median-split", 8)]
)
def test_magnitudes(magnitude, expected):
    data = pd.DataFrame({"set": 1, "group": 1, "y": [1, 2, 4, 10], "z": [0, 1, 0, 0]})
    evidence = discover(data, **GIVEN, magnitude=magnitude)._analysis.evidence
    assert (evidence.revealed.magnitude.item(), evidence.sign.item()) == (expected, -1)


@pytest.mark.parametrize("method", ["auto", "screening", "bh"])
def test_two_sided_effects_get_their_direction(method):
    data = STRONG.assign(y=np.where(STRONG.group % 2, -STRONG.y, STRONG.y))
    table = discover(data, **GIVEN, alternative="two-sided", method=method, gamma=1.5).table.loc[list(ACTIVE)]
    assert table.selected.all()
    assert table.direction.tolist() == ["less" if group % 2 else "greater" for group in table.group]
    assert set(discover(data, **GIVEN, alternative="less", gamma=1.5).selected) & ACTIVE == {
        group for group in ACTIVE if group % 2
    }


def test_an_effect_no_larger_than_the_null_effect_is_not_selected():
    assert set(discover(STRONG, **GIVEN, null_effect=1).selected) >= ACTIVE
    assert discover(STRONG, **GIVEN, null_effect=4).selected == []


def test_several_outcomes_count_equally_whatever_their_units():
    data = STRONG.assign(noise=np.random.default_rng(3).normal(size=len(STRONG)))
    options = GIVEN | {"outcome": ["noise", "y"]}
    found, rescaled = (discover(data.assign(noise=data.noise * unit), **options) for unit in (1, 1e6))
    assert set(found.selected) >= ACTIVE
    assert rescaled.table.effect.tolist() == pytest.approx(found.table.effect.tolist())
    assert discover(data, **options, null_effect=[0, 4]).selected == []


def test_side_information_adds_power():
    rng, designs = np.random.default_rng(1), [Design(100, 6, 0.9, 1, side_information=on) for on in (0, 1)]
    without, helped = ([trial(design, rng)["power"] for _ in range(25)] for design in designs)
    assert stats.ttest_ind(helped, without).statistic > 3


@pytest.mark.parametrize("method", ["auto", "bh-m", "calibrated", "screening", "bh"])
@pytest.mark.parametrize("outcome", ["tied", "binary"])
def test_given_groups_hang_on_no_seed(method, outcome):
    data = simulate(Design(outcome=outcome, controls=2), np.random.default_rng(1))
    options = GIVEN | {"method": method, "alternative": "two-sided"}
    first, second = (discover(data, **options, random_seed=seed).table for seed in (1, 2))
    pd.testing.assert_frame_equal(first, second, check_exact=True)


@pytest.mark.parametrize("outcome", ["normal", "binary"])
def test_each_group_has_its_own_sensitivity_value_balance_and_means(outcome):
    data = simulate(Design(4, 60, outcome=outcome, active=0.5), np.random.default_rng(1))
    data["x"] = data.x2 + 0.5 * data.z * (data.group == data.group[data.active].min())
    table = discover(data, **GIVEN).table.set_index("group")
    found = discover(data, **GIVEN, covariates=["x1", "x"])
    for group, rows in data.groupby("group"):
        assert table.sensitivity_value[group] == pytest.approx(
            rosenbaum_test(rows, **COLUMNS).sensitivity_value()
        )
        control, treated = rows.groupby("z")[["y", "x"]].mean().itertuples()
        assert (table.control_mean[group], table.treated_mean[group]) == pytest.approx((control.y, treated.y))
        assert found.balance.x[group] == pytest.approx((treated.x - control.x) / data.x.std(ddof=0))
    assert table.sensitivity_value.max() > 2
    assert ("risk_difference" in table) == (outcome == "binary")
    assert re.search(r"poorly balanced.*\(x\)", repr(found), re.DOTALL)


def test_binary_groups_get_the_exact_bound_with_several_treated_too():
    data = simulate(Design(6, 30, outcome="binary", unequal=True), np.random.default_rng(1))
    lone_control = data["set"] % 2 == 0
    data = data.assign(z=data.z ^ lone_control, y=data.y.mask(lone_control, 1 - data.y))
    expected = [rosenbaum_test(rows, **COLUMNS, gamma=1.5).p_value for _, rows in data.groupby("group")]
    found = discover(data, **GIVEN, method="bh-m", gamma=1.5)
    assert found.table.p_value.tolist() == pytest.approx(expected, abs=1e-9)


def test_the_gamma_grid_repeats_separate_calls():
    data = simulate(Design(outcome="tied", effect=1.5), np.random.default_rng(4))
    options = COLUMNS | {"covariates": ["x1", "x2"]}
    grid = pickle.loads(pickle.dumps(discover(data, **options))).across_gamma([1, 2, 6])
    for gamma, rows in grid.groupby("gamma"):
        assert rows.group[rows.selected].tolist() == discover(data, **options, gamma=gamma).selected
    assert grid.groupby("gamma").selected.sum().nunique() > 1


@pytest.mark.parametrize(
    ("differences", "options", "words"),
    [
        (np.arange(1, 13), {"gamma": 3}, "more than 4 sets.*0.32.*Larger groups.*lower Gamma"),
        (np.arange(1, 91), {"method": "screening", "k": 1, "gamma": 2}, 'no fewer than 20.*only 3.*"auto"'),
        (np.zeros(12), {}, "no set has a sign"),
    ],
)
def test_a_hopeless_design_says_why(differences, options, words):
    found = discover(pairs(differences, np.arange(len(differences)) % 3), **GIVEN, **options)
    assert found.selected == []
    assert re.search(words, found.obstacle)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("alternative", ["greater", "two-sided"])
def test_degenerate_data_select_nothing(method, alternative):
    for data in (pairs([1.0], "a"), pairs(np.zeros(300), np.arange(300) % 30)):
        found = discover(data, **GIVEN, method=method, alternative=alternative)
        assert found.selected == []
        assert found.obstacle


def test_a_mere_lack_of_evidence_is_no_obstacle():
    found = discover(STRONG, **GIVEN, alternative="less", gamma=2)
    assert (found.selected, found.obstacle) == ([], None)


def test_the_summary_warns_of_a_missing_guarantee_and_escapes_labels():
    found = discover(pairs(np.arange(1, 9), "<b>"), **GIVEN, method="p-screening", gamma=2)
    assert not found.guaranteed
    assert "no guarantee" in repr(found)
    assert "<b>" not in found._repr_html_()


def test_tiny_groups_decide_neither_the_method_nor_kappa():
    group = np.repeat(np.arange(12), [1] * 2 + [10] * 4 + [40] * 6)
    data = pairs(np.arange(1, len(group) + 1), group)
    found = discover(data, **GIVEN)
    assert (found.method, found.random_seed) == ("weighted-m", 1)
    assert discover(data, **GIVEN, method="screening").selected == list(range(2, 12))


def test_a_selected_group_whose_mean_points_against_its_test_is_named():
    summaries = [
        " ".join(
            str(
                discover(pairs(np.r_[np.ones(40), last], np.zeros(41)), **GIVEN, alternative="two-sided")
            ).split()
        )
        for last in (-100, -1)
    ]
    assert ["opposite ways" in summary for summary in summaries] == [True, False]
    assert all("greater selected" in summary for summary in summaries)
