"""Scan every assumption of a study, and keep what a reader needs beside the table."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from os import PathLike
from typing import Any

import pandas as pd

import bayes_sens as bs
from bayes_sens import _checks
from bayes_sens._display import Displayed, Summary
from bayes_sens._wording import NOISE_WARNING
from bayes_sens.files import check_writable, write_text
from bayes_sens.plots._rows import ranked
from bayes_sens.report.methods import methods_paragraph
from bayes_sens.report.section import Section
from bayes_sens.spaces import decision_of
from bayes_sens.spaces.base import Stratified
from bayes_sens.study import Study

ROWS_SHOWN = 5
REPLICATES = 200

_HEADINGS = {
    "CovariateShift": ("Covariate shift", "what if the population's mix differs from the study's?"),
    "OutcomeShift": ("Outcome model", "what if one arm's mean outcomes are wrong?"),
    "PropensityShift": ("Propensity model", "what if the propensities are wrong?"),
    "Confounding": ("Hidden confounding", "what if the arms differ in ways that were not measured?"),
}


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
        stake = f"The decision at stake is that the effect is {side} delta = {self.delta:g}."
        noise = [NOISE_WARNING] * decision.covers_delta
        return Summary(study.title, [*study.sentences, *self._notes, stake, *noise])

    def _key(self) -> Summary:
        settings = self._sections[0].table.attrs
        sentences = [
            "The worst case is near 1 if a slight violation can reverse the decision, and the BSV is near 1 if "
            "the reversals that the prior expects are slight. P(reversal) is how likely the prior finds one.",
            "Default priors are wide, so a probability under one is a yardstick and not a forecast. "
            "Compare rows within one assumption only.",
        ]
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
    delta: float = 0.0,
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
    outcome can be negative.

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
        The number of replicates, and the coverage of their intervals. The default is 200 replicates, or none
        for a table of estimates.
    draws, random_seed, executor, progressbar
        As for `scan`.
    """
    decision_of(study, delta)
    scanned = study.stratifiers if scan is None else study._checked(_checks.names("scan", scan))
    subsets = [space.by for space in bs.CovariateShift.subsets(scanned, sizes=sizes)]
    if scanned and not subsets:
        raise ValueError(
            f"No size in {sizes!r} fits the {len(scanned)} covariate(s) scanned. Use smaller sizes."
        )
    if bootstrap is None:
        bootstrap = 0 if study._source.is_table else REPLICATES
    shared: dict[str, Any] = {"delta": delta, "draws": draws, "random_seed": _checks.seed(random_seed)}
    running: dict[str, Any] = {
        "bootstrap": bootstrap,
        "level": level,
        "executor": executor,
        "progressbar": progressbar,
    }

    def section(spaces: list[Stratified], prior: Any = None) -> Section:
        table = bs.scan(study, spaces, None if prior is None else {"evidence": prior}, **shared, **running)
        leader = spaces[ranked(table.reset_index(drop=True)).index[0]]
        title, question = _HEADINGS[type(leader).__name__]
        yardsticks = _yardsticks(study, delta) if isinstance(leader, bs.Confounding) else ()
        title += "" if prior is None else ", by the evidence"
        return Section(title, question, table, bs.bsv(study, leader, prior, **shared), yardsticks)

    families, notes = _families(study, subsets, pool)
    informed = []
    if evidence is not None:  # first, since it is the likeliest to be refused
        covered = _covered(evidence, scanned)
        spaces: list[Stratified] = [
            bs.CovariateShift(by=by, pool=pool) for by in subsets if set(by) <= set(covered)
        ]
        if not spaces:
            raise ValueError(
                f"The evidence holds no set of the scanned covariates, {_checks.listing(scanned, 30)}, apart from "
                "its group. Name its columns with columns=."
            )
        informed.append(section(spaces, evidence))
        notes.append(f"The evidence covers {', '.join(covered)}.")
    sections = [section(spaces) for spaces in families]
    return Analysis(study, float(delta), (*sections[:1], *informed, *sections[1:]), tuple(notes))


def _families(
    study: Study, subsets: list[Sequence[str]], pool: int
) -> tuple[list[list[Stratified]], list[str]]:
    """Return each assumption's spaces, and notes on what they leave out."""
    notes = []
    if unbinned := [name for name in study.covariates if name not in study.stratifiers]:
        notes.append(
            f"Adjusted for but not scanned, being continuous and without bins: {', '.join(unbinned)}."
        )
    if not subsets:
        notes.append("With no strata, covariate shift is not scanned and the other violations are constant.")
    shifts: list[Stratified] = [bs.CovariateShift(by=by, pool=pool) for by in subsets]
    subsets = subsets or [()]
    models: list[Stratified] = []
    if study.estimator != "ipw":
        models += [bs.OutcomeShift(arm=arm, by=by, pool=pool) for by in subsets for arm in (0, 1)]
    elif study.estimand == "ate":
        models += [bs.PropensityShift(by=by, pool=pool) for by in subsets]
    else:
        notes.append("The propensity model is not scanned: its shift is defined for the ATE only.")
    hidden: list[Stratified] = [
        bs.Confounding(by=by, pool=pool, additive=study.negative_outcome) for by in subsets
    ]
    return [spaces for spaces in (shifts, models, hidden) if spaces], notes


def _covered(evidence: Any, scanned: Sequence[str]) -> list[str]:
    if not isinstance(evidence, bs.priors.Empirical):
        raise TypeError(f"evidence must be a priors.Empirical, not {type(evidence).__name__}.")
    held = evidence._evidence
    return [name for name in scanned if held.column_of(name) in set(held.data) - set(held.group)]


def _yardsticks(study: Study, delta: float) -> tuple[str, ...]:
    """Define confounding's units, and give the constant confounding that reverses the decision."""
    if study.negative_outcome:
        units = (
            "shift0 is how far the treated people's mean outcome without treatment lies from the model's, and "
            "shift1 the same for the controls with treatment, in residual standard deviations (SD)."
        )
    else:
        units = (
            "eps0 is the mean outcome without treatment among the treated over that among like controls, and "
            "eps1 is the same ratio with treatment. Both are 1 without confounding."
        )
    constant = bs.worst_case(study, bs.Confounding(additive=study.negative_outcome), delta=delta)
    tipping = f"If it is the same for everyone, the decision reverses at {constant.tipping_point}."
    return (f"{units} {tipping}" if constant.reachable else units,)
