"""The effect under a prior and sampling error together: a mixture, over violations, of its sampling law at each."""

import math
import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import exprel

from bayes_sens.core.problem import Problem
from bayes_sens.core.spread import Noise, RootNoise, Spread, Student
from bayes_sens.priors.choice import GAIN, Chosen
from bayes_sens.priors.support import Batch
from bayes_sens.sampling import tilted
from bayes_sens.sampling.contract import MAX_VALUES, Groups, SamplingError, as_draws
from bayes_sens.sampling.prior import prior_alone

DRAWS = 20_000
ENOUGH = 100  # effective draws behind p_wrong, below which it is sought further out in the prior's tail
FEW = 10  # likewise, for a law that finds its own way there
STEPS, STEP_DRAWS, STEP_SHARE = 12, 1500, 0.02


@dataclass(frozen=True, eq=False)
class Mixture:
    problem: Problem
    prior: Chosen
    noise: Noise
    groups: Groups  # its `prior` holds the violations
    outside: float
    seed: int

    @classmethod
    def of(cls, problem: Problem, prior: Chosen, noise: Noise, seed: int, draws: int = DRAWS) -> "Mixture":
        """A part under a built-in prior gets the same draws alone as in a Joint."""
        if not problem.blocks:
            return cls(problem, prior, noise, Groups(as_draws(Batch(np.empty((1, 0)))), None), 0.0, seed)
        draws = min(draws, MAX_VALUES // len(problem.assumed))
        laws = list(prior.laws)
        for index, law in enumerate(laws):
            laws[index], problem = law.for_mixture(problem, draws, seed) if law else (law, problem)
        prior = replace(prior, laws=tuple(laws))
        seeds = [[seed, zlib.crc32(part.name.encode())] for part in problem.parts or [problem]]
        return cls(problem, prior, noise, *prior_alone(problem, prior, draws, seeds), seed)

    @cached_property
    def batch(self) -> Batch:
        assert self.groups.prior is not None
        extras = {name: np.concatenate(values) for name, values in self.groups.prior.extras.items()}
        return Batch(np.concatenate(self.groups.prior.points), extras)

    @cached_property
    def spread(self) -> Spread:
        # A part of a Joint keeps the other parts' variables, and only a shift of both arms' outcomes has a gain.
        scaled = any(block.space.corrects_outcomes and block.per_arm for block in self.problem.blocks)
        gains = (values.T for name, values in self.batch.extras.items() if scaled and name.endswith(GAIN))
        spread = self.problem.spread(self.batch.points, self.noise, gain := next(gains, None))
        if gain is None or not isinstance(spread, Student) or self.problem.decision.contrast.name != "ratio":
            return spread
        return replace(spread, scale=np.maximum(spread.scale, self._stretched(gain)))

    def _stretched(self, gain: np.ndarray) -> np.ndarray:
        """Return the study's error in the log ratio, stretched as far as a correction stretches the log ratio itself.

        The delta method alone would make a decision look surer as a corrected risk nears 0.
        """
        contrast, own = self.problem.decision.contrast, self.problem.decision.means[:, None]
        means = np.array(self.problem.means(self.batch.points)).clip(1e-100)
        before, after = (
            pair[0] * exprel(contrast.linked(*pair)) for pair in (own, means)
        )  # logarithmic means
        slopes = contrast.gradient(own, own) / contrast.gradient(means, own)
        return self.problem.spread(self.batch.points, self.noise, gain * slopes * before / after).scale

    def quantile(self, level: float) -> float:
        weight = np.full(len(self.batch), 1 / len(self.batch))
        return float(self.problem.decision.contrast.unlink(self.spread.quantile(level, weight)))

    @cached_property
    def wrong(self) -> tuple[float, float]:
        """p_wrong, and its Monte Carlo error."""
        law = self.prior.laws[0] if len(self.prior.laws) == 1 else None
        if isinstance(self.noise, RootNoise) and law and (nodes := law.nodes()):
            return float(nodes[1] @ self.tails(self.problem.spread(nodes[0], self.noise))), 0.0
        points, tails = self.batch.points, self.tails(self.spread)
        count = min((each.distinct(len(tails)) for each in self.prior.laws if each), default=len(tails))
        rough = tails.sum() ** 2 * count / len(tails) <= FEW * (tails @ tails)
        if rough and law and isinstance(self.noise, RootNoise) and (far := law.far_out(self.seed)):
            terms = far[1] * self.tails(self.problem.spread(far[0], self.noise))
            return float(terms.mean()), math.sqrt(np.mean(np.diff(terms) ** 2) / 2 / len(terms))
        mass, total, variance = 1.0, 0.0, 0.0
        for step in range(STEPS if law and isinstance(self.noise, RootNoise) else 0):
            if tails.sum() ** 2 > ENOUGH * (tails @ tails) or mass < 1e-3 * total:
                break
            margins = self.problem.margin(points)
            cut = np.quantile(margins, STEP_SHARE)
            if not (further := self._beyond(cut if step < STEPS - 1 else min(cut, 0), step)):
                break
            nearer = mass * tails * (margins > cut)
            total, variance = total + nearer.mean(), variance + nearer.var() / len(nearer)
            mass, points = further
            tails = self.tails(self.problem.spread(points, self.noise))
        count = count if tails.size == len(self.batch) else tails.size
        alike = tails[: len(tails) // count * count].reshape(-1, count).mean(axis=0)
        return float(total + mass * tails.mean()), math.sqrt(variance + mass**2 * alike.var() / count)

    def tails(self, spread: Spread) -> np.ndarray:
        """Return the chance that the decision is wrong at each violation."""
        decision = self.problem.decision
        return spread.tail(decision.contrast.link(decision.delta), decision.sign)

    def _beyond(self, margin: float, step: int) -> tuple[float, np.ndarray] | None:
        """Return the prior's mass with this margin or less, and draws from it, if the tilted sampler can."""
        decision = self.problem.decision
        means = decision.means - margin * decision.weights / (decision.weights @ decision.weights)
        shifted = replace(self.problem, decision=replace(decision, means=means))
        if (
            not tilted.applies(shifted, self.prior)
            or not shifted.reachable
            or shifted.on_edge
            or not shifted.free.any()
        ):
            return None
        try:
            found = tilted.sample(shifted, self.prior, STEP_DRAWS, np.random.SeedSequence([self.seed, step]))
            reversals = found.groups().posterior
        except SamplingError:
            return None
        assert reversals is not None
        return math.exp(found.log_p), np.concatenate(reversals.points)
