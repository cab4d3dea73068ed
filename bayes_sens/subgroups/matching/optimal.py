"""Optimal matching: sets of one seeker and its partners, at the least total distance."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayes_sens.subgroups.matching.pool import Links, Pool, check_size, joined


def optimal(pool: Pool, ratio: float, max_ratio: int | None, counts: np.ndarray | None) -> Links:
    """Give a partner to as many seekers as possible, then a second, and so on; or give each its `counts`.

    With `max_ratio`, the partners after each seeker's first go wherever they cost least.
    """
    strata = list(pool.strata())
    solvers = [
        _solver(pool.within(own, other), ratio, max_ratio, None if counts is None else counts[own])
        for own, other in strata
    ]
    found = zip(strata, (solve() for solve in solvers), strict=True)
    return joined([(own.start + i, other.start + j) for (own, other), (i, j) in found])


def assign(pool: Pool, slots: Links, rewards: tuple[np.ndarray, np.ndarray], spare: int = 0) -> Links:
    """Link the slots of seekers to those of partners, for the most reward and then the least distance.

    Rewards are whole numbers. `spare` of the seekers' slots with the lowest reward stay empty.
    """
    distance = pool.distances()
    distance /= 2 * min(map(len, slots)) * (distance.max(initial=0, where=distance < np.inf) or 1.0)
    cost = np.zeros((len(slots[0]), len(slots[1]) + spare))
    real = cost[:, : len(slots[1])]
    np.subtract(distance[np.ix_(*slots)], rewards[0][:, None], out=real)
    real -= rewards[1]
    np.minimum(real, 0, out=real)  # a link outside the calipers earns nothing, and is dropped below
    cost[rewards[0] == rewards[0].min(), len(slots[1]) :] = -rewards[0].max() - 1
    rows, columns = linear_sum_assignment(cost)
    linked = (columns < len(slots[1])) & (cost[rows, columns] < 0)
    return slots[0][rows[linked]], slots[1][columns[linked]]


def _solver(
    pool: Pool, ratio: float, max_ratio: int | None, counts: np.ndarray | None
) -> Callable[[], Links]:
    """Plan one stratum's match, so that a problem too large is refused before any is solved."""
    if counts is not None and not counts.any():
        return partial(joined, [])
    if max_ratio is not None:
        return _variable(pool, ratio, max_ratio, counts)
    seekers, partners = np.arange(len(pool.seekers)), np.arange(len(pool.partners))
    if counts is None and pool.unlimited and ratio * len(seekers) <= len(partners):
        counts = np.full(len(seekers), int(ratio))
    if counts is None:
        slots, reward = np.tile(seekers, int(ratio)), np.repeat(np.arange(ratio, 0, -1), len(seekers))
    else:
        slots, reward = np.repeat(seekers, counts), np.ones(counts.sum())
        if pool.on_line:
            return _in_order(pool, slots)
    check_size(len(slots) * len(partners))
    return partial(assign, pool, (slots, partners), (reward, np.zeros(len(partners))))


def _variable(pool: Pool, ratio: float, most: int, counts: np.ndarray | None) -> Callable[[], Links]:
    """Each seeker has `most` slots, and the first earns more."""
    seekers = np.arange(len(pool.seekers)) if counts is None else np.flatnonzero(counts)
    slots, partners = np.tile(seekers, most), np.arange(len(pool.partners))
    check_size(len(slots) * (len(partners) + len(slots) - len(seekers)))

    def solve() -> Links:
        served = len(seekers) if counts is not None else len(_solver(pool, 1, None, None)()[0])
        total = round(ratio * served) if counts is None else int(counts.sum())
        spare = len(slots) - len(seekers) - (total - served) if total < len(partners) else 0
        reward = np.where(np.arange(len(slots)) < len(seekers), 2, 1)
        return assign(pool, (slots, partners), (reward, np.zeros(len(partners))), spare)

    return solve


def _in_order(pool: Pool, slots: np.ndarray) -> Callable[[], Links]:
    """Fill every slot on a line. Some best match has no two links that cross, so a recursion finds it.

    A slot's partner lies between those it would get if each slot in turn took the next free one below it,
    and the next free one above. Partners are counted from the slot's own rank, so their number never falls.
    """
    own, other, rank = pool.seekers.line[slots], pool.partners.line, np.arange(len(slots))
    above, unused = np.searchsorted(other, own) - rank, len(other) - len(own)
    lows = np.minimum.accumulate(above[::-1] - 1)[::-1].clip(0, unused).tolist()
    highs = (np.maximum.accumulate(above).clip(0, unused) + 1).tolist()
    check_size((sum(highs) - sum(lows)) // 16)  # each costs a byte, and far less time than in `assign`

    def solve() -> Links:
        least = np.zeros(unused + 1)  # the least total so far, with at most this many partners passed over
        records, reached = [], 1
        for slot, (score, low, high) in enumerate(zip(own.tolist(), lows, highs, strict=True)):
            least[reached:high], reached = least[reached - 1], high
            total = np.abs(other[slot + low : slot + high] - score)
            total[total > pool.width] = np.inf
            total += least[low:high]
            records.append((total == np.minimum.accumulate(total, out=least[low:high])).tobytes())
        passed, partners = unused, []
        for slot in reversed(range(len(slots))):
            passed = lows[slot] + records[slot].rindex(1, 0, passed - lows[slot] + 1)
            partners.append(slot + passed)
        return slots, np.array(partners[::-1])

    return solve
