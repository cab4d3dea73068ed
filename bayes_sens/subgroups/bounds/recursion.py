"""A bound on each group's M-test that needs no normal law.

UnitScores are rounded to whole numbers. Let V(s) be the largest chance that the sets so far total s or more. With one
more set it is the largest, over the biases allowed there, of the mean of V(s - score). V falls as s rises, so
that bias gives odds of Gamma to the highest few scores. The recursion lets the bias in a set depend on what
happened in the others, so its result is never too small. It is the exact p-value if Gamma is 1 or each set
has two scores, and otherwise exceeds it by a part that vanishes in large groups.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import stats

from bayes_sens.subgroups.bounds.deviate import UnitScores
from bayes_sens.subgroups.bounds.exact import ERROR, largest_chance, upper_tail

LEVELS = 32  # the steps in the widest set of a group
MAX_WORK = 20_000_000  # units times totals in a group; past that a smooth law takes over
_CELLS_PER_BATCH = 30_000


def worst_tails(scores: UnitScores, gamma: float) -> np.ndarray:
    """Each group's one-sided p-value."""
    whole = _whole_numbers(scores)
    highest = [score.max(axis=0) for score in whole.blocks]
    if all(((score == 0) | (score == top)).all() for score, top in zip(whole.blocks, highest, strict=True)):
        odds = np.concatenate([(score > 0).sum(axis=0) / (score == 0).sum(axis=0) for score in whole.blocks])
        chance = largest_chance(odds, gamma)
        return upper_tail(np.concatenate(whole.groups), np.concatenate(highest), chance, whole.total)

    centred = UnitScores([score - score.mean(axis=0) for score in whole.blocks], whole.groups, whole.n_groups)
    moments = centred.set_moments(gamma)
    means = [mean + score.mean(axis=0) for (mean, _), score in zip(moments, whole.blocks, strict=True)]
    spread = np.sqrt(whole.per_group([variance for _, variance in moments]).clip(0))
    reach = np.ceil(6.5 * spread).astype(int) + LEVELS
    units = whole.per_group(
        [np.full(q.shape[1], len(q) + len(q) ** 2 // 50) for q in whole.blocks]
    )  # and cuts
    small = 2 * reach * units <= MAX_WORK

    tails = np.ones(scores.n_groups) if small.all() else _smooth_tails(scores, gamma)
    alike = np.ceil(2 * np.log2(reach)) * small
    for kind in np.unique(alike[small]):
        members = np.flatnonzero(alike == kind)
        for batch in np.array_split(members, 1 + len(members) * reach[members].max() // _CELLS_PER_BATCH):
            if len(batch):
                tails[batch] = _recurse(whole, means, batch, reach[batch].max(), gamma)
    return np.minimum(tails + ERROR, 1.0)


def _smooth_tails(scores: UnitScores, gamma: float) -> np.ndarray:
    """A gamma law with the total's skewness, if that is positive. For a count, half of it is half an event."""
    second, third = (scores.per_group([(q**power).mean(axis=0) for q in scores.ordered]) for power in (2, 3))
    skewness = third.clip(0) / second.clip(1e-100) ** 1.5
    return stats.pearson3.sf(scores.deviates(gamma) - skewness / 2, skewness)


def _whole_numbers(scores: UnitScores) -> UnitScores:
    """Scores from 0 up, without the sets in which all are 0."""
    raised = [score - score.min(axis=0) for score in scores.blocks]
    widest = np.full(scores.n_groups, 1e-300)
    for score, group in zip(raised, scores.groups, strict=True):
        np.maximum.at(widest, group, score.max(axis=0))
    # The nudge keeps rounding error from deciding a half step.
    steps = [
        (LEVELS * q / widest[g] + 0.500001).astype(int) for q, g in zip(raised, scores.groups, strict=True)
    ]
    return UnitScores(
        [score[:, score.any(axis=0)] for score in steps],
        [group[score.any(axis=0)] for score, group in zip(steps, scores.groups, strict=True)],
        scores.n_groups,
    )


def _recurse(
    whole: UnitScores, means: list[np.ndarray], batch: np.ndarray, reach: int, gamma: float
) -> np.ndarray:
    """Follow V within `reach` of the mean. Below that it is taken as 1 and above as level, both too high."""
    margin, width = LEVELS + 1, 2 * reach + 1
    tail = np.tile(1.0 * (np.arange(width + 2 * margin) <= margin + reach), (len(batch), 1))
    shifted, needed = sliding_window_view(tail, width, axis=1), whole.total[batch].astype(int)
    row_of = np.full(whole.n_groups, -1)
    row_of[batch] = np.arange(len(batch))
    for ordered, group, mean in zip(whole.ordered, whole.groups, means, strict=True):
        sets = np.flatnonzero(row_of[group] >= 0)
        # Sorted by their scores, which tell nothing of who was treated.
        sets = sets[np.lexsort((*ordered[:, sets], group[sets]))]
        rows = row_of[group[sets]]
        drift = np.diff(np.rint(mean[sets].cumsum()), prepend=0).astype(int)
        np.subtract.at(needed, rows, drift)
        starts = (margin + drift - ordered[:, sets]).T
        odds = np.where(np.tri(len(ordered) - 1 if gamma > 1 else 1, len(ordered), dtype=bool), gamma, 1.0)
        chances = odds / odds.sum(axis=1, keepdims=True)  # a row per cut
        turn = np.arange(len(rows)) - np.searchsorted(rows, rows)  # a group takes one set at a time
        for now in np.split(np.argsort(turn), np.cumsum(np.bincount(turn)))[:-1]:
            updated = (chances @ shifted[rows[now, None], starts[now]]).max(axis=1)
            tail[rows[now], margin:-margin] = updated
            tail[rows[now], -margin:] = updated[:, -1:]
    return tail[np.arange(len(batch)), (needed + margin + reach).clip(0, tail.shape[1] - 1)]
