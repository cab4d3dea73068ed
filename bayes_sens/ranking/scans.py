"""The scan: many spaces under many priors, ranked."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayes_sens.core import checks
from bayes_sens.core.wording import NOISE_WARNING
from bayes_sens.optimize import SOLVERS, Solver
from bayes_sens.ranking import uncertainty
from bayes_sens.ranking.rows import Settings, Task
from bayes_sens.ranking.workers import Local, Workers
from bayes_sens.sampling import Method, check_options
from bayes_sens.spaces import Space, bind, decision_of
from bayes_sens.spaces.base import MAX_SPACES
from bayes_sens.study import Study

UNCHECKED = "Sampling noise alone can make strata differ this much. Check with bootstrap=200."
THREADED_VALUES = 10**6  # random numbers, above which threads pay


def scan(
    study: Study,
    spaces: Iterable[Space],
    priors: Mapping[str, Any] | None = None,
    *,
    delta: float = 0.0,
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
    """Compute the worst case, the BSV and P(reversal) of every space under every prior.

    Returns a row per space and prior, in the order given. `attrs` holds the settings, and `attrs["notes"]`
    what a reader must know about the ranking.

    Parameters
    ----------
    priors
        Priors by name. None, alone or as a value, takes each space's default.
    draws, method, solver
        As in `bsv`, and `method` of `worst_case`.
    bootstrap, level
        Replicates that refit the study, for intervals of this level and the stability of each rank.
    rank_within
        Rank 1 is the highest BSV under a prior or, with "assumption", among spaces of one kind under it.
    executor
        Where to run: any concurrent.futures.Executor. By default, this machine's cores.
    """
    check_options(method, draws)
    checks.choice("solver", solver, SOLVERS)
    checks.choice("rank_within", rank_within, ("prior", "assumption"))
    uncertainty.check_options(study, bootstrap, level)
    decision, workers = decision_of(study, delta), Workers(executor, progressbar)
    spaces = [spaces] if isinstance(spaces, Space) else list(spaces)
    checks.whole("The number of spaces", len(spaces), 1, MAX_SPACES)
    settings = Settings(_named(priors), draws, method, solver, checks.seed(random_seed))
    tasks = [Task.of(bind(study, space, decision), settings) for space in spaces]

    large = draws * sum(len(task.problem.assumed) for task in tasks) > THREADED_VALUES
    local: Local = "threads" if large and not any(task.needs_pymc for task in tasks) else "serial"
    table = pd.DataFrame(
        row | _described(space, task)
        for space, task, rows in zip(
            spaces, tasks, workers.map(Task.rows, tasks, "Scanning", local), strict=True
        )
        for row in rows
    )
    groups = (
        table.groupby(["prior", "assumption"] if rank_within == "assumption" else "prior").ngroup().to_numpy()
    )
    table.insert(9, "rank", uncertainty.ranks(table["bsv"].to_numpy()[None], groups)[0])

    notes = [NOISE_WARNING] * decision.covers_delta
    if bootstrap:
        table, found = uncertainty.bootstrapped(
            table, study, spaces, tasks, groups, bootstrap, level, workers
        )
        notes += found
    elif not np.isnan(study.standard_error):
        table = uncertainty.noted(
            table, table["reachable"] & (table["assumption"] == "CovariateShift"), UNCHECKED
        )
    table = uncertainty.noted(table, table["reachable"] & decision.covers_delta, NOISE_WARNING)
    table.attrs = {
        "estimate": study.estimate,
        "delta": decision.delta,
        "draws": draws,
        "random_seed": settings.seed,
        "bootstrap": bootstrap,
        "level": level,
        "priors": {name: sorted({task.priors[name].name for task in tasks}) for name in settings.priors},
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
    by = [name for part in getattr(space, "parts", [space]) for name in part.by]
    return {
        "assumption": type(space).__name__,
        "by": ", ".join(dict.fromkeys(by)),
        "strata": sum(len(block.strata) for block in task.problem.blocks),
    }
