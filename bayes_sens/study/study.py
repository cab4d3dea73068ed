"""The Study: a sample, its fitted models, and the estimate they give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayes_sens.core.checks import choice, finite, fraction, listing, names, positive
from bayes_sens.core.columns import Bins
from bayes_sens.core.display import Displayed, Summary
from bayes_sens.core.strata import Strata, Sums
from bayes_sens.study.cells import Cells
from bayes_sens.study.estimators import ESTIMANDS, ESTIMATORS, population, terms
from bayes_sens.study.models import Fit, Models, check_overlap
from bayes_sens.study.sample import Sample, binary_covariate
from bayes_sens.study.sources import Source, read_estimates, read_rows
from bayes_sens.study.standard_error import standard_error
from bayes_sens.study.summary import describe


@dataclass(frozen=True, eq=False, repr=False)
class Study(Displayed):
    """A causal estimate and what it was made from. Make one with `from_data` or `from_estimates`."""

    estimator: str
    estimand: str
    _sample: Sample
    _models: Models
    _source: Source

    def __post_init__(self) -> None:
        check_overlap(self._sample, self._fit, self.estimator, self.estimand)

    @classmethod
    def from_data(
        cls,
        data: pd.DataFrame,
        *,
        treatment: str,
        outcome: str,
        covariates: Sequence[str],
        bins: Mapping[str, Bins] | None = None,
        categorical: Sequence[str] = (),
        estimator: Literal["imputation", "ipw", "aipw"] = "imputation",
        estimand: Literal["ate", "att"] = "ate",
        treated: Any = None,
        weights: str | None = None,
        weight_type: Literal["auto", "counts", "sampling"] = "auto",
        cluster: str | None = None,
        missing: Literal["raise", "drop"] = "raise",
        outcome_model: Any = None,
        propensity_model: Any = None,
        predictions: Mapping[str, str] | None = None,
        folds: int = 5,
        random_seed: int = 1,
    ) -> "Study":
        """Estimate the effect of a binary treatment from rows of people, or of cells with counts.

        Parameters
        ----------
        treatment, outcome, covariates
            Column names. Text, booleans and whole numbers with at most ten levels are categories.
        bins
            Strata for continuous covariates: cut points, closed on the right, or a number of quantiles.
            The models still see the covariate at full resolution.
        categorical
            Covariates to read as categories whatever they hold.
        treated
            The treated level, unless the treatment is 0/1 or boolean.
        weights, weight_type
            A column of weights. "auto" reads them as counts of people where the table is plainly one of
            counts, and otherwise as sampling weights. The type affects sampling error and counts
            per arm, never the estimate.
        cluster
            A column of cluster labels, for the standard error, the bootstrap and the folds.
        missing
            "drop" leaves out incomplete rows and reports them in `dropped`.
        outcome_model, propensity_model, folds, random_seed
            scikit-learn learners, cross-fitted. The default is cell means where every covariate is a
            category and every cell holds both arms, and main-effects regressions otherwise.
        predictions
            Columns of predictions made elsewhere, as ``{"propensity": "e", "mu0": "m0", "mu1": "m1"}``
            or any part of that.
        """
        _check_method(estimator, estimand)
        parts = read_rows(
            data,
            treatment=treatment,
            outcome=outcome,
            covariates=names("covariates", covariates),
            bins=bins or {},
            categorical=names("categorical", categorical),
            treated=treated,
            weights=weights,
            weight_type=weight_type,
            cluster=cluster,
            missing=missing,
            outcome_model=outcome_model,
            propensity_model=propensity_model,
            predictions={} if predictions is None else predictions,
            folds=folds,
            random_seed=random_seed,
        )
        return cls(estimator, estimand, *parts)

    @classmethod
    def from_estimates(
        cls,
        table: pd.DataFrame,
        *,
        covariates: Sequence[str],
        bins: Mapping[str, Bins] | None = None,
        categorical: Sequence[str] = (),
        estimator: Literal["imputation", "ipw", "aipw"] = "imputation",
        estimand: Literal["ate", "att"] = "ate",
    ) -> "Study":
        """Take a study from a table with the covariates and `weight`, `propensity`, `mu0` and `mu1`.

        Means between 0 and 1 are risks of a binary outcome. For a continuous outcome add `sd0` and `sd1`,
        the residual standard deviation of each arm.
        """
        _check_method(estimator, estimand)
        parts = read_estimates(
            table, names("covariates", covariates), bins or {}, names("categorical", categorical)
        )
        return cls(estimator, estimand, *parts)

    @property
    def treatment(self) -> str:
        return self._source.treatment

    @property
    def outcome(self) -> str:
        return self._source.outcome

    @property
    def covariates(self) -> tuple[str, ...]:
        return tuple(self._sample.covariates)

    @property
    def stratifiers(self) -> tuple[str, ...]:
        """The covariates that can form strata: categories, and continuous ones with bins."""
        return tuple(name for name, c in self._sample.covariates.items() if c.codes is not None)

    @property
    def binary_outcome(self) -> bool:
        return self._sample.binary

    @cached_property
    def negative_outcome(self) -> bool:
        """Whether any outcome is below 0, which rules out confounding as a ratio."""
        return bool(self._sample.records.outcome.min() < 0)

    @property
    def dropped(self) -> dict[str, int]:
        """The missing values per column for which rows were dropped."""
        return dict(self._source.dropped)

    @cached_property
    def estimate(self) -> float:
        return float(self._total.effect[0])

    @cached_property
    def standard_error(self) -> float:
        """The sandwich standard error; NaN where the study holds only means, as a table of estimates does."""
        if self._source.means_only:
            return np.nan
        return standard_error(self._sample, self._fit, self.estimator, self.estimand)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Return a normal confidence interval. It covers sampling error, and no failed assumption."""
        reach = float(ndtri(0.5 + fraction("level", level) / 2)) * self.standard_error
        return self.estimate - reach, self.estimate + reach

    def tau(self, *, eps0: float = 1.0, eps1: float = 1.0) -> float:
        """Return the estimate under constant confounding (Lu and Ding 2023).

        eps0 and eps1 are how many times higher the mean untreated and treated outcomes are among the
        treated than among controls with the same covariates.
        """
        if finite("eps0", eps0) < 0:
            raise ValueError(f"eps0 must be 0 or more; got {eps0!r}.")
        r0, r1 = eps0, 0.0 if eps1 == np.inf else 1 / positive("eps1", eps1)
        if (r0, r1) != (1, 1):
            self._require_ratios()
        return self.estimate + float(self._total.b1[0] * (r1 - 1) - self._total.b0[0] * (r0 - 1))

    def strata(self, by: Sequence[str] = ()) -> pd.DataFrame:
        """Return each stratum's share, people per arm and effect."""
        return self._strata(self._checked(names("by", by))).table()

    def overlap(self) -> pd.DataFrame:
        """Return, per arm, the people, their propensities and their effective number once weighted."""
        sample, e, table = self._sample, self._fit.predictions.propensity, {}
        for arm, rows in (("control", ~sample.treated), ("treated", sample.treated)):
            p, weight, records = e[rows], sample.weight[rows], sample.records
            with np.errstate(divide="ignore", invalid="ignore"):
                factor = (1 if self.estimand == "ate" else p) / (p if arm == "treated" else 1 - p)
                squares = sample.total(records.weight**2 / records.count)[rows]
                effective = (weight @ factor) ** 2 / (squares @ factor**2)
            quantiles = np.quantile(p, [0, 0.05, 0.5, 0.95, 1], weights=weight, method="inverted_cdf")
            table[arm] = {
                "n": sample.count[rows].sum(),
                "effective_n": effective,
                **dict(zip(["min", "5%", "median", "95%", "max"], quantiles, strict=True)),
                "share_extreme": np.average((p < 0.05) | (p > 0.95), weights=weight),
            }
        return pd.DataFrame(table).T.rename_axis("arm")

    @cached_property
    def _fit(self) -> Fit:
        return self._models.fit(self._sample)

    def _row_sums(self) -> Sums:
        sample, fitted = self._sample, self._fit.predictions
        t, target = sample.treated, population(self.estimand, sample.treated)
        weight = sample.weight / (sample.weight @ target)
        share = weight * target
        a1, b1, a0, b0 = (
            weight * term for term in terms(self.estimator, self.estimand, t, sample.outcome, fitted)
        )
        e, mu0, mu1 = (share * prediction for prediction in fitted)
        return Sums(
            share, a1, b1, a0, b0, share * t, share * ~t, mu0, mu1, e, sample.count * t, sample.count * ~t
        )

    @cached_property
    def _cells(self) -> Cells:
        return Cells(self._sample.covariates, self._row_sums())

    @cached_property
    def _cells_by_observation(self) -> Cells:
        observed = {self.treatment: self._sample.treated, self.outcome: self._sample.outcome}
        extra = {name: binary_covariate(name, values) for name, values in observed.items()}
        return Cells({**self._sample.covariates, **extra}, self._row_sums())

    @cached_property
    def _total(self) -> Sums:
        return self._cells.by(()).sums

    @property
    def _arm_means(self) -> np.ndarray:
        return np.r_[self._total.a0 + self._total.b0, self._total.a1 + self._total.b1]

    def _checked(self, by: Sequence[str]) -> Sequence[str]:
        for name in by:
            if name not in self._sample.covariates:
                raise ValueError(
                    f"No covariate named {name!r}. The study has: {listing(self.covariates, 60)}."
                )
            if self._sample.covariates[name].codes is None:
                raise ValueError(
                    f"{name!r} is continuous, so it has no strata. Give the study bins for it, "
                    f"as in bins={{{name!r}: 3}}, or list it in categorical=."
                )
        return by

    def _margin(self, by: Sequence[str]) -> Strata:
        """Sum by covariates and, where they are named, by the treatment and the outcome."""
        observed = any(name not in self._sample.covariates for name in by)
        return (self._cells_by_observation if observed else self._cells).by(by)

    def _strata(self, by: Sequence[str], where: Mapping[str, Any] | None = None, pool: int = 0) -> Strata:
        """Return the strata of `by` inside `where` that hold some of the estimand's population."""
        strata = self._margin(list(dict.fromkeys([*by, *(where or ())])))
        if where:
            inside = strata.matches(where)
            if not strata.sums.share[inside].any():
                raise ValueError(f"Nobody in the study's population matches where={dict(where)!r}. Widen it.")
            strata = strata.select(inside).by(by)
        if self.treatment in by:
            strata = replace(strata, split_by_arm=True)
        if pool and np.isnan(self._total.n_treated[0]):
            raise ValueError("Pooling needs counts of people. Give the table's weights as whole numbers.")
        strata = strata.pool(pool) if pool else strata
        if self.estimator == "ipw" and (lone := strata.smaller_arm == 0).any():
            raise ValueError(
                f"IPW has no effect to give in a stratum with one arm: {listing(strata.index[lone])}. "
                'Give the space pool=10, use coarser strata, or use estimator="aipw".'
            )
        return strata.populated()

    @cached_property
    def _tolerance(self) -> float:
        """A margin smaller than this is rounding error."""
        total = self._total
        return 1e-12 * float(np.abs([total.a1, total.b1, total.a0, total.b0]).sum())

    @cached_property
    def _residual_sd(self) -> np.ndarray:
        if self._source.means_only and not self.binary_outcome:
            if self._source.outcome_sd is None:
                raise ValueError(
                    "This needs the outcome's spread. Give a row per person, or from_estimates with sd0 and sd1."
                )
            return np.array(self._source.outcome_sd)
        sample, fitted = self._sample, self._fit.predictions
        residual = (
            sample.records.outcome - np.where(sample.treated, fitted.mu1, fitted.mu0)[sample.records.row]
        )
        squares = sample.total(sample.records.weight * residual**2)
        return np.sqrt(np.bincount(sample.treated, squares) / np.bincount(sample.treated, sample.weight))

    def _require_ratios(self) -> None:
        if self.negative_outcome:
            raise ValueError(
                f"{self.outcome!r} can be negative, so confounding cannot be a ratio of its means. "
                "Use Confounding(additive=True), which measures it in standard deviations."
            )

    def _replicate(self, rng: np.random.Generator) -> "Study":
        return replace(self, _sample=self._sample.reweighted(rng))

    def _summary(self) -> Summary:
        return describe(self)


def _check_method(estimator: str, estimand: str) -> None:
    choice("estimator", estimator, ESTIMATORS)
    choice("estimand", estimand, ESTIMANDS)
