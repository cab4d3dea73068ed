"""Confounding that is the same for everyone (Lu and Ding 2023)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayes_sens.core.wording import as_eps
from bayes_sens.spaces import Confounding, bind
from bayes_sens.study import Study

GRID_POINTS = 41


def eps_tipping_points(study: Study, *, delta: float = 0.0) -> pd.DataFrame:
    """Return the eps0, the eps1 and the common value of both that take the estimate to `delta`.

    A value is NaN where none does. `feasible` is False then, and where a counterfactual risk would pass 1.
    """
    problem = bind(study, Confounding(), delta)
    slope0, slope1 = problem.slope
    # With both equal, r = (eps, 1 / eps), and the margin times eps is a quadratic.
    roots = np.roots([slope0, problem.excess - slope0 - slope1, slope1])
    both = min(roots[np.isreal(roots) & (roots.real > 0)].real, key=lambda e: abs(np.log(e)), default=np.nan)
    alone = 1 - np.divide(problem.excess, problem.slope, out=np.full(2, np.nan), where=problem.free)
    r = np.array([[alone[0], 1], [1, alone[1]], [both, 1 / both]])
    r[r < 0] = np.nan
    table = pd.DataFrame(
        as_eps(r[..., None])[..., 0], ["eps0 alone", "eps1 alone", "both equal"], ["eps0", "eps1"]
    )
    return table.assign(feasible=(r <= problem.upper).all(axis=1))


def eps_grid(
    study: Study,
    *,
    eps0: Sequence[float] | None = None,
    eps1: Sequence[float] | None = None,
    delta: float = 0.0,
) -> pd.DataFrame:
    """Return the estimate at each eps0 (rows) and eps1 (columns).

    The default axes are symmetric about 1 in logs, and wide enough to show where the estimate meets `delta`.
    """
    if eps0 is None or eps1 is None:
        both = eps_tipping_points(study, delta=delta).loc["both equal", "eps0"]
        reach = np.clip(2.5 * abs(np.log(both)), 0.1, 3) if np.isfinite(both) else 1.0
        axis = np.exp(np.linspace(-reach, reach, GRID_POINTS)).tolist()
        eps0, eps1 = axis if eps0 is None else eps0, axis if eps1 is None else eps1
    by_eps0, by_eps1 = [study.tau(eps0=e) for e in eps0], [study.tau(eps1=e) for e in eps1]
    tau = np.add.outer(by_eps0, by_eps1) - study.estimate
    return pd.DataFrame(tau, pd.Index(eps0, name="eps0"), pd.Index(eps1, name="eps1"))
