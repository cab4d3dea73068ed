"""Points of a problem in natural units: as a table, and in words."""

import numpy as np
import pandas as pd

from bayes_sens.core.display import format_number
from bayes_sens.core.problem import Decision, Problem
from bayes_sens.core.strata import THIN_ARM

THIN_INFLUENCE = 0.1  # the part of tau's move that thin strata may carry before a result is flagged


def point_table(problem: Problem, point: np.ndarray) -> pd.DataFrame:
    """Return a row per stratum; for a joint space, per part and stratum."""
    tables = {
        block.name: pd.DataFrame(block.columns(a), block.axis.index)
        .join(block.axis.table(problem.decision.contrast))
        .assign(held=~block.by_variable(block.free).all(axis=0))
        for block, a in problem.split(point)
    }
    return pd.concat(tables, names=["part"]) if problem.parts else tables[problem.blocks[0].name]


def tipping_point(problem: Problem, point: np.ndarray) -> str:
    """Describe a point by the stratum that moves most in each block."""
    phrases = []
    for block, a in problem.split(point):
        if (others := len(block.axis) - 1 - block.sums_to_one) >= 0 and (a != block.assumed).any():
            phrases.append(block.move(a, block.leading(a)) + (" (with moves elsewhere)" if others else ""))
    return "; ".join(phrases)


def rests_on_thin(problem: Problem, point: np.ndarray) -> list[str]:
    """Name the thin strata behind a reversal, if they carry much of it or would reverse the decision alone."""
    found = []
    for (block, a), (_, slope) in zip(problem.split(point), problem.split(problem.slope), strict=True):
        thin = block.axis.smaller_arm < THIN_ARM
        if not thin.any():
            continue
        slope = block.tangent(slope)
        pull = block.by_variable(np.abs(slope * (a - block.assumed))).sum(axis=0)
        if pull[thin].sum() <= THIN_INFLUENCE * pull.sum():
            thin &= slope + problem.excess <= 0 if block.sums_to_one else False
        found += [block.axis.label(stratum) for stratum in np.argsort(-pull) if thin[stratum]]
    return found


def held_coordinates(problem: Problem) -> list[str]:
    return [
        f"{name} in {block.axis.label(stratum)}"
        for block in problem.blocks
        for name, free in zip(block.variables, block.by_variable(block.free), strict=True)
        for stratum in np.flatnonzero(~free).tolist()
    ]


def violations(problem: Problem) -> list[str]:
    """Say, in each space's own words, what is violated and how that is measured."""
    described = []
    for block in problem.blocks:
        pool = getattr(block.space, "pool", 0)
        pooling = f", pooling strata with under {pool} people in an arm" if pool else ""
        described.append(block.space.describe(block) + pooling)
    return [*described, "in a joint space, the sum of the parts' divergences"] if problem.parts else described


def remarks(problem: Problem) -> list[str]:
    """Return what each space wants said beside any of its results."""
    return [block.subject["note"] for block in problem.blocks if "note" in block.subject]


def reversal_phrase(decision: Decision) -> str:
    side = "below" if decision.sign > 0 else "above"
    return f"the estimate ({format_number(decision.estimate)}) to {decision.delta:g} or {side}"


NOISE_WARNING = (
    "The estimate's 95% interval covers delta: sampling error alone could reverse the decision, "
    "and differences between sensitivities may be noise."
)


def contributions(problem: Problem, points: np.ndarray) -> pd.DataFrame:
    """Average, over points, each block's divergence and the change in tau that it makes alone."""
    estimate, rows = problem.decision.estimate, {}
    for part, (block, a) in zip(problem.parts or [problem], problem.split(points), strict=True):
        rows[part.name] = (block.divergence(a).mean(), part.tau(a).mean() - estimate)
    if problem.parts:
        rows["interaction"] = (
            0.0,
            problem.tau(points).mean() - estimate - sum(row[1] for row in rows.values()),
        )
    return pd.DataFrame(rows.values(), pd.Index(list(rows), name="part"), ["divergence", "tau_change"])
