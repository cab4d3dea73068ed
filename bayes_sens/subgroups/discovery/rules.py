"""Rules about a person's covariates: in words, and applied to any table."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_sens.core.columns import Covariate, as_days, label, numbers
from bayes_sens.core.options import option
from bayes_sens.subgroups.bounds.sample import spelling

MAX_LEVELS = 100
MAX_CUTS = 63


@dataclass(frozen=True, eq=False)
class Feature:
    """A covariate as the tree sees it: each row's level, or its place among round cut points."""

    covariate: Covariate
    bins: np.ndarray
    cuts: np.ndarray | None
    spell: Callable[[float], str] = label

    @classmethod
    def of(cls, covariate: Covariate, column: pd.Series, categorical: bool) -> "Feature":
        """Numbers keep their order, however few they are, unless they are named `categorical`."""
        counted = column.dtype.kind in "iuf" and len(covariate.levels) > 2 and not categorical
        if covariate.values is not None or counted:
            cuts = _round_cuts(values := numbers(as_days(column)))
            return cls(covariate, np.searchsorted(cuts, values), cuts, spelling(column))
        if len(covariate.levels) > MAX_LEVELS:
            raise ValueError(
                f"The covariate {covariate.name!r} has {len(covariate.levels):,} levels and the limit is "
                f"{MAX_LEVELS}. Merge its levels, or pass it as {option('group')}."
            )
        return cls(covariate, np.asarray(covariate.codes, dtype=int), None)

    @property
    def n_bins(self) -> int:
        return len(self.covariate.levels) if self.cuts is None else len(self.cuts) + 1

    @property
    def rank(self) -> np.ndarray:
        """A number for each row, to sort by. Levels go by their size, so that their spelling hardly matters."""
        if (values := self.covariate.values) is not None:
            return values / (np.ptp(values) or 1.0)
        return np.bincount(self.bins)[self.bins] + self.bins / 1e6

    def bins_in(self, column: pd.Series) -> np.ndarray:
        """The bins of other rows; negative for a gap or an unknown level."""
        if self.cuts is None:
            return self.covariate.codes_in(column)
        bins, known = np.full(len(column), -1), column.notna().to_numpy()
        bins[known] = np.searchsorted(self.cuts, numbers(as_days(column[known])))
        return bins

    def words(self, allowed: np.ndarray) -> str:
        name, inside = self.covariate.name, np.flatnonzero(allowed)
        if self.cuts is None:
            levels = np.array(self.covariate.levels, dtype=object)
            if len(inside) == 1:
                return f"{name} = {levels[inside[0]]}"
            if len(inside) == len(levels) - 1:
                return f"{name} != {levels[~allowed][0]}"
            return f"{name} in {{{', '.join(levels[inside])}}}"
        low, high = (self.spell(self.cuts[at % len(self.cuts)]) for at in (inside[0] - 1, inside[-1]))
        if allowed[0]:
            return f"{name} <= {high}"
        return f"{name} > {low}" if allowed[-1] else f"{low} < {name} <= {high}"


Rule = dict[Feature, np.ndarray]  # for each feature that matters, which bins are allowed


def in_words(rule: Rule) -> str:
    return " and ".join(feature.words(allowed) for feature, allowed in rule.items()) or "everyone"


def first_met(rules: list[Rule], rows: pd.DataFrame) -> np.ndarray:
    """The position of the rule that each row meets, or -1."""
    bins = {feature: feature.bins_in(rows[feature.covariate.name]) for feature in set().union(*rules)}
    met = np.full(len(rows), -1)
    for position, rule in enumerate(rules):
        meets = [(bins[feature] >= 0) & allowed[bins[feature].clip(0)] for feature, allowed in rule.items()]
        met[np.logical_and.reduce([met < 0, *meets])] = position
    return met


def _round_cuts(values: np.ndarray) -> np.ndarray:
    """Between each two neighbouring values, or quantiles if there are many, the number with the fewest digits."""
    marks = np.unique(values)
    if len(marks) > MAX_CUTS + 1:
        marks = np.unique(
            np.quantile(values, (np.arange(MAX_CUTS + 1) + 0.5) / (MAX_CUTS + 1), method="lower")
        )
        marks = np.union1d(marks, values.max())
    steps = 10.0 ** (np.ceil(np.log10(np.abs(marks).max() or 1)) + 1 - np.arange(16))[:, None]
    rounded = np.ceil(marks[:-1] / steps - 1e-9) * steps
    roundest = rounded[np.argmax(rounded < marks[1:] - 1e-9 * steps, axis=0), np.arange(len(marks) - 1)]
    return np.unique([float(label(cut)) for cut in roundest])
