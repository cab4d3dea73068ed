"""Results along the decision's threshold, or along a prior's scale."""

from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd

from bayes_sens.core.checks import finite, positive
from bayes_sens.priors import Benchmark, Beta, Dirichlet, LogNormal, Normal, TruncatedNormal
from bayes_sens.ranking.scans import scan
from bayes_sens.sampling import Method
from bayes_sens.spaces import Space
from bayes_sens.study import Study

COLUMNS = [
    "worst_case",
    "bsv",
    "mcse",
    "p_reversal",
    "log_p_reversal",
    "p_wrong",
    "reachable",
    "tipping_point",
]
SCALES = {
    Benchmark: "strength",
    Dirichlet: "concentration",
    Beta: "concentration",
    Normal: "sigma",
    TruncatedNormal: "sigma",
    LogNormal: "sigma",
}


def delta_curve(
    study: Study,
    space: Space,
    deltas: Iterable[float],
    prior: Any = None,
    *,
    draws: int = 5000,
    method: Method = "auto",
    random_seed: int = 1,
) -> pd.DataFrame:
    """Return the worst case, the BSV and P(reversal) at each threshold. None may equal the estimate.

    Examples
    --------
    >>> bs.delta_curve(study, bs.Confounding(), [0, 0.1])["p_reversal"].is_monotonic_increasing
    True
    """
    index = _index("delta", [finite("Every delta", delta) for delta in deltas])
    rows = [
        scan(
            study, [space], {"prior": prior}, delta=delta, draws=draws, method=method, random_seed=random_seed
        )
        for delta in index
    ]
    return pd.concat(rows)[COLUMNS].set_index(index)


def prior_curve(
    study: Study,
    space: Space,
    family: Callable[..., Any],
    scales: Iterable[float],
    *,
    delta: float | None = None,
    draws: int = 5000,
    method: Method = "auto",
    random_seed: int = 1,
) -> pd.DataFrame:
    """Return the BSV and P(reversal) as the prior widens or tightens.

    `family` is a built-in prior's class, whose concentration, sigma or strength takes each of `scales`, or a function
    from a scale to any prior.

    Examples
    --------
    >>> bs.prior_curve(study, bs.Confounding(), bs.priors.Benchmark, [2, 5])["p_wrong"].is_monotonic_increasing
    True
    """
    index = _index("scale", [positive("Every scale", scale) for scale in scales])
    if type(family) in SCALES or not callable(family):
        raise TypeError(
            f"family must be a class such as priors.Dirichlet, or a function from a scale to a prior; got {family!r}."
        )
    option = next((name for kind, name in SCALES.items() if kind is family), None)
    priors = {repr(scale): family(**{option: scale}) if option else family(scale) for scale in index}
    table = scan(study, [space], priors, delta=delta, draws=draws, method=method, random_seed=random_seed)
    return table[COLUMNS].set_index(index)


def _index(name: str, values: list[float]) -> pd.Index:
    if not values:
        raise ValueError(f"Give at least one {name}.")
    return pd.Index(values, name=name).unique()
