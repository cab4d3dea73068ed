"""From a tally of the evidence to a law, with what a reader must know about it."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bayes_sens.core.blocks import Block
from bayes_sens.core.checks import listing
from bayes_sens.core.display import Displayed, Summary, format_number
from bayes_sens.core.options import option
from bayes_sens.priors.empirical.evidence import Evidence
from bayes_sens.priors.empirical.likelihood import LEAST_CONCENTRATION, average, maximise
from bayes_sens.priors.empirical.tally import Tally
from bayes_sens.priors.laws import BetaLaw, DirichletLaw

LEAST_POPULATIONS = 3
FEW_POPULATIONS = 10


@dataclass(frozen=True, eq=False)
class FittedDirichlet(DirichletLaw):
    notes: tuple[str, ...] = field(default=(), kw_only=True)


@dataclass(frozen=True, eq=False)
class FittedBeta(BetaLaw):
    notes: tuple[str, ...] = field(default=(), kw_only=True)


@dataclass(frozen=True, eq=False)
class FittedLaw:
    law: FittedDirichlet | FittedBeta
    concentration: float
    tally: Tally


def fit_law(evidence: Evidence, block: Block, tally: Tally, given: float | None) -> FittedLaw:
    people, events = tally.people, tally.events
    counts = people[:, None] if events is None else np.stack([events, people - events], axis=2)
    sizes = counts.sum(axis=2)
    sources = np.count_nonzero(sizes, axis=0)
    alpha, fitted = np.ones(counts.shape[1:]), np.zeros(len(sources), bool)
    if given is not None:
        k, finding = given, f"its concentration is set to {given:g}."
    else:
        # A law with one population, or with all its people in one category, says nothing of the spread.
        fitted = (sources > 1) & (counts.any(axis=0).sum(axis=1) > 1)
        _check_spread(evidence, sizes, fitted)
        ceiling = float(sizes.sum(axis=0).max())
        mean, k = maximise(counts[:, fitted], ceiling) if fitted.any() else (alpha[fitted], ceiling)
        alpha[fitted], finding = k * mean, _finding(k, ceiling, int(sources.max()))
    rest = (sources > 0) & ~fitted
    alpha[rest] = k * average(counts[:, rest], k)

    notes = (f"The prior rests on {_extent(evidence, people)}; {finding}", *_losses(evidence, tally))
    if (unseen := ~people.any(axis=0)).any():
        fate = f"keep {_percent(alpha[0, unseen].sum() / k)} of the prior's mean" if events is None else None
        notes += (
            f"Strata without evidence ({unseen.sum():,} of {unseen.size:,}) {fate or 'get a uniform prior'}: "
            f"{listing(block.axis.index[unseen], 4)}.",
        )
    if events is None:
        return FittedLaw(FittedDirichlet(alpha[0], notes=notes), k, tally)
    return FittedLaw(FittedBeta(alpha[:, 0], alpha[:, 1], notes=notes), k, tally)


def _check_spread(evidence: Evidence, sizes: np.ndarray, fitted: np.ndarray) -> None:
    sources = int(np.count_nonzero(sizes, axis=0).max())
    if sources < LEAST_POPULATIONS:
        raise ValueError(
            f"How much populations differ cannot be learnt from fewer than three groups, and at most {sources} "
            f"group(s) by {listing(evidence.group)} have evidence for any one stratum. Add some, or give "
            f"{option('concentration')}."
        )
    if sizes[:, fitted if fitted.any() else slice(None)].max() <= 1:
        raise ValueError(
            f"No population of {listing(evidence.group)} has more than one person to compare. Use a coarser "
            f"group, or name the column that counts people with {option('counts')}."
        )


def _finding(k: float, ceiling: float, populations: int) -> str:
    if k <= 1.001 * LEAST_CONCENTRATION:
        raise ValueError(
            "Each population of the evidence has a single value here, so their spread is unbounded. "
            f"Choose a group whose populations overlap, or give {option('concentration')}."
        )
    if k == ceiling:
        return (
            "they differ by no more than chance, so its concentration is capped at the evidence's size, "
            f"{k:,.0f}. If real populations differ more, give {option('concentration')}."
        )
    rough = " (rough, and on average too high, from so few)" if populations < FEW_POPULATIONS else ""
    return f"its fitted concentration is {format_number(k)}{rough}."


def _extent(evidence: Evidence, people: np.ndarray) -> str:
    size = f"{people.sum():,.0f} people"
    if evidence.sampled:
        size = f"a survey worth {size}"
    return f"{size} in {people.any(axis=1).sum():,} population(s)" if evidence.group else size


def _losses(evidence: Evidence, tally: Tally) -> list[str]:
    notes = []
    if tally.gaps:
        gaps = ", ".join(f"{count:,} row(s) lack {name}" for name, count in tally.gaps.items())
        notes.append(f"{_percent(tally.missing)} of the evidence was dropped as missing: {gaps}.")
    if tally.outside:
        such = f", such as {listing(tally.foreign, 4)}" if tally.foreign else ""
        notes.append(
            f"{_percent(tally.outside)} of the evidence was dropped: it lies in strata that the study lacks{such}."
        )
    if absent := np.array(evidence.populations)[~tally.people.any(axis=1)].tolist():
        notes.append(f"Populations with no evidence for this space: {listing(absent)}.")
    return notes


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


@dataclass(frozen=True, eq=False, repr=False)
class EmpiricalFit(Displayed):
    """What `Empirical` comes to in one space.

    Attributes
    ----------
    table
        A row per stratum: the study's value (`assumed`), the prior's `mean` and central 90% range (`low`,
        `high`), the `people` behind it, and the parameters `alpha` and, for rates, `beta`.
    concentration
        The prior's spread is that of a sample of this many people.
    populations
        Each population's own shares or rates, a column each; NaN where it has no evidence.
    sizes
        The people counted in each population; for a survey, its effective size.
    dropped_missing, dropped_outside
        The shares of the evidence's weight that lack a value, and that lie in strata that the study lacks.
    without_evidence
        The labels of the strata in which the evidence has nobody.
    """

    space: str
    table: pd.DataFrame
    concentration: float
    populations: pd.DataFrame
    sizes: pd.Series
    dropped_missing: float
    dropped_outside: float
    without_evidence: tuple[str, ...]
    notes: tuple[str, ...]

    @classmethod
    def _from(cls, space: str, block: Block, fitted: FittedLaw, labels: list[str]) -> "EmpiricalFit":
        law, tally, strata = fitted.law, fitted.tally, block.axis.index
        people, names = tally.people, pd.Index(labels, name="population")
        if isinstance(law, FittedBeta):
            mean, parameters = law.alpha / (law.alpha + law.beta), {"alpha": law.alpha, "beta": law.beta}
            observed = pd.DataFrame(tally.events, names, strata) / people
        else:
            mean, parameters = law.alpha / law.alpha.sum(), {"alpha": law.alpha}
            observed = pd.DataFrame(people, names, strata).div(people.sum(axis=1), axis=0)
        columns = {
            "assumed": block.assumed,
            "mean": mean,
            "low": law.quantile(0.05),
            "high": law.quantile(0.95),
        }
        return cls(
            space,
            pd.DataFrame(columns | {"people": people.sum(axis=0)} | parameters, strata),
            fitted.concentration,
            observed.T,
            pd.Series(people.sum(axis=1), names, name="people"),
            tally.missing,
            tally.outside,
            tuple(strata[~people.any(axis=0)]),
            law.notes,
        )

    @property
    def mean(self) -> pd.Series:
        """The prior's mean share or rate, by stratum."""
        return self.table["mean"]

    @property
    def dropped(self) -> float:
        """The share of the evidence's weight that was left out, for either reason."""
        return self.dropped_missing + self.dropped_outside

    def _summary(self) -> Summary:
        shown = pd.concat(
            [self.table[["assumed", "mean", "low", "high"]], self.populations.iloc[:, :6]], axis=1
        )
        title = f"Empirical prior for {self.space}: concentration {format_number(self.concentration)}"
        return Summary(title, self.notes, shown)
