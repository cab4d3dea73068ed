"""The effect in a given target population."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayes_sens.core.display import Displayed, Summary, format_number
from bayes_sens.core.strata import THIN_ARM
from bayes_sens.spaces import CovariateShift, undecided
from bayes_sens.study import Study
from bayes_sens.study.target import target_shares


@dataclass(frozen=True, eq=False, repr=False)
class Transported(Displayed):
    """The effect at a target's shares, and their KL divergence from the study's. `study` is that of the target."""

    estimate: float
    divergence: float
    study_estimate: float
    table: pd.DataFrame
    study: Study
    notes: tuple[str, ...]

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Return the estimate's confidence interval, with the target's shares taken as known."""
        return self.study.interval(level)

    def _summary(self) -> Summary:
        thin = self.table.loc[self.table[["n_treated", "n_control"]].min(axis=1) < THIN_ARM, "target"].sum()
        sentences = [
            f"The study's own estimate is {format_number(self.study_estimate)}. The target lies at a divergence of "
            f"{format_number(self.divergence)}, or a sensitivity of {format_number(math.exp(-self.divergence))}."
        ]
        if thin:
            sentences.append(f"{thin:.0%} of the target is in strata with under {THIN_ARM} people in an arm.")
        title = f"Effect in the target population: {format_number(self.estimate)}"
        if self.study.uncertainty:
            title += " (95% interval {} to {})".format(*map(format_number, self.interval()))
        return Summary(title, [*sentences, *self.notes], self.table)


def transport(
    study: Study,
    target: Any,
    *,
    by: Sequence[str],
    weights: str | None = None,
    pool: int = 0,
) -> Transported:
    """Reweight the effects of the strata of `by` to a target population.

    It takes what `Study.transported` takes, and says how far the target is from the study. It also takes a target
    beyond the study's range, to which it gives the effects of the outer bins, and says so.

    Examples
    --------
    >>> moved = bs.transport(study, {"sex=0": 0.2, "sex=1": 0.8}, by=["sex"])
    >>> moved.interval()[0] < moved.estimate < moved.interval()[1]
    True
    """
    problem = CovariateShift(by=by, pool=pool).bind(study, undecided(study))
    strata = problem.blocks[0].axis
    shares, beyond = target_shares(study.rows, strata, target, weights)
    table, moved = (
        study.table_of(strata),
        study.transported(pd.Series(shares, strata.index), by=by, pool=pool),
    )
    table.insert(1, "target", shares)
    divergence = max(float(problem.divergence(shares)), 0)
    return Transported(moved.estimate, divergence, study.estimate, table, moved, tuple(beyond))
