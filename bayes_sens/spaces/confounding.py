"""There may be hidden confounding."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_sens.core.blocks import Block, Ratios, Shifts
from bayes_sens.core.checks import listing
from bayes_sens.core.options import option
from bayes_sens.core.strata import Strata, Sums
from bayes_sens.priors import Benchmark
from bayes_sens.spaces.base import AGGREGATES, Aggregate, Stratified, residual_sd, stratum_weights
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

    Examples
    --------
    >>> bs.worst_case(study, bs.Confounding()).tipping_point[:4]
    'eps0'
    """

    bounded: bool = True
    additive: bool = False
    aggregate: Aggregate = "population"

    title, question = "Hidden confounding", "what if the arms differ in ways that were not measured?"
    stage, stacks = 1, True

    @classmethod
    def suited(cls, study: Study) -> "Confounding":
        """Return constant confounding: a ratio, unless the outcome or a fitted mean can be negative."""
        return cls(additive=study.negative_outcome or bool(negative_means(study, study.cells.margin(()))))

    def margin(self, study: Study) -> list[str]:
        names = super().margin(study)
        if not self.additive:
            study.require_ratios()
            if negative := negative_means(study, study.cells.strata(names, pool=self.pool)):
                raise ValueError(
                    f"The fitted mean of {study.outcome!r} is negative in {listing(negative, 3)}, so confounding "
                    f"cannot be a ratio there. Use Confounding(additive=True), coarser strata or {option('pool', 10)}."
                )
        return names

    def block(self, study: Study, strata: Strata) -> Block:
        sums = strata.sums
        unseen = np.stack([sums.treated, sums.control])  # those whose outcome in that arm is counterfactual
        b = np.stack([sums.b0, sums.b1])
        free = unseen != 0 if self.additive else np.abs(b) > study.tolerance * sums.share
        weight = (
            free
            * stratum_weights(self.aggregate, sums.share, free.any(axis=0))
            * (1 + (self.aggregate == "sum"))
        )
        if self.additive:
            sd = {"sd": np.array([residual_sd(study, 0), residual_sd(study, 1)])}
            return Shifts(
                self,
                "shift",
                "confounding",
                strata,
                np.zeros(b.size),
                weight.ravel(),
                per_arm=True,
                subject=sd,
            )
        upper = np.full(b.shape, np.inf)
        if self.bounded and study.binary_outcome:
            upper = np.maximum(np.divide(unseen, b, out=upper, where=free & (b > 0)), 1)
        return Ratios(
            self,
            "r",
            "confounding",
            strata,
            np.ones(b.size),
            weight.ravel(),
            upper=upper.ravel(),
            per_arm=True,
        )

    def perturb(self, block: Block, cells: Sums, move: Any, own: Any) -> Sums:
        for arm in (0, 1):
            sums, step, room = cells.arm(arm), move[..., arm, :], block.upper[own[arm]] - 1
            if self.additive:
                change = step * (sums.unseen * block.subject["sd"][arm])
            elif (capped := (room > 0) & np.isfinite(room)).any():
                # Under a cap, every risk in a stratum goes the same part of its way to 1. That part is found from
                # the risks as the earlier parts of a Joint left them, so that r is still their ratio.
                up, left = capped * (step > 0), sums.unseen - sums.b
                (b, rest), rise = _in_stratum(own[arm], up * sums.b, up * left), up * step
                part = rise * b / (rest + (rest <= 0))
                change = (part + (part > 1) * (1 - part)) * left + (step - rise) * sums.b
            else:
                change = step * sums.b
            cells = cells.with_arm(arm, sums.a, sums.b + change)
        return cells

    def describe(self, block: Block) -> str:
        if self.additive:
            sizes = "shifts of the counterfactual means in residual standard deviations"
        else:
            sizes = "distances from 1 of the ratios eps0 and 1/eps1 (Lu and Ding 2023)"
        half = "" if self.aggregate == "sum" else "half "
        bound = ", with counterfactual risks kept at or below 1" if np.isfinite(block.upper).any() else ""
        return f"for hidden confounding, {half}the squared {sizes}, {AGGREGATES[self.aggregate]}{bound}"

    def calibrated_prior(self, block: Block) -> Any:
        return Benchmark()


def _in_stratum(place: np.ndarray, *columns: Any) -> tuple[Any, ...]:
    """Give each cell the totals of its stratum."""
    if len(set(place.tolist())) == len(place):
        return columns
    strata, stratum = np.unique(place, return_inverse=True)
    members = np.eye(len(strata))[stratum]
    return tuple((column @ members)[..., stratum] for column in columns)


def negative_means(study: Study, strata: Strata) -> list[str]:
    """Name the strata whose fitted counterfactual mean is negative, as least squares can make it."""
    if study.binary_outcome:
        return []
    negative = np.minimum(strata.sums.b0, strata.sums.b1) < -study.tolerance
    return [strata.label(stratum) for stratum in np.flatnonzero(negative).tolist()]
