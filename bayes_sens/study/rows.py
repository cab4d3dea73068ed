"""A sample with its models and its estimator: what each row adds to every sum."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayes_sens.core.columns import Covariate
from bayes_sens.core.strata import Strata, Sums
from bayes_sens.study.estimators import Estimator, Predictions
from bayes_sens.study.models import Fitted
from bayes_sens.study.sample import Sample, binary_covariate
from bayes_sens.study.sources import Source


@dataclass(frozen=True, eq=False)
class Rows:
    fitted: Fitted
    method: Estimator
    source: Source
    target: tuple[np.ndarray, np.ndarray] | None = (
        None  # each row's group, and each group's share of a target
    )

    @property
    def sample(self) -> Sample:
        return self.fitted.sample

    @cached_property
    def estimator(self) -> Estimator:
        sample = self.sample
        return self.method.tuned(sample.treated, sample.outcome, sample.seen, self.weight, self.fitted)

    @cached_property
    def population(self) -> np.ndarray:
        return self.method.population(self.sample.treated)

    @cached_property
    def groups(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's group, and each group's weight in the sample. A group's share of the population is fixed."""
        group = np.zeros(len(self.sample), int) if self.target is None else self.target[0]
        return group, np.bincount(group, self.sample.weight * self.population)

    @cached_property
    def weight(self) -> np.ndarray:
        """Each row's weight, over that of the estimand's population."""
        if self.target is None:
            return self.sample.weight / (self.sample.weight @ self.population)
        (group, totals), shares = self.groups, self.target[1]
        return (
            self.sample.weight * np.divide(shares, totals, out=np.zeros(len(totals)), where=totals > 0)[group]
        )

    def arm_terms(self, y: np.ndarray, p: Predictions) -> list[np.ndarray]:
        """Return a person's A and B in the control arm, and then in the treated arm."""
        sample = self.sample
        return [
            term for arm in (0, 1) for term in self.estimator.terms(arm, sample.treated, y, sample.seen, p)
        ]

    def per_person(self, y: np.ndarray, p: Predictions) -> Sums:
        """Return what a person of each row adds to the sums, given outcomes and predictions."""
        share, treated, zero = self.population, self.sample.treated, np.broadcast_to(0.0, len(self.sample))
        predicted = (share * p[name] for name in ("mu0", "mu1", "propensity"))
        missing = (share * (1 - p[name]) if name in p else zero for name in ("seen0", "seen1"))
        arms = share * ~treated, share * treated
        return Sums._make([share, *self.arm_terms(y, p), *arms, *predicted, *missing, zero, zero])

    def sums(self) -> Sums:
        sample = self.sample
        sums = self.per_person(sample.outcome, self.fitted).each(lambda column: self.weight * column)
        return sums._replace(
            n_control=sample.count * ~sample.treated, n_treated=sample.count * sample.treated
        )

    @cached_property
    def totals(self) -> np.ndarray:
        """A and B by arm, for the whole population. Only the models that the estimator uses are fitted."""
        terms = self.arm_terms(self.sample.outcome, self.fitted)
        return np.array([self.weight @ term for term in terms]).reshape(2, 2)

    @cached_property
    def covariates(self) -> Mapping[str, Covariate]:
        """The covariates, with the treatment and a binary outcome as two more."""
        observed = {self.source.treatment: self.sample.treated}
        if self.sample.binary:
            observed[self.source.outcome] = self.sample.outcome
        return {name: binary_covariate(name, values) for name, values in observed.items()} | {
            **self.sample.covariates
        }

    def stratum_in(self, strata: Strata) -> np.ndarray:
        """Return each row's stratum, or -1."""
        return strata.locate(self.covariates, len(self.sample))

    def sum_by(self, strata: Strata, values: np.ndarray) -> np.ndarray:
        """Sum a value per person by stratum, weighted like the strata's own sums."""
        return np.bincount(self.stratum_in(strata) + 1, self.weight * values, len(strata) + 1)[1:]

    @cached_property
    def residuals(self) -> np.ndarray:
        """Each record's outcome less its own arm's prediction; 0 where it is missing."""
        sample, row = self.sample, self.sample.records.row
        own = np.where(sample.treated, self.fitted["mu1"], self.fitted["mu0"])
        return sample.records.outcome - (own * sample.seen)[row]

    @cached_property
    def residual_sd(self) -> np.ndarray:
        sample = self.sample
        if self.source.means_only and not sample.binary:
            if self.source.outcome_sd is None:
                raise ValueError(
                    "This needs the outcome's spread. Give a row per person, or from_estimates with sd0 and sd1."
                )
            return np.array(self.source.outcome_sd)
        squares = sample.total(sample.records.weight * self.residuals**2)
        return np.sqrt(
            np.bincount(sample.treated, squares) / np.bincount(sample.treated, sample.weight * sample.seen)
        )

    def without(self, names: Sequence[str]) -> "Rows":
        return replace(self, fitted=self.fitted.without(self.sample.without(names)))
