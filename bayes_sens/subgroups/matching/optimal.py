"""Optimal matching: sets of one seeker and its partners, at the least total distance."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayes_sens.subgroups.matching.flow import capped_cover
from bayes_sens.subgroups.matching.pool import Links, Pool, check_size, joined


def optimal(pool: Pool, ratio: float, max_ratio: int | None, counts: np.ndarray | None = None) -> Links:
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


def _solver(
    pool: Pool, ratio: float, max_ratio: int | None, counts: np.ndarray | None
) -> Callable[[], Links]:
    """Plan one stratum's match, so that a problem too large is refused before any is solved."""
    if counts is not None and not counts.any():
        return partial(joined, [])
    if max_ratio is not None:
        check_size(len(pool.seekers) * len(pool.partners))
        return partial(_variable, pool, ratio, max_ratio, counts)
    seekers = np.arange(len(pool.seekers))
    if counts is None and pool.unlimited and len(seekers) > len(pool.partners):
        flipped = _solver(pool.flipped(), 1, None, None)
        return lambda: flipped()[::-1]
    if counts is None and pool.unlimited and ratio * len(seekers) <= len(pool.partners):
        counts = np.full(len(seekers), int(ratio))
    if counts is None:
        slots, reward = np.tile(seekers, int(ratio)), np.repeat(np.arange(ratio, 0, -1), len(seekers))
    else:
        slots, reward = np.repeat(seekers, counts), np.ones(counts.sum())
        if pool.on_line:
            return _in_order(pool, slots)
    check_size(len(slots) * len(pool.partners))
    return partial(_assign, pool, slots, reward)


def _assign(pool: Pool, slots: np.ndarray, reward: np.ndarray) -> Links:
    """Fill seekers' slots for the most reward, which is in whole numbers, and then the least distance."""
    cost = pool.distances()[slots]
    cost /= 2 * len(slots) * (cost.max(initial=0, where=cost < np.inf) or 1.0)
    cost -= reward[:, None]
    np.minimum(cost, 0, out=cost)  # a link outside the calipers earns nothing, and is dropped below
    rows, columns = linear_sum_assignment(cost)
    linked = cost[rows, columns] < 0
    return slots[rows[linked]], columns[linked]


def _variable(pool: Pool, ratio: float, most: int, counts: np.ndarray | None) -> Links:
    if counts is None:
        total = round(ratio * len(_solver(pool, 1, None, None)()[0]))
        return capped_cover(pool, (most, 1), total)
    served = np.flatnonzero(counts)
    seekers, partners = capped_cover(pool.within(served, slice(None)), (most, 1), counts.sum())
    return served[seekers], partners


def _in_order(pool: Pool, slots: np.ndarray) -> Callable[[], Links]:
    """Fill every slot on a line. Some best match has no two links that cross, so a recursion finds it.

    A slot's partner lies between those it would get if each slot in turn took the next free one below it,
    and the next free one above. Partners are counted from the slot's own rank, so their number never falls.
    """
    own, other, rank = pool.seekers.line[slots], pool.partners.line, np.arange(len(slots))
    above, unused = np.searchsorted(other, own) - rank, len(other) - len(own)
    lows = np.minimum.accumulate(above[::-1] - 1)[::-1].clip(0, unused).tolist()
    highs = (np.maximum.accumulate(above).clip(0, unused) + 1).tolist()
    check_size((sum(highs) - sum(lows)) // 16)  # each costs a byte, and far less time than in `_assign`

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
