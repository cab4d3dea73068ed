"""How far a run can be trusted."""

import math
import warnings
from collections.abc import Mapping

import numpy as np
from scipy.special import ndtr, stdtrit

from bayes_sens.sampling.contract import Estimate

COVERED = 3  # the multiple of an error whose coverage is kept at the normal's


class SamplingWarning(UserWarning):
    """A sampler gave a BSV, but its own diagnostics doubt it."""


def error_of_mean(runs: np.ndarray) -> float:
    """Return the standard error of the mean of independent runs, a row each, whose own draws may be dependent.

    The spread of a few runs is noisy. So it is widened by Student's t, and never taken to be less than
    independent draws would give.
    """
    widening = stdtrit(len(runs) - 1, ndtr(COVERED)) / COVERED
    between = widening * runs.mean(axis=1).std(ddof=1) / math.sqrt(len(runs))
    return float(max(between, runs.std(ddof=1) / math.sqrt(runs.size)))


def flagged(sampler: str, faults: Mapping[str, bool], remedy: str) -> tuple[str, ...]:
    """Return a note on the faults that hold, if any do."""
    found = "; ".join(fault for fault, holds in faults.items() if holds)
    return (f"Do not rely on this {sampler} run: {found}. {remedy}",) if found else ()


def announced(found: Estimate) -> Estimate:
    """Warn of a run's notes too, since a script may print only the value."""
    for note in found.notes:
        warnings.warn(note, SamplingWarning, stacklevel=4)
    return found
