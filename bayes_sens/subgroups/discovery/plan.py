"""Choose the method and its tuning from the design: the groups, their sets' sorted outcomes, Gamma and the FDR.

Who was treated is no input here, which is what makes the choice free. The thresholds come from simulations over
random designs and affect power alone; benchmarks/subgroup_power.py tries them on others.
"""

from dataclasses import dataclass

import numpy as np

from bayes_sens.subgroups.bounds.exact import largest_chance
from bayes_sens.subgroups.discovery.evidence import GroupEvidence

METHODS = ("auto", "calibrated", "screening", "bh", "bh-m", "storey-m", "bh-wilcoxon", "p-screening")
FEW_GROUPS = 5  # below which there are too few to estimate how many are null, or to screen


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
    """`k` signs of each group are hidden, and they count as positive at a p-value of `cutoff`."""

    method: str
    k: int | None = None
    cutoff: float = np.nan


def choose_plan(evidence: GroupEvidence, request: Request) -> Tuning:
    method = request.method
    if method == "auto":
        m_test = "bh-m" if evidence.n_groups < FEW_GROUPS else "storey-m"
        method = m_test if request.k is None and _speak_for_themselves(evidence, request) else "calibrated"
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
    return Tuning(method, k, _cutoff(evidence, request, k, graded))


def _speak_for_themselves(evidence: GroupEvidence, request: Request) -> bool:
    """Whether the groups' M-tests can reach far enough below the level that a lone discovery needs.

    Screening gains most where that is hard, under a large Gamma, and where covariates can order many groups.
    """
    scores, gamma = evidence.bound.scores, request.gamma
    tops = [(ordered >= ordered[0] - 1e-9).mean(axis=0) for ordered in scores.ordered]
    reach = scores.per_group(
        [np.log1p((1 - top) / (gamma * top)) for top in tops]
    )  # -log of the least p-value
    needed = np.log(evidence.n_groups * (1 + request.two_sided) / request.fdr)
    room = np.average(reach, weights=np.bincount(evidence.group)) - needed
    pairs = len(evidence.rows) < 2.3 * len(evidence.sets)
    informed = evidence.n_groups >= 50 and evidence.covariates.size > 0
    # Signs would ignore the fit of a coarse outcome, and the sizes of a binary one's gaps say little.
    plain = (evidence.coarse and evidence.bound.adjusted.any()) or (evidence.bound.exact.any() and not pairs)
    if plain or evidence.n_groups < FEW_GROUPS:
        return room > 1 or evidence.n_groups == 1
    return room > (2 + 25 * np.log(gamma) ** 2) * (4 if informed else 1)


def _cutoff(evidence: GroupEvidence, request: Request, k: int, graded: bool) -> float:
    """Strict, so that one group can pass screening alone; looser where signs are few and groups are many."""
    hidden = evidence.largest(k)
    log_least = evidence.per_group(hidden * np.log(largest_chance(evidence.revealed.odds, request.gamma)))
    least = np.exp(log_least[log_least < 0]) if hidden.any() else np.zeros(1)  # each group's least p-value
    # Where a few signs are hidden, most groups must be able to reach it. Where all are, the larger groups must.
    reached = np.quantile(
        least, 0.25 if hidden.sum() == evidence.revealed.has_sign.sum() else 0.8, method="higher"
    )
    strict, loose = (odds / (1 + odds) for odds in request.fdr * np.array([0.9, evidence.n_groups / 15]))
    eased = min(np.median(least) ** 0.4, loose) if graded else 0.0
    return float(min(max(strict, eased, reached), request.chance))
