"""Match what a user passes as `prior` to the blocks of a problem."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayes_sens.core.blocks import Block
from bayes_sens.core.problem import Problem
from bayes_sens.priors.builtin import BuiltIn
from bayes_sens.priors.draws import FromDraws, paired
from bayes_sens.priors.laws import Law

GAIN = "error_gain"  # a prior's variable of this name multiplies each arm's sampling error


@dataclass(frozen=True, eq=False)
class Chosen:
    """A prior for each block and, for the built-in ones, the law that it comes to."""

    priors: tuple[Any, ...]
    laws: tuple[Law | None, ...]
    whole: bool = False  # whether one function, repeated in `priors`, gives every block its value

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(note for law in self.laws if law for note in law.notes)

    @cached_property
    def name(self) -> str:
        return " and ".join(prior_name(prior) for prior in self.priors[: 1 if self.whole else None])

    def outside(self, sampled: float) -> float:
        """Add the share that the laws lose by conditioning on the space to that which a sampler found outside."""
        return 1 - (1 - sampled) * math.prod(1 - law.outside for law in self.laws if law)

    def from_laws(self, problem: Problem, size: int, generators: Sequence[np.random.Generator]) -> np.ndarray:
        """Draw built-in priors, each with its own generator."""
        points = np.hstack(
            [law.draw(size, rng) for law, rng in zip(self.laws, generators, strict=True) if law]
        )
        points[:, ~problem.free] = problem.assumed[~problem.free]
        return points

    def part(self, index: int) -> "Chosen":
        return Chosen((self.priors[index],), (self.laws[index],))

    def on(self, problem: Problem) -> "Chosen":
        """Return the same priors on a replicate of their problem."""
        pairs = zip(problem.blocks, self.priors, strict=True)
        return Chosen(
            self.priors, tuple(p.law(b) if isinstance(p, BuiltIn) else None for b, p in pairs), self.whole
        )


def choose(problem: Problem, prior: Any, study: Any, calibrated: bool = False) -> Chosen:
    """None takes a space's default prior: the paper's, or the `calibrated` one."""
    count = len(problem.blocks)
    given: Sequence[Any] = [prior] * count
    whole = bool(problem.parts) and prior is not None and not isinstance(prior, list | tuple)
    if problem.parts and prior is not None:
        for_one_part = (
            isinstance(prior, BuiltIn | FromDraws) or hasattr(prior, "scalar") or not callable(prior)
        )
        if for_one_part if whole else len(prior) != count:
            raise ValueError(
                f"This Joint needs a list of {count} priors, one per part, where None takes the default; or one "
                "function that takes the list of their contexts and returns a value for each."
            )
        given = given if whole else prior
    for item in given:
        if isinstance(item, type | str | float | int | list | tuple):
            raise TypeError(
                f"A prior is an object such as priors.Dirichlet(), or a function of a PriorContext; got {item!r}."
            )
    priors = [_default(b, calibrated) if p is None else p for b, p in zip(problem.blocks, given, strict=True)]
    return Chosen(paired([p.fitted(study) if isinstance(p, BuiltIn) else p for p in priors]), (), whole).on(
        problem
    )


def _default(block: Block, calibrated: bool) -> Any:
    if (prior := (block.space.calibrated_prior if calibrated else block.space.default_prior)(block)) is None:
        raise ValueError(
            f"{block.space!r} has no calibrated default, so it needs a prior. Its coordinates are {block.holds}, "
            "or a PyMC prior of your own."
        )
    return prior


def prior_name(prior: Any) -> str:
    if isinstance(prior, tuple):
        return f"({', '.join(map(prior_name, prior))})"
    if getattr(prior, "owner", None) is not None:  # a bare .dist()
        from bayes_sens.priors.custom.internals import describe

        return describe(prior)
    prior = prior.func if isinstance(prior, partial) else prior
    if type(prior).__repr__ is object.__repr__:  # which would show an address that differs from run to run
        return type(prior).__name__
    return repr(prior) if isinstance(prior, BuiltIn) else getattr(prior, "__name__", None) or str(prior)
