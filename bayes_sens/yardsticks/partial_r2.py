"""Bounds from a hidden confounder's partial R-squared (Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis).

A weighted sum c . means of the arms' means is biased by at most k S, where k is the confounder's strength and
S^2 = sigma2 (c^2 . nu2): the residual variance, times the mean square of each arm's inverse probability weights.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from bayes_sens.core.checks import finite, fraction, names
from bayes_sens.core.display import Summary, format_number
from bayes_sens.core.options import option
from bayes_sens.study import Study
from bayes_sens.study.omission import factors_of, group_of
from bayes_sens.study.overlap import ARMS, one_arm_levels
from bayes_sens.yardsticks.bounds import ConfoundingBounds, TippingStrength
from bayes_sens.yardsticks.influence import LEAST_CHANCE, Influence

SEPARATED = 1e-3  # a penalised fit puts the chance of an arm below this in a level that lacks the arm
CREDIBLE = 0.5  # of the least that nu2 can be, below which its debiased estimate is not believed


class OmittedVariable(Influence):
    @cached_property
    def sigma2(self) -> float:
        if self.rows.source.means_only:
            return float(np.bincount(self.treated, self.share) @ self.rows.residual_sd**2)
        return float(self.share @ self.rows.residuals**2)

    @cached_property
    def _weights(self) -> list[np.ndarray]:
        """The parts of each arm's nu2."""
        e, of_treated = self.propensity, self.rows.method.of_treated
        squares = [sum(self.stands_for(arm)) ** 2 / self.share for arm in (0, 1)]
        twice = 2 * self.population * self.weight / self.share * (e if of_treated else 1)
        parts = [twice / (self._chance(arm) * self.predicted(f"seen{arm}")) - squares[arm] for arm in (0, 1)]
        found, least = np.array([part.sum() for part in parts]), 1 / np.bincount(self.treated, self.share)
        if found.min() > 0 and found.sum() > CREDIBLE * least.sum():
            return parts
        self.notes.append(
            "A few people have far larger weights than the propensity model expects, so the weights' own mean square "
            f"stands in for its debiased estimate. Check that model, or use {option('trim', 0.05)}."
        )
        return squares

    def _chance(self, arm: int) -> np.ndarray:
        """Where an arm has nobody, its fitted chance is an accident of the fit, so the rule of succession gives it."""
        chance, people = self.propensity if arm else 1 - self.propensity, self.records.count.sum()
        if chance.min() >= SEPARATED or (arm and self.rows.method.of_treated):
            return chance
        alone = chance < (min(SEPARATED, 1 / people) if people > 0 else 2 * LEAST_CHANCE)
        for _, level in one_arm_levels(self.rows, arm):
            alone |= level[self.row] & (chance < SEPARATED)
        alone &= self.treated != arm
        if share := self.population[alone].sum():
            self.notes.append(
                f"{100 * share:.2g}% of the population is like nobody in the {ARMS[arm]} arm, so its part in this "
                "rests on the model."
            )
        return np.fmax(chance, alone / (self.records.count[alone].sum() + 2))  # a table may count nobody

    @cached_property
    def nu2(self) -> np.ndarray:
        return np.array([part.sum() for part in self._weights])

    def scale(self, weights: np.ndarray) -> float:
        return math.sqrt(self.sigma2 * (weights**2 @ self.nu2))

    def bound(self, strength: Any, side: int) -> Any:
        """Return the least effect at each strength, or the greatest if `side` is 1."""
        (mean0, mean1), (reach0, reach1) = (
            self.study.means,
            np.multiply.outer(self.nu2, strength**2 * self.sigma2),
        )
        if self.study.scale != "ratio":
            return mean1 - mean0 + side * np.sqrt(reach0 + reach1)
        # The roots in r of (mean1 - r mean0)^2 = reach1 + r^2 reach0.
        far = mean0 * mean1 + np.sqrt((reach0 * mean1**2 + reach1 * mean0**2 - reach0 * reach1).clip(0))
        with np.errstate(divide="ignore"):
            return far / (mean0**2 - reach0).clip(0) if side > 0 else (mean1**2 - reach1).clip(0) / far

    def confidence_bound(self, strength: float, side: int, level: float) -> float:
        if not self.known:
            return math.nan
        contrast, bound = self.study.contrast, float(self.bound(strength, side))
        if not contrast.allows(bound) or math.isinf(bound):
            return bound
        weights = contrast.weights(bound)
        reach = side * strength / (2 * self.scale(weights) or np.inf)
        slopes = np.r_[weights, reach * (weights**2 @ self.nu2), reach * self.sigma2 * weights**2]
        if self.study.scale == "ratio":  # of the bound's log, by implicit differentiation
            slopes /= bound * (self.study.means[0] - 2 * reach * self.sigma2 * bound * self.nu2[0])
        error = math.sqrt(max(slopes @ self._covariance @ slopes, 0))
        return float(contrast.unlink(contrast.link(bound) + side * self.quantile(level) * error))

    def limit(self, strength: float, delta: float, level: float) -> float:
        """Return the strength at which the confidence bound reaches delta, given that at which the bound does."""
        side = self.side(delta)

        def margin(at: float) -> float:
            return float(np.arctan(side * (delta - self.confidence_bound(at, side, level))))

        if not self.known:
            return math.nan
        if margin(0.0) <= 0:
            return 0.0
        return strength if math.isinf(strength) or margin(strength) >= 0 else brentq(margin, 0, strength)

    @cached_property
    def _covariance(self) -> np.ndarray:
        """Of the arms' means, sigma2 and the arms' nu2."""
        found = self.covariance(
            [
                *(self.of(self.aipw(arm)) for arm in (0, 1)),
                self.of(self.share * self.rows.residuals**2, 0),
                *(self.of(part, 2) for part in self._weights),
            ]
        )
        if self.as_published:
            return found
        # Take the means to the study's own covariance, and keep their correlations with the rest.
        onto, own = np.eye(5), self.study.require_uncertainty().covariance
        onto[:2, :2] = _root(own) @ np.linalg.pinv(_root(found[:2, :2]))
        found = onto @ found @ onto.T
        found[:2, :2] = own
        return found


