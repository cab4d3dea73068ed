"""Match treated units to controls, without replacement."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from scipy.special import expit

from bayes_sens.core.checks import choice, listing, names, positive, seed, whole
from bayes_sens.core.columns import Covariate, complete_rows, encode, require_columns, treatment_indicator
from bayes_sens.core.regression import design_matrix, fit_regression
from bayes_sens.subgroups.matching.assign import MAX_OPTIMAL_ENTRIES, Arm, greedy, optimal
from bayes_sens.subgroups.matching.balance import balance_table
from bayes_sens.subgroups.matching.result import Matching, unmatched_table
from bayes_sens.subgroups.options import generator

_METHODS = {"greedy": greedy, "optimal": optimal}


def match(
    data: pd.DataFrame,
    *,
    treatment: str,
    covariates: Sequence[str],
    ratio: int = 1,
    caliper: float | None = 0.2,
    exact: str | Sequence[str] = (),
    distance: str = "propensity",
    method: str = "greedy",
    matched_set: str = "set",
    treated: Hashable | None = None,
    categorical: str | Sequence[str] = (),
    missing: str = "raise",
    unit_id: str | None = None,
    random_seed: int | None = 1,
) -> Matching:
    """Match each treated unit to up to `ratio` controls, none of which is used twice.

    Parameters
    ----------
    data
        A row per unit.
    treatment, covariates
        Column names. The propensity is a main-effects logistic regression on the covariates. Text, booleans
        and integers with at most ten levels are categories, as are the columns in `categorical`.
    ratio
        The controls sought for each treated unit. A unit that finds fewer keeps those it finds.
    caliper
        The most by which a control's logit propensity may differ from its treated unit's, in standard
        deviations of that logit over all rows. None sets no limit.
    exact
        Columns on which the units of a set must agree.
    distance
        "propensity" (on the logit scale) or "mahalanobis" (with the covariance pooled within arms).
    method
        "greedy" lets the treated take their nearest free control in rounds, the highest propensity first.
        "optimal" matches as many as it can at the least total distance; in each exact stratum,
        ratio x treated x controls may be at most 50 million.
    matched_set
        The name of the new column that numbers the sets.
    treated
        The treated level, unless `treatment` is 0/1 or boolean.
    missing
        "raise", or "drop" to leave incomplete rows unmatched.
    unit_id
        A column that identifies units, to check that none appears twice.
    random_seed
        Breaks ties between equally good controls. The order of the rows never does.
    """
    covariates, exact = names("covariates", covariates), names("exact", exact)
    categorical, random_seed = names("categorical", categorical), seed(random_seed)
    ratio, caliper = whole("ratio", ratio, 1, 1000), None if caliper is None else positive("caliper", caliper)
    choice("distance", distance, ("propensity", "mahalanobis"))
    choice("method", method, _METHODS)
    used = list(dict.fromkeys([treatment, *covariates, *exact]))
    require_columns(data, [*used, *categorical, *([] if unit_id is None else [unit_id])])
    _check_columns(data, treatment, covariates, exact, matched_set, unit_id)

    complete, _ = complete_rows(data[used].reset_index(drop=True), used, missing)
    shuffle = _random_order(complete, data, unit_id, generator(random_seed, "match"))
    rows, z = complete.index.to_numpy()[shuffle], treatment_indicator(complete[treatment], treated)[shuffle]
    terms = [encode(complete[name], categorical=name in categorical).take(shuffle) for name in covariates]
    strata = [encode(complete[name], categorical=True).take(shuffle) for name in exact]
    stratum = _stratum_codes(strata, len(z))
    if method == "optimal":
        _check_optimal_size(stratum, z, ratio)

    design = design_matrix(terms)
    model = fit_regression(design, z, logistic=True)
    score = model.linear_predictor(design)
    points = score[:, None] if distance == "propensity" else _sphered(model.features(design)[:, 1:], z)
    width = np.inf if caliper is None else caliper * score.std(ddof=1)
    leader = _leaders(Arm(score, points), z, stratum, method, ratio, width)
    if not (matched := leader >= 0).any():
        raise ValueError(
            "No treated unit has a control within the caliper and its exact stratum. Widen the caliper, match "
            "exactly on fewer columns, or leave out a covariate that determines the treatment."
        )

    set_number = np.cumsum(z & matched)[leader]
    members = np.flatnonzero(matched)
    members = members[np.argsort((2 * set_number[members] - z[members]) * len(z) + members)]
    weight = matched / np.where(z | ~matched, 1, np.bincount(leader[matched], minlength=len(z))[leader] - 1)
    propensity = np.full(len(data), np.nan)
    propensity[rows] = expit(score)
    return Matching(
        data=data.take(rows[members]).assign(**{matched_set: set_number[members]}),
        balance=balance_table(terms + [term for term in strata if term.name not in covariates], z, weight),
        unmatched=unmatched_table(data.index, rows, z, matched, stratum),
        propensity=pd.Series(propensity, data.index, name="propensity"),
        separated=model.separated,
        matched_set=matched_set,
        ratio=ratio,
        caliper=caliper,
        distance=distance,
        method=method,
        exact=exact,
        random_seed=random_seed,
    )


def _check_columns(
    data: pd.DataFrame,
    treatment: str,
    covariates: Sequence[str],
    exact: Sequence[str],
    matched_set: str,
    unit_id: str | None,
) -> None:
    if not covariates:
        raise ValueError("covariates is empty. Name at least one column to match on.")
    if treatment in (*covariates, *exact):
        raise ValueError(f"{treatment!r} is the treatment. Remove it from covariates and exact.")
    if matched_set in data.columns:
        raise ValueError(
            f"The data already has a column {matched_set!r}. Name the new one with matched_set=."
        )
    if unit_id is not None and len(repeated := data[unit_id][data[unit_id].duplicated()].unique()):
        raise ValueError(
            f"These units of {unit_id!r} appear twice: {listing(repeated)}. Keep one row for each."
        )


def _check_optimal_size(stratum: np.ndarray, z: np.ndarray, ratio: int) -> None:
    entries = ratio * int((np.bincount(stratum, z) * np.bincount(stratum, ~z)).max())
    if entries > MAX_OPTIMAL_ENTRIES:
        raise ValueError(
            f"An optimal match would weigh {entries:,} pairings (ratio x treated x controls) and the limit is "
            f'{MAX_OPTIMAL_ENTRIES:,}. Split the problem with exact=, or use method="greedy".'
        )


def _random_order(
    used: pd.DataFrame, data: pd.DataFrame, unit_id: str | None, rng: np.random.Generator
) -> np.ndarray:
    """A uniformly random order of the rows that is the same however they were sorted.

    Rows are put in a standard order by their contents, then shuffled. Columns that play no part in the
    match only tell apart rows that are otherwise alike.
    """
    keys = pd.util.hash_pandas_object(used, index=False).to_numpy()
    order = np.argsort(keys)
    if (keys[order[1:]] == keys[order[:-1]]).any():
        rest = (data if unit_id is None else data[[unit_id]]).take(used.index)
        rest = rest.astype(dict.fromkeys(rest.columns[rest.dtypes == "object"], str))  # lists have no hash
        order = np.lexsort((pd.util.hash_pandas_object(rest, index=False), keys))
    return rng.permutation(order)


def _stratum_codes(strata: list[Covariate], n_rows: int) -> np.ndarray:
    stratum = np.zeros(n_rows, dtype=int)
    for covariate in strata:
        stratum = pd.factorize(stratum * len(covariate.levels) + covariate.codes)[0]
    return stratum


def _sphered(features: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Coordinates in which the covariance within arms is the identity."""
    if features.shape[1] == 0:
        return np.zeros((len(z), 1))
    residuals = features - np.where(z[:, None], features[z].mean(axis=0), features[~z].mean(axis=0))
    variance, axes = np.linalg.eigh(residuals.T @ residuals / len(z))
    return features @ (axes / np.sqrt(np.maximum(variance, 1e-10)))


def _leaders(
    units: Arm, z: np.ndarray, stratum: np.ndarray, method: str, ratio: int, width: float
) -> np.ndarray:
    """For each row, the row of its set's treated unit, or -1."""
    leader = np.full(len(z), -1)
    order = np.lexsort((units.score, stratum))
    for members in np.split(order, np.cumsum(np.bincount(stratum))[:-1]):
        treated, controls = members[z[members]], members[~z[members]]
        if len(treated) and len(controls):
            arms = (Arm(units.score[arm], units.points[arm]) for arm in (treated, controls))
            owner = _METHODS[method](next(arms), next(arms), ratio, width)
            leaders = treated[owner[owner >= 0]]
            leader[controls[owner >= 0]] = leader[leaders] = leaders
    return leader
