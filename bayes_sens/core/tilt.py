"""The geometry of a mean shift: people are reweighted by exp(b . x), with x their standardised covariates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core.blocks import Block
from bayes_sens.core.display import format_number
from bayes_sens.core.strata import Axis

AT_ONCE = 2**18  # tilts times rows, so that a batch stays in the processor's cache
COLLINEAR = 1e-9  # a variance below which a direction does not exist
RIDGE = (
    0.01  # pulls towards the first guess, so a tilt is finite where no reweighting has the means asked for
)
NEAR = 2e-4  # of the greatest move, for each covariate: means this close to those asked for will do
STEPS = 40


def in_batches(function: Callable[[Any], Any], tilts: Any, rows: int) -> Any:
    """Apply a function of tilts some at a time, and only once to a tilt that repeats."""
    if not isinstance(tilts, np.ndarray) or tilts.ndim == 1:
        return function(tilts)
    flat = tilts.reshape(-1, tilts.shape[-1])
    first, place = distinct(flat)
    parts = np.array_split(flat[first], 1 + len(first) // max(AT_ONCE // rows, 64))
    found = np.concatenate([function(part) for part in parts])
    return found[place].reshape(*tilts.shape[:-1], *found.shape[1:])


def distinct(tilts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row of each kind, and each row's place among those."""
    keys = np.ascontiguousarray(tilts).view(f"V{tilts.itemsize * tilts.shape[1]}")[:, 0]
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


