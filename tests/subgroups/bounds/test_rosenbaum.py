import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayes_sens.subgroups import amplify, rosenbaum_test

COLUMNS = {"treatment": "z", "outcome": "y", "matched_set": "set"}
REFERENCE = Path(__file__).parents[2] / "reference"
SETS = pd.read_csv(REFERENCE / "matched_sets.csv")
# What senm and senmCI of the R package sensitivitymult 1.0.2 give on SETS.
SENM = pd.read_csv(REFERENCE / "matched_sets_values.csv")
PEERS = json.loads((REFERENCE / "bounds_values.json").read_text())  # from R, each with its recipe
FULL, BINARY = (pd.read_csv(REFERENCE / name) for name in ("full_matched.csv", "binary_sets.csv"))


def pairs(treated, control=0.0):
    n = len(treated)
    y = np.r_[treated, np.broadcast_to(control, n)]
    return pd.DataFrame({"y": y, "z": np.repeat([1, 0], n), "set": np.tile(np.arange(n), 2)})


@pytest.mark.parametrize("row", list(SENM.itertuples()), ids=lambda row: f"{row.gamma}-{row.trim}")
def test_agrees_with_senm(row):
    test = rosenbaum_test(SETS, **COLUMNS, gamma=row.gamma, trim=row.trim)
    found = (test.deviate, test.p_value, *test.estimate, *test.confidence_interval())
    assert found == pytest.approx(row[3:], abs=1e-7)


@pytest.mark.parametrize("case", PEERS["senfm"]["tests"])
def test_sets_with_several_treated_agree_with_senfm(case):
    test = rosenbaum_test(FULL, **COLUMNS, gamma=case["gamma"], inner=case["inner"], null_effect=case["tau"])
    assert (test.deviate, test.p_value) == pytest.approx((case["deviate"], case["pval"]), rel=1e-7)


def test_the_other_side_and_the_intervals_agree_with_senfm():
    less = rosenbaum_test(FULL, **COLUMNS, gamma=1.5, null_effect=2, alternative="less")
    assert less.deviate == pytest.approx(PEERS["senfm"]["less_tau2_gamma1.5"]["deviate"])
    for case in PEERS["senfm"]["intervals"]:
        test = rosenbaum_test(FULL, **COLUMNS, gamma=case["gamma"])
        expected = case["PointEstimates"] + case["ConfidenceInterval"]
        assert [*test.estimate, *test.confidence_interval()] == pytest.approx(expected, abs=2e-4)  # R's root


@pytest.mark.parametrize("case", PEERS["binary"]["binary_sets.csv"])
def test_binary_sets_get_the_exact_mantel_haenszel_bound(case):
    for data in (BINARY, BINARY.assign(z=1 - BINARY.z, y=1 - BINARY.y)):  # the second has lone controls
        test = rosenbaum_test(data, **COLUMNS, gamma=case["gamma"])
        assert test.p_value == pytest.approx(case["exact"], rel=1e-9)
        assert special.ndtr(-test.deviate) == pytest.approx(case["large_sample"], rel=1e-9)
    assert "exact Mantel-Haenszel" in repr(test)


@pytest.mark.parametrize(("ahead", "behind"), [(3, 0), (0, 4), (9, 7), (30, 8), (3000, 200)])
def test_binary_pairs_get_the_exact_mcnemar_bound_however_far_out(ahead, behind):
    data = pairs(*np.repeat([[1, 0], [0, 1], [0, 0], [1, 1]], [ahead, behind, 50, 5], axis=0).T)
    n = ahead + behind
    expected = special.logsumexp(stats.binom.logpmf(np.arange(ahead, n + 1), n, 0.6))
    assert rosenbaum_test(data, **COLUMNS, gamma=1.5).log_p_value == pytest.approx(expected, abs=1e-9)
    both = rosenbaum_test(data, **COLUMNS, alternative="two-sided")
    assert both.p_value == pytest.approx(stats.binomtest(ahead, n).pvalue)


def test_the_sensitivity_value_of_a_binary_outcome_is_exact_too():
    data = pairs(*np.repeat([[1, 0], [0, 1], [0, 0]], [30, 8, 100], axis=0).T)
    chance = stats.binomtest(30, 38, alternative="greater").proportion_ci().low
    assert rosenbaum_test(data, **COLUMNS).sensitivity_value() == pytest.approx(chance / (1 - chance))


@pytest.mark.parametrize("alternative", ["greater", "less", "two-sided"])
def test_wilcoxon_without_bias_is_scipys(alternative):
    differences = np.random.default_rng(1).normal(0.3, 1, 60)
    test = rosenbaum_test(pairs(differences), **COLUMNS, statistic="wilcoxon", alternative=alternative)
    expected = stats.wilcoxon(differences, alternative=alternative, method="asymptotic")
    assert test.p_value == pytest.approx(expected.pvalue)
    walsh = [(a + b) / 2 for a, b in itertools.combinations_with_replacement(differences, 2)]
    assert test.estimate == pytest.approx([np.median(walsh)] * 2, abs=1e-8)


