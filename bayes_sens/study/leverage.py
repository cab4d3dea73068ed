"""Small-sample corrections to the sandwich, after Bell and McCaffrey (2002).

A model fits its own rows too well, so each residual is scaled up by its leverage, or by its cluster's. And a
variance from few residuals is itself uncertain, which Satterthwaite's degrees of freedom allow for.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array, diags_array, issparse

from bayes_sens.core.regression import gram, pieces
from bayes_sens.core.strata import membership
from bayes_sens.study.models import cell_means
from bayes_sens.study.rows import Rows

SERIES_TERMS = 200
ENOUGH_SHOWN = 0.9  # of the variance of errors that clusters share, from which CR2 covers as it is
EXACT_FIT = 1 - 1e-8  # a leverage at which a residual is 0 whatever the outcome


class Shown(NamedTuple):
    """The share of an arm's variance that its corrected residuals show, on average."""

    independent: float  # if people's errors are
    shared: float  # if each cluster has one error; low where one cluster is most of an arm

    @property
    def share(self) -> float:
        """The truth lies between, and the degrees of freedom already allow for part of the shortfall."""
        return float(np.sqrt(min(self.independent, 1) * np.clip(self.shared / ENOUGH_SHOWN, 0.01, 1)))


class Leverage:
    """Of the people of one arm, each sampled alone."""

    def __init__(self, rows: Rows, arm: int) -> None:
        sample, records, name = rows.sample, rows.sample.records, f"mu{arm}"
        response, model = rows.fitted.response(name), rows.fitted.model(name)
        if rows.method.of_treated and arm and sample.seen.all():  # their mean needs no model
            model = cell_means(np.zeros(len(sample), int), response, sample.weight)
        self.sample, self.own = sample, np.flatnonzero(response.rows[records.row])
        self.row, self.weight, self.count = (
            part[self.own] for part in (records.row, records.weight, records.count)
        )
        self.residual = records.outcome[self.own] - model.values[self.row]
        self.variance = float(np.average(self.residual**2, weights=self.weight))
        # Each record's place among the arm's rows.
        self.place: Any = (
            (response.rows.cumsum() - 1)[self.row] if sample.merged else np.arange(len(self.own))
        )
        self.link = np.broadcast_to(model.link, len(sample))[response.index].clip(1e-12)
        if model.fit:
            self.design, self.root = model.fit.regressor.design, model.root
        elif model.design is None:  # a prediction that never saw the row
            self.design, self.root = csr_array((len(self.link), 1)), csr_array((1, 1))
        else:
            self.design, self.root = model.design[response.index], model.root

    @cached_property
    def _leverage(self) -> np.ndarray:
        parts = [slice(None)] if issparse(self.design) else pieces(*self.design.shape)
        squares = [((self.root.T @ self.design[rows].T) ** 2).sum(axis=0) for rows in parts]
        return self.weight / self.count * (self.link * np.concatenate(squares))[self.place]

    @cached_property
    def _scale(self) -> np.ndarray:
        return np.where(self._leverage < EXACT_FIT, 1 / np.sqrt(1 - self._leverage.clip(max=EXACT_FIT)), 0)

    def corrected(self) -> np.ndarray:
        """Return the residuals, scaled to have the variance of their errors."""
        known, scaled = self._scale > 0, self.residual * self._scale
        if not known.all():  # a person alone in a cell takes the spread of the others
            scaled[~known] = (
                np.sqrt(np.average(scaled[known] ** 2, weights=self.count[known])) if known.any() else np.nan
            )
        return scaled

    def spread(self, pull: np.ndarray) -> tuple[np.ndarray, Any, Any]:
        """Return the parts of G = diag(d) - F F', whose eigenvalues weigh the chi-squares in an estimated variance.

        `pull` is the estimate's derivative in each row's outcomes, per unit of weight. The parts are each unit's d,
        the square of its row of F, and F' F.
        """
        d = self.variance * (pull[self.row] * self.weight / self.count * self._scale) ** 2
        design, weight = self.design, self.link * np.bincount(self.place, d * self.weight, len(self.link))
        products = design.T @ diags_array(weight) @ design if issparse(design) else gram(design, weight)
        return d, d * self._leverage, self.root.T @ products @ self.root


