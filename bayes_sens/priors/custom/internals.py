"""Every private name of PyMC and PyTensor that the package uses. Its tests say which one has moved."""

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import DiracDeltaRV, SymbolicRandomVariable
from pymc.distributions.mixture import _HurdleRV
from pymc.distributions.transforms import _default_transform
from pymc.printing import str_for_dist
from pytensor import ifelse
from pytensor.graph.basic import Apply, clone
from pytensor.graph.replace import _vectorize_node
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.scalar.basic import Clip, Maximum, Minimum
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

vectorizes = _vectorize_node.register

# Their modules differ between PyTensor 2 and 3.
Cholesky = type(pt.linalg.cholesky(pt.matrix()).owner.op.core_op)
IfElse = type(ifelse(pt.iscalar(), pt.scalar(), pt.scalar()).owner.op)
SolveTriangular = type(pt.linalg.solve_triangular(pt.matrix(), pt.vector()).owner.op.core_op)


def has_dims(variable: Any) -> bool:
    """Whether it is a variable of `pymc.dims`. Importing their type would warn that they are experimental."""
    return hasattr(getattr(variable, "type", None), "dims")


def is_random(variable: Any) -> bool:
    node = variable.owner
    if node is None or isinstance(variable.type, RandomType):
        return False
    if has_dims(variable):
        return any(isinstance(output.type, RandomType) for output in node.outputs)
    return isinstance(node.op, RandomVariable | SymbolicRandomVariable)


def is_plain(variable: Any) -> bool:
    """Whether it is a continuous distribution of single numbers that is not put together from others."""
    op = variable.owner.op if is_random(variable) and not has_dims(variable) else None
    parts = [v for v in ancestors(variable.owner.inputs) if is_random(v)] if op else []
    return (
        getattr(op, "ndim_supp", None) == 0
        and "float" in variable.dtype
        and not (parts or isinstance(op, CustomSymbolicDistRV | CustomDistRV | DiracDeltaRV))
    )


def copied(variables: Sequence[Any]) -> list[Any]:
    """Return a new graph on the same inputs."""
    copies = clone([], list(variables), copy_inputs=False, copy_orphans=False)[1]
    return [copy if variable.owner else variable for variable, copy in zip(variables, copies, strict=True)]


def lowered(variables: Sequence[Any]) -> Sequence[Any]:
    """Return the graph with the operations of `pymc.dims` written as those of plain tensors."""
    if not any(map(has_dims, ancestors(variables))):
        return variables
    return rewrite_graph(copied(variables), include=("lower_xtensor",))


def drawn(variable: Any) -> Any:
    """Return the plain random variable that one of `pymc.dims` comes to."""
    (variable,) = lowered([variable])
    while variable.owner and not is_random(variable):
        variable = variable.owner.inputs[0]
    return variable


def is_default_transform(transform: Any, variable: Any) -> bool:
    plain = drawn(variable)
    default = _default_transform(plain.owner.op, plain) if plain.owner else None
    if has_dims(variable):  # which have transforms of their own, under the same names
        return default is not None and transform.name == default.name
    # An Interval with bounds of the user's own differs only in the function that gives them.
    given, usual = (getattr(getattr(t, "args_fn", None), "__code__", None) for t in (transform, default))
    return type(transform) is type(default) and given == usual


def has_point_mass(variable: Any, free: list[Any]) -> bool:
    """Whether it is censored, a hurdle or a spike, or has such a component. Its logp is then no density."""
    node = variable.owner
    if node is None:
        return False
    inner = [v for v in ancestors(getattr(node.op, "inner_outputs", [])) if v.owner]
    if has_dims(variable):  # their Censored is a clip, in a graph of its own or not
        return variable in free and any(_clips(v.owner) for v in (variable, *inner))
    if not isinstance(node.op, SymbolicRandomVariable):
        return False
    if isinstance(node.op, CensoredRV | DiracDeltaRV | _HurdleRV):
        return True
    clipped = ancestors([v for v in inner if _clips(v.owner)])
    if isinstance(node.op, CustomSymbolicDistRV) and any(isinstance(v.type, RandomType) for v in clipped):
        return True
    return any(has_point_mass(v, free) for v in (*node.inputs, *inner) if v not in free)


def written_out(variable: Any, free: list[Any], known: dict[Any, Any] | None = None) -> Any:
    """Return it with each point mass written as a clip of plain variables, or as a choice between them."""
    known, node = {} if known is None else known, variable.owner
    if variable in known or node is None or variable in free:
        return known.get(variable, variable)
    inputs = [written_out(v, free, known) for v in node.inputs]
    if not has_dims(variable) and has_point_mass(variable, free) and not _loops(node.op):
        inner = dict(zip(node.op.inner_inputs, inputs, strict=True))
        outputs = [written_out(v, free, inner) for v in node.op.inner_outputs]
    elif type(node) is Apply and inputs == node.inputs:  # an inner graph may be frozen
        outputs = node.outputs
    else:
        outputs = Apply(node.op, inputs, [v.type() for v in node.outputs]).outputs
    known.update(zip(node.outputs, outputs, strict=True))
    return known[variable]


def _loops(op: Any) -> bool:
    return any(v.owner and isinstance(v.owner.op, Scan) for v in ancestors(op.inner_outputs))


def _clips(node: Any) -> bool:
    return isinstance(getattr(node.op, "scalar_op", None), Clip | Maximum | Minimum)


def describe(variable: Any) -> str:
    return str_for_dist(variable) if hasattr(variable.owner.op, "_print_name") else str(variable)