def _root(covariance: np.ndarray) -> np.ndarray:
    values, axes = np.linalg.eigh(covariance)
    return axes * np.sqrt(values.clip(0)) @ axes.T


def strength_of(cf_y: Any, cf_d: Any, rho: float) -> Any:
    return abs(rho) * np.sqrt(cf_y * cf_d / (1 - cf_d))


def _equal_shares(strength: float, rho: float) -> float:
    """Return the cf_y = cf_d that has this strength."""
    return 2 / (1 + math.hypot(1, 2 * rho / strength)) if strength else 0.0


def checked_rho(rho: float) -> float:
    if not 0 < abs(finite("rho", rho)) <= 1:
        raise ValueError(f"rho is a correlation, from -1 to 1 and not 0; got {rho!r}. The worst case is 1.")
    return float(rho)


def _one_sided(level: float) -> float:
    if fraction("level", level) < 0.5:
        raise ValueError(f"level is that of a one-sided bound, so it must be 0.5 or more; got {level!r}.")
    return float(level)


@dataclass(frozen=True, eq=False, repr=False)
class RobustnessValue(TippingStrength):
    """The robustness value of the estimate and, as `limit`, of its one-sided confidence bound."""

    rho: float

    def _summary(self) -> Summary:
        sentences = [
            f"To take the estimate to {self.delta:g}, a hidden confounder would need to explain "
            f"{format_number(100 * self.estimate)}% of the outcome's residual variance, and as much of the variance of "
            f"the true inverse probability weights{'' if abs(self.rho) == 1 else f', at rho = {self.rho:g}'}."
        ]
        if not math.isnan(self.limit):
            sentences.append(
                f"For the one-sided {100 * self.level:g}% bound to reach it, {format_number(100 * self.limit)}%."
            )
        return Summary(f"Robustness value {format_number(self.estimate)}", [*sentences, *self.notes])


def robustness_value(
    study: Study, delta: float | None = None, rho: float = 1.0, *, level: float = 0.95
) -> RobustnessValue:
    """Return the least cf_y = cf_d at which a hidden confounder could take the estimate to `delta`.

    `r2_bounds` explains both. `limit` is the same for the one-sided confidence bound, and 0 if that is past `delta`.

    Examples
    --------
    >>> result = bs.robustness_value(study)
    >>> 0.05 < result.limit < result.estimate < 0.2
    True
    """
    omitted, rho, level = OmittedVariable(study), checked_rho(rho), _one_sided(level)
    delta = study.contrast.threshold(delta)
    distance = abs(float(study.contrast.excess(study.means[0], study.means[1], delta)))
    scale = omitted.scale(study.contrast.weights(delta))
    strength = 0.0 if distance <= study.tolerance else distance / scale if scale else math.inf
    limit = partial(_limit, omitted, strength, delta, level, rho)
    return RobustnessValue(_equal_shares(strength, rho), delta, level, tuple(omitted.notes), limit, rho)


def _limit(omitted: OmittedVariable, strength: float, delta: float, level: float, rho: float) -> float:
    return _equal_shares(omitted.limit(strength, delta, level), rho)


