"""A study record by record, for bounds that are not linear in the outcome, and for their sampling error."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from bayes_sens.spaces import undecided
from bayes_sens.study import Study
from bayes_sens.study.estimators import Ipw
from bayes_sens.study.rows import Rows

LEAST_CHANCE = 1e-12


class Influence:
    """Arrays here have a value for each record. A `part` is what each record adds to a total."""

    def __init__(self, study: Study, rows: Rows | None = None) -> None:
        undecided(study)
        self.study, self.rows = study, rows or study.rows
        self.sample, self.records = self.rows.sample, self.rows.sample.records
        in_order = len(self.records.row) == len(self.sample) and (np.diff(self.records.row) == 1).all()
        self.row: Any = slice(None) if in_order else self.records.row
        self.treated, self.seen = self.sample.treated[self.row], self.sample.seen[self.row]
        self.share = self.records.weight / self.records.weight.sum()  # of the sample
        self.weight = self.records.weight * (self.rows.weight / self.sample.weight)[self.row]
        self.population = self.weight * self.rows.population[self.row]
        self.notes: list[str] = []

    def side(self, delta: float) -> int:
        """Return 1 if it is the upper bound that can reach delta, and -1 if the lower."""
        return 1 if self.study.estimate < delta else -1

    def predicted(self, model: str) -> Any:
        return self.rows.fitted[model][self.row] if model in self.rows.fitted else 1.0

    @cached_property
    def propensity(self) -> np.ndarray:
        return self.predicted("propensity").clip(LEAST_CHANCE, 1 - LEAST_CHANCE)

    def stands_for(self, arm: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the weight of its own arm, and of the other, that each outcome stands for by inverse probability."""
        p = {"propensity": self.propensity, f"seen{arm}": self.predicted(f"seen{arm}")}
        return Ipw(self.rows.method.estimand).terms(arm, self.treated, self.weight, self.seen, p)

    def aipw(self, arm: int) -> np.ndarray:
        """Return the parts of an arm's mean by AIPW."""
        return self.population * self.predicted(f"mu{arm}") + sum(self.stands_for(arm)) * self.rows.residuals

    def of(self, part: np.ndarray, degree: int = 1) -> np.ndarray:
        """Return how each record moves a total, whose parts have this power of the population's weights."""
        group = self.rows.groups[0][self.row]
        shares = np.bincount(group, self.population)
        means = np.bincount(group, part) / np.where(shares > 0, shares, np.inf)
        return part - degree * self.population * means[group] + (degree - 1) * self.share * part.sum()

    def covariance(self, influences: Sequence[np.ndarray]) -> np.ndarray:
        records = self.records
        if records.cluster is None:
            units = np.array(influences) / np.sqrt(records.count)
            return units @ units.T
        units = np.array([np.bincount(records.cluster, influence) for influence in influences])
        if (stratum := records.survey_stratum) is not None:
            sizes = np.bincount(stratum)
            units -= np.array([np.bincount(stratum, totals) / sizes for totals in units])[:, stratum]
            units *= np.sqrt(sizes / (sizes - 1))[stratum]
        return units @ units.T

    @property
    def as_published(self) -> bool:
        """Whether the published standard errors apply. If not, they are scaled to start from the study's own."""
        return self.study.estimator == "aipw" and self.records.cluster is None

    @property
    def known(self) -> bool:
        """Whether the study can show its sampling error."""
        return self.study.uncertainty is not None

    def quantile(self, level: float) -> float:
        return float(ndtri(level)) if self.as_published else self.study.require_uncertainty().quantile(level)
