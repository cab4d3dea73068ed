"""The terms of a regression: main effects, then the interactions, curves and levels that the data demand."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations

import numpy as np

from bayes_sens.core.columns import Covariate, label
from bayes_sens.core.regression import design_matrix
from bayes_sens.core.strata import group_rows

MAX_COLUMNS = 200  # of one term
SPIKE = 0.05  # the share of rows at a covariate's least value that makes it a level of its own
KNOTS = (5, 9, 17, 33)  # each set holds the one before


@dataclass(frozen=True, eq=False)
class Factor:
    """One covariate, or the cells of several, in some form."""

    names: tuple[str, ...]
    columns: np.ndarray  # standardised
    form: str = "{}"  # in words
    finer: int = 0  # the next number of knots, for a spline


Term = tuple[Factor, ...]  # their product


def columns_of(term: Term) -> np.ndarray:
    return reduce(
        lambda a, b: (a.T[:, None] * b.T).reshape(-1, len(a)).T, (factor.columns for factor in term)
    )


def width(term: Term) -> int:
    return math.prod(factor.columns.shape[1] for factor in term)


def names_in(term: Term) -> list[str]:
    return [name for factor in term for name in factor.names]


def in_words(term: Term) -> str:
    return " by ".join(factor.form.format(", ".join(factor.names)) for factor in term)


@dataclass(frozen=True, eq=False)
class Design:
    """Covariates without bins, and the terms added to their main effects."""

    covariates: Mapping[str, Covariate]
    weight: np.ndarray  # of each row
    added: tuple[Term, ...] = ()

    @cached_property
    def mains(self) -> tuple[Factor, ...]:
        columns = design_matrix(list(self.covariates.values())) if self.covariates else np.empty((0, 0))
        ends = np.cumsum([len(c.levels) or 1 for c in self.covariates.values()])
        return tuple(
            self._factor([name], part[:, bool(c.levels) :])
            for (name, c), part in zip(self.covariates.items(), np.hsplit(columns, ends), strict=False)
        )

    @cached_property
    def ends(self) -> np.ndarray:
        """The number of columns up to the last main effect, and then up to each added term."""
        return np.cumsum([1 + sum(width((main,)) for main in self.mains), *map(width, self.added)])

    @cached_property
    def matrix(self) -> np.ndarray:
        parts = [*(main.columns for main in self.mains), *map(columns_of, self.added)]
        return np.vstack([np.ones(len(self.weight)), *(part.T for part in parts)]).T

    def changed(self, added: Sequence[Term], without: Sequence[str] = ()) -> "Design":
        """Return the design with other terms, or less some covariates and every term that holds them."""
        covariates = {name: c for name, c in self.covariates.items() if name not in without}
        kept = tuple(term for term in added if set(without).isdisjoint(names_in(term)))
        design = replace(self, covariates=covariates, added=kept)
        vars(design)["mains"] = tuple(main for main in self.mains if main.names[0] in covariates)
        return design

    def forms(self) -> Iterator[Factor]:
        """Offer each continuous covariate's other forms, and the cells of all the categories."""
        for main in self.mains:
            values = self.covariates[main.names[0]].values
            if values is None:
                continue
            yield self._factor(main.names, main.columns**2, "the square of {}")
            if (least := values.min()) > 0:
                yield self._factor(main.names, np.log(values)[:, None], "the log of {}")
            elif np.average(values == least, weights=self.weight) > SPIKE:
                yield self._factor(main.names, (values == least)[:, None], f"{{}} at {label(least)}")
            yield from self.spline(main.names[0], KNOTS[0])
            if not (values % 1).any():
                yield from self._levels(
                    main.names, np.unique(values, return_inverse=True)[1], "the levels of {}"
                )
        categories = {name: c for name, c in self.covariates.items() if c.values is None}
        if len(categories) > 3:
            cell, _ = group_rows(list(categories.values()), len(self.weight))
            yield from self._levels(list(categories), cell, "the cells of {}")

    def spline(self, name: str, knots: int) -> Iterator[Factor]:
        """Offer a natural cubic spline with knots at quantiles, unless too many of them are tied."""
        x = self.mains[list(self.covariates).index(name)].columns[:, 0]
        step = 1 + len(x) // 100_000
        shares = np.linspace(0, 1, knots).clip(0.01, 0.99) - 1e-12
        at = np.unique(np.quantile(x[::step], shares, weights=self.weight[::step], method="inverted_cdf"))
        if len(at) > 2:
            beyond = np.maximum(x - at[:, None], 0)
            cubes = beyond * beyond * beyond
            slopes = (cubes[:-1] - cubes[-1]) / (at[-1] - at[:-1, None])
            spline = self._factor([name], (slopes[:-1] - slopes[-1]).T, "a spline of {}")
            yield replace(spline, finer=next((more for more in KNOTS if more > knots), 0))

    def pairs(self) -> list[Term]:
        return [pair for pair in combinations(self.mains, 2) if 0 < width(pair) <= MAX_COLUMNS]

    def _levels(self, names: Sequence[str], codes: np.ndarray, form: str) -> Iterator[Factor]:
        if 2 <= codes.max() <= MAX_COLUMNS:
            yield self._factor(names, (codes == np.arange(1, codes.max() + 1)[:, None]).T, form)

    def _factor(self, names: Sequence[str], columns: np.ndarray, form: str = "{}") -> Factor:
        share = self.weight / self.weight.sum()
        centred = np.asfortranarray(columns - share @ columns)
        spread = np.sqrt(share @ centred**2)
        return Factor(tuple(names), centred / np.where(spread > 0, spread, 1), form)
