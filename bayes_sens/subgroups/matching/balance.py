"""Covariate balance before and after matching."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayes_sens.core.columns import Covariate


def balance_table(covariates: Sequence[Covariate], treated: np.ndarray, weight: np.ndarray) -> pd.DataFrame:
    """Means by arm, their standardised difference and the variance ratio, for each number and each level.

    Both differences are in the same unit: the root of the mean of the two arms' variances before matching.
    A level has no variance ratio, since its share fixes its variance.
    """
    arms = np.stack([treated, ~treated, treated * weight, ~treated * weight])
    arms /= arms.sum(axis=1, keepdims=True)
    names, means, variances, continuous = [], [], [], []
    for covariate in covariates:
        if covariate.codes is None:
            assert covariate.values is not None
            mean = arms @ covariate.values
            names.append(covariate.name)
            means.append(mean)
            variances.append([arm @ (covariate.values - m) ** 2 for arm, m in zip(arms, mean, strict=True)])
            continuous.append(covariate.name)
        else:
            shares = np.column_stack([np.bincount(covariate.codes, arm) for arm in arms])
            levels = list(zip(covariate.levels, shares, strict=True))
            for level, share in levels[1:] if len(levels) == 2 else levels:
                names.append(f"{covariate.name}={level}")
                means.append(share)
                variances.append(share * (1 - share))

    centre, variance = np.array(means).T, np.maximum(variances, 0).T
    spread = np.sqrt(variance[:2].mean(axis=0))
    table: dict[str, np.ndarray] = {}
    with np.errstate(divide="ignore", invalid="ignore"):  # for a covariate that is constant in an arm
        for stage, (one, other) in (("before", centre[:2]), ("after", centre[2:])):
            differs = ~np.isclose(one, other, rtol=1e-12, atol=0)
            smd = np.where(differs, (one - other) / spread, 0)
            table |= {f"treated_{stage}": one, f"control_{stage}": other, f"smd_{stage}": smd}
        unbiased = variance / (1 - np.einsum("ij,ij->i", arms, arms))[:, None]
        for stage, (one, other) in (("before", unbiased[:2]), ("after", unbiased[2:])):
            table[f"variance_ratio_{stage}"] = np.where(np.isin(names, continuous), one / other, np.nan)
    return pd.DataFrame(table, index=pd.Index(names, name="covariate"))
