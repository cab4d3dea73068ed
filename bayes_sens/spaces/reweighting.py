"""A study's rows as a mean shift needs them: standardised covariates, and sums that a tilt can reweight."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import hstack
from scipy.special import stdtr

from bayes_sens.core.checks import listing
from bayes_sens.core.columns import Covariate
from bayes_sens.core.strata import THIN_ARM, Strata, Sums, group_rows, membership
from bayes_sens.core.tilt import Cloud, Columns
from bayes_sens.study import Study
from bayes_sens.study.estimators import Imputation
from bayes_sens.study.row_noise import RowNoise
from bayes_sens.study.uncertainty import NOISY

EXACT_ROWS = 12_000  # distinct ones, above which a subsample stands in wherever many tilts are tried
FEW_ROWS = 4000
MAX_COLUMNS = 500
MAX_VALUES = 200_000_000  # rows times columns
MOMENTS = 24  # powers of the covariates, beyond the squares, on which the subsample matches the study
CHUNK = 2**14
AMOUNTS = Sums._fields.index("n_control")  # the fields before it are weighted sums


@dataclass(frozen=True, eq=False)
class Table:
    """The leading fields of Sums in each cell, with a row for each value of `whole` and of `few`."""

    whole: Any
    few: Any
    cell: np.ndarray  # of each row that shows the noise

    @cached_property
    def totals(self) -> tuple[np.ndarray, np.ndarray]:
        return self.whole.sum(axis=0), self.few.sum(axis=0)


class Reweighting:
    """Rows with the same covariates are merged where that leaves few."""

    def __init__(self, study: Study, weights: np.ndarray, of: Sequence[str]) -> None:
        """`weights` combine the arms' means into what is the same for everyone if the effect is."""
        rows, sample = study.rows, study.rows.sample
        self._rows, self._uncertainty, self._weights, self._tolerance = (
            rows,
            study.uncertainty,
            weights,
            study.tolerance,
        )
        covariates = [sample.covariates[name] for name in of]
        self._tables: dict[tuple[str, ...], Table] = {}
        self._group, examples = _merged(covariates, len(sample))
        share = self._total(rows.weight * rows.population)
        labels, moments, x = _standardised([c.take(examples) for c in covariates], share)
        whole = Cloud(x, share)
        self._picked, self._expansion = self._subsample(whole)
        self._at = self._picked if self._group is None else self._group[self._picked]
        self.x = x[:, self._at]  # of the rows that show the noise
        few = whole if len(whole) <= EXACT_ROWS else self._matched(whole)
        self.columns = Columns(labels, moments, whole, few)
        self.people = np.array([self._total(sample.count * (sample.treated == arm)) for arm in (0, 1)])

    def __getstate__(self) -> dict[str, Any]:
        """Leave the study behind."""
        kept = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return kept | {"noise": self.noise, "alone": self.alone, "testable": self.testable}

    @cached_property
    def noise(self) -> RowNoise | None:
        return self._uncertainty.of_rows(self._picked, self._expansion) if self._uncertainty else None

    @cached_property
    def alone(self) -> Table:
        """What a mean shift with no other violation needs."""
        rows = self._rows
        fields = [rows.population, *rows.arm_terms(rows.sample.outcome, rows.fitted)]
        return self._table(fields, np.zeros(len(rows.sample), np.int8), 1)

    def table(self, cells: Strata) -> Table:
        if (key := tuple(cells.covariates)) not in self._tables:
            rows = self._rows
            fields = rows.per_person(rows.sample.outcome, rows.fitted)[:AMOUNTS]
            cell = rows.stratum_in(cells) if len(cells) > 1 else np.zeros(len(rows.sample), np.int8)
            self._tables = {key: self._table(fields, cell, len(cells))}
        return self._tables[key]

    @property
    def per_row(self) -> np.ndarray:
        """The standardised covariates of every row of the study."""
        return self.columns.whole.x if self._group is None else self.columns.whole.x[:, self._group]

    @cached_property
    def testable(self) -> np.ndarray:
        """Which columns vary with enough people of each arm on both sides to test whether the effect does too."""
        found = self.columns.sd > 0
        for item in np.flatnonzero([level is not None for _, level in self.columns.labels]):
            inside = self.people @ (self.columns.whole.x[item] > 0)
            found[item] &= min(*inside, *(self.people.sum(axis=1) - inside)) >= THIN_ARM
        return found

    @cached_property
    def slope_tests(self) -> np.ndarray:
        """For each testable column: the effect's slope in it, its sandwich error, and a two-sided p-value."""
        sample, noise, x, (first, second) = self._rows.sample, self.noise, self.x, self._weights
        assert noise is not None
        assert self._uncertainty is not None
        loadings = np.array([-self._weights @ self._rows.totals.sum(axis=1), first, first, second, second])
        slopes = self.columns.whole.x @ (self.alone.whole @ loadings)
        if sample.records.cluster is not None and x.shape[1] < len(sample):  # a subsample breaks clusters up
            noise, x = self._uncertainty.of_rows(np.arange(len(sample)), np.ones(len(sample))), self.per_row
        squares = noise.errors(x.T, loadings[:, None]) ** 2
        sandwich = variance = squares.sum(axis=0)
        # Satterthwaite's, which are few where a few people or clusters make most of the variance.
        df = 2 * variance**2 / ((squares**2).sum(axis=0) - variance**2 / len(squares)).clip(1e-300)
        if noise.drawn:
            # A posterior takes the people as given, but any covariate goes with their effects a little by chance.
            rows = self._rows
            effects = first * rows.fitted["mu0"] + second * rows.fitted["mu1"] + loadings[0]
            variance = variance + self.per_row**2 @ (
                (rows.weight * rows.population * effects) ** 2 / sample.count
            )
        else:
            # A level with no events in an arm shows no variance, so it gets at least that of the arm's residuals.
            least = (self._weights * self._rows.residual_sd) ** 2 @ (1 / self._scatter.clip(1e-12))
            df, variance = df.clip(1, getattr(self._uncertainty, "df", np.inf)), np.maximum(variance, least)
        error = np.sqrt(variance) + 1e3 * self._tolerance + 1e-300
        p = 2 * stdtr(df.clip(1, 1e9), -np.abs(slopes) / error)
        return np.array([slopes, np.sqrt(sandwich) + 1e-300, p])[:, self.testable]

    @property
    def _scatter(self) -> np.ndarray:
        """By arm and column, the sum of squares about the arm's mean."""
        x = self.columns.whole.x
        squares = np.array([self.people @ row**2 for row in x]).T
        return squares - (self.people @ x.T) ** 2 / self.people.sum(axis=1, keepdims=True)

    def replicates(self, cells: Strata, count: int, seed: int) -> np.ndarray:
        """Return how replicates move each cell's sums times each covariate: by replicate, covariate and sum."""
        assert self._uncertainty is not None
        moved = [self._uncertainty.replicates(cells, count, seed, times=x) for x in self.per_row]
        return np.stack([np.hstack(sums[:AMOUNTS]) for sums in moved], axis=1)

    def _total(self, per_row: np.ndarray) -> np.ndarray:
        return per_row if self._group is None else np.bincount(self._group, per_row)

    def _table(self, fields: Sequence[np.ndarray], cell: np.ndarray, size: int) -> Table:
        rows, columns, picked = self._rows, self.columns, self._picked
        if size == 1:
            whole: Any = np.empty((len(columns.whole), len(fields)), order="F")
            for column, field in zip(whole.T, fields, strict=True):
                column[:] = self._total(rows.weight * field)
        else:
            whole = hstack([membership(cell, size, rows.weight * field) for field in fields], format="csr")
            whole = whole if self._group is None else membership(self._group, len(columns.whole)).T @ whole
        if columns.few is columns.whole:
            return Table(whole, whole, cell[picked])
        # A few rows' residuals are far noisier than all of them, so they enter through the matching alone.
        sample, imputation = rows.sample, Imputation(rows.method.estimand)
        given = sample.treated[picked], sample.outcome[picked], sample.seen[picked]
        fitted = {name: rows.fitted[name][picked] for name in ("mu0", "mu1")}
        smooth = [field[picked] for field in fields]
        smooth[1:NOISY] = [term for arm in (0, 1) for term in imputation.terms(arm, *given, fitted)]
        share = columns.few.share
        few = np.hstack([membership(cell[picked], size, share * field).toarray() for field in smooth])
        return Table(
            whole, _calibrated(few, share, _powers(self.x), _moments(columns.whole.x, whole)), cell[picked]
        )

    def _subsample(self, whole: Cloud) -> tuple[Any, Any]:
        """Pick as many from each arm, by their weight, and more of those far out, where a tilt can put much of it."""
        rows, weight, treated = self._rows, self._rows.weight, self._rows.sample.treated
        if len(weight) <= EXACT_ROWS:
            return np.arange(len(weight)), np.ones(len(weight))
        if rows.method.of_treated:  # the controls that matter are those like the treated
            odds = np.where(treated, 1, 1 / (1 - rows.fitted["propensity"]).clip(0.01) - 1)
            weight = weight * np.where(treated, 1, odds + 0.25 * odds[~treated].mean())
        weight = weight / (2 * np.bincount(treated, weight))[1 * treated]
        far, total = np.zeros(len(whole)), self._total(weight)
        for x in whole.x:
            fourth = np.square(x * x)
            far += fourth / (fourth @ total + 1e-300) / len(whole.x)
        chance = (FEW_ROWS / 2 * weight * (1 + (far if self._group is None else far[self._group]))).clip(
            max=1
        )
        picked = np.flatnonzero(np.random.default_rng(0).random(len(chance)) < chance)
        return picked, 1 / chance[picked]

    def _matched(self, whole: Cloud) -> Cloud:
        """Weigh the subsample so that it has the study's means and correlations."""
        share = (self._rows.weight * self._rows.population)[self._picked] * self._expansion
        basis, wanted = _powers(self.x), _moments(whole.x, whole.share[:, None])
        if len(self.x) <= MOMENTS:
            first, second = np.triu_indices(len(self.x), 1)
            basis = np.vstack([basis, self.x[first] * self.x[second]])
            wanted = np.vstack([wanted, whole.correlation[first, second, None]])
        share = _calibrated(share[:, None], share, basis, wanted)[:, 0].clip(share / 10)
        return Cloud(self.x, share / share.sum())


