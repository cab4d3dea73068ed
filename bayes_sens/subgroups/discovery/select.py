"""The five ways to select groups from masked sets."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats

from bayes_sens.subgroups.bounds.exact import upper_tail
from bayes_sens.subgroups.discovery.mask import Revealed, trimmed
from bayes_sens.subgroups.discovery.order import screening_order
from bayes_sens.subgroups.discovery.plan import Plan, Request, choose_plan
from bayes_sens.subgroups.discovery.screen import SLACK, calibrate, screen

_WEIGHT_LEVELS = 16
_RANK_LEVELS = 100


@dataclass(frozen=True)
class Evidence:
    """The masked sets, their groups, and every random choice that a method may need."""

    revealed: Revealed
    sign: np.ndarray
    paired: np.ndarray  # the treated outcome less that of one control, chosen at random
    group: np.ndarray
    covariates: np.ndarray  # a row per group
    keys: np.ndarray  # per group, to break ties
    coin: np.ndarray  # per group, -1 or +1

    def per_group(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.group, values, len(self.keys))

    def best_case(self, two_sided: bool) -> "Evidence":
        """The same design, had every sign come out in favour of an effect."""
        side = self.coin[self.group] if two_sided else 1
        return replace(self, sign=side * self.revealed.has_sign, paired=side * np.abs(self.paired))


@dataclass(frozen=True)
class Selection:
    """An entry per group in each array. `order` lists the groups as screening would drop them."""

    plan: Plan
    selected: np.ndarray
    p_value: np.ndarray
    direction: np.ndarray
    kappa: float = np.nan
    order: np.ndarray | None = None


def select(evidence: Evidence, request: Request) -> Selection:
    """Run the method that was asked for, or the one that suits the design."""
    plan = choose_plan(evidence.per_group(evidence.revealed.has_sign).astype(int), request)
    if plan.method in ("screening", "calibrated"):
        return _screen_signs(evidence, request, plan)
    if plan.method == "bh":
        sign, weight = evidence.sign, _weights(evidence.revealed)
    else:
        sign, weight = np.sign(evidence.paired), _ranks(evidence)
    if plan.method == "p-screening":
        return _screen_p_values(evidence, sign, weight, request, plan)
    p_value, direction = _p_values(evidence, sign, weight, request.chance, request.two_sided)
    return Selection(plan, stats.false_discovery_control(p_value) <= request.fdr * SLACK, p_value, direction)


def _screen_signs(evidence: Evidence, request: Request, plan: Plan) -> Selection:
    group, calibrated = evidence.group, plan.method == "calibrated"
    hidden = _largest(evidence, plan.k)
    n_hidden = evidence.per_group(hidden)

    # A direction of 0 leaves both open, at the price of a doubled p-value.
    direction = np.ones(len(n_hidden))
    if request.two_sided:
        direction = np.sign(evidence.per_group(evidence.revealed.weight * evidence.sign * ~hidden))
        direction = direction if calibrated else np.where(direction == 0, evidence.coin, direction)
    undirected = direction == 0
    order = _order(evidence, hidden, direction, request.order)

    direction = np.where(undirected, 1, direction)
    weight = _weights(evidence.revealed) if calibrated else np.ones(len(group), dtype=int)
    votes = evidence.sign * hidden * direction[group]
    p_value, side = _p_values(evidence, votes, weight, request.chance, undirected)
    smallest_p = np.where(n_hidden > 0, request.chance**n_hidden * (1 + undirected), 1.0)
    takes_part = smallest_p <= plan.cutoff * SLACK
    cutoff = plan.cutoff if calibrated else _attained(n_hidden[takes_part], request.chance, plan.cutoff)
    kappa = cutoff / (1 - cutoff)
    sign = np.where(p_value <= cutoff + 1e-10, 1, -1) * takes_part
    left, passed = screen(sign, order, kappa, request.fdr)
    selected = (
        calibrate(p_value, sign, left, cutoff, request.fdr) if calibrated else left & (sign > 0) & passed
    )
    return Selection(replace(plan, cutoff=cutoff), selected, p_value, direction * side, kappa, order)


def _screen_p_values(
    evidence: Evidence, sign: np.ndarray, weight: np.ndarray, request: Request, plan: Plan
) -> Selection:
    """The mirror argument needs p-values that are symmetric about 1/2 when there is no bias.

    One-sided mid-p-values are. Doubled ones are not, so two-sided p-values are randomised to be uniform.
    """
    share: float | np.ndarray = 0.5
    if request.two_sided:
        share = evidence.keys / np.where(evidence.per_group(weight * sign) == 0, 2, 1)  # both sides meet at 0
    p_value, direction = _p_values(evidence, sign, weight, request.chance, request.two_sided, share)
    lead = np.round(0.5 - p_value, 9) * (evidence.per_group(sign != 0) > 0)
    order = np.lexsort((evidence.keys, np.abs(lead)))
    left, passed = screen(np.sign(lead), order, 1.0, request.fdr)
    return Selection(plan, left & (lead > 0) & passed, p_value, direction, 1.0, order)


def _p_values(
    evidence: Evidence,
    sign: np.ndarray,
    weight: np.ndarray,
    chance: float,
    two_sided: bool | np.ndarray,
    share: float | np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's exact p-value, doubled where `two_sided`, and the side on which it was taken.

    With `share`, only that part of the observed total's own chance is counted.
    """
    above, below = evidence.per_group(weight * (sign > 0)), evidence.per_group(weight * (sign < 0))
    flipped = two_sided & (below > above)
    observed = np.where(flipped, below, above) + np.arange(1 if share is None else 2)[:, None]
    tails = upper_tail(evidence.group[sign != 0], weight[sign != 0], observed, chance)
    tail = tails[0] if share is None else share * tails[0] + (1 - share) * tails[1]
    return np.minimum(tail * (1 + two_sided), 1.0), np.where(flipped, -1, 1)


