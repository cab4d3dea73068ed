"""One population of particles, taken from the prior to its reversals.

The prior's own data are tempered in, at a pace that keeps half the effective size. The constraints come in as a
wall that closes in on the best fifth of the particles at each stage (Au and Beck's subset simulation): unlike
a tempered potential, that cannot jump past a heavy tail, and it needs no scale.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from bayes_sens.core.options import option
from bayes_sens.priors.custom.density import Density, Scores
from bayes_sens.sampling.contract import SamplingError

SURVIVING = 0.2  # the share of the particles that each wall keeps
MAX_STAGES = 1500  # which reaches a probability of 1e-1000
STALLED = 1e-5  # the particles' spread, over their distance from the goal, at the edge of the prior's support
MEMORY = 0.2  # a stage moves the particles until no coordinate's correlation with its start is above this
MAX_MOVES = 50
REFITS = (0, 2, 5, 10, 20, 35)  # the moves before which the proposal is fitted afresh, as the copies part
FREEDOM = 3  # of the Student t that proposes moves; lighter tails are accepted more, and bias log P down

Wall = Literal["outside", "margin"]
Proposal = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # also the log Hastings correction


class NoMassError(SamplingError):
    """The particles have reached the edge of the prior's support, short of the goal."""


class Particles:
    def __init__(self, density: Density, size: int, rng: np.random.Generator) -> None:
        self.density, self.draws, self.rng = density, size, rng
        self._halves = slice(size // 2), slice(size // 2, None)
        self.positions = density.draw(size, rng)
        self.terms = density(self.positions)
        self.power, self.stride, self.closing = 0.0, 1.0, "data"  # the last is the term being brought in
        self.walls: dict[Wall, float] = {"outside": np.inf, "margin": np.inf}
        self.passed: list[tuple[np.ndarray, float]] = []  # the margins left behind, and the log mass of each

    def absorb_data(self) -> None:
        """Temper the prior's own observations and Potentials in."""
        for _ in range(MAX_STAGES):
            if self.power == 1 or not self.terms.data.any():
                self.power = 1
                return
            if (self.terms.data > -np.inf).sum() < 10:
                break
            step = _next_step(self.terms.data, 1 - self.power)
            self.power = 1 if step == 1 - self.power else self.power + step
            self._advance(softmax(step * self.terms.data))
        raise SamplingError(
            f"The data or Potential of the prior {self.density.program.chosen.name} rule out nearly all of "
            f"{self.draws:,} draws of its variables. Write hard bounds into the distributions instead."
        )

    def confine(self, wall: Wall, goal: float) -> float:
        """Move the particles to where that term is at most `goal`. Return the log probability of that."""
        log_p, self.passed, self.closing = 0.0, [], wall
        for _ in range(MAX_STAGES):
            score = getattr(self.terms, wall)
            self.walls[wall] = level = _next_level(score, goal)
            kept = score <= level
            self.passed.append((score[~kept], log_p - math.log(self.draws)))
            log_p += math.log(kept.mean())
            if not kept.all():
                self._advance(kept)
            if level == goal:
                return log_p
        raise SamplingError(
            f"SMC used its {MAX_STAGES:,} stages on {self.density.program.problem.name}: the probability sought is "
            f"below 1e{log_p / math.log(10):.0f}. Use a built-in prior with "
            f"{option('method', 'tilted')}, or worst_case."
        )

    def _advance(self, weights: np.ndarray) -> None:
        """Resample systematically, and move the copies apart."""
        total = np.cumsum(weights)
        rows = np.searchsorted(
            total / total[-1], (np.arange(self.draws) + self.rng.random()) / self.draws, "right"
        )
        self.positions, self.terms = self.positions[rows], Scores(*np.array(self.terms)[:, rows])
        self.mutate()

    def mutate(self) -> None:
        """Each half's proposal is fitted to the other half: one fitted to a particle itself would bias it."""
        # Clipping keeps a few far particles from setting the correlations.
        low, high = np.sort(self._watched(), axis=0)[[self.draws // 50, -1 - self.draws // 50]]
        start = _standardised(self._watched().clip(low, high))
        unmoved = 1.0
        for turn in range(MAX_MOVES):
            if turn in REFITS:
                leaps = [partial(self._leap, *_shape_of(self.positions[half])) for half in self._halves]
            accepted = self._move(leaps)
            self.stride, unmoved = min(self.stride * math.exp(accepted - 0.25), 1), unmoved * (1 - accepted)
            if turn < 2 or turn % 3 == 1:
                self._move([partial(self._cross, half) for half in self._halves])
            if unmoved > MEMORY:  # too soon to look, since those particles alone keep the correlations up
                continue
            now = _standardised(self._watched().clip(low, high))
            if np.einsum("ij,ij->j", start, now).max() < MEMORY * self.draws:
                break

    def _move(self, fitted: Sequence[Proposal]) -> float:
        """Make one Metropolis step, with the proposals fitted to the two halves. Return the share accepted."""
        moved = [
            propose(self.positions[own]) for propose, own in zip(fitted[::-1], self._halves, strict=True)
        ]
        proposal, correction = (np.concatenate(part) for part in zip(*moved, strict=True))
        terms = self.density(proposal)
        with np.errstate(invalid="ignore"):
            gain = terms.prior - self.terms.prior + self.power * (terms.data - self.terms.data) + correction
        accepted = (gain > -self.rng.standard_exponential(self.draws)) & (
            (terms.outside <= self.walls["outside"]) & (terms.margin <= self.walls["margin"])
        )
        self.positions[accepted] = proposal[accepted]
        self.terms = Scores(*np.where(accepted, terms, self.terms))
        return accepted.mean()

    def _leap(
        self, centre: np.ndarray, root: np.ndarray, inverse: np.ndarray, own: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take a Crank-Nicolson step that preserves a fitted Student t. At stride 1, that is a fresh draw."""
        (rows, width), scores = own.shape, (own - centre) @ inverse
        before = FREEDOM + np.vecdot(scores, scores)
        spread = self.stride * np.sqrt(before / self.rng.chisquare(FREEDOM + width, rows))
        scores *= math.sqrt(1 - self.stride**2)
        scores += spread[:, None].astype(np.float32) * _normals(rows, width, self.rng)
        after = FREEDOM + np.vecdot(scores, scores)
        return centre + scores @ root, (FREEDOM + width) / 2 * np.log(after / before)

    def _cross(self, other: slice, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Walk at right angles to the wall. The next stage rests on that tail, which a fitted t reaches too seldom."""
        fitted, score = self.positions[other], getattr(self.terms, self.closing)[other]
        direction = _standardised(score) @ fitted / len(fitted)
        return own + 2 * self.rng.standard_normal((len(own), 1)) * direction, np.zeros(len(own))

    def _watched(self) -> np.ndarray:
        return np.column_stack([self.positions, getattr(self.terms, self.closing)])


def _shape_of(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean, a root of the covariance, and its inverse.

    Some rows give the axes and the others the spread along them. One sample for both would exaggerate
    how the spreads differ, which in many dimensions costs most of the acceptances.
    """
    centred, cut = positions - (centre := positions.mean(axis=0)), 2 * len(positions) // 3
    first, second = (part.T @ part / len(part) for part in (centred[:cut], centred[cut:]))
    scale = np.sqrt((2 * first + second).diagonal() / 3 + 1e-24)
    first, second = (part / np.outer(scale, scale) for part in (first, second))
    axes = np.linalg.eigh(first)[1]
    spread = np.sqrt((axes * (second @ axes)).sum(axis=0).clip(0) + 1e-10)
    return centre, (axes * spread).T * scale, axes / spread / scale[:, None]


def _next_step(data: np.ndarray, most: float) -> float:
    """Return the power of the data, up to `most`, whose weights halve the effective size of the possible particles."""
    possible = data[data > -np.inf]

    def surplus(log_step: float) -> float:
        return 1 / (softmax(math.exp(log_step) * possible) ** 2).sum() - len(possible) / 2

    return (
        most if surplus(math.log(most)) >= 0 else math.exp(brentq(surplus, -740, math.log(most), xtol=1e-3))
    )


def _next_level(score: np.ndarray, goal: float) -> float:
    ordered = np.sort(score)
    if (level := ordered[int(SURVIVING * len(score))]) <= goal:
        return goal
    if np.ptp(score) <= STALLED * (ordered[0] - goal):
        raise NoMassError(ordered[0])
    return np.nextafter(level, -np.inf) if level > ordered[0] else level


def _standardised(positions: np.ndarray) -> np.ndarray:
    centred = positions - positions.mean(axis=0)
    centred *= 1 / (np.sqrt(np.einsum("i...,i...->...", centred, centred) / len(centred)) + 1e-300)
    return centred


def _normals(rows: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Draw by Box and Muller's method in single precision, which is thrice as fast as NumPy's sampler."""
    level, turn = rng.random((2, -(-rows // 2), width), np.float32)
    radius, angle = np.sqrt(-2 * np.log(1 - level)), 2 * math.pi * turn
    return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])[:rows]
