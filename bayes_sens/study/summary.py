"""What a study says of itself."""

from typing import TYPE_CHECKING

import numpy as np

from bayes_sens.core.checks import listing
from bayes_sens.core.display import Summary, format_number
from bayes_sens.study.models import one_arm_levels

if TYPE_CHECKING:
    from bayes_sens.study.study import Study

FEW_IN_ARM = 5
SPARSE_SHARE = 0.05


def sparseness(study: "Study") -> list[str]:
    """Warn where cell means rest on so few people that no interval can see their variance."""
    if not study._fit.cell_means or study._source.means_only:
        return []
    cells = study._margin(study.covariates)
    share = cells.sums.share[cells.smaller_arm < FEW_IN_ARM].sum()
    note = (
        f"{share:.0%} of the population is in cells with under {FEW_IN_ARM} people in an arm, so intervals are "
        "too narrow. Merge rare levels, or adjust for fewer covariates."
    )
    return [note] * bool(share > SPARSE_SHARE)


def describe(study: "Study") -> Summary:
    source, sample, kinds = study._source, study._sample, study._fit.kinds
    title = (
        f"{study.estimand.upper()} of {study.treatment} on {study.outcome}: {format_number(study.estimate)}"
    )
    if np.isfinite(study.standard_error):
        title += " (95% interval {} to {})".format(*map(format_number, study.interval()))
    estimator = "imputation" if study.estimator == "imputation" else study.estimator.upper()
    adjusted = ", ".join(study.covariates) or "nothing"
    if source.is_table:
        return Summary(title, [f"By {estimator}, from a table of {source.rows:,} estimates by {adjusted}."])
    total = study._total
    sentences = [
        f"By {estimator}, on {source.rows:,} rows ({total.n_treated[0]:,.0f} treated, "
        f"{total.n_control[0]:,.0f} controls), adjusted for {adjusted}.",
        *source.notes,
    ]
    if study.estimator != "ipw":
        differ = kinds["mu0"] != kinds["mu1"]
        both = (
            f"{kinds['mu0']} (controls); {kinds['mu1']} (treated)" if differ else f"{kinds['mu0']}, per arm"
        )
        sentences.append(f"Outcome model: {both}.")
    if study.estimator != "imputation":
        sentences.append(f"Propensity model: {kinds['propensity']}.")
    if binned := [name for name, c in sample.covariates.items() if c.cuts]:
        sentences.append(f"The models see {', '.join(binned)} as a number and an indicator for each bin.")
    if lone := one_arm_levels(sample, study.estimand):
        sentences.append(f"One arm only, so the other is extrapolated: {listing(lone)}.")
    if np.isnan(study.standard_error) and not source.means_only:
        sentences.append(
            "There is no interval, since some propensities are 0 or 1. Use a smoother propensity model."
        )
    elif study.estimator != "aipw" and (study._models.learners or study._models.given):
        sentences.append('With supplied models the interval is rough; estimator="aipw" has a valid one.')
    return Summary(title, sentences + sparseness(study))
