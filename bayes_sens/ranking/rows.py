"""One row of a scan: a space under a named prior."""

import threading
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from bayes_sens.core.problem import Problem
from bayes_sens.core.spread import Noise
from bayes_sens.optimize import ConvergenceError, solve
from bayes_sens.priors.choice import Chosen, choose
from bayes_sens.sampling import BSV, SamplingError, answer, tilted
from bayes_sens.study import Study

_PYMC = threading.Lock()  # building and compiling graphs is not thread-safe


@dataclass(frozen=True)
class Settings:
    draws: int
    method: str
    solver: str
    seed: int


@dataclass(frozen=True, eq=False)
class Task:
    """A space with every prior, checked and ready to run anywhere: it holds no study."""

    problem: Problem
    priors: Mapping[str, Chosen]
    settings: Settings
    noise: Noise | None = None

    @classmethod
    def of(
        cls,
        study: Study,
        problem: Problem,
        priors: Mapping[str, Any],
        settings: Settings,
        large: bool = False,
    ) -> "Task":
        """In a `large` scan, a linear space under built-in priors leaves its p_wrong to the shortcut."""
        try:
            chosen = {name: choose(problem, prior, study) for name, prior in priors.items()}
        except ValueError as error:
            raise ValueError(f"{problem.name}: {error}") from error
        later = large and problem.linear and all(all(prior.laws) for prior in chosen.values())
        noise = study.uncertainty.noise(problem.cells) if study.uncertainty and not later else None
        return cls(problem, chosen, settings, noise)

    @property
    def needs_pymc(self) -> bool:
        """Whether it may: some built-in priors turn to SMC if their reversals are rare."""
        fast = all(tilted.certain(self.problem, prior) for prior in self.priors.values())
        return not fast or self.settings.method not in ("auto", "tilted")

    def run(self) -> list[BSV]:
        settings, space = self.settings, self.problem.name
        try:
            with _PYMC if self.needs_pymc else nullcontext():
                worst = solve(self.problem, settings.solver)
                return [
                    answer(worst, prior, settings.method, settings.draws, settings.seed, self.noise)
                    for prior in self.priors.values()
                ]
        except (SamplingError, ConvergenceError) as error:
            if space in str(error):
                raise
            raise type(error)(f"{space}: {error}") from error

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "space": found.space,
                "prior": name,
                "worst_case": found.worst.value,
                "bsv": found.value,
                "mcse": found.mcse,
                "ess": found.ess,
                "p_reversal": found.p_reversal,
                "log_p_reversal": found.log_p_reversal,
                "p_wrong": found.p_wrong,
                "reachable": found.reachable,
                "thin": bool(found.worst.thin_strata),
                "tipping_point": found.worst.tipping_point,
                "method": found.method,
                "note": " ".join(found.notes),
            }
            for name, found in zip(self.priors, self.run(), strict=True)
        ]
