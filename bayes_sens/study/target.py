"""Read a target population as shares of a study's strata."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core.checks import listing
from bayes_sens.core.columns import as_days, as_frame, complete_rows, row_weights
from bayes_sens.core.options import option
from bayes_sens.core.strata import Strata
from bayes_sens.study.rows import Rows

BEYOND = 0.01  # of a target, which may lie outside the range of a covariate in the study
BEYOND_ROWS = 10  # or as much as this many of the study's rows, since a like sample has some beyond it too


def target_shares(
    rows: Rows, strata: Strata, target: Any, weights: str | None
) -> tuple[np.ndarray, list[str]]:
    """Also say where the target lies outside the study's range."""
    beyond: list[str] = []
    if isinstance(target, pd.Series | Mapping):
        if weights is not None:
            raise ValueError(
                f"A Series holds the shares themselves, so it takes no weights. Leave {option('weights')} out."
            )
        given = pd.Series(target, name="target")
        stratum, weight = strata.index.get_indexer(given.index), row_weights(given)
        strangers: Any = given.index[stratum < 0]
    else:
        target, _ = complete_rows(as_frame(target), [*strata.covariates, *([weights] if weights else [])])
        weight = row_weights(target[weights]) if weights else np.ones(len(target))
        beyond += _beyond_range(rows, strata, target, weight)
        stratum = _locate(strata, target)
        others = target.loc[stratum < 0, list(strata.covariates)]
        strangers = others.drop_duplicates().itertuples(index=False, name=None)
    if lost := weight[stratum < 0].sum() / weight.sum():
        raise ValueError(
            f"{100 * lost:.3g}% of the target is in strata that the study lacks, such as {listing(strangers, 3)}; "
            f"it has {listing(strata.index)}. Match the labels, use a coarser {option('by')}, or leave those rows out."
        )
    return np.bincount(stratum[stratum >= 0], weight[stratum >= 0], len(strata)) / weight.sum(), beyond


def _beyond_range(rows: Rows, strata: Strata, target: pd.DataFrame, weight: np.ndarray) -> Iterator[str]:
    """The outer bins are open, so they would take in values that the study never saw."""
    for name in strata.covariates:
        own = rows.sample.covariates[name].values
        if own is None:
            continue
        values = pd.to_numeric(as_days(target[name]).astype(object), errors="coerce").to_numpy(float)
        beyond = np.average((values < own.min()) | (values > own.max()), weights=weight)
        if beyond > min(max(BEYOND, BEYOND_ROWS / len(rows.source.index)), 10 * BEYOND):
            yield (
                f"{beyond:.0%} of the target has {name!r} outside the study's range, {own.min():g} to "
                f"{own.max():g}, where the data say nothing of the effect."
            )


def _locate(strata: Strata, rows: pd.DataFrame) -> np.ndarray:
    codes = {name: covariate.codes_in(rows[name]) for name, covariate in strata.covariates.items()}
    coded = {name: replace(strata.covariates[name], codes=values.clip(0)) for name, values in codes.items()}
    known = np.all([values >= 0 for values in codes.values()], axis=0)
    return np.where(known, strata.locate(coded, len(rows)), -1)
