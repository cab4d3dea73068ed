"""Rosenbaum's sensitivity analysis for one test over all the matched sets."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import optimize, special

from bayes_sens.core.checks import choice, finite, fraction, names
from bayes_sens.core.display import Displayed, Summary, format_number, format_probability
from bayes_sens.subgroups.bounds.deviate import Statistic
from bayes_sens.subgroups.bounds.pvalues import FEW_SETS, Bound, bound_of
from bayes_sens.subgroups.bounds.residuals import BlindFit, blind_fit
from bayes_sens.subgroups.bounds.sample import read_sample
from bayes_sens.subgroups.bounds.sets import MatchedSets, is_binary
from bayes_sens.subgroups.options import SIDES, check_gamma


@dataclass(frozen=True, repr=False, eq=False)
class RosenbaumTest(Displayed):
    """The result of `rosenbaum_test`.

    Attributes
    ----------
    p_value, log_p_value
        The largest p-value that a hidden bias of `gamma` allows, and its logarithm.
    deviate
        The standardised statistic under that bias. Large values favour the alternative.
    exact
        Whether the p-value is exact, as for a binary outcome, or from the normal law of the deviate.
    adjusted
        Whether the test is of what a fit on `covariates` leaves of the outcome.
    notes
        What was dropped for missing values.
    gamma, null_effect, alternative, statistic, trim, inner, n_sets
        What was tested, and how.
    """

    p_value: float
    log_p_value: float
    deviate: float
    exact: bool
    adjusted: bool
    notes: tuple[str, ...]
    gamma: float
    null_effect: float
    alternative: str
    statistic: str
    trim: float
    inner: float
    n_sets: int
    _sets: MatchedSets = field(repr=False)
    _outcome: np.ndarray = field(repr=False)
    _bound: Bound = field(repr=False)
    _fit: BlindFit | None = field(repr=False)

    @property
    def mean_difference(self) -> float:
        """The treated units' mean outcome less that of their controls: for a binary outcome, the risk difference."""
        return float(np.average(self._sets.differences(self._outcome), weights=self._sets.n_treated))

    @cached_property
    def estimate(self) -> tuple[float, float]:
        """The lowest and highest estimates of a constant effect under a bias of `gamma`.

        Both are NaN for a binary outcome, which cannot have a constant effect.
        """
        # A rank statistic can be 0 over a whole interval; its middle is the Hodges-Lehmann estimate.
        margins = (1e-9, -1e-9) if self.statistic == "wilcoxon" else (0.0,)
        low, high = (float(np.mean([self._limit(side, margin) for margin in margins])) for side in (1, -1))
        return low, high

    def confidence_interval(self, *, level: float = 0.95, two_sided: bool = True) -> tuple[float, float]:
        """The constant effects that are not rejected under a bias of `gamma`.

        An end is infinite where the sets are too few to reject any effect on that side, and both are NaN
        for a binary outcome. With `two_sided=False` the interval is open in the direction of `alternative`.
        """
        fraction("level", level)
        sides = (1, -1) if two_sided else SIDES[self.alternative]
        critical = -special.ndtri((1 - level) / len(sides))
        low, high = (self._limit(side, critical) if side in sides else -side * np.inf for side in (1, -1))
        return low, high

    def sensitivity_value(self, *, alpha: float = 0.05) -> float:
        """The Gamma at which the p-value reaches `alpha`; 1 if it is above `alpha` with no bias at all."""
        return self._bound.sensitivity_values(fraction("alpha", alpha)).item()

    @property
    def _statistic(self) -> Statistic:
        return Statistic(self.statistic, self.trim, self.inner)

    @cached_property
    def _binary(self) -> bool:
        return is_binary(self._outcome)

    def _limit(self, side: int, critical: float) -> float:
        """The constant effect at which the deviate is `critical`: the lower such for side 1, else the upper."""
        if self._binary:
            return np.nan
        differences = side * self._sets.differences(self._outcome)
        centre = np.median(differences)
        spread = np.median(np.abs(differences - centre)) or np.ptp(self._outcome)

        @cache
        def lead(steps: float) -> float:
            untreated = self._sets.without_effect(self._outcome, side * (centre + steps * spread))
            residuals = self._fit.rescaled(self._sets, untreated).residuals(untreated) if self._fit else None
            scores = bound_of(self._sets, untreated, residuals, self._statistic, self.alternative).scores
            return scores.turned(side).deviates(self.gamma).item() - critical

        outwards = 1.0 if lead(0.0) > 0 else -1.0
        near = 0.0
        for far in outwards * 8.0 ** np.arange(12):
            if (lead(far) > 0) != (lead(0.0) > 0):
                return float(
                    side * (centre + spread * optimize.brentq(lead, near, far, xtol=1e-10, maxiter=500))
                )
            near = far
        return side * outwards * np.inf

    def _summary(self) -> Summary:
        gamma, lost_at = f"{self.gamma:g}", self.sensitivity_value()
        null = f"a constant effect of {self.null_effect:g}" if self.null_effect else "no effect"
        sentences = [
            *self.notes,
            f"If hidden bias is at most Gamma = {gamma}, the p-value for {null} (alternative: "
            f"{self.alternative}) is at most {format_probability(self.log_p_value)}.",
            f"The finding is lost, at the 5% level, once Gamma reaches {format_number(lost_at)}."
            if lost_at > 1
            else "There is no finding at the 5% level, even with no hidden bias.",
        ]
        if self._binary:
            sentences.append(
                f"The risk difference is {format_number(self.mean_difference)} if there is no hidden bias. A binary "
                "outcome has no constant effect, so there is no interval under bias."
            )
        else:
            low, high, below, above = map(format_number, (*self.estimate, *self.confidence_interval()))
            estimate = low if low == high else f"between {low} and {high}"
            sentences.append(
                f"A constant effect is estimated as {estimate}; 95% interval {below} to {above}."
            )
        if self.adjusted:
            sentences.append(
                "The test is of what a fit on the covariates, blind to treatment, leaves of the outcome."
            )
        if self.n_sets < FEW_SETS and not self.exact:
            sentences.append("With so few sets the normal approximation can make the p-value too small.")
        name = "M-statistic" if self.statistic == "m" else "signed ranks"
        if self.exact:
            name = "exact McNemar" if len(self._sets.blocks[-1].rows) == 2 else "exact Mantel-Haenszel"
        return Summary(f"Rosenbaum test ({name}, {self.n_sets:,} matched sets)", sentences)


