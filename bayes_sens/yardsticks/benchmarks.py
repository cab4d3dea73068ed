"""How much confounding each measured covariate would cause if it were hidden."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_sens.core.checks import listing, names
from bayes_sens.core.wording import natural
from bayes_sens.spaces import Confounding, bind, undecided
from bayes_sens.study import Study
from bayes_sens.study.models import Models


def covariate_benchmarks(study: Study, *, covariates: Sequence[str] | None = None) -> pd.DataFrame:
    """Refit without each covariate, and return the constant confounding that would undo the omission.

    Columns: `eps0` and `eps1` (`shift0` and `shift1`, in standard deviations, if the outcome can be negative);
    `sigma`, their root mean square distance from no confounding, to use as a prior's scale; `tau`, the
    estimate if a hidden confounder did the same again; and `estimate_without`.

    Predictions made elsewhere cannot be refitted, so the default models stand in for them.
    """
    chosen = study.covariates if covariates is None else names("covariates", covariates)
    if unknown := set(chosen) - set(study.covariates):
        raise ValueError(
            f"No covariate named {listing(unknown)}. The study has: {listing(study.covariates, 60)}."
        )
    problem = bind(study, Confounding(additive=study.negative_outcome), undecided(study))
    (block,) = problem.blocks
    full = replace(study, _models=replace(study._models, given={})) if study._models.given else study
    rows = []
    for name in chosen:
        others = {other: covariate for other, covariate in full._sample.covariates.items() if other != name}
        reduced = replace(
            full,
            _sample=replace(full._sample, covariates=others),
            _models=full._models if others else Models(),
        )
        missed = full._arm_means - reduced._arm_means
        per_unit = (
            np.abs(problem.slope) if block.kind == "shifts" else np.r_[reduced._total.b0, reduced._total.b1]
        )
        move = np.divide(missed, per_unit, out=np.zeros(2), where=block.free & (per_unit != 0))
        point = block.assumed + move
        rows.append(
            {label: value[0] for label, value in natural(block, point).items()}
            | {
                "sigma": np.sqrt(np.sum(move**2) / max(block.free.sum(), 1)),
                "tau": problem.tau(point),
                "estimate_without": reduced.estimate,
            }
        )
    return pd.DataFrame(rows, pd.Index(chosen, name="covariate"))
