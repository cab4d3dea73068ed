"""A result's flat coordinates, under the names and in the units that users know."""

import numpy as np
import pandas as pd

from bayes_sens.core.blocks import Block
from bayes_sens.core.problem import Problem
from bayes_sens.core.strata import THIN_ARM
from bayes_sens.optimize import WorstCase


def blocks_of(problem: Problem) -> list[Block]:
    """Return each coordinate's block."""
    return [block for block in problem.blocks for _ in block.assumed]


def natural_units(problem: Problem, points: np.ndarray) -> np.ndarray:
    """Turn coordinates into natural units."""
    return np.concatenate([block.in_units(a) for block, a in problem.split(points)], axis=-1)


def coordinates_of(worst: WorstCase) -> pd.DataFrame:
    """Return a row per flat coordinate. `cost` orders them by how far they move."""
    problem, labels, thin, cost = worst.problem, [], [], []
    for block, a in problem.split(worst.point):
        for name in block.variables:
            prefix = f"{name}, " if len(block.variables) > 1 or problem.parts else ""
            labels += [f"{prefix}{stratum}".removesuffix(", all") for stratum in block.axis.index]
            thin += list(block.axis.smaller_arm < THIN_ARM)
        cost += list(block.costs(a))
    columns = {
        "assumed": natural_units(problem, problem.assumed),
        "worst": natural_units(problem, worst.point),
        "thin": thin,
        "cost": np.nan_to_num(cost),
    }
    return pd.DataFrame(columns, pd.Index(labels, name="stratum"))
