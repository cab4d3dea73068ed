"""One row of a scan: a space under a named prior."""

import math
import threading
import zlib
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_sens.core.problem import Problem
from bayes_sens.optimize import ConvergenceError, WorstCase, solve
from bayes_sens.priors.choice import Chosen, choose
from bayes_sens.sampling import SamplingError, estimate, tilted
from bayes_sens.sampling.contract import Estimate

_PYMC = threading.Lock()  # building and compiling graphs is not thread-safe


@dataclass(frozen=True)
class Settings:
    priors: Mapping[str, Any]
    draws: int
    method: str
    solver: str
    seed: int


@dataclass(frozen=True, eq=False)
class Task:
    """A space with every prior, checked and ready to run."""

    problem: Problem
    priors: Mapping[str, Chosen]
    settings: Settings

    @classmethod
    def of(cls, problem: Problem, settings: Settings) -> "Task":
        try:
            return cls(
                problem, {name: choose(problem, prior) for name, prior in settings.priors.items()}, settings
            )
        except ValueError as error:
            raise ValueError(f"{problem.name}: {error}") from error

    @property
    def needs_pymc(self) -> bool:
        fast = all(tilted.applies(self.problem, prior) for prior in self.priors.values())
        return not fast or self.settings.method not in ("auto", "tilted")

    def run(self) -> tuple[WorstCase, list[Estimate]]:
        settings, space = self.settings, self.problem.name
        try:
            with _PYMC if self.needs_pymc else nullcontext():
                worst = solve(self.problem, settings.solver)
                return worst, [
                    estimate(
                        self.problem,
                        prior,
                        settings.method,
                        settings.draws,
                        _seed(settings.seed, space, name),
                    )
                    for name, prior in self.priors.items()
                ]
        except (SamplingError, ConvergenceError) as error:
            if space in str(error):
                raise
            raise type(error)(f"{space}: {error}") from error

    def rows(self) -> list[dict[str, Any]]:
        worst, estimates = self.run()
        return [
            {
                "space": self.problem.name,
                "prior": name,
                "worst_case": worst.value,
                "bsv": float(np.minimum(found.value, worst.value)),
                "mcse": found.mcse,
                "ess": found.ess,
                "p_reversal": math.exp(found.log_p),
                "log_p_reversal": found.log_p,
                "reachable": worst.reachable,
                "thin": bool(worst.thin_strata),
                "tipping_point": worst.tipping_point,
                "method": found.method,
                "note": " ".join(found.notes + prior.notes),
            }
            for (name, prior), found in zip(self.priors.items(), estimates, strict=True)
        ]


def _seed(seed: int, *names: str) -> np.random.SeedSequence:
    """Seed a row from what it is, so that order and workers change nothing."""
    return np.random.SeedSequence([seed, *(zlib.crc32(name.encode()) for name in names)])
