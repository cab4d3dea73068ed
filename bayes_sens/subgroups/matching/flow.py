"""Sets of varying size under a cap, as a minimum-cost flow that HiGHS solves.

Each unit is a node that may carry a capped number of links, and is rewarded for its first. The corners of a
flow's linear program are whole numbers, so the simplex method returns a match.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from bayes_sens.subgroups.matching.pool import Links, Pool, joined

LONGEST = 1000.0  # distances are scaled to this, far above the solver's tolerance
ENTERING = 3  # links that each unit may add to the program in a round


def capped_cover(pool: Pool, most: tuple[int, int], total: int | None = None) -> Links:
    """Link as many units as possible at the least total distance.

    A seeker has at most `most[0]` links and a partner `most[1]`, and there are at most `total`.
    """
    if pool.on_line:
        links = _along_line(pool, most, total)
        if pool.allows(*links).all():
            return links
    return _over_pairs(pool, most, total)


def _along_line(pool: Pool, most: tuple[int, int], total: int | None) -> Links:
    """With no caliper, links can flow from each unit to the next on the line, so few arcs are needed."""
    line, n_seekers = np.r_[pool.seekers.line, pool.partners.line], len(pool.seekers)
    order, sign = np.argsort(line), np.where(np.arange(len(line)) < n_seekers, 1.0, -1.0)
    nodes = sparse.diags_array(sign).tocsc()
    onward = nodes[:, order[:-1]] - nodes[:, order[1:]]
    length = np.diff(line[order]) * LONGEST / (np.ptp(line) or 1)
    carried = _solve(pool, sparse.hstack([onward, -onward]), np.tile(length, 2), most, total)[1]
    units = np.repeat(np.arange(len(line)), carried)
    return units[units < n_seekers], units[units >= n_seekers] - n_seekers


def _over_pairs(pool: Pool, most: tuple[int, int], total: int | None) -> Links:
    """Start from each unit's nearest few. Add the links that the dual prices favour, until there are none."""
    cost, n_seekers = pool.distances(), len(pool.seekers)
    cost *= LONGEST / (cost.max(initial=0, where=cost < np.inf) or 1)
    cost += 1e-8 * np.random.default_rng(0).random(
        cost.shape, np.float32
    )  # or tied units all add the same few
    nodes = sparse.eye_array(sum(cost.shape), format="csc")
    links = found = joined([])
    reduced = cost - 2 * LONGEST
    while (entering := _most_negative(reduced)).any():
        i, j = links = joined([links, np.divmod(np.flatnonzero(entering), cost.shape[1])])
        flow, _, price = _solve(pool, nodes[:, i] + nodes[:, n_seekers + j], cost[i, j], most, total)
        found = i[flow > 0], j[flow > 0]
        reduced = cost - price[:n_seekers, None] - price[n_seekers:]
        reduced[links] = 0
    return found


def _most_negative(reduced: np.ndarray) -> np.ndarray:
    chosen = np.zeros(reduced.shape, bool)
    for values, marks in ((reduced, chosen), (reduced.T, chosen.T)):
        least = np.argpartition(values, min(ENTERING, values.shape[1] - 1), axis=1)[:, :ENTERING]
        np.put_along_axis(marks, least, True, axis=1)
    return chosen & (reduced < -1e-6)


def _solve(
    pool: Pool, arcs: sparse.sparray, length: np.ndarray, most: tuple[int, int], total: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each arc's flow, and each unit's links and price. `arcs` has a row per unit, seekers first."""
    sizes, (n, m) = (len(pool.seekers), len(pool.partners)), arcs.shape
    reward = LONGEST * (min(sizes) + 1)  # no chain of changes costs as much as one more unit earns
    upper = np.r_[np.full(m, np.inf), np.ones(n), np.repeat(most, sizes) - 1]
    result = linprog(
        np.r_[length, np.full(n, -reward), np.zeros(n)],
        A_eq=sparse.hstack([arcs, -sparse.eye_array(n), -sparse.eye_array(n)]),
        b_eq=np.zeros(n),
        A_ub=[np.r_[np.zeros(m), np.tile(np.arange(n) >= sizes[0], 2)]],
        b_ub=[n if total is None else total],
        bounds=np.c_[np.zeros(len(upper)), upper],
        method="highs-ds",
    )
    if not result.success:
        raise RuntimeError(f"The solver found no match: {result.message}")
    flow, first, further = np.split(result.x.round().astype(int), [m, m + n])
    return flow, first + further, result.eqlin.marginals
