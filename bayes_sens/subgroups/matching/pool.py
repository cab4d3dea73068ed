"""The units to be matched, and who may be linked with whom at what distance."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from bayes_sens.core.options import option

MAX_PAIRINGS = 50_000_000

Links = tuple[np.ndarray, np.ndarray]  # positions among the seekers, and among their partners


@dataclass(frozen=True)
class ArmUnits:
    """One arm's units, sorted by `line`."""

    row: np.ndarray
    stratum: np.ndarray
    line: np.ndarray  # the score, with the exact strata laid end to end and out of each other's reach
    points: np.ndarray  # distances are Euclidean between these
    limited: np.ndarray  # a column for each covariate that has a caliper
    cell: np.ndarray  # rises along the arm, and is shared by units that the match cannot tell apart

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, chosen: np.ndarray | slice) -> "ArmUnits":
        return ArmUnits(*(values[chosen] for values in vars(self).values()))


@dataclass(frozen=True)
class Pool:
    """Seekers look for partners in the other arm, within `width` on the line and `limits` on covariates."""

    seekers: ArmUnits
    partners: ArmUnits
    width: float
    limits: np.ndarray
    on_line: bool  # whether the line alone decides distance and reach

    @property
    def unlimited(self) -> bool:
        """Whether any seeker may take any partner."""
        span = float(np.ptp(np.r_[self.seekers.line, self.partners.line]))
        return not len(self.limits) and span <= self.width

    def rows(self, links: Links) -> Links:
        return self.seekers.row[links[0]], self.partners.row[links[1]]

    def flipped(self) -> "Pool":
        return replace(self, seekers=self.partners, partners=self.seekers)

    def within(self, seekers: np.ndarray | slice, partners: np.ndarray | slice) -> "Pool":
        return replace(self, seekers=self.seekers[seekers], partners=self.partners[partners])

    def allows(self, seekers: np.ndarray | int, partners: np.ndarray | slice) -> np.ndarray:
        """Whether every caliper is met, for positions that broadcast against each other."""
        allowed = np.abs(self.seekers.line[seekers] - self.partners.line[partners]) <= self.width
        for own, other, limit in zip(
            self.seekers.limited.T, self.partners.limited.T, self.limits, strict=True
        ):
            allowed &= np.abs(own[seekers] - other[partners]) <= limit
        return allowed

    def distances(self) -> np.ndarray:
        """From each seeker to each partner; infinite outside a caliper."""
        distance = cdist(self.seekers.points, self.partners.points)
        distance[~self.allows(np.arange(len(self.seekers))[:, None], slice(None))] = np.inf
        return distance

    def strata(self) -> Iterator[tuple[slice, slice]]:
        """The seekers and the partners of each exact stratum that holds both."""
        shared = np.intersect1d(self.seekers.stratum, self.partners.stratum)
        ends = [np.searchsorted(arm.stratum, [shared, shared + 1]).T for arm in (self.seekers, self.partners)]
        return ((slice(*own), slice(*other)) for own, other in zip(*ends, strict=True))


def make_pool(
    seeks: np.ndarray,
    score: np.ndarray,
    width: float,
    stratum: np.ndarray,
    points: np.ndarray | None,
    limited: list[tuple[np.ndarray, float]],
) -> Pool:
    """Without `points`, distance is the gap in the score. Units that tie keep the order of their rows."""
    span = float(np.ptp(score)) or 1.0
    line = score + 3 * span * stratum
    values = np.column_stack([np.empty((len(line), 0)), *(values for values, _ in limited)])
    on_line = points is None and not limited
    points = line[:, None] if points is None else points
    order = np.argsort(line)
    cell = np.r_[0, np.cumsum(np.diff(line[order]) > 0)]
    if cell[-1] < len(line) - 1:
        rest = pd.util.hash_pandas_object(pd.DataFrame(np.c_[points, values]), index=False).to_numpy()
        order = np.lexsort((rest, line))
        cell = np.r_[0, np.cumsum((np.diff(line[order]) > 0) | (np.diff(rest[order]) != 0))]
    seekers, partners = (
        ArmUnits(rows := order[side], stratum[rows], line[rows], points[rows], values[rows], cell[side])
        for side in (np.flatnonzero(seeks[order]), np.flatnonzero(~seeks[order]))
    )
    limits = np.array([limit for _, limit in limited]) * (1 + 1e-9)  # 0.4 - 0.1 is within 0.3
    return Pool(seekers, partners, min(width, 1.5 * span), limits, on_line)


def nearest_on_line(own: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of `own`, the position of the nearest in the sorted `other`, and the gap."""
    nearest = np.searchsorted(other[:-1] + np.diff(other) / 2, own)
    return nearest, np.abs(own - other[nearest])


def joined(parts: list[Links]) -> Links:
    seekers, partners = np.concatenate([np.empty((2, 0), int), *parts], axis=1)
    return seekers, partners


def check_size(pairings: int) -> None:
    if pairings > MAX_PAIRINGS:
        raise ValueError(
            f"This match would weigh {pairings:,} pairings in one exact stratum, and the limit is {MAX_PAIRINGS:,}. "
            f"Split the problem with {option('exact')}, or use {option('method', 'greedy')}."
        )
