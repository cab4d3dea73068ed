"""The Study: a sample, its fitted models, and the estimate they give."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayes_sens.core.checks import choice, finite, fraction, names, positive
from bayes_sens.core.columns import Bins, as_frame
from bayes_sens.core.contrast import CONTRASTS, Contrast
from bayes_sens.core.display import Displayed, Summary, format_number
from bayes_sens.core.options import option
from bayes_sens.core.strata import Strata
from bayes_sens.study.cells import Cells
from bayes_sens.study.estimators import estimator_named
from bayes_sens.study.models import MODELS, Fitted
from bayes_sens.study.overlap import ARMS, check_overlap, overlap_table
from bayes_sens.study.posterior import Posterior
from bayes_sens.study.recipe import Recipe
from bayes_sens.study.rows import Rows
from bayes_sens.study.sandwich import Sandwich
from bayes_sens.study.sources import read_estimates
from bayes_sens.study.summary import describe
from bayes_sens.study.target import target_shares
from bayes_sens.study.uncertainty import Uncertainty
from bayes_sens.study.units import NoIntervalError

EstimatorName = Literal["auto", "imputation", "ipw", "hajek", "aipw"]
Estimand = Literal["ate", "att"]
Scale = Literal["difference", "ratio"]


@dataclass(frozen=True, eq=False, repr=False)
class Study(Displayed):
    """A causal estimate and what it was made from.

    Make one with `from_data`, `from_estimates` or `from_posterior`. The rest of the package reads it through
    `rows`, `cells`, `contrast`, `means`, `uncertainty` and `totals_without`.
    """

    rows: Rows
    contrast: Contrast
    _extrapolate: bool = False
    _deviations: tuple[np.ndarray, ...] = ()  # of a posterior's draws from their means
    _modelled: Callable[[], "Study"] | None = None  # the same with missing="model", if outcomes were dropped
    _totals: dict[frozenset[str], np.ndarray] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if not isinstance(self._extrapolate, bool | np.bool_):
            raise TypeError(f"extrapolate must be True or False; got {self._extrapolate!r}.")
        check_overlap(self.rows, self._extrapolate, not self._deviations and not self.rows.source.is_table)
        for name, mean in zip(ARMS, self.means, strict=True):
            if not self.contrast.allows(mean - self.tolerance):
                raise ValueError(
                    f"The {name} arm's mean {self.outcome} is {mean:.3g}, and a ratio needs both means above 0. "
                    f"Use {option('scale', 'difference')}."
                )

    @classmethod
    def from_data(
        cls,
        data: Any,
        *,
        treatment: str,
        outcome: str,
        covariates: Sequence[str],
        bins: Mapping[str, Bins] | None = None,
        categorical: Sequence[str] = (),
        terms: Literal["auto", "main"] = "auto",
        estimator: EstimatorName = "auto",
        estimand: Estimand = "ate",
        scale: Scale = "difference",
        treated: Any = None,
        event: Any = None,
        weights: str | None = None,
        weight_type: Literal["auto", "counts", "sampling"] = "auto",
        cluster: str | None = None,
        survey_strata: str | None = None,
        missing: Literal["raise", "drop", "model"] = "raise",
        trim: float | None = None,
        extrapolate: bool = False,
        outcome_model: Any = None,
        propensity_model: Any = None,
        predictions: Mapping[str, str] | None = None,
        folds: int = 5,
        random_seed: int = 1,
    ) -> "Study":
        """Estimate the effect of a binary treatment from rows of people, or of cells with counts.

        Parameters
        ----------
        data
            A pandas or Polars DataFrame.
        treatment, outcome, covariates
            Column names. Text, booleans and whole numbers with at most ten levels are categories.
        bins
            Strata for continuous covariates: cut points, closed on the right, or a number of quantiles.
            They never change a model.
        categorical
            Covariates to read as categories whatever they hold.
        terms
            "auto" adds to the main effects the interactions, curves and levels that the data demand.
        estimator
            "auto" is imputation with the default models, and AIPW once a learner or predictions are given.
        scale
            "ratio" divides the treated arm's mean by the control arm's.
        treated, event
            The treated level, and the level of a two-valued outcome that is the event, unless they are 1 or True.
        weights, weight_type
            A column of weights. Whole numbers could count people or be survey weights, so they need a type. It
            affects sampling error and the counts per arm.
        cluster, survey_strata
            Columns of the units that were sampled, and of the strata that they were sampled in.
        missing
            "drop" leaves out incomplete rows and reports them in `dropped`. "model" does so too, but keeps the rows
            that lack only the outcome, as missing at random given the arm and the covariates.
        trim, extrapolate
            Ways out where the arms do not overlap: keep the people with a propensity from `trim` to 1 - `trim`
            and refit, or accept what the models say beyond the data.
        outcome_model, propensity_model, folds, random_seed
            scikit-learn learners, cross-fitted. The default is cell means where every covariate is a
            category and every cell holds both arms, and regressions otherwise.
        predictions
            Columns of predictions made elsewhere, as ``{"propensity": "e", "mu0": "m0", "mu1": "m1"}``
            or any part of that.

        Examples
        --------
        >>> study = bs.Study.from_data(bs.datasets.nsw(), treatment="treat", outcome="re78", covariates=[])
        >>> round(study.estimate)
        1794
        """
        return cls._fitted(Recipe.among(locals()), as_frame(data), _contrast(scale), extrapolate)

    @classmethod
    def _fitted(cls, recipe: Recipe, data: pd.DataFrame, contrast: Contrast, extrapolate: bool) -> "Study":
        rows, modelled = recipe.rows(data), None
        if recipe.missing == "drop" and recipe.outcome in rows.source.dropped:
            again = replace(recipe, missing="model"), data[recipe.columns].copy()
            modelled = partial(cls._fitted, *again, contrast, extrapolate)
        return cls(rows, contrast, extrapolate, _modelled=modelled)

    @classmethod
    def from_estimates(
        cls,
        table: Any,
        *,
        covariates: Sequence[str],
        bins: Mapping[str, Bins] | None = None,
        categorical: Sequence[str] = (),
        estimator: EstimatorName = "auto",
        estimand: Estimand = "ate",
        scale: Scale = "difference",
        extrapolate: bool = False,
    ) -> "Study":
        """Take a study from a table with the covariates and `weight`, `propensity`, `mu0` and `mu1`.

        Means between 0 and 1 are risks of a binary outcome. For a continuous outcome add `sd0` and `sd1`,
        the residual standard deviation of each arm. Its sampling error is unknown. Imputation takes the means as they
        are, even where a propensity of 0 or 1 shows that they are extrapolated.

        Examples
        --------
        >>> table = pd.DataFrame({"sex": [0, 1], "weight": 0.5, "propensity": 0.4, "mu0": 0.2, "mu1": [0.3, 0.5]})
        >>> round(bs.Study.from_estimates(table, covariates=["sex"]).estimate, 3)
        0.2
        """
        method = estimator_named(estimator, estimand)
        columns = names("covariates", covariates), bins or {}, names("categorical", categorical)
        sample, models, source = read_estimates(table, *columns)
        return cls(
            Rows(Fitted(sample, models), method, source), _contrast(scale), extrapolate or not method.weighs
        )

    @classmethod
    def from_posterior(
        cls,
        data: Any,
        *,
        treatment: str,
        outcome: str,
        covariates: Sequence[str],
        mu0: Any,
        mu1: Any,
        bins: Mapping[str, Bins] | None = None,
        categorical: Sequence[str] = (),
        estimand: Estimand = "ate",
        scale: Scale = "difference",
        treated: Any = None,
        event: Any = None,
        weights: str | None = None,
        weight_type: Literal["auto", "counts", "sampling"] = "auto",
        missing: Literal["raise", "drop", "model"] = "raise",
        extrapolate: bool = False,
    ) -> "Study":
        """Take a study from your own model's posterior. Its draws stand for sampling error in every analysis.

        Parameters
        ----------
        mu0, mu1
            For each draw and each row of `data`, in its order, the mean outcome without and with treatment: an
            array of (draws, rows), or a DataArray with chain and draw. The other options are those of `from_data`.

        Examples
        --------
        >>> data = pd.DataFrame({"t": [0, 1] * 20, "y": [0, 0, 1, 1] * 10})
        >>> risk = np.linspace(0.4, 0.6, 101)[:, None] * np.ones(40)
        >>> study = bs.Study.from_posterior(data, treatment="t", outcome="y", covariates=[], mu0=risk, mu1=risk**2)
        >>> study.arms.round(1).loc["control"].tolist()
        [0.5, 0.4, 0.6]
        """
        rows, deviations = Recipe.among(locals()).posterior_rows(as_frame(data), mu0, mu1)
        return cls(rows, _contrast(scale), extrapolate, deviations)

    def transported(
        self, target: Any, *, by: Sequence[str], weights: str | None = None, pool: int = 0
    ) -> "Study":
        """Return the study of a target population, which has its own shares of the strata of `by`.

        `target` is its rows, with the study's column names and labels and optional `weights`, or a Series of
        shares or counts labelled like `study.strata(by)`. Within a stratum the target is taken to be like the study.

        Examples
        --------
        >>> study = bs.Study.from_data(bs.datasets.nsw(), treatment="treat", outcome="re78", covariates=["marr"])
        >>> study.transported({"marr=0": 1, "marr=1": 3}, by=["marr"]).strata(["marr"])["share"].round(2).tolist()
        [0.25, 0.75]
        """
        if self.rows.target is not None:
            raise ValueError(
                "This study is transported already. Transport the original, with every covariate in by=."
            )
        strata = self.cells.strata(self.cells.checked(by := names("by", by)), pool=pool)
        shares, beyond = target_shares(self.rows, strata, target, weights)
        if beyond:
            raise ValueError(f"{beyond[0]} Keep the target's rows in that range.")
        note = f"The study is reweighted to a target population's shares of {', '.join(by) or 'everyone'}."
        source = replace(self.rows.source, notes=(*self.rows.source.notes, note))
        rows = replace(self.rows, source=source, target=(self.rows.stratum_in(strata) + 1, np.r_[0, shares]))
        return replace(self, rows=rows, _modelled=None)

    @property
    def treatment(self) -> str:
        return self.rows.source.treatment

    @property
    def outcome(self) -> str:
        return self.rows.source.outcome

    @property
    def estimator(self) -> str:
        return self.rows.method.name

    @property
    def estimand(self) -> str:
        return self.rows.method.estimand

    @property
    def scale(self) -> str:
        return self.contrast.name

    @property
    def covariates(self) -> tuple[str, ...]:
        return tuple(self.rows.sample.covariates)

    @property
    def stratifiers(self) -> tuple[str, ...]:
        """The covariates that can form strata: categories, and continuous ones with bins."""
        return tuple(name for name, c in self.rows.sample.covariates.items() if c.codes is not None)

    @property
    def binary_outcome(self) -> bool:
        return self.rows.sample.binary

    @cached_property
    def negative_outcome(self) -> bool:
        """Whether any outcome is below 0, which rules out confounding as a ratio."""
        return bool(self.rows.sample.records.outcome.min() < 0)

    @property
    def dropped(self) -> dict[str, int]:
        """The missing values per column for which rows were dropped."""
        return dict(self.rows.source.dropped)

    @cached_property
    def estimate(self) -> float:
        """For a posterior it is the mean over its draws."""
        weight = self.rows.weight * self.rows.population if self._deviations else None
        moved = [part @ weight for part in self._deviations] or [0.0, 0.0]
        return float(np.mean(self.contrast(self.means[0] + moved[0], self.means[1] + moved[1])))

    @cached_property
    def standard_error(self) -> float:
        """That of the estimate or, for a ratio, of its log. NaN where the study cannot show its sampling error."""
        if self.uncertainty is None:
            return np.nan
        gradient = self.contrast.gradient(self.means, self.means)
        return float(np.sqrt(max(gradient @ self.uncertainty.covariance @ gradient, 0)))

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Return a confidence interval, or a posterior's central one. It allows for no failed assumption."""
        fraction("level", level)
        if isinstance(self._uncertainty, NoIntervalError):
            raise NoIntervalError(*self._uncertainty.args)
        if self._deviations:
            limits = self._limits(self.cells.margin(()), level)[:, 0]
        else:
            reach = self.uncertainty.quantile(0.5 + level / 2) if self.uncertainty else np.nan
            errors = np.array([-reach, reach]) * self.standard_error
            limits = self._unlinked(self.contrast.linked(*self.means) + errors)
        return float(limits[0]), float(limits[1])

    @property
    def arms(self) -> pd.DataFrame:
        """The mean outcome if nobody were treated and if everybody were, each with its 95% interval."""
        limits = np.full((2, 2), np.nan)
        if self._deviations and self.uncertainty:
            total = self.cells.margin(())
            limits = self.uncertainty.limits(lambda sums: np.hstack(sums.means), total, 0.95)
        elif self.uncertainty:
            reach = self.uncertainty.quantile(0.975) * np.sqrt(np.diag(self.uncertainty.covariance))
            limits = self.means + np.outer([-1, 1], reach)
        low, high = limits.clip(0, 1) if self.binary_outcome else limits
        return pd.DataFrame({"mean": self.means, "low": low, "high": high}, pd.Index(ARMS, name="arm"))

    @property
    def predictions(self) -> pd.DataFrame:
        """The `propensity` and both mean outcomes, `mu0` and `mu1`, of each row that was used."""
        source = self.rows.source
        return pd.DataFrame({name: self.rows.fitted[name][source.row] for name in MODELS}, source.index)

    def tau(self, *, eps0: float = 1.0, eps1: float = 1.0) -> float:
        """Return the estimate under constant confounding (Lu and Ding 2023).

        eps0 and eps1 are how many times higher the mean untreated and treated outcomes are among the
        treated than among controls with the same covariates.
        """
        if finite("eps0", eps0) < 0:
            raise ValueError(f"eps0 must be 0 or more; got {eps0!r}.")
        r = np.array([eps0, 0.0 if eps1 == np.inf else 1 / positive("eps1", eps1)])
        if (r != 1).any():
            self.require_ratios()
        return float(self.contrast(*(self.means + self.rows.totals[:, 1] * (r - 1))))

    def strata(self, by: Sequence[str] = (), *, level: float = 0.95) -> pd.DataFrame:
        """Return each stratum's share, people per arm, and effect with its interval from `low` to `high`."""
        return self.table_of(self.cells.strata(self.cells.checked(names("by", by))), fraction("level", level))

    def overlap(self) -> pd.DataFrame:
        """Return, per arm, the people, their propensities and their effective number once weighted."""
        return overlap_table(self.rows)

    @cached_property
    def cells(self) -> Cells:
        return Cells(self.rows)

    @cached_property
    def means(self) -> np.ndarray:
        """The control arm's mean outcome, and the treated arm's."""
        return self.rows.totals.sum(axis=1)

    @cached_property
    def tolerance(self) -> float:
        """A difference of means smaller than this is rounding error."""
        return 1e-12 * float(np.abs(self.rows.totals).sum())

    @property
    def uncertainty(self) -> Uncertainty | None:
        return None if isinstance(self._uncertainty, NoIntervalError) else self._uncertainty

    def table_of(self, strata: Strata, level: float = 0.95) -> pd.DataFrame:
        low, high = self._limits(strata, level)
        return strata.table(self.contrast).assign(low=low, high=high)

    def with_missing(self) -> "Study":
        """Return the study with the rows that lack only the outcome modelled, where it has dropped them."""
        return self._modelled() if self._modelled else self

    def require_uncertainty(self) -> Uncertainty:
        if self.uncertainty is None:
            self.interval()
            raise ValueError(
                "A table of means or estimates holds no people, so its sampling error is unknown. Give a row per "
                "person, or a posterior to Study.from_posterior."
            )
        return self.uncertainty

    def require_ratios(self) -> None:
        if self.negative_outcome:
            raise ValueError(
                f"{self.outcome!r} can be negative, so confounding cannot be a ratio of its means. "
                "Use Confounding(additive=True), which measures it in standard deviations."
            )

    def totals_without(self, covariates: Sequence[str]) -> np.ndarray:
        """Refit without some covariates, and return A and B by arm. The default models stand in for given ones."""
        if (key := frozenset(covariates)) not in self._totals:
            refits = key or self.rows.fitted.supplied.given
            self._totals[key] = (self.rows.without(covariates) if refits else self.rows).totals
        return self._totals[key]

    @cached_property
    def _uncertainty(self) -> Uncertainty | NoIntervalError | None:
        if self._deviations:
            return Posterior(self.rows, self._deviations)
        if self.rows.source.means_only:
            return None
        try:
            return Sandwich(self.rows)
        except NoIntervalError as error:
            return error.with_traceback(None)

    def _limits(self, strata: Strata, level: float) -> np.ndarray:
        if self.uncertainty is None:
            return np.full((2, len(strata)), np.nan)
        contrast = self.contrast
        limits = self.uncertainty.limits(
            lambda s: contrast.linked(*(m / s.share for m in s.means)), strata, level
        )
        return np.where(contrast.allows(np.minimum(*strata.sums.means)), self._unlinked(limits), np.nan)

    def _unlinked(self, limits: np.ndarray) -> np.ndarray:
        """Two risks differ by 1 at most, unless unnormalised weights have taken the estimate itself further."""
        if not self.binary_outcome or self.contrast.null:
            return self.contrast.unlink(limits)
        most = np.maximum(np.abs(limits.mean(axis=0)), 1)
        return limits.clip(-most, most)

    def _summary(self) -> Summary:
        ratio = "" if self.contrast.null == 0 else ", as a ratio"
        title = f"{self.estimand.upper()} of {self.treatment} on {self.outcome}{ratio}: {format_number(self.estimate)}"
        if self.uncertainty:
            title += " (95% interval {} to {})".format(*map(format_number, self.interval()))
        sentences = describe(self.rows)
        if isinstance(self._uncertainty, NoIntervalError):
            sentences.append(str(self._uncertainty))
        elif (
            isinstance(self.uncertainty, Sandwich)
            and self.estimator != "aipw"
            and self.rows.fitted.is_supplied
        ):
            sentences.append(
                f"With supplied models the interval is rough; {option('estimator', 'aipw')} has a valid one."
            )
        return Summary(title, sentences)


def _contrast(scale: str) -> Contrast:
    choice("scale", scale, CONTRASTS)
    return CONTRASTS[scale]
