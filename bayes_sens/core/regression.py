"""Least-squares and logistic regressions, unpenalised unless the data are separated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit

from bayes_sens.core.columns import Covariate

MAX_TERMS = 2_000
MAX_DESIGN_ENTRIES = 400_000_000
# On the mean log loss and whitened features, so that the scale of weights and covariates is immaterial.
SEPARATION_PENALTY = 1e-5
NEWTON_STEPS = 60
SEPARATED_AFTER = 14  # Newton steps, by which a fit that has a maximum is near it
MAX_STRETCH = (
    100  # the most times that an added feature may vary more where it predicts than where it is fitted
)
PILOT_ROWS = 25_000  # whose fit starts that of a table many times as long
PIECE = 100_000  # entries of a design that stay in the cache


def widths_of(covariates: Sequence[Covariate]) -> list[int]:
    """Return each covariate's number of columns, unless there are too many."""
    widths = [len(covariate.levels) + (covariate.values is not None) for covariate in covariates]
    rows = covariates[0].rows if covariates else 0
    if sum(widths) > MAX_TERMS or rows * sum(widths) > MAX_DESIGN_ENTRIES:
        raise ValueError(
            f"The regression would have {sum(widths):,} terms on {rows:,} rows; the limits are {MAX_TERMS:,} "
            f"terms and {MAX_DESIGN_ENTRIES:,} entries. {covariates[int(np.argmax(widths))].name!r} alone has "
            f"{max(widths):,}: merge its levels or leave it out."
        )
    return widths


def design_matrix(covariates: Sequence[Covariate]) -> np.ndarray:
    """Return a column for each continuous covariate, and an indicator for each level and each bin."""
    widths, rows = widths_of(covariates), covariates[0].rows
    design = np.zeros((rows, sum(widths)), order="F")
    for covariate, width, end in zip(covariates, widths, np.cumsum(widths), strict=True):
        if covariate.codes is not None:
            design[np.arange(rows), covariate.codes.astype(np.intp) + (end - width)] = 1
        if covariate.values is not None:
            design[:, end - 1] = covariate.values
    return design


def pieces(rows: int, columns: int) -> Iterator[slice]:
    size = max(PIECE // max(columns, 1), 1024)
    return (slice(start, start + size) for start in range(0, rows, size))


def gram(columns: np.ndarray, weight: np.ndarray, centre: np.ndarray | None = None) -> np.ndarray:
    """Return the weighted sums of the columns' products, about some centre."""
    total = np.zeros((columns.shape[1],) * 2)
    for rows in pieces(*columns.shape):
        scaled = (columns[rows] if centre is None else columns[rows] - centre) * np.sqrt(weight[rows, None])
        total += scaled.T @ scaled
    return total


@dataclass(frozen=True, eq=False)
class Regression:
    centre: np.ndarray
    basis: np.ndarray  # takes centred columns to uncorrelated features of unit variance
    coefficients: np.ndarray  # the intercept, then one per feature
    logistic: bool
    ridge: float = 0.0

    @property
    def separated(self) -> bool:
        return self.ridge > 0

    def features(self, design: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(design)), (design - self.centre) @ self.basis])

    def linear_predictor(self, design: np.ndarray) -> np.ndarray:
        slopes = self.basis @ self.coefficients[1:]
        return design @ slopes + (self.coefficients[0] - self.centre @ slopes)

    def predict(self, design: np.ndarray) -> np.ndarray:
        linear = self.linear_predictor(design)
        return expit(linear) if self.logistic else linear

    def information(self, curvature: np.ndarray) -> np.ndarray:
        """Take the weighted products of ones and the centred columns to those of the features, with the ridge."""
        onto = np.zeros(np.add(self.basis.shape, 1))
        onto[0, 0], onto[1:, 1:] = 1, self.basis
        return onto.T @ curvature @ onto + np.diag(np.r_[0, np.full(self.basis.shape[1], self.ridge)] + 1e-15)

    def root(self, curvature: np.ndarray) -> np.ndarray:
        """Return R, such that R R' is the inverse information of a design whose first column is ones."""
        onto = np.column_stack([np.zeros(len(self.basis)), self.basis])
        onto[0] = np.r_[1, -self.centre @ self.basis]
        if not self.logistic:
            return onto
        values, axes = np.linalg.eigh(self.information(curvature))
        return onto @ (axes / np.sqrt(values.clip(1e-12)))