def _largest(evidence: Evidence, k: int | None) -> np.ndarray:
    """Marks in each group the k sets of largest magnitude among those that have a sign."""
    revealed = evidence.revealed
    ranked = np.lexsort((revealed.tie_break, -revealed.magnitude))
    ranked = ranked[revealed.has_sign[ranked]]
    place = pd.Series(ranked).groupby(evidence.group[ranked]).cumcount().to_numpy()
    chosen = np.zeros(len(evidence.group), dtype=bool)
    chosen[ranked[place < (k or len(ranked))]] = True
    return chosen


def _order(evidence: Evidence, hidden: np.ndarray, direction: np.ndarray, order: str) -> np.ndarray:
    side = direction[evidence.group]
    upper, lower = trimmed(np.stack([evidence.revealed.upper, evidence.revealed.lower]))
    favourable = np.select([side > 0, side < 0], [upper, -lower], np.maximum(upper, -lower))
    observed = np.select([evidence.sign > 0], [upper], lower)
    apparent = np.where(hidden, favourable, side * observed)
    mean = evidence.per_group(observed) / np.bincount(evidence.group)
    actual = np.where(direction == 0, np.abs(mean), direction * mean)
    return screening_order(apparent, actual, evidence.group, evidence.covariates, evidence.keys, order)


def _attained(n_signs: np.ndarray, chance: float, cutoff: float) -> float:
    """The largest null chance of a positive group, when each needs the fewest votes that meet `cutoff`."""
    if len(n_signs) == 0:
        return cutoff
    n = np.unique(n_signs)
    return float(stats.binom.sf(stats.binom.isf(cutoff + 1e-12, n, chance), n, chance).max())


def _weights(revealed: Revealed) -> np.ndarray:
    return np.maximum(np.ceil(_WEIGHT_LEVELS * revealed.weight), 1).astype(int)


def _ranks(evidence: Evidence) -> np.ndarray:
    """Twice the ranks of the paired differences in each group, scaled down in groups of over 50 sets."""
    ranks = pd.Series(np.abs(evidence.paired)).groupby(evidence.group).rank().to_numpy()
    sizes = np.bincount(evidence.group)[evidence.group]
    return np.ceil(ranks * np.minimum(2, _RANK_LEVELS / sizes)).astype(int)