def _merged(covariates: Sequence[Covariate], rows: int) -> tuple[np.ndarray | None, Any]:
    """Return each row's group and a row of each group, or None where there would be many."""
    coded = []
    for covariate in covariates:
        if covariate.values is not None:
            if len(np.unique(covariate.values[: 2 * EXACT_ROWS])) > EXACT_ROWS:
                return None, slice(None)
            codes, levels = pd.factorize(covariate.values, sort=True)
            covariate = replace(covariate, codes=codes, levels=tuple(levels))
        coded.append(covariate)
    group, examples = group_rows(coded, rows)
    return (group, examples) if len(examples) <= EXACT_ROWS else (None, slice(None))


def _standardised(
    covariates: Sequence[Covariate], share: np.ndarray
) -> tuple[list[Any], np.ndarray, np.ndarray]:
    """Return the labels, the means and standard deviations, and the values. Of two levels, the second will do."""
    items = [
        (c, code)
        for c in covariates
        for code in ([None] if c.values is not None else range(len(c.levels) == 2, len(c.levels)))
    ]
    if len(items) > (limit := min(MAX_COLUMNS, MAX_VALUES // len(share))):
        widest = sorted(covariates, key=lambda c: -len(c.levels))
        raise ValueError(
            f"A mean shift of {listing([c.name for c in widest], 3)} has {len(items):,} covariates and levels, and on "
            f"{len(share):,} rows the limit is {limit:,}. Shift fewer covariates, or join some levels."
        )
    x, moments = np.empty((len(items), len(share))), np.empty((2, len(items)))
    for row, own, (covariate, code) in zip(x, moments.T, items, strict=True):
        row[:] = covariate.values if code is None else covariate.codes == code
        mean = row @ share
        row -= mean
        sd = np.sqrt(row**2 @ share)
        own[:] = mean, (sd if sd > 1e-12 * abs(mean) else 0)
        row *= 1 / sd if own[1] else 0
    return [(c.name, None if code is None else c.levels[code]) for c, code in items], moments, x


def _powers(x: np.ndarray) -> np.ndarray:
    found, power = [np.ones((1, x.shape[1])), x, x * x], None
    for _ in range(2, min(MOMENTS // len(x), 6)):
        near = x.clip(-3, 3)
        found.append(power := near * (near * near if power is None else power))
    return np.vstack(found)


def _moments(x: np.ndarray, columns: Any) -> np.ndarray:
    parts = (slice(start, start + CHUNK) for start in range(0, x.shape[1], CHUNK))
    return sum(_powers(x[:, part]) @ columns[part] for part in parts)  # type: ignore[return-value]


def _calibrated(columns: np.ndarray, share: np.ndarray, basis: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Add to each column the least that makes its products with the basis those wanted."""
    weighted = basis * share
    return columns + weighted.T @ np.linalg.lstsq(weighted @ basis.T, wanted - basis @ columns, 1e-10)[0]
