"""The marginal sensitivity model (Tan): a hidden confounder moves anyone's odds of treatment by at most Lambda.

An arm's counterfactual mean is then highest when its outcomes above a quantile Q are weighted by Lambda and the rest by
1 / Lambda. That adds a gap to the model's mean: the conditional mean of the excess (Lambda^sign(Y - Q) - 1)(Y - Q).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.sparse import issparse

from bayes_sens.core.checks import finite, fraction
from bayes_sens.core.display import Summary, format_number
from bayes_sens.core.quantiles import CellQuantiles, LinearQuantiles
from bayes_sens.study import Study
from bayes_sens.study.models import Fitted, Model, Models
from bayes_sens.study.units import unseen_events
from bayes_sens.yardsticks.bounds import ConfoundingBounds, TippingStrength
from bayes_sens.yardsticks.influence import Influence

MAX_LAMBDA = 1000.0
FEW_EVENTS = 10
QUANTILE_ROWS = 10_000  # of an arm. An error in Q widens a bound only by its square.


class Arm:
    """How far an arm's mean can move. `side` is 1 for up and -1 for down."""

    def __init__(self, people: Influence, arm: int) -> None:
        self.people, self.arm, self.name = people, arm, f"mu{arm}"
        self.own = (people.treated == arm) & people.seen
        self.unseen = people.population * (people.treated != arm)
        self.residual = people.rows.residuals * self.own
        # How much of the other arm each outcome stands for, in the correction that a weighting estimator makes.
        self.others: Any = people.stands_for(arm)[1] if people.rows.method.weighs else 0.0

    def reach(self, odds: Any, side: int) -> Any:
        raise NotImplementedError

    def parts(self, odds: float, side: int) -> np.ndarray:
        """Return what each record adds to the bound on the arm's mean, directly and through the models."""
        raise NotImplementedError

    def jumps(self, side: int) -> np.ndarray:
        """Return the values of Lambda at which `reach` jumps."""
        return np.empty(0)

    def doubt(self, odds: float, side: int) -> float:
        """Return the standard error that the records cannot show."""
        return 0.0

    @cached_property
    def model(self) -> Model:
        """The outcome model or, in place of a supplied one, the default."""
        model = self.people.rows.fitted.model(self.name)
        return Fitted(self.people.sample, Models("cells")).model(self.name) if model.design is None else model

    def projected(self, part: np.ndarray) -> np.ndarray:
        """Regress a weighted response on the model's terms."""
        design, root = self.model.design, self.model.root
        return (design @ (root @ (root.T @ (design.T @ self.people.sample.total(part)))))[self.people.row]

    def through_model(self, slope: np.ndarray) -> np.ndarray:
        """Return each outcome's weight in a total that has these derivatives in the model's predictions."""
        link = np.broadcast_to(self.model.link, len(self.people.sample))[self.people.row]
        return self.own * self.people.records.weight * self.projected(slope * link)

    @cached_property
    def imputes(self) -> bool:
        """Whether the bound errs only through a default model. Any other borrows the error of AIPW."""
        rows = self.people.rows
        return not rows.method.weighs and rows.fitted.model(self.name).design is not None

    @cached_property
    def stands_for(self) -> np.ndarray:
        return self.through_model(self.unseen) if self.imputes else self.people.stands_for(self.arm)[1]

    @cached_property
    def mean_parts(self) -> np.ndarray:
        people = self.people
        if not self.imputes:
            return people.aipw(self.arm)
        return (
            people.population * people.predicted(self.name)
            + self.through_model(people.population) * self.residual
        )


class Unconfounded(Arm):
    """The treated arm of the ATT, whose mean is seen."""

    def reach(self, odds: Any, side: int) -> Any:
        return 0.0 * odds

    def parts(self, odds: float, side: int) -> np.ndarray:
        return self.mean_parts


