"""Choose the method and its tuning from the design: the sizes of the groups, Gamma and the FDR.

No sign is an input here, which is what makes the choice free. The thresholds come from simulations over
many designs (benchmarks/subgroups_simulation.py shows the outcome) and affect power alone.
"""

from dataclasses import dataclass

import numpy as np

METHODS = ("auto", "calibrated", "screening", "bh", "bh-wilcoxon", "p-screening")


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
class Plan:
    """`k` signs of each group are hidden, and they count as positive at a p-value of `cutoff`."""

    method: str
    k: int | None = None
    cutoff: float = np.nan


def choose_plan(n_signs: np.ndarray, request: Request) -> Plan:
    """`n_signs` counts the sets of each group that have a non-zero sign."""
    if request.method not in ("auto", "calibrated", "screening"):
        return Plan(request.method)
    n_signs = n_signs[n_signs > 0] if n_signs.any() else np.ones(1, dtype=int)
    small, typical, largest = np.quantile(n_signs, [0.25, 0.5, 1]).astype(int).tolist()

    # A few large groups speak for themselves, and screening has little to remove. Size is averaged over
    # sets, so that some tiny groups do not decide for the rest.
    large = request.chance ** np.average(n_signs, weights=n_signs) < 1e-6
    if request.method == "auto" and request.k is None and len(n_signs) <= 25 and large:
        return Plan("bh")
    if request.k is not None:
        k = request.k
    elif typical <= 5 and largest <= 10 and len(n_signs) >= 12 * request.gamma / request.fdr:
        k = 1  # with many tiny groups, the other signs do more good in the order than in the test
    elif request.method == "screening" or (request.two_sided and request.gamma > 1 and small >= 20):
        k = (small + 1) // 2  # weak signs would dilute an unweighted vote, but can give the direction
    else:
        k = largest
    # The fewer the signs, the coarser their p-values, and the looser the cutoff must be.
    cutoff = np.clip(request.chance ** (0.4 * min(k, small)), 0.08, request.chance)
    return Plan("screening" if request.method == "screening" else "calibrated", k, float(cutoff))
