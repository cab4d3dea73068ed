"""One assumption's scan under one prior, as a short table and a few sentences."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core.display import Summary, format_chance, format_number, format_probability
from bayes_sens.core.options import option
from bayes_sens.core.strata import THIN_ARM
from bayes_sens.core.wording import reversal_phrase
from bayes_sens.plots.rows import doubt, ranked, row_names
from bayes_sens.ranking.uncertainty import NOISE_LEVEL
from bayes_sens.sampling import BSV


@dataclass(frozen=True)
class Part:
    """A piece of a report."""

    summary: Summary
    figures: Sequence[tuple[str, Callable[[], Any]]] = ()  # captions, and the calls that draw


@dataclass(frozen=True, eq=False)
class Section:
    table: pd.DataFrame
    first: BSV  # the first row again, for its prior's range and its draws
    constant: (
        bool  # whether the rows are all alike, and `first` is the violation that is the same for everyone
    )

    def summary(self, rows: int) -> Summary:
        shown, row = self._reachable.head(rows), self.table.iloc[0]
        space, basis = (
            self.first.worst.problem.blocks[0].space,
            ", by the evidence" if row["prior"] == "evidence" else "",
        )
        return Summary(
            f"{space.title}{basis}: {space.question}",
            self._sentences(),
            _readable(shown, len(self.table) > 1) if len(shown) and not self.constant else None,
        )

    @property
    def _reachable(self) -> pd.DataFrame:
        table = self.table.assign(name=row_names(self.table))
        return ranked(table[table["reachable"]])

    def _sentences(self) -> list[str]:
        rows, count = self._reachable, len(self.table)
        goal = reversal_phrase(self.first.worst.problem.decision)
        units = [self.first.worst.problem.blocks[0].units] if self.first.worst.problem.blocks[0].units else []
        if rows.empty:
            scanned = "the one space" if count == 1 else f"the {count:,} spaces"
            return [f"No violation in {scanned} scanned takes {goal}.", *self._near_miss()]
        prior = f"The prior is {self.first.prior}. {self.first._implied()}".strip()
        if self.constant:
            worst, p = self.first.worst, format_probability(self.first.log_p_reversal)
            return [
                f"The worst cases of the {count:,} spaces barely differ, so there is no ranking: a violation that "
                "is the same for everyone does as much as any.",
                f"The decision reverses if {worst.tipping_point or 'it differs between strata'} (worst case "
                f"{_sensitivity(worst.value)}, BSV {_sensitivity(self.first.value)}, P(reversal) {p}). {prior}",
                *units,
            ]
        first = rows.iloc[0]
        lead = (
            "The one row"
            if count == 1
            else "No row stands out. For example"
            if doubt(self.table)
            else "Highest BSV"
        )
        sentences = [
            f"{len(rows):,} of {count:,} spaces can take {goal}. {self._verdict(first)}"
            if count > 1
            else f"The one space can take {goal}.",
            f"{lead}: {_finding(first)} {prior}",
            *self.first.notes,
        ]
        if first["thin"]:
            sentences.append(
                f"That row rests on strata with under {THIN_ARM} people in an arm; join them with "
                f"{option('pool', THIN_ARM)}."
            )
            if not rows["thin"].all():
                sentences.append(f"The first row that does not: {_finding(rows[~rows['thin']].iloc[0])}")
        return [*sentences, *units]

    def _near_miss(self) -> list[str]:
        share = self.table["reachable_share"].max() if "reachable_share" in self.table else 0
        return (
            [f"That is not certain: one of them can in {share:.0%} of bootstrap replicates."]
            if share > 0.05
            else []
        )

    def _verdict(self, first: pd.Series) -> str:
        if "top_share" not in first and len(self._reachable) == 1:
            return "Which of them can was not checked against sampling noise, so do not read it as a finding."
        if "top_share" not in first:
            return "Their order was not checked against sampling noise, so do not read it as a finding."
        only = "only " if first["top_share"] < self.table.attrs["level"] else ""
        agreed = f"the first row stays first in {only}{first['top_share']:.0%} of bootstrap replicates"
        if (p := first["heterogeneity_p"]) > NOISE_LEVEL:
            agreed += ", and" if only else ", but"
            agreed += f" the effect does not clearly vary with its covariates (adjusted p = {p:.2f})"
        return f"{reason[:-1]}: {agreed}." if (reason := doubt(self.table)) else f"{agreed.capitalize()}."


def _finding(row: pd.Series) -> str:
    return (
        f"{row['name']}. The decision reverses if {row['tipping_point']}. "
        f"The prior gives a reversal the probability {format_probability(row['log_p_reversal'])}."
    )


def _readable(rows: pd.DataFrame, ranks: bool) -> pd.DataFrame:
    """Round for reading. A bootstrap interval stands in brackets."""

    def cells(column: str, show: Callable[[float], str]) -> pd.Series:
        text = rows[column].map(show)
        if f"{column}_low" not in rows:
            return text
        return text + " [" + rows[f"{column}_low"].map(show) + ", " + rows[f"{column}_high"].map(show) + "]"

    table = pd.DataFrame(
        {
            "worst case": cells("worst_case", _sensitivity),
            "BSV": cells("bsv", _sensitivity),
            "P(reversal)": cells("log_p_reversal", lambda log_p: format_probability(log_p).replace(" ", "")),
        }
    )
    if rows["p_wrong"].notna().any():
        table["p_wrong"] = rows["p_wrong"].map(format_chance)
    if "top_share" in rows and ranks:
        table["first in"] = rows["top_share"].map("{:.0%}".format)
    if rows["thin"].any():
        table["strata"] = rows["thin"].map({True: "thin", False: ""})
    return table.set_axis(list(rows["name"]))


def _sensitivity(value: float) -> str:
    if np.isnan(value):
        return "undefined"
    if 0.9995 <= value < 1:
        return ">0.999"
    return format_number(value, value) if 0 < value < 0.001 else f"{value:.3f}"
