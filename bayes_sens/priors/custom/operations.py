"""One PyTensor node as a NumPy function. `batched` says which of its inputs have a leading axis of rows."""

import pkgutil
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.multivariate import CARRV
from pymc.distributions.simulator import SimulatorRV
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Apply
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar.basic import Add, Cast, Clip, Identity, Mul, Second
from pytensor.scalar.math import Log1mexp, Sigmoid, Softplus
from pytensor.tensor import TensorType
from pytensor.tensor.basic import Alloc, Join, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.random.basic import DirichletRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor, IncSubtensor, Subtensor

from bayes_sens.priors.custom.internals import Cholesky, IfElse, SolveTriangular

Function = Callable[..., Sequence[Any]]

# The elementwise operations that PyTensor would run one number at a time, or slowly.
UFUNCS: dict[type, Callable[..., Any]] = {
    Add: lambda *terms: reduce(np.add, terms),
    Mul: lambda *factors: reduce(np.multiply, factors),
    Cast: np.asarray,
    Clip: np.clip,
    Identity: np.asarray,
    Log1mexp: lambda x: np.where(x < -0.7, np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    Second: lambda like, value: np.broadcast_arrays(like, value)[1],
    Sigmoid: lambda x: 1 / (1 + np.exp(-x)),  # thrice as fast as SciPy's
    Softplus: lambda x: np.logaddexp(0, x),
}


def single(node: Any) -> Function:
    """Return the node's own Python implementation."""
    if function := _elementwise(node):
        return function
    node = Apply(node.op, [v.type() for v in node.inputs], [v.type() for v in node.outputs])
    cells: dict[Any, list[Any]] = {variable: [None] for variable in (*node.inputs, *node.outputs)}
    thunk = node.op.make_thunk(node, cells, {variable: [True] for variable in cells}, [], impl="py")

    def run(*values: Any) -> list[Any]:
        for variable, value in zip(
            (*node.inputs, *node.outputs), (*values, *[None] * node.nout), strict=True
        ):
            cells[variable][0] = value
        thunk()
        return [cells[variable][0] for variable in node.outputs]

    return run


def row_by_row(node: Any, batched: Sequence[bool]) -> Function:
    """The slow way that serves any node, such as a Scan that stops early."""
    run, random = single(node), [isinstance(variable.type, RandomType) for variable in node.inputs]

    def loop(rows: int, *values: Any) -> list[Any]:
        inputs = list(zip(values, random, batched, strict=True))
        results = [
            run(*[v.spawn(1)[0] if rng else v[row, ...] if wide else v for v, rng, wide in inputs])
            for row in range(rows)
        ]
        return [
            None if isinstance(variable.type, RandomType) else np.stack(column)
            for variable, column in zip(node.outputs, zip(*results, strict=True), strict=True)
        ]

    return loop


def broadcasting(node: Any, batched: Sequence[bool]) -> Function | None:
    """Return a function that takes all the rows at once, for the nodes that need no help from PyTensor."""
    if isinstance(node.op, ScalarFromTensor | TensorFromScalar | TypeCastingOp):
        return lambda value: (value,)
    if isinstance(node.op, Alloc) and not any(batched[1:]):
        return _allocate
    if isinstance(node.op, IncSubtensor | AdvancedIncSubtensor) and not any(batched[2:]):
        return _scatter(node, batched)
    if isinstance(node.op, Join) and any(batched):
        return _join(node, batched)
    if isinstance(node.op, Blockwise):
        return _linear_algebra(node.op.core_op)
    if isinstance(node.op, CheckAndRaise):
        return _check(node, batched)
    if isinstance(node.op, IfElse):
        return _branch(node)
    if isinstance(node.op, Subtensor | AdvancedSubtensor) and any(batched[1:]):
        return _gather(node, batched)
    return _elementwise(node)


def sampler(node: Any, batched: Sequence[bool]) -> Function:
    op = node.op
    if not _takes_batches(op):
        return _one_at_a_time(op, batched)
    draw: Callable[..., Any] = OWN_SAMPLERS.get(type(op), op.rng_fn)

    def run(rows: int, rng: np.random.Generator, size: Any, *values: Any) -> tuple[None, np.ndarray]:
        parameters = [v if wide else np.asarray(v)[None] for v, wide in zip(values, batched[2:], strict=True)]
        if size is None:
            cores = zip(parameters, op.ndims_params, strict=True)
            size = np.broadcast_shapes(*[value.shape[1 : value.ndim - core] for value, core in cores])
        return None, np.asarray(draw(rng, *parameters, (rows, *map(int, size))), op.dtype)

    return run


def truncated(node: Any, batched: Sequence[bool]) -> Function:
    """A Truncated with no inverse CDF: draw again wherever the bounds were missed."""
    base = node.op.base_rv_op
    if not isinstance(base, RandomVariable):
        return row_by_row(node, batched)
    draw = sampler(base.make_node(*node.inputs[:-2]), batched[:-2])

    def run(rows: int, *values: Any) -> list[Any]:
        parameters = values[:-2]
        result = draw(rows, *parameters)[1]
        lower, upper = (
            _aligned(bound, result.ndim) if wide else bound
            for bound, wide in zip(values[-2:], batched[-2:], strict=True)
        )
        for _ in range(node.op.max_n_steps):
            if not (missed := (result < lower) | (result > upper)).any():
                return [result if index == node.op.default_output else None for index in range(node.nout)]
            result = np.where(missed, draw(rows, *parameters)[1], result)
        raise ValueError("a Truncated has almost no mass between its bounds")

    return run


def _takes_batches(op: Any) -> bool:
    """A user's own sampler may sum, sort or accumulate over all that it draws, which would mix the rows."""
    library = type(op).__module__.split(".")[0] in ("pymc", "pymc_extras", "pytensor")
    return library and not isinstance(op, CustomDistRV | SimulatorRV)


def _one_at_a_time(op: Any, batched: Sequence[bool]) -> Function:
    def run(rows: int, rng: np.random.Generator, size: Any, *values: Any) -> tuple[None, np.ndarray]:
        size = None if size is None else tuple(map(int, size))
        parameters = list(zip(values, batched[2:], strict=True))
        draws = [
            op.rng_fn(rng, *[np.array(v[row] if wide else v) for v, wide in parameters], size)
            for row in range(rows)
        ]
        return None, np.array(draws, op.dtype)

    return run


def _dirichlet(rng: np.random.Generator, alpha: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    if not (alpha > 0).all():
        raise ValueError(f"a Dirichlet's parameters must be above 0, and one is {alpha.min():g}")
    shape = (*size, alpha.shape[-1])
    if alpha.max(axis=-1).min() > 0.1:
        mass = rng.standard_gamma(alpha, shape)
    else:  # every gamma in a row could underflow
        logs = np.log(rng.standard_gamma(alpha + 1, shape)) - rng.standard_exponential(shape) / alpha
        mass = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return mass / mass.sum(axis=-1, keepdims=True)


def _car(rng: np.random.Generator, *arguments: Any) -> np.ndarray:
    """Follow the CAR's density. PyMC's own draws have the square of its covariance."""
    mu, links, alpha, tau, valid, size = arguments
    if not (np.all(valid) and (np.abs(alpha) < 1).all() and (tau > 0).all()):
        raise ValueError("a CAR needs a symmetric W, alpha between -1 and 1, and tau above 0")
    degrees = links.sum(axis=-1, keepdims=True) * np.eye(links.shape[-1])
    root = np.linalg.cholesky(tau[..., None, None] * (degrees - alpha[..., None, None] * links))
    noise = rng.standard_normal((*size, links.shape[-1], 1))
    return mu + np.linalg.solve(root.swapaxes(-1, -2), noise)[..., 0]


OWN_SAMPLERS: dict[type, Callable[..., Any]] = {DirichletRV: _dirichlet, CARRV: _car}


def _join(node: Any, batched: Sequence[bool]) -> Function:
    """PyTensor would join a constant to the rows one at a time. Its version 2 has the axis as a first input."""
    first = 0 if hasattr(node.op, "axis") else 1

    def run(*values: Any) -> tuple[np.ndarray]:
        rows, axis = len(values[batched.index(True)]), int(values[0]) if first else node.op.axis
        parts = (
            np.broadcast_to(v, (rows, *np.shape(v)[wide:])) for v, wide in zip(values, batched, strict=True)
        )
        return (np.concatenate(list(parts)[first:], axis + (axis >= 0), dtype=node.outputs[0].dtype),)

    return run


def _elementwise(node: Any) -> Function | None:
    if isinstance(node.op, CAReduce) and not node.inputs[0].type.ndim:  # the CAR's logp sums a scalar's axis
        return lambda value: (np.asarray(value, node.outputs[0].dtype),)
    if not isinstance(node.op, Elemwise):
        return None
    scalar, dtype = node.op.scalar_op, np.dtype(node.outputs[0].dtype)
    if not (ufunc := UFUNCS.get(type(scalar))):
        if not (spec := getattr(scalar, "nfunc_spec", None)):
            return None
        ufunc = pkgutil.resolve_name(spec[0] if "." in spec[0] else f"numpy.{spec[0]}")
    working = np.float64 if dtype.kind == "f" else None  # NumPy would take the log of an int8 in 16 bits
    return lambda *values: (np.asarray(ufunc(*[np.asarray(value, working) for value in values]), dtype),)


def _check(node: Any, batched: Sequence[bool]) -> Function:
    """Invalid parameters make a density zero, as in PyMC. Any other failed check raises."""
    op, ndim = node.op, node.outputs[0].type.ndim
    in_density = isinstance(op, CheckParameterValue) and op.can_be_replaced_by_ninf

    def run(value: np.ndarray, *conditions: np.ndarray) -> tuple[np.ndarray]:
        valid = np.reshape(reduce(np.logical_and, conditions), (-1, *[1] * ndim))
        if not in_density and not valid.all():
            raise ValueError(op.msg)
        return (np.where(valid, value, -np.inf if in_density else value),)

    return run


def _branch(node: Any) -> Function:
    def run(condition: np.ndarray, *branches: np.ndarray) -> list[np.ndarray]:
        choices = zip(node.outputs, branches[: node.nout], branches[node.nout :], strict=True)
        return [np.where(np.reshape(condition, (-1, *[1] * v.type.ndim)), a, b) for v, a, b in choices]

    return run


def _gather(node: Any, batched: Sequence[bool]) -> Function | None:
    """Index the leading axes by integers that differ by row, as a mixture or a discrete parent does."""
    kinds = [getattr(index.type, "dtype", "") for index in node.inputs[1:]]
    entries = getattr(node.op, "idx_list", kinds)
    if any(isinstance(entry, slice) for entry in entries) or not all("int" in kind for kind in kinds):
        return None
    ndim = max(index.type.ndim for index in node.inputs[1:])

    def run(source: np.ndarray, *indices: np.ndarray) -> tuple[np.ndarray]:
        aligned = [_aligned(i, 1 + ndim) if wide else i for i, wide in zip(indices, batched[1:], strict=True)]
        rows = [np.arange(len(source)).reshape(-1, *[1] * ndim)] if batched[0] else []
        return (source[(*rows, *aligned)],)

    return run


def _aligned(value: np.ndarray, ndim: int) -> np.ndarray:
    """Add axes after that of the rows, so that it broadcasts against an array with `ndim` axes."""
    return np.expand_dims(value, tuple(range(1, 1 + ndim - value.ndim)))


def _allocate(value: np.ndarray, *shape: int) -> tuple[np.ndarray]:
    return (np.broadcast_to(_aligned(value, 1 + len(shape)), (len(value), *map(int, shape))),)


def _scatter(node: Any, batched: Sequence[bool]) -> Function:
    """Set or add to part of an array. With the rows moved last, no index touches them."""
    wide = [TensorType(v.dtype, (None,) * (v.type.ndim + 1))() for v in node.inputs[:2]]
    scatter = single(Apply(node.op, [*wide, *node.inputs[2:]], [wide[0].type()]))

    def run(target: np.ndarray, value: np.ndarray, *indices: Any) -> tuple[np.ndarray]:
        rows = len(target if batched[0] else value)
        arrays = [
            np.moveaxis(array if has_rows else np.broadcast_to(array, (rows, *np.shape(array))), 0, -1)
            for array, has_rows in zip((target, value), batched[:2], strict=True)
        ]
        return (np.moveaxis(scatter(*arrays, *indices)[0], -1, 0),)

    return run


def _linear_algebra(op: Any) -> Function | None:
    """The two steps of a multivariate normal's density, by NumPy's routines for stacks of matrices."""

    def cholesky(matrix: np.ndarray) -> tuple[np.ndarray]:
        try:
            return (np.linalg.cholesky(matrix),)
        except np.linalg.LinAlgError:  # PyMC expects NaN for just the matrices at fault
            return (np.stack([cholesky(m)[0] for m in matrix]) if matrix.ndim > 2 else matrix * np.nan,)

    def solve(matrix: np.ndarray, right: np.ndarray) -> tuple[np.ndarray]:
        singular = ~np.abs(np.diagonal(matrix, axis1=-2, axis2=-1)).all(axis=-1)[..., None, None]
        return (np.linalg.solve(np.where(singular, np.nan, np.tril(matrix)), right[..., None])[..., 0],)

    if isinstance(op, Cholesky) and op.lower:
        return cholesky
    if isinstance(op, SolveTriangular) and op.lower and op.b_ndim == 1 and not op.unit_diagonal:
        return solve
    return None
