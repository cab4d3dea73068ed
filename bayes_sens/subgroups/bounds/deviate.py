"""Scores for the units of matched sets, and the worst case for their sum under a bias of Gamma."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from bayes_sens.subgroups.bounds.sets import MatchedSets

STATISTICS = ("m", "wilcoxon")
MAX_PAIRS = 50_000_000


@dataclass(frozen=True)
class Statistic:
    """A unit's score is the sum over the others in its set of psi(difference), over the size of the set."""

    name: str
    trim: float
    inner: float

    def scores(self, sets: MatchedSets, outcome: np.ndarray) -> list[np.ndarray]:
        """For each block, the scores laid out as its rows are."""
        # Sorting the controls makes every later sum independent of the order of the rows.
        blocks = [outcome[block.rows] for block in sets.blocks]
        for y in blocks:
            y[1:].sort(axis=0)
        differences = np.concatenate([(y[j] - y[j + 1 :]).ravel() for y in blocks for j in range(len(y) - 1)])
        psi, start = self._psi(differences), 0
        scores = [np.zeros_like(y) for y in blocks]
        for score in scores:
            for j in range(len(score) - 1):
                later = score[j + 1 :]
                pairs = psi[start : start + later.size].reshape(later.shape)
                score[j] += pairs.sum(axis=0)
                later -= pairs
                start += later.size
            score /= len(score)
        return scores

    def _psi(self, differences: np.ndarray) -> np.ndarray:
        sizes = np.abs(differences)
        if not sizes.any():
            return sizes
        if self.name == "wilcoxon":
            return np.sign(differences) * stats.rankdata(sizes)
        if self.trim == np.inf:
            return differences / sizes.max()
        scale = np.median(sizes) or np.median(sizes[sizes > 0])  # most differences are 0 for a binary outcome
        sizes -= self.inner * scale
        sizes /= (self.trim - self.inner) * scale
        return np.copysign(sizes.clip(0, 1, out=sizes), differences, out=sizes)


def check_pairs(sets: MatchedSets) -> None:
    pairs = sum(block.rows.size * (len(block.rows) - 1) // 2 for block in sets.blocks)
    if pairs > MAX_PAIRS:
        raise ValueError(
            f"The sets hold {pairs:,} pairs of units and the limit is {MAX_PAIRS:,}; the largest set has "
            f"{len(sets.blocks[-1].rows):,} units. Keep fewer controls in each set."
        )


def worst_deviate(scores: list[np.ndarray], gamma: float) -> float:
    """The treated units' total score, standardised under the bias that most favours a large one.

    In each set that bias gives odds of Gamma to the highest few scores. Of the possible cuts, take the one
    with the largest mean and, among equals, the largest variance (Gastwirth, Krieger and Rosenbaum 2000).
    """
    excess = variance = 0.0
    for score in scores:
        n = len(score)
        ordered = np.sort(score, axis=0)
        squares = (ordered**2).sum(axis=0)
        tolerance = 1e-12 * ordered[-1]
        top, top_squares, mean, second_moment = np.zeros((4, score.shape[1]))
        mean -= np.inf
        for favoured in range(1, n):
            top += ordered[-favoured]
            top_squares += ordered[-favoured] ** 2
            odds = n + (gamma - 1) * favoured
            cut_mean = (gamma - 1) * top / odds  # a set's scores sum to 0
            cut_moment = (squares + (gamma - 1) * top_squares) / odds
            gain = cut_mean - mean
            better = (gain > tolerance) | ((gain >= -tolerance) & (cut_moment > second_moment))
            mean, second_moment = (
                np.where(better, cut_mean, mean),
                np.where(better, cut_moment, second_moment),
            )
        excess += (score[0] - mean).sum()
        variance += (second_moment - mean**2).sum()
    return float(excess / np.sqrt(variance)) if variance > 0 else 0.0
