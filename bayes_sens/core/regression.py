"""Least-squares and logistic regressions, unpenalised unless the data are separated."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from bayes_sens.core.columns import Covariate

MAX_TERMS = 2_000
MAX_DESIGN_ENTRIES = 400_000_000
# On the mean log loss and whitened features, so that the scale of weights and covariates is immaterial.
SEPARATION_PENALTY = 1e-5
NEWTON_STEPS = 60
SEPARATED_AFTER = 14  # Newton steps, by which a fit that has a maximum is near it


def design_matrix(covariates: Sequence[Covariate]) -> np.ndarray:
    """Return a column for each continuous covariate, and an indicator for each level and each bin."""
    widths = [len(covariate.levels) + (covariate.values is not None) for covariate in covariates]
    rows = covariates[0].rows
    if sum(widths) > MAX_TERMS or rows * sum(widths) > MAX_DESIGN_ENTRIES:
        raise ValueError(
            f"The regression would have {sum(widths):,} terms on {rows:,} rows; the limits are {MAX_TERMS:,} "
            f"terms and {MAX_DESIGN_ENTRIES:,} entries. {covariates[int(np.argmax(widths))].name!r} alone has "
            f"{max(widths):,}: merge its levels or leave it out."
        )
    design = np.zeros((rows, sum(widths)), order="F")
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
    information: np.ndarray  # of the coefficients, per unit of weight
    logistic: bool
    separated: bool = False

    def features(self, design: np.ndarray) -> np.ndarray:
        return _with_ones(design - self.centre, self.basis)

    def linear_predictor(self, design: np.ndarray) -> np.ndarray:
        slopes = self.basis @ self.coefficients[1:]
        return design @ slopes + (self.coefficients[0] - self.centre @ slopes)

    def predict(self, design: np.ndarray) -> np.ndarray:
        linear = self.linear_predictor(design)
        return expit(linear) if self.logistic else linear

    def root(self) -> np.ndarray:
        """Return R, such that R R' is the inverse information of a design whose first column is ones."""
        onto = np.column_stack([np.zeros(len(self.basis)), self.basis])
        onto[0] = np.r_[1, -self.centre @ self.basis]
        values, axes = np.linalg.eigh(self.information)
        return onto @ (axes / np.sqrt(values.clip(1e-12)))


def fit_regression(
    design: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    logistic: bool,
    main: int | None = None,
    penalty: float = SEPARATION_PENALTY,
    start: np.ndarray | None = None,
) -> Regression:
    """Fit by weighted maximum likelihood. Collinear and constant columns do no harm.

    What the first `main` columns can explain is given to them. `penalty` is the ridge of a separated fit, and
    `start` holds the logits of a similar one.
    """
    share = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    centre = share @ design
    centred = design - centre
    basis = _whitening(centred, share, centre, design.shape[1] if main is None else main)
    features, identity = _with_ones(centred, basis), np.eye(1 + basis.shape[1])
    if np.ptp(y := y.astype(float, copy=False)) == 0:
        return Regression(centre, basis, y[0] * identity[0], identity, logistic=False)
    mean = share @ y
    if not logistic or not basis.size:  # with whitened features, least squares is a projection
        coefficients = mean * identity[0] + (share * (y - mean)) @ features
        return Regression(centre, basis, coefficients, identity, logistic=False)
    guess = np.log(mean / (1 - mean)) * identity[0] if start is None else (share * start) @ features
    if found := _logistic(features, y, share, guess, 0.0):
        return Regression(centre, basis, *found, logistic=True)
    found = _logistic(features, y, share, guess, penalty)
    assert found
    return Regression(centre, basis, *found, logistic=True, separated=True)


def _with_ones(centred: np.ndarray, basis: np.ndarray) -> np.ndarray:
    features = np.ones((1 + basis.shape[1], len(centred)))
    np.matmul(basis.T, centred.T, out=features[1:])
    return features.T


def _whitening(centred: np.ndarray, share: np.ndarray, centre: np.ndarray, main: int) -> np.ndarray:
    covariance = gram(centred, share)
    spread = np.sqrt(np.diag(covariance))
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-12 * np.abs(centre))
    basis = np.empty((len(scale), 0))
    for columns in np.hsplit(np.diag(scale), [main]):
        columns = columns - basis @ (basis.T @ covariance @ columns)
        variance, axes = np.linalg.eigh(columns.T @ covariance @ columns)
        kept = variance > 1e-9
        basis = np.hstack([basis, columns @ axes[:, kept] / np.sqrt(variance[kept])])
    return basis


def gram(columns: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the weighted sums of the columns' products, in pieces that stay in the cache."""
    total, root, size = np.zeros((columns.shape[1],) * 2), np.sqrt(weight), 8192
    for start in range(0, len(columns), size):
        scaled = columns[start : start + size] * root[start : start + size, None]
        total += scaled.T @ scaled
    return total


def _logistic(
    features: np.ndarray, y: np.ndarray, share: np.ndarray, coefficients: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the coefficients and their information by Newton's method; None if they run off to infinity."""
    ridge = np.r_[0, np.full(len(coefficients) - 1, penalty)]

    def loss(logit: np.ndarray, at: np.ndarray) -> float:
        return share @ np.logaddexp(0, (1 - 2 * y) * logit) + ridge @ at**2 / 2

    logit = features @ coefficients
    for count in range(NEWTON_STEPS):
        risk = expit(logit)
        information = gram(features, share * risk * (1 - risk)) + np.diag(ridge + 1e-15)
        step = np.linalg.solve(information, (share * (y - risk)) @ features - ridge * coefficients)
        size = np.abs(move := features @ step).max()
        if size > 0.5 and count >= SEPARATED_AFTER and not penalty:  # each step adds about 1 to some logit
            return None
        if size > 2:
            before = loss(logit, coefficients)
            while size > 1e-3 and not loss(logit + move, coefficients + step) <= before:
                step, move, size = step / 2, move / 2, size / 2
        coefficients, logit = coefficients + step, logit + move
        if size < 1e-5:  # the next would be its square
            break
    return coefficients, information
