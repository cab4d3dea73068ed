"""Points of a problem in natural units: as a table, and in words."""

import numpy as np
import pandas as pd

from bayes_sens.core.display import format_number
from bayes_sens.core.problem import Block, Decision, Problem
from bayes_sens.core.strata import THIN_ARM

THIN_INFLUENCE = 0.1  # the part of tau's move that thin strata may carry before a result is flagged


def as_eps(r: np.ndarray) -> np.ndarray:
    """Turn r, with arms on the second-last axis, into eps0 = r0 and eps1 = 1 / r1."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.stack([r[..., 0, :], 1 / r[..., 1, :]], axis=-2)


def natural(block: Block, a: np.ndarray) -> dict[str, np.ndarray]:
    """Name a block's coordinates as users know them, each with strata on the last axis."""
    if not block.per_arm:
        return {block.name: a}
    arms = a.reshape(*a.shape[:-1], *block.shape)
    stem, arms = ("eps", as_eps(arms)) if block.kind == "ratios" else ("shift", arms)
    return {f"{stem}{arm}": arms[..., arm, :] for arm in (0, 1)}


def point_table(problem: Problem, point: np.ndarray) -> pd.DataFrame:
    """Return a row per stratum; for a joint space, per part and stratum."""
    tables = {}
    for block, a in problem.split(point):
        values = natural(block, a) if block.per_arm else {"assumed": block.assumed, "worst": a}
        held = ~block.free.reshape(-1, len(block.strata)).all(axis=0)
        tables[block.name] = (
            pd.DataFrame(values, block.strata.index).join(block.strata.table()).assign(held=held)
        )
    return pd.concat(tables, names=["part"]) if problem.parts else tables[problem.blocks[0].name]


def tipping_point(problem: Problem, point: np.ndarray) -> str:
    """Describe a point by the stratum that moves most in each block."""
    moved = [
        (block, a)
        for block, a in problem.split(point)
        if (a != block.assumed).any() and len(a) > (block.kind == "shares")
    ]
    return "; ".join(_largest_move(block, a) for block, a in moved)


def leading_stratum(block: Block, a: np.ndarray) -> int:
    return int(_per_stratum(block, block.costs(a)).argmax())


def _largest_move(block: Block, a: np.ndarray) -> str:
    lead = leading_stratum(block, a)
    label = block.strata.label(lead)
    others = " (with moves elsewhere)" if len(block.strata) > 1 + (block.kind == "shares") else ""
    if block.per_arm:
        free = block.free.reshape(block.shape)[:, lead]
        unit = "" if block.kind == "ratios" else " SD"
        named = zip(natural(block, a).items(), free, strict=True)
        values = " and ".join(
            f"{name} = {format_number(v[lead])}{unit}" for (name, v), moves in named if moves
        )
        return values if label == "all" else f"{values} in {label}{others}"
    place = "" if label == "all" else f" {'of' if block.kind == 'shares' else 'in'} {label}"
    return f"{block.noun}{place} goes from {format_number(block.assumed[lead])} to {format_number(a[lead])}{others}"


def _per_stratum(block: Block, values: np.ndarray) -> np.ndarray:
    return values.reshape(-1, len(block.strata)).sum(axis=0)


def rests_on_thin(problem: Problem, point: np.ndarray) -> list[str]:
    """Name the thin strata behind a reversal, if they carry much of it or would reverse the decision alone."""
    found = []
    for (block, a), (_, slope) in zip(problem.split(point), problem.split(problem.slope), strict=True):
        thin = block.strata.smaller_arm < THIN_ARM
        if not thin.any():
            continue
        if block.kind == "shares":
            slope = slope - slope @ block.assumed
        pull = _per_stratum(block, np.abs(slope * (a - block.assumed)))
        if pull[thin].sum() <= THIN_INFLUENCE * pull.sum():
            thin &= slope + problem.excess <= 0 if block.kind == "shares" else False
        found += [block.strata.label(stratum) for stratum in np.argsort(-pull) if thin[stratum]]
    return found


def held_coordinates(problem: Problem) -> list[str]:
    return [
        f"{name} in {block.strata.label(stratum)}"
        for block in problem.blocks
        for name, free in zip(
            natural(block, block.assumed), block.free.reshape(-1, len(block.strata)), strict=True
        )
        for stratum in np.flatnonzero(~free).tolist()
    ]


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
