"""A study of a matched sample, which measures its covariates' strength in the table before matching."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core.checks import listing
from bayes_sens.core.options import option
from bayes_sens.study import Study


@dataclass(frozen=True, eq=False, repr=False)
class MatchedStudy(Study):
    """Matching has balanced the covariates, so leaving one out of this sample would make any look harmless."""

    _before_matching: Callable[[], Study] | None = None

    @cached_property
    def _whole(self) -> Study:
        assert self._before_matching
        return self._before_matching()

    def totals_without(self, covariates: Sequence[str]) -> np.ndarray:
        """Move A and B as leaving the covariates out moves them before matching; for risks, in proportion."""
        totals = self.rows.totals
        if not covariates:
            return totals
        full, short = self._whole.totals_without(()), self._whole.totals_without(covariates)
        if self.rows.sample.binary:
            return totals * np.divide(short, full, out=np.ones_like(full), where=full > 0)
        return totals + short - full


def before_matching(table: pd.DataFrame, rows: np.ndarray, matched: pd.DataFrame, **options: Any) -> Study:
    """Return a study of the whole table, whose `rows` became `matched`."""
    left_out = np.setdiff1d(np.arange(len(table)), rows)
    unknown = [
        name
        for name in matched
        if name not in table
        or not table[name].take(rows).equals(matched[name])
        or table[name].take(left_out).isna().mean() > (1 + matched[name].isna().mean()) / 2
    ]
    if unknown:
        raise ValueError(
            f"A covariate's strength shows only before matching, and the unmatched rows lack {listing(unknown)} as "
            f"the matched rows have it. Put it in the table before matching, or give a {option('prior')} of your own."
        )
    return Study.from_data(table, missing="drop", extrapolate=True, **options)
