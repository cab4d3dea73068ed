"""A paragraph for a paper: what was estimated, and every convention that the numbers depend on."""

import ast
import re
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core.display import format_number
from bayes_sens.optimize import WorstCase
from bayes_sens.sampling import BSV
from bayes_sens.study import Study

_ESTIMANDS = {"ate": "average effect", "att": "average effect among the treated"}
_ESTIMATORS = {
    "imputation": "outcome imputation",
    "ipw": "inverse probability weighting",
    "aipw": "augmented inverse probability weighting",
}
_SAMPLERS = {
    "tilted": "exponential tilting",
    "rejection": "rejection sampling",
    "mcmc": "the No-U-Turn sampler",
    "smc": "sequential Monte Carlo",
}
_AGGREGATES = {
    "population": "averaged over strata by their shares",
    "mean": "averaged over strata with equal weights",
    "sum": "summed over strata",
}


def methods_paragraph(study: Study, result: WorstCase | BSV | pd.DataFrame) -> str:
    """Describe how a result was computed, with its conventions, priors and seed.

    Parameters
    ----------
    study
        The study that the result is of.
    result
        From `worst_case`, `bsv` or `scan`.
    """
    if not isinstance(study, Study):
        raise TypeError(
            f"Expected a Study, not {type(study).__name__}. Call methods_paragraph(study, result)."
        )
    settings = _settings(result)
    if not np.isclose(settings["estimate"], study.estimate, rtol=1e-9, atol=0):
        raise ValueError(
            f"This result is of a study with the estimate {settings['estimate']:g}, and the study given has "
            f"{study.estimate:g}. Pass the study that it was computed from."
        )
    spaces, delta = settings["spaces"], settings["delta"]
    violations = dict.fromkeys(_violation(study, *part) for space in spaces for part in _parts(space))
    scope = f"the space {spaces[0]}" if len(spaces) == 1 else f"{len(spaces):,} spaces of violations"
    side = "less" if study.estimate > delta else "more"
    sentences = [
        *_estimation(study),
        f"We took the decision to be reversed by an effect of {delta:,.10g} or {side}.",
        f"With bayes_sens {version('bayes_sens')} we examined {scope}{settings.get('over', '')}, measuring a violation "
        f"by a divergence D: {'; '.join(violations)}.",
        *["In a joint space the parts' divergences were added."]
        * any(s.startswith("Joint(") for s in spaces),
        "The worst case is the largest exp(-D) among the violations that reverse the decision, or 0 if none does "
        "(Dhawan et al. 2026, arXiv:2605.07993).",
        *(_sampling(study, settings) if "priors" in settings else ()),
    ]
    return " ".join(sentences)


def _settings(result: Any) -> dict[str, Any]:
    if isinstance(result, WorstCase):
        return {
            "estimate": result._problem.decision.estimate,
            "delta": result.delta,
            "spaces": [result.space],
            "over": ", under further constraints on the violation" * result.constrained,
        }
    if isinstance(result, BSV):
        drawn = {"draws": result.draws, "random_seed": result.random_seed, "methods": [result.method]}
        return _settings(result.worst) | drawn | {"priors": [result.prior]}
    if not isinstance(result, pd.DataFrame):
        raise TypeError(f"Expected a result from worst_case, bsv or scan, not {type(result).__name__}.")
    if "random_seed" not in result.attrs or result.empty:
        raise ValueError(
            "This table has no rows, or has lost its settings (attrs). Pass it as scan returned it."
        )
    spaces = list(result["space"].unique())
    by = {name for space in spaces for _, options in _parts(space) for name in options.get("by", ())}
    return dict(result.attrs) | {
        "spaces": spaces,
        "over": f", with strata formed from {_series(sorted(by))}" if by and len(spaces) > 1 else "",
        "priors": [text for name in result["prior"].unique() for text in result.attrs["priors"][name]],
        "methods": result["method"].unique(),
    }


def _parts(space: str) -> list[tuple[str, dict[str, Any]]]:
    """Read the name and options of a space, or of each part of a joint one, from its repr."""
    calls = [node for node in ast.walk(ast.parse(space)) if isinstance(node, ast.Call)]
    return [
        (name, {k.arg: ast.literal_eval(k.value) for k in call.keywords if k.arg and k.arg != "where"})
        for call in calls
        if (name := ast.unparse(call.func)).endswith(("Shift", "Confounding"))
    ]


