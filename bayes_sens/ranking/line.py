"""The replicates of a shift in one mean. Its tilts are a line, so one grid takes the place of searches and draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayes_sens.core.problem import Problem
from bayes_sens.priors.choice import Chosen
from bayes_sens.priors.tilt import GRID, TiltLaw
from bayes_sens.spaces.tilted import LINE, Tilted, crossings

KNOTS = np.union1d(GRID, np.linspace(-15, 15, 301))  # the normals at which the prior's tilts are worked out
NORMALS = np.linspace(GRID[0], GRID[-1], 2**15)  # over which the prior is summed
AT_ONCE = 200  # replicates


def serves(problem: Problem) -> bool:
    return isinstance(problem, Tilted) and problem.free.tolist() == [True]


def values(replicates: Sequence[Any], priors: Sequence[Chosen]) -> np.ndarray:
    """Return the worst case, BSV and log P by replicate and prior, or NaN under a prior that is not the Normal."""
    cloud = replicates[0].rows.columns.few
    divergences, rows = cloud.divergence(LINE[:, None]), []
    for part in (replicates[start : start + AT_ONCE] for start in range(0, len(replicates), AT_ONCE)):
        terms = np.array([problem._terms for problem in part])
        moves = cloud.sums(LINE[:, None], terms.T).T
        rows += [
            problem.excess + move - move[len(LINE) // 2] for problem, move in zip(part, moves, strict=True)
        ]
    worst = [_worst(problem, margins, divergences) for problem, margins in zip(replicates, rows, strict=True)]
    found = np.full((len(replicates), len(priors), 3), np.nan)
    for own, (law,) in zip(found.swapaxes(0, 1), (prior.laws for prior in priors), strict=True):
        if isinstance(law, TiltLaw):
            own[:] = 0, 0, -np.inf
            tilts = np.interp(NORMALS, KNOTS, law.at(KNOTS[:, None])[:, 0])
            mass = np.exp(-(NORMALS**2) / 2)
            masses = mass / mass.sum() * np.exp(-np.outer([0, 1], np.interp(tilts, LINE, divergences)))
            for number in np.flatnonzero(worst):
                p, total = masses @ (np.interp(tilts, LINE, rows[number]) <= 0)
                own[number, 0] = worst[number]
                if p > 0:
                    own[number, 1:] = min(total / p, worst[number]), min(np.log(p), 0)
    return found


def _worst(problem: Problem, margins: np.ndarray, divergences: np.ndarray) -> float:
    """Take the first reversal on each side, and of those the nearer that is not refused."""
    if problem.excess <= problem.decision.tolerance:
        return 1.0
    tilts = [np.interp(0, margins[pair], LINE[pair]) for pair in crossings(margins)]
    borne_out = [tilt for tilt in tilts if not problem.refuses(np.array([tilt]))]
    return float(np.exp(-np.interp(borne_out, LINE, divergences)).max(initial=0))
