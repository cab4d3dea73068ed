"""Whether the data can support the estimand: each arm must have people like all those whom it stands for."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayes_sens.core.checks import listing
from bayes_sens.core.options import option
from bayes_sens.core.regression import design_matrix
from bayes_sens.study.estimators import Ipw
from bayes_sens.study.rows import Rows

ARMS = ("control", "treated")
REMOTE = 1 / 20  # a chance of being in an arm, over the arm's share, below which a person is remote from it
FEW = 10  # people of the arm, who cannot stand for those remote from it
MAX_REMOTE = 0.1  # of the population
MAX_ONE_ARM = 0.05  # of the population, in levels that lack an arm; a fifth of this for a weighting estimator
CHANCE = 1e-3  # how likely an arm's absence may be under random assignment, and still count as structural


def check_overlap(rows: Rows, extrapolate: bool, refits: bool) -> None:
    """`refits` says that the models are ours, so that they can be fitted again to a trimmed sample."""
    sample, e = rows.sample, rows.fitted["propensity"]
    impossible = np.where(sample.treated, e, 1 - e) < 1e-12
    if rows.method.weighs and impossible.any():
        raise ValueError(
            f"{np.average(impossible, weights=sample.weight):.2%} of the sample has a propensity of 0 or 1 that "
            f"rules out its own arm, and {rows.method.label} cannot weight such rows. Use a smoother propensity "
            f"model, or {option('estimator', 'imputation')}."
        )
    if extrapolate or not (problems := dict(gaps(rows))):
        return
    how = option("trim", 0.05) if refits else "a model of fewer rows"
    ways = [f"{how} keeps the people who could be in either arm"]
    if not sample.seen.all():
        ways.insert(0, "Where it is outcomes that are lacking, leave that part of the population out")
    elif 0 not in problems:
        ways.insert(0, f"{option('estimand', 'att')} asks about the treated alone")
    raise ValueError(
        f"The arms do not overlap enough for the {rows.method.estimand.upper()}: {'; and '.join(problems.values())}. "
        f"Its estimate would rest on the model and not on the data. {'; '.join(ways)}; and "
        f"{option('extrapolate', True)} accepts the extrapolation."
    )


def needed_arms(rows: Rows) -> tuple[int, ...]:
    """Return the arms that must stand for other people."""
    return (0,) if rows.method.of_treated and rows.sample.seen.all() else (0, 1)


def gaps(rows: Rows) -> Iterator[tuple[int, str]]:
    """Yield each arm that the estimand needs and lacks, with where it is lacking."""
    for arm in needed_arms(rows):
        if problem := _one_arm(rows, arm) or _remote(rows, arm):
            yield arm, problem


def one_arm_levels(rows: Rows, arm: int) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the levels in which the population needs this arm and has nobody of it, each with its rows."""
    own = rows.fitted.response(f"mu{arm}").index
    for name, covariate in rows.fitted.covariates.items():
        if covariate.codes is not None:
            for code in np.flatnonzero(
                np.bincount(covariate.codes[own], minlength=len(covariate.levels)) == 0
            ):
                if _share(rows) @ (region := covariate.codes == code):
                    yield f"{name}={covariate.levels[code]}", region


def _share(rows: Rows) -> np.ndarray:
    return rows.weight * rows.population


def _pool(rows: Rows, arm: int) -> np.ndarray:
    """Return the rows that could have been in the arm. For the ATT, the treated stand for the treated alone."""
    return rows.population > 0 if arm else np.ones(len(rows.sample), bool)


def _people(rows: Rows, arm: int) -> str:
    return f"{ARMS[arm]} people{'' if rows.sample.seen.all() else ' with an outcome'}"


def _absent_by_design(rows: Rows, arm: int, region: np.ndarray, terms: int = 0) -> bool:
    """Whether so many people would hardly all miss the arm by chance. Clusters may be assigned whole.

    A model that chose the region can fit about one person into it with each of its `terms`.
    """
    sample, cluster, people = rows.sample, rows.sample.cluster, rows.sample.count * _pool(rows, arm)
    units, rate = (
        max(people @ region - terms, 0),
        people @ ((sample.treated == arm) & sample.seen) / people.sum(),
    )
    if (
        cluster is not None
        and np.isin(np.bincount(cluster, sample.treated) / np.bincount(cluster), (0, 1)).all()
    ):
        units = len(np.unique(cluster[region]))
    return not (1 - rate) ** units > CHANCE


def _one_arm(rows: Rows, arm: int) -> str:
    method = rows.method
    levels = {
        label: region
        for label, region in one_arm_levels(rows, arm)
        if not method.models_outcome or _absent_by_design(rows, arm, region)
    }
    share = _share(rows)[np.any(list(levels.values()), axis=0)].sum() if levels else 0
    if share <= MAX_ONE_ARM / (5 if method.weighs else 1):
        return ""
    return f"{listing(levels)} holds one arm only, with {share:.0%} of the population and no {_people(rows, arm)}"


