"""The propensity model may be wrong."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_sens.core.problem import Block, Decision, Problem
from bayes_sens.core.strata import Sums
from bayes_sens.spaces.base import Aggregate, Stratified, require_ipw, stratum_weights
from bayes_sens.study import Study

EDGE = 1e-15  # how near a propensity may come to 0 or 1, where tau is infinite


@dataclass(frozen=True, kw_only=True, repr=False)
class PropensityShift(Stratified):
    """The propensity e changes in each stratum of `by`. For IPW (Dhawan et al. 2026, eq. 12).

    A stratum's treated term is rescaled by assumed / e, and its control term by (1 - assumed) / (1 - e).
    The divergence is the Bernoulli KL. The problem is not convex, so its worst case has no certificate.

    Parameters
    ----------
    aggregate
        Combine the strata's divergences by their share of the "population", by their "mean" or their "sum".
    pool
        Join the strata that have fewer people than this in an arm.
    """

    aggregate: Aggregate = "population"

    _stage = 0

    def _problem(self, study: Study, decision: Decision) -> Problem:
        require_ipw(self, study)
        strata = self._strata(study)
        sums, one = strata.sums, np.ones(len(strata))
        weight = stratum_weights(self.aggregate, sums.share, one > 0)
        block = Block(
            "e", "risks", "the propensity", strata, sums.propensity / sums.share, 0 * one, one, weight
        )
        return self._made(block, decision, _Reweighted(self, block))

    def _perturb(self, block: Block, cells: Sums, value: Any, own: Any) -> Sums:
        assumed = block.assumed[own]
        return cells._replace(
            b1=(cells.a1 + cells.b1) * (assumed / (value + EDGE**2)) - cells.a1,
            b0=(cells.a0 + cells.b0) * ((1 - assumed) / (1 - value + EDGE**2)) - cells.a0,
        )


@dataclass(frozen=True, eq=False)
class _Reweighted:
    space: PropensityShift
    block: Block

    def __call__(self, a: Any) -> Any:
        return self.space._perturb(self.block, self.block.strata.sums, a, slice(None)).effect.sum(axis=-1)

    def extreme(self, problem: Problem) -> np.ndarray:
        """Minimise u / e + v / (1 - e) in each stratum: at the pole of a negative term, or else between."""
        sums, assumed, sign = self.block.strata.sums, self.block.assumed, problem.decision.sign
        u, v = sign * (sums.a1 + sums.b1) * assumed, -sign * (sums.a0 + sums.b0) * (1 - assumed)
        root_u, root_v = np.sqrt(np.abs(u)), np.sqrt(np.abs(v))
        between = np.divide(root_u, root_u + root_v, out=assumed.copy(), where=root_u + root_v > 0)
        return np.where(np.minimum(u, v) < 0, v < u, between).clip(EDGE, 1 - EDGE)
