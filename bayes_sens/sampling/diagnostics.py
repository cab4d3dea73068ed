"""How far a run can be trusted."""

import math
import warnings
from collections.abc import Mapping

import numpy as np
from scipy.special import ndtr, stdtrit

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
    """Warn of the faults that hold, and return the same words as a note for the result."""
    if not (found := [fault for fault, holds in faults.items() if holds]):
        return ()
    note = f"Do not rely on this {sampler} run: {'; '.join(found)}. {remedy}"
    warnings.warn(note, SamplingWarning, stacklevel=2)
    return (note,)
