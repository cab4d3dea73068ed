"""Write out a Scan of known length step by step, so that each step can take all the rows at once."""

from dataclasses import dataclass
from typing import Any

import pytensor.tensor as pt
from pytensor.graph.basic import Apply

MAX_STEPS = 100


@dataclass(eq=False)
class Step:
    """One pass through a Scan's inner graph, which `Batched` inlines as it does an OpFromGraph."""

    inner_inputs: list[Any]
    inner_outputs: list[Any]


def unrolled(op: Any, inputs: list[Any], steps: int) -> list[Any] | None:
    """Return the outputs of a Scan as a graph of its `inputs`, unless it is long or may stop early."""
    info = op.info
    if info.as_while or info.n_mit_mot or steps > MAX_STEPS or (steps < 1 and info.n_nit_sot):
        return None
    taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
    traced, first = len(taps) + info.n_nit_sot, 1 + info.n_seqs
    histories = [[inputs[first + i][t] for t in range(-min(lags))] for i, lags in enumerate(taps)]
    histories += [[] for _ in range(info.n_nit_sot)]
    carried = inputs[first + len(taps) :][: len(op.inner_outputs) - traced]  # such as random generators
    body: Any = Step(op.inner_inputs, op.inner_outputs)
    for step in range(steps):
        values = [
            *(sequence[step] for sequence in inputs[1:first]),
            *(histories[i][lag] for i, lags in enumerate(taps) for lag in lags),
            *carried,
            *op.outer_non_seqs(inputs),
        ]
        results = Apply(body, values, [variable.type() for variable in op.inner_outputs]).outputs
        for history, result in zip(histories, results[:traced], strict=True):
            history.append(result)
        carried = results[traced:]
    return [*map(pt.stack, histories), *carried]
