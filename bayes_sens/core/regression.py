"""Main-effects regressions, unpenalised unless the data are separated."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from bayes_sens.core.columns import Covariate

MAX_TERMS = 2_000
MAX_DESIGN_ENTRIES = 400_000_000
# On the mean log loss and whitened features, so that the scale of weights and covariates is immaterial.
SEPARATION_PENALTY = 1e-5


def design_matrix(covariates: Sequence[Covariate]) -> np.ndarray:
    """Return a column for each continuous covariate, and an indicator for each level and each bin."""
    widths = [len(covariate.levels) + (covariate.values is not None) for covariate in covariates]
    rows = max(len(part) for part in (covariates[0].codes, covariates[0].values) if part is not None)
    if sum(widths) > MAX_TERMS or rows * sum(widths) > MAX_DESIGN_ENTRIES:
        raise ValueError(
            f"The regression would have {sum(widths):,} terms on {rows:,} rows; the limits are {MAX_TERMS:,} "
            f"terms and {MAX_DESIGN_ENTRIES:,} entries. {covariates[int(np.argmax(widths))].name!r} alone has "
            f"{max(widths):,}: merge its levels or leave it out."
        )
    design = np.zeros((rows, sum(widths)))
    for covariate, width, end in zip(covariates, widths, np.cumsum(widths), strict=True):
        if covariate.codes is not None:
            design[np.arange(rows), covariate.codes.astype(np.intp) + (end - width)] = 1
        if covariate.values is not None:
            design[:, end - 1] = covariate.values
    return design


@dataclass(frozen=True, eq=False)
class Regression:
    centre: np.ndarray
    basis: np.ndarray  # takes centred columns to uncorrelated features of unit variance
    coefficients: np.ndarray  # the intercept, then one per feature
    logistic: bool
    separated: bool = False

    def features(self, design: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(design)), (design - self.centre) @ self.basis])

    def linear_predictor(self, design: np.ndarray) -> np.ndarray:
        return (design - self.centre) @ (self.basis @ self.coefficients[1:]) + self.coefficients[0]

    def predict(self, design: np.ndarray) -> np.ndarray:
        linear = self.linear_predictor(design)
        return expit(linear) if self.logistic else linear


def fit_regression(
    design: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None, *, logistic: bool
) -> Regression:
    """Fit by weighted maximum likelihood. Collinear and constant columns do no harm."""
    share = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    centre, basis = _whitening(design, share)
    features = (design - centre) @ basis
    if np.ptp(y.astype(float)) == 0:
        return Regression(centre, basis, np.r_[y[0], np.zeros(basis.shape[1])], logistic=False)
    if not logistic or not basis.size:
        mean = share @ y  # with whitened features, least squares is a projection
        return Regression(centre, basis, np.r_[mean, (share * (y - mean)) @ features], logistic=False)
    coefficients = _logistic(features, y, share, penalty=0.0)
    if separated := _diverges(features, y, share, coefficients):
        coefficients = _logistic(features, y, share, penalty=SEPARATION_PENALTY)
    return Regression(centre, basis, coefficients, logistic, separated)


def _whitening(design: np.ndarray, share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centre = share @ design
    scaled = (design - centre) * np.sqrt(share)[:, None]
    covariance = scaled.T @ scaled
    spread = np.sqrt(np.diag(covariance))
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-12 * np.abs(centre))
    variance, axes = np.linalg.eigh(covariance * np.outer(scale, scale))
    kept = variance > 1e-10
    return centre, scale[:, None] * axes[:, kept] / np.sqrt(variance[kept])


def _logistic(features: np.ndarray, y: np.ndarray, share: np.ndarray, penalty: float) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(solver="newton-cholesky", tol=1e-10, max_iter=200)
    # scikit-learn 1.10 replaces C with its inverse, alpha.
    model.set_params(
        **{"alpha": penalty} if hasattr(model, "alpha") else {"C": 1 / penalty if penalty else np.inf}
    )
    with warnings.catch_warnings(action="ignore"):  # about separation, which _diverges decides
        model.fit(features, y, sample_weight=share)
    return np.r_[model.intercept_, model.coef_[0]]


def _diverges(features: np.ndarray, y: np.ndarray, share: np.ndarray, coefficients: np.ndarray) -> bool:
    """At a maximum a further Newton step stays put; under separation it adds about 1 to some logit."""
    logit = coefficients[0] + features @ coefficients[1:]
    if np.abs(logit).max() < 8:
        return False
    logit = logit.clip(-30, 30)
    full = np.column_stack([np.ones(len(y)), features])
    root = np.sqrt(share * expit(logit) * expit(-logit))
    working = np.where(y, 1 / expit(logit), -1 / expit(-logit))
    step = np.linalg.lstsq(full * root[:, None], working * root, rcond=1e-13)[0]
    return bool(np.abs(full @ step).max() > 0.1)
