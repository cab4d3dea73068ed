"""Draws as the container that the installed ArviZ works with."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayes_sens.core import compat
from bayes_sens.core.problem import Problem
from bayes_sens.core.wording import as_eps
from bayes_sens.sampling.contract import Draws, Groups


@compat.filters_kept()
def to_idata(problem: Problem, groups: Groups, settings: Mapping[str, Any]) -> Any:
    named = {"posterior": groups.posterior, "prior": groups.prior}
    datasets = {name: _dataset(problem, draws, groups, settings) for name, draws in named.items() if draws}
    return compat.inference_data({**datasets, **groups.other}, settings)


def _dataset(problem: Problem, draws: Draws, groups: Groups, settings: Mapping[str, Any]) -> Any:
    import xarray as xr

    sample, (chains, length, _) = ("chain", "draw"), draws.points.shape
    coords: dict[str, Any] = {"chain": np.arange(chains), "draw": np.arange(length)}
    variables: dict[str, Any] = {}
    for block, values in problem.split(draws.points):
        coords |= block.coords
        variables[block.name] = (*sample, *block.dims), values.reshape(chains, length, *block.shape)
        if block.kind == "ratios":
            variables["eps"] = (*sample, *block.dims), as_eps(variables[block.name][1])
    pieces = np.array_split(draws.points, min(1 + draws.points.size // 2**20, length), axis=1)
    divergence = np.hstack([problem.divergence(piece) for piece in pieces]).clip(0)
    variables["tau"] = sample, np.hstack([problem.tau(piece) for piece in pieces])
    variables["divergence"], variables["sensitivity"] = (sample, divergence), (sample, np.exp(-divergence))
    for name, values in draws.extras.items():
        named = groups.dims.get(name) or [""] * (values.ndim - 2)
        dims = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(named)]
        variables[name] = (*sample, *dims), values
        coords = {
            dim: list(groups.coords[dim]) for dim in dims if groups.coords.get(dim) is not None
        } | coords
    return xr.Dataset(variables, coords, dict(settings))
