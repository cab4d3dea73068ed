"""Full matching: everyone within reach joins a set with one treated unit or one control.

The best such match is a cheapest edge cover. That is every unit's link to its nearest neighbour, except
where two units do better by sharing one link, and few pairs can: so the assignment problem is sparse.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components, min_weight_full_bipartite_matching

from bayes_sens.subgroups.matching.flow import capped_cover
from bayes_sens.subgroups.matching.pool import ArmUnits, Links, Pool, check_size, joined, nearest_on_line

BATCH = 500  # seekers to a call of the solver, whose time grows with the square of their number

Nearest = tuple[np.ndarray, np.ndarray]  # each unit's nearest in the other arm, and how far it is


def full(pool: Pool, max_ratio: int | None) -> Links:
    """Keep as many units as possible, with at most `max_ratio` of one arm to one of the other."""
    if pool.on_line and max_ratio is None:
        return _stars(_cover(pool))
    for own, other in (strata := list(pool.strata())):
        check_size(int(own.stop - own.start) * int(other.stop - other.start))
    found = []
    for own, other in strata:
        part = pool.within(own, other)
        seekers, partners = _cover(part) if max_ratio is None else capped_cover(part, (max_ratio, max_ratio))
        found.append((own.start + seekers, other.start + partners))
    return _stars(joined(found))


def _cover(pool: Pool) -> Links:
    forth, back, saving = _savings_on_line(pool) if pool.on_line else _savings_in_space(pool)
    shared = _best_matching(saving)
    seekers = _join_nearest(forth, shared[0], pool.partners)
    partners = _join_nearest(back, shared[1], pool.seekers)
    return joined([shared, seekers, (partners[1], partners[0])])


def _savings_in_space(pool: Pool) -> tuple[Nearest, Nearest, sparse.csr_array]:
    distance = pool.distances()
    forth, back = ((distance.argmin(axis), distance.min(axis)) for axis in (1, 0))
    i, j = np.nonzero((distance < forth[1][:, None] + back[1]) & (distance < np.inf))
    return forth, back, sparse.csr_array((forth[1][i] + back[1][j] - distance[i, j], (i, j)), distance.shape)


def _savings_on_line(pool: Pool) -> tuple[Nearest, Nearest, sparse.csr_array]:
    """Two units save by sharing a link if the stretches from each to its nearest neighbour overlap."""
    own, other = pool.seekers.line, pool.partners.line
    (choice, gap), (reply, other_gap) = nearest_on_line(own, other), nearest_on_line(other, own)
    # Both ends of the stretches rise along the line, but for rounding.
    starts = np.searchsorted(np.maximum.accumulate(other + other_gap), own - gap, side="right")
    stops = np.searchsorted(np.maximum.accumulate(other - other_gap), own + gap)
    starts = np.maximum(starts, np.searchsorted(other, own - pool.width))
    stops = np.minimum(stops, np.searchsorted(other, own + pool.width, side="right"))
    counts = np.maximum(stops - starts, 0) * (gap > 0)
    check_size(int(counts.sum()))
    i = np.repeat(np.arange(len(own)), counts)
    j = np.arange(len(i)) + (starts + counts - np.cumsum(counts))[i]
    saving = gap[i] + other_gap[j] - np.abs(own[i] - other[j])
    worth = saving > 1e-9 * gap[i]
    gap[gap > pool.width], other_gap[other_gap > pool.width] = np.inf, np.inf
    savings = sparse.csr_array((saving[worth], (i[worth], j[worth])), (len(own), len(other)))
    return (choice, gap), (reply, other_gap), savings


def _best_matching(saving: sparse.csr_array) -> Links:
    """The links, no two with a unit in common, that save most. Separate components are solved in batches."""
    if not saving.nnz:
        return joined([])
    graph = sparse.block_array([[None, saving], [saving.T, None]])
    component = connected_components(graph, directed=False)[1][: saving.shape[0]]
    rows = np.flatnonzero(np.diff(saving.indptr))
    rows = rows[np.argsort(component[rows], kind="stable")]
    cuts = np.unique(np.searchsorted(component[rows], component[rows[::BATCH]]))[1:]
    found, unit = [], saving.max()
    for batch in np.split(rows, cuts):
        part = saving[batch]
        part = part[:, columns := np.unique(part.indices)]
        part.data += unit  # the solver reads 0 as no link, so staying alone is worth `unit`
        choices = sparse.hstack([part, unit * sparse.eye_array(len(batch))], format="csr")
        i, j = min_weight_full_bipartite_matching(choices, maximize=True)
        found.append((batch[i[j < len(columns)]], columns[j[j < len(columns)]]))
    return joined(found)


def _join_nearest(nearest: Nearest, linked: np.ndarray, other: ArmUnits) -> Links:
    """Link the remaining units to their nearest neighbours, spread evenly over any that tie."""
    choice, distance = nearest
    units = np.setdiff1d(np.flatnonzero(distance < np.inf), linked, assume_unique=True)
    units = units[np.argsort(distance[units] > 0, kind="stable")]  # so that the twins of a cell pair off
    cell = other.cell[choice[units]]
    first, last = np.searchsorted(other.cell, [cell, cell + 1])
    return units, first + pd.Series(cell).groupby(cell).cumcount().to_numpy() % (last - first)


def _stars(links: Links) -> Links:
    """Drop each link whose two units both have another. Only ties leave such links."""
    stride = links[1].max(initial=0) + 1
    seekers, partners = np.divmod(pd.unique(links[0] * stride + links[1]), stride)
    own, other, kept = np.bincount(seekers), np.bincount(partners), np.ones(len(seekers), bool)
    for link in np.flatnonzero((own[seekers] > 1) & (other[partners] > 1)):
        if own[i := seekers[link]] > 1 and other[j := partners[link]] > 1:
            own[i], other[j], kept[link] = own[i] - 1, other[j] - 1, False
    return seekers[kept], partners[kept]
