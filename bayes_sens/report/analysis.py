"""A whole analysis: the verdict at once, and the rankings behind it when they are wanted."""

import textwrap
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any

import pandas as pd

from bayes_sens.core import checks
from bayes_sens.core.display import Displayed, Summary
from bayes_sens.core.options import option
from bayes_sens.priors import Empirical
from bayes_sens.ranking.uncertainty import check_options as check_bootstrap
from bayes_sens.report.methods import analysis_methods
from bayes_sens.report.rankings import Plan, Rankings
from bayes_sens.report.verdict import TOGETHER, Verdict
from bayes_sens.sampling import Adjusted, adjust, check_options
from bayes_sens.spaces import CovariateShift, decision_of
from bayes_sens.study import Study

REPLICATES = 100
MAX_LINES = 41  # of the default text, which the command line may add four to
MAX_EVIDENCE_STRATA = 200


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Displayed):
    """How a study's decision stands up to each of its assumptions. Make one with `analyze`."""

    study: Study
    delta: float
    _verdict: Verdict
    _plan: Plan
    _question: Mapping[str, Any]
    _running: dict[str, Any]

    @property
    def verdict(self) -> pd.DataFrame:
        """A row for each source of doubt, with its `tipping_point` in words and its `p_wrong`."""
        return self._verdict.table.copy()

    @property
    def p_wrong(self) -> float:
        """The probability that the decision is wrong, from all the sources together. NaN without sampling error."""
        return self.adjusted[TOGETHER].p_wrong if self.adjusted else float("nan")

    @property
    def adjusted(self) -> dict[str, Adjusted]:
        """The result of `adjust` behind each row of the verdict that has a probability."""
        return dict(self._verdict.adjusted)

    @cached_property
    def details(self) -> Rankings:
        """The leading rows of `table` by assumption, to print. The scan runs when it is first wanted."""
        return Rankings.of(self.study, self._plan, self._question, self._running)

    @property
    def table(self) -> pd.DataFrame:
        """Every row of the rankings, with the columns of `scan`. Ranks compare one assumption under one prior."""
        return self.details.table

    @property
    def methods(self) -> str:
        """A paragraph for a paper, with the conventions, the priors and the seed."""
        return analysis_methods(self._verdict, self.table)

    def page(self) -> str:
        from bayes_sens.report.page import analysis_page

        return analysis_page(self._verdict, self.details, self.methods)

    def save_report(self, path: str | PathLike[str]) -> None:
        """Write one HTML file that needs no other. If that fails, whatever was at `path` stays."""
        from bayes_sens.files import check_writable, write_text

        check_writable(path)
        write_text(self.page(), path)

    def _summaries(self) -> list[Summary]:
        """The study's own account gets the lines that the verdict leaves."""
        verdict, sentences = self._verdict.summary(), self.study._summary().sentences
        for width in (600, 280, 180, 90):
            about = Summary(
                "The estimate", [textwrap.shorten(text, width, placeholder=" …") for text in sentences]
            )
            if f"{verdict.text()}\n\n{about.text()}".count("\n") < MAX_LINES:
                break
        return [verdict, about]


