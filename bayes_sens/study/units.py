"""A sample's independent units, people or clusters, and how each loads on the rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array, vstack

from bayes_sens.core.options import option
from bayes_sens.core.strata import membership
from bayes_sens.study.leverage import ClusterLeverage, Leverage, Shown, cluster_df, people_df
from bayes_sens.study.rows import Rows
from bayes_sens.study.sample import Sample

UNSEEN_EVENTS = 2  # whose variance is added to an arm with few, so that no events is not certainty
LEAST_SHOWN = 0.1  # of an arm's variance, below which its clusters give no interval


class NoIntervalError(ValueError):
    """The data cannot show their own sampling error."""


@dataclass(frozen=True, eq=False)
class Units:
    """Matrices of units by rows. The last two units stand for each arm's unseen events."""

    sample: Sample
    composition: csr_array  # the change in each row's weight
    outcome: csr_array  # and in its weighted outcomes, about their mean
    df: float
    survey: csr_array | None = None  # units by survey strata

    @cached_property
    def rank(self) -> np.ndarray:
        """Each unit's place in an order that does not depend on that of a file."""
        size, rows = self.composition.shape
        if self.sample.records.cluster is not None or size != rows + 2:
            return np.arange(size)
        return np.r_[np.argsort(self.sample.order), rows, rows + 1]


def unseen_events(risk: Any, people: Any) -> Any:
    """Return the standard deviation to add to an arm's risk. It matters only where one outcome is rare."""
    return np.sqrt(UNSEEN_EVENTS) * np.abs(1 - 2 * risk) / people


def units_of(rows: Rows, pull: np.ndarray) -> Units:
    """`pull` is the estimate's derivative in each row's outcomes, per unit of weight."""
    sample, records = rows.sample, rows.sample.records
    residual, corrected, df = _residuals(rows, pull)
    cluster, stratum, survey = records.cluster, records.survey_stratum, None
    scale = 1.0
    if stratum is None:
        inside = rows.population[records.row] > 0
        count = records.count @ inside if cluster is None else np.count_nonzero(np.bincount(cluster, inside))
        scale = np.sqrt(count / max(count - 1, 1))
    # More of a row brings its mean residual along, which its leverage corrects and `scale` must not again.
    distance = corrected - scale * (residual - records.outcome + sample.outcome[records.row])
    if cluster is None:
        composition, outcome = _people(sample, distance)
    else:
        shape, df = (cluster.max() + 1, len(sample)), min(df, cluster.max())
        composition, outcome = (
            csr_array((records.weight * part, (cluster, records.row)), shape=shape)
            for part in (1.0, distance)
        )
    composition = composition * scale
    if stratum is not None:
        sizes = np.bincount(stratum)
        within = diags_array(np.sqrt(sizes / (sizes - 1))[stratum])
        composition, outcome, df = within @ composition, within @ outcome, min(df, len(stratum) - len(sizes))
        survey = membership(np.r_[stratum, -1, -1], len(sizes))
    composition = vstack([composition, csr_array((2, len(sample)))], format="csr")
    outcome = vstack([outcome, *(_unseen(rows, pull, arm) for arm in (0, 1))], format="csr")
    return Units(sample, composition, outcome, float(df), survey)


def _unseen(rows: Rows, pull: np.ndarray, arm: int) -> csr_array:
    sample, own = rows.sample, rows.fitted.response(f"mu{arm}").index
    if not sample.binary:
        return csr_array((1, len(sample)))
    people = (pull[own] @ sample.weight[own]) ** 2 / (pull[own] ** 2 @ sample.squares[own])
    moved = sample.weight[own] * unseen_events(rows.totals[arm].sum().clip(0, 1), people)
    return csr_array((moved, own, [0, len(own)]), shape=(1, len(sample)))


def _residuals(rows: Rows, pull: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return each record's residual, as it is and corrected for leverage; and the degrees of freedom."""
    sample, records = rows.sample, rows.sample.records
    for arm, name in enumerate(("control", "treated")):
        own = (sample.treated == arm) & sample.seen
        if records.cluster is not None and np.ptp(records.cluster[own[records.row]]) == 0:
            raise NoIntervalError(
                f"The {name} arm is a single cluster, so the treatment's effect cannot be told from that cluster's "
                f"own, and there is no interval. It needs two or more clusters in each arm."
            )
    arms: list[Any]
    if records.cluster is not None and records.survey_stratum is None:
        arms = [ClusterLeverage(rows, arm) for arm in (0, 1)]
        df, shown = cluster_df(arms, pull)
        if min(each.independent for each in shown) < LEAST_SHOWN:
            df, shown = _own_effects_df(rows), [Shown(1.0, 1.0)] * 2
    else:
        arms, shown = [Leverage(rows, arm) for arm in (0, 1)], [Shown(1.0, 1.0)] * 2
        df = people_df(arms, pull)
    residual, corrected = np.zeros((2, len(records.row)))
    for leverage, each in zip(arms, shown, strict=True):
        residual[leverage.own] = leverage.residual
        corrected[leverage.own] = leverage.corrected() / np.sqrt(each.share)
    if np.isnan(corrected).any():
        raise NoIntervalError(
            "An arm has no more people than its model has terms, so there is no interval. Use fewer covariates."
        )
    return residual, corrected, df


def _own_effects_df(rows: Rows) -> float:
    """Where the models fit each cluster's own effect, those show the error that the residuals cannot."""
    sample, cluster = rows.sample, np.asarray(rows.sample.cluster)
    share = np.bincount(cluster, rows.weight * rows.population)
    controls, treated = (np.bincount(cluster, sample.seen & (sample.treated == arm)) for arm in (0, 1))
    if share @ (controls * treated == 0) > LEAST_SHOWN:
        raise NoIntervalError(
            "The covariates tell an arm's clusters apart, which leaves nothing to show how clusters vary, so there "
            f"is no interval. Leave out the covariates that are constant within {option('cluster')}."
        )
    return max(
        np.sqrt(share @ share / (share**4).sum()) - 1, 1
    )  # one less than their number, if they are equal


def _people(sample: Sample, distance: np.ndarray) -> tuple[Any, Any]:
    """However many people share a row, two units with their sums of squares and products stand for them."""
    records = sample.records
    squared, root = records.weight**2 / records.count, np.sqrt(sample.squares)
    along = sample.total(squared * distance) / root
    if len(records.row) == len(sample) and (records.count == 1).all():
        return _diagonal(root), _diagonal(along)
    across = np.sqrt((sample.total(squared * distance**2) - along**2).clip(0))
    return vstack([_diagonal(root), csr_array((len(root),) * 2)]), vstack(
        [_diagonal(along), _diagonal(across)]
    )


def _diagonal(values: np.ndarray) -> csr_array:
    places = np.arange(len(values) + 1, dtype=np.int32)
    return csr_array((values, places[:-1], places), shape=(len(values),) * 2)
