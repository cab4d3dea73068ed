"""The scan: many spaces under many priors, ranked."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayes_sens.core import checks
from bayes_sens.core.options import option
from bayes_sens.core.wording import NOISE_WARNING, violations
from bayes_sens.optimize import SOLVERS, Solver
from bayes_sens.ranking import shortcut, uncertainty
from bayes_sens.ranking.rows import Settings, Task
from bayes_sens.ranking.workers import Local, Workers
from bayes_sens.sampling import Method, check_options
from bayes_sens.spaces import Space, bind, decision_of
from bayes_sens.spaces.base import MAX_SPACES
from bayes_sens.study import Study

UNCHECKED = "Sampling noise alone can make strata differ this much. Check with {}."


def scan(
    study: Study,
    spaces: Iterable[Space],
    priors: Mapping[str, Any] | None = None,
    *,
    delta: float | None = None,
    draws: int = 5000,
    method: Method = "auto",
    solver: Solver = "auto",
    random_seed: int | None = 1,
    bootstrap: int = 0,
    level: float = 0.9,
    rank_within: Literal["prior", "assumption"] = "prior",
    executor: Executor | None = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Compute the worst case, the BSV, P(reversal) and p_wrong of every space under every prior.

    Returns a row per space and prior, in the order given. `attrs` holds the settings, and `attrs["notes"]`
    what a reader must know about the ranking.

    Parameters
    ----------
    priors
        Priors by name. None, alone or as a value, takes each space's default.
    draws, method, solver
        As in `bsv`, and `method` of `worst_case`.
    bootstrap, level
        Replicates of the study, for intervals of this level and the stability of each rank.
    rank_within
        Rank 1 is the highest BSV under a prior or, with "assumption", among spaces of one kind under it.
    executor
        Where to run: any concurrent.futures.Executor. By default, this machine's cores.

    Examples
    --------
    >>> spaces = bs.CovariateShift.subsets(["age", "sex"], sizes=1)
    >>> bs.scan(study, spaces, delta=0.15)["by"].tolist()
    ['age', 'sex']
    """
    check_options(method, draws)
    checks.choice("solver", solver, SOLVERS)
    checks.choice("rank_within", rank_within, ("prior", "assumption"))
    decision, workers = decision_of(study, delta), Workers(executor, progressbar)
    uncertainty.check_options(study, bootstrap, level)
    spaces = [spaces] if isinstance(spaces, Space) else list(spaces)
    checks.whole("The number of spaces", len(spaces), 1, MAX_SPACES)
    settings = Settings(draws, method, solver, checks.seed(random_seed))
    priors = _named(priors)
    problems = [bind(study, space, decision) for space in spaces]
    large = shortcut.is_large(study, problems)
    tasks = [Task.of(study, problem, priors, settings, large) for problem in problems]

    local: Local = "serial" if any(task.needs_pymc for task in tasks) else "threads"
    table = pd.DataFrame(
        row | _described(space, task)
        for space, task, rows in zip(
            spaces, tasks, workers.map(Task.rows, tasks, "Scanning", local), strict=True
        )
        for row in rows
    )
    if large and study.uncertainty:
        questions = [(task, prior) for task in tasks for prior in task.priors.values()]

        def p_wrong(row: Any) -> float:
            task, prior = questions[row.Index]
            return (
                row.p_wrong
                if task.noise
                else shortcut.p_wrong(study, task.problem, prior, row.p_reversal, settings.seed)
            )

        table["p_wrong"] = workers.here(p_wrong, list(table.itertuples()), "Adding sampling error")
    groups = (
        table.groupby(["prior", "assumption"] if rank_within == "assumption" else "prior").ngroup().to_numpy()
    )
    table.insert(10, "rank", uncertainty.ranks(table["bsv"].to_numpy()[None], groups)[0])

    notes = [NOISE_WARNING] if decision.covers_delta else []
    if bootstrap:
        table, found = uncertainty.bootstrapped(
            table, study, spaces, tasks, groups, bootstrap, level, workers
        )
        notes += found
    elif study.uncertainty:
        modified = [
            space.modifiers(task.problem) is not None for space, task in zip(spaces, tasks, strict=True)
        ]
        table = uncertainty.noted(
            table,
            table["reachable"] & np.repeat(modified, len(priors)),
            UNCHECKED.format(option("bootstrap", 200)),
        )
    table = uncertainty.noted(table, table["reachable"] & decision.covers_delta, NOISE_WARNING)
    table.attrs = {
        "estimate": decision.estimate,
        "delta": decision.delta,
        "draws": draws,
        "random_seed": settings.seed,
        "bootstrap": bootstrap,
        "level": level,
        "priors": {name: sorted({task.priors[name].name for task in tasks}) for name in priors},
        "violations": {
            kind: list(
                dict.fromkeys(
                    text for task in tasks if task.problem.name in names for text in violations(task.problem)
                )
            )
            for kind, names in table.groupby("assumption")["space"].agg(set).items()
        },
        "notes": notes,
    }
    return table


def _named(priors: Any) -> Mapping[str, Any]:
    if priors is None:
        return {"default": None}
    if not isinstance(priors, Mapping) or not priors or not all(isinstance(name, str) for name in priors):
        raise TypeError(
            f'priors must map names to priors, as in {{"uniform": priors.Dirichlet()}}; got {priors!r}.'
        )
    return dict(priors)


def _described(space: Space, task: Task) -> dict[str, Any]:
    return {
        "assumption": type(space).__name__,
        "by": ", ".join(space.covariates),
        "strata": sum(len(block.axis) for block in task.problem.blocks),
    }
