"""Sampling uncertainty of a scan, by the Bayesian bootstrap.

A replicate reweights people or clusters at random and refits the models. No stratum or arm can vanish, so
bins and labels stay as they are. The decision keeps its sign: a replicate whose estimate lies past delta is
reversed already, and its worst case is 1.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayes_sens.core.checks import fraction, whole
from bayes_sens.core.problem import Decision, Problem
from bayes_sens.core.strata import THIN_ARM
from bayes_sens.ranking.rows import Settings, Task
from bayes_sens.ranking.workers import Local, Workers
from bayes_sens.spaces import CovariateShift, Space, bind
from bayes_sens.study import Study
from bayes_sens.study.learners import weight_parameter
from bayes_sens.study.summary import sparseness

MAX_REPLICATES = 100_000
MAX_FAILED = 0.1
REPLICATE_DRAWS = 500
PROCESS_WORK = 3000  # spaces times replicates, above which starting processes pays
NOISE_LEVEL = 0.05
WITHIN_NOISE = (
    "The effects in these strata differ by no more than sampling noise, so this reversal may be noise."
)


def check_options(study: Study, replicates: int, level: float) -> None:
    fraction("level", level)
    if replicates == 0:
        return
    whole("bootstrap (unless 0)", replicates, 10, MAX_REPLICATES)
    if not isinstance(study, Study):
        return
    if study._source.means_only:
        raise ValueError("A table of means or estimates holds no people to resample. Give a row per person.")
    for learner in study._models.learners.values():
        weight_parameter(learner)
    if study.estimator == "imputation" and {"mu0", "mu1"} & set(study._models.given):
        raise ValueError(
            "The bootstrap cannot refit predictions made elsewhere, and imputation rests on them alone. "
            'Use estimator="aipw", or pass the learner as outcome_model=.'
        )


@dataclass(frozen=True, eq=False)
class _Replicate:
    values: np.ndarray  # worst case, BSV and log P, by row
    contrasts: np.ndarray  # of the covariate shifts' strata, end to end


@dataclass(frozen=True, eq=False)
class _Resampler:
    study: Study
    spaces: Sequence[Space]
    decision: Decision
    settings: Settings

    def __call__(self, number: int) -> _Replicate | str:
        """Return a replicate's values, or why it failed."""
        try:
            rng = np.random.default_rng(np.random.SeedSequence(self.settings.seed, spawn_key=[number]))
            return self.measure(self.study._replicate(rng))
        except (ValueError, RuntimeError) as error:
            return str(error)

    def measure(self, study: Study) -> _Replicate:
        decision = replace(self.decision, estimate=study.estimate)
        values, contrasts = [], [np.empty(0)]
        for space in self.spaces:
            problem = bind(study, space, decision)
            worst, estimates = Task.of(problem, self.settings).run()
            values += [(worst.value, found.value, found.log_p) for found in estimates]
            contrasts.append(_contrasts(space, problem))
        return _Replicate(np.array(values).T, np.concatenate(contrasts))


def _contrasts(space: Space, problem: Problem) -> np.ndarray:
    """Return how far towards a reversal each stratum's effect lies from the estimate, where it can be tested."""
    if type(space) is not CovariateShift:
        return np.empty(0)
    return (problem.slope @ problem.assumed - problem.slope)[problem.blocks[0].strata.smaller_arm >= THIN_ARM]


