"""The propensity model may be wrong."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_sens.core.blocks import Block, Risks
from bayes_sens.core.problem import Problem
from bayes_sens.core.strata import Strata, Sums
from bayes_sens.spaces.base import AGGREGATES, Aggregate, Stratified, require_ipw, stratum_weights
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

    Examples
    --------
    >>> ipw = bs.Study.from_estimates(bs.datasets.simulation_table(), covariates=["x1", "x2"], estimator="ipw")
    >>> bs.worst_case(ipw, bs.PropensityShift()).reachable
    True
    """

    aggregate: Aggregate = "population"

    title, question = "Propensity model", "what if the propensities are wrong?"
    linear = False

    def margin(self, study: Study) -> list[str]:
        require_ipw(self, study)
        return super().margin(study)

    def block(self, study: Study, strata: Strata) -> Block:
        sums = strata.sums
        weight = stratum_weights(self.aggregate, sums.share, sums.share > 0)
        return Propensities(self, "e", "the propensity", strata, sums.propensity / sums.share, weight)

    def perturb(self, block: Block, cells: Sums, move: Any, own: Any) -> Sums:
        assumed, (mean0, mean1) = block.assumed[own], cells.means
        return cells._replace(
            b0=mean0 * ((1 - assumed) / (1 - assumed - move + EDGE**2)) - cells.a0,
            b1=mean1 * (assumed / (assumed + move + EDGE**2)) - cells.a1,
        )

    def describe(self, block: Block) -> str:
        return f"for the propensity, the Bernoulli KL divergence, {AGGREGATES[self.aggregate]}"


class Propensities(Risks):
    def furthest(self, problem: Problem) -> np.ndarray:
        """Minimise u / e + v / (1 - e) in each stratum: at the pole of a negative term, or else between."""
        v, u = problem.decision.weights[:, None] * self.axis.sums.means * [1 - self.assumed, self.assumed]
        root_u, root_v = np.sqrt(np.abs(u)), np.sqrt(np.abs(v))
        between = np.divide(root_u, root_u + root_v, out=self.assumed.copy(), where=root_u + root_v > 0)
        return np.where(np.minimum(u, v) < 0, v < u, between).clip(EDGE, 1 - EDGE)

    def corners(self) -> Iterator[np.ndarray]:
        for alone in np.eye(len(self.assumed), dtype=bool):
            yield from (np.where(alone, pole, self.assumed) for pole in (EDGE, 1 - EDGE))
