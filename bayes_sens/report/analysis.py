"""Scan every assumption of a study, and keep what a reader needs beside the table."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import pandas as pd

import bayes_sens as bs
from bayes_sens.core import checks
from bayes_sens.core.display import Displayed, Summary
from bayes_sens.core.strata import THIN_ARM
from bayes_sens.core.wording import NOISE_WARNING
from bayes_sens.files import check_writable, write_text
from bayes_sens.plots.rows import ranked
from bayes_sens.ranking.uncertainty import verdicts
from bayes_sens.report.methods import methods_paragraph
from bayes_sens.report.section import Section
from bayes_sens.spaces import decision_of
from bayes_sens.spaces.base import Stratified
from bayes_sens.spaces.confounding import negative_means
from bayes_sens.study import Study

ROWS_SHOWN = 5
REPLICATES = 100


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Displayed):
    """How a study's decision stands up to each of its assumptions. Make one with `analyze`."""

    study: Study
    delta: float
    _sections: tuple[Section, ...]
    _notes: tuple[str, ...]

    @property
    def table(self) -> pd.DataFrame:
        """Every row, with the columns of `scan`. Ranks compare the rows of one assumption and prior."""
        parts = [section.table for section in self._sections]
        table = pd.concat(parts, ignore_index=True)
        priors: dict[str, list[str]] = {}
        for name, described in (item for part in parts for item in part.attrs["priors"].items()):
            priors[name] = list(dict.fromkeys([*priors.get(name, ()), *described]))
        notes = list(dict.fromkeys(note for part in parts for note in part.attrs["notes"]))
        table.attrs = parts[0].attrs | {"priors": priors, "notes": notes}
        return table

    @property
    def methods(self) -> str:
        """A paragraph for a paper, with the conventions, the priors and the seed."""
        return methods_paragraph(self.study, self.table)

    def save_report(self, path: str | PathLike[str]) -> None:
        """Write one HTML file that needs no other. If that fails, whatever was at `path` stays."""
        from bayes_sens.report.page import analysis_page

        check_writable(path)
        write_text(analysis_page(self), path)

    def _summary(self) -> Summary:
        study, decision = self.study._summary(), decision_of(self.study, self.delta)
        side = "above" if decision.sign > 0 else "below"
        stake = f"The decision at stake is that the effect is {side} delta = {self.delta:,.10g}."
        noise = [NOISE_WARNING] * decision.covers_delta
        return Summary(study.title, [*study.sentences, *self._notes, stake, *noise])

    def _key(self) -> Summary:
        settings = self._sections[0].table.attrs
        sentences = [
            "Each row is a space of violations, which may differ between the strata of the covariates named. "
            "The worst case is near 1 if a slight violation can reverse the decision, and the BSV is near 1 if "
            "the reversals that the prior expects are slight. P(reversal) is how likely the prior finds one.",
            "The default priors are wide, so read their probabilities as yardsticks and not as forecasts. "
            "Compare rows within one assumption only.",
        ]
        if any(section.table["thin"].any() for section in self._sections):
            sentences.append(
                f'"thin" marks a row that rests on strata with under {THIN_ARM} people in an arm.'
            )
        if settings["bootstrap"]:
            sentences.append(
                f"Brackets hold {settings['level']:.0%} intervals from {settings['bootstrap']:,} bootstrap "
                'replicates, and "first in" is the share of those in which a row has the highest BSV.'
            )
        return Summary("How to read this", sentences)

    def _summaries(self) -> list[Summary]:
        return [self._summary(), *(section.summary(ROWS_SHOWN) for section in self._sections), self._key()]

    def __repr__(self) -> str:
        return "\n\n".join(summary.text() for summary in self._summaries())

    def _repr_html_(self) -> str:
        return "<br>".join(summary.html() for summary in self._summaries())


