"""The result of matching, and what it says of itself."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_sens.core.display import Displayed, Summary, format_number

_REASONS = (
    "missing values",
    "control not needed",
    "no control in its exact stratum",
    "no free control in reach",
)


@dataclass(frozen=True, repr=False, eq=False)
class Matching(Displayed):
    """The result of `match`.

    Attributes
    ----------
    data
        The matched rows, with their index and all their columns, and the column `matched_set`. Sets are
        numbered from 1, and the treated unit leads each.
    balance
        A row per continuous covariate and per level: the arms' means and their standardised difference,
        as `treated_before`, `control_before`, `smd_before` and the same for `after`, where the controls of
        a set share one unit of weight.
    unmatched
        For each row that was left out, under its index: whether it is `treated`, and the `reason`.
    propensity
        Each row's fitted chance of treatment, under its index; NaN for a row with missing values.
    separated
        Whether the covariates predict some treatments perfectly, so that the fit needed a small penalty.
    matched_set, ratio, caliper, distance, method, exact, random_seed
        The settings.
    """

    data: pd.DataFrame
    balance: pd.DataFrame
    unmatched: pd.DataFrame
    propensity: pd.Series
    separated: bool
    matched_set: str
    ratio: int
    caliper: float | None
    distance: str
    method: str
    exact: tuple[str, ...]
    random_seed: int

    def _summary(self) -> Summary:
        sizes = self.data[self.matched_set].value_counts()
        sentences = [f"{len(sizes):,} treated units were matched to {sizes.sum() - len(sizes):,} controls."]
        if short := int((sizes <= self.ratio).sum()):
            sentences.append(f"{short:,} of the sets have fewer than {self.ratio} controls.")
        incomplete = self.unmatched["reason"] == _REASONS[0]
        if lost := int(self.unmatched["treated"][~incomplete].sum()):
            sentences.append(f"{lost:,} treated units found no control, so results do not speak for them.")
        if incomplete.any():
            sentences.append(f"{incomplete.sum():,} rows were left out for missing values.")
        if self.separated:
            sentences.append("The covariates predict some treatments perfectly: the arms overlap poorly.")
        before, after = self.balance["smd_before"].abs(), self.balance["smd_after"].abs()
        sentences.append(
            f"The largest standardised difference went from {format_number(before.max())} to "
            f"{format_number(after.max())} ({after.idxmax()})."
            + " Above 0.1 is commonly read as imbalance: try a tighter caliper."
            * bool(after.max() > 0.1)
        )
        title = f"Matching (1:{self.ratio}, {self.method}, {self.distance})"
        return Summary(title, sentences, self.balance[["smd_before", "smd_after"]].round(3))


def unmatched_table(
    index: pd.Index, rows: np.ndarray, z: np.ndarray, matched: np.ndarray, stratum: np.ndarray
) -> pd.DataFrame:
    reason = np.zeros(len(index), dtype=int)
    reason[rows] = np.select([matched, ~z, np.bincount(stratum, ~z)[stratum] == 0], [-1, 1, 2], 3)
    treated = np.zeros(len(index), dtype=bool)
    treated[rows] = z
    columns = {
        "treated": pd.arrays.BooleanArray(treated, mask=reason == 0),
        "reason": pd.Categorical.from_codes(reason, _REASONS),
    }
    return pd.DataFrame(columns, index=index)[reason >= 0]
