"""What every space shares. A new assumption is a subclass of `Stratified`, in one file."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar, Literal, Self

import numpy as np

from bayes_sens.core.blocks import Block
from bayes_sens.core.checks import choice, names, whole
from bayes_sens.core.options import option
from bayes_sens.core.problem import Decision, Problem
from bayes_sens.core.strata import Strata, Sums
from bayes_sens.priors.builtin import default_prior
from bayes_sens.study import Study

MAX_STRATA = 100_000
MAX_SPACES = 100_000

Aggregate = Literal["population", "mean", "sum"]
AGGREGATES = {
    "population": "averaged over strata by their shares",
    "mean": "averaged over strata with equal weights",
    "sum": "summed over strata",
}


class Space:
    """A set of ways in which the study's assumptions could fail."""

    title: ClassVar[str]  # the assumption, as a heading
    question: ClassVar[str]  # what its failure would mean

    def bind(self, study: Study, decision: Decision | None = None, cells: Strata | None = None) -> Problem:
        """Make the problem of a study or, given its `cells` and `decision`, of one of its replicates."""
        decision = decision or undecided(study)
        return self.problem(
            study, decision, study.cells.margin(self.margin(study)) if cells is None else cells
        )

    @property
    def covariates(self) -> Sequence[str]:
        """Those over which it lets the assumption fail differently."""
        raise NotImplementedError

    def margin(self, study: Study) -> list[str]:
        """Return the columns by which it needs the study summed."""
        raise NotImplementedError

    def problem(self, study: Study, decision: Decision, cells: Strata) -> Problem:
        raise NotImplementedError

    def denoised(self, original: Problem, replicates: list[Problem]) -> list[Problem]:
        """Return replicates that scatter about the truth, where those of the study would not.

        Those of a linear space come as one problem, with a first axis in its strata's sums and a last in its means.
        """
        return replicates

    def modifiers(self, problem: Problem) -> np.ndarray | None:
        """Return what would be 0 if the effect were the same for everyone, where a reversal needs it not to be.

        For a problem that holds many replicates, return a row for each.
        """
        return None


