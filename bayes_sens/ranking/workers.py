"""Run independent tasks in threads, in processes or on a user's executor, with the same results."""

import pickle
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal

import cloudpickle
import joblib
from threadpoolctl import ThreadpoolController

from bayes_sens.core.compat import filters_kept

MAX_WORKERS = 8
CHUNKS = 40
PATIENCE = 1.0  # seconds of work before a progress bar appears

Local = Literal["serial", "threads", "processes"]


@dataclass(frozen=True)
class Workers:
    executor: Executor | None
    progressbar: bool

    def __post_init__(self) -> None:
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise TypeError(f"executor must be a concurrent.futures.Executor; got {self.executor!r}.")

    def map(
        self, function: Callable[[Any], Any], items: Sequence[Any], title: str, local: Local
    ) -> list[Any]:
        """Apply `function` to each item. `local` says how to run them when there is no executor."""
        size = 1 if local == "serial" and self.executor is None else -(-len(items) // CHUNKS)
        tasks = [partial(_run, function, items[start : start + size]) for start in range(0, len(items), size)]
        results: list[Any] = []
        with filters_kept(), _blas().limit(limits=1), ExitStack() as stack:
            started, bar = time.monotonic(), None
            for chunk in stack.enter_context(closing(self._results(tasks, local))):
                results += chunk
                if bar is None and self.progressbar and time.monotonic() - started > PATIENCE:
                    bar = stack.enter_context(_bar(title, len(items)))
                if bar is not None:
                    bar.update(bar.task_ids[0], completed=len(results))
        return results

    def _results(self, tasks: Sequence[Callable[[], list[Any]]], local: Local) -> Any:
        if self.executor is not None:
            return _submitted(self.executor, tasks)
        if local == "serial":
            return (task() for task in tasks)
        parallel = joblib.Parallel(min(joblib.cpu_count(), MAX_WORKERS), prefer=local, return_as="generator")
        return parallel(joblib.delayed(task)() for task in tasks)


def _submitted(executor: Executor, tasks: Sequence[Callable[[], list[Any]]]) -> Iterator[list[Any]]:
    # cloudpickle carries the priors that users define in notebooks, which a process pool would refuse.
    futures = [executor.submit(_run_pickled, cloudpickle.dumps(task)) for task in tasks]
    try:
        yield from (future.result() for future in futures)
    finally:
        for future in futures:
            future.cancel()


def _run_pickled(task: bytes) -> list[Any]:
    return pickle.loads(task)()


def _run(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    # More BLAS threads would compete for cores and reorder sums.
    with filters_kept(), _blas().limit(limits=1):
        return [function(item) for item in items]


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


def _bar(title: str, total: int) -> Any:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(file=sys.stderr)
    bar = Progress(console=console, transient=True, disable=not (console.is_terminal or console.is_jupyter))
    bar.add_task(title, total=total)
    return bar