class Regressor:
    """A design and its response, from which regressions on any of the columns are fitted without a copy."""

    def __init__(
        self, design: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None, everyone: Any = None
    ) -> None:
        """`everyone` holds the mean products of the columns, the first being ones, over all the rows to predict."""
        self._everyone = everyone
        self.design, self.y = design, y.astype(float, copy=False)
        self.share = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
        self.centre = self.share @ design
        self.covariance = gram(design, self.share, self.centre)

    def fit(
        self,
        logistic: bool,
        *,
        ends: Sequence[int] | np.ndarray = (),
        columns: Any = True,
        penalty: float = SEPARATION_PENALTY,
        separated: bool = False,
        start: np.ndarray | None = None,
        curvature: np.ndarray | None = None,
    ) -> Regression:
        """Fit by weighted maximum likelihood. Collinear and constant columns do no harm.

        What the columns before each of `ends` can explain is given to them. `penalty` is the ridge of a separated fit.
        A similar fit can say that the data are `separated`, and lend its logits as a `start`, and its `curvature`.
        """
        y, basis = self.y, self._whitening(ends, columns)
        intercept = np.r_[1.0, np.zeros(basis.shape[1])]
        if np.ptp(y) == 0:
            return Regression(self.centre, basis, y[0] * intercept, logistic=False)
        mean = self.share @ y
        if not logistic or not basis.size:  # with whitened features, least squares is a projection
            return Regression(self.centre, basis, mean * intercept + self._score(y - mean, basis), False)
        if start is None and (step := len(y) // PILOT_ROWS) > 3:
            pilot = Regressor(np.asfortranarray(self.design[::step]), y[::step], self.share[::step] + 1e-300)
            start = pilot.fit(True, penalty=penalty).linear_predictor(self.design).clip(-8, 8)
        guess = np.log(mean / (1 - mean)) * intercept if start is None else self._score(start, basis)
        found = None if separated else self._newton(Regression(self.centre, basis, guess, True), curvature)
        found = found or self._newton(Regression(self.centre, basis, guess, True, penalty), curvature)
        assert found
        return found

    def curvature(self, link: np.ndarray) -> np.ndarray:
        """Return the products of ones and the centred columns, weighted by each row's slope."""
        weight, products = self.share * link, np.empty(np.add(self.covariance.shape, 1))
        products[0] = products[:, 0] = np.r_[weight.sum(), weight @ self.design - weight.sum() * self.centre]
        products[1:, 1:] = gram(self.design, weight, self.centre)
        return products

    def _score(self, values: np.ndarray, basis: np.ndarray) -> np.ndarray:
        weighted = self.share * values
        total = weighted.sum()
        return np.r_[total, (weighted @ self.design - total * self.centre) @ basis]

    def _whitening(self, ends: Any, wanted: Any) -> np.ndarray:
        covariance, spread = self.covariance, np.sqrt(np.diag(self.covariance))
        varies = (spread > 1e-12 * np.abs(self.centre)) & wanted
        scale = np.diag(np.divide(1, spread, out=np.zeros_like(spread), where=varies))[:, varies]
        basis = np.empty((len(scale), 0))
        for columns in np.hsplit(scale, [varies[:end].sum() for end in ends]):
            if not columns.size:
                continue
            columns = columns - basis @ (basis.T @ covariance @ columns)
            variance, axes = np.linalg.eigh(columns.T @ covariance @ columns)
            columns = columns @ axes
            kept = variance > 1e-9 * (spread**2 @ columns**2)  # or it is a difference of near-equal columns
            columns = columns[:, kept] / np.sqrt(variance[kept])
            basis = np.hstack([basis, self._supported(columns) if basis.size else columns])
        return basis

    def _supported(self, columns: np.ndarray) -> np.ndarray:
        """Leave out the features that these rows hardly show, whose noise would be extrapolated without bound."""
        if self._everyone is None:
            return columns
        centred = np.vstack([-self.centre @ columns, columns[1:]])
        stretch, axes = np.linalg.eigh(centred.T @ self._everyone @ centred)
        return columns @ axes[:, stretch < MAX_STRETCH]

    def _newton(self, fit: Regression, curvature: np.ndarray | None) -> Regression | None:
        """Return None if the coefficients run off to infinity. A curvature serves while the steps shrink fast."""
        ridge, sign = np.r_[0, np.full(fit.basis.shape[1], fit.ridge)], 1 - 2 * self.y

        def loss(logit: np.ndarray, at: np.ndarray) -> float:
            return self.share @ np.logaddexp(0, sign * logit) + ridge @ at**2 / 2

        at, logit, last, renewals = fit.coefficients, fit.linear_predictor(self.design), np.inf, 0
        inverse = None if curvature is None else np.linalg.inv(fit.information(curvature))
        for _ in range(NEWTON_STEPS):
            tanh = np.tanh(logit / 2)  # twice the risk, less 1
            if inverse is None:
                inverse = np.linalg.inv(fit.information(self.curvature((1 - tanh * tanh) / 4)))
                renewals += 1
            step = inverse @ (self._score(sign + tanh, fit.basis) / -2 - ridge * at)
            move = replace(fit, coefficients=step).linear_predictor(self.design)
            size = max(move.max(), -move.min())
            if size > 0.5 and renewals > SEPARATED_AFTER and not fit.ridge:  # each step adds 1 to some logit
                return None
            if size > 2:
                before = loss(logit, at)
                while size > 1e-3 and not loss(logit + move, at + step) <= before:
                    step, move, size, inverse = step / 2, move / 2, size / 2, None
            at, logit = at + step, logit + move
            if (
                size * size < 1e-10 * min(last, 1) or last < size < 1e-4
            ):  # the next is below 1e-10, or rounding
                break
            inverse, last = None if size > min(1 / 2, last / 4) else inverse, size
        return replace(fit, coefficients=at)


def fit_regression(
    design: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None, *, logistic: bool
) -> Regression:
    return Regressor(design, y, weights).fit(logistic)
