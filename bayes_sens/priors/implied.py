"""What a prior implies in natural units."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_sens.core.checks import fraction
from bayes_sens.core.display import format_number
from bayes_sens.core.problem import Problem
from bayes_sens.priors.laws import Law


@dataclass(frozen=True, eq=False)
class Ranges:
    problem: Problem
    quantiles: np.ndarray  # low, median and high, by coordinate
    level: float

    def table(self) -> pd.DataFrame:
        tables = {}
        for block, values in self.problem.split(np.vstack([self.problem.assumed, self.quantiles])):
            for name, rows in block.natural(values).items():
                columns = np.vstack([rows[:1], np.sort(rows[1:], axis=0)]).T  # eps1 runs against r1
                tables[name] = pd.DataFrame(columns, block.axis.index, ["assumed", "low", "median", "high"])
        return pd.concat(tables, names=["variable"])

    def sentence(self, point: np.ndarray) -> str:
        """Give the range in the stratum of each block that moves most at `point`."""
        table, phrases = self.table(), []
        for block, a in self.problem.split(point):
            item = block.leading(a)
            for row, name in enumerate(block.variables):
                assumed, low, high = table.loc[(name, block.axis.label(item)), ["assumed", "low", "high"]]
                if low < high:
                    phrases.append(
                        block.range(
                            row, item, assumed, f"between {format_number(low)} and {format_number(high)}"
                        )
                    )
        each = " each" if len(phrases) > 1 else ""
        return f"With probability {self.level:g}{each}, it puts {', and '.join(phrases)}." if phrases else ""


def ranges_of(
    problem: Problem, laws: Sequence[Law | None], points: np.ndarray | None, level: float
) -> Ranges:
    """Take central ranges from draws of the prior if given, and else exactly from its laws."""
    levels = 0.5 + fraction("level", level) * np.array([-0.5, 0, 0.5])
    if points is not None:
        quantiles = np.hstack([np.quantile(b.reported(a), levels, axis=0) for b, a in problem.split(points)])
    elif all(laws):
        quantiles = np.array([np.concatenate([law.quantile(q) for law in laws if law]) for q in levels])
    else:
        raise ValueError("This result holds no draws of its prior. Use prior_ranges(study, space, prior).")
    return Ranges(problem, np.where(problem.free, quantiles, problem.assumed), level)
