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


def is_positive(p_value: np.ndarray, cutoff: float) -> np.ndarray:
    return p_value <= cutoff + 1e-10


def own_weights(weights: np.ndarray) -> np.ndarray:
    return weights[:, 0] if weights.shape[1] == 1 else weights.diagonal()


def calibrate(p_value: np.ndarray, weights: np.ndarray, cutoff: float, fdr: float) -> np.ndarray:
    """Benjamini-Hochberg among the positives that have a weight.

    A group's step is fdr (1 - cutoff) w / (w + the weight of the negatives). Weights that depend on which groups
    are positive need a column for each group g, worked out as if g were negative.
    """
    positive, weights = is_positive(p_value, cutoff), weights.reshape(len(p_value), -1)
    own = own_weights(weights)
    steps = p_value * (own + ~positive @ weights) / own.clip(1e-300) / fdr / (1 - cutoff)
    steps[~positive | (own == 0)] = np.inf
    ordered = np.sort(steps)
    return steps <= ordered[ordered <= np.arange(1, len(steps) + 1) * SLACK].max(initial=-1.0)
