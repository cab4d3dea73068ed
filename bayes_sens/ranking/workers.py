"""Run independent tasks in threads, in processes or on a user's executor, with the same results."""

import pickle
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Literal

import cloudpickle
import joblib
from threadpoolctl import ThreadpoolController

from bayes_sens.core.compat import filters_kept

MAX_WORKERS = 8
CHUNKS = 40
PATIENCE = 1.0  # seconds of work before a progress bar appears
# Quick items are mostly Python, which threads only slow. So they start once the work has taken these seconds.
WARM_UP, SLOW_ITEM = 0.2, 0.003  # in all, and for each item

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
        size = -(-len(items) // CHUNKS)
        tasks = [partial(_run, function, items[start : start + size]) for start in range(0, len(items), size)]
        results: list[Any] = []
        with filters_kept(), _blas().limit(limits=1), ExitStack() as stack:
            started, bar = time.monotonic(), None
            for chunk in stack.enter_context(closing(self._results(tasks, size, local))):
                results += chunk
                if bar is None and self.progressbar and time.monotonic() - started > PATIENCE:
                    bar = stack.enter_context(_bar(title, len(items)))
                if bar is not None:
                    bar.update(bar.task_ids[0], completed=len(results))
        return results

    def here(self, function: Callable[[Any], Any], items: Sequence[Any], title: str) -> list[Any]:
        """Apply in this thread a function that needs the study, which stays where it is."""
        return replace(self, executor=None).map(function, items, title, "serial")

    def _results(self, tasks: Sequence[Callable[[], list[Any]]], size: int, local: Local) -> Any:
        return _locally(tasks, size, local) if self.executor is None else _submitted(self.executor, tasks)


def _locally(tasks: Sequence[Callable[[], list[Any]]], size: int, local: Local) -> Iterator[list[Any]]:
    started = time.thread_time()
    for done, task in enumerate(tasks):
        slow = time.thread_time() - started >= max(WARM_UP, SLOW_ITEM * size * done)
        if local == "processes" or (local == "threads" and slow):
            parallel = joblib.Parallel(
                min(joblib.cpu_count(), MAX_WORKERS), prefer=local, return_as="generator"
            )
            yield from parallel(joblib.delayed(rest)() for rest in tasks[done:])
            return
        yield task()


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
