"""A problem's priors as one PyMC model."""

from copy import deepcopy
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import _default_transform
from pytensor.graph.basic import clone
from pytensor.graph.traversal import ancestors, general_toposort
from pytensor.tensor.random.op import RandomVariable

from bayes_sens.core.problem import Block, Problem
from bayes_sens.priors.choice import Chosen, prior_name
from bayes_sens.priors.context import PriorContext

UNNAMED = "unnamed_"


class Program:
    """`model` holds each prior in a nested model; `values` are what they return, one per block."""

    def __init__(self, problem: Problem, chosen: Chosen) -> None:
        self.problem, self.chosen = problem, chosen
        coords = {dim: labels for block in problem.blocks for dim, labels in block.coords.items()}
        self.values: list[Any] = []
        self.extras: list[Any] = []  # a custom prior's other variables, such as hyperparameters
        with pm.Model(coords=coords, model=None) as self.model:
            for block, prior, law in zip(problem.blocks, chosen.priors, chosen.laws, strict=True):
                with pm.Model(scope(problem, block)) as nested:
                    value = law.variable(PriorContext(block)) if law else _value(prior, block, nested)
                    named = [*nested.free_RVs, *nested.deterministics]
                    _register_unnamed(value, nested)
                self.values.append(value)
                self.extras += [] if law else [variable for variable in named if variable is not value]

    @property
    def reweighted(self) -> bool:
        """Whether forward sampling would miss part of the prior: data, a Potential or a constraining transform."""
        model = self.model
        return bool(model.potentials or model.observed_RVs) or any(
            (transform := model.rvs_to_transforms[rv]) is not None
            and _kind(transform) != _kind(_default_transform(rv.owner.op, rv))
            for rv in model.free_RVs
        )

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


def scope(problem: Problem, block: Block) -> str:
    """Return the name of the nested model, which PyMC puts before each of the prior's variables."""
    return f"{block.name}_prior" if problem.parts else "prior"


def _kind(transform: Any) -> tuple[type, Any]:
    """An Interval with bounds of the user's own differs from the default only in the function that gives them."""
    return type(transform), getattr(getattr(transform, "args_fn", None), "__code__", None)


def _value(prior: Any, block: Block, model: Any) -> Any:
    if hasattr(prior, "create_variable"):  # pymc-extras
        prior = deepcopy(prior)
        prior.dims = prior.dims or block.dims
        return prior.create_variable("value")
    if hasattr(prior, "to_pymc"):  # PreliZ
        with pm.Model(model=None):
            prior = prior.to_pymc("value")
    elif isinstance(prior, pt.TensorVariable):
        _require_own(prior, model)
    if isinstance(prior, pt.TensorVariable):
        _, (copy,) = clone([], [prior], copy_inputs=False, copy_orphans=False)
        return change_dist_size(copy, block.shape) if copy.ndim == 0 and _random(copy.owner) else copy
    if not callable(prior):
        raise TypeError(
            "A prior is one of bayes_sens.priors, a function of a PriorContext, a PyMC .dist(), or a PreliZ or "
            f"pymc-extras prior; got {type(prior).__name__}. Wrap draws in priors.FromDraws."
        )
    value = prior(PriorContext(block))
    if not isinstance(value, pt.TensorVariable | np.ndarray):
        raise TypeError(
            f"The prior {prior_name(prior)} returned {type(value).__name__}. "
            f"It must return a PyMC variable or tensor of shape {block.shape}."
        )
    _require_own(value := pt.as_tensor(value), model)
    return value


def _require_own(value: Any, model: Any) -> None:
    """Refuse a variable of another model: it would come without that model's data and Potentials."""
    for variable in ancestors([value, *model.observed_RVs, *model.potentials]):
        named = variable.name and f"::{UNNAMED}" not in variable.name
        if named and _random(variable.owner) and variable not in model.root.basic_RVs:
            raise ValueError(
                f"The prior uses {variable.name!r}, a variable of another model, whose data and Potentials would be "
                "left out. Create it inside a function of a PriorContext, or give that model's posterior to "
                "priors.FromDraws."
            )


def _random(node: Any) -> bool:
    return node is not None and isinstance(node.op, RandomVariable | SymbolicRandomVariable)


def _register_unnamed(value: Any, model: Any) -> None:
    """Add each .dist() that `value` rests on to the model, but not the components of a Mixture or the like."""

    def parents(variable: Any) -> list[Any]:
        node = variable.owner
        return [] if node is None or isinstance(node.op, SymbolicRandomVariable) else node.inputs

    for variable in general_toposort([value], parents):
        if _random(variable.owner) and variable not in model.root.basic_RVs:
            model.register_rv(variable, f"{UNNAMED}{len(model.free_RVs)}")
