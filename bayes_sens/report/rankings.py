"""The paper's rankings: a scan of every assumption over the covariates, under the paper's priors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from bayes_sens.core.display import Displayed, Summary
from bayes_sens.core.strata import THIN_ARM
from bayes_sens.plots.rows import alike, ranked
from bayes_sens.ranking import scan
from bayes_sens.ranking.uncertainty import verdicts
from bayes_sens.report.section import Section
from bayes_sens.sampling import bsv
from bayes_sens.spaces import (
    Confounding,
    CovariateShift,
    MeanShift,
    MissingOutcomes,
    OutcomeShift,
    PropensityShift,
)
from bayes_sens.spaces.confounding import negative_means
from bayes_sens.study import Study

ROWS_SHOWN = 5


@dataclass(frozen=True, eq=False)
class Plan:
    shifts: Sequence[CovariateShift]  # whose strata the other assumptions take too
    continuous: Sequence[str]
    pool: int
    covered: Sequence[CovariateShift] = ()  # by the evidence
    evidence: Any = None

    def spaces(self, study: Study) -> tuple[list[Any], list[str]]:
        """Return the spaces to scan under the default priors, and notes on what they leave out."""
        subsets, continuous, pool = [space.by for space in self.shifts], self.continuous, self.pool
        notes = [] if subsets else ["With no strata, the violations are the same for everyone."]
        spaces: list[Any] = list(self.shifts)
        spaces += [MeanShift(of=[name]) for name in continuous]
        subsets = subsets or [()]
        if study.rows.method.models_outcome:
            spaces += [OutcomeShift(arm=arm, by=by, pool=pool) for by in subsets for arm in (0, 1)]
        elif (study.estimator, study.estimand) == ("ipw", "ate"):
            spaces += [PropensityShift(by=by, pool=pool) for by in subsets]
        else:
            notes.append(
                "The propensity model is not scanned: its shift is defined for plain IPW of the ATE only."
            )
        if study.cells.total.missing0[0] + study.cells.total.missing1[0]:
            spaces.append(MissingOutcomes())
        additive = study.negative_outcome or any(
            negative_means(study, study.cells.strata(by, pool=pool)) for by in subsets
        )
        if additive:
            cause = (
                "can be negative" if study.negative_outcome else "has a negative fitted mean in some stratum"
            )
            notes.append(f"Confounding is a shift and not a ratio, because {study.outcome} {cause}.")
        spaces += [Confounding(by=by, pool=pool, additive=additive) for by in subsets]
        return spaces, notes


@dataclass(frozen=True, eq=False, repr=False)
class Rankings(Displayed):
    sections: tuple[Section, ...]
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls, study: Study, plan: Plan, question: Mapping[str, Any], running: Mapping[str, Any]
    ) -> "Rankings":
        """`question` holds the options that `bsv` takes too, and `running` the others of `scan`."""
        sections, (default, notes) = [], plan.spaces(study)
        scans = [("default", default, None), ("evidence", plan.covered, plan.evidence)]
        for name, spaces, prior in scans[: 1 + bool(plan.covered)]:
            table = scan(study, spaces, {name: prior}, rank_within="assumption", **question, **running)
            # Each section gives its own verdict on its ranking.
            said = (
                verdicts(table, table["assumption"].to_numpy(), running["level"])
                if running["bootstrap"]
                else []
            )
            notes += [note for note in table.attrs["notes"] if note not in said]
            for _, rows in table.groupby("assumption", sort=False):
                first, constant = spaces[ranked(rows).index[0]], alike(rows)
                shown = bsv(study, replace(first, by=(), pool=0) if constant else first, prior, **question)
                sections.append(Section(rows, shown, constant))
        sections.sort(key=lambda section: section.table["assumption"].iloc[0] != "CovariateShift")
        return cls(tuple(sections), tuple(dict.fromkeys(notes)))

    @property
    def table(self) -> pd.DataFrame:
        parts = [section.table for section in self.sections]
        table = pd.concat(parts, ignore_index=True)
        priors: dict[str, list[str]] = {}
        for name, described in (item for part in parts for item in part.attrs["priors"].items()):
            priors[name] = list(dict.fromkeys([*priors.get(name, ()), *described]))
        notes = list(dict.fromkeys(note for part in parts for note in part.attrs["notes"]))
        table.attrs = parts[0].attrs | {"priors": priors, "notes": notes}
        return table

    def key(self) -> Summary:
        settings = self.sections[0].table.attrs
        sentences = [
            "Below, an assumption may fail differently in each group of the covariates that a row names, with the "
            "estimate held fixed. The worst case is near 1 if a slight violation can reverse the decision, and the "
            "BSV is near 1 if the reversals that the prior expects are slight. P(reversal) is how likely the prior "
            "finds one, and p_wrong adds sampling error.",
            "Most of these priors are much wider than the verdict's, so their probabilities are yardsticks and not "
            "forecasts. Compare rows within one assumption only.",
        ]
        if any(section.table["thin"].any() for section in self.sections):
            sentences.append(
                f'"thin" marks a row that rests on strata with under {THIN_ARM} people in an arm.'
            )
        if settings["bootstrap"]:
            sentences.append(
                f"Brackets hold {settings['level']:.0%} intervals from {settings['bootstrap']:,} bootstrap "
                'replicates, and "first in" is the share of those in which a row has the highest BSV. '
                "The intervals take out what noise adds to the differences between groups, so a value may lie above "
                "its own."
            )
        return Summary("Rankings within each assumption", [*sentences, *self.notes])

    def _summaries(self) -> list[Summary]:
        return [self.key(), *(section.summary(ROWS_SHOWN) for section in self.sections)]
