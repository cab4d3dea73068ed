"""Sampling uncertainty of a scan, from replicates of the study's sums.

No stratum or arm can vanish in a replicate, so bins and labels stay as they are. The decision keeps its sign: a
replicate whose estimate lies past delta is reversed already, and its worst case is 1.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core.checks import fraction, whole
from bayes_sens.core.problem import Problem
from bayes_sens.ranking import line
from bayes_sens.ranking.rows import Task
from bayes_sens.ranking.stack import Stack
from bayes_sens.ranking.workers import Local, Workers
from bayes_sens.sampling import together
from bayes_sens.spaces import Space
from bayes_sens.study import Study
from bayes_sens.study.posterior import Posterior
from bayes_sens.study.replicates import Replicates, one_replicate

MAX_REPLICATES = 100_000
MAX_FAILED = 0.1
REPLICATE_DRAWS = 500
PROCESS_WORK = (
    3000  # rows times replicates that are left to do one by one, above which starting processes pays
)
AT_ONCE = 20_000  # spaces times replicates that are held in memory
NOISE_LEVEL = 0.05
WITHIN_NOISE = (
    "The effects in these strata differ by no more than sampling noise, so this reversal may be noise."
)


def check_options(study: Study, replicates: int, level: float) -> None:
    fraction("level", level)
    if replicates == 0:
        return
    whole("bootstrap (unless 0)", replicates, 10, MAX_REPLICATES)
    study.require_uncertainty()


@dataclass(frozen=True, eq=False)
class _Job:
    """A space's task, and its problem in each replicate."""

    task: Task
    replicates: Sequence[Problem]

    def __call__(self) -> tuple[np.ndarray, str]:
        """Return the worst case, BSV and log P by problem and prior, the study's own first; and why any failed."""
        task, failure = self.task, ""
        settings = replace(task.settings, draws=min(task.settings.draws, REPLICATE_DRAWS))
        values = np.full((1 + len(self.replicates), len(task.priors), 3), np.nan)
        for row, problem in zip(values, [task.problem, *self.replicates], strict=True):
            try:
                results = Task(
                    problem, {name: p.on(problem) for name, p in task.priors.items()}, settings
                ).run()
                row[:] = [(found.worst.value, found.value, found.log_p_reversal) for found in results]
            except (ValueError, RuntimeError) as error:
                failure = failure or str(error)
        return values, failure


@dataclass(frozen=True, eq=False)
class _Bootstrap:
    study: Study
    replicates: Replicates

    def problems(self, space: Space, problem: Problem, resampled: bool = False) -> list[Problem]:
        """Return the replicates of a problem: a linear one's all in one, with a first axis in its strata's sums."""
        cells = self.replicates.of(problem.cells, resampled)
        means = np.sum(cells.sums.means, axis=-1)
        if _stacks(problem):
            (block,) = problem.blocks
            sums = cells.sums
            if (own := block.axis.locate(cells.covariates, len(cells))).tolist() != list(
                range(len(block.axis))
            ):
                sums = sums.merged(own, len(block.axis))
            block = replace(block, axis=replace(block.axis, sums=sums))
            return [replace(problem, blocks=(block,), decision=replace(problem.decision, means=means))]
        found = [
            space.bind(self.study, replace(problem.decision, means=own), one_replicate(cells, number))
            for number, own in enumerate(means.T)
        ]
        return problem.completed(found, self.replicates.seed)

    def at_once(self, item: tuple[Space, Task, np.ndarray]) -> tuple[np.ndarray, Any]:
        """Return the values by replicate and prior that come together, and the modifiers, the study's first."""
        space, task, exact = item
        problem, values = task.problem, np.full((self.replicates.count, len(exact), 3), np.nan)
        priors, quick = list(task.priors.values()), task.settings.method in ("auto", "tilted")
        stacked = quick and _stacks(problem) and any(together.serves(prior.laws[0]) for prior in priors)
        on_a_line, modifiers = quick and line.serves(problem), space.modifiers(problem)
        problems = self.problems(space, problem) if stacked or on_a_line or modifiers is not None else []
        if modifiers is not None:
            # Any strata differ by chance in who is in them, however sure a posterior is of each person's effect.
            drawn = _stacks(problem) and isinstance(self.study.uncertainty, Posterior)
            tested = self.problems(space, problem, resampled=True) if drawn else problems
            modifiers = np.vstack([modifiers, *map(space.modifiers, tested)])  # type: ignore[list-item]
        if on_a_line:
            values = line.values(space.denoised(problem, problems), priors)
        if stacked and (stack := Stack.of(self.study, problem, *space.denoised(problem, problems))):
            for index, prior in enumerate(priors):
                found = stack.values(prior, REPLICATE_DRAWS, task.settings.seed, exact[index])
                values[:, index] = _anchored(found, exact[index])
        return values, modifiers

    def job(self, space: Space, task: Task, numbers: np.ndarray) -> _Job:
        problem = task.problem
        problems = space.denoised(problem, self.problems(space, problem))
        if not _stacks(problem):
            return _Job(replace(task, noise=None), problems)
        strata, decision = problems[0].blocks[0].axis, problems[0].decision
        alone = [
            replace(
                problem,
                blocks=(space.block(self.study, one_replicate(strata, number)),),  # type: ignore[attr-defined]
                decision=replace(decision, means=decision.means[:, number]),
            )
            for number in numbers
        ]
        return _Job(replace(task, noise=None), alone)


