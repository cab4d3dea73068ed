"""Forward draws of a prior, in batches of bounded memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayes_sens.priors.custom.batched import Batched
from bayes_sens.priors.custom.program import Program
from bayes_sens.priors.support import Batch, checked, require_shapes, rows_at_once


class Forward:
    """Draws that ignore any data or Potential in the prior: see `Program.reweighted`."""

    def __init__(self, program: Program, rng: np.random.Generator, also: Sequence[Any] | None = None) -> None:
        """Each batch has the points and the variables in `also`, which are the extras by default."""
        self._program, self._rng = program, rng
        self.problem, self.chosen, self.labels = program.problem, program.chosen, program.labels
        self.taken: Mapping[int, str] = {size: row.name for size, row in program.rows.items()}
        self._also = program.extras if also is None else also
        self._function = Batched([*program.values, *self._also])
        self.draw(2)
        self.rows = rows_at_once(program.problem, self._function.width)

    def draw(self, rows: int) -> Batch:
        problem, name = self.problem, self.chosen.name
        try:
            results = self._function(rows, rng=self._rng)
        except NotImplementedError as error:
            raise ValueError(
                f"The prior {name} cannot be drawn from ({error}). Give each variable a proper distribution."
            ) from error
        except (ValueError, IndexError, OverflowError) as error:
            raise ValueError(
                f"The prior {name} has an invalid parameter or shape: {error}. Check what its distributions are "
                f"given; it must return shape {' and '.join(str(block.shape) for block in problem.blocks)}."
            ) from error
        values, others = results[: len(problem.blocks)], results[len(problem.blocks) :]
        extras = {variable.name: value for variable, value in zip(self._also, others, strict=True)}
        if self._program.transformed:  # the values mean nothing until the transforms have acted
            require_shapes(problem, name, values)
            return Batch(np.empty((rows, 0)), extras)
        return Batch(checked(problem, name, values), extras)
