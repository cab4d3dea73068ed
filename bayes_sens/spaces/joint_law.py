"""The sampled law of covariates, treatment and outcome may differ from the population's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bayes_sens.core.strata import Strata
from bayes_sens.spaces.base import require_ipw
from bayes_sens.spaces.covariate import CovariateShift
from bayes_sens.study import Study


@dataclass(frozen=True, kw_only=True, repr=False)
class JointLawShift(CovariateShift):
    """The shares p of the combinations of `by`, treatment and outcome change; the propensity does not.

    For IPW and a binary outcome (Dhawan et al. 2026, eq. 13). The divergence is KL(p, q).
    """

    def _strata(
        self, study: Study, where: Mapping[str, Any] | None = None, also: Sequence[str] = ()
    ) -> Strata:
        require_ipw(self, study)
        if not study.binary_outcome:
            raise ValueError(
                f"JointLawShift needs an outcome of 0 or 1, and {study.outcome!r} is not. Recode it."
            )
        if self.pool:
            raise ValueError(
                "Every stratum of JointLawShift holds one arm, so it cannot pool. Use a coarser by=."
            )
        return super()._strata(study, also=[study.treatment, study.outcome])
