"""Add terms to a design, one at a time, while a score test demands one.

Every response shares the terms. So one that predicts the treatment well and the outcome weakly, which biases an
estimate most for how hard it is to see, still enters the outcome model.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, groupby, islice, pairwise
from typing import Any

import numpy as np
from scipy.special import chdtri

from bayes_sens.core.regression import SEPARATION_PENALTY, Regression, Regressor, gram, pieces
from bayes_sens.core.terms import KNOTS, MAX_COLUMNS, Design, Factor, Term, columns_of, names_in, width

LEVEL = 0.05  # for each of: forms of one covariate, pairs, and longer products
THRESHOLDS = 100  # as many tests as the search for one is taken to be
MAX_ADDED = 30
SHORTLIST = 24  # products that are tested in full in a round
ALL_TRIPLES = 50_000_000  # rows times columns of all the pairs, up to which every triple is screened


@dataclass(frozen=True, eq=False)
class Response:
    """What one regression predicts. Arrays cover every row of the design, and `rows` picks those that it fits."""

    rows: np.ndarray
    y: np.ndarray  # the mean of each row's people
    logistic: bool
    count: np.ndarray  # people
    squares: np.ndarray  # the sum of their squared weights
    scatter: Any = 0.0  # and of their squared weights times their squared distance from y
    penalty: float = SEPARATION_PENALTY

    @cached_property
    def room(self) -> float:
        """The most columns that added terms may bring a model to."""
        people = self.count * self.rows
        events = people @ self.y
        return min(events, people.sum() - events) / 2 if self.logistic else people.sum() / 1.5

    @cached_property
    def index(self) -> Any:
        """`rows` in the form that is quickest to take."""
        return slice(None) if self.rows.all() else np.flatnonzero(self.rows)

    def of(self, columns: np.ndarray) -> np.ndarray:
        """Return its rows of a matrix."""
        return columns if isinstance(self.index, slice) else columns.T.take(self.index, axis=1).T

    def fit(self, design: Design, narrower: "Fit | None" = None) -> "Fit":
        columns = max(end for end in design.ends if end <= max(self.room, design.ends[0]))
        if narrower and narrower.matrix.shape[1] == columns:
            return replace(narrower, design=design)
        matrix = design.matrix[:, :columns]
        extrapolates = columns > design.ends[0] and not self.rows.all()
        everyone = design.products[:columns, :columns] if extrapolates else None
        regressor = Regressor(self.of(matrix), self.y[self.index], design.weight[self.index], everyone)
        return Fit(self, design, matrix, regressor, self.regress(regressor, design, narrower))

    def regress(self, regressor: Regressor, design: Design, like: "Fit | None", **options: Any) -> Regression:
        if like and like.regression.logistic:
            options |= {"start": like.logits, "separated": like.regression.separated}
        return regressor.fit(self.logistic, ends=design.ends, penalty=self.penalty, **options)


@dataclass(frozen=True, eq=False)
class Fit:
    response: Response
    design: Design
    matrix: np.ndarray
    regressor: Regressor  # of the response's rows
    regression: Regression

    def on(self, names: Collection[str]) -> "Fit":
        """Refit with the terms that are made of these covariates alone."""
        columns = self.design.columns_of(names)[: self.matrix.shape[1]]
        refit = self.response.regress(
            self.regressor, self.design, self, columns=columns, curvature=self._curvature
        )
        return replace(self, regression=refit)

    def root(self) -> np.ndarray:
        """Times its transpose, the inverse of the weighted information."""
        return self.regression.root(self._curvature) / np.sqrt(self.design.weight @ self.response.rows)

    @cached_property
    def logits(self) -> np.ndarray:
        """Of the response's rows."""
        return self.regression.linear_predictor(self.regressor.design).clip(-8, 8)

    @cached_property
    def values(self) -> np.ndarray:
        return self.regression.predict(self.matrix)

    @cached_property
    def link(self) -> np.ndarray:
        return self.values * (1 - self.values) if self.regression.logistic else np.ones(len(self.matrix))

    @cached_property
    def score(self) -> np.ndarray:
        return self.design.weight * (self.response.y - self.values) * self.response.rows

    @cached_property
    def variance(self) -> np.ndarray:
        """Of each row's score. Either estimate alone would take a rare event, or its absence, for a finding."""
        response, residual = self.response, (self.response.y - self.values) ** 2
        if self.regression.logistic:
            residual = (residual + self.link) / 2
        rounding = 1e-16 * np.mean(response.y**2)
        return (response.squares * (residual + rounding) + response.scatter) * response.rows

    @cached_property
    def _curvature(self) -> Any:
        return self.regressor.curvature(self.link[self.response.index]) if self.regression.logistic else None

    @cached_property
    def _tested(self) -> tuple[np.ndarray, ...]:
        """What every test needs: the root, the covariance of the features' scores, and three weights of the rows."""
        root, rows = self.root(), self.response.index
        score, variance = self.score[rows], self.variance[rows]
        products = root.T @ gram(self.regressor.design, variance) @ root
        return root, products, score, variance, (self.design.weight * self.link)[rows]

    def tests(self, terms: Sequence[Term], cluster: np.ndarray | None) -> np.ndarray:
        """Return the score statistic for adding each term, and its degrees of freedom."""
        found, room = np.zeros((len(terms), 2)), self.response.room - self.design.ends[-1]
        if not (tested := {i: term for i, term in enumerate(terms) if width(term) <= room}):
            return found
        root, products, score, variance, slope = self._tested
        parts = [slice(*ends) for ends in pairwise(np.cumsum([0, *map(width, tested.values())]))]
        own, index = self.regressor.design, self.response.index
        moments, fitted = np.zeros((parts[-1].stop, 2 * own.shape[1] + 1)), score @ own @ root
        plains = [np.zeros((width(term),) * 2) for term in tested.values()]
        for rows in pieces(len(own), len(moments)):
            chosen = rows if isinstance(index, slice) else index[rows]
            columns = np.vstack([columns_of(term, chosen).T for term in tested.values()])
            moments += (
                columns @ np.vstack([score[rows], own[rows].T * slope[rows], own[rows].T * variance[rows]]).T
            )
            columns *= np.sqrt(variance[rows])
            for plain, part in zip(plains, parts, strict=True):
                plain += columns[part] @ columns[part].T
        # The columns count by what is left of them after their regression on the features.
        explained, shared = (half @ root for half in np.hsplit(moments[:, 1:], 2))
        scores, excess = moments[:, 0] - explained @ fitted, explained @ products - shared
        for (i, term), plain, part in zip(tested.items(), plains, parts, strict=True):
            if cluster is None:
                information = plain + explained[part] @ excess[part].T - shared[part] @ explained[part].T
            else:
                left = columns_of(term, index).T - explained[part] @ root.T @ own.T
                sums = np.array([np.bincount(cluster[index], score * column) for column in left])
                information = sums @ sums.T
            values, axes = np.linalg.eigh(information)
            kept = values > 1e-8 * plain.max()
            found[i] = np.sum((scores[part] @ axes[:, kept]) ** 2 / values[kept]), kept.sum()
        return found