def rosenbaum_test(
    data: pd.DataFrame,
    *,
    treatment: str,
    outcome: str,
    matched_set: str,
    covariates: str | Sequence[str] = (),
    gamma: float = 1.0,
    statistic: str = "m",
    trim: float = 3.0,
    inner: float = 0.0,
    alternative: str = "greater",
    null_effect: float = 0.0,
    treated: Hashable | None = None,
    event: Hashable | None = None,
    categorical: str | Sequence[str] = (),
    missing: str = "raise",
    unit_id: str | None = None,
) -> RosenbaumTest:
    """Test for an effect in matched sets, allowing for a hidden bias of up to `gamma`.

    Unit j of a set of n has the score sum_k psi(y_j - y_k) / n. The treated units' total is compared with
    a normal law whose mean and variance are those of the least favourable bias. A binary outcome gets the
    exact bound instead: McNemar's for pairs, and Mantel and Haenszel's for larger sets.

    Parameters
    ----------
    data
        A row per unit. A set is one treated unit with its controls, or one control with its treated units.
    treatment, outcome, matched_set
        Column names.
    covariates
        Columns on which to fit the outcome, blind to treatment. The test is then of the residuals, which removes
        noise and the bias that inexact matching leaves.
    gamma
        The most by which the odds of treatment of two units in a set may differ.
    statistic
        "m": psi rises linearly from `inner` to `trim` times the median absolute difference within sets
        (the median non-zero one, if that is 0), and is flat outside. `trim=np.inf` leaves differences as
        they are. "wilcoxon": psi is the signed rank among all differences within sets, which for pairs is
        Wilcoxon's statistic.
    alternative
        "greater", "less" or "two-sided", which doubles the smaller p-value.
    null_effect
        The constant effect under the null hypothesis.
    treated
        The treated level, unless `treatment` is 0/1 or boolean.
    event
        The level of a two-valued outcome that counts as 1, unless it is 0/1 or boolean.
    categorical
        Covariates whose numbers are only labels.
    missing
        "raise", or "drop" to leave out incomplete rows and the sets that they leave with one arm.
    unit_id
        A column that identifies units, to check that none is used twice.

    Examples
    --------
    >>> pairs = pd.DataFrame({"pair": [1, 1, 2, 2, 3, 3], "t": [1, 0] * 3, "y": [1, 0] * 3})
    >>> round(bs.subgroups.rosenbaum_test(pairs, treatment="t", outcome="y", matched_set="pair").p_value, 3)
    0.125

    References
    ----------
    Rosenbaum (2007), "Sensitivity analysis for m-estimates, tests, and confidence intervals in matched
    observational studies", Biometrics 63, 456-464.
    """
    gamma, null_effect = check_gamma(gamma), finite("null_effect", null_effect)
    choice("alternative", alternative, SIDES)
    scoring = Statistic(statistic, trim, inner)
    sample = read_sample(
        data,
        treatment=treatment,
        outcomes=[outcome],
        matched_set=matched_set,
        covariates=names("covariates", covariates),
        categorical=names("categorical", categorical),
        treated=treated,
        event=event,
        missing=missing,
        unit_id=unit_id,
    )
    sets, (values,) = sample.sets, sample.outcomes
    untreated = sets.under_null(values, null_effect) if null_effect else values
    fit = blind_fit(sets, untreated, sample.covariates, trim)
    bound = bound_of(sets, untreated, fit.residuals(untreated) if fit else None, scoring, alternative)
    log_p = bound.log_p_values(gamma).item()
    return RosenbaumTest(
        p_value=float(np.exp(log_p)),
        log_p_value=log_p,
        deviate=bound.leading.deviates(gamma).item(),
        exact=bound.exact.item(),
        adjusted=bound.adjusted.item(),
        notes=sample.notes,
        gamma=gamma,
        null_effect=null_effect,
        alternative=alternative,
        statistic=statistic,
        trim=trim,
        inner=inner,
        n_sets=len(sets),
        _sets=sets,
        _outcome=values,
        _bound=bound,
        _fit=fit,
    )


