"""The ways to select groups."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats

from bayes_sens.subgroups.bounds.exact import largest_chance, upper_tail
from bayes_sens.subgroups.bounds.recursion import worst_tails
from bayes_sens.subgroups.discovery.evidence import GroupEvidence
from bayes_sens.subgroups.discovery.mask import trimmed
from bayes_sens.subgroups.discovery.order import screening_order
from bayes_sens.subgroups.discovery.plan import Request, Tuning, choose_plan
from bayes_sens.subgroups.discovery.screen import SLACK, calibrate, is_positive, own_weights, screen
from bayes_sens.subgroups.discovery.weights import weighted_tests

_WEIGHT_LEVELS = 16
_RANK_LEVELS = 100


@dataclass(frozen=True)
class Selection:
    """An entry per group in each array. `order` lists the groups as screening would drop them."""

    plan: Tuning
    selected: np.ndarray
    p_value: np.ndarray
    direction: np.ndarray
    kappa: float = np.nan
    order: np.ndarray | None = None
    weight: np.ndarray | float = np.nan


@dataclass(frozen=True)
class Votes:
    """For each set, a sign to test (0 for none), its weight, and its odds of being positive without bias."""

    sign: np.ndarray
    weight: np.ndarray
    odds: np.ndarray

    @property
    def lead(self) -> np.ndarray:
        return self.weight * (self.sign != 0) * ((self.sign > 0) - largest_chance(self.odds, 1.0))

    def turned(self, side: np.ndarray) -> "Votes":
        return Votes(self.sign * side, self.weight, self.odds**side)


def select(evidence: GroupEvidence, request: Request, everyone: GroupEvidence | None = None) -> Selection:
    """Run the method that was asked for, or the one that suits the design.

    Where the groups are a tree's leaves, `everyone` has all the sets in one group. A tree without a split is
    tested on that, though half of those sets chose the tree. So that this costs no error when nobody has an
    effect, any selection needs a finding at half the rate: in `everyone`, or among the leaves.
    """
    halved = replace(request, fdr=request.fdr / 2)
    if evidence is everyone:
        return _run(evidence, halved)
    found = _run(evidence, request)
    if (
        everyone
        and found.selected.any()
        and not any(_run(e, halved).selected.any() for e in (evidence, everyone))
    ):
        return replace(found, selected=np.zeros_like(found.selected))
    return found


def _run(evidence: GroupEvidence, request: Request) -> Selection:
    plan = choose_plan(evidence, request)
    if plan.method in ("screening", "calibrated"):
        return _screen_signs(evidence, request, plan)
    if plan.method == "p-screening":
        return _screen_p_values(evidence, request, plan)
    if plan.method == "weighted-m":
        p_value, direction, weights = weighted_tests(evidence, request.gamma, plan.cutoff)
        selected, weight = calibrate(p_value, weights, plan.cutoff, request.fdr), own_weights(weights)
        return Selection(plan, selected, p_value, direction, weight=weight / (weight.mean() or 1.0))
    if plan.method in ("bh-m", "storey-m"):
        p_value = np.minimum(
            worst_tails(evidence.bound.leading, request.gamma) * (1 + request.two_sided), 1.0
        )
        direction = evidence.bound.direction
    else:
        votes = _signs(evidence) if plan.method == "bh" else _signed_ranks(evidence)
        p_value, direction = _p_values(evidence, votes, request.gamma, request.two_sided)
    if plan.method == "storey-m":
        selected = calibrate(p_value, np.ones(evidence.n_groups), request.fdr, request.fdr)
        return Selection(plan, selected, p_value, direction)
    return Selection(plan, stats.false_discovery_control(p_value) <= request.fdr * SLACK, p_value, direction)


def _screen_signs(evidence: GroupEvidence, request: Request, plan: Tuning) -> Selection:
    group, calibrated, signs = evidence.group, plan.method == "calibrated", _signs(evidence)
    hidden = plan.hidden
    assert hidden is not None

    # A direction of 0 leaves both open, at the price of a doubled p-value.
    direction = np.ones(evidence.n_groups, dtype=int)
    if request.two_sided:
        direction = np.sign(evidence.per_group(signs.lead * ~hidden).round(6)).astype(int)
    undirected = direction == 0
    order = _order(evidence, hidden, direction, request.order, plan.last)

    direction[undirected] = 1
    votes = Votes(signs.sign * hidden, signs.weight if calibrated else 1 * hidden, signs.odds).turned(
        direction[group]
    )
    p_value, side = _p_values(evidence, votes, request.gamma, undirected)
    # The chance that all of a group's votes agree, on the side where that is rarest.
    up, down = (
        evidence.per_group(hidden * np.log(largest_chance(votes.odds**s, request.gamma))) for s in (1, -1)
    )
    takes_part = np.exp(np.where(undirected, np.minimum(up, down) + np.log(2), up)) <= plan.cutoff * SLACK
    cutoff = plan.cutoff
    if not calibrated and (votes.odds[hidden] == 1).all() and not (undirected & takes_part).any():
        cutoff = _attained(evidence.per_group(hidden)[takes_part], request.chance, cutoff)
    kappa = cutoff / (1 - cutoff)
    sign = np.where(is_positive(p_value, cutoff), 1, -1) * takes_part
    left, passed = screen(sign, order, kappa, request.fdr)
    selected = (
        calibrate(p_value, 1.0 * left, cutoff, request.fdr) if calibrated else left & (sign > 0) & passed
    )
    return Selection(replace(plan, cutoff=cutoff), selected, p_value, direction * side, kappa, order)


def _screen_p_values(evidence: GroupEvidence, request: Request, plan: Tuning) -> Selection:
    """The mirror argument needs p-values that are symmetric about 1/2 when there is no bias.

    One-sided mid-p-values are. Doubled ones are not, so two-sided p-values are randomised to be uniform.
    """
    votes = _signed_ranks(evidence)
    share: float | np.ndarray = 0.5
    if request.two_sided:
        share = evidence.draws / np.where(evidence.per_group(votes.lead) == 0, 2, 1)  # both sides meet at 0
    p_value, direction = _p_values(evidence, votes, request.gamma, request.two_sided, share)
    lead = np.round(0.5 - p_value, 9) * (evidence.per_group(votes.sign != 0) > 0)
    order = np.lexsort((evidence.keys, np.abs(lead)))
    left, passed = screen(np.sign(lead), order, 1.0, request.fdr)
    return Selection(plan, left & (lead > 0) & passed, p_value, direction, 1.0, order)


def _p_values(
    evidence: GroupEvidence,
    votes: Votes,
    gamma: float,
    two_sided: bool | np.ndarray,
    share: float | np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's exact p-value, doubled where `two_sided`, and the side on which it was taken.

    With `share`, only that part of the observed total's own chance is counted.
    """
    side = np.where(two_sided & (evidence.per_group(votes.lead).round(6) < 0), -1, 1)
    votes, cast = votes.turned(side[evidence.group]), votes.sign != 0
    observed = (
        evidence.per_group(votes.weight * (votes.sign > 0)) + np.arange(1 if share is None else 2)[:, None]
    )
    tails = upper_tail(
        evidence.group[cast], votes.weight[cast], largest_chance(votes.odds[cast], gamma), observed
    )
    tail = tails[0] if share is None else share * tails[0] + (1 - share) * tails[1]
    return np.minimum(tail * (1 + two_sided), 1.0), side


