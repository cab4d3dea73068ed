"""Covariate balance before and after matching."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayes_sens.core.columns import Covariate


def balance_table(covariates: Sequence[Covariate], treated: np.ndarray, weight: np.ndarray) -> pd.DataFrame:
    """Means by arm and their standardised difference, for each continuous covariate and each level.

    Both differences are in the same unit: the root of the mean of the two arms' variances before matching.
    """
    arms = np.stack([treated, ~treated, treated * weight, ~treated * weight])
    arms /= arms.sum(axis=1, keepdims=True)
    names, means, variances = [], [], []
    for covariate in covariates:
        if covariate.codes is None:
            assert covariate.values is not None
            mean = arms @ covariate.values
            names.append(covariate.name)
            means.append(mean)
            variances.append([arms[arm] @ (covariate.values - mean[arm]) ** 2 for arm in (0, 1)])
        else:
            shares = np.column_stack([np.bincount(covariate.codes, arm) for arm in arms])
            for level, share in list(zip(covariate.levels, shares, strict=True))[len(shares) == 2 :]:
                names.append(f"{covariate.name}={level}")
                means.append(share)
                variances.append(share[:2] * (1 - share[:2]))

    centre = np.array(means)
    spread = np.sqrt(np.maximum(np.mean(variances, axis=1), 0))
    table: dict[str, np.ndarray] = {}
    for stage, (one, other) in (("before", centre.T[:2]), ("after", centre.T[2:])):
        differs = ~np.isclose(one, other, rtol=1e-12, atol=0)
        with np.errstate(divide="ignore"):  # infinite for a covariate that is constant in each arm
            smd = np.divide(one - other, spread, out=np.zeros(len(names)), where=differs)
        table |= {f"treated_{stage}": one, f"control_{stage}": other, f"smd_{stage}": smd}
    return pd.DataFrame(table, index=pd.Index(names, name="covariate"))