def _stacks(problem: Problem) -> bool:
    return type(problem) is Problem and problem.linear


def _anchored(values: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Replicates share most of their numerical error with the study's own row, the first, which takes it out."""
    worst, bsv, log_p = np.moveaxis(values, -1, 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        ratio, shift = np.nan_to_num(exact[..., 0] / bsv[0], nan=1), np.nan_to_num(exact[..., 1] - log_p[0])
    return np.stack([worst, np.minimum(bsv * ratio, worst), np.minimum(log_p + shift, 0)], axis=-1)[1:]


def replicated(
    table: pd.DataFrame,
    study: Study,
    spaces: Sequence[Space],
    tasks: Sequence[Task],
    count: int,
    workers: Workers,
) -> tuple[np.ndarray, list[Any], list[str]]:
    """Return the worst case, BSV and log P by replicate and row of a scan; each space's modifiers; and any failures."""
    named = list(dict.fromkeys(name for task in tasks for name in task.problem.cells.covariates))
    bootstrap = _Bootstrap(study, Replicates(study, named, count, tasks[0].settings.seed))
    exact = table[["bsv", "log_p_reversal", "mcse"]].to_numpy(float).reshape(len(tasks), -1, 3)
    items = list(zip(spaces, tasks, exact, strict=True))
    values, modifiers = zip(*workers.here(bootstrap.at_once, items, "Bootstrapping"), strict=True)

    left = [(i, np.flatnonzero(np.isnan(own[..., 0]).any(axis=1))) for i, own in enumerate(values)]
    left, failures, size = [(i, numbers) for i, numbers in left if len(numbers)], [], max(AT_ONCE // count, 1)
    many = exact.shape[1] * sum(len(numbers) for _, numbers in left) > PROCESS_WORK
    local: Local = "processes" if many else "serial"
    for part in (left[start : start + size] for start in range(0, len(left), size)):
        jobs = [bootstrap.job(spaces[i], tasks[i], numbers) for i, numbers in part]
        results = workers.map(_Job.__call__, jobs, "Bootstrapping", local)
        for (i, numbers), (found, failure) in zip(part, results, strict=True):
            known = values[i][numbers]
            values[i][numbers] = np.where(np.isnan(known), _anchored(found, exact[i]), known)
            failures.append(failure)
    return np.concatenate(values, axis=1), list(modifiers), failures


def bootstrapped(
    table: pd.DataFrame,
    study: Study,
    spaces: Sequence[Space],
    tasks: Sequence[Task],
    groups: np.ndarray,
    count: int,
    level: float,
    workers: Workers,
) -> tuple[pd.DataFrame, list[str]]:
    """Add percentile intervals and the stability of ranks to a scan, and say what they mean for it."""
    measured, modifiers, failures = replicated(table, study, spaces, tasks, count, workers)
    kept, notes = _successes(measured, failures)
    worst, bsv, log_p = kept.transpose(2, 0, 1)
    # Where the prior gives a replicate's reversals no mass, NaN would sort above every number.
    bsv, log_p = np.fmax(bsv, 0), np.fmax(log_p, -np.inf)
    rank = ranks(bsv, groups)
    # With many strata a BSV can vary less between samples than its own Monte Carlo error, so that counts too.
    jitter = (
        np.random.default_rng(tasks[0].settings.seed).normal(size=(len(bsv), 1)) * table["mcse"].to_numpy()
    )
    bsv = np.where(bsv > 0, (bsv + np.nan_to_num(jitter)).clip(bsv / 2, worst), bsv)

    columns = {}
    measures = {
        "worst_case": worst,
        "bsv": bsv,
        "p_reversal": np.exp(log_p),
        "log_p_reversal": log_p,
        "rank": rank,
    }
    for name, values in measures.items():
        # Position (n + 1) q gives the nominal coverage; not interpolating keeps ranks whole and -inf usable.
        tail = max(int((len(values) + 1) * (1 - level) / 2 + 1e-9), 1)
        columns[f"{name}_low"], columns[f"{name}_high"] = np.sort(values, axis=0)[[tail - 1, -tail]]
    columns["reachable_share"] = (worst > 0).mean(axis=0)
    columns["top_share"] = ((rank == 1) & (bsv > 0)).mean(axis=0)
    p_values = heterogeneity(modifiers, tasks[0].problem.decision.tolerance)
    columns["heterogeneity_p"] = np.repeat(p_values, len(tasks[0].priors))
    table = table.assign(**columns)
    table = noted(table, table["reachable"] & (table["heterogeneity_p"] > NOISE_LEVEL), WITHIN_NOISE)
    return table, notes + verdicts(table, groups, level)


def _successes(values: np.ndarray, failures: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    kept = values[~np.isnan(values[..., 0]).any(axis=1)]
    if len(kept) == len(values):
        return kept, []
    first = next(failure for failure in failures if failure)
    failed = f"{len(values) - len(kept):,} of {len(values):,} bootstrap replicates failed"
    if len(kept) < (1 - MAX_FAILED) * len(values):
        raise ValueError(f"{failed}, too many for intervals. The first: {first}")
    warnings.warn(note := f"{failed} and are left out of the intervals. The first: {first}", stacklevel=4)
    return kept, [note]


def heterogeneity(modifiers: Sequence[np.ndarray | None], tolerance: float) -> list[float]:
    """Test each space's most adverse modifier against the most adverse that noise makes in any.

    Each space has its modifiers in the study and then in every replicate, a row each; or None.
    """
    scores = {}
    for index, own in enumerate(modifiers):
        if own is not None:
            values = np.array(own)
            values[1:] -= values[0]
            # If the effect is constant, the study is one more draw of noise, so it enters the spread as they do.
            scores[index] = (values / (np.sqrt(np.mean(values**2, axis=0)) + tolerance)).max(
                axis=1, initial=-np.inf
            )
    largest = np.max(list(scores.values()), axis=0)[1:] if scores else np.empty(0)
    return [
        (1 + np.count_nonzero(largest >= scores[index][0])) / (1 + len(largest))
        if index in scores
        else np.nan
        for index in range(len(modifiers))
    ]


def verdicts(table: pd.DataFrame, groups: np.ndarray, level: float) -> list[str]:
    notes = []
    for _, rows in table.groupby(groups, sort=False):
        top = rows.loc[rows["rank"].idxmin()]
        under = f" under the prior {top['prior']!r}" if table["prior"].nunique() > 1 else ""
        shifts = rows.loc[rows["reachable"], "heterogeneity_p"].dropna()
        if len(shifts) and shifts.min() > NOISE_LEVEL:
            notes.append(
                "No scanned covariate changes the effect by more than sampling noise does "
                f"(adjusted p = {shifts.min():.2f}), so the ranking of covariate shifts is not a finding."
            )
        elif len(rows) > 1 and top["reachable"] and top["top_share"] < level:
            notes.append(
                f"The ranking{under} is not settled: {top['space']} comes first in only "
                f"{top['top_share']:.0%} of bootstrap replicates."
            )
    return list(dict.fromkeys(notes))


def ranks(bsv: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Rank BSVs along the last axis, within groups. Ties share the better rank, and NaN counts as 0."""
    by_row = pd.DataFrame(np.nan_to_num(bsv).T).groupby(groups)
    return by_row.rank(method="min", ascending=False).to_numpy(int).T


def noted(table: pd.DataFrame, rows: pd.Series, note: str) -> pd.DataFrame:
    return table.assign(note=table["note"].mask(rows, (table["note"] + " " + note).str.lstrip()))