def _order(
    evidence: GroupEvidence, hidden: np.ndarray, direction: np.ndarray, order: str, last: np.ndarray | bool
) -> np.ndarray:
    side = direction[evidence.group]
    upper, lower = trimmed(np.stack([evidence.revealed.upper, evidence.revealed.lower]))
    # Among ties, a value that stands far out is one that few units have, so it counts by its chance.
    high = largest_chance(evidence.revealed.odds, 1.0)
    # Sets may be numbered by their treated outcomes, so sums must be exact lest their rounding betray a sign.
    upper, lower = np.rint(2**21 * np.stack([upper * high, lower * (1 - high)])) / 2**20
    favourable = np.select([side > 0, side < 0], [upper, -lower], np.maximum(upper, -lower))
    observed = np.select([evidence.sign > 0], [upper], lower)
    apparent = np.where(hidden, favourable, side * observed)
    mean = evidence.per_group(observed) / np.bincount(evidence.group)
    actual = np.where(direction == 0, np.abs(mean), direction * mean)
    return screening_order(apparent, actual, evidence.group, evidence.covariates, evidence.keys, order, last)


def _attained(n_signs: np.ndarray, chance: float, cutoff: float) -> float:
    """The largest null chance of a positive group, when each needs the fewest votes that meet `cutoff`."""
    if len(n_signs) == 0:
        return cutoff
    n = np.unique(n_signs)
    return float(stats.binom.sf(stats.binom.isf(cutoff + 1e-12, n, chance), n, chance).max())


def _signs(evidence: GroupEvidence) -> Votes:
    weight = np.maximum(np.ceil(_WEIGHT_LEVELS * evidence.revealed.weight), 1).astype(int)
    return Votes(evidence.sign, weight, evidence.revealed.odds)


def _signed_ranks(evidence: GroupEvidence) -> Votes:
    """Twice the ranks of the paired differences in each group, scaled down in groups of over 50 sets."""
    ranks = pd.Series(np.abs(evidence.paired)).groupby(evidence.group).rank().to_numpy()
    sizes = np.bincount(evidence.group)[evidence.group]
    weight = np.ceil(ranks * np.minimum(2, _RANK_LEVELS / sizes)).astype(int)
    return Votes(np.sign(evidence.paired), weight, np.ones(len(weight)))
