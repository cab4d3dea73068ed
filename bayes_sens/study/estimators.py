"""Every estimator is a weighted mean of A1 + B1 r1 - A0 - B0 r0, with r0 = eps0 and r1 = 1 / eps1."""

from typing import NamedTuple

import numpy as np

ESTIMATORS = ("imputation", "ipw", "aipw")
ESTIMANDS = ("ate", "att")


class Predictions(NamedTuple):
    propensity: np.ndarray
    mu0: np.ndarray
    mu1: np.ndarray


class Terms(NamedTuple):
    """A is the part of an arm's mean outcome that is seen, and B the counterfactual part."""

    a1: np.ndarray
    b1: np.ndarray
    a0: np.ndarray
    b0: np.ndarray


def terms(estimator: str, estimand: str, treated: np.ndarray, y: np.ndarray, fitted: Predictions) -> Terms:
    t, c = 1.0 * treated, 1.0 - treated
    e, mu0, mu1 = fitted
    if estimator == "imputation":
        a1, b1, a0, b0 = t * mu1, c * mu1, c * mu0, t * mu0
    else:
        if estimator == "ipw":  # AIPW with no outcome model
            mu0 = mu1 = np.zeros(len(y))
        own_arm = np.where(treated, e, 1 - e)
        stands_for = (1 - own_arm) / own_arm  # people of the other arm
        a1, b1 = t * y, c * mu1 + t * (y - mu1) * stands_for
        a0, b0 = c * y, t * mu0 + c * (y - mu0) * stands_for
    return Terms(a1, b1, a0, b0) if estimand == "ate" else Terms(a1, 0 * b1, 0 * a0, b0)


def population(estimand: str, treated: np.ndarray) -> np.ndarray:
    """Return 1 for the rows that the estimand is about."""
    return np.ones(len(treated)) if estimand == "ate" else 1.0 * treated