def _violation(study: Study, name: str, options: Mapping[str, Any]) -> str:
    aggregate = options.get("aggregate", "population")
    across, half = _AGGREGATES[aggregate], "" if aggregate == "sum" else "half "
    if name == "CovariateShift":
        text = "for covariate shift, the Kullback-Leibler (KL) divergence of the strata's shares from the study's"
    elif name == "JointLawShift":
        text = "for the joint law of covariates, treatment and outcome, the KL divergence from the study's"
    elif name == "PropensityShift":
        text = f"for the propensity, the Bernoulli KL divergence, {across}"
    elif name == "OutcomeShift":
        family = options.get("family", "bernoulli" if study.binary_outcome else "gaussian")
        text = f"for an arm's mean outcome, the {family.capitalize()} KL divergence, {across}"
    elif options.get("additive"):
        shifts = "shifts of the counterfactual means in residual standard deviations"
        text = f"for hidden confounding, {half}the squared {shifts}, {across}"
    else:
        bound = ", with counterfactual risks kept at or below 1" * bool(
            study.binary_outcome and options.get("bounded", True)
        )
        distances = "distances from 1 of the ratios eps0 and 1/eps1 (Lu and Ding 2023)"
        text = f"for hidden confounding, {half}the squared {distances}, {across}{bound}"
    return text + (
        f", pooling strata with under {options['pool']} people in an arm" if "pool" in options else ""
    )


def _estimation(study: Study) -> list[str]:
    source, kinds = study._source, study._fit.kinds
    target = f"We estimated the {_ESTIMANDS[study.estimand]} of {study.treatment} on {study.outcome}"
    method = f"{target} by {_ESTIMATORS[study.estimator]}"
    adjusted = f"adjusting for {_series(study.covariates)}" if study.covariates else "without adjustment"
    estimate = f"The estimate was {format_number(study.estimate)}"
    cuts = [
        f"{name} at {_series(f'{cut:.10g}' for cut in covariate.cuts)}"
        for name, covariate in study._sample.covariates.items()
        if covariate.cuts
    ]
    binning = [f"To form strata we cut {'; '.join(cuts)}."] * bool(cuts)
    if source.is_table:
        return [f"{method}, from a table of {source.rows:,} estimates, {adjusted}.", *binning, f"{estimate}."]
    models = []
    if study.estimator != "ipw":
        both = f"for the controls, {kinds['mu0']}; for the treated, {kinds['mu1']}"
        models.append(
            f"Outcome model: {kinds['mu0'] + ' in each arm' if kinds['mu0'] == kinds['mu1'] else both}."
        )
    if study.estimator != "imputation":
        models.append(f"Propensity model: {kinds['propensity']}.")
    used = {"imputation": ("mu0", "mu1"), "ipw": ("propensity",)}.get(study.estimator, kinds)
    if cuts and {kinds[name] for name in used} - {"given", "cell means"}:
        binning.append("The models had an indicator for each bin as well as the uncut value.")
    if not np.isnan(study.standard_error):
        low, high = map(format_number, study.interval())
        estimate += f" (95% interval {low} to {high}, from the sandwich standard error)"
    return [
        f"{method} on {source.rows:,} rows, {adjusted}.",
        *(
            re.sub(r" \(if they are not.*?\)", "", note) for note in source.notes
        ),  # advice has no place in a paper
        *models,
        *binning,
        f"{estimate}.",
    ]


def _sampling(study: Study, settings: Mapping[str, Any]) -> list[str]:
    samplers = [text for method, text in _SAMPLERS.items() if method in settings["methods"]]
    seed = "" if settings["random_seed"] is None else f" and seed {settings['random_seed']}"
    priors = list(dict.fromkeys(settings["priors"]))
    sentences = [
        "The Bayesian sensitivity value is the mean of exp(-D) over reversals under a prior, and we report it "
        "with the prior probability of a reversal.",
        f"The {'prior was' if len(priors) == 1 else 'priors were'} {_series(priors)}.",
    ]
    if samplers:
        sentences.append(f"We used {_series(samplers)}, with {settings['draws']:,} reversing draws{seed}.")
    if settings.get("bootstrap"):
        held = " and the given predictions held fixed" * ("given" in study._fit.kinds.values())
        sentences.append(
            f"The {settings['level']:.0%} intervals come from {settings['bootstrap']:,} Bayesian bootstrap "
            f"replicates, each with the models refitted{held}."
        )
    return sentences


def _series(items: Iterable[str]) -> str:
    *rest, last = items
    return f"{', '.join(rest)} and {last}" if rest else last
