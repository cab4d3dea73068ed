"""Many roots at once. SciPy's `elementwise.find_root` costs more in each step than these functions do."""

from collections.abc import Callable
from typing import Any

import numpy as np

STEPS = 40
LONGEST = 2.0


def falling_roots(function: Callable[[np.ndarray], np.ndarray], guess: np.ndarray, enough: Any) -> np.ndarray:
    """Return where each of some decreasing functions comes within `enough` of 0, or NaN: by secants in a bracket."""
    x, value = guess, function(guess)
    low, high, step = np.full(len(x), -np.inf), np.full(len(x), np.inf), 0.1 * np.sign(value)
    with np.errstate(all="ignore"):
        for _ in range(STEPS):
            if not (going := abs(value) > enough).any():
                break
            low, high = np.where(value > 0, x, low), np.where(value < 0, x, high)
            step = np.where(step * value > 0, step, LONGEST * np.sign(value)).clip(-LONGEST, LONGEST)
            step = np.where((low < x + step) & (x + step < high), step, (low + high) / 2 - x)
            x, last = np.where(going & np.isfinite(step), x + step, x), value
            value = function(x)
            step *= value / (last - value)
    return np.where(abs(value) <= enough, x, np.nan)
