"""A paragraph for a paper: what was estimated, and every convention that the numbers depend on."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core.display import format_number, series
from bayes_sens.core.wording import violations
from bayes_sens.optimize import WorstCase
from bayes_sens.report.verdict import TOGETHER, Verdict
from bayes_sens.sampling import BSV, Adjusted
from bayes_sens.study import Study
from bayes_sens.study.estimators import ESTIMANDS
from bayes_sens.study.summary import models

CITED = {
    "E-value": "the E-value (VanderWeele and Ding)",
    "robustness value": "the robustness value (Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis)",
    "Lambda": "the least Lambda that reverses the decision in Tan's marginal sensitivity model",
}
_SAMPLERS = {
    "tilted": "exponential tilting (or rejection, where reversals were common)",
    "rejection": "rejection sampling",
    "mcmc": "the No-U-Turn sampler",
    "smc": "sequential Monte Carlo",
}


def methods_paragraph(study: Study, result: WorstCase | BSV | Adjusted | pd.DataFrame) -> str:
    """Describe how a result was computed, with its conventions, priors and seed.

    Parameters
    ----------
    study
        The study that the result is of.
    result
        From `worst_case`, `bsv`, `adjust` or `scan`.

    Examples
    --------
    >>> bs.methods_paragraph(study, bs.adjust(study))[:39]
    'We estimated the average effect of qsmk'
    """
    if not isinstance(study, Study):
        raise TypeError(
            f"Expected a Study, not {type(study).__name__}. Call methods_paragraph(study, result)."
        )
    settings = _settings(study, result)
    if not np.isclose(settings["estimate"], study.contrast(*study.means), rtol=1e-9, atol=0):
        raise ValueError(
            f"This result is of a study with the estimate {settings['estimate']:g}, and the study given has "
            f"{study.estimate:g}. Pass the study that it was computed from."
        )
    sentences = _decision(study, settings["delta"])
    sentences += _adjustment(study, result) if isinstance(result, Adjusted) else _examination(study, settings)
    return " ".join(sentences)


def analysis_methods(verdict: Verdict, table: pd.DataFrame) -> str:
    study = verdict.study
    sentences = _decision(study, verdict.delta)
    if verdict.adjusted:
        sentences += _adjustment(study, verdict.adjusted[TOGETHER])
        if verdict.adjusted[TOGETHER].study is not study:
            sentences.append(
                "For that, we kept the rows that lack only the outcome, and refitted the models."
            )
        if assumed := [doubt.assumes for doubt in verdict.doubts.values() if doubt.assumes]:
            sentences.append(f"We thereby assumed that {'; and that '.join(assumed)}.")
    if measures := [CITED[name] for name in verdict.measures]:
        sentences.append(f"We also report {series(measures)}.")
    return " ".join([*sentences, *_examination(study, _settings(study, table))])


def _decision(study: Study, delta: float) -> list[str]:
    side = "less" if study.estimate > delta else "more"
    effect = "a ratio" if study.scale == "ratio" else "an effect"
    return [
        *_estimation(study),
        f"We took the decision to be reversed by {effect} of {delta:,.10g} or {side}.",
    ]


def _adjustment(study: Study, result: Adjusted) -> list[str]:
    sentences = [
        f"With bayes_sens {version('bayes_sens')} we computed the probability of that, allowing for sampling error "
        f"through {study.require_uncertainty().words}."
    ]
    if blocks := result.mixture.problem.blocks:
        spaces = series(f"{block.space.title.lower()} ({block.space!r})" for block in blocks)
        sentences.append(
            f"We allowed for {spaces} with {result.draws:,} draws (seed {result.random_seed}) of the "
            f"{'prior' if len(blocks) == 1 else 'priors'} {result.prior}."
        )
    return sentences


def _examination(study: Study, settings: Mapping[str, Any]) -> list[str]:
    spaces = settings["spaces"]
    scope = f"the space {spaces[0]}" if len(spaces) == 1 else f"{len(spaces):,} spaces of violations"
    return [
        f"With bayes_sens {version('bayes_sens')} we examined {scope}{settings['over']}, measuring a violation "
        f"by a divergence D: {'; '.join(dict.fromkeys(settings['violations']))}.",
        "The worst case is the largest exp(-D) among the violations that reverse the decision, or 0 if none does "
        "(Dhawan et al. 2026, arXiv:2605.07993).",
        *(_sampling(study, settings) if "priors" in settings else ()),
    ]


def _settings(study: Study, result: Any) -> dict[str, Any]:
    if isinstance(result, Adjusted):
        return {"estimate": result.mixture.problem.decision.estimate, "delta": result.delta}
    if isinstance(result, WorstCase):
        return {
            "estimate": result.problem.decision.estimate,
            "delta": result.delta,
            "spaces": [result.space],
            "violations": violations(result.problem),
            "over": ", under further constraints on the violation" if result.constrained else "",
        }
    if isinstance(result, BSV):
        drawn = {"draws": result.draws, "random_seed": result.random_seed, "methods": [result.method]}
        return _settings(study, result.worst) | drawn | {"priors": [result.prior]}
    if not isinstance(result, pd.DataFrame):
        raise TypeError(
            f"Expected a result from worst_case, bsv, adjust or scan, not {type(result).__name__}."
        )
    if "violations" not in result.attrs or result.empty:
        raise ValueError(
            "This table has no rows, or has lost its settings (attrs). Pass it as scan returned it."
        )
    spaces = list(result["space"].unique())
    listed = [f", {names}, " for names in result["by"].unique()]
    by = [name for name in study.stratifiers if any(f", {name}, " in names for names in listed)]
    return dict(result.attrs) | {
        "spaces": spaces,
        "violations": [
            text for kind in result["assumption"].unique() for text in result.attrs["violations"][kind]
        ],
        "over": f", with strata formed from {series(sorted(by))}" if by and len(spaces) > 1 else "",
        "priors": [text for name in result["prior"].unique() for text in result.attrs["priors"][name]],
        "methods": result["method"].unique(),
    }


def _estimation(study: Study) -> list[str]:
    source = study.rows.source
    ratio = ", as a ratio of means," if study.scale == "ratio" else ""
    target = f"We estimated the {ESTIMANDS[study.estimand]} of {study.treatment} on {study.outcome}{ratio}"
    basis = (
        f", from a table of {len(source.index):,} estimates"
        if source.is_table
        else f" on {len(source.index):,} rows"
    )
    adjusted = f"adjusting for {series(study.covariates)}" if study.covariates else "without adjustment"
    sentences = [f"{target} by {study.rows.method.words}{basis}, {adjusted}.", *source.notes]
    sentences += [] if source.is_table else models(study.rows)
    cuts = [
        f"{name} at {series(f'{cut:.10g}' for cut in covariate.cuts)}"
        for name, covariate in study.rows.sample.covariates.items()
        if covariate.cuts
    ]
    if cuts:
        sentences.append(f"To form strata we cut {'; '.join(cuts)}.")
    estimate = f"The estimate was {format_number(study.estimate)}"
    if study.uncertainty:
        low, high = map(format_number, study.interval())
        estimate += f" (95% interval {low} to {high}, from {study.uncertainty.words})"
    return [*sentences, f"{estimate}."]


def _sampling(study: Study, settings: Mapping[str, Any]) -> list[str]:
    samplers = [text for method, text in _SAMPLERS.items() if method in settings["methods"]]
    seed = "" if settings["random_seed"] is None else f" and seed {settings['random_seed']}"
    priors = list(dict.fromkeys(settings["priors"]))
    sentences = [
        "The Bayesian sensitivity value is the mean of exp(-D) over reversals under a prior, and we report it "
        "with the prior probability of a reversal.",
        f"The {'prior was' if len(priors) == 1 else 'priors were'} {series(priors)}.",
    ]
    if samplers:
        sentences.append(f"We used {series(samplers)}, with {settings['draws']:,} reversing draws{seed}.")
    if settings.get("bootstrap"):
        sentences.append(
            f"The {settings['level']:.0%} intervals come from {settings['bootstrap']:,} replicates of the study, "
            f"which follow {study.require_uncertainty().words}."
        )
    return sentences
