"""The p-values that need no normal law, against enumeration."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

from bayes_sens.subgroups.bounds import recursion
from bayes_sens.subgroups.bounds.deviate import UnitScores
from bayes_sens.subgroups.bounds.exact import ERROR, upper_tail
from bayes_sens.subgroups.bounds.recursion import LEVELS, worst_tails


def test_weighted_signs_match_enumeration():
    weights, chance = np.array([1, 2, 2, 5, 9, 16, 16]), np.array([0.5, 0.75, 0.5, 0.2, 0.75, 0.9, 0.5])
    signs = np.array(list(itertools.product([0, 1], repeat=len(weights))))
    mass = np.where(signs, chance, 1 - chance).prod(axis=1)
    thresholds = np.arange(weights.sum() + 2)[:, None]
    found = upper_tail(np.zeros(len(weights), dtype=int), weights, chance, thresholds)[:, 0]
    assert found == pytest.approx((signs @ weights >= thresholds) @ mass, abs=2 * ERROR)


def test_large_and_empty_groups_are_binomial_and_never_too_small():
    sizes = np.array([0, 3, 400, 50_000])
    heads = np.rint(sizes * np.array([0, 0.6, 0.664, 0.67, 0.7, 1])[:, None])
    group = np.repeat(np.arange(4), sizes)
    found = upper_tail(group, np.full(len(group), 3), np.full(len(group), 2 / 3), 3 * heads)
    excess = found - stats.binom.sf(heads - 1, sizes, 2 / 3)
    assert excess.min() >= 0
    assert excess.max() < 2 * ERROR


def scores_of(whole, group):
    return UnitScores([whole - whole.mean(axis=0)], [group], group.max() + 1)


@pytest.mark.parametrize("gamma", [1, 1.5, 4])
def test_the_recursion_bounds_the_worst_of_all_biases_closely(gamma):
    sets = np.array([[0, 10, LEVELS], [0, 3, 7], [0, 20, 21], [0, 0, 15]])
    cases = list(itertools.product(range(3), repeat=4))  # who is treated in each set; each case is a group
    whole = np.array([np.roll(row, -j) for case in cases for row, j in zip(sets, case, strict=True)]).T
    totals = whole[0].reshape(-1, 4).sum(axis=1)
    odds = np.array(list(itertools.product([1, gamma], repeat=12))).reshape(-1, 4, 3)
    mass = (odds / odds.sum(axis=2, keepdims=True))[:, range(4), cases].prod(axis=2)
    worst = (mass @ (totals[:, None] >= totals)).max(axis=0)
    found = worst_tails(scores_of(whole, np.repeat(np.arange(81), 4)), gamma)
    assert (found >= worst - 1e-12).all()
    assert found == pytest.approx(worst, rel=0.1 if gamma > 1 else 1e-8)


def test_large_groups_approach_the_normal_law_and_a_smooth_one_takes_over_past_the_limit(monkeypatch):
    whole = np.random.default_rng(1).normal(size=(4, 1200)).clip(-2, 2)
    whole[0] += 0.3
    scores = scores_of(whole, np.arange(1200) % 3)
    deviates = scores.deviates(1.5)
    assert -special.ndtri(worst_tails(scores, 1.5)) == pytest.approx(deviates, abs=0.1)
    monkeypatch.setattr(recursion, "MAX_WORK", 1000)
    cubes, squares = (scores.per_group([(scores.blocks[0] ** k).mean(axis=0)]) for k in (3, 2))
    skewness = (cubes / squares**1.5).clip(0)
    corrected = deviates - skewness * (deviates**2 + 2) / 6  # Cornish and Fisher's expansion, and half a step
    assert -special.ndtri(worst_tails(scores, 1.5)) == pytest.approx(corrected, abs=1e-4)
