"""The bound on each group's p-value, and the Gamma at which it reaches a level.

A binary outcome gets the exact bound: McNemar's for pairs, and Mantel and Haenszel's for larger sets. In a set
of n with a events, the lone unit has one with chance at most Gamma a / (Gamma a + n - a), and the bound is the
tail of the sum of those chances' coins. Other outcomes get the normal law.
"""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import optimize, signal, special, stats
from scipy.optimize.elementwise import find_root

from bayes_sens.subgroups.bounds.deviate import Statistic, UnitScores, is_coarse
from bayes_sens.subgroups.bounds.sets import MatchedSets, is_binary
from bayes_sens.subgroups.options import MAX_GAMMA, SIDES

FEW_SETS = 20  # discordant pairs, or as much in larger sets
Coins = tuple[int, tuple[tuple[float, int], ...]]  # the heads, and each kind of coin's logit and number


@dataclass(frozen=True)
class Bound:
    scores: UnitScores
    alternative: str
    exact: np.ndarray  # for each group
    adjusted: np.ndarray  # for each group, whether its scores are of residuals

    @cached_property
    def direction(self) -> np.ndarray:
        """For each group, the side of the alternative or, if that has two, the likelier one."""
        sides = SIDES[self.alternative]
        return np.where(self.scores.total < 0, sides[-1], sides[0])

    @cached_property
    def leading(self) -> UnitScores:
        return self.scores.turned(self.direction)

    def log_p_values(self, gamma: float) -> np.ndarray:
        groups = np.arange(self.scores.n_groups)
        return np.minimum(self._log_tails(np.full(len(groups), np.log(gamma)), groups), 0.0)

    def sensitivity_values(self, alpha: float) -> np.ndarray:
        """1 where the p-value is above `alpha` with no bias at all."""

        def excess(log_gamma: np.ndarray, groups: np.ndarray) -> np.ndarray:
            return np.arcsinh(self._log_tails(log_gamma, groups.astype(int)) - np.log(alpha))

        values, reach = np.ones(self.scores.n_groups), np.log(MAX_GAMMA)
        if len(found := np.flatnonzero(self.log_p_values(1.0) < np.log(alpha))):
            root = find_root(excess, (0.0, reach), args=(found,), tolerances={"xatol": 1e-10})
            values[found] = np.where(root.success, np.exp(root.x), np.inf)
        return values

    def _log_tails(self, log_gamma: np.ndarray, groups: np.ndarray) -> np.ndarray:
        gamma = np.ones(self.scores.n_groups)
        gamma[groups] = np.exp(log_gamma)
        varied = self.scores.per_group([np.count_nonzero(score, axis=0) for score in self.scores.blocks]) > 0
        tails = np.where(varied, special.log_ndtr(-self.leading.deviates(gamma)), 0.0)[groups]
        exact = self.exact[groups]
        cases = [(self._coins[g], float(at)) for g, at in zip(groups[exact], log_gamma[exact], strict=True)]
        known = {case: _log_tail(*case) for case in set(cases)}  # small groups are often alike
        tails[exact] = [known[case] for case in cases]
        return tails + np.log(len(SIDES[self.alternative]))

    @cached_property
    def _coins(self) -> list[Coins]:
        kinds: list[list[tuple[float, int]]] = [[] for _ in range(self.scores.n_groups)]
        for score, group in zip(self.leading.blocks, self.scores.groups, strict=True):
            n, events = len(score), (score > 0).sum(axis=0)
            cells, counts = np.unique((group * n + events)[events > 0], return_counts=True)
            for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
                kinds[cell // n].append((special.logit(cell % n / n), count))
        heads = self.scores.per_group([score[0] > 0 for score in self.leading.blocks])
        return [(int(observed), tuple(kind)) for observed, kind in zip(heads, kinds, strict=True)]


def bound_of(
    sets: MatchedSets,
    outcome: np.ndarray,
    residuals: np.ndarray | None,
    statistic: Statistic,
    alternative: str,
    group: np.ndarray | None = None,
) -> Bound:
    """Test the residuals where there are any, and otherwise the outcome.

    Where outcomes tie, their residuals differ by the fit alone. That is a fair correction to a sum of many real
    differences, but ranks would magnify it, and in a group with few real differences it would be the evidence.
    """
    group = np.zeros(len(sets), dtype=int) if group is None else group
    adjusted = np.full(group.max() + 1, residuals is not None)
    coarse = residuals is not None and is_coarse(sets, outcome)
    if coarse:
        adjusted = (np.bincount(group, sets.discordance(outcome)) >= FEW_SETS) & (statistic.name == "m")
    tested = outcome if residuals is None else np.where(adjusted[group][sets.of_row], residuals, outcome)
    scores = statistic.scores(sets, tested, outcome if coarse and adjusted.any() else None, group)
    return Bound(scores, alternative, ~adjusted & is_binary(outcome), adjusted)


def _log_tail(coins: Coins, log_gamma: float) -> float:
    """log P(at least so many heads). Tilting the coins towards that number keeps a far tail's digits."""
    heads, kinds = coins
    if heads == 0:
        return 0.0
    logit, count = np.array(kinds).T
    logit = logit + log_gamma
    tilt = max(optimize.brentq(lambda t: count @ special.expit(logit + t) - heads + 0.5, -80, 80), 0.0)
    laws = (
        stats.binom.pmf(np.arange(n + 1), n, special.expit(x + tilt))
        for x, n in zip(logit, count, strict=True)
    )
    beyond = reduce(signal.convolve, laws)[heads:]
    log_norm = count @ (np.logaddexp(0, logit + tilt) - np.logaddexp(0, logit))
    return float(np.log(beyond @ np.exp(-tilt * np.arange(len(beyond)))) + log_norm - tilt * heads)
