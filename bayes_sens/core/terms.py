"""The terms of a regression: main effects, then the interactions, curves and levels that the data demand."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations
from typing import Any

import numpy as np

from bayes_sens.core.columns import Covariate, is_whole, label
from bayes_sens.core.regression import gram, pieces, widths_of
from bayes_sens.core.strata import group_rows

MAX_COLUMNS = 200  # of one term
SPIKE = 0.05  # the share of rows at a covariate's least value that makes it a level of its own
LEAST_LEVEL = 10  # people, with whom a whole number can be a level of its own
KNOTS = (6, 11, 21, 41)  # each form that a covariate is given brings the next spline on offer


@dataclass(frozen=True, eq=False)
class Factor:
    """One covariate, or the cells of several, in some form."""

    names: tuple[str, ...]
    columns: np.ndarray  # standardised
    form: str = "{}"  # in words


Term = tuple[Factor, ...]  # their product


def columns_of(term: Term, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
    taken = (
        f.columns.T[:, rows] if isinstance(rows, slice) else f.columns.T.take(rows, axis=1) for f in term
    )
    return reduce(lambda a, b: (a[:, None] * b).reshape(-1, a.shape[1]), taken).T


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
    count: Any = 1.0  # of each row's people

    @cached_property
    def _main(self) -> tuple[np.ndarray, tuple[Factor, ...]]:
        """Ones and the main effects, as a matrix and as factors that are views of it."""
        covariates = list(self.covariates.values())
        widths = [width - bool(c.levels) for width, c in zip(widths_of(covariates), covariates, strict=True)]
        matrix, mains = np.empty((len(self.weight), 1 + sum(widths)), order="F"), []
        matrix[:, 0] = 1
        for (name, c), size, end in zip(self.covariates.items(), widths, 1 + np.cumsum(widths), strict=True):
            columns = matrix[:, end - size : end]
            columns.T[:] = c.values if c.codes is None else c.codes == np.arange(1, size + 1)[:, None]
            mains.append(self._factor([name], columns))
        return matrix, tuple(mains)

    @property
    def mains(self) -> tuple[Factor, ...]:
        return self._main[1]

    @cached_property
    def ends(self) -> np.ndarray:
        """The number of columns up to the last main effect, and then up to each added term."""
        return np.cumsum([1 + sum(width((main,)) for main in self.mains), *map(width, self.added)])

    @cached_property
    def matrix(self) -> np.ndarray:
        main = self._main[0]
        return np.vstack([main.T, *(columns_of(term).T for term in self.added)]).T if self.added else main

    @cached_property
    def products(self) -> np.ndarray:
        return gram(self.matrix, self._share)

    def with_term(self, term: Term) -> "Design":
        """Add a term after the shorter products in it, which it would else stand in for where a level is absent."""
        known = set(map(frozenset, self.added))
        shorter = (part for size in range(2, len(term)) for part in combinations(term, size))
        design = replace(
            self, added=(*self.added, *(part for part in shorter if frozenset(part) not in known), term)
        )
        vars(design).update(_main=self._main, _exclusive=self._exclusive)
        return design

    def in_words(self) -> list[str]:
        """Name the added terms, less the products that a longer one holds."""
        return [
            in_words(term)
            for term in self.added
            if len(term) == 1 or not any(set(term) < set(other) for other in self.added)
        ]

    def columns_of(self, names: Collection[str]) -> np.ndarray:
        """Return which columns are made of these covariates alone."""
        terms = [(), *((main,) for main in self.mains), *self.added]
        return np.repeat([set(names_in(term)).issubset(names) for term in terms], list(map(width, terms)))

    def forms(self) -> Iterator[Factor]:
        """Offer each continuous covariate's other forms, and the cells of all the categories."""
        for main in self.mains:
            values = self.covariates[main.names[0]].values
            if values is None:
                continue
            yield from self.curves(main)
            yield from self.spline(main.names[0], KNOTS[0])
            if is_whole(values):
                yield from self._levels(
                    main.names, np.unique(values, return_inverse=True)[1], "the levels of {}"
                )
        categories = {name: c for name, c in self.covariates.items() if c.values is None}
        if len(categories) > 3:
            cell, _ = group_rows(list(categories.values()), len(self.weight))
            yield from self._levels(list(categories), cell, "the cells of {}")

    def curves(self, main: Factor) -> Iterator[Factor]:
        """Offer a continuous covariate's forms of one column."""
        if (values := self.covariates[main.names[0]].values) is None:
            return
        yield self._factor(main.names, main.columns**2, "the square of {}")
        if (least := values.min()) > 0:
            yield self._factor(main.names, np.log(values)[:, None], "the log of {}")
        elif self._share @ (values == least) > SPIKE:
            yield self._factor(main.names, (values == least)[:, None], f"{{}} at {label(least)}")

    def spline(self, name: str, knots: int) -> Iterator[Factor]:
        """Offer a natural cubic spline with knots at quantiles, which crowd into the tails, unless they tie."""
        x = self.mains[list(self.covariates).index(name)].columns[:, 0]
        edge = 0.05 / knots
        shares = np.sin(np.linspace(0, np.pi / 2, knots)) ** 2
        shares = shares.clip(edge, 1 - edge) - 1e-12
        below = (self.weight[np.argsort(x)] if np.ptp(self.weight) else self.weight).cumsum()
        at = np.unique(np.sort(x)[np.searchsorted(below, shares * below[-1])])
        if len(at) > 2:
            slopes = np.c_[np.eye(len(at) - 1), -np.ones(len(at) - 1)] / (at[-1] - at[:-1, None])
            columns = np.empty((len(at) - 2, len(x)))
            for rows in pieces(len(x), 4 * len(at)):
                beyond = np.maximum(x[rows] - at[:, None], 0)
                columns[:, rows] = (slopes[:-1] - slopes[-1]) @ (beyond * beyond * beyond)
            columns -= (columns @ self._share)[:, None]
            variance, axes = np.linalg.eigh(gram(columns.T, self._share))
            kept = variance > 1e-13 * variance[-1]
            yield Factor((name,), ((axes[:, kept] / np.sqrt(variance[kept])).T @ columns).T, "a spline of {}")

    def step(self, name: str, scores: Sequence[tuple[np.ndarray, np.ndarray]]) -> Iterator[Factor]:
        """Offer the threshold at which some models' scores, each given with its variances, differ most."""
        found, place = np.unique(np.asarray(self.covariates[name].values), return_inverse=True)
        people = np.bincount(place, np.broadcast_to(self.count, len(place))).cumsum()
        squares = np.zeros(len(found))
        for score, variance in scores:
            below, spread = np.bincount(place, score).cumsum(), np.bincount(place, variance).cumsum()
            squares += below**2 / (spread * (1 - spread / (spread[-1] + 1e-300)) + 1e-9 * spread[-1] + 1e-300)
        squares *= np.minimum(people, people[-1] - people) >= max(LEAST_LEVEL, SPIKE * people[-1])
        if squares.any():
            at = squares.argmax()
            yield self._factor([name], (place > at)[:, None], f"{{}} above {found[at]:.6g}")

    def pairs(self) -> list[Term]:
        return [pair for pair in combinations(self.mains, 2) if self.allows(pair)]

    def allows(self, term: Term) -> bool:
        """Whether a product is worth a test: narrow enough, with no covariate twice or two dummies of one factor."""
        names = names_in(term)
        return (
            0 < width(term) <= MAX_COLUMNS
            and len(set(names)) == len(names)
            and self._exclusive.isdisjoint(map(frozenset, combinations(names, 2)))
        )

    @cached_property
    def _exclusive(self) -> set[frozenset[str]]:
        bits = {name: np.packbits(c.codes == 1) for name, c in self.covariates.items() if len(c.levels) == 2}
        return {frozenset((a, b)) for a, b in combinations(bits, 2) if not (bits[a] & bits[b]).any()}

    def _levels(self, names: Sequence[str], codes: np.ndarray, form: str) -> Iterator[Factor]:
        """The rare levels, or else the first, are the baseline."""
        people = np.bincount(codes, np.broadcast_to(self.count, len(codes)))
        own = np.flatnonzero(people >= LEAST_LEVEL)
        own = own[int(len(own) == len(people)) :]
        if 2 <= len(own) <= MAX_COLUMNS:
            yield self._factor(names, (codes == own[:, None]).T, form)

    @cached_property
    def _share(self) -> np.ndarray:
        return self.weight / self.weight.sum()

    def _factor(self, names: Sequence[str], columns: np.ndarray, form: str = "{}") -> Factor:
        """Standardise the columns, in place if they are floats."""
        columns = np.asfortranarray(columns, float)
        for column in columns.T:
            column -= self._share @ column
            column /= np.sqrt(self._share @ column**2) or 1
        return Factor(tuple(names), columns, form)