def analyze(
    study: Study,
    *,
    delta: float | None = None,
    scan: Sequence[str] | None = None,
    sizes: Sequence[int] | int = (1, 2),
    pool: int = 0,
    evidence: "bs.priors.Empirical | None" = None,
    bootstrap: int | None = None,
    level: float = 0.9,
    draws: int = 5000,
    random_seed: int | None = 1,
    executor: Executor | None = None,
    progressbar: bool = True,
) -> Analysis:
    """Scan covariate shift, the outcome model of each arm and hidden confounding, under default priors.

    IPW has its propensity model scanned in place of the outcome model. Confounding is additive if the
    outcome, or its fitted mean in some stratum, can be negative.

    Parameters
    ----------
    delta
        The decision's threshold: a reversal takes the estimate to it or past it.
    scan, sizes
        The covariates to form strata from, and how many at a time. By default, every one that has strata,
        alone and in pairs.
    pool
        Join the strata that have fewer people than this in an arm.
    evidence
        A `priors.Empirical`. Covariate shift is scanned under it too, over the covariates that it holds.
    bootstrap, level
        The number of replicates, and the coverage of their intervals. The default is 100 replicates, or none
        for a table of means or estimates.
    draws, random_seed, executor, progressbar
        As for `scan`.
    """
    delta = decision_of(study, delta).delta
    scanned = study.stratifiers if scan is None else study.cells.checked(checks.names("scan", scan))
    subsets = [space.by for space in bs.CovariateShift.subsets(scanned, sizes=sizes)]
    if scanned and not subsets:
        raise ValueError(
            f"sizes must include one of at most {len(scanned)}, the covariates scanned; got {sizes!r}."
        )
    if bootstrap is None:
        bootstrap = REPLICATES if study.uncertainty else 0
    shared: dict[str, Any] = {"delta": delta, "draws": draws, "random_seed": checks.seed(random_seed)}
    running: dict[str, Any] = {"bootstrap": bootstrap, "level": level, "executor": executor}
    spaces, notes = _spaces(study, subsets, pool)
    plans: dict[str, tuple[list[Stratified], Any]] = {"default": (spaces, None)}
    if evidence is not None:
        plans["evidence"] = _covered(study, spaces, evidence), evidence
        covered = dict.fromkeys(name for space in plans["evidence"][0] for name in space.by)
        notes.append(f"The evidence covers {', '.join(covered)}.")

    sections = []
    for name, (spaces, prior) in plans.items():
        table = bs.scan(
            study,
            spaces,
            {name: prior},
            rank_within="assumption",
            progressbar=progressbar,
            **shared,
            **running,
        )
        # Each section gives its own verdict on its ranking.
        said = [
            NOISE_WARNING,
            *study._summary().sentences,
            *(verdicts(table, table["assumption"].to_numpy(), level) if bootstrap else ()),
        ]
        notes += [note for note in table.attrs["notes"] if note not in said]
        for _, rows in table.groupby("assumption", sort=False):
            first = bs.bsv(study, spaces[ranked(rows).index[0]], prior, **shared)
            additive = first.conventions.get("additive")
            sections.append(
                Section(rows, first, () if additive is None else _yardsticks(study, delta, additive))
            )
    sections.sort(key=lambda section: section.table["assumption"].iloc[0] != "CovariateShift")
    return Analysis(study, float(delta), tuple(sections), tuple(dict.fromkeys(notes)))


def _spaces(study: Study, subsets: list[Sequence[str]], pool: int) -> tuple[list[Stratified], list[str]]:
    """Return the spaces to scan, and notes on what they leave out."""
    notes = []
    if unbinned := [name for name in study.covariates if name not in study.stratifiers]:
        notes.append(
            f"Adjusted for but not scanned, being continuous and without bins: {', '.join(unbinned)}. "
            "To scan one, cut it with bins=."
        )
    if not subsets:
        notes.append("With no strata, covariate shift is not scanned and the other violations are constant.")
    spaces: list[Stratified] = [bs.CovariateShift(by=by, pool=pool) for by in subsets]
    subsets = subsets or [()]
    if study.rows.method.models_outcome:
        spaces += [bs.OutcomeShift(arm=arm, by=by, pool=pool) for by in subsets for arm in (0, 1)]
    elif (study.estimator, study.estimand) == ("ipw", "ate"):
        spaces += [bs.PropensityShift(by=by, pool=pool) for by in subsets]
    else:
        notes.append("The propensity model is not scanned: its shift is defined for the ATE only.")
    ratios = [bs.Confounding(by=by, pool=pool) for by in subsets]
    additive = study.negative_outcome or any(
        negative_means(study, study.cells.strata(by, pool=pool)) for by in subsets
    )
    if additive:
        cause = "can be negative" if study.negative_outcome else "has a negative fitted mean in some stratum"
        notes.append(f"Confounding is a shift and not a ratio, because {study.outcome} {cause}.")
    return spaces + [replace(space, additive=additive) for space in ratios], notes


def _covered(study: Study, spaces: list[Stratified], evidence: Any) -> list[Stratified]:
    """Return the covariate shifts that the evidence speaks of, fitting it now so that a refusal comes early."""
    if not isinstance(evidence, bs.priors.Empirical):
        raise TypeError(f"evidence must be a priors.Empirical, not {type(evidence).__name__}.")
    held = evidence._evidence
    known = {name for name in study.stratifiers if held.column_of(name) in set(held.data) - set(held.group)}
    covered: list[Stratified] = [s for s in spaces if isinstance(s, bs.CovariateShift) and set(s.by) <= known]
    if not covered:
        raise ValueError(
            "The evidence holds none of the scanned sets of covariates, apart from its group. "
            "Name its columns with columns=."
        )
    for space in covered:
        evidence.fit(study, space)
    return covered


def _yardsticks(study: Study, delta: float, additive: bool) -> tuple[str, ...]:
    """Define confounding's units, and give the constant confounding that reverses the decision."""
    if additive:
        units = (
            "shift0 is how far the treated people's mean outcome without treatment lies from the model's, and "
            "shift1 the same for the controls with treatment, in residual standard deviations (SD)."
        )
    else:
        units = (
            "eps0 is the mean outcome without treatment among the treated over that among like controls, and "
            "eps1 is the same ratio with treatment. Both are 1 without confounding."
        )
    constant = bs.worst_case(study, bs.Confounding(additive=additive), delta=delta)
    tipping = f"If it is the same for everyone, the decision reverses at {constant.tipping_point}."
    sentences = [f"{units} {tipping}" if constant.reachable else units]
    if study.binary_outcome and constant.reachable:
        e_value = bs.e_value(study, delta=delta)._summary()
        sentences.append(" ".join([f"{e_value.title}.", *e_value.sentences]))
    return tuple(sentences)
