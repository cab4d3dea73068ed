"""A problem's priors as one PyMC model."""

from functools import cached_property
from inspect import signature
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.util import UNSET
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.traversal import ancestors, general_toposort

from bayes_sens.core.blocks import Block
from bayes_sens.core.problem import Problem
from bayes_sens.priors.choice import Chosen, prior_name
from bayes_sens.priors.context import PriorContext
from bayes_sens.priors.custom import foreign
from bayes_sens.priors.custom.internals import (
    copied,
    drawn,
    has_dims,
    has_point_mass,
    is_default_transform,
    is_random,
    written_out,
)
from bayes_sens.priors.draws import FromDraws

UNNAMED = "unnamed_"


class _Model(pm.Model):
    """A variable with a point mass has no density, so the plain variables that make it are registered in its place."""

    def register_rv(self, rv_var: Any, name: str, **options: Any) -> Any:
        free = self.free_RVs
        usual = options.get("observed") is None and all(
            options.get(key, UNSET) is UNSET for key in ("transform", "default_transform")
        )
        if usual and "float" in rv_var.dtype and not has_dims(rv_var) and has_point_mass(rv_var, free):
            _register_unnamed(value := written_out(rv_var, free), self)
            return pm.Deterministic(name, value, self, options.get("dims"))
        return super().register_rv(rv_var, name, **options)


class Program:
    """`model` holds each prior's variables under a prefix; `values` are what they return, one per block."""

    def __init__(self, problem: Problem, chosen: Chosen) -> None:
        self.problem, self.chosen = problem, chosen
        coords = {dim: labels for block in problem.blocks for dim, labels in block.coords.items()}
        self.values: list[Any] = []
        self.extras: list[Any] = []  # a custom prior's other variables, such as hyperparameters
        self.rows: dict[int, Any] = {}  # the row that every FromDraws of a length takes
        with _Model(coords=coords, model=None) as model:
            if chosen.whole:
                model.name = "prior"
                values = _values(chosen.priors[0], problem, model)
                self.extras = [v for v in model.unobserved_RVs if not any(v is value for value in values)]
                for value, block in zip(values, problem.blocks, strict=True):
                    _register_unnamed(value, model)
                    self.values.append(_plain(value, block))
            for block, prior, law in (
                () if chosen.whole else zip(problem.blocks, chosen.priors, chosen.laws, strict=True)
            ):
                # A nested model would give the prefix too, but pymc-extras cannot remove a variable from one.
                model.name = f"{block.name}_prior" if problem.parts else "prior"
                before = set(model.unobserved_RVs)
                if isinstance(prior, FromDraws):
                    if len(prior) not in self.rows:
                        self.rows[len(prior)] = prior._row()
                    value = prior(PriorContext(block), self.rows[len(prior)])
                else:
                    value = law.variable(PriorContext(block)) if law else _value(prior, block, model)
                if not law:
                    self.extras += [v for v in model.unobserved_RVs if v not in before and v is not value]
                if is_random(value) and value not in model.basic_RVs:
                    value = model.register_rv(value, f"{UNNAMED}value")
                _register_unnamed(value, model)
                self.values.append(_plain(value, block))
        self.extras = [v for v in self.extras if f"::{UNNAMED}" not in v.name]
        self.model, model.name = model, ""

    @cached_property
    def transformed(self) -> bool:
        """Whether a transform of the user's own may constrain or project a variable."""
        transforms = [(self.model.rvs_to_transforms[rv], rv) for rv in self.model.free_RVs]
        return any(transform and not is_default_transform(transform, rv) for transform, rv in transforms)

    @property
    def reweighted(self) -> bool:
        """Whether forward sampling would miss part of the prior: data, a Potential or such a transform."""
        return bool(self.model.potentials or self.model.observed_RVs) or self.transformed

    @property
    def point(self) -> Any:
        """The flat coordinates, with the held ones at their assumed values."""
        flat = pt.concatenate([value.ravel() for value in self.values]).astype("float64")
        return flat if self.problem.free.all() else pt.where(self.problem.free, flat, self.problem.assumed)

    @property
    def labels(self) -> dict[str, Any]:
        """The dims and coords of the extras."""
        dims = {v.name: list(self.model.named_vars_to_dims.get(v.name, ())) for v in self.extras}
        return {"dims": dims, "coords": dict(self.model.coords)}


def _plain(value: Any, block: Block) -> Any:
    """Return a variable of `pymc.dims` as a tensor, with its dims in the space's order."""
    if not has_dims(value):
        return value
    return (value.transpose(*block.dims) if set(value.dims) == set(block.dims) else value).values


