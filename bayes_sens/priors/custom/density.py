"""A prior's log density at many rows at once, on the unconstrained scale that PyMC samples on."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import t as student

from bayes_sens.core.options import option
from bayes_sens.priors.custom.batched import Batched
from bayes_sens.priors.custom.forward import Forward
from bayes_sens.priors.custom.internals import has_point_mass
from bayes_sens.priors.custom.program import Program
from bayes_sens.priors.support import Batch, checked, rows_at_once

MAX_LOST = 0.01  # the share of draws that may round to the boundary of their support
FREEDOM = 4  # of the Student t that stands in for forward draws


class NoDensityError(ValueError):
    """The prior can be drawn from, but not explored by its density."""


class Scores(NamedTuple):
    prior: np.ndarray  # the log density of the free variables
    data: np.ndarray  # that of the prior's own observations and Potentials
    outside: np.ndarray  # the distance from the space
    margin: np.ndarray


class Density:
    """A position is a row of every free variable's unconstrained values. A discrete one is rounded.

    A transform such as ZeroSum projects, so no forward draw follows the prior. Then `draw` and the `prior` score
    are those of a Student t, and `data` is the rest of the density, which SMC tempers in.
    """

    def __init__(self, program: Program, rng: np.random.Generator) -> None:
        self.program, model = program, program.model
        for rv in model.free_RVs:
            if "float" in rv.dtype and has_point_mass(rv, model.free_RVs):
                raise NoDensityError(
                    f"In the prior {program.chosen.name}, {rv.name!r} puts mass on single values, which SMC and MCMC "
                    "would miss. Write a Censored as pm.math.clip of a plain variable, and a spike or hurdle as a "
                    f"Bernoulli times one, or use {option('method', 'rejection')}."
                )
        self._variables = [model.rvs_to_values[rv] for rv in model.free_RVs]
        self._unconstrained = []
        for rv, variable in zip(model.free_RVs, self._variables, strict=True):
            transform = model.rvs_to_transforms[rv]
            self._unconstrained.append(
                (transform.forward(rv, *rv.owner.inputs) if transform else rv).copy(variable.name)
            )
        self._forward = Forward(program, rng, self._unconstrained)
        self._shapes = [values.shape[1:] for values in self._forward.draw(2).extras.values()]
        sizes = [math.prod(shape) for shape in self._shapes]
        self._cuts = np.cumsum(sizes)[:-1]
        self.discrete = np.repeat([v in model.discrete_value_vars for v in self._variables], sizes).astype(
            bool
        )
        try:
            *values, point = model.replace_rvs_by_values([*program.values, program.point])
            self._terms = Batched([model.varlogp, model.datalogp, point], self._variables)
            # An impossible discrete value may be an index out of range, so it must be found first.
            self._possible = [
                Batched([model.logp(rv)], self._variables) for rv in model.free_RVs if "float" not in rv.dtype
            ]
        except (NotImplementedError, ValueError) as error:
            raise NoDensityError(
                f"PyMC has no density for the prior {program.chosen.name} ({error}). Use "
                f"{option('method', 'rejection')}."
            ) from error
        self._named = Batched([*values, *model.replace_rvs_by_values(program.extras)], self._variables)
        self._free = Batched(model.replace_rvs_by_values(model.free_RVs), self._variables)
        self._rows = 16  # until the first call shows what a row costs
        self._stand_in = self._fit_stand_in(rng) if program.transformed else None

    def _fit_stand_in(self, rng: np.random.Generator) -> Any:
        """Return a law to start from if a transform projects: if undoing it does not give a draw back."""
        free = self.program.model.free_RVs
        draws = Batched([*free, *self._unconstrained])(2000, rng=rng)
        positions = np.hstack([values.reshape(2000, -1) for values in draws[len(free) :]])
        if (finite := np.isfinite(positions).all(axis=1)).sum() < 2:
            return None
        undone = self._free(int(finite.sum()), *self._split(positions[finite]))
        if all(
            np.allclose(back, draw[finite], 1e-6, 1e-6) for back, draw in zip(undone, draws, strict=False)
        ):
            return None
        low, centre, high = np.quantile(positions[finite], [0.1, 0.5, 0.9], axis=0)
        return student(FREEDOM, centre, np.maximum((high - low) / 2.5, np.where(self.discrete, 0.3, 1e-9)))

    def __call__(self, positions: np.ndarray) -> Scores:
        problem, terms = self.program.problem, np.full((4, len(positions)), -np.inf)
        index, start = np.arange(len(positions)), 0
        for possible in self._possible:
            index = index[possible(len(index), *self._split(positions[index]))[0] > -np.inf]
        with np.errstate(all="ignore"):
            while len(rows := index[start : start + self._rows]):
                prior, data, points = self._terms(len(rows), *self._split(positions[rows]))
                inside = np.minimum(np.maximum(points, problem.lower), problem.upper)
                terms[:, rows] = prior, data, abs(points - inside).sum(axis=1), problem.margin(inside)
                start, self._rows = start + len(rows), rows_at_once(problem, self._terms.width)
        terms[:2, np.isnan(terms).any(axis=0) | (terms[:2] == np.inf).any(axis=0)] = -np.inf
        if self._stand_in:
            start_from = self._stand_in.logpdf(positions).sum(axis=1)
            terms[:2] = start_from, terms[0] + terms[1] - start_from
        return Scores(*terms)

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return positions drawn forward, which leaves out the `data` term."""
        kept, tried, lost = np.empty((0, len(self.discrete))), 0, 0
        while len(kept) < size:
            rows = min(size, self._forward.rows)
            if self._stand_in:
                positions = self._stand_in.rvs((rows, len(self.discrete)), random_state=rng)
                valid = self(positions).data > -np.inf
            else:
                drawn = np.hstack([v.reshape(rows, -1) for v in self._forward.draw(rows).extras.values()])
                positions = drawn + self.discrete * rng.uniform(-0.5, 0.5, drawn.shape)
                # NaN marks a draw that breaks a constraining transform, and is rightly left out.
                positions = positions[~np.isnan(positions).any(axis=1) | (not self.program.reweighted)]
                valid = self(positions).prior > -np.inf
                lost += int((~valid).sum())
            kept, tried = np.vstack([kept, positions[valid]]), tried + rows
            if tried > 1000 * size:
                raise NoDensityError(
                    f"Only {len(kept):,} of {tried:,} draws of the prior {self.program.chosen.name} obey its "
                    "transforms. Write the constraint into the variable: for an ordering, sort it with pt.sort, "
                    "or add up positive steps."
                )
            if lost > MAX_LOST * tried + 10:
                raise NoDensityError(
                    f"{tried - len(kept):,} of {tried:,} draws of the prior {self.program.chosen.name} have no finite "
                    "density, as when a parameter far below 1 puts shares at exactly 0. Give the "
                    f"space {option('pool', 10)}, "
                    f"make the prior less extreme, or use {option('method', 'rejection')} or "
                    f"{option('method', 'tilted')}."
                )
        return kept[:size]

    def batch(self, positions: np.ndarray) -> Batch:
        """Return the points and the extras at these positions."""
        program, blocks = self.program, len(self.program.values)
        pieces = np.array_split(positions, -(-len(positions) // self._rows))
        columns = zip(*[self._named(len(piece), *self._split(piece)) for piece in pieces], strict=True)
        values = [np.concatenate(column) for column in columns]
        extras = {v.name: value for v, value in zip(program.extras, values[blocks:], strict=True)}
        return Batch(checked(program.problem, program.chosen.name, values[:blocks]), extras)

    def initial_values(self, position: np.ndarray) -> dict[str, np.ndarray]:
        """Return the free variables at one position, on their own scales."""
        values = self._free(1, *self._split(position[None]))
        return {
            rv.name: value[0].copy() for rv, value in zip(self.program.model.free_RVs, values, strict=True)
        }

    def _split(self, positions: np.ndarray) -> list[np.ndarray]:
        parts = zip(np.split(positions, self._cuts, axis=1), self._variables, self._shapes, strict=True)
        return [
            (part if "float" in v.dtype else part.round().astype(v.dtype)).reshape(len(part), *shape)
            for part, v, shape in parts
        ]
