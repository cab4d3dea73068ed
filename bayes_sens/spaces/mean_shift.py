"""The population's covariates may have other means than the study's."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import ndtri

from bayes_sens.core.blocks import Block
from bayes_sens.core.checks import listing, names
from bayes_sens.core.options import option
from bayes_sens.core.problem import Decision, Problem
from bayes_sens.core.strata import Strata
from bayes_sens.core.tilt import Tilts
from bayes_sens.priors import Normal
from bayes_sens.spaces.base import Stratified, undecided
from bayes_sens.spaces.covariate import CovariateShift, about_estimate, kept_parts
from bayes_sens.spaces.reweighting import Reweighting
from bayes_sens.spaces.tilted import HANDFUL, Tilted, TiltedJoint
from bayes_sens.study import Study

LEVEL = 0.05
MAX_CELLS = 200  # of the other parts of a Joint

# Each study's latest, so that a worst case, a BSV and a Joint share the work.
_LATEST: WeakKeyDictionary[Study, tuple[Sequence[str], Reweighting]] = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True, repr=False)
class MeanShift(Stratified):
    """The means of some covariates change, with no bins: people are reweighted by exp(b . x).

    The coordinates are a tilt b for each standardised covariate or level, tau is the reweighted mean of the rows'
    effects, and the divergence is the KL of the reweighting. A reversal that rests on a handful of rows is refused.
    The default prior is `Normal(sigma=0.25)`, in standard deviations of each covariate.

    Parameters
    ----------
    of
        The covariates, continuous or not. Any bins are ignored.

    Examples
    --------
    >>> bs.worst_case(study, bs.MeanShift(of=["age"]), delta=0.15).tipping_point[:14]
    'mean age falls'
    """

    of: Sequence[str]
    by: Sequence[str] = field(default=(), init=False)
    pool: int = field(default=0, init=False)

    title, question = "Mean shift", "what if the population's covariates have other means than the study's?"
    linear = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "of", names("of", self.of))
        if not self.of:
            raise ValueError('MeanShift needs a covariate whose mean may shift, as in of=["age"].')

    @classmethod
    def subsets(
        cls, covariates: Sequence[str], *, sizes: Sequence[int] | int = (1, 2), **options: Any
    ) -> list[Self]:
        """Make a space for each subset of the covariates of each size.

        Examples
        --------
        >>> bs.MeanShift.subsets(["age", "wt71"], sizes=1)
        [MeanShift(of=['age']), MeanShift(of=['wt71'])]
        """
        return [cls(of=space.by, **options) for space in CovariateShift.subsets(covariates, sizes=sizes)]

    @property
    def covariates(self) -> Sequence[str]:
        return self.of

    @property
    def moves(self) -> set[Any]:
        return {CovariateShift.title}

    def problem(self, study: Study, decision: Decision, cells: Strata) -> Problem:
        rows = reweighting(study, self.of)
        columns = rows.columns
        block = Tilts(
            self,
            "b",
            "the shift of the mean",
            columns,
            0 * columns.sd,
            1.0 * (columns.sd > 0),
            dim="covariate",
        )
        return Tilted(self._name, (block,), decision, cells, (), self._options, rows=rows, table=rows.alone)

    def joined(self, study: Study, problem: Problem) -> Problem:
        if len(problem.cells) > MAX_CELLS:
            raise ValueError(
                f"Beside a MeanShift, the other parts of a Joint may have {MAX_CELLS} strata between them, and these "
                f"have {len(problem.cells):,}. Use a coarser {option('by')}."
            )
        rows = reweighting(study, self.of)
        given = {each.name: getattr(problem, each.name) for each in fields(Problem)}
        return TiltedJoint(**given, rows=rows, table=rows.table(problem.cells))

    def describe(self, block: Block) -> str:
        return (
            "for a shift of the covariates' means, the Kullback-Leibler (KL) divergence of reweighting people by an "
            f"exponential tilt, refusing a reversal of which {HANDFUL} people carry over half"
        )

    def default_prior(self, block: Block) -> Any:
        return Normal(sigma=0.25)

    calibrated_prior = default_prior

    def modifiers(self, problem: Problem) -> np.ndarray | None:
        """A mean may move either way, so each slope counts with both signs."""
        assert isinstance(problem, Tilted)
        slopes = problem.decision.sign * problem.differences[problem.rows.testable]
        if len(slopes) and problem.rows.noise is not None:
            # Replicates are normal, so the study's own slopes go to the normal scores of their small-sample tests.
            own, error, p = problem.rows.slope_tests
            slopes += np.sign(own) * np.minimum(-ndtri(p / 2) * error - np.abs(own), 0)
        return np.r_[slopes, -slopes]

    def denoised(self, original: Any, replicates: list[Any]) -> list[Problem]:
        values, axes = original.rows.columns.few.axes
        seen, *patterns = (each.differences @ axes / np.sqrt(values) for each in (original, *replicates))
        return [
            replace(each, kept=kept)
            for each, kept in zip(replicates, kept_parts(seen, patterns), strict=True)
        ]

    @cached_property
    def _options(self) -> dict[str, Any]:
        return {"of": list(self.of)}

    @cached_property
    def _name(self) -> str:
        return f"MeanShift(of={list(self.of)!r})"


def modifier(study: Study) -> tuple[str, float]:
    """Return the covariate along which the effect most clearly changes, and a p-value adjusted for trying them all.

    It tests the slope of the effect, on the study's scale, in each continuous covariate and in each level with ten
    people in each arm, with Bonferroni's correction. Where nothing can be tested it returns ("", 1.0).

    Examples
    --------
    >>> modifier(study)[1] > 0.05
    True
    """
    study.require_uncertainty()
    if not study.covariates or not (rows := reweighting(study, study.covariates)).testable.any():
        return "", 1.0
    tested, (slopes, _, p) = np.flatnonzero(rows.testable), rows.slope_tests
    p = (p * len(tested)).clip(max=1)
    # A covariate that only goes with a modifier can be as sure, so of those that pass, the steepest is named.
    best = np.where(p <= max(p.min(), LEVEL), np.abs(slopes), -1).argmax()
    return rows.columns.labels[tested[best]][0], float(p[best])


def reweighting(study: Study, of: Sequence[str]) -> Reweighting:
    if unknown := [name for name in of if name not in study.covariates]:
        raise ValueError(
            f"No covariate named {unknown[0]!r}. The study has: {listing(study.covariates, 60)}."
        )
    if (latest := _LATEST.get(study)) is None or latest[0] != of:
        latest = _LATEST[study] = of, Reweighting(study, about_estimate(undecided(study)).weights, of)
    return latest[1]