def _remote(rows: Rows, arm: int) -> str:
    sample, e = rows.sample, rows.fitted["propensity"]
    own, chance, share = (sample.treated == arm) & sample.seen, e if arm else 1 - e, _share(rows)
    if arm and rows.method.of_treated:
        chance = np.ones(len(e))
    chance = chance * rows.fitted.get(f"seen{arm}", 1.0)
    region = chance < REMOTE * np.average(own, weights=sample.weight * _pool(rows, arm))
    if share[region].sum() <= MAX_REMOTE:
        return ""
    members = np.flatnonzero(region & own)
    members = members[np.argsort(chance[members])]
    if len(enough := members[sample.count[members].cumsum() >= FEW]):
        region &= chance < chance[enough[0]]
    fit = rows.fitted.model("propensity").fit
    terms = len(fit.regression.coefficients) if fit else 0
    if share[region].sum() <= MAX_REMOTE or not _absent_by_design(rows, arm, region, terms):
        return ""
    few = f"only {people:,.0f}" if (people := sample.count[region & own].sum()) else "none"
    return (
        f"{share[region].sum():.0%} of the population is like {few} of the {_people(rows, arm)}, differing most in "
        f"{listing(telling(rows, region, own))}"
    )


def telling(rows: Rows, some: np.ndarray, others: np.ndarray) -> list[str]:
    """Name the few covariates that best tell some rows from others."""
    distance = {}
    for name, covariate in rows.fitted.covariates.items():
        columns = design_matrix([covariate])
        if not covariate.levels:  # the middle can differ from both ends
            columns = np.hstack([columns, np.abs(columns - np.median(columns, axis=0))])
        means = [
            np.average(columns[part], axis=0, weights=rows.sample.weight[part]) for part in (some, others)
        ]
        distance[name] = np.max(np.abs(means[0] - means[1]) / (columns.std(axis=0) + 1e-300))
    ranked = sorted(distance, key=distance.__getitem__, reverse=True)
    return [name for name in ranked[:3] if distance[name] >= distance[ranked[0]] / 3]


def inverse_weights(rows: Rows) -> np.ndarray:
    """Return how many people of the population each person stands for, if weighted by the propensity."""
    sample, one = rows.sample, np.ones(len(rows.sample))
    e = {"propensity": rows.fitted["propensity"].clip(1e-12, 1 - 1e-12)}
    terms = (Ipw(rows.method.estimand).terms(arm, sample.treated, one, one > 0, e) for arm in (0, 1))
    return np.sum([a + b for a, b in terms], axis=0) * rows.weight / sample.weight


def effective_sizes(rows: Rows) -> np.ndarray:
    """Return each arm's number of people, once its unequal weights are allowed for."""
    sample, factor = rows.sample, inverse_weights(rows)
    totals, squares = (
        np.bincount(sample.treated, part) for part in (sample.weight * factor, sample.squares * factor**2)
    )
    return totals**2 / squares


def overlap_table(rows: Rows) -> pd.DataFrame:
    sample, table = rows.sample, {}
    for arm, (name, effective) in enumerate(zip(ARMS, effective_sizes(rows), strict=True)):
        own = sample.treated == arm
        p, weight = rows.fitted["propensity"][own], sample.weight[own]
        quantiles = np.quantile(p, [0, 0.05, 0.5, 0.95, 1], weights=weight, method="inverted_cdf")
        table[name] = {
            "n": sample.count[own].sum(),
            "effective_n": effective,
            **dict(zip(["min", "5%", "median", "95%", "max"], quantiles, strict=True)),
            "share_extreme": np.average((p < 0.05) | (p > 0.95), weights=weight),
        }
    return pd.DataFrame(table).T.rename_axis("arm")


def trimmed(rows: Rows, trim: float) -> tuple[np.ndarray, str]:
    """Return which of the caller's rows have a propensity from `trim` to 1 - `trim`, and who the others are."""
    sample, kept = rows.sample, np.abs(rows.fitted["propensity"] - 0.5) <= 0.5 - trim + 1e-12
    left = np.bincount(sample.treated, sample.count * ~kept)
    if not (kept & sample.treated).any() or not (kept & ~sample.treated).any():
        raise ValueError(
            f"With {option('trim', trim)} an arm is empty: too few people have a propensity from {trim:g} to "
            f"{1 - trim:g}. Trim less or, if the covariates decide the treatment, use a design for that."
        )
    note = f"Trimming to a propensity from {trim:g} to {1 - trim:g} left out "
    if kept.all():
        return kept[rows.source.row], f"{note}nobody."
    return kept[rows.source.row], (
        f"{note}{left[1]:,.0f} treated and {left[0]:,.0f} controls, who differ most in "
        f"{', '.join(telling(rows, ~kept, kept))}. The effect is that among the rest."
    )
