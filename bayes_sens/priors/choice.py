"""Match what a user passes as `prior` to the blocks of a problem."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from bayes_sens.core.problem import Problem
from bayes_sens.priors.builtin import BuiltIn, default_prior
from bayes_sens.priors.draws import paired
from bayes_sens.priors.laws import Law


@dataclass(frozen=True, eq=False)
class Chosen:
    """A prior for each block and, for the built-in ones, the law that it comes to."""

    priors: tuple[Any, ...]
    laws: tuple[Law | None, ...]

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(note for law in self.laws if law for note in law.notes)

    @property
    def name(self) -> str:
        return " and ".join(prior_name(prior) for prior in self.priors)


def choose(problem: Problem, prior: Any) -> Chosen:
    count = len(problem.blocks)
    given: Sequence[Any] = [prior] * count
    if problem.parts and prior is not None:
        if not isinstance(prior, list | tuple) or len(prior) != count:
            raise ValueError(
                f"This Joint needs a list of {count} priors, one per part; None takes the default."
            )
        given = prior
    for item in given:
        if isinstance(item, type | str | float | int | list | tuple):
            raise TypeError(
                f"A prior is an object such as priors.Dirichlet(), or a function of a PriorContext; got {item!r}."
            )
    priors = tuple(default_prior(b) if p is None else p for b, p in zip(problem.blocks, given, strict=True))
    laws = tuple(
        p.law(b) if isinstance(p, BuiltIn) else None for b, p in zip(problem.blocks, priors, strict=True)
    )
    return Chosen(paired(priors), laws)


def prior_name(prior: Any) -> str:
    if getattr(prior, "owner", None) is not None:  # a bare .dist()
        from bayes_sens.priors.custom.internals import describe

        return describe(prior)
    prior = prior.func if isinstance(prior, partial) else prior
    if type(prior).__repr__ is object.__repr__:  # which would show an address that differs from run to run
        return type(prior).__name__
    return repr(prior) if isinstance(prior, BuiltIn) else getattr(prior, "__name__", None) or str(prior)
