"""Choose the method and its tuning from the design: the groups, their sets' sorted outcomes, Gamma and the FDR.

Who was treated is no input here, which is what makes the choice free. The thresholds come from simulations over
random designs and affect power alone; benchmarks/subgroup_power.py tries them on others.
"""

from dataclasses import dataclass

import numpy as np

from bayes_sens.subgroups.bounds.exact import largest_chance
from bayes_sens.subgroups.discovery.evidence import GroupEvidence
from bayes_sens.subgroups.discovery.screen import SLACK

METHODS = (
    "auto",
    "calibrated",
    "screening",
    "bh",
    "bh-m",
    "storey-m",
    "weighted-m",
    "bh-wilcoxon",
    "p-screening",
)


@dataclass(frozen=True)
class Request:
    """What the caller asked of the selection."""

    gamma: float
    fdr: float
    method: str
    k: int | None
    order: str
    two_sided: bool

    @property
    def chance(self) -> float:
        """The most that a bias of Gamma can make the chance of a positive sign."""
        return self.gamma / (1 + self.gamma)


@dataclass(frozen=True)
class Tuning:
    """A group is positive at a p-value of `cutoff`. The signs of the `hidden` sets, up to `k` a group, are tested."""

    method: str
    cutoff: float = np.nan
    k: int | None = None
    hidden: np.ndarray | None = None
    last: np.ndarray | bool = False  # the groups that screening drops only after all others


def choose_plan(evidence: GroupEvidence, request: Request) -> Tuning:
    method = request.method
    if method == "auto" and request.k is not None:
        method = "calibrated"
    if method == "auto" and evidence.n_groups == 1:
        method = "bh-m"
    if method in ("auto", "calibrated") and request.k is None and _all_must_agree(evidence, request):
        return _fewest_signs(evidence, request)
    if method in ("auto", "weighted-m"):
        least = np.median(evidence.scores.least_p(request.gamma)) * (1 + request.two_sided)
        cutoff = max(request.fdr * np.clip(evidence.n_groups / 8, 1, 3), least * 1.0001)
        return Tuning("weighted-m", float(min(cutoff, 0.5)))
    if method not in ("calibrated", "screening"):
        return Tuning(method)
    n_signs = evidence.per_group(evidence.revealed.has_sign).astype(int)
    n_signs = n_signs[n_signs > 0] if n_signs.any() else np.ones(1, dtype=int)
    small, typical, largest = np.quantile(n_signs, [0.25, 0.5, 1]).astype(int).tolist()
    if request.k is not None:
        k = request.k
    elif typical <= 5 and largest <= 10 and len(n_signs) >= 12 * request.gamma / request.fdr:
        k = 1  # with many tiny groups, the other signs do more good in the order than in the test
    elif method == "screening":
        k = (small + 1) // 2  # weak signs would dilute an unweighted vote
    elif request.two_sided and request.chance**typical > 0.025 and not evidence.coarse:
        k = (typical + 1) // 2  # the others give the direction, for a doubled p-value is out of reach
    else:
        k = largest
    # One sign, or a bare vote among ties, cannot use a cutoff beyond its least p-value.
    graded = k > 1 and (method == "calibrated" or bool((evidence.revealed.odds == 1).all()))
    hidden = evidence.largest(1.0, k)
    return Tuning(method, _cutoff(evidence, request, hidden, graded), k, hidden)


def _all_must_agree(evidence: GroupEvidence, request: Request) -> bool:
    """Whether a typical group's test can pass only if all its sets agree, so that screening their signs does best.

    It goes by -log of the least p-value. Where signs reach less far than scores, it takes many groups to make up.
    """
    by_scores = -np.log(evidence.scores.least_p(request.gamma).clip(1e-300))
    by_signs = -evidence.per_group(
        evidence.revealed.has_sign * np.log(largest_chance(evidence.revealed.odds, request.gamma))
    )
    scores, signs = np.average([by_scores, by_signs], axis=1, weights=np.bincount(evidence.group))
    widens = request.two_sided or evidence.widens(1)
    if signs > 0.85 * scores:
        return bool(scores < (4 + 0.3 * request.two_sided if widens else 3.6))
    return bool(evidence.n_groups >= 60 and not evidence.coarse and scores < (5 if widens else 3.4))


def _fewest_signs(evidence: GroupEvidence, request: Request) -> Tuning:
    """Hide only as many signs as let a tenth of the groups pass screening. The others do more good in the order."""
    odds = evidence.revealed.odds
    cost = -np.log(largest_chance(np.maximum(odds, 1 / odds) if request.two_sided else odds, request.gamma))
    kappa = request.fdr * np.clip(evidence.n_groups / 10, 1, 7)
    wanted = min(kappa / (1 + kappa), request.chance)
    cost *= evidence.revealed.has_sign
    total, dearest = evidence.per_group(cost), np.zeros(evidence.n_groups)
    np.maximum.at(dearest, evidence.group, cost)
    budget = np.minimum(-np.log(wanted), total - dearest * request.two_sided)  # one sign gives the direction
    could_pass_alone = total > np.log(3 * evidence.n_groups * (1 + request.two_sided) / request.fdr)
    hidden = evidence.largest(cost, np.where(could_pass_alone, np.inf, budget))
    least = np.exp(-evidence.per_group(hidden * cost))
    small = least[~could_pass_alone] if not could_pass_alone.all() else np.array([wanted])
    cutoff = small[small <= wanted * SLACK].max(initial=0) or min(small.min(), request.chance)
    return Tuning(
        "calibrated", float(cutoff), int(evidence.per_group(hidden).max()), hidden, could_pass_alone
    )


def _cutoff(evidence: GroupEvidence, request: Request, hidden: np.ndarray, graded: bool) -> float:
    """Strict, so that one group can pass screening alone; looser where signs are few and groups are many."""
    log_least = evidence.per_group(hidden * np.log(largest_chance(evidence.revealed.odds, request.gamma)))
    least = np.exp(log_least[log_least < 0]) if hidden.any() else np.zeros(1)  # each group's least p-value
    # Where a few signs are hidden, most groups must be able to reach it. Where all are, the larger groups must.
    reached = np.quantile(
        least, 0.25 if hidden.sum() == evidence.revealed.has_sign.sum() else 0.8, method="higher"
    )
    strict, loose = (odds / (1 + odds) for odds in request.fdr * np.array([0.9, evidence.n_groups / 15]))
    eased = min(np.median(least) ** 0.4, loose) if graded else 0.0
    return float(min(max(strict, eased, reached), request.chance))