def select_terms(
    design: Design, responses: Sequence[Sequence[Response]], cluster: np.ndarray | None = None
) -> tuple[Design, list[list[Fit]]]:
    """Return the design with the terms that the data demand, and its fits.

    The statistics of the responses in one list, such as the outcome in each arm, are summed.
    """
    fits = [[response.fit(design) for response in group] for group in responses]
    forms: list[Term] = [(form,) for form in design.forms()]
    finer = {name: iter(KNOTS[1:]) for name in design.covariates}
    shared = {name for name in design.covariates if _is_of_clusters(design, name, cluster)}

    def passing(levels: dict[Term, float]) -> dict[Term, float]:
        """Return the terms that pass, each with its best statistic over the critical value."""
        ratios: dict[Term, float] = {}
        for by, group in groupby(levels, lambda term: shared.issuperset(names_in(term))):
            terms = list(group)
            level = np.array([levels[term] for term in terms]) / len(fits)
            tests = [np.sum([fit.tests(terms, cluster if by else None) for fit in each], 0) for each in fits]
            statistic, df = np.transpose(tests, (2, 0, 1))
            ratios.update(zip(terms, (statistic / chdtri(df.clip(1), level)).max(axis=0), strict=True))
        return {term: ratios[term] for term in levels if ratios[term] > 1}

    while len(design.added) < MAX_ADDED:
        waiting = {term: LEVEL / len(forms) for term in forms if term not in design.added}
        waiting |= _promising_products(design, fits)
        before = design
        while len(design.added) < MAX_ADDED and (passed := passing(waiting)):
            best = max(passed, key=passed.__getitem__)
            name, *others = names_in(best)
            if not others:  # a curve may be a threshold, which takes a search to find
                steps = design.step(name, [(fit.score, fit.variance) for fit in chain(*fits)])
                rivals = passing({(step,): waiting[best] / THRESHOLDS for step in steps})
                best = next((step for step in rivals if rivals[step] > passed[best]), best)
            waiting = {term: waiting[term] for term in passed if term is not best}
            design = design.with_term(best)
            fits = [[fit.response.fit(design, fit) for fit in group] for group in fits]
            if not others and (knots := next(finer[name], 0)):
                forms += [(spline,) for spline in design.spline(name, knots)]
        if design is before:
            break
    return design, fits


