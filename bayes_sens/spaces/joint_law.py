"""The sampled law of covariates, treatment and outcome may differ from the population's."""

from dataclasses import dataclass
from typing import Any

from bayes_sens.core.blocks import Block
from bayes_sens.core.options import option
from bayes_sens.core.strata import Strata
from bayes_sens.spaces.base import Space, require_ipw
from bayes_sens.spaces.covariate import CovariateShift
from bayes_sens.study import Study


@dataclass(frozen=True, kw_only=True, repr=False)
class JointLawShift(CovariateShift):
    """The shares p of the combinations of `by`, treatment and outcome change; the propensity does not.

    For IPW and a binary outcome (Dhawan et al. 2026, eq. 13). The divergence is KL(p, q).

    Examples
    --------
    >>> ipw = bs.Study.from_estimates(bs.datasets.simulation_table(), covariates=["x1", "x2"], estimator="ipw")
    >>> len(bs.worst_case(ipw, bs.JointLawShift()).optimum)
    4
    """

    title, question = "Sampled law", "what if the mix of covariates, treatments and outcomes differs?"
    modifiers, denoised = Space.modifiers, Space.denoised  # its strata differ by their outcomes, not by noise

    def margin(self, study: Study) -> list[str]:
        require_ipw(self, study)
        if not study.binary_outcome:
            raise ValueError(
                f"JointLawShift needs an outcome of 0 or 1, and {study.outcome!r} is not. Recode it."
            )
        if self.pool:
            raise ValueError(
                f"Every stratum of JointLawShift holds one arm, so it cannot pool. Use a coarser {option('by')}."
            )
        return [*super().margin(study), study.treatment, study.outcome]

    def strata(self, study: Study, cells: Strata) -> Strata:
        return study.cells.strata(self.margin(study), of=cells)

    @property
    def moves(self) -> set[Any]:
        return {CovariateShift.title}

    def describe(self, block: Block) -> str:
        return "for the joint law of covariates, treatment and outcome, the KL divergence from the study's"

    def calibrated_prior(self, block: Block) -> Any:
        return None
