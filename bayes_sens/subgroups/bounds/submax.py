"""One test of no effect that looks at the whole sample and at both sides of each covariate."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import optimize, special

from bayes_sens.core.checks import choice, fraction, names
from bayes_sens.core.columns import Covariate
from bayes_sens.core.display import Displayed, Summary, format_probability
from bayes_sens.core.options import option
from bayes_sens.subgroups.bounds.deviate import Statistic
from bayes_sens.subgroups.bounds.pvalues import Bound, bound_of
from bayes_sens.subgroups.bounds.residuals import blind_fit
from bayes_sens.subgroups.bounds.sample import read_sample, spelling
from bayes_sens.subgroups.options import SIDES, check_gamma

DRAWS = 50_000
MAX_COMPARISONS = 200


@dataclass(frozen=True, repr=False, eq=False)
class Submax(Displayed):
    """The result of `submax`.

    Attributes
    ----------
    deviates, sets
        For each comparison, its standardised statistic under the bias, and its number of sets.
    critical
        What the largest deviate must exceed to reject at `alpha`.
    p_value, log_p_value
        The largest p-value that a hidden bias of `gamma` allows, corrected for all the comparisons.
    notes
        What was left out.
    gamma, alpha, alternative
        The settings.
    """

    deviates: pd.Series
    sets: pd.Series
    critical: float
    p_value: float
    log_p_value: float
    notes: tuple[str, ...]
    gamma: float
    alpha: float
    alternative: str

    def _summary(self) -> Summary:
        sentences = [
            *self.notes,
            f"If hidden bias is at most Gamma = {self.gamma:g}, the p-value for no effect in anyone (alternative: "
            f"{self.alternative}) is at most {format_probability(self.log_p_value)}.",
            f"A deviate above {self.critical:.2f} shows an effect at the {100 * self.alpha:g}% level.",
        ]
        table = pd.concat([self.sets, self.deviates], axis=1).sort_values("deviate", ascending=False)
        return Summary(f"Submax test ({len(table):,} comparisons)", sentences, table)


def submax(
    data: pd.DataFrame,
    *,
    treatment: str,
    outcome: str,
    matched_set: str,
    covariates: str | Sequence[str],
    gamma: float = 1.0,
    alpha: float = 0.05,
    alternative: str = "greater",
    trim: float = np.inf,
    inner: float = 0.0,
    treated: Hashable | None = None,
    event: Hashable | None = None,
    categorical: str | Sequence[str] = (),
    missing: str = "raise",
    unit_id: str | None = None,
) -> Submax:
    """Test for an effect in all the sets and at each level of each covariate, and keep the largest deviate.

    An effect that is larger in some subgroup bears more hidden bias there than in the whole sample. The
    comparisons overlap, so the price of making them all is well below Bonferroni's.

    Parameters
    ----------
    covariates
        A continuous one is cut at its median. A comparison takes the sets whose units all belong to it.
    alpha
        The level of `critical`.
    trim, inner
        As in `rosenbaum_test`, but by default differences stay as they are: trimming them all on one scale
        would flatten the subgroup with the largest effect.

    The other parameters are those of `rosenbaum_test`.

    Examples
    --------
    >>> men = bs.datasets.card().assign(college=lambda men: men["educ"] > 12)
    >>> sets = bs.subgroups.match(men, treatment="college", covariates=["age", "south66"], exact="black").data
    >>> test = bs.subgroups.submax(sets, treatment="college", outcome="lwage", matched_set="set", covariates="black")
    >>> test.deviates.index.tolist()
    ['all', 'black = 0', 'black = 1']

    References
    ----------
    Lee, Small and Rosenbaum (2018), "A powerful approach to the study of moderate effect modification in
    observational studies", Biometrics 74, 1389-1399.
    """
    gamma, alpha, statistic = check_gamma(gamma), fraction("alpha", alpha), Statistic("m", trim, inner)
    choice("alternative", alternative, SIDES)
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
    parts = [("all", np.ones(len(values), dtype=bool))]
    parts += [part for c in sample.covariates for part in _sides(c, sample.rows[c.name])]
    if len(parts) > MAX_COMPARISONS:
        raise ValueError(
            f"That makes {len(parts):,} comparisons and the limit is {MAX_COMPARISONS}. Merge some levels, or give "
            f"fewer {option('covariates')}."
        )
    members = pd.DataFrame({name: np.bincount(sets.of_row, ~rows) == 0 for name, rows in parts})
    fit = blind_fit(sets, values, sample.covariates, trim)
    bound = bound_of(sets, values, fit.residuals(values) if fit else None, statistic, alternative)
    by_set = replace(bound.scores, groups=[block.sets for block in sets.blocks], n_groups=len(sets))
    variances = [by_set.turned(side).moments(gamma)[1] for side in SIDES[alternative]]
    informed = (variances[0] @ members.to_numpy() > 0) | (members.columns == "all")
    notes = sample.notes
    if not informed.all():
        empty = ", ".join(members.columns[~informed])
        notes += (f"Left out, as no set whose outcomes differ lies wholly inside: {empty}.",)
    members = members.loc[:, informed].rename_axis(columns="comparison")

    deviates = members.apply(lambda inside: _deviate(bound, by_set.groups, inside.to_numpy(), gamma))
    tails = [_log_tail_of_maximum(members.to_numpy(dtype=float), variance) for variance in variances]

    def log_p(largest: float) -> float:
        return min(float(special.logsumexp([tail(largest) for tail in tails])), 0.0)

    critical = optimize.brentq(lambda largest: log_p(largest) - np.log(alpha), -9, 40, xtol=1e-4)
    log_p_value = log_p(deviates.max()) if variances[0].any() else 0.0
    results = (deviates.rename("deviate"), members.sum().rename("sets"), critical, float(np.exp(log_p_value)))
    return Submax(*results, log_p_value, notes, gamma, alpha, alternative)


def _sides(covariate: Covariate, column: pd.Series) -> Iterator[tuple[str, np.ndarray]]:
    if covariate.values is None:
        for code, level in enumerate(covariate.levels):
            yield f"{covariate.name} = {level}", np.asarray(covariate.codes) == code
    else:
        cut = np.quantile(covariate.values, 0.5, method="lower")
        yield f"{covariate.name} <= {spelling(column)(cut)}", covariate.values <= cut
        yield f"{covariate.name} > {spelling(column)(cut)}", covariate.values > cut


def _deviate(whole: Bound, block_sets: list[np.ndarray], inside: np.ndarray, gamma: float) -> float:
    """Of the sets `inside`. An exact p-value is given as the deviate that has it."""
    scores = replace(
        whole.scores, blocks=[q * inside[s] for q, s in zip(whole.scores.blocks, block_sets, strict=True)]
    )
    part = replace(whole, scores=scores)
    deviate = part.leading.deviates(gamma).item()
    if part.exact.all() and deviate > 0:
        log_tail = replace(part, scores=part.leading, alternative="greater").log_p_values(gamma).item()
        return min(deviate, -special.ndtri_exp(log_tail))
    return deviate


def _log_tail_of_maximum(members: np.ndarray, variance: np.ndarray) -> Callable[[float], float]:
    """log P(some deviate > c), to about 0.2% however small.

    It is the sum of the single tails, times the mean of 1 / (deviates above c) when one of them is made to be
    above c (Owen, Maximov and Chertkov 2019). The draws are fixed, so the answer is too.
    """
    covariance = members.T @ (members * (variance if variance.any() else 1 + variance)[:, None])
    correlation = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    rng, n = np.random.default_rng(0), len(correlation)
    free = rng.multivariate_normal(np.zeros(n), correlation, DRAWS, method="eigh", check_valid="ignore")
    forced, depth = np.arange(DRAWS) % n, rng.exponential(size=DRAWS)
    slopes = correlation[forced]
    free -= slopes * free[np.arange(DRAWS), forced, None]

    def log_tail(c: float) -> float:
        single = special.log_ndtr(-c)
        above = (free - slopes * special.ndtri_exp(single - depth)[:, None] > c).sum(axis=1)
        return single + np.log(n * np.mean(1 / np.maximum(above, 1)))

    return log_tail