def test_wilcoxon_ranks_zeros_and_then_drops_them():
    test = rosenbaum_test(pairs([0, 0, 1, -1, 2, 3, 3]), **COLUMNS, statistic="wilcoxon", gamma=3)
    ranks = np.array([3.5, 3.5, 5, 6.5, 6.5])
    assert test.deviate == pytest.approx((21.5 - 0.75 * ranks.sum()) / np.sqrt(0.75 * 0.25 * ranks @ ranks))


def test_binary_pairs_give_mcnemars_bound_and_no_constant_effect():
    treated, control = np.repeat([[1, 0], [0, 1], [0, 0]], [30, 8, 100], axis=0).T
    test = rosenbaum_test(pairs(treated, control), **COLUMNS, gamma=2)
    assert test.deviate == pytest.approx((30 - 38 * 2 / 3) / np.sqrt(38 * 2 / 9))
    assert np.isnan([*test.estimate, *test.confidence_interval()]).all()
    assert "binary outcome" in repr(test)


def test_untrimmed_estimate_is_the_mean_difference():
    differences = np.random.default_rng(2).exponential(size=30)
    test = rosenbaum_test(pairs(differences), **COLUMNS, trim=np.inf)
    assert test.estimate == pytest.approx([differences.mean()] * 2)


def test_inner_trimming_ignores_small_differences():
    test = rosenbaum_test(pairs([-0.1, -0.2, 1, 2, 9]), **COLUMNS, inner=0.5, trim=2.5)
    psi = np.array([0.25, 0.75, 1])
    assert test.deviate == pytest.approx(psi.sum() / np.sqrt(psi @ psi))


@pytest.mark.parametrize("statistic", ["m", "wilcoxon"])
@pytest.mark.parametrize("alternative", ["greater", "two-sided"])
def test_the_finding_is_lost_at_the_sensitivity_value(statistic, alternative):
    options = COLUMNS | {"statistic": statistic, "alternative": alternative}
    gamma = rosenbaum_test(SETS, **options).sensitivity_value(alpha=0.1)
    assert rosenbaum_test(SETS, **options, gamma=gamma).p_value == pytest.approx(0.1)
    assert rosenbaum_test(SETS, **options, null_effect=1.0).sensitivity_value() == 1


def test_a_one_sided_limit_is_the_effect_that_is_just_rejected():
    low, high = rosenbaum_test(SETS, **COLUMNS, gamma=1.5).confidence_interval(level=0.9, two_sided=False)
    assert high == np.inf
    assert rosenbaum_test(SETS, **COLUMNS, gamma=1.5, null_effect=low).p_value == pytest.approx(0.1)


def test_too_few_sets_reject_nothing():
    assert rosenbaum_test(pairs([1.0, 2.0]), **COLUMNS, gamma=2).confidence_interval() == (-np.inf, np.inf)


@pytest.mark.parametrize("statistic", ["m", "wilcoxon"])
def test_rounding_error_from_the_null_effect_is_no_evidence(statistic):
    control = np.tile([0.1, 0.7], 100)
    test = rosenbaum_test(pairs(control + 0.2, control), **COLUMNS, null_effect=0.2, statistic=statistic)
    assert test.p_value == 1


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_scale_changes_nothing(scale):
    plain, scaled = (rosenbaum_test(SETS.assign(y=SETS.y * s), **COLUMNS, gamma=2) for s in (1, scale))
    assert scaled.deviate == pytest.approx(plain.deviate)
    assert np.divide(scaled.confidence_interval(), scale) == pytest.approx(plain.confidence_interval())


def test_row_order_pickling_and_later_edits_change_nothing():
    shuffled = SETS.sample(frac=1, random_state=1)
    test, expected = (rosenbaum_test(data, **COLUMNS, gamma=2) for data in (shuffled, SETS))
    shuffled.loc[:, "y"] = 0.0
    assert (test.deviate, test.estimate) == (expected.deviate, expected.estimate)
    assert repr(pickle.loads(pickle.dumps(test))) == repr(expected)


def test_amplify_agrees_with_sensitivitymult():
    assert amplify(1.5, treatment_odds=[2, 4, 5]).outcome_odds.tolist() == pytest.approx(
        [4, 2, 1.85714285714286]
    )
    assert amplify(6, treatment_odds=[7, 10, 20]).outcome_odds.tolist() == pytest.approx([41, 14.75, 8.5])
    with pytest.raises(ValueError, match="above gamma = 2"):
        amplify(2, treatment_odds=[2])


def test_a_huge_set_is_refused():
    data = pd.DataFrame({"y": np.arange(20_000), "z": np.arange(20_000) == 0, "set": 1})
    with pytest.raises(ValueError, match="largest set has 20,000 units"):
        rosenbaum_test(data, **COLUMNS)


def test_the_summary_doubts_the_approximation_in_few_sets():
    few, many = (repr(rosenbaum_test(pairs(np.arange(1.0, n)), **COLUMNS)) for n in (4, 40))
    assert "so few sets" in few
    assert "so few sets" not in many
