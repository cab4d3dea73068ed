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


def calibrate(p_value: np.ndarray, weight: np.ndarray, cutoff: float, fdr: float) -> np.ndarray:
    """Benjamini-Hochberg among the groups with a weight and a p-value up to `cutoff`, the positives.

    A group's step is fdr (1 - cutoff) w / (w + the weight of the negatives).
    """
    positive = p_value <= cutoff + 1e-10
    candidates, steps = positive & (weight > 0), np.full(len(weight), np.inf)
    steps[candidates] = (
        p_value[candidates] * (1 + weight @ ~positive / weight[candidates]) / fdr / (1 - cutoff)
    )
    ordered = np.sort(steps)
    return steps <= ordered[ordered <= np.arange(1, len(steps) + 1) * SLACK].max(initial=-1.0)