def amplify(gamma: float, *, treatment_odds: ArrayLike | None = None) -> pd.DataFrame:
    """Restate Gamma as a hidden covariate's two effects: on treatment and on the outcome.

    A covariate that multiplies the odds of treatment by Lambda, and the odds of a positive difference in a
    pair by Delta, amounts to Gamma = (Lambda Delta + 1) / (Lambda + Delta).

    Parameters
    ----------
    gamma
        A bias above 1.
    treatment_odds
        Values of Lambda, each above `gamma`. By default, a few multiples of `gamma`.

    Returns
    -------
    DataFrame
        The columns `treatment_odds` (Lambda) and `outcome_odds` (Delta).

    Examples
    --------
    >>> bs.subgroups.amplify(1.25, treatment_odds=[2])
       treatment_odds  outcome_odds
    0             2.0           2.0

    References
    ----------
    Rosenbaum and Silber (2009), "Amplification of sensitivity analysis in matched observational studies",
    Journal of the American Statistical Association 104, 1398-1405.
    """
    gamma = check_gamma(gamma)
    given = gamma * np.array([1.25, 1.5, 2, 3, 5]) if treatment_odds is None else treatment_odds
    odds = np.asarray(given, dtype=float).ravel()
    if not (np.isfinite(odds) & (odds > gamma)).all():
        raise ValueError(f"Each of treatment_odds must be finite and above gamma = {gamma:g}; got {given!r}.")
    return pd.DataFrame({"treatment_odds": odds, "outcome_odds": (gamma * odds - 1) / (odds - gamma)})