@dataclass(frozen=True, eq=False)
class Cloud:
    """Values of the standardised covariates, a column each, with their shares of the population."""

    x: np.ndarray
    share: np.ndarray

    def __len__(self) -> int:
        return len(self.share)

    def growth(self, b: Any) -> Any:
        """Return how many times its weight each value has under a tilt, which may be a tensor."""
        grown = self._grown(b)[0]
        return grown / (grown @ self.share + 1e-300)[..., None]

    def log_total(self, b: np.ndarray) -> np.ndarray:
        """Return what to take from b . x to leave the log of the growth."""
        logs = b @ self.x
        top = logs.max(axis=-1)
        return top + np.log(np.exp(logs - top[..., None]) @ self.share + 1e-300)

    def sums(self, b: Any, columns: Any) -> Any:
        """Return reweighted totals of a matrix with a row for each value."""

        def total(b: Any) -> Any:
            grown = self._grown(b)[0]
            return grown @ columns / (grown @ self.share + 1e-300)[..., None]

        return in_batches(total, b, len(self))

    def means(self, b: Any) -> Any:
        return self.x @ (self.growth(b) * self.share) if b.ndim == 1 else self.sums(b, self.weighted)

    def divergence(self, b: Any, log: Callable[[Any], Any] = np.log) -> Any:
        def kl(b: Any) -> Any:
            grown, logs = self._grown(b)
            total = grown @ self.share + 1e-300
            return (grown * logs) @ self.share / total - log(total)

        return in_batches(kl, b, len(self))

    def slopes(self, b: np.ndarray, columns: Any) -> np.ndarray:
        """Return the derivatives of `sums` at one tilt, by coordinate and column."""
        growth = self.growth(b)
        return (self.x * growth) @ columns - np.outer(self.x @ (growth * self.share), growth @ columns)

    def divergence_gradient(self, b: np.ndarray) -> np.ndarray:
        weight, logs = self.growth(b) * self.share, b @ self.x
        return self.x @ (weight * (logs - weight @ logs))

    @cached_property
    def correlation(self) -> np.ndarray:
        return (self.x * self.share) @ self.x.T

    @cached_property
    def axes(self) -> tuple[np.ndarray, np.ndarray]:
        """The variances of the directions in which the covariates vary, and those directions as columns."""
        values, axes = np.linalg.eigh(self.correlation)
        return values[values > COLLINEAR], axes[:, values > COLLINEAR]

    @cached_property
    def limits(self) -> np.ndarray:
        """The least and the greatest that each mean could be."""
        x = self.x[:, self.share > 0]
        return np.array([x.min(axis=1), x.max(axis=1)])

    def tilts(self, means: np.ndarray) -> np.ndarray:
        """Return the tilts that have these means, or come nearest: entropy balancing, for many targets at once."""
        axes = self.axes[1]
        return in_batches(self._balanced, np.atleast_2d(means) @ axes @ axes.T, len(self)).reshape(
            means.shape
        )

    def _grown(self, b: Any) -> tuple[Any, Any]:
        logs = b @ self.x
        if not isinstance(logs, np.ndarray):
            logs = logs - logs.max(axis=-1, keepdims=True)
            return logs.exp(), logs
        logs -= logs.max(axis=-1, keepdims=True)
        return np.exp(logs), logs

    @cached_property
    def weighted(self) -> np.ndarray:
        return (self.x * self.share).T

    @cached_property
    def _single(self) -> tuple[np.ndarray, np.ndarray]:
        """In single precision: rows of x and the log share, and columns of x and 1."""
        x, share = self.x[:, self.share > 0], self.share[self.share > 0]
        return np.vstack([x, np.log(share)], dtype="f"), np.vstack(
            [x, np.ones(len(share))], dtype="f"
        ).T.copy()

    def _dual(self, b: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the convex function that is least where the means are the target, and its gradient."""
        rows, columns = self._single
        logs = np.column_stack([b, np.ones(len(b))]).astype("f") @ rows
        top = logs.max(axis=1)
        logs -= top[:, None]
        if (top > 0).any():  # or a strong tilt leaves subnormal numbers, which are slow
            np.maximum(logs, -60, out=logs)
        sums = (np.exp(logs, out=logs) @ columns).astype(float)
        value = np.log(sums[:, -1]) + top + (b * (RIDGE / 2 * b - target)).sum(axis=1)
        return value, sums[:, :-1] / sums[:, -1:] - target + RIDGE * b

    @cached_property
    def _alone(self) -> list[np.ndarray]:
        """For each covariate tilted alone: a grid of means, and the tilt per unit of mean, overall and locally."""
        tables = []
        for x, (low, high) in zip(self.x, self.limits.T, strict=True):
            values, place = np.unique(x, return_inverse=True)
            alone = Cloud(values[None], np.bincount(place, self.share))
            b = np.sinh(np.linspace(-5, 5, 50)) / max(high - low, 1)
            mean, square = alone.sums(b[:, None], (alone.share * [values, values**2]).T).T
            tables.append(np.array([mean, b / (mean + 1e-12 * b), 1 / (square - mean**2 + 0.05)]))
        return tables

    def _balanced(self, target: np.ndarray) -> np.ndarray:
        """Run BFGS on every row. Rare levels and long tails are far from linear, so each starts in its own units."""
        values, axes = self.axes
        inverse, tables = (axes / (values + RIDGE)) @ axes.T, list(zip(target.T, self._alone, strict=True))
        chord, tangent = (
            np.sqrt([np.interp(own, table[0], table[row]).clip(1e-3, 3) for own, table in tables]).T
            for row in (1, 2)
        )
        step = chord * ((chord * target) @ inverse)
        target = target + RIDGE * step @ axes @ axes.T
        b, value, gradient = np.zeros(target.shape), np.zeros(len(target)), -target
        curve = tangent[:, :, None] * inverse * tangent[:, None, :]
        found, left, near = b.copy(), np.arange(len(target)), NEAR * np.clip(len(self.x), 10, 100)
        for turn in range(STEPS):
            new_value, new_gradient = self._dual(b + step, target)
            better, change = new_value <= value + 1e-6, new_gradient - gradient
            along = (step * change).sum(axis=1)
            if turn:
                rho = (better & (along > 1e-12)) / along.clip(1e-12)
                bent = (curve @ change[..., None])[..., 0]
                half = (rho * (1 + rho * (change * bent).sum(axis=1)) / 2)[:, None] * step - rho[
                    :, None
                ] * bent
                curve += np.stack([half, step], axis=2) @ np.stack([step, half], axis=1)
            b, value = b + better[:, None] * step, np.where(better, new_value, value)
            gradient = np.where(better[:, None], new_gradient, gradient)
            step = np.where(better[:, None], -(curve @ gradient[..., None])[..., 0], 0.35 * step)
            found[left] = b
            going = np.abs(gradient @ axes @ axes.T).max(axis=1) > near * np.abs(target).max(axis=1).clip(
                0.1, 1
            )
            if not going.all():
                left, b, value, gradient, step, curve, target = (
                    part[going] for part in (left, b, value, gradient, step, curve, target)
                )
            if not len(left):
                break
        return found


class Columns(Axis):
    """The continuous covariates and the levels of the others, each with its mean and standard deviation.

    `whole` holds every row of the study. In a large one `few` stands in for it, wherever many tilts are tried.
    """

    def __init__(
        self, labels: Sequence[tuple[str, str | None]], moments: np.ndarray, whole: Cloud, few: Cloud
    ) -> None:
        names = [name if level is None else f"{name}={level}" for name, level in labels]
        super().__init__(pd.Index(names, name="covariate"))
        self.labels, (self.mean, self.sd), self.whole, self.few = labels, moments, whole, few

    def cloud(self, b: Any) -> Cloud:
        return self.whole if isinstance(b, np.ndarray) and b.ndim == 1 else self.few

    def levels(self) -> pd.DataFrame:
        return pd.DataFrame(self.labels, self.index, ["covariate", "level"])

    def table(self, effect: Callable[[Any, Any], Any]) -> pd.DataFrame:
        return pd.DataFrame({"sd": self.sd}, self.index)

    def noun(self, item: int) -> str:
        return ("mean " if self.labels[item][1] is None else "the share of ") + self.label(item)


class Tilts(Block):
    """The b of each of some Columns. Users see the means that they lead to."""

    holds, unit = "tilts of covariates: use Normal", " standard deviations"

    def divergence(self, a: Any, log: Callable[[Any], Any] = np.log) -> Any:
        return self.weight.max() * self.axis.cloud(a).divergence(a, log)

    def divergence_gradient(self, a: np.ndarray) -> np.ndarray:
        return self.weight.max() * self.axis.whole.divergence_gradient(a)

    def costs(self, a: np.ndarray) -> np.ndarray:
        return self.weight * self.reported(a) ** 2 / 2

    def reported(self, a: np.ndarray) -> np.ndarray:
        """Return the standardised differences."""
        return np.where(a.any(axis=-1, keepdims=True), self.axis.cloud(a).means(a), 0)

    in_units = reported

    def from_units(self, values: np.ndarray) -> np.ndarray:
        return self.axis.few.tilts(values)

    @property
    def variables(self) -> tuple[str, ...]:
        return ("mean",)

    def natural(self, a: np.ndarray) -> dict[str, np.ndarray]:
        return {"mean": self.axis.mean + self.axis.sd * a}

    def derived(self, value: Any) -> dict[str, Any]:
        return {"covariate_mean": self.axis.mean + self.axis.sd * self.axis.few.means(value)}

    def columns(self, a: np.ndarray) -> dict[str, np.ndarray]:
        smd = self.reported(a)
        return {"assumed": self.axis.mean, "worst": self.natural(smd)["mean"], "smd": smd, "tilt": a}

    def move(self, a: np.ndarray, item: int) -> str:
        old, new, sd = self.axis.mean[item], self.columns(a)["worst"][item], self.axis.sd[item]
        # A year or a pH needs more digits than three to show a move.
        digits = max(1 - int(np.floor(np.log10(sd))), 0)
        before, after = (
            f"{value:,.{digits}f}" if abs(old) > 10 * sd else format_number(value) for value in (old, new)
        )
        return f"{self.axis.noun(item)} {'rises' if new > old else 'falls'} from {before} to {after}"

    def range(self, row: int, item: int, assumed: float, ends: str) -> str:
        return f"{self.axis.noun(item)} (now {format_number(assumed)}) {ends}"
