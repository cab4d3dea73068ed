"""The Bayesian sensitivity value, as users see it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core import wording
from bayes_sens.core.display import Displayed, Summary, format_chance, format_number, format_probability
from bayes_sens.core.spread import Noise
from bayes_sens.optimize import WorstCase
from bayes_sens.priors.choice import Chosen
from bayes_sens.priors.implied import Ranges, ranges_of
from bayes_sens.sampling.contract import MAX_IDATA, Estimate, Groups, check_size
from bayes_sens.sampling.idata import to_idata
from bayes_sens.sampling.mixture import Mixture


@dataclass(frozen=True, eq=False, repr=False)
class BSV(Displayed):
    """The expected exp(-D) of a reversal under the prior, and how likely the prior finds one.

    Attributes
    ----------
    value
        0 if no reversal is reachable. NaN if one is but the prior gives it no mass; `notes` says so.
    mcse, ess
        The Monte Carlo error of `value`, and the independent draws that it is worth. Not sampling error.
    log_p_reversal, log_p_mcse
        The log of P(reversal), which survives where `p_reversal` underflows, and its Monte Carlo error.
    acceptance_rate
        Reversing draws, or effective ones for "tilted", per draw made. For "smc", at its last stage.
    outside
        The share of the prior that lay outside the space and was conditioned away.
    diagnostics
        For "mcmc": the worst `r_hat`, the `least_ess` and the `divergences`. For "smc": its `stages`, its
        `particles`, and the `log_p_spread` of its populations.
    worst
        The worst case of the same space, with the tipping point.
    """

    value: float
    mcse: float
    ess: float
    log_p_reversal: float
    log_p_mcse: float
    acceptance_rate: float
    outside: float
    method: str
    prior: str
    draws: int
    random_seed: int | None
    diagnostics: Mapping[str, float]
    notes: tuple[str, ...]
    worst: WorstCase
    _groups: Callable[[], Groups]
    _laws: tuple[Any, ...]
    _wrong: Callable[[], float] | float

    @classmethod
    def of(
        cls,
        estimate: Estimate,
        worst: WorstCase,
        prior: Chosen,
        draws: int,
        seed: int | None,
        noise: Noise | Callable[[], Noise] | None,
    ) -> "BSV":
        """p_wrong waits until it is wanted, except under a prior that only PyMC can draw, which may not pickle."""
        wrong = partial(_p_wrong, worst, prior, noise, 1 if seed is None else seed)
        return cls(
            float(np.minimum(estimate.value, worst.value)),  # true of every draw, but for rounding
            estimate.mcse,
            estimate.ess,
            estimate.log_p,
            estimate.log_p_mcse,
            estimate.acceptance_rate,
            prior.outside(estimate.outside),
            estimate.method,
            prior.name,
            draws,
            seed,
            estimate.diagnostics,
            estimate.notes + prior.notes,
            worst,
            estimate.groups,
            prior.laws,
            wrong if all(prior.laws) else wrong(),
        )

    @cached_property
    def p_wrong(self) -> float:
        """The chance of a reversal once sampling error counts too, as `adjust` gives it. NaN if that is unknown."""
        return self._wrong() if callable(self._wrong) else self._wrong

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_wrong": self.p_wrong}  # and not the study

    @property
    def p_reversal(self) -> float:
        return math.exp(self.log_p_reversal)

    @property
    def reachable(self) -> bool:
        return self.worst.reachable

    @property
    def space(self) -> str:
        return self.worst.space

    @property
    def delta(self) -> float:
        return self.worst.delta

    @property
    def conventions(self) -> Mapping[str, Any]:
        return self.worst.conventions

    @cached_property
    def idata(self) -> Any:
        """The draws, for ArviZ: group `prior`, and `posterior` with the reversals only, if there are any."""
        settings = {
            "space": self.space,
            "prior": self.prior,
            "estimate": self.worst.problem.decision.estimate,
            "delta": self.delta,
            "method": self.method,
            "bsv": self.value,
            "log_p_reversal": self.log_p_reversal,
        } | ({} if self.random_seed is None else {"random_seed": self.random_seed})
        return to_idata(self.worst.problem, self._drawn, settings)

    @property
    def contributions(self) -> pd.DataFrame:
        """Each part's mean divergence over reversals, and the mean change in tau that it makes alone."""
        posterior = self._drawn.posterior
        points = self.worst.point[None] * np.nan if posterior is None else np.concatenate(posterior.points)
        return wording.contributions(self.worst.problem, points)

    def prior_ranges(self, level: float = 0.9) -> pd.DataFrame:
        """Return the prior's median and central range for each coordinate, in natural units."""
        return self._ranges(level).table()

    @cached_property
    def _drawn(self) -> Groups:
        check_size(self.worst.problem, self.draws, MAX_IDATA)
        return self._groups()

    def _ranges(self, level: float) -> Ranges:
        prior = None if all(self._laws) else self._drawn.prior
        points = None if prior is None else np.concatenate(prior.points)
        return ranges_of(self.worst.problem, self._laws, points, level)

    def _implied(self) -> str:
        return self._ranges(0.9).sentence(self.worst.point)

    def _summary(self) -> Summary:
        worst, p = self.worst, format_probability(self.log_p_reversal)
        wrong = "" if math.isnan(self.p_wrong) else f", p_wrong {format_chance(self.p_wrong)}"
        title = (
            f"BSV {format_number(self.value, self.mcse)}, P(reversal) {p}{wrong}, "
            f"worst case {format_number(worst.value)} for {self.space}"
        )
        sentences = [worst._finding()]
        if self.reachable:
            implied = f" {self._implied()}" if all(self._laws) or self._drawn.prior else ""
            sentences.append(f"Under the prior {self.prior}, the probability of a reversal is {p}.{implied}")
        if self.outside > 0:
            sentences.append(
                f"{100 * self.outside:.3g}% of the prior lay outside the space and was left out."
            )
        if self.ess > 0:
            seed = "" if self.random_seed is None else f", seed {self.random_seed}"
            sentences.append(f"Monte Carlo error {self.mcse:.1g} ({self.method}, ESS {self.ess:,.0f}{seed}).")
        return Summary(title, [*sentences, *self.notes, *worst._cautions()])


def _p_wrong(worst: WorstCase, prior: Chosen, noise: Noise | Callable[[], Noise] | None, seed: int) -> float:
    if noise is None:
        return math.nan
    return Mixture.of(worst.problem, prior, noise() if callable(noise) else noise, seed).wrong[0]
