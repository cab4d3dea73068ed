"""Greedy matching: the closest pair first, then the closest of those left, and so on."""

import heapq
from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist

from bayes_sens.subgroups.matching.pool import Links, Pool, joined, nearest_on_line

SHORTLIST = 16

# From a seeker, a floor on its distance to any free partner, and that partner if it is known (else -1).
Search = Callable[[int], tuple[float, int]]


def greedy(pool: Pool, ratio: float, max_ratio: int | None) -> Links:
    """Give every seeker a first partner before any gets a second.

    With `max_ratio`, the further partners go to whoever has the closest, until the mean is `ratio`.
    """
    seeking, free = np.arange(len(pool.seekers)), np.ones(len(pool.partners), bool)
    rounds: list[Links] = []
    for places in [1] * int(ratio) if max_ratio is None else [1, max_ratio - 1]:
        slots, left = np.tile(seeking, places), np.flatnonzero(free)
        slots = slots[np.argsort(pool.seekers.cell[slots], kind="stable")]
        seekers, partners = _closest_first(pool.within(slots, left))
        seekers, partners = slots[seekers], left[partners]
        if rounds and max_ratio is not None:
            distance = np.linalg.norm(pool.seekers.points[seekers] - pool.partners.points[partners], axis=1)
            closest = np.argsort(distance, kind="stable")[: round((ratio - 1) * len(seeking))]
            seekers, partners = seekers[closest], partners[closest]
        rounds.append((seekers, partners))
        seeking, free[partners] = np.sort(seekers), False
    return joined(rounds)


def _closest_first(pool: Pool) -> Links:
    seekers, partners, found = np.arange(len(pool.seekers)), np.arange(len(pool.partners)), []
    # Two units that are each other's nearest are paired whatever happens. On a line, that settles most.
    while pool.on_line and len(seekers) and len(partners):
        own, other = pool.seekers.line[seekers], pool.partners.line[partners]
        (choice, gap), (reply, other_gap) = nearest_on_line(own, other), nearest_on_line(other, own)
        seeking, free = gap <= pool.width, other_gap <= pool.width
        mutual = np.flatnonzero(seeking & (reply[choice] == np.arange(len(own))))
        found.append((seekers[mutual], partners[choice[mutual]]))
        seeking[mutual] = free[choice[mutual]] = False
        seekers, partners = seekers[seeking], partners[free]
        if len(mutual) < len(own) / 50:
            break
    if len(seekers) and len(partners):
        rest = _one_by_one(pool.within(seekers, partners))
        found.append((seekers[rest[0]], partners[rest[1]]))
    return joined(found)


def _one_by_one(pool: Pool) -> Links:
    """Seekers wait in a heap under a floor on their distance. Those of one cell queue behind their first."""
    free, cell = np.ones(len(pool.partners), bool), [*pool.seekers.cell.tolist(), -1]
    firsts = np.flatnonzero(np.diff(pool.seekers.cell, prepend=-1))
    search = _along_line(pool, free) if pool.on_line else _through_space(pool, free, firsts)
    heap = [(0.0, first, first) for first in firsts.tolist()]
    seekers: list[int] = []
    partners: list[int] = []
    while heap and len(partners) < len(free):
        floor, first, unit = heapq.heappop(heap)
        distance, partner = search(first)
        if partner >= 0 and distance <= floor:
            seekers.append(unit)
            partners.append(partner)
            free[partner] = False
            unit += 1
        if distance < np.inf and cell[unit] == cell[first]:
            heapq.heappush(heap, (distance, first, unit))
    return np.array(seekers, int), np.array(partners, int)


def _along_line(pool: Pool, free: np.ndarray) -> Search:
    line, own = [-np.inf, *pool.partners.line.tolist(), np.inf], pool.seekers.line.tolist()
    places = np.searchsorted(pool.partners.line, pool.seekers.line).tolist()
    onward = {step: list(range(step, len(line) + step)) for step in (-1, 1)}

    def next_free(place: int, step: int) -> int:
        """Partners that are taken point onward, as in union-find."""
        jump, passed = onward[step], []
        while 0 < place <= len(free) and not free[place - 1]:
            passed.append(place)
            place = jump[place]
        for taken in passed:
            jump[taken] = place
        return place

    def search(unit: int) -> tuple[float, int]:
        below, above = next_free(places[unit], -1), next_free(places[unit] + 1, 1)
        gap, place = min((own[unit] - line[below], below), (line[above] - own[unit], above))
        return (gap, place - 1) if gap <= pool.width else (np.inf, -1)

    return search


def _through_space(pool: Pool, free: np.ndarray, units: np.ndarray) -> Search:
    """Keep a shortlist of each seeker's neighbours, and refill it from within the caliper when it runs out."""
    from sklearn.neighbors import NearestNeighbors

    own, other = pool.seekers, pool.partners
    neighbours = NearestNeighbors(n_neighbors=min(SHORTLIST, len(other))).fit(other.points)
    distances, nearest = neighbours.kneighbors(own.points[units])
    nearest[~pool.allows(units[:, None], nearest)] = -1
    # A list runs from far to near. It ends, at its far end, with a floor for all who are not on it.
    shortlists = {
        unit: ([far[-1], *reversed(far)], [-1, *reversed(who)])
        for unit, far, who in zip(units.tolist(), distances.tolist(), nearest.tolist(), strict=True)
    }
    starts = np.searchsorted(other.line, own.line - pool.width)
    stops = np.searchsorted(other.line, own.line + pool.width, side="right")

    def refill(unit: int) -> tuple[list[float], list[int]]:
        who = starts[unit] + np.flatnonzero(free[starts[unit] : stops[unit]])
        who = who[pool.allows(unit, who)] if len(pool.limits) else who
        far = cdist(own.points[unit : unit + 1], other.points.take(who, axis=0))[0]
        floor = np.partition(far, 4 * SHORTLIST)[4 * SHORTLIST] if len(who) > 4 * SHORTLIST else np.inf
        near = np.flatnonzero(far <= floor)
        near = near[np.argsort(-far[near], kind="stable")]
        return [floor, *far[near].tolist()], [-1, *who[near].tolist()]

    def search(unit: int) -> tuple[float, int]:
        far, who = shortlists[unit] = shortlists[unit] if shortlists[unit][0] else refill(unit)
        while len(who) > 1 and (who[-1] < 0 or not free[who[-1]]):
            del far[-1], who[-1]
        return (far[-1], who[-1]) if len(who) > 1 else (far.pop(), -1)

    return search
