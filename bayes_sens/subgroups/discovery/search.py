"""From matched sets to the subgroups whose effect hidden bias cannot explain."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from bayes_sens.core.checks import choice, finite, fraction, names, seed, whole
from bayes_sens.core.columns import encode
from bayes_sens.subgroups.bounds.sample import read_sample, refuse
from bayes_sens.subgroups.bounds.sets import MatchedSets
from bayes_sens.subgroups.discovery.mask import MAGNITUDES, mask, random_pairs
from bayes_sens.subgroups.discovery.order import ROUNDS
from bayes_sens.subgroups.discovery.plan import METHODS, Request
from bayes_sens.subgroups.discovery.result import Discovery, find_obstacle
from bayes_sens.subgroups.discovery.select import Evidence, Selection, select
from bayes_sens.subgroups.discovery.tree import Feature, grow_tree, set_features
from bayes_sens.subgroups.options import SIDES, check_gamma, generator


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
    missing: str = "raise",
    unit_id: str | None = None,
    random_seed: int | None = 1,
) -> Discovery:
    """Select the subgroups with an effect that hidden bias cannot explain, holding the false discovery rate.

    A group is null if treatment adds exactly `null_effect` to the outcome of each of its units. If the odds
    of treatment within a set differ by at most `gamma`, the expected share of null groups among those
    selected is at most `fdr`, in samples of any size. Each set is reduced to a magnitude, which may guide
    the analysis, and a hidden sign, which is tested.

    Parameters
    ----------
    data
        A row per unit. Each set has one treated unit and any number of controls.
    treatment, matched_set
        Column names.
    outcome
        A column, or several that point the same way. Several are averaged, each in units of its standard
        deviation within sets.
    group
        The column of subgroups, constant in each set. Without it a tree on `covariates` finds them.
    covariates
        Columns whose set means grow the tree and inform the order of screening.
    method
        "calibrated", "screening" or "bh"; "auto", which chooses by the sizes of the groups; or the
        baselines "bh-wilcoxon" and "p-screening". The last has no guarantee for `gamma` above 1.
    alternative
        "greater", "less" or "two-sided".
    null_effect
        The constant effect under the null: a number, or one for each outcome.
    magnitude
        "np" (the gap between the outcomes at the treated unit's rank and its mirror), "max", "top-gap" or
        "median-split".
    k
        How many signs of each group to hide and test; the rest inform the order. By default it is chosen
        from the sizes of the groups.
    order
        "refitted" updates the order of screening as signs are revealed; "fixed" does not.
    min_sets, max_groups
        The fewest sets in a leaf of the tree, and the most leaves.
    treated
        The treated level, unless `treatment` is 0/1 or boolean.
    event
        The level of a two-valued outcome that counts as 1, unless it is 0/1 or boolean.
    missing
        "raise", or "drop" to leave out incomplete rows and the sets that they leave with one arm.
    unit_id
        A column that identifies units, to check that none is used twice.
    random_seed
        Breaks ties. Fix it before you look: trying several voids the guarantee.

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
    outcomes, covariates, random_seed = (
        names("outcome", outcome),
        names("covariates", covariates),
        seed(random_seed),
    )
    effects = _null_effects(null_effect, outcomes)
    if group is None and not covariates:
        raise ValueError(
            "Give group=, a column of subgroups, or covariates= from which a tree will find them."
        )
    sample = read_sample(
        data,
        treatment=treatment,
        outcomes=outcomes,
        matched_set=matched_set,
        others=[*covariates, *([] if group is None else [group])],
        treated=treated,
        event=event,
        missing=missing,
        unit_id=unit_id,
    )
    data, sets = sample.rows, sample.sets
    features = [feature for name in covariates for feature in set_features(sets, data[name])]
    observed, adjusted = _one_score(sets, sample.outcomes, effects)

    rng, side = generator(random_seed, "discover"), -1 if alternative == "less" else 1
    revealed, sign = mask(sets, side * adjusted, magnitude, rng)
    paired = random_pairs(sets, side * adjusted, rng)
    # Labels may follow the treated outcomes, and sums taken in their order would round in step with the signs.
    shuffle = np.argsort(revealed.tie_break)
    revealed, sign, paired = revealed.take(shuffle), sign[shuffle], paired[shuffle]
    features = [replace(feature, values=feature.values[shuffle]) for feature in features]
    if group is None:
        codes = np.empty(len(sets), dtype=int)
        codes[shuffle], tree = grow_tree(features, revealed.weight, *limits, rng)
        table = tree.dropna(subset="group")[["group", "rule"]].reset_index(drop=True)
    else:
        (codes, table), tree = _given_groups(sets, data[group]), None
    keys, coin = rng.random(len(table)), rng.choice([-1, 1], len(table))
    members = codes[shuffle]
    evidence = Evidence(revealed, sign, paired, members, _side_information(features, members), keys, coin)

    found = select(evidence, request)
    table = table.assign(**_effects(sets, observed, codes), **_verdicts(found, side))
    selected = table["group"][found.selected].tolist()
    return Discovery(
        selected=selected,
        table=table,
        tree=None if tree is None else tree.assign(selected=tree["group"].isin(selected)),
        groups=table["group"].take(codes).set_axis(sets.labels.rename(matched_set)),
        obstacle=find_obstacle(evidence, request, found),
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
        _evidence=evidence,
        _request=request,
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


def _given_groups(sets: MatchedSets, column: pd.Series) -> tuple[np.ndarray, pd.DataFrame]:
    groups = encode(column, categorical=True)
    assert groups.codes is not None
    codes, shared = sets.first(groups.codes.astype(int)), ~sets.varies(groups.codes)
    remedy = f"Match exactly on {column.name!r}, or pass it in covariates= and leave out group="
    refuse(sets.labels, ~shared, f"These matched sets span more than one group of {column.name!r}", remedy)
    example = np.empty(len(groups.levels), dtype=int)
    example[groups.codes] = np.arange(len(column))
    values = zip(column.iloc[example].tolist(), groups.levels, strict=True)
    labels = [level if isinstance(value, str) else value for value, level in values]
    return codes, pd.DataFrame(
        {"group": labels, "rule": [f"{column.name} = {level}" for level in groups.levels]}
    )


def _side_information(features: list[Feature], group: np.ndarray) -> np.ndarray:
    """The features' standardised means in each group."""
    sizes = np.bincount(group)
    means = [np.bincount(group, feature.values) / sizes for feature in features]
    varying = [(mean - mean.mean()) / mean.std() for mean in means if mean.std() > 1e-12 * abs(mean.mean())]
    return np.reshape(varying, (len(varying), len(sizes))).T


def _effects(sets: MatchedSets, outcome: np.ndarray, group: np.ndarray) -> dict[str, np.ndarray]:
    differences = pd.Series(sets.differences(outcome)).groupby(group)
    sizes, effect = np.bincount(group), differences.mean().to_numpy()
    distinct, which = np.unique(sizes, return_inverse=True)
    margin = stats.t.ppf(0.975, distinct - 1)[which] * differences.sem().to_numpy()
    margin = np.where(sizes > 1, margin, np.inf)
    units = np.bincount(group[sets.of_row])
    return {
        "sets": sizes,
        "units": units,
        "effect": effect,
        "ci_low": effect - margin,
        "ci_high": effect + margin,
    }


def _verdicts(found: Selection, side: int) -> dict[str, object]:
    ranks = [None] * len(found.selected) if found.order is None else np.argsort(found.order) + 1
    return {
        "p_value": found.p_value,
        "direction": np.where(side * found.direction > 0, "greater", "less"),
        "screening_rank": pd.array(ranks, dtype="Int64"),
        "selected": found.selected,
        "verdict": np.where(found.selected, "selected", "not selected"),
        "note": np.where(found.selected, "effect not adjusted for selection", ""),
    }
