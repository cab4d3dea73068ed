"""From matched sets to the subgroups whose effect hidden bias cannot explain."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from bayes_sens.core.checks import choice, finite, fraction, names, seed, whole
from bayes_sens.core.options import option
from bayes_sens.subgroups.bounds.deviate import Statistic
from bayes_sens.subgroups.bounds.residuals import blind_fit
from bayes_sens.subgroups.bounds.sample import read_sample
from bayes_sens.subgroups.bounds.sets import MatchedSets
from bayes_sens.subgroups.discovery.evidence import NullSample
from bayes_sens.subgroups.discovery.groups import GivenGroups, Leaves
from bayes_sens.subgroups.discovery.mask import MAGNITUDES
from bayes_sens.subgroups.discovery.order import ROUNDS
from bayes_sens.subgroups.discovery.plan import METHODS, Request
from bayes_sens.subgroups.discovery.result import Discovery, Workings
from bayes_sens.subgroups.discovery.rules import MAX_LEVELS, Feature
from bayes_sens.subgroups.discovery.select import select
from bayes_sens.subgroups.discovery.tree import Grower
from bayes_sens.subgroups.options import SIDES, check_gamma


def discover(
    data: pd.DataFrame,
    *,
    treatment: str,
    outcome: str | Sequence[str],
    matched_set: str,
    group: str | None = None,
    covariates: str | Sequence[str] = (),
    gamma: float = 1.0,
    fdr: float = 0.1,
    method: str = "auto",
    alternative: str = "greater",
    null_effect: float | Sequence[float] = 0.0,
    magnitude: str = "np",
    k: int | None = None,
    order: str = "refitted",
    min_sets: int = 20,
    max_groups: int = 20,
    treated: Hashable | None = None,
    event: Hashable | None = None,
    categorical: str | Sequence[str] = (),
    missing: str = "raise",
    unit_id: str | None = None,
    random_seed: int | None = 1,
) -> Discovery:
    """Select the subgroups with an effect that hidden bias cannot explain, holding the false discovery rate.

    A group is null if treatment adds exactly `null_effect` to the outcome of each of its units. If the odds
    of treatment within a set differ by at most `gamma`, the expected share of null groups among those
    selected is at most `fdr`.

    Parameters
    ----------
    data
        A row per unit. A set is one treated unit with its controls, or one control with its treated units.
    treatment, matched_set
        Column names.
    outcome
        A column, or several that point the same way. Several are averaged, each in units of its standard
        deviation within sets.
    group
        The column of subgroups, constant in each set. Without it, a tree of effects is grown on half of the
        sets (60% with over ten covariates) and its leaves are tested on the others.
    covariates
        Columns that the tree may split on. The tests are of what a fit on them, blind to treatment, leaves of the
        outcome. They also inform the order of screening, and each group's balance is given on them.
    method
        "weighted-m", "bh-m", "storey-m", "calibrated", "screening" or "bh"; "auto", which chooses by the
        design; or the baselines "bh-wilcoxon" and "p-screening". The last has no guarantee for `gamma` above 1.
    alternative
        "greater", "less" or "two-sided".
    null_effect
        The constant effect under the null: a number, or one for each outcome.
    magnitude
        "np" (the gap between the treated unit's outcome and the one at the mirror rank), "max", "top-gap" or
        "median-split".
    k
        How many signs of each group to hide and test; the rest inform the order. By default it is chosen
        from the sizes of the groups.
    order
        "refitted" updates the order of screening as signs are revealed; "fixed" does not.
    min_sets, max_groups
        The fewest sets left to test in a leaf of the tree (never below 10), and the most leaves.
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
    random_seed
        Picks the sets that grow the tree, and the baselines' controls; nothing else is random. Fix it before
        you look: trying several voids the guarantee.

    Examples
    --------
    >>> men = bs.datasets.card().assign(college=lambda men: men["educ"] > 12)
    >>> matched = bs.subgroups.match(men, treatment="college", covariates=["age", "south66"], exact="black")
    >>> bs.subgroups.discover(
    ...     matched.data, treatment="college", outcome="lwage", matched_set="set", group="black"
    ... ).selected
    [0, 1]

    References
    ----------
    A reconstruction, from a summary, of Gui, Small and Ren, "Adaptive discovery of effect modification in
    matched observational studies", arXiv 2605.09741.
    """
    choice("method", method, METHODS)
    choice("alternative", alternative, SIDES)
    choice("magnitude", magnitude, MAGNITUDES)
    choice("order", order, ROUNDS)
    k = None if k is None else whole("k", k, 1, 10**9)
    request = Request(check_gamma(gamma), fraction("fdr", fdr), method, k, order, alternative == "two-sided")
    limits = whole("min_sets", min_sets, 1, 10**9), whole("max_groups", max_groups, 2, 10**6)
    outcomes, covariates = names("outcome", outcome), names("covariates", covariates)
    categorical, random_seed = names("categorical", categorical), seed(random_seed)
    effects = _null_effects(null_effect, outcomes)
    if group is None and not covariates:
        raise ValueError(
            f"Give {option('group')}, a column of subgroups, or {option('covariates')} for a tree to find them."
        )
    sample = read_sample(
        data,
        treatment=treatment,
        outcomes=outcomes,
        matched_set=matched_set,
        covariates=covariates,
        group=group,
        categorical=categorical,
        treated=treated,
        event=event,
        missing=missing,
        unit_id=unit_id,
    )
    sets, side = sample.sets, SIDES[alternative][0]
    observed, untreated = _one_score(sets, sample.outcomes, effects)
    given = None if group is None else GivenGroups.of(sets, sample.rows[group])
    predictors = list(sample.covariates)
    if given and group not in covariates and len(given.labels) <= min(MAX_LEVELS, len(sets) / 10):
        predictors.append(given.column)
    fit = blind_fit(sets, untreated, predictors, Statistic().trim)
    residuals = fit.residuals(untreated) if fit else untreated
    turned = side * untreated, side * residuals if fit else None
    source = NullSample(sets, *turned, sample.covariates, request.two_sided, magnitude, random_seed)

    groups: GivenGroups | Leaves
    if given:
        groups, everyone = given, None
    else:
        features = [Feature.of(c, sample.rows[c.name], c.name in categorical) for c in sample.covariates]
        features.sort(key=lambda feature: feature.covariate.name)
        groups = Leaves.of(Grower(sets, untreated, residuals, features, *limits, random_seed))
        everyone = source.evidence(np.zeros(len(observed), dtype=int), groups.labels)
    evidence = (
        everyone if everyone and len(groups.labels) == 1 else source.evidence(groups.part, groups.labels)
    )
    found = select(evidence, request, everyone)
    return Discovery(
        selected=[label for label, chosen in zip(evidence.labels, found.selected, strict=True) if chosen],
        notes=sample.notes,
        method=found.plan.method,
        k=found.plan.k,
        cutoff=found.plan.cutoff,
        kappa=found.kappa,
        guaranteed=method != "p-screening" or request.gamma == 1,
        gamma=request.gamma,
        fdr=request.fdr,
        alternative=alternative,
        null_effect=effects[0] if len(effects) == 1 else effects,
        magnitude=magnitude,
        order=order,
        random_seed=random_seed,
        _analysis=Workings(sample.rows.index, observed, source, groups, evidence, everyone, request, found),
    )


def _null_effects(null_effect: float | Sequence[float], outcomes: Sequence[str]) -> tuple[float, ...]:
    if not outcomes:
        raise ValueError("outcome is empty. Name at least one column.")
    given = np.asarray(null_effect).tolist() if np.ndim(null_effect) else [null_effect] * len(outcomes)
    if len(given) != len(outcomes):
        raise ValueError(
            f"null_effect has {len(given)} values for {len(outcomes)} outcome(s). Give one for each."
        )
    return tuple(finite("null_effect", effect) for effect in given)


def _one_score(
    sets: MatchedSets, outcomes: list[np.ndarray], effects: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """A score per unit, as observed and with the null effects taken off. The rule is blind to treatment."""
    adjusted = [sets.under_null(y, effect) for y, effect in zip(outcomes, effects, strict=True)]
    if len(outcomes) == 1:
        return outcomes[0], adjusted[0]
    spreads = [np.sqrt(sets.mean((y - sets.mean(y)[sets.of_row]) ** 2).mean()) or 1.0 for y in adjusted]
    scale = np.array(spreads)[:, None]
    return (outcomes / scale).mean(axis=0), sets.without_effect((adjusted / scale).mean(axis=0), 0.0)
