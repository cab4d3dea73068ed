"""Draws as the container that the installed ArviZ works with."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayes_sens.core import compat
from bayes_sens.core.problem import Problem
from bayes_sens.sampling.contract import Draws, Groups


@compat.filters_kept()
def to_idata(problem: Problem, groups: Groups, settings: Mapping[str, Any]) -> Any:
    named = {"posterior": groups.posterior, "prior": groups.prior}
    datasets = {name: dataset(problem, draws, groups, settings) for name, draws in named.items() if draws}
    return compat.inference_data({**datasets, **groups.other}, settings)


def dataset(
    problem: Problem, draws: Draws, groups: Groups, settings: Mapping[str, Any], tau: Any = None
) -> Any:
    """`tau` stands in for the effect at the study's own sums, and for the measures of the violation's size."""
    import xarray as xr

    sample, (chains, length, _) = ("chain", "draw"), draws.points.shape
    coords: dict[str, Any] = {"chain": np.arange(chains), "draw": np.arange(length)}
    variables: dict[str, Any] = {}
    for block, values in problem.split(draws.points):
        coords |= block.coords
        shaped = values.reshape(chains, length, *block.shape)
        for name, value in {block.name: shaped, **block.derived(shaped)}.items():
            variables[name] = (*sample, *block.dims), value
    if tau is None:
        points = draws.points.reshape(chains * length, -1)
        pieces = np.array_split(points, min(1 + points.size // 2**20, length))
        tau, divergence = (
            np.hstack([measure(piece) for piece in pieces]).reshape(chains, length)
            for measure in (problem.tau, problem.divergence)
        )
        variables["divergence"] = sample, divergence.clip(0)
        variables["sensitivity"] = sample, np.exp(-divergence.clip(0))
    variables["tau"] = sample, tau
    for name, values in draws.extras.items():
        named = groups.dims.get(name) or [""] * (values.ndim - 2)
        dims = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(named)]
        variables[name] = (*sample, *dims), values
        coords = {
            dim: list(groups.coords[dim]) for dim in dims if groups.coords.get(dim) is not None
        } | coords
    return xr.Dataset(variables, coords, dict(settings))
