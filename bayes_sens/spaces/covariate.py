"""The study's population may differ from the one that the decision is for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_sens.core.problem import Block, Decision, Problem
from bayes_sens.core.strata import Sums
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
    """

    _stage = 2

    def _problem(self, study: Study, decision: Decision) -> Problem:
        strata = self._strata(study)
        share, size = strata.sums.share, len(strata)
        block = Block("p", "shares", "the share", strata, share, np.zeros(size), np.ones(size), np.ones(size))
        return self._made(block, decision, strata.sums.effect / share)

    def _perturb(self, block: Block, cells: Sums, value: Any, own: Any) -> Sums:
        return cells._replace(
            **{term: getattr(cells, term) * (value / block.assumed[own]) for term in ("a1", "b1", "a0", "b0")}
        )
