"""There may be hidden confounding."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_sens._problem import Block, Decision, Kind, Problem
from bayes_sens._strata import Sums
from bayes_sens.spaces.base import Aggregate, Stratified, residual_sd, stratum_weights
from bayes_sens.study import Study


@dataclass(frozen=True, kw_only=True, repr=False)
class Confounding(Stratified):
    """Each arm's unseen counterfactual mean differs from the model's, in each stratum of `by`.

    The coordinates are the ratios r0 = eps0 and r1 = 1 / eps1 (Lu and Ding 2023), and a stratum's
    divergence is ((r0 - 1)^2 + (r1 - 1)^2) / 2.

    Parameters
    ----------
    bounded
        For a binary outcome, keep each counterfactual risk at or below 1.
    additive
        Use differences, in residual standard deviations, for an outcome that can be negative: `shift` is
        the counterfactual mean less the model's.
    aggregate
        Combine the strata's divergences by their share of the "population", by their "mean", or by their
        "sum", which also drops the halving.
    pool
        Join the strata that have fewer people than this in an arm.
    """

    bounded: bool = True
    additive: bool = False
    aggregate: Aggregate = "population"

    _stage = 1

    def _problem(self, study: Study, decision: Decision) -> Problem:
        strata = self._strata(study)
        sums = strata.sums
        unseen = np.stack([sums.treated, sums.control])  # those whose outcome in that arm is counterfactual
        upper = np.full(unseen.shape, np.inf)
        kind: Kind
        subject = {}
        if self.additive:
            name, kind, assumed, lower = "shift", "shifts", np.zeros(unseen.size), -upper.ravel()
            subject["sd"] = np.array([residual_sd(study, 0), residual_sd(study, 1)])
            reach = unseen * subject["sd"][:, None]
        else:
            study._require_ratios()
            name, kind, assumed, lower = "r", "ratios", np.ones(unseen.size), np.zeros(unseen.size)
            reach = np.stack([sums.b0, sums.b1])
            reach[np.abs(reach) <= decision.tolerance * sums.share] = 0
            if self.bounded and study.binary_outcome:
                upper = np.maximum(np.divide(unseen, reach, out=upper, where=reach > 0), 1)
        free = reach != 0
        weight = (
            free
            * stratum_weights(self.aggregate, sums.share, free.any(axis=0))
            * (1 + (self.aggregate == "sum"))
        )
        block = Block(
            name, kind, "confounding", strata, assumed, lower, upper.ravel(), weight.ravel(), subject=subject
        )
        return self._made(block, decision, (reach * [[-1], [1]]).ravel())

    def _perturb(self, block: Block, cells: Sums, value: Any, assumed: np.ndarray) -> Sums:
        arm0, arm1 = value[..., 0, :], value[..., 1, :]
        if self.additive:
            sd0, sd1 = block.subject["sd"]
            return cells._replace(
                b0=cells.b0 + cells.treated * sd0 * arm0, b1=cells.b1 + cells.control * sd1 * arm1
            )
        return cells._replace(b0=cells.b0 * arm0, b1=cells.b1 * arm1)
