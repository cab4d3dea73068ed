import numpy as np
import pandas as pd
from scipy.special import expit

COLUMNS = {"treatment": "z", "covariates": ["a", "b"]}


def units(n, seed=1, intercept=-1.0):
    """No effect, and `a` confounds."""
    rng = np.random.default_rng(seed)
    a, noise = rng.normal(size=(2, n))
    z = rng.random(n) < expit(a + intercept)
    site = rng.choice(["x", "y", "w"], n)
    return pd.DataFrame({"a": a, "b": 10 * (a + noise), "site": site, "z": z, "y": a + rng.normal(size=n)})


def links(matched):
    """Every (treated, control) pair of labels that share a set."""
    rows = matched.data[["z", "set"]].reset_index(names="unit")
    pairs = rows[rows.z].merge(rows[~rows.z], on="set")
    return set(zip(pairs.unit_x, pairs.unit_y, strict=True))
