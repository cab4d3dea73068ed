"""What every sampler returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayes_sens.core.options import option
from bayes_sens.core.problem import Problem
from bayes_sens.priors.support import Batch, rows_at_once

# Limits on draws times coordinates.
MAX_VALUES = 25_000_000  # for the samplers that keep their draws
MAX_STREAMED = 10**9  # for the tilted sampler, which does not
MAX_IDATA = 10**8


class SamplingError(RuntimeError):
    """A sampler could not give a BSV that it can vouch for."""


@dataclass(frozen=True, eq=False)
class Draws:
    """Equally weighted points, of shape (chain, draw, coordinate)."""

    points: np.ndarray
    # The prior's other variables, such as hyperparameters: name -> array of shape (chain, draw, ...).
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Groups:
    prior: Draws | None
    posterior: Draws | None  # reversals only
    other: Mapping[str, Any] = field(default_factory=dict)  # further groups of idata, as xarray Datasets
    dims: Mapping[str, list[str]] = field(default_factory=dict)  # of the extras
    coords: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self) -> "Groups":
        return self


@dataclass(frozen=True, eq=False)
class Estimate:
    method: str
    value: float
    mcse: float
    ess: float
    log_p: float
    log_p_mcse: float
    acceptance_rate: float
    groups: Callable[[], Groups]  # called when idata is first wanted; it must pickle
    outside: float = 0.0  # the share of the prior that lay outside the space
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def in_chains(values: np.ndarray, chains: int = 0) -> np.ndarray:
    """Deal independent draws into chains of equal length, so that ArviZ can compare them."""
    chains = chains or next((count for count in (4, 2, 3, 5, 7) if len(values) % count == 0), 1)
    return values.reshape(chains, len(values) // chains, *values.shape[1:])


def as_draws(batch: Batch, chains: int = 0) -> Draws:
    return Draws(
        in_chains(batch.points, chains),
        {name: in_chains(values, chains) for name, values in batch.extras.items()},
    )


def sensitivity(problem: Problem, points: np.ndarray) -> np.ndarray:
    """Return exp(-D) for each row."""
    pieces = np.array_split(points, 1 + len(points) // rows_at_once(problem))
    return np.exp(-np.concatenate([problem.divergence(piece) for piece in pieces]).clip(0))


def check_size(problem: Problem, draws: int, limit: int = MAX_VALUES) -> None:
    if draws * (width := len(problem.assumed)) > limit:
        raise ValueError(
            f"{draws:,} draws of the {width:,} coordinates of {problem.name} pass the limit of {limit:,} "
            f"values. Use {option('draws', limit // width)} or fewer, or a coarser space."
        )
