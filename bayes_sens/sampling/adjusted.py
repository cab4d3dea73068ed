"""`adjust`: how likely the decision is to be wrong."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core import checks, compat
from bayes_sens.core.display import Displayed, Summary, format_chance, format_number
from bayes_sens.core.options import option
from bayes_sens.core.problem import Decision, Problem
from bayes_sens.core.wording import remarks
from bayes_sens.priors.choice import Chosen, choose
from bayes_sens.priors.support import Batch
from bayes_sens.sampling.contract import Groups, as_draws, check_size, in_chains
from bayes_sens.sampling.idata import dataset
from bayes_sens.sampling.mixture import DRAWS, Mixture
from bayes_sens.spaces import Space, bind, decision_of
from bayes_sens.study import Study

SAMPLING = "sampling error"
ROUGH = 0.25  # the Monte Carlo error of p_wrong, relative to it, from which a result says so


def adjust(
    study: Study,
    space: Space | None = None,
    prior: Any = None,
    delta: float | None = None,
    draws: int = DRAWS,
    random_seed: int | None = 1,
) -> "Adjusted":
    """Give the effect's distribution under a prior on an assumption's failure and sampling error together.

    Unlike a BSV, its `p_wrong` means the same for every assumption, so it can compare them.

    Parameters
    ----------
    space
        The assumption, or a Joint of several. With none, it is sampling error alone.
    prior
        Any that `bsv` takes. The defaults are calibrated: `Benchmark()` for confounding, `Dirichlet(smd=0.25)` for
        covariate shift, and others that each space states. A space without one asks for a prior.
    delta
        The decision's threshold. By default no effect: 0, or 1 for a ratio.

    Examples
    --------
    >>> adjusted = bs.adjust(study, bs.Confounding(), delta=0.1)
    >>> bs.adjust(study, delta=0.1).p_wrong < adjusted.p_wrong < 0.1
    True
    """
    return adjusted(study, space, prior, decision_of(study, delta), draws, checks.seed(random_seed))


def adjusted(
    study: Study, space: Space | None, prior: Any, decision: Decision, draws: int, seed: int
) -> "Adjusted":
    draws, uncertainty = checks.whole("draws", draws, 10, 10_000_000), study.require_uncertainty()
    if space is None:
        if prior is not None:
            raise ValueError(
                "A prior needs the space that it is on, as in adjust(study, Confounding(), prior)."
            )
        problem, chosen = Problem(SAMPLING, (), decision, study.cells.margin(())), Chosen((), ())
    else:
        problem = bind(study, space, decision)
        chosen = choose(problem, prior, study, calibrated=True)
        if draws != DRAWS:
            check_size(problem, draws)
    mixture = Mixture.of(problem, chosen, uncertainty.noise(problem.cells), seed, draws)
    return Adjusted(*mixture.wrong, mixture, study, draws)


@dataclass(frozen=True, eq=False, repr=False)
class Adjusted(Displayed):
    """The effect once an assumption may fail, with its sampling error. Make one with `adjust`.

    Attributes
    ----------
    p_wrong
        The probability that the effect is at delta, or on the other side of it from the estimate.
    mcse
        The Monte Carlo error of `p_wrong`.
    """

    p_wrong: float
    mcse: float
    mixture: Mixture
    study: Study
    _draws: int

    @property
    def space(self) -> str:
        return self.mixture.problem.name

    @property
    def prior(self) -> str:
        return self.mixture.prior.name

    @property
    def delta(self) -> float:
        return self.mixture.problem.decision.delta

    @property
    def random_seed(self) -> int:
        return self.mixture.seed

    @property
    def draws(self) -> int:
        return len(self.mixture.batch) if self.mixture.problem.blocks else self._draws

    @property
    def outside(self) -> float:
        """The share of the prior that lay outside the space and was conditioned away."""
        return self.mixture.prior.outside(self.mixture.outside)

    @cached_property
    def estimate(self) -> float:
        """The median of the adjusted effect."""
        return self.mixture.quantile(0.5)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Return the central range that holds the effect with this probability."""
        reach = checks.fraction("level", level) / 2
        return self.mixture.quantile(0.5 - reach), self.mixture.quantile(0.5 + reach)

    @cached_property
    def idata(self) -> Any:
        """For ArviZ. The `posterior` holds `tau` and the assumption: every draw, and not only reversals."""
        mixture, problem = self.mixture, self.mixture.problem
        rows = np.arange(self.draws) % len(mixture.batch)
        tau = problem.decision.contrast.unlink(
            mixture.spread.draw(rows, np.random.default_rng([mixture.seed, 2]))
        )
        settings = {"space": self.space, "prior": self.prior, "delta": self.delta, "p_wrong": self.p_wrong}
        settings |= {"estimate": problem.decision.estimate, "random_seed": mixture.seed}
        with compat.filters_kept():
            posterior = dataset(
                problem, as_draws(mixture.batch[rows]), mixture.groups, settings, in_chains(tau)
            )
            return compat.inference_data({"posterior": posterior}, settings)

    @cached_property
    def parts(self) -> dict[str, "Adjusted"]:
        """The effect under sampling error alone, and under it and each part of the space alone."""
        whole, study = self.mixture, self.study
        found = {SAMPLING: adjusted(study, None, None, whole.problem.decision, self._draws, whole.seed)}
        if not whole.problem.parts:
            return found | {self.space: self}
        pieces = zip(whole.problem.parts, whole.problem.split(whole.batch.points), strict=True)
        for index, (part, (_, points)) in enumerate(pieces):
            alone = replace(
                whole,
                problem=part,
                prior=whole.prior.part(index),
                noise=study.require_uncertainty().noise(part.cells),
                groups=Groups(as_draws(Batch(points, whole.batch.extras)), None),
            )
            found[part.name] = Adjusted(*alone.wrong, alone, study, self._draws)
        return found

    @cached_property
    def sources(self) -> pd.DataFrame:
        """A row for sampling error and one for each part of the space.

        `variance_share` is its share of the effect's variance (of its log, for a ratio). `p_wrong` is that with
        sampling error and this part alone.
        """
        variance = np.array([part.mixture.spread.centre.var() for part in self.parts.values()])
        variance[0] = np.mean(self.mixture.spread.scale**2)
        columns = {
            "variance_share": variance / variance.sum(),
            "p_wrong": [p.p_wrong for p in self.parts.values()],
        }
        return pd.DataFrame(columns, pd.Index(list(self.parts), name="source"))

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [*self.mixture.prior.notes, *remarks(self.mixture.problem)]
        if self.outside > 0:
            notes.append(f"{100 * self.outside:.3g}% of the prior lay outside the space and was left out.")
        if self.mcse > ROUGH * self.p_wrong or not self.p_wrong:
            notes.append(
                f"So small a p_wrong is only rough. More {option('draws')} would give it more digits."
            )
        return tuple(notes)

    def _summary(self) -> Summary:
        decision, (low, high) = self.mixture.problem.decision, map(format_number, self.interval())
        side, under = "below" if decision.sign > 0 else "above", "Allowing for sampling error"
        if self.mixture.problem.blocks:
            under += f" and the prior {self.prior}"
        sentence = (
            f"{under}, the {decision.contrast.noun} is {format_number(self.estimate)} (95% interval {low} to {high}). "
            f"p_wrong is the probability that it is {self.delta:,.10g} or {side}."
        )
        table = self.sources if self.mixture.problem.blocks else None
        return Summary(
            f"p_wrong {format_chance(self.p_wrong)} for {self.space}", [sentence, *self.notes], table
        )
