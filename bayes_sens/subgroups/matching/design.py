"""Match treated units and controls into sets, without replacement."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import expit

from bayes_sens.core.checks import choice, finite, listing, names, positive, seed, whole
from bayes_sens.core.columns import (
    Covariate,
    as_days,
    as_frame,
    complete_rows,
    encode,
    numbers,
    require_columns,
    treatment_indicator,
)
from bayes_sens.core.options import option
from bayes_sens.subgroups.matching.balance import balance_table
from bayes_sens.subgroups.matching.full import full
from bayes_sens.subgroups.matching.greedy import greedy
from bayes_sens.subgroups.matching.optimal import optimal
from bayes_sens.subgroups.matching.pool import Links, Pool, make_pool
from bayes_sens.subgroups.matching.result import Matching, unmatched_table
from bayes_sens.subgroups.matching.score import fitted_score, given_score, sphered
from bayes_sens.subgroups.matching.sets import ESTIMANDS, set_numbers, set_weights, without_lean
from bayes_sens.subgroups.options import generator

METHODS = ("greedy", "optimal", "full")
DISTANCES = ("propensity", "mahalanobis")
AUTO_CALIPER = 0.2
MAX_RATIO = 1000


def match(
    data: pd.DataFrame,
    *,
    treatment: str,
    covariates: str | Sequence[str] = (),
    method: str = "greedy",
    estimand: str = "att",
    ratio: float = 1,
    max_ratio: int | None = None,
    distance: str = "propensity",
    score: str | None = None,
    terms: str = "auto",
    caliper: float | Literal["auto"] | None = "auto",
    calipers: Mapping[str, float] | None = None,
    exact: str | Sequence[str] = (),
    matched_set: str = "set",
    treated: Hashable | None = None,
    categorical: str | Sequence[str] = (),
    missing: str = "raise",
    unit_id: str | None = None,
    random_seed: int | None = 1,
) -> Matching:
    """Put treated units and controls that are alike into sets. No unit is used twice.

    Parameters
    ----------
    data
        A row per unit.
    treatment, covariates
        Column names. Text, booleans and integers with at most ten levels are categories, as are the columns
        in `categorical`.
    method
        "greedy" takes the closest pairs first, and "optimal" finds the least total distance. "full" does
        that while keeping everyone within reach, in sets with one treated unit or one control.
    estimand
        Whom the weights speak for. Under "att" each treated unit seeks controls, and under "atc" each control
        seeks treated units. "ate" needs a full match.
    ratio, max_ratio
        The partners sought for each unit. One that finds fewer keeps those it finds. With `max_ratio`, each
        gets from 1 to that many, and `ratio` is the mean sought. In a full match `max_ratio` holds both ways.
    distance
        "propensity" (the gap in the score) or "mahalanobis" (with the covariance pooled within arms).
    score
        A column to use, as it stands, in place of the fitted logit of the propensity.
    terms
        "auto" adds to the logistic regression the interactions and curves that the data suggest. "main" does not.
    caliper
        The widest gap in the score between linked units, in standard deviations of the score. None sets no
        limit. "auto" is 0.2, and also keeps the gaps from leaning one way, which a test would read as an effect.
    calipers
        The widest gap in other columns, in their own units (days for dates), as in ``{"age": 5}``.
    exact
        Columns on which the units of a set must agree.
    matched_set
        The name of the new column that numbers the sets.
    treated
        The treated level, unless `treatment` is 0/1 or boolean.
    missing
        "raise", or "drop" to leave incomplete rows unmatched.
    unit_id
        A column that identifies units, to check that none appears twice.
    random_seed
        Breaks ties, together with `unit_id` or else the index. The order of the rows and other columns never do.

    Examples
    --------
    >>> men = bs.datasets.nsw()
    >>> matched = bs.subgroups.match(men, treatment="treat", covariates=["age", "educ"], ratio=1, caliper=None)
    >>> matched.data["set"].nunique()
    185
    """
    data, covariates, exact = as_frame(data), names("covariates", covariates), names("exact", exact)
    categorical, random_seed, limits = names("categorical", categorical), seed(random_seed), _limits(calipers)
    choice("distance", distance, DISTANCES)
    choice("terms", terms, ("auto", "main"))
    ratio, max_ratio = _checked_shape(method, estimand, ratio, max_ratio)
    auto = isinstance(caliper, str) and caliper == "auto"
    reach = AUTO_CALIPER if auto else None if caliper is None else positive("caliper", caliper)
    given = () if score is None else names("score", [score])
    matched_on = list(dict.fromkeys([*covariates, *exact, *limits, *given]))
    require_columns(data, [treatment, *matched_on, *categorical, *([] if unit_id is None else [unit_id])])
    _check_columns(data, treatment, matched_on, matched_set, unit_id)
    if not covariates and (score is None or distance == "mahalanobis"):
        raise ValueError(f"{option('covariates')} is empty. Name at least one column to match on.")

    used = [treatment, *sorted(matched_on)]
    complete, _ = complete_rows(data[used].reset_index(drop=True), used, missing)
    labels = (data.index if unit_id is None else pd.Index(data[unit_id]))[complete.index]
    shuffle = _random_order(complete, labels, generator(random_seed, "match"))
    rows, z = complete.index.to_numpy()[shuffle], treatment_indicator(complete[treatment], treated)[shuffle]
    measured = {name: numbers(as_days(complete[name]))[shuffle] for name in [*limits, *given]}
    strata = {name: encode(complete[name], categorical=True).take(shuffle) for name in exact}
    columns = {
        name: encode(complete[name], categorical=name in categorical).take(shuffle) for name in covariates
    }
    modelled = [columns[name] for name in sorted(covariates)]
    for name in matched_on:  # the balance table has them all
        columns.setdefault(name, strata.get(name) or Covariate(name, values=measured.get(name)))
    stratum = _stratum_codes([strata[name] for name in sorted(exact)], len(z))

    scored = fitted_score(modelled, z, terms) if score is None else given_score(measured[score], modelled, z)
    seeks = ~z if estimand == "atc" and method != "full" else z
    pool = make_pool(
        seeks,
        scored.values,
        np.inf if reach is None else reach * scored.spread,
        stratum,
        sphered(modelled, z) if distance == "mahalanobis" else None,
        [(measured[name], limit) for name, limit in limits.items()],
    )
    links = _links(pool, scored.values, method, ratio, max_ratio, auto)
    number = set_numbers(without_lean(links, scored.values) if auto else links, len(z))
    if not number.any():
        raise ValueError(
            f"No treated unit has a control within the caliper and its exact stratum. Widen {option('caliper')}, "
            "match exactly on fewer columns, or leave out a covariate that determines the treatment."
        )

    members = np.flatnonzero(number)
    members = members[np.argsort((2 * number[members] - z[members]) * len(z) + members)]
    weight, every_score = set_weights(number, z, estimand), np.full(len(data), np.nan)
    every_score[rows] = scored.values
    return Matching(
        data=data.take(rows[members]).assign(**{matched_set: number[members]}),
        weights=pd.Series(weight[members], data.index[rows[members]], name="weight"),
        balance=balance_table(list(columns.values()), z, weight),
        unmatched=unmatched_table(
            data.index, rows, z, seeks | (method == "full"), stratum, links, number > 0
        ),
        score=pd.Series(every_score, data.index, name="score"),
        propensity=pd.Series(expit(every_score) if score is None else np.nan, data.index, name="propensity"),
        terms=scored.terms,
        separated=scored.separated,
        lean=float(weight @ np.where(z, scored.values, -scored.values) / (weight @ z) / (scored.spread or 1)),
        treatment=treatment,
        treated=treated,
        covariates=covariates,
        categorical=categorical,
        matched_set=matched_set,
        method=method,
        estimand=estimand,
        ratio=ratio,
        max_ratio=max_ratio,
        distance=distance,
        caliper=reach,
        calipers=limits,
        exact=exact,
        random_seed=random_seed,
        _treated=z[members],
        _table=data.copy(deep=False),
        _rows=rows[members],
    )


def _links(
    pool: Pool, score: np.ndarray, method: str, ratio: float, max_ratio: int | None, auto: bool
) -> Links:
    """The linked rows.

    To serve one more unit, an optimal match will stretch a whole chain of links to the caliper, all the same
    way. So under the automatic caliper a greedy match decides who is served.
    """
    if method == "greedy":
        return pool.rows(greedy(pool, ratio, max_ratio))
    if method == "optimal" and auto:
        served = without_lean(pool.rows(greedy(pool, ratio, max_ratio)), score)[0]
        counts = np.bincount(served, minlength=len(score))[pool.seekers.row]
        return pool.rows(optimal(pool, ratio, max_ratio, counts))
    if method == "optimal":
        return pool.rows(optimal(pool, ratio, max_ratio))
    if auto and max_ratio:
        pool = pool.within(*(np.sort(greedy(side, max_ratio, None)[1]) for side in (pool.flipped(), pool)))
    return pool.rows(full(pool, max_ratio))


def _checked_shape(
    method: str, estimand: str, ratio: float, max_ratio: int | None
) -> tuple[float, int | None]:
    choice("method", method, METHODS)
    choice("estimand", estimand, ESTIMANDS)
    if estimand == "ate" and method != "full":
        raise ValueError(
            f"{option('estimand', 'ate')} needs {option('method', 'full')}, the one method that keeps both arms."
        )
    if method == "full" and ratio != 1:
        raise ValueError(
            f"A full match chooses its own ratios. Leave out {option('ratio')}, or cap them with {option('max_ratio')}."
        )
    if max_ratio is None:
        return whole("ratio", ratio, 1, MAX_RATIO), None
    max_ratio = whole("max_ratio", max_ratio, 2, MAX_RATIO)
    if method != "full" and not 1 < finite("ratio", ratio) <= max_ratio:
        raise ValueError(
            f"With {option('max_ratio', max_ratio)}, {option('ratio')} is the mean number of partners sought: "
            f"above 1 and at most {max_ratio}. Got {ratio!r}."
        )
    return ratio, max_ratio


def _limits(calipers: Mapping[str, float] | None) -> dict[str, float]:
    if not isinstance(calipers := {} if calipers is None else calipers, Mapping):
        raise TypeError(
            f'calipers must map columns to their widest gaps, as in {{"age": 5}}; got {calipers!r}.'
        )
    return {
        name: positive(f"The caliper of {name!r}", calipers[name]) for name in names("calipers", calipers)
    }


def _check_columns(
    data: pd.DataFrame, treatment: str, matched_on: Sequence[str], matched_set: str, unit_id: str | None
) -> None:
    if treatment in matched_on:
        raise ValueError(f"{treatment!r} is the treatment. Remove it from the columns to match on.")
    if matched_set in data.columns:
        raise ValueError(
            f"The data already has a column {matched_set!r}. Name the new one with {option('matched_set')}."
        )
    if unit_id is not None and len(repeated := data[unit_id][data[unit_id].duplicated()].unique()):
        raise ValueError(
            f"These units of {unit_id!r} appear twice: {listing(repeated)}. Keep one row for each."
        )


def _random_order(used: pd.DataFrame, labels: pd.Index, rng: np.random.Generator) -> np.ndarray:
    """A uniformly random order of the rows that is the same however they were sorted.

    Rows are put in a standard order by what they are matched on and then by their labels, and shuffled.
    """
    keys = pd.util.hash_pandas_object(used, index=False).to_numpy()
    order = np.argsort(keys)
    if (keys[order[1:]] == keys[order[:-1]]).any():
        order = np.lexsort((pd.util.hash_pandas_object(labels), keys))
    return rng.permutation(order)


def _stratum_codes(strata: list[Covariate], n_rows: int) -> np.ndarray:
    stratum = np.zeros(n_rows, dtype=int)
    for covariate in strata:
        stratum = pd.factorize(stratum * len(covariate.levels) + covariate.codes)[0]
    return stratum