class BinaryArm(Arm):
    """The gap is (Lambda - 1) m up to a Lambda of (1 - m) / m, and (1 - 1 / Lambda)(1 - m) from there."""

    def __init__(self, people: Influence, arm: int) -> None:
        super().__init__(people, arm)
        self._sorted = cache(self._sort)

    def _risk(self, side: int) -> np.ndarray:
        risk = self.people.predicted(self.name)
        return risk if side > 0 else 1 - risk

    def _sort(self, side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each Lambda at which a row turns, and the factors of Lambda - 1 and 1 - 1 / Lambda between them."""
        risk = self._risk(side)
        first = self.unseen * risk + side * self.others * self.residual
        second = self.unseen - first
        turning = np.flatnonzero((risk < 0.5) & ((first != 0) | (second != 0)))
        turning = turning[np.argsort(-risk[turning])]
        turns = 1 / risk[turning].clip(1e-300) - 1
        still = np.r_[first[turning][::-1].cumsum()[::-1], 0]
        return turns, still, second @ (risk >= 0.5) + np.r_[0, second[turning].cumsum()]

    def reach(self, odds: Any, side: int) -> Any:
        turns, first, second = self._sorted(side)
        turned = np.searchsorted(turns, odds)
        return side * ((odds - 1) * first[turned] + (1 - 1 / odds) * second[turned])

    def jumps(self, side: int) -> np.ndarray:
        return self._sorted(side)[0] if self.people.rows.method.weighs else np.empty(0)

    def doubt(self, odds: float, side: int) -> float:
        """With few events, Lambda also multiplies those that happened not to occur."""
        count = self.people.records.count * self.own
        risk = count @ self.people.records.outcome / count.sum()
        if min(risk, 1 - risk) * count.sum() >= FEW_EVENTS:
            return 0.0
        slope = odds if side * (0.5 - risk) > 0 else 1 / odds
        return unseen_events(risk, count.sum()) * (1 + self.unseen.sum() * (slope - 1))

    def parts(self, odds: float, side: int) -> np.ndarray:
        risk = self._risk(side)
        turned = risk > 1 / (1 + odds)
        slope = np.where(turned, 1 / odds - 1, odds - 1)
        pull = self.through_model(self.unseen * slope) if self.imputes else self.stands_for * slope
        return self.mean_parts + side * self.unseen * slope * (risk - turned) + pull * self.residual


class ContinuousArm(Arm):
    """Q and the gap have the outcome model's terms: they are exact in cells, and otherwise linear."""

    def __init__(self, people: Influence, arm: int) -> None:
        super().__init__(people, arm)
        design, row = self.model.design, people.records.row[self.own]
        self._y, weight = self.residual[self.own], people.records.weight[self.own]
        self._quantile: Callable[[float], np.ndarray]
        if issparse(design):
            self._quantile = CellQuantiles(design.indices[row], self._y, weight)
        else:
            features = (design @ self.model.root)[row]
            self._quantile = LinearQuantiles(features, self._y, weight, QUANTILE_ROWS)
        self._pull = (self.through_model(self.unseen - self.others) + self.others)[self.own]

    def _excess(self, odds: float, side: int) -> np.ndarray:
        if odds == 1:
            return np.zeros(len(self._y))
        beyond = side * (self._y - self._quantile((odds if side > 0 else 1) / (1 + odds)))
        return np.maximum((odds - 1) * beyond, (1 / odds - 1) * beyond)

    def reach(self, odds: Any, side: int) -> Any:
        return side * max(self._pull @ self._excess(odds, side), 0)

    def parts(self, odds: float, side: int) -> np.ndarray:
        excess = np.zeros(len(self.own))
        excess[self.own] = self._excess(odds, side)
        gap = self.projected(self.people.records.weight * excess)
        return self.mean_parts + side * (self.unseen * gap + self.stands_for * (excess - gap))


class TabulatedArm(Arm):
    """Of a table of means: the widest gap that any outcome with the arm's standard deviation can have."""

    def reach(self, odds: Any, side: int) -> Any:
        return side * self.unseen.sum() * self.people.rows.residual_sd[self.arm] * (odds - 1) / np.sqrt(odds)


class MarginalModel(Influence):
    def __init__(self, study: Study) -> None:
        super().__init__(study)
        kind: type[Arm] = BinaryArm if study.binary_outcome else ContinuousArm
        if kind is ContinuousArm and self.rows.source.means_only:
            kind = TabulatedArm
            self.notes.append(
                "The table gives only the outcome's spread, so this allows for the worst shape that it could have."
            )
        self.arms = kind(self, 0), (Unconfounded if self.rows.method.of_treated else kind)(self, 1)

    def means(self, odds: Any, side: int) -> tuple[Any, Any]:
        """Return the arms' means at the least effect, or at the greatest if `side` is 1."""
        (mean0, mean1), (control, treated) = self.study.means, self.arms
        return mean0 + control.reach(odds, -side), mean1 + treated.reach(odds, side)

    def effect(self, means: tuple[Any, Any], side: int) -> float:
        if not self.study.contrast.allows(min(means)):  # a ratio, one of whose means can reach 0
            return math.inf if side > 0 else 0.0
        return float(self.study.contrast(*means))

    def confidence_bound(self, odds: float, side: int, level: float) -> float:
        if not self.known:
            return math.nan
        contrast, means = self.study.contrast, self.means(odds, side)
        if not contrast.allows(min(means)):
            return self.effect(means, side)
        reach = side * self.quantile(0.5 + level / 2) * self._correction * self._error(odds, side, means)
        return float(contrast.unlink(contrast.linked(*means) + reach))

    def _error(self, odds: float, side: int, means: Any) -> float:
        slopes = self.study.contrast.gradient(np.array(means), np.zeros(2))
        part = slopes[0] * self.arms[0].parts(odds, -side) + slopes[1] * self.arms[1].parts(odds, side)
        doubts = slopes * [self.arms[0].doubt(odds, -side), self.arms[1].doubt(odds, side)]
        return math.sqrt(self.covariance([self.of(part)])[0, 0] + doubts @ doubts)

    @cached_property
    def _correction(self) -> float:
        if self.as_published:
            return math.sqrt(1 + 1 / (self.records.count.sum() - 1))
        return self.study.standard_error / (self._error(1.0, 1, self.study.means) or 1.0)

    def tipping(self, delta: float) -> float:
        """Return the least Lambda at which a bound reaches delta."""
        side = self.side(delta)

        def margin(log_odds: Any) -> Any:
            return -side * self.study.contrast.excess(*self.means(np.exp(log_odds), side), delta)

        if margin(0.0) <= self.study.tolerance:
            return 1.0
        once = cache(margin)
        steps = [0.0, 0.4, 1.0, 2.0, 4.0, math.log(MAX_LAMBDA)]
        if (end := next((at for at in steps if once(at) <= 0), None)) is None:
            return math.inf
        start = steps[steps.index(end) - 1]
        jumps = np.log(np.r_[self.arms[0].jumps(-side), self.arms[1].jumps(side)])
        if len(jumps := np.sort(jumps[(jumps > 1e-11) & (jumps < end)])):  # it may cross, and jump back
            grid = np.r_[0, np.add.outer(jumps, [-1e-12, 1e-12]).ravel(), end]
            first = (margin(grid) <= 0).argmax()
            start, end = grid[first - 1 : first + 1]
        return math.exp(brentq(once, start, end, xtol=1e-10))

    def limit(self, tipping: float, delta: float, level: float) -> float:
        side = self.side(delta)

        @cache
        def margin(log_odds: float) -> float:
            return float(np.arctan(side * (delta - self.confidence_bound(math.exp(log_odds), side, level))))

        if not self.known:
            return math.nan
        steps = np.linspace(
            0, math.log(min(tipping, MAX_LAMBDA)), 9 if self.study.binary_outcome else 2
        ).tolist()
        if (first := next((i for i, at in enumerate(steps) if margin(at) <= 0), None)) is None:
            return tipping
        return math.exp(brentq(margin, steps[first - 1], steps[first], xtol=1e-10)) if first else 1.0


@dataclass(frozen=True, eq=False, repr=False)
class LambdaValue(TippingStrength):
    """The tipping Lambda of the estimate and, as `limit`, of its confidence interval."""

    def _summary(self) -> Summary:
        def shown(value: float) -> str:
            return format_number(value) if value < math.inf else f"over {MAX_LAMBDA:,.0f}"

        sentences = [
            f"To take the estimate to {self.delta:g}, a hidden confounder would need to multiply or divide some "
            f"people's odds of treatment by {shown(self.estimate)}, beyond the measured covariates."
        ]
        if not math.isnan(self.limit):
            sentences.append(f"For the {100 * self.level:g}% interval to reach it, {shown(self.limit)}.")
        return Summary(f"Lambda {shown(self.estimate)}", [*sentences, *self.notes])


def lambda_bounds(study: Study, Lambda: float, *, level: float = 0.95) -> ConfoundingBounds:
    """Bound the effect if a hidden confounder multiplies or divides the odds of treatment by at most `Lambda`.

    The bounds are sharp: the plug-in under imputation, and those of Dorn, Guo and Kallus under AIPW. Under IPW they lie
    as far from the estimate as under AIPW. `low` and `high` are the outer ends of each bound's two-sided interval.

    Examples
    --------
    >>> bounds = bs.lambda_bounds(study, 1.5)
    >>> bounds.low < bounds.lower < study.estimate < bounds.upper < bounds.high
    True
    """
    if not 1 <= (odds := finite("Lambda", Lambda)) <= MAX_LAMBDA:
        raise ValueError(
            f"Lambda must be from 1, which is no confounding, to {MAX_LAMBDA:,.0f}; got {Lambda!r}. It bounds an odds "
            "ratio both ways, so give 2 for odds that may halve or double, and not its log."
        )
    model, level = MarginalModel(study), fraction("level", level)
    lower, upper = (model.effect(model.means(odds, side), side) for side in (-1, 1))
    low, high = (model.confidence_bound(odds, side, level) for side in (-1, 1))
    return ConfoundingBounds(
        lower, upper, low, high, f"Lambda = {odds:g}", f"a {100 * level:g}% interval", tuple(model.notes)
    )


def lambda_value(study: Study, delta: float | None = None, *, level: float = 0.95) -> LambdaValue:
    """Return the least Lambda at which `lambda_bounds` reaches `delta`; infinite if none up to 1,000 does.

    `limit` is the same for the confidence interval, and 1 if that covers `delta` already.

    Examples
    --------
    >>> result = bs.lambda_value(study)
    >>> 1 < result.limit < result.estimate < 2
    True
    """
    model, level = MarginalModel(study), fraction("level", level)
    estimate = model.tipping(delta := study.contrast.threshold(delta))
    return LambdaValue(
        estimate, delta, level, tuple(model.notes), partial(model.limit, estimate, delta, level)
    )
