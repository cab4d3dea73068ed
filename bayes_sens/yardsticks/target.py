"""The effect in a given target population."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayes_sens.core.checks import listing
from bayes_sens.core.columns import complete_rows, row_weights
from bayes_sens.core.display import Displayed, Summary, format_number
from bayes_sens.core.strata import THIN_ARM, Strata
from bayes_sens.spaces import CovariateShift, bind, undecided
from bayes_sens.study import Study


@dataclass(frozen=True, eq=False, repr=False)
class Transported(Displayed):
    """The effect at a target's shares, and their KL divergence from the study's."""

    estimate: float
    divergence: float
    study_estimate: float
    table: pd.DataFrame

    def _summary(self) -> Summary:
        thin = self.table.loc[self.table[["n_treated", "n_control"]].min(axis=1) < THIN_ARM, "target"].sum()
        sentences = [
            f"The study's own estimate is {format_number(self.study_estimate)}. The target lies at a divergence of "
            f"{format_number(self.divergence)}, or a sensitivity of {format_number(math.exp(-self.divergence))}."
        ]
        if thin:
            sentences.append(f"{thin:.0%} of the target is in strata with under {THIN_ARM} people in an arm.")
        return Summary(
            f"Effect in the target population: {format_number(self.estimate)}", sentences, self.table
        )


def transport(
    study: Study,
    target: pd.DataFrame | pd.Series,
    *,
    by: Sequence[str],
    weights: str | None = None,
    pool: int = 0,
) -> Transported:
    """Reweight the effects of the strata of `by` to a target population.

    `target` is its rows, with the study's column names and labels and optional `weights`, or a Series of
    shares or counts labelled like `study.strata(by)`. Within a stratum the target is taken to be like the study.
    """
    problem = bind(study, CovariateShift(by=by, pool=pool), undecided(study))
    strata = problem.blocks[0].strata
    if isinstance(target, pd.Series | Mapping):
        if weights is not None:
            raise ValueError(
                "A Series holds the shares themselves, so it takes no weights. Leave weights= out."
            )
        given = pd.Series(target, name="target")
        stratum, weight = strata.index.get_indexer(given.index), row_weights(given)
        strangers = given.index[stratum < 0]
    else:
        complete_rows(target, [*strata.covariates, *([weights] if weights else [])])
        weight = row_weights(target[weights]) if weights else np.ones(len(target))
        stratum = _locate(strata, target)
        strangers = (
            target.loc[stratum < 0, list(strata.covariates)]
            .drop_duplicates()
            .itertuples(index=False, name=None)
        )
    if lost := weight[stratum < 0].sum() / weight.sum():
        raise ValueError(
            f"{100 * lost:.3g}% of the target is in strata that the study lacks, such as {listing(strangers, 3)}; "
            f"it has {listing(strata.index)}. Match the labels, use a coarser by=, or leave those rows out."
        )
    shares = np.bincount(stratum[stratum >= 0], weight[stratum >= 0], len(strata)) / weight.sum()
    table = strata.table()
    table.insert(1, "target", shares)
    return Transported(
        float(problem.tau(shares)), max(float(problem.divergence(shares)), 0), study.estimate, table
    )


def _locate(strata: Strata, rows: pd.DataFrame) -> np.ndarray:
    codes = {name: covariate.codes_in(rows[name]) for name, covariate in strata.covariates.items()}
    coded = {name: replace(strata.covariates[name], codes=values.clip(0)) for name, values in codes.items()}
    return np.where(
        np.any([values < 0 for values in codes.values()], axis=0), -1, strata.locate(coded, len(rows))
    )
