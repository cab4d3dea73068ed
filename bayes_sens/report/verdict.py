"""The verdict: how likely the decision is to be wrong, and because of what, in words that need no manual."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from bayes_sens.core.display import Summary, format_chance, format_number, series
from bayes_sens.core.problem import Decision, Problem
from bayes_sens.optimize import ConvergenceError, WorstCase, solve, worst_case
from bayes_sens.sampling.adjusted import DRAWS, Adjusted, adjusted
from bayes_sens.spaces import CovariateShift, Joint, MeanShift, MissingOutcomes, decision_of
from bayes_sens.spaces.mean_shift import modifier
from bayes_sens.spaces.missing import outcome_range
from bayes_sens.study import Study
from bayes_sens.study.omission import Omission, omissions
from bayes_sens.study.posterior import Posterior
from bayes_sens.yardsticks import e_value, lambda_value, robustness_value
from bayes_sens.yardsticks.constant import Constant

SAMPLING, CONFOUNDING, POPULATION = "Sampling error", "Hidden confounding", "Another population"
MISSING, MODEL, TOGETHER = "Missing outcomes", "Wrong outcomes or model", "All together"
FINDING = 0.05  # the adjusted p-value below which a covariate is said to change the effect
# Over the root of an arm's size: the standard errors that omitting pure noise hardly ever passes.
NOISE_MOVE = 4
CONCLUSIONS = {
    0.01: "is very likely right",
    0.05: "is likely right",
    0.2: "is in some doubt",
    0.55: "is not settled",
    1.1: "is more likely wrong than right",
}
NAME_WIDTH = 40
ARMS = ((1, "with"), (0, "without"))


@dataclass(frozen=True)
class Doubt:
    """One way for the decision to be wrong."""

    tipping: str  # what would have to be true
    space: Any = None
    prior: Any = None
    assumes: str = ""  # what the prior says
    blame: str = ""  # for when it is the largest source of doubt


@dataclass(frozen=True, eq=False)
class Verdict:
    study: Study
    delta: float
    population: tuple[CovariateShift, Any] | None  # a space and a prior from evidence
    seed: int

    @cached_property
    def doubts(self) -> dict[str, Doubt]:
        found = {
            SAMPLING: self._sampling(),
            CONFOUNDING: self._confounding(),
            POPULATION: self._population(),
            MISSING: self._missing(),
            MODEL: self._model(),
        }
        return {name: doubt for name, doubt in found.items() if doubt}

    @cached_property
    def adjusted(self) -> dict[str, Adjusted]:
        """The effect under each source that has a prior, and under all together."""
        if self.study.uncertainty is None:
            return {}
        rated = [name for name, doubt in self.doubts.items() if doubt.space]
        parts = self._under(self._modelled or self.study, rated)
        if self._modelled in (None, self.study):
            return parts
        # The outcomes were dropped, so only the rows that need them are of the study that models them.
        return (
            parts | self._under(self.study, [n for n in rated if n != MISSING]) | {TOGETHER: parts[TOGETHER]}
        )

    def _under(self, study: Study, names: Sequence[str]) -> dict[str, Adjusted]:
        spaces, priors = [self.doubts[n].space for n in names], [self.doubts[n].prior for n in names]
        space, prior = (Joint(spaces), priors) if len(names) > 1 else (*spaces, *priors) or (None, None)
        whole = adjusted(study, space, prior, replace(self.decision, means=study.means), DRAWS, self.seed)
        return dict(zip([SAMPLING, *names], whole.parts.values(), strict=False)) | {TOGETHER: whole}

    @cached_property
    def _modelled(self) -> Study | None:
        """The study with its missing outcomes modelled, if it has any and they can be."""
        with suppress(ValueError):
            return None if (study := self.study.with_missing()).rows.sample.seen.all() else study
        return None

    @cached_property
    def table(self) -> pd.DataFrame:
        rows = {name: doubt.tipping for name, doubt in self.doubts.items()}
        if len(self.adjusted) > 2:
            rows[TOGETHER] = f"some mix of {series([name.lower() for name in self.adjusted][:-1])}"
        p_wrong = [self.adjusted[name].p_wrong if name in self.adjusted else np.nan for name in rows]
        return pd.DataFrame(
            {"tipping_point": rows.values(), "p_wrong": p_wrong}, pd.Index(list(rows), name="source")
        )

    def summary(self) -> Summary:
        shown = self.table.assign(p_wrong=self.table["p_wrong"].map(self._chance)).rename_axis(
            "What could go wrong"
        )
        shown.columns = pd.Index(["What would have to be true", "p_wrong"])
        after = list(self._conclusion())
        if measures := ", ".join(map(" ".join, self.measures.items())):
            after.append(f"The confounding that is needed, in other measures: {measures}.")
        treatment = _level(self.study.treatment, self.study.rows.source.treated)
        title = f"The effect of {treatment} on {_name(self.study.outcome)}"
        return Summary(title, [self._opening()], shown, after=after, prose=True)

    @cached_property
    def decision(self) -> Decision:
        return decision_of(self.study, self.delta)

    @property
    def _measure(self) -> str:
        study = self.study
        if study.binary_outcome:
            return f"the risk of {_level(study.outcome, study.rows.source.event)}"
        return f"mean {_name(study.outcome)}"

    def _amount(self, value: float, unit: str = "%") -> str:
        value = value if abs(value) > self.study.tolerance else 0.0
        return f"{format_number(100 * value)}{unit}" if self.study.binary_outcome else format_number(value)

    def _effect(self, value: float, unit: str = " points") -> str:
        return format_number(value) if self.study.scale == "ratio" else self._amount(value, unit)

    @property
    def _least(self) -> float:
        """The least probability worth showing. A posterior cannot vouch for one below a single draw's share."""
        draws = (
            len(self.study.uncertainty.deviations[0])
            if isinstance(self.study.uncertainty, Posterior)
            else np.inf
        )
        return max(10.0 ** math.ceil(math.log10(1 / draws + 1e-9) - 1e-3), 1e-4)

    def _chance(self, p: float) -> str:
        if math.isnan(p):
            return "not rated"
        return f"< {self._least:g}" if p < self._least else f"{p:.4f}" if p < 1e-3 else format_chance(p)

    def _percent(self, p: float) -> str:
        return f"under {100 * self._least:g}%" if p < self._least else f"{_rough(100 * p)}%"

    def _opening(self) -> str:
        study, (control, treated) = self.study, map(self._amount, self.study.means)
        among = "Among the treated, " if study.estimand == "att" else "Other things being equal, "
        if not study.covariates and not study.rows.fitted.is_supplied:
            among = "With no adjustment, "
        where = "" if study.rows.target is None else " in the target population"
        interval = ""
        if study.uncertainty:
            interval = " (95% interval {} to {})".format(*(self._effect(end, "") for end in study.interval()))
        in_points = study.binary_outcome and study.scale != "ratio"
        threshold = (
            f"{100 * self.delta:,.10g}{' points' if self.delta else ''}"
            if in_points
            else f"{self.delta:,.10g}"
        )
        return (
            f"{among}{self._measure}{where} is {treated} with treatment and {control} without: a {study.scale} of "
            f"{self._effect(study.estimate, ' percentage points')}{interval}, so the decision is that it is "
            f"{'above' if self.decision.sign > 0 else 'below'} {threshold}."
        )

    def _sampling(self) -> Doubt:
        study = self.study
        if study.uncertainty is None:
            return Doubt("this study cannot show its sampling error")
        errors = (
            abs(study.contrast.link(study.estimate) - study.contrast.link(self.delta)) / study.standard_error
        )
        tipping = f"the estimate is off by {_rough(errors)} standard errors, by chance alone"
        return Doubt(tipping, blame="sampling error")

    @cached_property
    def benchmark(self) -> Omission | None:
        """The strongest covariate. One that moves neither arm, as a constant does not, is no yardstick."""
        moving = [each for each in omissions(self.study) if abs(each.missed).max() > self.study.tolerance]
        return max(moving, key=lambda each: abs(each.bias), default=None)

    @cached_property
    def yardstick(self) -> str:
        """The strongest covariate, by name only if noise would not have moved the estimate as far."""
        study, total = self.study, self.study.cells.total
        errors = (NOISE_MOVE + math.log(len(study.covariates) or 1)) / math.sqrt(
            min(total.n_control[0], total.n_treated[0])
        )
        noise = errors * study.standard_error
        named = self.benchmark and not abs(self.benchmark.bias) <= noise
        return _name(self.benchmark.name) if named and self.benchmark else "any measured covariate"

    def _confounding(self) -> Doubt:
        constant = Constant.of(self.study, self.delta)
        block, both = constant.block, np.array([1.0, -1.0])
        common, phrases = constant.tipping(both, capped=True), []
        if self.benchmark and np.isfinite(
            times := abs(constant.tipping(block.strength(self.benchmark.point(block)), capped=True))
        ):
            phrases.append(
                f"a confounder {_rough(times) if times < 1000 else 'over 1,000'} times as strong as {self.yardstick}"
            )
        if np.isnan(common):
            phrases.append("no bias that is the same in both arms is enough")
        elif block.logarithmic:
            noun = "risk" if self.study.binary_outcome else self._measure
            phrases.append(
                f"the treated had {format_number(math.exp(common))} times the {noun} of like controls anyway"
            )
        else:
            side = "above" if common > 0 else "below"
            phrases.append(
                f"the treated were {_rough(abs(common))} standard deviations {side} like controls anyway"
            )
        phrases += [f"E-value {self.measures['E-value']}"] if "E-value" in self.measures else []
        if self.benchmark is None:
            return Doubt("; ".join([*phrases, "there is no covariate to compare that with"]))
        assumes = f"a hidden confounder is about as strong as {self.yardstick} or weaker"
        return Doubt("; ".join(phrases), block.space, None, assumes, "hidden confounding")

    def _population(self) -> Doubt | None:
        study = self.study
        if not study.covariates:
            return None
        space, prior = self.population or (MeanShift(of=study.covariates), None)
        assumes = "the people decided for differ by about a quarter of a standard deviation in each covariate"
        if self.population:
            names = series(map(_name, space.covariates))
            assumes = f"the people decided for differ only in {names}, as the evidence says they may"
        if study.uncertainty is None:
            return Doubt("without sampling error, no covariate can be shown to change the effect")
        name, p_value = modifier(study)
        if p_value > FINDING:
            tipping = "the effect would have to vary between people, and no covariate clearly changes it"
            return Doubt(
                tipping, space, prior, assumes, "the population, since the data say little of who benefits"
            )
        continuous = study.rows.sample.covariates[name].values is not None
        try:
            worst = worst_case(
                study, MeanShift(of=[name]) if continuous else CovariateShift(by=[name]), delta=self.delta
            )
            tipping = _move(worst) if worst.reachable and not worst.thin_strata else ""
        except (ValueError, ConvergenceError):  # the reversal rests on a handful of rows
            tipping = ""
        varies = f"the effect varies with {_name(name)}"
        tipping = (
            f"{tipping}; {varies}"
            if tipping
            else f"{varies}, but no shift in it that the data support is enough"
        )
        return Doubt(
            tipping,
            space,
            prior,
            assumes,
            "the population" + (f", since {varies}" if name in space.covariates else ""),
        )

    def _missing(self) -> Doubt | None:
        if (study := self._modelled) is None:
            if not (dropped := self.study.dropped.get(self.study.outcome)):
                return None
            tipping = f"the people who were dropped for lack of one ({dropped:,}) differ from the rest"
            return Doubt(tipping, assumes="people with no outcome are like the rest")
        space, within = MissingOutcomes(), "" if study.binary_outcome else " within the observed range"
        bounds, problem = space.bounds(study), space.bind(study, replace(self.decision, means=study.means))
        if problem.excess <= 0:
            tipping = "nothing more"
        elif bounds.lower < self.delta < bounds.upper:
            tipping = self._unseen(problem, outcome_range(study))
        else:
            tipping = f"no values of them{within} are enough"
        if study is not self.study:
            tipping += f"; with their rows kept the estimate is {self._effect(study.estimate)}"
        if np.isfinite(bounds.upper):
            ends = f"{self._effect(bounds.lower, '')} to {self._effect(bounds.upper)}"
            tipping += f"; whatever they are{within}, the estimate is {ends}"
        assumes = "people with no outcome have about half to twice the odds of like people"
        if not study.binary_outcome:
            assumes = "people with no outcome are within about 0.7 standard deviations of like people"
        return Doubt(tipping, space, None, assumes, "the missing outcomes")

    def _unseen(self, problem: Problem, ends: tuple[float, float]) -> str:
        """Say what the missing outcomes would have to be: the worst case, with each arm's kept in range."""
        if not (worst := solve(problem)).reachable:
            return "some people with no outcome differ from everyone in their arm who has one"

        def at(times: float) -> np.ndarray:
            return (problem.assumed + times * (worst.point - problem.assumed)).clip(*ends)

        point = worst.point
        if not np.allclose(at(1), point) and problem.margin(at(1e6)) < 0:
            point = at(brentq(lambda times: problem.margin(at(times)), 0, 1e6))
        arms = [
            f"{self._amount(point[arm])} {how} treatment (not {self._amount(problem.assumed[arm])})"
            for arm, how in ARMS
            if problem.free[arm]
        ]
        return f"among people with no outcome, {self._measure} is {' and '.join(arms)}"

    def _model(self) -> Doubt:
        """It has no calibrated prior, so it gets a tipping point and no probability."""
        needed = self.study.means - self.decision.margin(*self.study.means) / self.decision.weights
        least, most = (
            -np.inf if self.study.negative_outcome else 0,
            1 if self.study.binary_outcome else np.inf,
        )
        arms = [
            f"{self._amount(needed[arm])} {how} treatment"
            for arm, how in ARMS
            if least <= needed[arm] <= most
        ]
        return Doubt(
            f"{self._measure} is really {', or '.join(arms)}"
            if arms
            else "both arms' outcomes are wrong at once"
        )

    @cached_property
    def _blame(self) -> str:
        """The source of over half of the estimate's mean squared error, which counts a prior's lean with its spread."""
        names, estimate = list(self.adjusted)[:-1], self.study.contrast.link(self.study.estimate)
        errors = np.array([np.mean((self.adjusted[n].mixture.spread.centre - estimate) ** 2) for n in names])
        errors[0] = np.mean(self.adjusted[TOGETHER].mixture.spread.scale ** 2)
        return (
            self.doubts[names[errors.argmax()]].blame
            if len(names) > 1 and errors.max() > errors.sum() / 2
            else ""
        )

    def _conclusion(self) -> Iterator[str]:
        if not self.adjusted:
            yield "With no sampling error there is no chance of a wrong decision to give, only these tipping points."
            return
        whole = self.adjusted[TOGETHER]
        conclusion = next(words for limit, words in CONCLUSIONS.items() if whole.p_wrong < limit)
        blame = (
            f", and the largest source of doubt is {self._blame}"
            if whole.p_wrong >= 0.01 and self._blame
            else ""
        )
        assumed = [doubt.assumes for doubt in self.doubts.values() if doubt.assumes]
        assumed += [] if self.benchmark else ["there is no hidden confounding"]
        yield (
            f"The decision {conclusion}: the chance that it is wrong is {self._percent(whole.p_wrong)}{blame}. That "
            f"assumes that {'; that '.join(assumed)}; and that the outcomes and their model are right."
        )
        yield "p_wrong is the chance that the decision is wrong, from that row and sampling error together."

    @cached_property
    def measures(self) -> dict[str, str]:
        """Those of the peers' measures that this study has. Where one is left out, its own function says why."""
        found = {}
        for name, measure in {
            "E-value": e_value,
            "robustness value": robustness_value,
            "Lambda": lambda_value,
        }.items():
            with suppress(ValueError):
                if np.isfinite(value := measure(self.study, delta=self.delta).estimate):  # type: ignore[operator]
                    found[name] = (
                        f"{_rough(100 * value)}%" if measure is robustness_value else format_number(value)
                    )
        return found


def _move(worst: WorstCase) -> str:
    (block,) = worst.problem.blocks
    return textwrap.shorten(block.move(worst.point, block.leading(worst.point)), 240, placeholder=" …")


def _name(text: str) -> str:
    return text if len(text) <= NAME_WIDTH else f"{text[: NAME_WIDTH - 1]}…"


def _level(column: str, level: str | None) -> str:
    return _name(column) + (f" = {_name(level)}" if level else "")


def _rough(value: float) -> str:
    return format_number(value, value / 10)