def bootstrapped(
    table: pd.DataFrame,
    study: Study,
    spaces: Sequence[Space],
    tasks: Sequence[Task],
    groups: np.ndarray,
    count: int,
    level: float,
    workers: Workers,
) -> tuple[pd.DataFrame, list[str]]:
    """Add percentile intervals and the stability of ranks to a scan, and say what they mean for it."""
    settings = replace(tasks[0].settings, draws=min(tasks[0].settings.draws, REPLICATE_DRAWS))
    resampler = _Resampler(study, spaces, tasks[0].problem.decision, settings)
    original = resampler.measure(study)
    heavy = count * (len(table) + len(study._sample.treated) / 200) > PROCESS_WORK or study._models.learners
    local: Local = "processes" if heavy else "serial"
    replicates, notes = _successes(workers.map(resampler, range(count), "Bootstrapping", local))

    # Replicates use fewer draws, and each row's own seed. So they share most of their Monte Carlo error with
    # `original`, whose distance from the full-precision value takes it out.
    worst, bsv, log_p = np.array([replicate.values for replicate in replicates]).transpose(1, 0, 2)
    with np.errstate(invalid="ignore"):
        ratio = np.nan_to_num(table["bsv"].to_numpy() / original.values[1], nan=1)
        shift = np.nan_to_num(table["log_p_reversal"].to_numpy() - original.values[2])
    bsv, log_p = np.minimum(bsv * ratio, worst), np.minimum(log_p + shift, 0)
    rank = ranks(bsv, groups)

    columns = {}
    measures = {
        "worst_case": worst,
        "bsv": bsv,
        "p_reversal": np.exp(log_p),
        "log_p_reversal": log_p,
        "rank": rank,
    }
    for name, values in measures.items():
        # Position (n + 1) q gives the nominal coverage; not interpolating keeps ranks whole and -inf usable.
        tail = max(int((len(values) + 1) * (1 - level) / 2 + 1e-9), 1)
        columns[f"{name}_low"], columns[f"{name}_high"] = np.sort(values, axis=0)[[tail - 1, -tail]]
    columns["reachable_share"] = (worst > 0).mean(axis=0)
    columns["top_share"] = ((rank == 1) & (bsv > 0)).mean(axis=0)
    p_values = _heterogeneity(spaces, tasks, original, replicates)
    columns["heterogeneity_p"] = np.repeat(p_values, len(settings.priors))
    table = table.assign(**columns)
    table = noted(table, table["reachable"] & (table["heterogeneity_p"] > NOISE_LEVEL), WITHIN_NOISE)
    return table, notes + sparseness(study) + verdicts(table, groups, level)


def _successes(outcomes: Sequence[_Replicate | str]) -> tuple[list[_Replicate], list[str]]:
    replicates = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    if len(replicates) == len(outcomes):
        return replicates, []
    first = next(outcome for outcome in outcomes if isinstance(outcome, str))
    failed = f"{len(outcomes) - len(replicates):,} of {len(outcomes):,} bootstrap replicates failed"
    if len(replicates) < (1 - MAX_FAILED) * len(outcomes):
        raise ValueError(f"{failed}, too many for intervals. The first: {first}")
    warnings.warn(note := f"{failed} and are left out of the intervals. The first: {first}", stacklevel=4)
    return replicates, [note]


def _heterogeneity(
    spaces: Sequence[Space], tasks: Sequence[Task], original: _Replicate, replicates: Sequence[_Replicate]
) -> list[float]:
    """Test each covariate shift's most adverse stratum against the most adverse that noise makes in any."""
    noise = np.array([replicate.contrasts for replicate in replicates]) - original.contrasts
    # If the effect is constant, the original is one more draw of noise, so it enters the spread as they do.
    spread = (
        np.sqrt(np.mean(np.vstack([noise, original.contrasts]) ** 2, axis=0))
        + tasks[0].problem.decision.tolerance
    )
    largest = (noise / spread).max(axis=1, initial=-np.inf)
    ends = np.cumsum(
        [len(_contrasts(space, task.problem)) for space, task in zip(spaces, tasks, strict=True)]
    )
    return [
        (1 + np.count_nonzero(largest >= scores.max(initial=-np.inf))) / (1 + len(largest))
        if type(space) is CovariateShift
        else np.nan
        for space, scores in zip(spaces, np.split(original.contrasts / spread, ends[:-1]), strict=True)
    ]


def verdicts(table: pd.DataFrame, groups: np.ndarray, level: float) -> list[str]:
    notes = []
    for _, rows in table.groupby(groups, sort=False):
        top = rows.loc[rows["rank"].idxmin()]
        under = f" under the prior {top['prior']!r}" if table["prior"].nunique() > 1 else ""
        shifts = rows.loc[rows["reachable"], "heterogeneity_p"].dropna()
        if len(shifts) and shifts.min() > NOISE_LEVEL:
            notes.append(
                "No scanned covariate changes the effect by more than sampling noise does "
                f"(adjusted p = {shifts.min():.2f}), so the ranking of covariate shifts is not a finding."
            )
        elif len(rows) > 1 and top["reachable"] and top["top_share"] < level:
            notes.append(
                f"The ranking{under} is not settled: {top['space']} comes first in only "
                f"{top['top_share']:.0%} of bootstrap replicates."
            )
    return list(dict.fromkeys(notes))


def ranks(bsv: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Rank BSVs along the last axis, within groups. Ties share the better rank, and NaN counts as 0."""
    by_row = pd.DataFrame(np.nan_to_num(bsv).T).groupby(groups)
    return by_row.rank(method="min", ascending=False).to_numpy(int).T


def noted(table: pd.DataFrame, rows: pd.Series, note: str) -> pd.DataFrame:
    return table.assign(note=table["note"].mask(rows, (table["note"] + " " + note).str.lstrip()))
