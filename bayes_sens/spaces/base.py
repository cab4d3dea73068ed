"""What every space shares."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar, Literal, Self

import numpy as np

from bayes_sens.core.checks import choice, finite, names, whole
from bayes_sens.core.problem import Block, Decision, Problem
from bayes_sens.core.strata import Strata, Sums
from bayes_sens.study import Study

MAX_STRATA = 100_000
MAX_SPACES = 100_000

Aggregate = Literal["population", "mean", "sum"]


class Space:
    """A set of ways in which the study's assumptions could fail."""

    def _problem(self, study: Study, decision: Decision) -> Problem:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True, repr=False)
class Stratified(Space):
    """One assumption, free to fail differently in each stratum of `by`."""

    by: Sequence[str] = ()
    pool: int = 0

    _stage: ClassVar[int]  # when several fail together: models first, then confounding, then shares

    def __post_init__(self) -> None:
        object.__setattr__(self, "by", names("by", self.by))
        whole("pool", self.pool, 0, 10**9)
        for flag in ("bounded", "additive"):
            if not isinstance(value := getattr(self, flag, False), bool | np.bool_):
                raise TypeError(f"{flag} must be True or False; got {value!r}.")
        choice("aggregate", getattr(self, "aggregate", "population"), ("population", "mean", "sum"))

    @classmethod
    def subsets(
        cls, covariates: Sequence[str], *, sizes: Sequence[int] | int = (1, 2), **options: Any
    ) -> list[Self]:
        """Make a space for each subset of the covariates of each size. Other options go to every space."""
        pool = names("covariates", covariates)
        wanted = [whole("A size", size, 0, 10**6) for size in np.atleast_1d(sizes).tolist()]
        if (count := sum(math.comb(len(pool), size) for size in wanted)) > MAX_SPACES:
            raise ValueError(
                f"That makes {count:,} spaces, and the limit is {MAX_SPACES:,}. Use smaller sizes."
            )
        return [cls(by=by, **options) for size in wanted for by in combinations(pool, size)]

    @cached_property
    def _options(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)} | {"by": list(self.by)}

    def __repr__(self) -> str:
        defaults = {field.name: field.default for field in fields(self)}
        order = sorted(self._options, key=lambda name: (defaults[name] is not MISSING, name != "by"))
        shown = [f"{name}={self._options[name]!r}" for name in order if self._options[name] != defaults[name]]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _strata(
        self, study: Study, where: Mapping[str, Any] | None = None, also: Sequence[str] = ()
    ) -> Strata:
        study._checked([*self.by, *(where or ())])
        strata = study._strata([*self.by, *also], where, self.pool)
        if len(strata) > MAX_STRATA:
            raise ValueError(
                f"{self!r} has {len(strata):,} strata, and the limit is {MAX_STRATA:,}. "
                "Use fewer covariates, or pool=10."
            )
        return strata

    def _made(self, block: Block, decision: Decision, effect: Any) -> Problem:
        return Problem(repr(self), (block,), decision, effect, conventions=self._options)

    def _perturb(self, block: Block, cells: Sums, value: Any, own: Any) -> Sums:
        """Return the cells' terms once their coordinates, which `own` picks from the block, become `value`."""
        raise NotImplementedError


def stratum_weights(aggregate: str, share: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Weigh the free strata in a divergence."""
    weight = free * (share if aggregate == "population" else 1.0)
    return weight if aggregate == "sum" or not free.any() else weight / weight.sum()


def residual_sd(study: Study, arm: int) -> float:
    if (sd := float(study._residual_sd[arm])) <= study._tolerance:
        raise ValueError(
            f"{study.outcome!r} has no residual spread in arm {arm}, so a shift cannot be measured in standard "
            "deviations. Check the outcome, or use fewer covariates."
        )
    return sd


def require_ipw(space: Space, study: Study) -> None:
    if (study.estimator, study.estimand) != ("ipw", "ate"):
        raise ValueError(
            f"{type(space).__name__} is an assumption of IPW for the ATE, and this study uses "
            f'{study.estimator!r} for the {study.estimand.upper()}. Refit it with estimator="ipw", estimand="ate".'
        )


def decision_of(study: Study, delta: float) -> Decision:
    decision = undecided(study)
    excess = study.estimate - (delta := finite("delta", delta))
    if abs(excess) <= decision.tolerance:
        raise ValueError(
            f"The estimate equals delta ({delta:g}), so there is no decision to reverse. Move delta."
        )
    low, high = study.interval()
    return replace(decision, delta=delta, sign=math.copysign(1, excess), covers_delta=low <= delta <= high)


def undecided(study: Study) -> Decision:
    """Stand in for a decision, for uses of a space that need none."""
    if not isinstance(study, Study):
        raise TypeError(f"Expected a Study, not {type(study).__name__}. Make one with Study.from_data.")
    return Decision(study.estimate, 0.0, 1.0, study._tolerance)


def bind(study: Study, space: Space, delta: float | Decision) -> Problem:
    if not isinstance(space, Space):
        raise TypeError(f'Expected a space, such as CovariateShift(by=["age"]); got {space!r}.')
    return space._problem(study, delta if isinstance(delta, Decision) else decision_of(study, delta))
