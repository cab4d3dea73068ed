"""M-tests with a weight for each group: its chance of an effect, judged without its own test.

An effect often spreads out the outcomes within a set, and that can be seen without knowing who was treated.
Above Gamma = 1 the sets that say least are also taken out of the test and read in full, so that little of the
error rate is spent on groups far from Gamma's worst case. The working model of the weights affects power alone.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import orth
from scipy.special import expit, logit, logsumexp

from bayes_sens.subgroups.bounds.recursion import worst_tails
from bayes_sens.subgroups.bounds.sets import is_binary
from bayes_sens.subgroups.discovery.evidence import GroupEvidence
from bayes_sens.subgroups.discovery.order import regression_on
from bayes_sens.subgroups.discovery.screen import is_positive
from bayes_sens.subgroups.options import SIDES

READ = 0.08  # times log Gamma: the share of a group's variance that is read and not tested
ROOM = 1e-4  # the p-value that a group must be able to reach, to spare that share
DEVIATE = 3.1  # what the working model's effect adds to a typical group's, beyond half of the worst bias
ACTIVE = 0.3  # the share of groups that have it
PRIOR = 0.12  # lower than that, as a weight should level off only once a group is likely to be selected
FLOOR = -5.0  # of a log ratio, so that no working model overrules an overwhelming test
LARGE = 40  # sets, times Gamma, past which a group is found by effects too slight to show in its spread
MAX_LEARNING = 2000  # groups, as learning from the tests takes a weight for each pair of them
LEAST_SHARE = 0.05  # of a two-sided test, for its less likely side


def weighted_tests(
    evidence: GroupEvidence, gamma: float, cutoff: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's p-value, its direction, and its weights for `calibrate`: 0 if it cannot reach `cutoff`."""
    sides, two_sided = SIDES[evidence.alternative], evidence.alternative == "two-sided"
    read = _quietest(evidence, READ * np.log(gamma) * (evidence.scores.least_p(gamma) < ROOM))
    tested = replace(
        evidence.scores, blocks=[q * ~r for q, r in zip(evidence.scores.blocks, read, strict=True)]
    )
    direction = np.where(two_sided & (tested.total < 0), -1, 1)
    p_value = worst_tails(tested.turned(direction), gamma)

    sizes = np.bincount(evidence.group)
    ratios, information = _log_ratios(evidence, read, sides, gamma)
    if two_sided:  # the sides share the p-value by their odds, in place of a half each
        share = expit((ratios[0] - ratios[1]) * direction).clip(LEAST_SHARE, 1 - LEAST_SHARE)
        p_value = np.minimum(p_value / share, 1.0)
    ratio = logsumexp(ratios, axis=0)[:, None] - np.log(len(sides))
    if regression := regression_on(evidence.covariates, sizes):
        excess = ratio[:, 0] / information
        # The ridge understates a pattern that is well measured, and may invent one that is not.
        gain = 2.3 / (1 + 10 * evidence.covariates.shape[1] / information.sum())
        chance = ACTIVE + gain * (regression.fitted(excess) - np.average(excess, weights=sizes))[:, None]
        if evidence.n_groups <= MAX_LEARNING:
            chance = chance + 1.6 * _learnt(evidence.covariates, is_positive(p_value, cutoff))
        ratio = ratio + logit(chance.clip(0.05, 0.9)) - logit(ACTIVE)
    within_reach = np.min([tested.turned(side).least_p(gamma) for side in sides], axis=0) <= cutoff
    return p_value, direction, expit(logit(PRIOR) + ratio.clip(FLOOR)) * within_reach[:, None]


def _learnt(covariates: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """How much likelier the covariates make each group to be positive. Column g counts group g as negative.

    The fit is least squares, shrunk to nothing unless it explains more than chance would.
    """
    basis = orth(covariates)
    slopes = (positive @ basis - basis * positive[:, None]).T
    rate = (positive.sum() - positive) / len(positive)
    by_chance = basis.shape[1] * rate * (1 - rate)
    return basis @ (slopes * (1 - by_chance / (slopes**2).sum(axis=0).clip(1e-12)).clip(0))


def _quietest(evidence: GroupEvidence, share: np.ndarray) -> list[np.ndarray]:
    """Marks, in each block, the sets of least variance that hold up to `share` of their group's. Ties stay together."""
    variance = np.empty(len(evidence.sets))
    for block, ordered in zip(evidence.sets.blocks, evidence.scores.ordered, strict=True):
        variance[block.sets] = ordered.var(axis=0).round(9)
    beyond = (
        evidence.running_total(variance, np.argsort(variance))
        > (share * evidence.per_group(variance))[evidence.group]
    )
    least_tested = np.full(evidence.n_groups, np.inf)
    np.minimum.at(least_tested, evidence.group[beyond], variance[beyond])
    quiet = variance < least_tested[evidence.group]
    return [quiet[block.sets] for block in evidence.sets.blocks]


def _log_ratios(
    evidence: GroupEvidence, read: list[np.ndarray], sides: tuple[int, ...], gamma: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each side and group, the log likelihood ratio of an effect; and for each group, its variance.

    The effect multiplies a unit's odds of being the lone one by exp(slope * score).
    """
    scores, sizes = evidence.pooled_scores, np.bincount(evidence.group)
    worst, variance = (
        np.average(x, weights=sizes) for x in (scores.moments(gamma)[0], scores.moments(1.0)[1])
    )
    slope = (DEVIATE * np.sqrt(variance) + worst / 2) / (variance or 1.0)
    spread, noise, seen = np.zeros((3, len(sides), scores.n_groups))
    for i, side in enumerate(sides):
        of_sets = [logsumexp(side * slope * q, axis=0) - np.log(len(q)) for q in scores.ordered]
        if evidence.widens(side):
            spread[i] = scores.per_group([ratio - ratio.mean() for ratio in of_sets])
            noise[i] = scores.per_group([np.full(len(ratio), ratio.var()) for ratio in of_sets])
        seen[i] = scores.per_group(
            [
                r * (side * slope * q[0] - ratio)
                for r, q, ratio in zip(read, scores.blocks, of_sets, strict=True)
            ]
        )
    # Where spreads differ by more than an effect explains, the groups differ in their noise, and spread says less.
    trust = noise.sum() / max(noise.sum(), np.sum(spread**2 - noise**2), 1e-300)
    if not is_binary(evidence.outcome):
        trust /= 1 + (np.average(sizes, weights=sizes) / (LARGE * gamma)) ** 2
    of_read = scores.per_group(
        [r * slope**2 * q.var(axis=0) for r, q in zip(read, scores.ordered, strict=True)]
    )
    return trust * (spread + (ACTIVE - 0.5) * noise) + seen, trust * noise.mean(axis=0) + of_read + 1e-9
