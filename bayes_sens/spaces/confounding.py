"""There may be hidden confounding."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_sens.core.checks import listing
from bayes_sens.core.problem import Block, Decision, Kind, Problem
from bayes_sens.core.strata import Sums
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
            if not study._sample.resampled and (negative := self._negative_means(study)):
                raise ValueError(
                    f"The fitted mean of {study.outcome!r} is negative in {listing(negative, 3)}, so confounding "
                    "cannot be a ratio there. Use Confounding(additive=True), coarser strata or pool=10."
                )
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

    def _perturb(self, block: Block, cells: Sums, value: Any, own: Any) -> Sums:
        terms = []
        for arm, (b, unseen) in enumerate([(cells.b0, cells.treated), (cells.b1, cells.control)]):
            move, room = value[..., arm, :] - block.assumed[own[arm]], block.upper[own[arm]] - 1
            if self.additive:
                terms.append(b + unseen * block.subject["sd"][arm] * move)
            else:  # under a cap, every risk in a stratum goes the same part of its way to 1
                capped = (room > 0) & np.isfinite(room)
                rising = (unseen - b) / np.where(capped, room, 1)
                terms.append(b + move * (b + (move > 0) * capped * (rising - b)))
        return cells._replace(b0=terms[0], b1=terms[1])

    def _negative_means(self, study: Study) -> list[str]:
        """Name the strata whose fitted counterfactual mean is negative, as least squares can make it."""
        if study.binary_outcome:
            return []
        strata = self._strata(study)
        negative = np.minimum(strata.sums.b0, strata.sums.b1) < -study._tolerance
        return [strata.label(stratum) for stratum in np.flatnonzero(negative).tolist()]
