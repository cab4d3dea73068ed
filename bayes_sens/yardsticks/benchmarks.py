"""How much confounding each measured covariate would cause if it were hidden."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayes_sens.core.checks import names
from bayes_sens.spaces import Confounding, undecided
from bayes_sens.study import Study
from bayes_sens.study.omission import omissions


def covariate_benchmarks(study: Study, *, covariates: Sequence[str] | None = None) -> pd.DataFrame:
    """Refit without each covariate, and return the constant confounding that would undo the omission.

    Columns: `eps0` and `eps1` (`shift0` and `shift1`, in standard deviations, if the outcome can be negative);
    `sigma`, their root mean square distance from no confounding, to use as a prior's scale; `tau`, the
    estimate if a hidden confounder did the same again; and `estimate_without`.

    Dummy columns of which nobody has two are one factor, with one row. Predictions made elsewhere cannot be
    refitted, so the default models stand in for them.

    Examples
    --------
    >>> bs.covariate_benchmarks(study)["sigma"].idxmax()
    'age'
    """
    decision = undecided(study)
    problem = Confounding.suited(study).bind(study, decision)
    (block,), rows = problem.blocks, {}
    for omitted in omissions(study, None if covariates is None else names("covariates", covariates)):
        point = omitted.point(block)
        rows[omitted.name] = [
            *block.in_units(point),
            np.sqrt(np.sum((point - block.assumed) ** 2) / max(block.free.sum(), 1)),
            problem.tau(point),
            omitted.estimate,
        ]
    columns = [*block.variables, "sigma", "tau", "estimate_without"]
    return pd.DataFrame(rows.values(), pd.Index(list(rows), name="covariate"), columns, dtype=float)
