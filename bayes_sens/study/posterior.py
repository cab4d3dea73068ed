"""A user's posterior of each row's mean outcomes, in place of the sampling law."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from bayes_sens.core.spread import DrawnNoise
from bayes_sens.core.strata import Strata, Sums, membership
from bayes_sens.study.row_noise import Path, RowNoise
from bayes_sens.study.rows import Rows
from bayes_sens.study.uncertainty import NOISY, Statistic

LEAST_DRAWS = 20
SAMPLE_DIMS = ("chain", "draw", "sample")


def read_draws(mu0: Any, mu1: Any, rows: int) -> list[np.ndarray]:
    """Return both arms' draws as arrays of (draws, rows), paired by their labels where both have them."""
    if hasattr(mu0, "dims") and hasattr(mu1, "reindex_like") and hasattr(mu0, "dtype"):
        shared = {dim: mu0[dim] for dim in ("chain", "draw") if dim in mu0.indexes and dim in mu1.indexes}
        if any(set(mu0[dim].to_numpy()) != set(mu1[dim].to_numpy()) for dim in shared):
            raise ValueError("mu0 and mu1 have different chains or draws. Take both from one posterior.")
        mu1 = mu1.sel(shared) if all(dim in mu1.dims for dim in shared) else mu1
    arms = [_as_array(name, draws, rows) for name, draws in (("mu0", mu0), ("mu1", mu1))]
    if len(arms[0]) != len(arms[1]):
        raise ValueError(
            f"mu0 has {len(arms[0]):,} draws and mu1 has {len(arms[1]):,}. Take both from one posterior."
        )
    return arms


def _as_array(name: str, draws: Any, rows: int) -> np.ndarray:
    if hasattr(draws, "data_vars") or hasattr(draws, "posterior"):
        raise TypeError(f'{name} must be one variable\'s draws, such as idata.posterior["{name}"].')
    if hasattr(draws, "dims"):
        sampled = [dim for dim in SAMPLE_DIMS if dim in draws.dims]
        if not sampled or draws.ndim != len(sampled) + 1:
            raise ValueError(
                f"{name} has dims {draws.dims}. It needs chain and draw, and one more for the rows."
            )
        draws = draws.transpose(*sampled, ...).to_numpy()
    values = np.asarray(draws, float)
    if values.ndim not in (2, 3) or values.shape[-1] != rows:
        raise ValueError(
            f"{name} has shape {values.shape}, and must have shape (draws, {rows}): a column for each row of the "
            "data, in its order."
        )
    values = values.reshape(-1, rows)
    if len(values) < LEAST_DRAWS:
        raise ValueError(f"{name} has {len(values)} draw(s), and an interval needs {LEAST_DRAWS} or more.")
    if bad := values.size - np.count_nonzero(np.isfinite(values)):
        raise ValueError(
            f"{name} has {bad:,} non-finite value(s) (NaN or infinite). Check the model's predictions."
        )
    return values


def require_risks(name: str, draws: np.ndarray) -> None:
    if draws.min() < 0 or draws.max() > 1:
        raise ValueError(
            f"The outcome is binary, so {name} must lie from 0 to 1, and it runs from {draws.min():g} to "
            f"{draws.max():g}. Give risks, not logits."
        )
    if np.ptp(draws) and not (draws % 1).any():
        raise ValueError(f"{name} holds only 0 and 1, as simulated outcomes do. Give the risks behind them.")


class Posterior:
    words = "the posterior draws"

    def __init__(self, rows: Rows, deviations: tuple[np.ndarray, ...]) -> None:
        """`deviations` holds each arm's draws less their mean, with a column for each row."""
        self.rows, self.deviations = rows, deviations

    @cached_property
    def covariance(self) -> np.ndarray:
        return np.cov([part @ (self.rows.weight * self.rows.population) for part in self.deviations])

    def quantile(self, level: float) -> float:
        return float(ndtri(level))

    def limits(self, statistic: Statistic, strata: Strata, level: float) -> np.ndarray:
        values = statistic(strata.sums.each(np.add, self._moved(strata)))
        return np.quantile(values, [0.5 - level / 2, 0.5 + level / 2], axis=0)

    def noise(self, cells: Strata) -> DrawnNoise:
        return DrawnNoise(np.hstack(self._moved(cells)[:NOISY]))

    def of_rows(self, picked: np.ndarray, expansion: np.ndarray) -> RowNoise:
        rows, root = self.rows, np.sqrt(len(self.deviations[0]))
        weight = (rows.weight * rows.population)[picked] * expansion / root
        treated, control, zero = (
            weight * rows.sample.treated[picked],
            weight * ~rows.sample.treated[picked],
            0 * weight,
        )
        terms = {"mu0": [zero, control, treated, zero, zero], "mu1": [zero, zero, zero, treated, control]}
        paths = [Path(name, [part[:, picked]]) for name, part in zip(terms, self.deviations, strict=True)]
        noise = RowNoise(terms, paths, drawn=True)
        return noise.scaled(self.covariance, rows.totals) if len(picked) < len(rows.sample) else noise

    def replicates(self, strata: Strata, count: int, seed: int, times: Any = 1.0) -> Sums:
        order = np.random.default_rng(seed).permutation(len(self.deviations[0]))
        return self._moved(strata, np.resize(order, count), times)

    def _moved(self, strata: Strata, draws: Any = slice(None), times: Any = 1.0) -> Sums:
        rows, arms = self.rows, [part[draws] for part in self.deviations]
        stratum, weight = rows.stratum_in(strata), rows.weight * rows.population * times
        moved = Sums(*[np.zeros((len(arms[0]), len(strata)))] * len(Sums._fields))
        for arm, deviation in enumerate(arms):
            own = rows.sample.treated == arm
            a, b = (deviation @ membership(stratum, len(strata), weight * part) for part in (own, ~own))
            moved = moved.with_arm(arm, a, b)._replace(**{f"mu{arm}": a + b})
        return moved
