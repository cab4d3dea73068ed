"""Every estimator makes each arm's mean outcome a weighted mean of A + B: the part seen, and the counterfactual."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from bayes_sens.core.checks import choice

# By model: "propensity", "mu0", "mu1" and, where outcomes are missing, "seen0" and "seen1".
Predictions = Mapping[str, np.ndarray]
ArmTerms = tuple[np.ndarray, np.ndarray]

ESTIMANDS = {"ate": "average effect", "att": "average effect among the treated"}


@dataclass(frozen=True)
class Estimator:
    estimand: str

    name: ClassVar[str]
    label: ClassVar[str]
    words: ClassVar[str]
    models_outcome: ClassVar[bool] = True
    weighs: ClassVar[bool] = True  # by the propensity

    @property
    def of_treated(self) -> bool:
        return self.estimand == "att"

    def population(self, treated: np.ndarray) -> np.ndarray:
        """Return 1 for the rows that the estimand is about."""
        return 1.0 * treated if self.of_treated else np.ones(len(treated))

    def uses(self, model: str) -> bool:
        return self.models_outcome if model.startswith("mu") else self.weighs

    def tuned(
        self, treated: np.ndarray, y: np.ndarray, seen: np.ndarray, weight: np.ndarray, p: Predictions
    ) -> Self:
        """Return the estimator with any constants that it takes from the whole sample."""
        return self

    def terms(
        self, arm: int, treated: np.ndarray, y: np.ndarray, seen: np.ndarray, p: Predictions
    ) -> ArmTerms:
        a, b = self._terms(arm, treated == arm, y, seen, p)
        if self.of_treated:
            return (a, 0 * b) if arm else (0 * a, b)
        return a, b

    def _terms(self, arm: int, own: np.ndarray, y: np.ndarray, seen: np.ndarray, p: Predictions) -> ArmTerms:
        raise NotImplementedError


class Imputation(Estimator):
    name, label, words = "imputation", "imputation", "outcome imputation"
    weighs = False

    def _terms(self, arm: int, own: np.ndarray, y: np.ndarray, seen: np.ndarray, p: Predictions) -> ArmTerms:
        return own * p[f"mu{arm}"], ~own * p[f"mu{arm}"]


class Aipw(Estimator):
    name, label, words = "aipw", "AIPW", "augmented inverse probability weighting"

    def _terms(self, arm: int, own: np.ndarray, y: np.ndarray, seen: np.ndarray, p: Predictions) -> ArmTerms:
        mu, (itself, others) = self._centre(arm, p), self._stands_for(arm, own, seen, p)
        residual = y - mu
        return own * mu + itself * residual, ~own * mu + others * residual

    def _centre(self, arm: int, p: Predictions) -> np.ndarray | float:
        return p[f"mu{arm}"]

    def _stands_for(self, arm: int, own: np.ndarray, seen: np.ndarray, p: Predictions) -> ArmTerms:
        """Return how many people of its own arm, and of the other, each row with an outcome stands for."""
        used = own & seen
        unused = ~used  # added to their chances, which may be 0
        itself = used / (p[f"seen{arm}"] + unused) if f"seen{arm}" in p else used
        chance = p["propensity"] + unused if arm else 1 - p["propensity"] + unused
        return itself, (1 / chance - 1) * itself


class Ipw(Aipw):
    name, label, words = "ipw", "IPW", "inverse probability weighting"
    models_outcome = False

    def _centre(self, arm: int, p: Predictions) -> np.ndarray | float:
        return 0.0


@dataclass(frozen=True)
class Hajek(Ipw):
    """IPW with each arm's weights normalised: AIPW whose outcome model is the arm's weighted mean."""

    means: tuple[float, ...] = (0.0, 0.0)
    totals: tuple[float, ...] = (1.0, 1.0)  # of each arm's weights, over the population's

    name, label, words = "hajek", "normalised IPW", "inverse probability weighting with normalised weights"

    def tuned(
        self, treated: np.ndarray, y: np.ndarray, seen: np.ndarray, weight: np.ndarray, p: Predictions
    ) -> Self:
        plain, one = Ipw(self.estimand), np.ones(len(y))
        stands = [weight * sum(plain.terms(arm, treated, one, seen, p)) for arm in (0, 1)]
        population = weight @ self.population(treated)
        return replace(
            self,
            means=tuple(np.average(y, weights=each) for each in stands),
            totals=tuple(each.sum() / population for each in stands),
        )

    def _centre(self, arm: int, p: Predictions) -> np.ndarray | float:
        return self.means[arm]

    def _stands_for(self, arm: int, own: np.ndarray, seen: np.ndarray, p: Predictions) -> ArmTerms:
        itself, others = super()._stands_for(arm, own, seen, p)
        if self.of_treated:
            return itself / self.totals[arm], others / self.totals[arm]
        return 1.0 * itself, (itself + others) / self.totals[arm] - itself


ESTIMATORS = {kind.name: kind for kind in (Imputation, Ipw, Hajek, Aipw)}


def estimator_named(name: str, estimand: str, supplied: bool = False) -> Estimator:
    """`supplied` says that some model is the user's."""
    choice("estimator", name, ["auto", *ESTIMATORS])
    choice("estimand", estimand, ESTIMANDS)
    return ESTIMATORS[("aipw" if supplied else "imputation") if name == "auto" else name](estimand)
