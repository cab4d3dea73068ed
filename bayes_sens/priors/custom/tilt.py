"""The Normal prior on a mean shift as a PyTensor function of independent normals."""

from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.tensor import as_tensor

from bayes_sens.priors.custom.internals import vectorizes


class Balance(Op):
    """Gives a TiltLaw's tilts for normals on the last axis or, with a second input, pulls a gradient back."""

    def __init__(self, law: Any) -> None:
        self.law = law

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [as_tensor(each) for each in inputs]
        return Apply(self, tensors, [tensors[0].type()])

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        function = self.law.at if len(inputs) == 1 else self.law.pulled_back
        finite = np.isfinite(inputs[0]).all()
        output_storage[0][0] = function(*inputs) if finite else np.full(inputs[0].shape, np.nan)

    def infer_shape(self, *given: Any) -> list[Any]:
        return [given[-1][0]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [self(inputs[0], cotangents[0])]

    L_op = pullback  # its name before PyTensor 3


@vectorizes(Balance)
def _with_rows(op: Balance, node: Any, *inputs: Any) -> Apply:
    return op.make_node(*inputs)
