"""A result's flat coordinates, under the names and in the units that users know."""

import numpy as np
import pandas as pd

from bayes_sens.core.problem import Problem
from bayes_sens.core.strata import THIN_ARM
from bayes_sens.core.wording import as_eps, natural
from bayes_sens.optimize import WorstCase


def kinds(problem: Problem) -> np.ndarray:
    return np.concatenate([[block.kind] * len(block.assumed) for block in problem.blocks])


def natural_units(problem: Problem, points: np.ndarray) -> np.ndarray:
    """Turn r into eps, or eps back into r, and leave the other coordinates."""
    parts = [
        as_eps(a.reshape(*a.shape[:-1], *block.shape)).reshape(a.shape) if block.kind == "ratios" else a
        for block, a in problem.split(points)
    ]
    return np.concatenate(parts, axis=-1)


def coordinates_of(worst: WorstCase) -> pd.DataFrame:
    """Return a row per flat coordinate. `cost` orders them by how far they move."""
    problem, labels, thin, cost = worst._problem, [], [], []
    for block, a in problem.split(worst.point):
        for name in natural(block, block.assumed):
            prefix = f"{name}, " if block.per_arm or problem.parts else ""
            labels += [f"{prefix}{stratum}".removesuffix(", all") for stratum in block.strata.index]
            thin += list(block.strata.smaller_arm < THIN_ARM)
        cost += list(block.costs(a))
    columns = {
        "assumed": natural_units(problem, problem.assumed),
        "worst": natural_units(problem, worst.point),
        "thin": thin,
        "cost": np.nan_to_num(cost),
    }
    return pd.DataFrame(columns, pd.Index(labels, name="stratum"))