def _is_of_clusters(design: Design, name: str, cluster: np.ndarray | None) -> bool:
    """Whether a covariate is the same throughout each cluster, so that only clusters can vouch for its terms."""
    if cluster is None:
        return False
    covariate, first = design.covariates[name], np.unique(cluster, return_index=True)[1]
    values = np.asarray(covariate.codes if covariate.values is None else covariate.values)
    return bool((values == values[first][cluster]).all())


def _promising_products(design: Design, fits: Sequence[Sequence[Fit]]) -> dict[Term, float]:
    """Rank products of a term and a factor by a rough score test. Return the best, with their levels."""
    mains, pairs = [main for main in design.mains if width((main,))], design.pairs()
    if len(mains) < 2:
        return {}
    factors = [*mains, *(term[0] for term in design.added if len(term) == 1)]
    all_triples = sum(map(width, pairs)) <= min(ALL_TRIPLES / len(design.weight), 2 * MAX_COLUMNS)
    stems = list(
        dict.fromkeys([*((main,) for main in mains), *design.added, *(pairs if all_triples else ())])
    )
    starts = [np.cumsum([0, *map(width, terms)])[:-1] for terms in (stems, [(each,) for each in factors])]
    sizes = np.outer([width(stem) for stem in stems], [width((each,)) for each in factors])
    deviates, each = np.full(sizes.shape, -np.inf), iter(_rough_squares(stems, factors, list(chain(*fits))))
    for group in fits:
        squares = sum(islice(each, len(group)))
        summed = np.add.reduceat(np.add.reduceat(squares, starts[0]), starts[1], axis=1)
        deviates = np.maximum(deviates, np.sqrt(summed) - np.sqrt(sizes * len(group)))
    found: dict[frozenset[Any], Term] = {}
    known = set(map(frozenset, design.added))
    for stem, last in zip(*np.unravel_index(np.argsort(-deviates, axis=None), sizes.shape), strict=True):
        if len(found) == SHORTLIST or deviates[stem, last] < 0.5:
            break
        term = (*stems[stem], factors[last])
        if design.allows(term) and frozenset(term) not in known:
            found.setdefault(frozenset(term), term)
    longer = len(stems) * len(factors) - len(mains) ** 2
    return {
        term: LEVEL / (len(pairs) if set(term) <= set(mains) and len(term) == 2 else longer)
        for term in found.values()
    }


def _rough_squares(stems: Sequence[Term], factors: Sequence[Factor], fits: Sequence[Fit]) -> np.ndarray:
    """Return, by fit, the squared deviate of each column of the stems times each column of the factors."""
    total: Any = 0.0
    for rows in pieces(len(fits[0].matrix), sum(map(width, stems))):
        left = np.vstack([columns_of(stem, rows).T for stem in stems])
        right = np.vstack([factor.columns[rows].T for factor in factors])
        scores = np.vstack([right * fit.score[rows] for fit in fits])
        variances = np.vstack([right * right * fit.variance[rows] for fit in fits])
        total += np.stack([scores @ left.T, variances @ (left * left).T])
    return (total[0] ** 2 / (total[1] + 1e-300)).reshape(len(fits), -1, total.shape[-1]).mT
