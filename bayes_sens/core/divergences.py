"""The divergences that measure a violation. `terms` serves NumPy and PyTensor alike."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from scipy.special import expit, logit

TINY = 1e-300  # makes 0 log 0 come out as 0 without a branch


class Divergence(Protocol):
    def terms(self, a: Any, centre: np.ndarray, log: Callable[[Any], Any]) -> Any:
        """Return each coordinate's part of D(a, centre)."""

    def gradient(self, a: np.ndarray, centre: np.ndarray) -> np.ndarray: ...

    def inverse_curvature(self, a: np.ndarray) -> np.ndarray: ...

    def pushed(self, centre: np.ndarray, force: np.ndarray) -> np.ndarray:
        """Return the minimiser of D(a, centre) + force . a."""


class KL:
    """Kullback-Leibler divergence between two distributions over strata."""

    def terms(self, a: Any, centre: np.ndarray, log: Callable[[Any], Any]) -> Any:
        return log(a * (1 / centre) + TINY) * a

    def gradient(self, a: np.ndarray, centre: np.ndarray) -> np.ndarray:
        return np.log(a / centre + TINY) + 1

    def inverse_curvature(self, a: np.ndarray) -> np.ndarray:
        return a

    def pushed(self, centre: np.ndarray, force: np.ndarray) -> np.ndarray:
        mass = centre * np.exp(force.min() - force)
        return mass / mass.sum()


class BernoulliKL(KL):
    """Kullback-Leibler divergence between two risks, coordinate by coordinate."""

    def terms(self, a: Any, centre: np.ndarray, log: Callable[[Any], Any]) -> Any:
        return super().terms(a, centre + TINY, log) + super().terms(1 - a, 1 - centre + TINY, log)

    def gradient(self, a: np.ndarray, centre: np.ndarray) -> np.ndarray:
        return super().gradient(a, centre + TINY) - super().gradient(1 - a, 1 - centre + TINY)

    def inverse_curvature(self, a: np.ndarray) -> np.ndarray:
        return a * (1 - a)

    def pushed(self, centre: np.ndarray, force: np.ndarray) -> np.ndarray:
        return expit(logit(centre) - force)


class HalfSquare:
    """Half the squared distance, which is also the divergence between two normals of unit variance."""

    def terms(self, a: Any, centre: np.ndarray, log: Callable[[Any], Any]) -> Any:
        return (a - centre) ** 2 * 0.5

    def gradient(self, a: np.ndarray, centre: np.ndarray) -> np.ndarray:
        return a - centre

    def inverse_curvature(self, a: np.ndarray) -> np.ndarray:
        return np.ones_like(a)

    def pushed(self, centre: np.ndarray, force: np.ndarray) -> np.ndarray:
        return centre - force