def named_value(given: Any, name: str, context: PriorContext) -> Any:
    """Return a number, a scalar distribution or a function's value as a variable of the current model."""
    model = pm.modelcontext(None)
    if isinstance(given, Real):
        return pt.as_tensor(np.float64(given))
    value = _value(given, context.block, model, scalar=name)
    if value.name is None and is_random(value) and value not in model.basic_RVs:
        value = model.register_rv(value, name)
    if value.ndim and not callable(given):
        raise ValueError(f"{name} must be a number or a distribution of one number, with no shape or dims.")
    return value


def _values(prior: Any, problem: Problem, model: Any) -> list[Any]:
    """Call a prior for a whole Joint, with the parts' contexts as one list or as an argument each."""
    contexts = [PriorContext(block) for block in problem.blocks]
    required = [
        p for p in signature(prior).parameters.values() if p.default is p.empty and p.kind != p.VAR_KEYWORD
    ]
    together = len(required) == 1 and required[0].kind != required[0].VAR_POSITIONAL
    values = prior(contexts) if together else prior(*contexts)
    if not isinstance(values, list | tuple) or len(values) != len(contexts):
        raise ValueError(
            f"The prior {prior_name(prior)} is for the whole Joint, so it must return {len(contexts)} values, "
            "one per part. Or give a list of priors, one per part."
        )
    return [_tensor(value, prior, block, model) for value, block in zip(values, problem.blocks, strict=True)]


def _value(prior: Any, block: Block, model: Any, scalar: str = "") -> Any:
    """Return a prior's variable, with the block's shape unless it is the `scalar` of that name."""
    shape, dims = ((), ()) if scalar else (block.shape, block.dims)
    if hasattr(prior, "create_variable"):
        return foreign.from_extras(prior, dims, scalar or "value")
    if hasattr(prior, "to_pymc"):
        prior = foreign.from_preliz(prior, shape)
    if isinstance(prior, pt.TensorVariable) or has_dims(prior):
        _require_own(prior, model)
        (copy,) = copied([prior])
        if copy.ndim or not is_random(copy):
            return copy
        return change_dist_size(drawn(copy), shape)
    if not callable(prior):
        raise TypeError(
            "A prior is one of bayes_sens.priors, a function of a PriorContext, a PyMC .dist(), or a PreliZ or "
            f"pymc-extras prior; got {type(prior).__name__}. Wrap draws in priors.FromDraws."
        )
    return _tensor(prior(PriorContext(block)), prior, block, model)


def _tensor(value: Any, prior: Any, block: Block, model: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = pt.as_tensor(value)
    if not (isinstance(value, pt.TensorVariable) or has_dims(value)):
        raise TypeError(
            f"The prior {prior_name(prior)} returned {type(value).__name__}. "
            f"It must return a PyMC variable or tensor of shape {block.shape}."
        )
    _require_own(value, model)
    return value


def _require_own(value: Any, model: Any) -> None:
    """Refuse a variable of another model: it would come without that model's data and Potentials."""
    for variable in ancestors([value, *model.observed_RVs, *model.potentials]):
        named = variable.name and f"::{UNNAMED}" not in variable.name
        if named and is_random(variable) and variable not in model.basic_RVs:
            own = model.named_vars.get(variable.name)
            if (
                own in model.basic_RVs and variable in own.owner.inputs
            ):  # pymc-extras' Censored keeps the name
                continue
            raise ValueError(
                f"The prior uses {variable.name!r}, a variable of another model, whose data and Potentials would be "
                "left out. Create it inside a function of a PriorContext, or give that model's posterior to "
                "priors.FromDraws."
            )


def _register_unnamed(value: Any, model: Any) -> None:
    """Add each .dist() that `value` rests on to the model, but not the components of a Mixture or the like."""

    def parents(variable: Any) -> list[Any]:
        if (
            has_dims(variable) and variable in model.basic_RVs
        ):  # it may be a transpose or clip of its own draw
            while variable.owner and not is_random(variable):
                variable = variable.owner.inputs[0]
        node = variable.owner
        return (
            [] if node is None or (is_random(variable) and isinstance(node.op, OpFromGraph)) else node.inputs
        )

    for variable in general_toposort([value], parents):
        if is_random(variable) and variable not in model.basic_RVs:
            pm.Model.register_rv(model, variable, f"{UNNAMED}{len(model.free_RVs)}")
