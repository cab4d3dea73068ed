"""The paper's sampler: draw from the prior, and keep the draws that reverse the decision."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from bayes_sens.core.options import option
from bayes_sens.core.problem import Problem
from bayes_sens.priors.choice import Chosen
from bayes_sens.priors.draws import FromDraws
from bayes_sens.priors.support import Batch, require_overlap, rows_at_once, within
from bayes_sens.sampling import given
from bayes_sens.sampling.contract import Estimate, Groups, SamplingError, as_draws, sensitivity
from bayes_sens.sampling.tilted.moments import batch_size

BUDGET = 1_000_000_000  # coordinates drawn: about a minute
CHEAP = 60_000_000  # what "auto" will spend before it turns to SMC
LEAST_TRIES = 20  # per draw wanted, whatever the budget
FIRST_BATCH = 4000


class BudgetError(SamplingError):
    """Reversals are too rare for rejection."""


class Drawer(Protocol):
    """Independent draws of a prior, in batches of at most `rows`."""

    problem: Problem
    chosen: Chosen
    rows: int
    labels: dict[str, Any]  # the dims and coords of the extras
    taken: Mapping[int, str]  # the extra that says which row every FromDraws of a length took

    def draw(self, rows: int) -> Batch: ...


class Laws:
    """The source of built-in priors, which needs no PyMC."""

    def __init__(self, problem: Problem, chosen: Chosen, rng: np.random.Generator) -> None:
        self.problem, self.chosen, self._rng = problem, chosen, rng
        self.rows = min(rows_at_once(problem), batch_size(len(problem.assumed), FIRST_BATCH))
        self.labels: dict[str, Any] = {}
        self.taken: Mapping[int, str] = {}

    def draw(self, rows: int) -> Batch:
        return Batch(self.chosen.from_laws(self.problem, rows, [self._rng] * len(self.chosen.laws)))


def applies(chosen: Chosen) -> bool:
    """Whether `Laws` serves. A law of one dimension draws evenly spaced quantiles, which are not independent."""
    return all(law and law.nodes() is None for law in chosen.laws)


@dataclass
class _Kept:
    """The first `wanted` rows that pass, and a count of all that do."""

    wanted: int
    count: int = 0

    def __post_init__(self) -> None:
        self.batches: list[Batch] = []

    def add(self, batch: Batch, rows: np.ndarray) -> None:
        if len(kept := rows[: max(self.wanted - self.count, 0)]):
            self.batches.append(batch[kept])
        self.count += len(rows)

    def joined(self) -> Batch:
        self.batches = [Batch.joined(self.batches)]
        return self.batches[0]


def sample(source: Drawer, draws: int, budget: int = BUDGET) -> Estimate:
    problem, inside, reversals = source.problem, _Kept(draws), _Kept(draws)
    tried = _fill(source, budget, inside, reversals)
    posterior, p = reversals.joined(), reversals.count / inside.count
    values = sensitivity(problem, posterior.points)
    found = Estimate(
        "rejection",
        float(values.mean()),
        float(values.std(ddof=1)) / math.sqrt(draws),
        draws,
        math.log(p),
        math.sqrt((1 - p) / reversals.count),
        reversals.count / tried,
        Groups(as_draws(inside.joined()), as_draws(posterior), **source.labels),
        outside=1 - inside.count / tried,
    )
    for size, row in source.taken.items():
        prior = next(p for p in source.chosen.priors if isinstance(p, FromDraws) and len(p) == size)
        found = _with_finite_draws(found, prior, posterior.extras[row], values)
    return found


def prior_alone(source: Drawer, size: int) -> tuple[Groups, float]:
    """Return forward draws inside the space, and the share that fell outside it."""
    tried = _fill(source, CHEAP, inside := _Kept(size), None)
    return Groups(as_draws(inside.joined()), None, **source.labels), 1 - inside.count / tried


def limit(problem: Problem, budget: int, wanted: int) -> int:
    """Return the number of draws that a budget allows."""
    return max(budget // max(problem.cost, 4), LEAST_TRIES * wanted)


def _fill(source: Drawer, budget: int, inside: _Kept, reversals: _Kept | None) -> int:
    """Draw until there are enough, or until it is plain that the budget will not do. Return the draws made."""
    problem, goal = source.problem, reversals or inside
    most, tried, rows = limit(problem, budget, goal.wanted), 0, FIRST_BATCH
    while goal.count < goal.wanted:
        if tried >= most or tried * goal.wanted > most * (math.sqrt(goal.count) + 2.5) ** 2:
            raise BudgetError(_exhausted(problem, tried, inside.count, goal, most))
        batch = source.draw(min(rows, source.rows))
        tried += len(batch)
        index = np.flatnonzero(within(problem, batch.points).all(axis=1))
        inside.add(batch, index)
        if not inside.count and tried >= FIRST_BATCH and len(batch) >= 100:
            require_overlap(problem, source.chosen.name, batch.points)
        if reversals:
            points = batch.points if len(index) == len(batch) else batch.points[index]
            reversals.add(batch, index[problem.reverses(points)])
        rows = int(1.1 * tried * (goal.wanted - goal.count) / (goal.count + 1)) + 100
    return tried


def _exhausted(problem: Problem, tried: int, inside: int, goal: _Kept, most: int) -> str:
    found = f"{inside:,} were inside the space"
    found += f" and {goal.count:,} reversed the decision" if goal.count < inside else ""
    return (
        f"Of {tried:,} draws of the prior on {problem.name}, {found}, so rejection sampling cannot find "
        f"{goal.wanted:,} within its budget of {most:,}. Use {option('method', 'smc')}, or "
        f"{option('method', 'tilted')} for a built-in prior."
    )


def _with_finite_draws(found: Estimate, prior: FromDraws, rows: np.ndarray, values: np.ndarray) -> Estimate:
    """Add the error of a part whose prior is a finite set of draws, each of which was reused."""
    uses = np.bincount(rows, minlength=len(prior))
    given.require_enough(int(np.count_nonzero(uses)), prior)
    residuals = values - values.mean()
    # Reuse alone gives these sums a variance, which is in the errors already.
    mcse, log_p_mcse = (
        math.sqrt(error**2 + max(given.error_of_sum(prior, sums / len(rows)) ** 2 - noise, 0))
        for error, sums, noise in (
            (found.mcse, np.bincount(rows, residuals, len(prior)), values.var() / len(rows)),
            (found.log_p_mcse, uses, 1 / len(rows)),
        )
    )
    return replace(found, mcse=mcse, log_p_mcse=log_p_mcse, ess=values.var(ddof=1) / mcse**2)