class ClusterLeverage(Leverage):
    """Of the people of one arm, sampled in clusters."""

    @cached_property
    def _cluster(self) -> np.ndarray:
        assert self.sample.records.cluster is not None
        return self.sample.records.cluster[self.own]

    @cached_property
    def _scaled(self) -> Any:
        """The records' rows of the design, such that their products sum to the identity."""
        weight = np.sqrt(self.weight * self.link[self.place])
        return membership(self.place, len(self.link), weight) @ (self.design @ self.root)

    @cached_property
    def _blocks(self) -> csr_array:
        """M, such that M M' holds the hat matrix within each cluster and 0 between them."""
        entries = coo_array(self._scaled)
        columns = self._cluster[entries.row] * entries.shape[1] + entries.col
        if issparse(self._scaled):
            columns = np.unique(columns, return_inverse=True)[1]
        return csr_array(
            (entries.data, (entries.row, columns)), shape=(len(self.own), columns.max(initial=0) + 1)
        )

    def _inflated(self, values: np.ndarray) -> np.ndarray:
        """Multiply by the inverse root of I - M M', as its binomial series."""
        total = term = values
        for power in range(1, SERIES_TERMS):
            term = self._blocks @ (self._blocks.T @ term) * (1 - 0.5 / power)
            total = total + term
            if term @ term <= 1e-16 * (values @ values):
                break
        return total

    def corrected(self) -> np.ndarray:
        scale = np.sqrt(self.weight / self.link[self.place])
        return self._inflated(self.residual * scale) / scale

    def loadings(self, pull: np.ndarray) -> tuple[np.ndarray, Any, Shown]:
        """Return each cluster's d and row of F, and how much of the variance they estimate."""
        assert self.sample.records.cluster is not None
        link = self.link[self.place]
        plain = pull[self.row] * np.sqrt(self.weight * link * max(self.variance, 1e-300) / link.mean())
        members = membership(self._cluster, self.sample.records.cluster.max() + 1, self._inflated(plain))
        d, f = (members * members).sum(axis=0), members.T @ self._scaled
        if not plain.any():
            return d, f, Shown(1.0, 1.0)
        alike = membership(self._cluster, len(d), np.sqrt(self.weight))  # one error for a whole cluster
        own, fitted, wanted = (members * alike).sum(axis=0), alike.T @ self._scaled, alike.T @ plain
        seen = own @ (own - 2 * (f * fitted).sum(axis=1)) + ((f.T @ f) * (fitted.T @ fitted)).sum()
        return d, f, Shown((d.sum() - (f * f).sum()) / (plain @ plain), seen / (wanted @ wanted))


def people_df(arms: list[Leverage], pull: np.ndarray) -> float:
    trace = square = 0.0
    for arm in arms:
        d, lost, products = arm.spread(pull)
        trace += arm.count @ (d - lost)
        square += arm.count @ (d * (d - 2 * lost)) + (products * products).sum()
    return max(trace**2 / square, 1.0) if square > 0 else np.inf


def cluster_df(arms: list[ClusterLeverage], pull: np.ndarray) -> tuple[float, list[Shown]]:
    """Return the degrees of freedom, and the share of each arm's variance that its clusters' residuals can show."""
    parts = [arm.loadings(pull) for arm in arms]
    lost = [(f * f).sum(axis=1) for _, f, _ in parts]
    d, both = parts[0][0] + parts[1][0], lost[0] + lost[1]
    products = [first.T @ second for _, first, _ in parts for _, second, _ in parts]
    square = d @ (d - 2 * both) + sum((product * product).sum() for product in products)
    return max((d - both).sum() ** 2 / square, 1.0) if square > 0 else np.inf, [shown for *_, shown in parts]
