"""Importance sampling for a mean shift under the Normal prior, at any rarity.

The prior is a function of independent normals. The proposal mixes it with its parts beyond some planes, which
touch the reversals where they come nearest. So no weight is unbounded, whatever the planes miss.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri_exp

from bayes_sens.core.options import option
from bayes_sens.core.problem import Problem
from bayes_sens.priors.choice import Chosen
from bayes_sens.priors.tilt import TiltLaw
from bayes_sens.sampling.contract import Draws, Estimate, Groups, SamplingError, in_chains, sensitivity
from bayes_sens.sampling.prior import prior_alone

WIDTHS = np.log(
    [0.3, 1.05, 2, 4, 10, 30, 100, 500, 5000]
)  # the prior's mass beyond a plane, over that beyond one that touches
STARTS, STEPS, STEP = 5, 6, 0.1
MAX_SEARCHED = 30  # dimensions, above which the search starts from the worst case and from 0 alone
ROUNDS, BENDS = 3, 8  # pilots, and the planes that each may add
PILOT = 1000
LEAST_PART = 0.25  # of the proposal, which stays spread over all its parts
WORK = 2e9  # draws times rows times coordinates, after which fewer effective draws will do
TRIES = (1, 30)  # the least and the most draws made for each one wanted
LEAST_ESS = 50


def applies(problem: Problem, prior: Chosen) -> bool:
    return len(prior.laws) == 1 and isinstance(prior.laws[0], TiltLaw)


@dataclass(frozen=True, eq=False)
class Proposal:
    directions: np.ndarray  # a unit row for each plane
    log_mass: np.ndarray  # of the prior beyond each; 0 for the prior itself
    parts: np.ndarray

    @classmethod
    def around(cls, points: np.ndarray) -> "Proposal":
        distance = np.linalg.norm(points, axis=1).clip(1e-9)
        log_mass = np.r_[0, (log_ndtr(-distance)[:, None] + WIDTHS).clip(max=0).ravel()]
        directions = np.repeat(points / distance[:, None], len(WIDTHS), axis=0)
        return cls(
            np.vstack([directions[0], directions]), log_mass, np.full(len(log_mass), 1 / len(log_mass))
        )

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        part = rng.choice(len(self.parts), size, p=self.parts)
        normals, direction = rng.standard_normal((size, self.directions.shape[1])), self.directions[part]
        along = -ndtri_exp(self.log_mass[part] - rng.standard_exponential(size))
        return normals + (along - (normals * direction).sum(axis=1))[:, None] * direction

    def log_parts(self, normals: np.ndarray) -> np.ndarray:
        """Return each part's density over the prior's, by draw."""
        beyond = normals @ self.directions.T >= -ndtri_exp(self.log_mass)
        return np.where(beyond, np.log(self.parts) - self.log_mass, -np.inf)

    def log_weight(self, normals: np.ndarray) -> np.ndarray:
        return -logsumexp(self.log_parts(normals), axis=1)

    def fitted(self, reversals: np.ndarray, log_weight: np.ndarray) -> "Proposal":
        """Give each part the share of the draws that makes the weights most even."""
        found = self
        for _ in range(12):
            log_parts = found.log_parts(reversals)
            use = logsumexp(log_parts + (log_weight - 2 * logsumexp(log_parts, axis=1))[:, None], axis=0)
            parts = np.exp(use - logsumexp(use)).clip(1e-9)
            found = replace(found, parts=parts / parts.sum())
        return replace(found, parts=(1 - LEAST_PART) * found.parts + LEAST_PART / len(self.parts))


def sample(problem: Problem, prior: Chosen, draws: int, seed: np.random.SeedSequence) -> Estimate:
    law, rng = prior.laws[0], np.random.default_rng(seed)
    assert isinstance(law, TiltLaw)
    proposal = _proposal(problem, law, min(PILOT, max(draws // 2, 200)), rng)
    affordable = np.clip(WORK / law.cloud.x.size / draws, *TRIES) * draws
    points, log_weight, count, ess = np.empty((0, len(problem.assumed))), np.empty(0), 0, 0.0
    while ess < draws and (count < affordable or (ess < LEAST_ESS and count < TRIES[1] * draws)):
        wanted = 1.05 * count * (draws / (ess + 1) - 1)
        normals = proposal.draw(
            int(np.clip(min(wanted, affordable - count), draws / (4 if count else 1), 10**5)), rng
        )
        tilts = law.at(normals)
        reverses, count = problem.reverses(tilts), count + len(tilts)
        points, log_weight = (
            np.vstack([points, tilts[reverses]]),
            np.r_[log_weight, proposal.log_weight(normals[reverses])],
        )
        ess = _ess(log_weight)
    if ess < min(LEAST_ESS, draws):
        raise SamplingError(
            f"The tilted sampler got {ess:,.0f} effective draws from {count:,} on {problem.name}, whose reversals "
            f"lie in a sliver of the prior. Use a wider prior, or {option('method', 'smc')}."
        )
    weight, values = np.exp(log_weight - logsumexp(log_weight)), sensitivity(problem, points)
    value, log_p = float(weight @ values), min(float(logsumexp(log_weight)) - math.log(count), 0.0)
    kept = rng.permutation(np.searchsorted(weight.cumsum(), (np.arange(draws) + rng.random()) / draws))
    groups = partial(
        _groups, problem, prior, points[kept.clip(max=len(points) - 1)], int(rng.integers(2**63))
    )
    errors = float(np.linalg.norm(weight * (values - value))), math.sqrt(max(1 / ess - 1 / count, 0))
    return Estimate("tilted", value, errors[0], ess, log_p, errors[1], ess / count, groups)


def _groups(problem: Problem, prior: Chosen, reversals: np.ndarray, seed: int) -> Groups:
    return Groups(prior_alone(problem, prior, len(reversals), [seed])[0].prior, Draws(in_chains(reversals)))


def _proposal(problem: Problem, law: TiltLaw, pilot: int, rng: np.random.Generator) -> Proposal:
    """Where the boundary bends towards the prior, a pilot's heaviest reversals show the planes that it lacks."""
    points = _nearest(problem, law)
    proposal, reversals, log_weight = Proposal.around(points), np.empty((0, len(law.root))), np.empty(0)
    for _ in range(ROUNDS if len(law.root) <= MAX_SEARCHED else 1):
        normals = proposal.draw(pilot, rng)
        if not len(found := normals[problem.reverses(law.at(normals))]):
            break
        own = proposal.log_weight(found)
        reversals, log_weight = np.vstack([reversals, found]), np.r_[log_weight, own]
        known = len(points)
        if len(law.root) <= MAX_SEARCHED:
            points = _apart(np.vstack([points, _feet(problem, law, found[np.argsort(-own)[:BENDS]])]))
        proposal = Proposal.around(points).fitted(reversals, log_weight)
        if len(points) == known or _ess(own) > len(own) / 2:
            break
    return proposal


