"""The simulation of Dhawan et al. (arXiv 2605.07993, appendix D.1), as an exact table and as rows."""

from itertools import product
from numbers import Integral

import numpy as np
import pandas as pd
from scipy.special import expit

# One row per covariate. Those after the fourth are independent and repeat the last two rows.
_PARAMETERS = np.array(
    [
        # P(x = 1), then its log-odds ratio for: treatment, outcome, outcome if treated (extra), selection
        [0.4, 0, 1, -2, 10],
        [0.5, -3, -1, -3, 10],
        [0.6, 0, 1, -1, 5],
        [0.7, 0, 0, -2, 1],
    ]
)
_TREATMENT_ON_OUTCOME = 4
_TREATMENT_ON_SELECTION = 1
_OUTCOME_ON_SELECTION = 2


def simulation_table(covariates: int = 4, *, selection: bool = True) -> pd.DataFrame:
    """The simulated population, exactly: one row for each combination of the binary covariates.

    The covariates are independent with means (0.4, 0.5, 0.6, 0.7), and::

        logit P(T = 1) = -3 x2
        logit P(Y = 1) = x1 - x2 + x3 + T (4 - 2 x1 - 3 x2 - x3 - 2 x4)
        logit P(selected) = 2 Y + T + 10 x1 + 10 x2 + 5 x3 + x4

    ``x5`` and ``x7`` enter as ``x3`` does, and ``x6`` and ``x8`` as ``x4`` does.

    Parameters
    ----------
    covariates
        4, 6 or 8.
    selection
        Describe those selected into the study; if False, the population they came from.

    Returns
    -------
    DataFrame
        ``x1``, ``x2``, ...; the cell's share ``weight``; its ``propensity``; and the mean outcome of each
        arm, ``mu0`` and ``mu1``. ``Study.from_estimates`` takes it as it is.

    References
    ----------
    Dhawan et al., arXiv 2605.07993, appendix D.1.

    Examples
    --------
    >>> len(bs.datasets.simulation_table())
    16
    """
    cells, joint = _population(covariates, selection)
    by_arm = joint.sum(axis=2)
    weight = by_arm.sum(axis=1)
    mu0, mu1 = (joint[:, :, 1] / by_arm).T
    return cells.assign(weight=weight, propensity=by_arm[:, 1] / weight, mu0=mu0, mu1=mu1)


def simulation(
    rows: int = 10_000,
    *,
    covariates: int = 4,
    selection: bool = True,
    random_seed: int | np.random.Generator | None = 1,
) -> pd.DataFrame:
    """Independent draws from the population of :func:`simulation_table`.

    Parameters
    ----------
    rows
        The number of rows returned, counted after selection.
    covariates, selection
        As in :func:`simulation_table`.
    random_seed
        The same seed gives the same rows.

    Returns
    -------
    DataFrame
        The 0/1 columns ``x1``, ``x2``, ..., the treatment ``t`` and the outcome ``y``.

    Examples
    --------
    >>> sorted(bs.datasets.simulation(100))
    ['t', 'x1', 'x2', 'x3', 'x4', 'y']
    """
    if not isinstance(rows, Integral) or rows < 1:
        raise ValueError(f"rows must be a positive integer, not {rows!r}.")
    cells, joint = _population(covariates, selection)
    drawn = np.random.default_rng(random_seed).choice(joint.size, size=rows, p=joint.ravel())
    cell, t, y = np.unravel_index(drawn, joint.shape)
    return cells.iloc[cell].reset_index(drop=True).assign(t=t, y=y)


def _population(covariates: int, selection: bool) -> tuple[pd.DataFrame, np.ndarray]:
    """The cells, and the probability of each (cell, treatment, outcome)."""
    if not isinstance(covariates, Integral) or covariates not in (4, 6, 8):
        raise ValueError(f"The simulation has 4, 6 or 8 covariates, not {covariates!r}.")
    mean, *slopes = _PARAMETERS[[0, 1] + [2, 3] * (covariates // 2 - 1)].T
    x = np.array(list(product([0, 1], repeat=covariates)))
    treatment, outcome, interaction, selected = ((x @ slope)[:, None, None] for slope in slopes)
    t, y = np.indices((2, 2))

    joint = (
        np.where(x, mean, 1 - mean).prod(axis=1)[:, None, None]
        * _bernoulli(t, logit=treatment)
        * _bernoulli(y, logit=outcome + t * (_TREATMENT_ON_OUTCOME + interaction))
    )
    if selection:
        joint *= expit(selected + _TREATMENT_ON_SELECTION * t + _OUTCOME_ON_SELECTION * y)
    return pd.DataFrame(x, columns=[f"x{i + 1}" for i in range(covariates)]), joint / joint.sum()


def _bernoulli(value: np.ndarray, *, logit: np.ndarray) -> np.ndarray:
    return expit(np.where(value, logit, -logit))
