"""Run a PyTensor graph on many rows at once, in NumPy.

Nothing is compiled, so a new space costs milliseconds. Every random node is drawn afresh for each row, by
NumPy's and SciPy's samplers, which raise on invalid parameters where Numba's hang.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pymc.distributions.truncated import TruncatedRV
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor import TensorType
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape

from bayes_sens.priors.custom import loops, operations
from bayes_sens.priors.custom.internals import lowered


@dataclass(eq=False)
class _Slot:
    """Where a variable's value is kept: in `value` if it is the same in every call."""

    batched: bool = False  # whether it has a leading axis of rows
    constant: bool = False
    value: Any = None


class Batched:
    """A function from `inputs` to `outputs`, each with a leading axis of rows."""

    def __init__(self, outputs: Sequence[Any], inputs: Sequence[Any] = ()) -> None:
        self._steps: list[tuple[Callable[..., Sequence[Any]], list[_Slot], list[_Slot]]] = []
        self._rng, self._rows = _Slot(), _Slot()
        self._inputs = [_Slot(batched=True) for _ in inputs]
        with np.errstate(all="ignore"):
            self._outputs = self._plan(lowered(outputs), dict(zip(inputs, self._inputs, strict=True)))
        self.width = 1.0  # the values that the last call held per row

    def __call__(
        self, rows: int, *inputs: np.ndarray, rng: np.random.Generator | None = None
    ) -> list[np.ndarray]:
        held: dict[_Slot, Any] = {self._rng: rng, self._rows: rows}
        held.update(zip(self._inputs, inputs, strict=True))
        with np.errstate(all="ignore"):
            for function, sources, targets in self._steps:
                results = function(*[slot.value if slot.constant else held[slot] for slot in sources])
                held.update(zip(targets, results, strict=True))
        self.width = 1 + sum(np.size(value) for slot, value in held.items() if slot.batched) / max(rows, 1)
        values = [np.asarray(held.get(slot, slot.value)) for slot in self._outputs]
        return [
            np.broadcast_to(value, (rows, *value.shape[slot.batched :]))
            for slot, value in zip(self._outputs, values, strict=True)
        ]

    def _plan(self, outputs: Sequence[Any], known: Mapping[Any, _Slot]) -> list[_Slot]:
        slots = dict(known)

        def slot(variable: Any) -> _Slot:
            if isinstance(variable.type, RandomType):
                return self._rng
            if variable not in slots:
                value = variable.data if isinstance(variable, Constant) else variable.get_value()
                slots[variable] = _Slot(constant=True, value=value)
            return slots[variable]

        for node in toposort(outputs, blockers=list(known)):
            slots.update(zip(node.outputs, self._add(node, [slot(v) for v in node.inputs]), strict=True))
        return [slot(variable) for variable in outputs]

    def _add(self, node: Any, sources: list[_Slot]) -> list[_Slot]:
        op, batched = node.op, [slot.batched for slot in sources]
        if isinstance(op, TruncatedRV) and any(isinstance(n.op, Scan) for n in toposort(op.inner_outputs)):
            return self._step(operations.truncated(node, batched), [self._rows, *sources], node)
        if isinstance(op, Shape) and None not in (shape := node.inputs[0].type.shape):
            return [_Slot(constant=True, value=np.array(shape, int))]
        if isinstance(op, Shape) and batched[0]:
            return self._step(lambda value: (np.array(value.shape[1:], int),), sources, node, batched=False)
        if isinstance(op, OpFromGraph | loops.Step):
            return self._plan(lowered(op.inner_outputs), dict(zip(op.inner_inputs, sources, strict=True)))
        if isinstance(op, RandomVariable):
            return self._step(operations.sampler(node, batched), [self._rows, *sources], node)
        random = self._rng in sources
        if not random and all(slot.constant for slot in sources):
            values = operations.single(node)(*[slot.value for slot in sources])
            return [_Slot(constant=True, value=value) for value in values]
        if not random and not any(batched):
            return self._step(operations.single(node), sources, node, batched=False)
        if isinstance(op, Scan) and sources[0].constant:
            inputs = [variable.type() for variable in node.inputs]
            if outputs := loops.unrolled(op, inputs, int(sources[0].value)):
                return self._plan(outputs, dict(zip(inputs, sources, strict=True)))
        if function := operations.broadcasting(node, batched):
            return self._step(function, sources, node)
        if not random and (targets := self._vectorized(node, sources)):
            return targets
        return self._step(operations.row_by_row(node, batched), [self._rows, *sources], node)

    def _vectorized(self, node: Any, sources: list[_Slot]) -> list[_Slot] | None:
        """Plan the graph that PyTensor gives for this one node with an axis of rows, if it has one."""
        inputs = [v if isinstance(v, Constant) else v.type() for v in node.inputs]
        wide, known = {}, {}
        for variable, slot in zip(inputs, sources, strict=True):
            if slot.batched:
                if not isinstance(variable.type, TensorType):
                    return None
                wide[variable] = TensorType(variable.dtype, (None, *variable.type.shape))()
                known[wide[variable]] = self._alias(slot, batched=False)
            else:
                known[variable] = slot
        try:
            outputs = vectorize_graph(Apply(node.op, inputs, [v.type() for v in node.outputs]).outputs, wide)
        except (NotImplementedError, TypeError, ValueError):
            return None
        return [
            self._alias(slot, batched=True) if new.type.ndim > old.type.ndim else slot
            for slot, new, old in zip(self._plan(outputs, known), outputs, node.outputs, strict=True)
        ]

    def _alias(self, slot: _Slot, batched: bool) -> _Slot:
        self._steps.append((lambda value: (value,), [slot], [alias := _Slot(batched)]))
        return alias

    def _step(self, function: Any, sources: list[_Slot], node: Any, batched: bool = True) -> list[_Slot]:
        targets = [_Slot(batched) for _ in node.outputs]
        self._steps.append((function, sources, targets))
        return targets