@dataclass(frozen=True, kw_only=True, repr=False)
class Stratified(Space):
    """One assumption, free to fail differently in each stratum of `by`.

    A subclass has a `title` and a `question`, and defines `block`, `perturb` and `describe`.
    """

    by: Sequence[str] = ()
    pool: int = 0

    stage: ClassVar[int] = 0  # when several fail together: models first, then confounding, then shares
    linear: ClassVar[bool] = True  # whether the arms' means are, in its coordinates
    stacks: ClassVar[bool] = (
        False  # whether `block` takes sums with a first axis of replicates, which is quicker
    )
    corrects_outcomes: ClassVar[bool] = False  # if so, a prior's `error_gain` scales their sampling error

    def block(self, study: Study, strata: Strata) -> Block:
        """Return its coordinates, in some geometry."""
        raise NotImplementedError

    def perturb(self, block: Block, cells: Sums, move: Any, own: Any) -> Sums:
        """Return the cells' sums once their coordinates, which `own` picks from the block, have moved.

        It must be linear in the sums, and use only arithmetic, since `move` may be a tensor or complex.
        """
        raise NotImplementedError

    def describe(self, block: Block) -> str:
        """Say, for a methods paragraph, what is violated and how the divergence measures it."""
        raise NotImplementedError

    def default_prior(self, block: Block) -> Any:
        """Return the prior of `bsv` and `scan`."""
        return default_prior(block)

    def calibrated_prior(self, block: Block) -> Any:
        """Return the prior of `adjust` and the verdict, or None if the user must choose one."""
        return None

    def joined(self, study: Study, problem: Problem) -> Problem:
        """Return the problem of a Joint that it is part of, if `perturb` cannot say what it does there."""
        return problem

    @property
    def moves(self) -> set[Any]:
        """What it changes. Two parts of a Joint may not change the same thing."""
        return {self.title}

    def __post_init__(self) -> None:
        object.__setattr__(self, "by", names("by", self.by))
        whole("pool", self.pool, 0, 10**9)
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(field.default, bool) and not isinstance(value, bool | np.bool_):
                raise TypeError(f"{field.name} must be True or False; got {value!r}.")
        choice("aggregate", getattr(self, "aggregate", "population"), AGGREGATES)

    @classmethod
    def subsets(
        cls, covariates: Sequence[str], *, sizes: Sequence[int] | int = (1, 2), **options: Any
    ) -> list[Self]:
        """Make a space for each subset of the covariates of each size. Other options go to every space.

        Examples
        --------
        >>> bs.CovariateShift.subsets(["age", "sex"], sizes=1)
        [CovariateShift(by=['age']), CovariateShift(by=['sex'])]
        """
        pool = names("covariates", covariates)
        wanted = [whole("A size", size, 0, 10**6) for size in np.atleast_1d(sizes).tolist()]
        if (count := sum(math.comb(len(pool), size) for size in wanted)) > MAX_SPACES:
            raise ValueError(
                f"That makes {count:,} spaces, and the limit is {MAX_SPACES:,}. Use smaller sizes."
            )
        return [cls(by=by, **options) for size in wanted for by in combinations(pool, size)]

    @property
    def covariates(self) -> Sequence[str]:
        return self.by

    def margin(self, study: Study) -> list[str]:
        return list(study.cells.checked(list(dict.fromkeys([*self.by, *(self._where or ())]))))

    def strata(self, study: Study, cells: Strata) -> Strata:
        return study.cells.strata(self.by, self._where, self.pool, cells)

    def problem(self, study: Study, decision: Decision, cells: Strata) -> Problem:
        if len(strata := self.strata(study, cells)) > MAX_STRATA:
            raise ValueError(
                f"{self!r} has {len(strata):,} strata, and the limit is {MAX_STRATA:,}. "
                f"Use fewer covariates, or {option('pool', 10)}."
            )
        return Problem(self._name, (self.block(study, strata),), decision, cells, conventions=self._options)

    @property
    def _where(self) -> Mapping[str, Any] | None:
        return getattr(self, "where", None)

    @cached_property
    def _options(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)} | {"by": list(self.by)}

    @cached_property
    def _name(self) -> str:
        defaults: dict[str, Any] = {field.name: field.default for field in fields(self)} | {"by": []}
        order = sorted(self._options, key=lambda name: (defaults[name] is not MISSING, name != "by"))
        shown = [
            f"{name}={self._options[name]!r}"
            for name in order
            if name == "by" or self._options[name] != defaults[name]
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def __repr__(self) -> str:
        return self._name


def stratum_weights(aggregate: str, share: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Weigh the free strata in a divergence."""
    weight = free * (share if aggregate == "population" else 1.0)
    total = weight.sum(axis=-1, keepdims=True)
    return weight if aggregate == "sum" else weight / np.where(total > 0, total, 1)


def residual_sd(study: Study, arm: int) -> float:
    if (sd := float(study.rows.residual_sd[arm])) <= study.tolerance:
        raise ValueError(
            f"{study.outcome!r} has no residual spread in arm {arm}, so a shift cannot be measured in standard "
            "deviations. Check the outcome, or use fewer covariates."
        )
    return sd


def require_ipw(space: Space, study: Study) -> None:
    if (study.estimator, study.estimand) != ("ipw", "ate"):
        raise ValueError(
            f"{type(space).__name__} is an assumption of IPW for the ATE, and this study uses {study.estimator!r} "
            f"for the {study.estimand.upper()}. Refit with {option('estimator', 'ipw')}, {option('estimand', 'ate')}."
        )


def decision_of(study: Study, delta: float | None) -> Decision:
    decision = replace(undecided(study), delta=study.contrast.threshold(delta))
    if abs(excess := decision.margin(*decision.means)) <= decision.tolerance:
        raise ValueError(
            f"The estimate equals delta ({decision.delta:g}), so there is no decision to reverse. Move delta."
        )
    low, high = study.interval() if study.uncertainty else (np.nan, np.nan)
    return replace(decision, sign=math.copysign(1, excess), covers_delta=low <= decision.delta <= high)


def undecided(study: Study) -> Decision:
    """Stand in for a decision, for uses of a space that need none."""
    if not isinstance(study, Study):
        raise TypeError(f"Expected a Study, not {type(study).__name__}. Make one with Study.from_data.")
    return Decision(study.means, study.contrast, study.contrast.null, 1.0, study.tolerance)


def bind(study: Study, space: Space, delta: float | Decision | None) -> Problem:
    if not isinstance(space, Space):
        raise TypeError(f'Expected a space, such as CovariateShift(by=["age"]); got {space!r}.')
    return space.bind(study, delta if isinstance(delta, Decision) else decision_of(study, delta))
