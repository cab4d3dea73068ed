"""A problem with a mean shift: the tilt reweights the rows, and any other violation acts on the sums that result."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.sparse import issparse
from scipy.special import softmax

from bayes_sens.core.layers import applied, loadings
from bayes_sens.core.problem import Problem
from bayes_sens.core.spread import PAIRS, Noise, RootNoise, Sampled, Spread, Student
from bayes_sens.core.strata import THIN_ARM, Sums
from bayes_sens.core.tilt import AT_ONCE, Cloud, Tilts, distinct
from bayes_sens.spaces.covariate import about_estimate
from bayes_sens.spaces.joint import JointProblem
from bayes_sens.spaces.reweighting import Reweighting, Table

HANDFUL = 5  # people, who may not carry over half of a reversal
LENGTHS = 0.05 * 2.0 ** np.arange(9)  # of the tilts that a search tries first
STARTS = 3
LINE = 0.3 * np.sinh(np.arange(-250, 251) * 0.03)  # the tilts that a search of one covariate tries
GRID = 100  # bins of one covariate's tilts, in each of which the sampling error is worked out once
HOLDS = 3  # covariates that are held in turn, in the search for a reversal that many rows bear out
PILOT = 200  # tilts that measure how much of the effect's movement is noise
REFUSED = (
    f"A smaller reweighting reverses the decision, but it rests on a handful of rows, so it is refused: {HANDFUL} "
    f"people carry over half of it, or it leaves an arm worth under {THIN_ARM}."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Reweighted(Problem):
    rows: Reweighting
    table: Table
    kept: float = 1.0  # the part of what the tilt does to the sums that counts
    drift: np.ndarray | None = None  # of a replicate: how much more each sum moves with each mean

    @cached_property
    def _own(self) -> np.ndarray:
        return np.concatenate([np.full(len(b.assumed), isinstance(b, Tilts)) for b in self.blocks])

    @property
    def cost(self) -> int:
        return super().cost + len(self.rows.columns.few) // 10

    def _halves(self, a: Any) -> tuple[Any, Any]:
        """Return the tilt, and the other violations."""
        return (
            (a, np.empty((*np.shape(a)[:-1], 0)))
            if self._own.all()
            else (a[..., np.flatnonzero(self._own)], a[..., np.flatnonzero(~self._own)])
        )

    @cached_property
    def _rest(self) -> Problem:
        blocks = tuple(block for block in self.blocks if not isinstance(block, Tilts))
        return Problem(self.name, blocks, self.decision, self.cells)

    def _moved(self, b: Any) -> Any:
        """Return how far a tilt moves the table's totals."""
        if not isinstance(b, np.ndarray):
            few = self.table.few.toarray() if issparse(self.table.few) else self.table.few
            return self.rows.columns.few.sums(b, self._drifted(few)) - self.table.totals[1]
        if np.iscomplexobj(b):  # an imaginary step from one point
            cloud, matrix, _ = self._view(real := b.real[0])
            return self._moved(real) + 1j * b.imag @ cloud.slopes(real, matrix)
        cloud, matrix, totals = self._view(b)
        return cloud.sums(b, matrix) - totals

    def _view(self, b: np.ndarray) -> tuple[Cloud, Any, np.ndarray]:
        """Return the rows on which to try tilts, their table and its totals. One tilt of the study gets them all."""
        if b.ndim == 1 and self.drift is None:
            return self.rows.columns.whole, self.table.whole, self.table.totals[0]
        return self.rows.columns.few, self._drifted(self.table.few), self.table.totals[1]

    def _drifted(self, matrix: Any) -> Any:
        return matrix if self.drift is None else matrix + self.rows.columns.few.weighted @ self.drift

    def completed(self, replicates: list[Any], seed: int) -> list[Problem]:
        """A replicate has the study's covariates, and its own slope of each sum on each."""
        size, width, (values, axes) = len(self.cells), self.table.few.shape[1], self.rows.columns.few.axes
        moved = self.rows.replicates(self.cells, len(replicates), seed)[..., :width]
        moved -= moved[..., :size].sum(axis=-1, keepdims=True) * self.table.totals[0]
        drifts = (axes / values) @ axes.T @ moved
        return [replace(each, drift=drift) for each, drift in zip(replicates, drifts, strict=True)]

    def means(self, a: Any) -> tuple[Any, Any]:
        (b, others), size = self._halves(a), len(self.cells)
        moved, fields = self.kept * self._moved(b), list(self.cells.sums)
        for field in range(self.table.few.shape[1] // size):
            fields[field] = moved[..., field * size : (field + 1) * size] + fields[field]
        mean0, mean1 = applied(self._rest.layers, Sums(*fields), others).means
        return mean0.sum(axis=-1), mean1.sum(axis=-1)

    # Sampling error

    def spread(self, points: np.ndarray, noise: Noise, gain: Any = None) -> Spread:
        contrast, (b, others) = self.decision.contrast, self._halves(points)
        means = np.array(self.means(points))
        centre = contrast.linked(*means)
        if not isinstance(noise, RootNoise):
            return Sampled(centre, self._drawn(points, means, gain, len(noise.draws)))
        # A tilt widens the error by nearly the same factor whatever else fails, so it is worked out once.
        first, place = distinct(_binned(b) if b.shape[1] == 1 else b)
        weights = self._loadings(others[first], means[:, first], None if gain is None else gain[:, first])
        errors = np.concatenate([np.linalg.norm(part, axis=0) for part in self._errors(b[first], weights)])
        shared = len(first) < len(points) and others.size
        untilted = self._rest.spread(others, noise, gain).scale if shared else np.ones(len(points))
        factor, order = errors / untilted[first], np.argsort(b[first, 0])
        scale = untilted * (
            np.interp(b[:, 0], b[first[order], 0], factor[order]) if b.shape[1] == 1 else factor[place]
        )
        return Student(centre, scale + 1e-300, noise.df)

    def _loadings(self, others: np.ndarray, means: np.ndarray, gain: Any, arms: Any = None) -> np.ndarray:
        """Return, by sum and point, the derivatives of the effect, or of a weighted sum of the `arms`."""
        unit, found = np.eye(5 * len(self.cells)), []
        for batch in loadings(self._rest.layers, self.cells.sums, others, means, gain):
            first, second = arms or self.decision.contrast.gradient(
                batch.means[..., None], self.decision.means
            )
            found.append(batch.errors(first, second, unit))
        return np.vstack(found).T

    def _errors(self, b: np.ndarray, weights: np.ndarray, units: Any = slice(None)) -> Any:
        """Yield, by unit and for some tilts at a time, the errors of totals with these loadings."""
        rows, few, size = self.rows, self.rows.columns.few, max(AT_ONCE // self.rows.x.shape[1], 32)
        assert rows.noise is not None
        noise = rows.noise.of_units(units)
        for start in range(0, len(b), size):
            own = b[start : start + size]
            growth = np.exp((rows.x.T @ own.T - few.log_total(own)).clip(max=100))
            if self.kept < 1:
                growth = 1 + np.sqrt(self.kept) * (growth - 1)
            yield noise.errors(growth, weights[:, start : start + size], self.table.cell)

    def _drawn(self, points: np.ndarray, means: np.ndarray, gain: Any, draws: int) -> np.ndarray:
        """Return the effect by point and posterior draw. The points of one tilt take its errors in turn."""
        (b, others), count = self._halves(points), min(max(PAIRS // len(points), 1), draws)
        first, place = distinct(b)
        order = np.random.default_rng(0).permutation(draws)
        groups = min(max(draws // (4 * count), 1), len(first))
        arms = np.empty((2, len(points), count))
        for arm in (0, 1):
            own = None if gain is None else gain[:, first]
            weights = self._loadings(others[first], means[:, first], own, (1 - arm, arm))
            for turn, units in enumerate(
                np.array_split(order, groups)
            ):  # each group of tilts has its own draws
                tilts, rows = slice(turn, None, groups), np.flatnonzero(place % groups == turn)
                errors = np.hstack(list(self._errors(b[first[tilts]], weights[:, tilts], units))) * np.sqrt(
                    draws
                )
                taken = np.resize(np.arange(len(units)), (len(rows), count))
                arms[arm, rows] = errors[taken, place[rows, None] // groups]
        return self.decision.contrast.linked(*(means[..., None] + arms))

    # A handful of rows

    def _adverse(self, matrix: Any) -> np.ndarray:
        """Return each row's part in the margin, of a table with one cell or several."""
        first, second = self.decision.weights
        weights = np.repeat(
            [-self.decision.weights @ self.decision.means, first, first, second, second], len(self.cells)
        )
        return matrix @ np.r_[weights, np.zeros(matrix.shape[1] - len(weights))]

    def refuses(self, point: np.ndarray) -> bool:
        return len(self._handful(self._halves(point)[0])) > 0

    def _handful(self, b: np.ndarray) -> np.ndarray:
        """Return the rows on which a reversal rests, if they are a handful."""
        columns, people = self.rows.columns, self.rows.people
        if self.drift is not None and columns.few is not columns.whole:
            return np.empty(0, int)
        cloud, matrix, _ = self._view(b)
        growth, count = cloud.growth(b), people.sum(axis=0)
        with np.errstate(invalid="ignore", divide="ignore"):  # a table of estimates holds no people
            within = np.where(people > 0, growth, 0)
            within /= within.max(axis=1, keepdims=True)  # a control's growth has no bound under the ATT
            worth = (people * within).sum(axis=1) ** 2 / (people * within**2).sum(axis=1)
            if (worth < np.minimum(THIN_ARM, people.sum(axis=1) / 2)).any():
                return growth.argmax(keepdims=True)
            each = -self.kept * (growth - 1).clip(0) * self._adverse(matrix) / count
        top = np.argpartition(-each, min(HANDFUL, len(each) - 1))[:HANDFUL]
        top = top[np.argsort(-each[top])]
        taken = np.diff(count[top].cumsum().clip(max=HANDFUL), prepend=0)
        return top[taken > 0] if taken @ each[top].clip(0) > self.excess / 2 else top[:0]


@dataclass(frozen=True, eq=False, kw_only=True)
class TiltedJoint(Reweighted, JointProblem):
    @property
    def _alone(self) -> "Tilted":
        return next(part for part in self.parts if isinstance(part, Tilted))

    @property
    def rough_slope(self) -> np.ndarray:
        return self._alone.rough_slope

    def discounted(self, tilts: np.ndarray) -> Self:
        alone = self._alone.discounted(tilts)
        return replace(
            self, kept=alone.kept, parts=tuple(alone if p is self._alone else p for p in self.parts)
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Tilted(Reweighted):
    """A mean shift alone."""

    @property
    def _terms(self) -> np.ndarray:
        """What each of the few rows adds to the margin's move, per unit of its growth."""
        return self.kept * self._adverse(self._drifted(self.table.few))

    @cached_property
    def rough_slope(self) -> np.ndarray:
        return self.rows.columns.few.x @ self._terms

    @property
    def differences(self) -> np.ndarray:
        """The slope of the effect in each tilt, on the study's own scale. All are 0 if the effect is constant."""
        centred = replace(self, decision=about_estimate(self.decision))
        return self.rows.columns.few.x @ centred._terms

    def discounted(self, tilts: np.ndarray) -> Self:
        """Keep the part of the tilts' effect that is not noise, by its posterior mean under Stein's harmonic prior.

        That is all of it with one or two covariates, or where the effect plainly varies.
        """
        noise, rank = self.rows.noise, len(self.rows.columns.few.axes[0])
        if noise is None or noise.drawn or rank <= 2:
            return self
        b = np.vstack([self.assumed, tilts[(step := max(len(tilts) // PILOT, 1)) // 2 :: step]])
        means = np.array(self.means(b))
        errors = np.hstack(list(self._errors(b, self._loadings(b[:, :0], means, None))))
        effects, errors = self.decision.contrast.linked(*means), errors[:, 1:] - errors[:, :1]
        products = errors.T @ errors
        if (total := np.trace(products)) <= 0:
            return self
        # The noise is like a chi-square with this many degrees of freedom.
        own = products.diagonal() @ products.diagonal()
        df = min((total**2 - own) / max((products**2).sum() - own, 1e-300), rank)
        if df <= 2:
            return self
        lost, seen = (np.arange(2000) + 0.5) / 2000, df * np.sum((effects[1:] - effects[0]) ** 2) / total
        return replace(self, kept=float(1 - lost @ softmax((df / 2 - 2) * np.log(lost) - lost * seen / 2)))

    # The worst case

    @property
    def nearest(self) -> np.ndarray | None:
        return self._search[0]

    @property
    def cautions(self) -> list[str]:
        return [REFUSED] if self._search[1] else []

    @cached_property
    def extreme(self) -> np.ndarray:
        """A tilt that goes past the nearest reversal or, if there is none, towards one."""
        if self.nearest is not None:
            beyond = [times * self.nearest for times in (1.2, 1.01, 1.0001)]
            return next((b for b in beyond if self.margin(b) < -self.decision.tolerance), self.nearest)
        tilts, margins, _ = self._rays(self.free)
        for b in tilts.reshape(-1, len(self.free))[np.argsort(margins, axis=None)[:: len(margins)]]:
            if not self.reverses(b) and not self.refuses(b):
                return b
        return self.assumed

    @property
    def reachable(self) -> bool:
        return self.nearest is not None

    @property
    def on_edge(self) -> bool:
        return False

    @cached_property
    def _search(self) -> tuple[np.ndarray | None, bool]:
        """Return the nearest reversal that many rows bear out, and whether a nearer one was refused."""
        if self.excess <= self.decision.tolerance:  # a replicate may be reversed already
            return self.assumed.copy(), False
        free, refused = self.free.copy(), False
        for _ in range(1 + HOLDS):
            found = self._optima(free) if free.any() else []
            rows = None
            for rough in found:
                if (b := self._polished(rough, free)) is None:
                    continue
                if not len(handful := self._handful(b)):
                    return b, refused
                if rows is None:
                    rows, refused = b * self._view(b)[0].x[:, handful].sum(axis=1), True
            if rows is None:
                break
            free[np.where(free, rows, -np.inf).argmax()] = False
        return None, refused

    def _rays(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return tilts, margins and divergences by direction and length: downhill, and each covariate each way."""
        few, axes = self.rows.columns.few, np.eye(len(free))[free]
        whiten = _whitening(few.correlation, free)
        downhill = -whiten.T @ self.rough_slope
        directions = np.vstack([whiten @ downhill / (np.linalg.norm(downhill) or 1), axes, -axes])
        tilts = directions[:, None] * LENGTHS[:, None]
        return tilts, self.margin(tilts), few.divergence(tilts)

    def _optima(self, free: np.ndarray) -> list[np.ndarray]:
        """Return local optima among the few rows, the nearest first."""
        if len(free) == 1:

            def margin(b: Any) -> Any:
                return self.margin(np.reshape(b, (-1, 1))).squeeze() - self.decision.tolerance / 2

            roots = [brentq(margin, *LINE[pair], xtol=1e-15) for pair in crossings(margin(LINE))]
            return sorted(np.reshape(roots, (-1, 1)), key=self.rows.columns.few.divergence)
        few, (tilts, margins, divergences) = self.rows.columns.few, self._rays(free)
        # Each ray offers its first reversal, or else its point that would get there most cheaply.
        gained = (self.excess - margins.clip(0)).clip(1e-12 * self.excess) / self.excess
        cost = np.where(margins <= 0, divergences, np.inf)
        cost = np.where(np.isinf(cost).all(axis=1, keepdims=True), 1e3 * (1 + divergences) / gained**2, cost)
        best = tilts[np.arange(len(tilts)), cost.argmin(axis=1)]
        starts = best[list(dict.fromkeys([0, *np.argsort(cost.min(axis=1))[:STARTS]]))]
        whiten = _whitening(few.correlation, free)
        ends = [_descend(few, self._terms, self.excess, b, whiten) for b in starts]
        kinds = {round(float(few.divergence(b)), 6): b for b in ends if b is not None}
        return [kinds[key] for key in sorted(kinds)]

    def _polished(self, b: np.ndarray, free: np.ndarray) -> np.ndarray | None:
        """Take an optimum among the few rows to one among them all, and to the far side of any rounding."""
        few, cloud, found = self.rows.columns.few, self._view(b)[0], b
        if cloud is not few:
            weight = few.growth(b) * few.share
            centred = few.x - (few.x @ weight)[:, None]
            whiten = _whitening((centred * weight) @ centred.T + 1e-3 * few.correlation, free)
            found = _descend(cloud, self.kept * self._adverse(self.table.whole), self.excess, b, whiten)  # type: ignore[assignment]
        if found is None:
            return None
        return next(
            (c for c in (found * (1 + more) for more in (0, 1e-10, 1e-8, 1e-6)) if self.reverses(c)), None
        )


def crossings(margins: np.ndarray) -> list[np.ndarray]:
    """Return the place along LINE of the first reversal on either side of 0, each with the place before it."""
    sides = np.arange(len(LINE) // 2, len(LINE)), np.arange(len(LINE) // 2, -1, -1)
    return [side[[first, first - 1]] for side in sides if (first := (margins[side] <= 0).argmax())]


def _binned(b: np.ndarray) -> np.ndarray:
    """Put one covariate's tilts in bins that are narrow in both value and rank."""
    edges = np.r_[np.linspace(b.min(), b.max(), GRID), np.quantile(b, np.linspace(0, 1, GRID))]
    return np.searchsorted(edges := np.sort(edges), b) + np.searchsorted(
        edges, b, "right"
    )  # the ends stand alone


def _whitening(covariance: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Return the tilts, as columns, of uncorrelated directions with unit variance."""
    values, axes = np.linalg.eigh(covariance * np.outer(free, free))
    return free[:, None] * axes[:, values > 1e-9] / np.sqrt(values[values > 1e-9])


def _descend(
    cloud: Cloud, terms: np.ndarray, excess: float, start: np.ndarray, whiten: np.ndarray
) -> np.ndarray | None:
    """Minimise the divergence from `start`, subject to a reversal. Return None if the search ends without one."""
    last: dict[bytes, tuple[Any, ...]] = {}
    level = excess - terms.sum()
    unit = max(float(np.abs(terms).sum()), 1e-6 * excess)

    def part(index: int, y: np.ndarray) -> Any:
        if y.tobytes() not in last:
            logs = (start + whiten @ y) @ cloud.x
            logs -= logs.max()
            growth = np.exp(logs)
            growth /= (total := growth @ cloud.share + 1e-300)
            weight, move = growth * cloud.share, growth @ terms
            mean = weight @ logs
            slopes = (
                whiten.T @ (cloud.x @ (weight * (logs - mean))),
                whiten.T @ (cloud.x @ (move * weight - growth * terms)),
            )
            last.clear()
            last[y.tobytes()] = mean - np.log(total), slopes[0], -(level + move) / unit, slopes[1] / unit
        return last[y.tobytes()][index]

    rule = {"type": "ineq", "fun": partial(part, 2), "jac": partial(part, 3)}
    options = {"ftol": 1e-12, "maxiter": 40 + 2 * whiten.shape[1]}
    with np.errstate(all="ignore"):
        y = minimize(
            partial(part, 0),
            np.zeros(whiten.shape[1]),
            jac=partial(part, 1),
            constraints=rule,
            method="SLSQP",
            options=options,
        ).x
        return start + whiten @ y if part(2, y) > -1e-8 else None