def analyze(
    study: Study,
    *,
    delta: float | None = None,
    scan: Sequence[str] | None = None,
    sizes: Sequence[int] | int = (1, 2),
    pool: int = 0,
    evidence: Empirical | None = None,
    bootstrap: int | None = None,
    level: float = 0.9,
    draws: int = 5000,
    random_seed: int | None = 1,
    executor: Executor | None = None,
    progressbar: bool = True,
) -> Analysis:
    """Say how likely the decision is to be wrong, and because of what, under calibrated priors.

    Printing the result gives the verdict. Its `table`, `details` and report also rank each assumption over the
    covariates, which takes longer. The options from `scan` to `pool`, and from `bootstrap` on, are for that.

    Parameters
    ----------
    delta
        The effect at which the decision changes. By default no effect: 0, or 1 for a ratio.
    scan, sizes
        The covariates to scan, and how many at a time form strata. By default all, alone and in pairs.
    pool
        Join the strata that have fewer people than this in an arm.
    evidence
        A `priors.Empirical`, which replaces the verdict's prior on the population, over the covariates that it holds.
    bootstrap, level
        The number of replicates, and the coverage of their intervals. The default is 100 replicates, or none
        for a table of means or estimates.
    draws, random_seed, executor, progressbar
        As for `scan`. With an executor, the scan runs now.

    Examples
    --------
    >>> analysis = bs.analyze(study, delta=0.1)
    >>> list(analysis.verdict.index[:3])
    ['Sampling error', 'Hidden confounding', 'Another population']
    """
    delta, seed = decision_of(study, delta).delta, checks.seed(random_seed)
    if study.binary_outcome and study.scale == "difference" and abs(delta) >= 1:
        raise ValueError(
            f"The effect is a difference of two risks, from -1 to 1, so {option('delta', delta)} cannot be met. "
            f"Write 10 percentage points as 0.1, or for a risk ratio add {option('scale', 'ratio')}."
        )
    if bootstrap is None:
        bootstrap = REPLICATES if study.uncertainty else 0
    check_options("auto", draws)
    check_bootstrap(study, bootstrap, level)
    scanned = study.covariates if scan is None else checks.names("scan", scan)
    stratifiers = study.cells.checked(
        [n for n in scanned if n in study.stratifiers or n not in study.covariates]
    )
    shifts = CovariateShift.subsets(stratifiers, sizes=sizes, pool=pool)
    if stratifiers and not shifts:
        raise ValueError(
            f"{option('sizes')} must include one of at most {len(stratifiers)}, the covariates with strata; "
            f"got {sizes!r}."
        )
    continuous = [name for name in scanned if study.rows.sample.covariates[name].values is not None]
    plan, population = Plan(shifts, continuous, pool), None
    if evidence is not None:
        covered = _covered(study, shifts, evidence)
        plan, population = (
            replace(plan, covered=covered, evidence=evidence),
            (_widest(study, covered, evidence, delta), evidence),
        )
    question = {"delta": delta, "draws": draws, "random_seed": seed}
    running = {"bootstrap": bootstrap, "level": level, "executor": executor, "progressbar": progressbar}
    analysis = Analysis(study, delta, Verdict(study, delta, population, seed), plan, question, running)
    if executor is not None:  # it may be shut down by the time that the table is wanted
        _, running["executor"] = analysis.details, None
    return analysis


def _covered(study: Study, shifts: Sequence[CovariateShift], evidence: Any) -> list[CovariateShift]:
    """Return the covariate shifts that the evidence speaks of, fitting it now so that a refusal comes early."""
    if not isinstance(evidence, Empirical):
        raise TypeError(f"evidence must be a priors.Empirical, not {type(evidence).__name__}.")
    covered = [space for space in shifts if all(map(evidence.holds, space.by))]
    if not covered:
        raise ValueError(
            "The evidence holds none of the scanned sets of covariates, apart from its group. "
            f"Name its columns with {option('columns')}."
        )
    for space in covered:
        evidence.fit(study, space)
    return covered


def _widest(
    study: Study, covered: Sequence[CovariateShift], evidence: Empirical, delta: float
) -> CovariateShift:
    """Return the shift in all that the evidence holds or, if it cannot speak of them together, the most telling."""
    whole = replace(covered[0], by=list(dict.fromkeys(name for space in covered for name in space.by)))
    with suppress(ValueError):
        if len(whole.bind(study).assumed) <= MAX_EVIDENCE_STRATA:
            evidence.fit(study, whole)
            return whole
    return max(
        covered, key=lambda space: adjust(study, space, evidence, delta).p_wrong if study.uncertainty else 0
    )
