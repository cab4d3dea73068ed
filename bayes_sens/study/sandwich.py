"""The sampling law of a study's sums, from how each person or cluster moves them, directly and through the models.

The sums are linear in a random multiplier for each independent unit. Normal multipliers on one random scale, that of
a t law, make the replicates; their covariance is the sandwich.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, issparse
from scipy.special import stdtrit

from bayes_sens.core.spread import RootNoise
from bayes_sens.core.strata import Strata, Sums, membership
from bayes_sens.study.estimators import Aipw, Predictions
from bayes_sens.study.row_noise import Path, RowNoise
from bayes_sens.study.rows import Rows
from bayes_sens.study.uncertainty import NOISY, Statistic
from bayes_sens.study.units import NoIntervalError, Units, units_of, unseen_events

VALUES_AT_ONCE = 4_000_000
MAX_EXACT = 300_000_000  # units times totals, above which a variance comes from replicates
MAX_ROOT = 640  # totals, likewise
VARIANCE_REPLICATES = 400


class Piece(NamedTuple):
    """One way in which the units move some totals: units by rows, times rows by parameters, times those by totals."""

    loading: Any
    design: Any
    onto: Any = None


class Sandwich:
    words = "the sandwich standard error with small-sample corrections"

    def __init__(self, rows: Rows) -> None:
        fitted = rows.fitted
        if not rows.method.weighs and any(fitted.model(name).design is None for name in ("mu0", "mu1")):
            # How a learner errs is unknown, so imputation borrows AIPW's formula.
            if (np.where(rows.sample.treated, fitted["propensity"], 1 - fitted["propensity"]) < 1e-12).any():
                raise NoIntervalError(
                    "There is no interval, since some propensities are 0 or 1. Use a smoother propensity model."
                )
            rows = Rows(fitted, Aipw(rows.method.estimand), rows.source, rows.target)
        self.rows, self.sample = rows, rows.sample
        self._moving = [name for name in fitted if fitted.model(name).design is not None]
        self._used = [name for name in self._moving if rows.method.uses(name)]
        self._roots: dict[tuple[str, ...], np.ndarray] = {}
        self.df = self._units.df

    @cached_property
    def covariance(self) -> np.ndarray:
        return self._arms.T @ self._arms

    def quantile(self, level: float) -> float:
        return float(stdtrit(self.df, level))

    def limits(self, statistic: Statistic, strata: Strata, level: float) -> np.ndarray:
        sums, stratum = strata.sums, self.rows.stratum_in(strata)
        slopes = _gradient(statistic, sums)
        combined = {
            name: [sum(slope[stratum] * field for slope, field in zip(slopes, fields, strict=True))]
            for name, fields in self._of_terms.items()
        }
        variance = sum(
            (part**2).sum(axis=0) for part in self._errors(self._by(strata, combined), len(strata))
        )
        df: Any = self.df
        if len(strata) > 1:  # a stratum has fewer people behind it than the study, and fewer events
            people = np.stack([sums.n_control, sums.n_treated]).clip(2)
            df = np.minimum(df, (1 / people).sum(axis=0) ** 2 / (1 / people**2 / (people - 1)).sum(axis=0))
            for arm in (0, 1) if self.sample.binary else ():
                risk = (sums.means[arm] / sums.share).clip(0, 1)
                variance += (slopes[1 + 2 * arm] * sums.share * unseen_events(risk, people[arm])) ** 2
        return statistic(sums) + np.outer([-1, 1], stdtrit(df, 0.5 + level / 2) * np.sqrt(variance))

    def noise(self, cells: Strata) -> RootNoise:
        key = tuple(cells.covariates)
        if key not in self._roots:
            root = self._root(self._by(cells, self._of_terms), NOISY * len(cells))
            if root.size > MAX_ROOT**2:
                return RootNoise(root, self.df)
            self._roots[key] = root
        return RootNoise(self._roots[key], self.df)

    def of_rows(self, picked: np.ndarray, expansion: np.ndarray) -> RowNoise:
        """The paths are the `_pieces`. A subsample keeps each person's variance, and the study's design effect."""
        units, rows, (group, totals) = self._units, self.rows, self.rows.groups
        on_picked = membership(picked, len(self.sample), np.sqrt(expansion)).T.tocsr()
        composition, outcome = units.composition @ on_picked, units.outcome @ on_picked
        kept = np.flatnonzero(np.diff(composition.indptr) + np.diff(outcome.indptr))
        per_weight, group = diags_array(1 / self.sample.weight[picked]), group[picked]
        members = membership(
            group, len(totals), rows.population[picked] / np.where(totals > 0, totals, 1)[group]
        )
        paths = [
            Path("value", [composition[kept] @ per_weight]),
            Path("y", [outcome[kept] @ per_weight]),
            Path("value", [composition[kept] @ members, membership(group, len(totals), -expansion).T]),
        ]
        for name in self._used:
            model = rows.fitted.model(name)
            features = model.design[picked] @ model.root
            pull = diags_array(expansion * np.broadcast_to(model.link, len(self.sample))[picked]) @ features
            paths.append(Path(name, [self._scores[name][kept] @ on_picked @ features, pull.T]))
        terms = {
            name: [f[picked] * rows.weight[picked] for f in fields] for name, fields in self._of_terms.items()
        }
        noise = RowNoise(terms, paths, None if units.survey is None else units.survey[kept])
        return noise.scaled(self.covariance, rows.totals) if len(picked) < len(self.sample) else noise

    def replicates(self, strata: Strata, count: int, seed: int, times: Any = 1.0) -> Sums:
        derivatives = self._derivatives(self.rows.per_person, self._moving)
        pieces = self._by(strata, {name: [times * f for f in fields] for name, fields in derivatives.items()})
        moved = np.vstack([self._moved(pieces, part) for part in self._multipliers(count, seed)])
        if self.df < 1e6:
            moved *= np.sqrt(self.df / np.random.default_rng([seed, 1]).chisquare(self.df, (count, 1)))
        return Sums(*np.hsplit(moved, len(Sums._fields)))

    @property
    def size(self) -> int:
        """The number of independent units."""
        return self._units.composition.shape[0]

    # How the rows move any totals

    def _derivatives(
        self, terms: Callable[[np.ndarray, Predictions], Sequence[np.ndarray]], models: Sequence[str]
    ) -> dict[str, Any]:
        """Return each person's terms, and their derivatives in the outcome and in some models' predictions."""
        y, fitted = self.sample.outcome, dict(self.rows.fitted)
        base, scale = terms(y, fitted), float(np.abs(y).max()) or 1.0
        found = {"value": base}
        for name in ["y", *models]:
            if name == "y":
                step, moved = scale, terms(y + scale, fitted)
            else:  # the terms are linear in all but the probabilities that they divide by
                p = fitted[name]
                step = scale if name.startswith("mu") else 1e-6 * np.minimum(p, 1 - p).clip(1e-6)
                moved = terms(y, fitted | {name: p + step})
            found[name] = [(after - before) / step for after, before in zip(moved, base, strict=True)]
        return found

    def _through(self, name: str, slope: Any) -> Any:
        """Return how totals with these derivatives in a model's predictions move with its summed score."""
        model = self.rows.fitted.model(name)
        weight = self.rows.weight * model.link
        pulled = (slope.T @ diags_array(weight) if issparse(slope) else slope.T * weight) @ model.design
        return model.root @ (pulled @ model.root).T

    def _pieces(self, derivatives: dict[str, Any]) -> list[Piece]:
        """`derivatives` holds matrices of rows by totals."""
        units, rows, (group, totals) = self._units, self.rows, self.rows.groups
        per_weight = diags_array(rows.weight / self.sample.weight)
        # A group's share of the population is fixed, so more of one of its rows means less of the others.
        members = membership(group, len(totals), rows.population / np.where(totals > 0, totals, 1)[group])
        by_group = membership(group, len(totals), rows.weight).T @ derivatives["value"]
        pieces = [
            Piece(units.composition, per_weight @ derivatives["value"]),
            Piece(units.outcome, per_weight @ derivatives["y"]),
            Piece(units.composition, members, -by_group),
            *(
                Piece(self._scores[name], self._design(name), self._through(name, derivatives[name]))
                for name in self._moving
                if name in derivatives
            ),
        ]
        if units.survey is not None:  # each unit counts by its distance from its survey stratum's mean
            means = self._survey_means
            pieces.append(Piece(units.survey, -sum(_dense(_product(means @ p.loading, p)) for p in pieces)))
        return pieces

    @cached_property
    def _survey_means(self) -> Any:
        survey: Any = self._units.survey
        return diags_array(1 / survey.sum(axis=0)) @ survey.T

    def _residual(self, name: str) -> np.ndarray:
        response = self.rows.fitted.response(name)
        return (response.y - self.rows.fitted[name]) * response.rows

    def _design(self, name: str) -> Any:
        return self.rows.fitted.model(name).design

    @cached_property
    def _scores(self) -> dict[str, Any]:
        """For each default model, the units' loadings on its rows' residuals."""
        scores = {}
        for name in self._moving:
            scores[name] = self._units.composition @ diags_array(self._residual(name))
            if name.startswith("mu"):
                scores[name] += self._units.outcome @ diags_array(1.0 * self.rows.fitted.response(name).rows)
        return scores

    def _influence(self, pieces: Sequence[Piece], width: int) -> Iterator[tuple[slice, Any]]:
        """Yield how each unit moves each total, some units at a time."""
        size = max(VALUES_AT_ONCE // width, 1)
        if max(self.size, len(self.sample)) <= size:
            yield (
                slice(None),
                sum(_dense(p.loading @ (p.design if p.onto is None else p.design @ p.onto)) for p in pieces),
            )
            return
        pieces = [
            p if issparse(p.design) else p._replace(design=np.ascontiguousarray(p.design)) for p in pieces
        ]
        for start in range(0, self.size, size):
            units = slice(start, start + size)
            yield units, sum(_dense(_product(piece.loading[units], piece)) for piece in pieces)

    def _multipliers(self, count: int, seed: int) -> Iterator[np.ndarray]:
        rng, size = np.random.default_rng(seed), max(VALUES_AT_ONCE // max(self.size, len(self.sample)), 1)
        for start in range(0, count, size):
            yield rng.standard_normal((min(size, count - start), self.size)).T[self._units.rank]

    @staticmethod
    def _moved(pieces: Sequence[Piece], multipliers: np.ndarray) -> np.ndarray:
        """Return the change in the totals, with a row for each column of multipliers."""
        changes = ((p.design.T @ (p.loading.T @ multipliers)).T for p in pieces)
        return sum(
            change if p.onto is None else change @ p.onto for p, change in zip(pieces, changes, strict=True)
        )  # type: ignore[return-value]

    # The arms' means

    @cached_property
    def _of_arms(self) -> dict[str, np.ndarray]:
        """`_derivatives` with a row for each arm, which depends on its own models and the propensity alone."""
        rows, sample = self.rows, self.sample
        found = {name: np.zeros((2, len(sample))) for name in ["value", "y", *self._used]}
        for arm in (0, 1):

            def mean(y: np.ndarray, p: Predictions, arm: int = arm) -> list[np.ndarray]:
                return [np.add(*rows.estimator.terms(arm, sample.treated, y, sample.seen, p))]

            own = [name for name in self._used if not name.endswith(str(1 - arm))]
            for name, [slope] in self._derivatives(mean, own).items():
                found[name][arm] = slope
        return found

    @cached_property
    def _through_models(self) -> dict[str, np.ndarray]:
        """How each arm's mean moves with each row's weighted residual in each model."""
        slopes = self._of_arms
        return {name: self._through(name, slopes[name].T).T @ self._design(name).T for name in self._used}

    @cached_property
    def _outcomes(self) -> np.ndarray:
        """And with its weighted outcome."""
        moved = self._of_arms["y"] * (self.rows.weight / self.sample.weight)
        for name in {"mu0", "mu1"}.intersection(self._used):
            moved += self._through_models[name] * self.rows.fitted.response(name).rows
        return moved

    @cached_property
    def _arms(self) -> np.ndarray:
        """How each unit moves each arm's mean. These are the `_pieces`, summed by row first since they are narrow."""
        units, rows, (group, totals) = self._units, self.rows, self.rows.groups
        moved = self._of_arms["value"] * rows.weight
        means = np.array([np.bincount(group, part) for part in moved]) / np.where(totals > 0, totals, 1)
        moved = moved / self.sample.weight - rows.population * means.take(group, axis=1)
        for name, through in self._through_models.items():
            moved += through * self._residual(name)
        arms = np.empty((self.size, 2), order="F")
        for arm in (0, 1):
            arms[:, arm] = units.composition @ moved[arm] + units.outcome @ self._outcomes[arm]
        return arms if units.survey is None else arms - units.survey @ (self._survey_means @ arms)

    @cached_property
    def _units(self) -> Units:
        return units_of(self.rows, self._outcomes.sum(axis=0) * self.sample.seen)

    # The strata's sums

    @cached_property
    def _of_terms(self) -> dict[str, Any]:
        return self._derivatives(lambda y, p: [self.rows.population, *self.rows.arm_terms(y, p)], self._used)

    def _by(self, strata: Strata, derivatives: dict[str, Any]) -> list[Piece]:
        """Make a total of each function of the rows in each stratum."""
        stratum = self.rows.stratum_in(strata)
        return self._pieces(
            {name: _spread(fields, stratum, len(strata)) for name, fields in derivatives.items()}
        )

    def _errors(self, pieces: Sequence[Piece], width: int, exact: bool = True) -> Iterator[np.ndarray]:
        """Yield rows whose products sum to the totals' covariance: each unit's influence, or else replicates."""
        if exact and self.size * width <= MAX_EXACT:
            yield from (part for _, part in self._influence(pieces, width))
        else:
            for part in self._multipliers(VARIANCE_REPLICATES, 0):
                yield self._moved(pieces, part) / np.sqrt(VARIANCE_REPLICATES)

    def _root(self, pieces: Sequence[Piece], width: int) -> np.ndarray:
        if width > MAX_ROOT:
            return np.vstack(list(self._errors(pieces, width, exact=self.size <= MAX_ROOT)))
        total: Any = sum(part.T @ part for part in self._errors(pieces, width))
        spread = np.sqrt(np.diag(total)) + 1e-150
        values, axes = np.linalg.eigh(total / np.outer(spread, spread))
        kept = values > 1e-13 * values[-1]
        return (axes[:, kept] * np.sqrt(values[kept])).T * spread


def _gradient(statistic: Statistic, sums: Sums) -> list[np.ndarray]:
    """Return a statistic's derivative in each noisy sum of its own stratum, by a complex step."""
    steps = (sums._replace(**{name: getattr(sums, name) + 1e-100j}) for name in Sums._fields[:NOISY])
    return [np.imag(statistic(moved)) * 1e100 for moved in steps]


def _spread(columns: Sequence[np.ndarray], group: np.ndarray, size: int) -> Any:
    """Return a matrix of rows by totals, with a total for each of the columns in each group."""
    values = np.stack(columns, axis=1)
    values[group < 0] = 0
    if size == 1:
        return values
    places = group.clip(0).astype(np.int32)[:, None] + size * np.arange(len(columns), dtype=np.int32)
    starts = np.arange(0, values.size + 1, len(columns))
    matrix = csr_array((values.ravel(), places.ravel(), starts), shape=(len(group), size * len(columns)))
    matrix.eliminate_zeros()
    return matrix


def _product(loading: Any, piece: Piece) -> Any:
    moved = loading @ piece.design
    return moved if piece.onto is None else moved @ piece.onto


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if issparse(matrix) else matrix
