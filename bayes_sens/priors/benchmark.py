"""A hidden confounder as strong as a measured one."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import ndtri, softmax

from bayes_sens.core.blocks import Block, Ratios, Shifts
from bayes_sens.core.checks import names, positive
from bayes_sens.core.options import option
from bayes_sens.priors.builtin import BuiltIn
from bayes_sens.priors.context import PriorContext
from bayes_sens.priors.laws import Law
from bayes_sens.study import Study
from bayes_sens.study.omission import Omission, omission, omissions

NODES = np.arange(-30, 30, 0.01) + 0.005  # in standard deviations


@dataclass(frozen=True, eq=False, repr=False)
class Benchmark(BuiltIn):
    """One hidden confounder acts like the measured covariate whose omission moves the estimate most, times z.

    z is Normal(0, strength), so the confounder may push either way and is weaker than `strength` times that
    covariate in two cases of three. Both arms and all strata move together, on the log scale for ratios, and a
    counterfactual risk stops at 1. Correlated covariates mask each other: name them together.

    Parameters
    ----------
    covariates
        Omit this group instead. A dummy column brings the rest of its factor with it.

    Examples
    --------
    >>> bs.adjust(study, bs.Confounding(), bs.priors.Benchmark(2, covariates=["age"])).prior
    "Benchmark(strength=2, covariates=['age'])"
    """

    strength: float = 1.0
    covariates: Sequence[str] | None = None
    omitted: Omission | None = field(default=None, init=False)

    _suits = (Ratios, Shifts)

    def __post_init__(self) -> None:
        object.__setattr__(self, "strength", positive("strength", self.strength))
        if self.covariates is not None and not names("covariates", self.covariates):
            raise ValueError("covariates is empty. Name some, or leave it out to take the strongest.")

    def __repr__(self) -> str:
        group = self.omitted.covariates if self.omitted else self.covariates
        shown = "" if group is None else f", covariates={list(names('covariates', group))}"
        return f"Benchmark(strength={self.strength:g}{shown})"

    def fitted(self, study: Study) -> "Benchmark":
        if self.omitted:
            return self
        if not study.covariates:
            raise ValueError(
                "The study has no covariate to benchmark a hidden confounder against. Give a prior of your own, "
                f"such as priors.Eps, as {option('prior')}."
            )
        fitted = replace(self)
        found = (
            omissions(study)
            if self.covariates is None
            else [omission(study, names("covariates", self.covariates))]
        )
        object.__setattr__(fitted, "omitted", max(found, key=lambda each: abs(each.bias)))
        return fitted

    def _law(self, block: Block) -> Law:
        if self.omitted is None:
            raise ValueError(
                "Benchmark needs the study. Pass it as the prior itself, and not from a function."
            )
        assert isinstance(block, Ratios | Shifts)
        point = np.where(block.free, np.repeat(self.omitted.point(block), len(block.axis)), block.assumed)
        return BenchmarkLaw(block, point, self.strength)


@dataclass(frozen=True, eq=False)
class BenchmarkLaw(Law):
    block: Ratios | Shifts
    point: np.ndarray  # at z = 1
    strength: float

    def at(self, z: np.ndarray) -> np.ndarray:
        return np.minimum(self.block.scaled(self.point, z[:, None], _bounded_exp), self.block.upper)

    def variable(self, context: PriorContext) -> Any:
        import pymc as pm

        value = self.block.scaled(self.point, pm.Normal("z", 0, self.strength), pm.math.exp)
        return pm.math.minimum(value, self.block.upper).reshape(context.shape)

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return self.at(self.strength * ndtri((rng.permutation(size) + 0.5) / size))

    def quantile(self, level: float) -> np.ndarray:
        ends = self.at(self.strength * ndtri(level) * np.array([-1, 1]))
        return ends.min(axis=0) if level < 0.5 else ends.max(axis=0)

    def nodes(self) -> tuple[np.ndarray, np.ndarray]:
        return self.at(self.strength * NODES), softmax(-(NODES**2) / 2)


def _bounded_exp(x: np.ndarray) -> np.ndarray:
    return np.exp(x.clip(-100, 100))