def r2_bounds(
    study: Study, cf_y: float = 0.03, cf_d: float = 0.03, rho: float = 1.0, *, level: float = 0.95
) -> ConfoundingBounds:
    """Bound the effect under a hidden confounder of a given partial R-squared, around the study's own estimate.

    Parameters
    ----------
    cf_y
        The share of the outcome's residual variance that it explains.
    cf_d
        The share of the variance of the true inverse probability weights that is due to it.
    rho
        The correlation of the errors that it causes in the outcome model and in the weights; 1 at worst.
    level
        Of `low` and `high`, each of which is one-sided.

    Examples
    --------
    >>> bounds = bs.r2_bounds(study, cf_y=0.03, cf_d=0.03)
    >>> bounds.low < bounds.lower < study.estimate < bounds.upper < bounds.high
    True
    """
    if not 0 <= finite("cf_y", cf_y) <= 1 or not 0 <= finite("cf_d", cf_d) < 1:
        raise ValueError(
            f"cf_y must be a share from 0 to 1, and cf_d from 0 to below 1; got {cf_y!r} and {cf_d!r}. "
            "Write 3% as 0.03."
        )
    omitted, level = OmittedVariable(study), _one_sided(level)
    strength = strength_of(cf_y, cf_d, 0.0 if rho == 0 else checked_rho(rho))
    lower, upper = (float(omitted.bound(strength, side)) for side in (-1, 1))
    low, high = (omitted.confidence_bound(strength, side, level) for side in (-1, 1))
    confounding = f"cf_y = {cf_y:g}, cf_d = {cf_d:g} and rho = {rho:g}"
    return ConfoundingBounds(
        lower, upper, low, high, confounding, f"each a one-sided {100 * level:g}% bound", tuple(omitted.notes)
    )


def r2_benchmarks(study: Study, *, covariates: Sequence[str | Sequence[str]] | None = None) -> pd.DataFrame:
    """Refit without each covariate, and return the `cf_y`, `cf_d` and `rho` of a hidden confounder as strong.

    `bias` is how far the omission moves the difference of the arms' means. `lower` and `upper` are `r2_bounds` at
    that cf_y and cf_d, with rho at 1. A list among `covariates` is left out together, as are the dummy columns of one
    factor. Predictions made elsewhere cannot be refitted, so the default models stand in for them. A study
    of a matched sample is refused.

    Examples
    --------
    >>> bs.r2_benchmarks(study, covariates=["age", ["sex", "wt71"]])["cf_y"].idxmax()
    'age'
    """
    from bayes_sens.subgroups.matching.study import MatchedStudy  # slow to load, and seldom needed

    if isinstance(study, MatchedStudy):
        raise ValueError(
            "Matching has balanced the covariates, so here any of them would look harmless. Use covariate_benchmarks, "
            "which goes back to the table before matching, or give r2_benchmarks and r2_bounds a Study of that table. "
            "r2_contour draws without them under benchmarks=0."
        )
    own = OmittedVariable(study)
    groups = factors_of(study) if covariates is None else {}
    for group in [covariates] if isinstance(covariates, str) else covariates or ():
        name, columns = group_of(study, names("covariates", group))
        groups[name] = columns
    full = OmittedVariable(study, study.rows.without(())) if study.rows.fitted.supplied.given else own
    if study.rows.source.means_only and not study.binary_outcome:
        raise ValueError(
            "A table of means does not show how much of the outcome's variance a covariate explains. "
            "Give a row per person."
        )
    table = {}
    for name, columns in groups.items():
        short = OmittedVariable(study, study.rows.without(columns))
        gain_y, gain_d = short.sigma2 - full.sigma2, (full.nu2 - short.nu2).sum()
        bias = np.diff((short.rows.totals - full.rows.totals).sum(axis=1))[0]
        rho = np.clip(bias / math.sqrt(gain_y * gain_d), -1, 1) if min(gain_y, gain_d) > 0 else np.sign(bias)
        cf_y, cf_d = np.clip([gain_y / (full.sigma2 or 1e-300), gain_d / short.nu2.sum()], 0, 1)
        ends = study.contrast.unlink(np.array([-np.inf, np.inf]))
        if cf_d < 1:
            ends = [own.bound(strength_of(cf_y, cf_d, 1), side) for side in (-1, 1)]
        table[name] = [cf_y, cf_d, rho, bias, *ends]
    labels = ["cf_y", "cf_d", "rho", "bias", "lower", "upper"]
    return pd.DataFrame(table.values(), pd.Index(list(table), name="covariate"), labels, dtype=float)
