"""Drop groups until the estimated false discovery rate is low enough, and calibrate what is left."""

import numpy as np

# Lets a ratio that equals its bound in exact arithmetic count as equal.
SLACK = 1 + 1e-8


def screen(sign: np.ndarray, order: np.ndarray, kappa: float, fdr: float) -> tuple[np.ndarray, bool]:
    """The groups left when screening stops, and whether they pass its test.

    The test is kappa (1 + negatives) / positives <= fdr. Screening also stops once fewer than kappa / fdr
    positives remain, since the test can then never pass. A group whose sign is 0 takes no part.
    """
    order = order[sign[order] != 0]
    positives = np.append(np.cumsum(sign[order][::-1] > 0)[::-1], 0)
    negatives = np.arange(len(order), -1, -1) - positives
    passes = kappa * (1 + negatives) <= fdr * positives * SLACK
    stop = np.argmax(passes | (kappa > fdr * positives * SLACK))
    left = np.zeros(len(sign), dtype=bool)
    left[order[stop:]] = True
    return left, bool(passes[stop])


def calibrate(
    p_value: np.ndarray, sign: np.ndarray, left: np.ndarray, cutoff: float, fdr: float
) -> np.ndarray:
    """Select among the positives left, up to the largest r with p_(r) <= fdr (1 - cutoff) r / (1 + negatives)."""
    candidates = left & (sign > 0)
    ordered = np.sort(p_value[candidates])
    step = fdr * (1 - cutoff) / (1 + np.count_nonzero(left & (sign < 0)))
    passing = ordered[ordered <= step * np.arange(1, len(ordered) + 1) * SLACK]
    return candidates & (p_value <= passing.max(initial=-1.0))
