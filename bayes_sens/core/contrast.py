"""How the two arms' mean outcomes combine into an effect."""

from typing import Any

import numpy as np

from bayes_sens.core.checks import finite, positive


class Difference:
    """The treated arm's mean less the control arm's. Its sampling error is symmetric as it stands."""

    name, noun = "difference", "effect"
    null = 0.0

    def __call__(self, mean0: Any, mean1: Any) -> Any:
        return mean1 - mean0

    def excess(self, mean0: Any, mean1: Any, delta: float) -> Any:
        """Return a linear function of the means that has the sign of the effect less `delta`."""
        return mean1 - mean0 - delta

    def weights(self, delta: float) -> np.ndarray:
        """Return the gradient of `excess`."""
        return np.array([-1.0, 1.0])

    def link(self, value: Any) -> Any:
        """Take an effect, or a mean, to the scale on which intervals are symmetric."""
        return value

    def unlink(self, value: Any) -> Any:
        return value

    def linked(self, mean0: Any, mean1: Any) -> Any:
        return self.link(mean1) - self.link(mean0)

    def gradient(self, means: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Return that of `linked`, with the arms on the first axis. `own` are the study's means."""
        return np.array([-1.0, 1.0])

    def threshold(self, delta: float | None) -> float:
        return self.null if delta is None else finite("delta", delta)

    def allows(self, mean: Any) -> Any:
        """Whether an arm can have this mean."""
        return np.isfinite(mean)


class Ratio(Difference):
    """The treated arm's mean over the control arm's. Its intervals are made on the log scale."""

    name, noun = "ratio", "ratio"
    null = 1.0

    def __call__(self, mean0: Any, mean1: Any) -> Any:
        with np.errstate(divide="ignore", invalid="ignore"):
            return mean1 / mean0

    def excess(self, mean0: Any, mean1: Any, delta: float) -> Any:
        return mean1 - delta * mean0

    def weights(self, delta: float) -> np.ndarray:
        return np.array([-delta, 1.0])

    def link(self, value: Any) -> Any:
        return np.log(np.maximum(value, 1e-100))  # a violation may take a mean to 0, or past it

    def unlink(self, value: Any) -> Any:
        with np.errstate(over="ignore"):
            return np.exp(value)

    def gradient(self, means: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Near a mean of 0 the slope of the log is no guide to the error, so it is capped."""
        return np.stack([-1 / np.maximum(means[0], own[0] / 4), 1 / np.maximum(means[1], own[1] / 4)])

    def threshold(self, delta: float | None) -> float:
        return self.null if delta is None else positive("On the ratio scale, delta", delta)

    def allows(self, mean: Any) -> Any:
        return mean > 0


Contrast = Difference
CONTRASTS = {contrast.name: contrast for contrast in (Difference(), Ratio())}