def _ess(log_weight: np.ndarray) -> float:
    return math.exp(2 * logsumexp(log_weight) - logsumexp(2 * log_weight)) if len(log_weight) else 0.0


def _nearest(problem: Problem, law: TiltLaw) -> np.ndarray:
    """Return the feet of planes that touch the reversals, by Hasofer and Lind's steps from several starts."""
    assert problem.nearest is not None
    worst, axes = law.normals(law.cloud.means(problem.nearest)), law.cloud.axes[1].T
    if np.linalg.norm(worst) < 1e-6:  # a replicate may be reversed already
        return 1e-3 * axes[:1]
    radius, points = np.linalg.norm(worst), np.array([worst, 1e-3 * worst])
    if len(axes) <= MAX_SEARCHED:  # one covariate alone may make a reversal of another kind
        rays = np.vstack([law.root, -law.root])[np.tile(law.root.any(axis=1), 2)] * radius
        points = np.vstack([points, rays[np.argsort(problem.margin(law.at(1.3 * rays)))[:STARTS]]])
    found = [worst[None]]
    for _ in range(STEPS):
        move = _feet(problem, law, points) - points
        length = np.linalg.norm(move, axis=1)
        points = points + move * (radius / 2 / length.clip(radius / 2))[:, None]
        found.append(points[length < radius / 2])
        if not len(points := points[length > STEP]):
            break
    return _apart(np.vstack(found[::-1]))


def _apart(points: np.ndarray) -> np.ndarray:
    """Leave out each point that is near an earlier one."""
    kept = [points[0]]
    for point in points[1:]:
        if np.linalg.norm(np.array(kept) - point, axis=1).min() > 3 * STEP:
            kept.append(point)
    return np.array(kept)


def _feet(problem: Problem, law: TiltLaw, points: np.ndarray) -> np.ndarray:
    """Linearise the margin at each point, and return where the plane of its zeros is nearest to 0."""
    axes = law.cloud.axes[1].T
    tried = points[:, None] + STEP * np.vstack([0 * points[0], axes])
    margins = problem.margin(law.at(np.vstack(tried))).reshape(len(points), -1)
    slope = (margins[:, 1:] - margins[:, :1]) / STEP @ axes
    size = (slope**2).sum(axis=1) + (1e-6 * problem.excess) ** 2 + 1e-300
    feet = slope * (((slope * points).sum(axis=1) - margins[:, 0]) / size)[:, None]
    return np.where(feet.any(axis=1, keepdims=True), feet, points)
