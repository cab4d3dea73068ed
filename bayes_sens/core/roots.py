"""The one root that the dual and the tilts each need."""

import math
from collections.abc import Callable
from functools import cache

from scipy.optimize import brentq

REACH = 250.0


def falling_root(function: Callable[[float], float], guess: float, enough: float) -> float:
    """Return where a decreasing function comes within `enough` of 0, or NaN if it does not near `guess`."""

    @cache
    def snapped(x: float) -> float:
        value = function(x)
        return 0.0 if abs(value) <= enough else value

    near, step = guess, math.copysign(0.5, snapped(guess))
    while snapped(near) and snapped(near + step) * step > 0:
        near, step = near + step, 1.5 * step
        if abs(near - guess) > REACH:
            return math.nan
    return brentq(snapped, near, near + step, xtol=1e-15, maxiter=500) if snapped(near) else near
