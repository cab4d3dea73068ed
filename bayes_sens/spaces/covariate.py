"""The study's population may differ from the one that the decision is for."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayes_sens.core.blocks import Block, Shares
from bayes_sens.core.problem import Decision, Problem
from bayes_sens.core.strata import THIN_ARM, Strata, Sums
from bayes_sens.priors import Dirichlet
from bayes_sens.spaces.base import Stratified
from bayes_sens.study import Study


@dataclass(frozen=True, kw_only=True, repr=False)
class CovariateShift(Stratified):
    """The shares p of the strata of `by` change; within a stratum, nothing does.

    tau is the sum of p_s tau_s, and the divergence is KL(p, q) from the study's shares q.

    Parameters
    ----------
    by
        The covariates that form the strata.
    pool
        Join the strata that have fewer people than this in an arm.

    Examples
    --------
    >>> bs.worst_case(study, bs.CovariateShift(by=["age"]), delta=0.15).reachable
    True
    """

    title, question = "Covariate shift", "what if the population's mix differs from the study's?"
    stage, stacks = 2, True

    def block(self, study: Study, strata: Strata) -> Block:
        return Shares(self, "p", "the share", strata, strata.sums.share.ravel(), np.ones(len(strata)))

    def perturb(self, block: Block, cells: Sums, move: Any, own: Any) -> Sums:
        growth = 1 + move / block.assumed[own]
        return cells._replace(
            **{name: getattr(cells, name) * growth for name in ("share", "a0", "b0", "a1", "b1")}
        )

    def describe(self, block: Block) -> str:
        return "for covariate shift, the Kullback-Leibler (KL) divergence of the strata's shares from the study's"

    def calibrated_prior(self, block: Block) -> Any:
        return Dirichlet(smd=0.25)

    def modifiers(self, problem: Problem) -> np.ndarray | None:
        """Return how far towards a reversal each stratum's effect lies from the estimate, where it can be tested."""
        return -differences(problem)[..., np.atleast_2d(problem.blocks[0].axis.smaller_arm)[0] >= THIN_ARM]

    def denoised(self, original: Problem, replicates: list[Problem]) -> list[Problem]:
        root, (together,) = np.sqrt(original.assumed), replicates
        return [_shrunk(together, kept_parts(root * differences(original), root * differences(together)))]


def kept_parts(seen: np.ndarray, patterns: Any) -> np.ndarray:
    """People's effects differ by noise already, and a replicate adds as much again.

    So each replicate keeps its pattern of effects, at the size that the true differences would need for one
    replicate's noise to make them look as large as the study's do. That is 0 if the noise alone is enough.
    A real difference may sit in one stratum, which this would flatten, so every fourth replicate stays whole.
    """
    noise, length = np.roll(patterns, 1, axis=0) - seen, np.linalg.norm(patterns, axis=1)
    along = noise @ seen / (np.linalg.norm(seen) or 1.0)
    room = along**2 + seen @ seen - (noise**2).sum(axis=1)
    kept = (room > 0) * (np.sqrt(room.clip(0)) - along).clip(0) / np.where(length > 0, length, 1)
    kept[3::4] = 1
    return kept


def differences(problem: Problem) -> np.ndarray:
    """Return how each stratum's effect differs from the whole's, on the study's own scale."""
    sums = problem.blocks[0].axis.sums
    effects = about_estimate(problem.decision).margin(*((mean / sums.share).T for mean in sums.means)).T
    return effects - (effects * sums.share).sum(axis=-1, keepdims=True)


def about_estimate(decision: Decision) -> Decision:
    allowed, estimate = (
        decision.contrast.allows(decision.means).all(axis=0),
        decision.contrast(*decision.means),
    )
    delta: Any = np.where(allowed, estimate, decision.delta)[()]
    return replace(decision, delta=delta)


def _shrunk(problem: Problem, kept: np.ndarray) -> Problem:
    """Move the strata's treated means so that their effects keep only this part of their differences."""
    (block,) = problem.blocks
    sums = block.axis.sums
    excess = (1 - kept[:, None]) * problem.decision.sign * differences(problem) * sums.share
    axis = replace(block.axis, sums=sums._replace(b1=sums.b1 - excess))
    return replace(problem, blocks=(replace(block, axis=axis),))
