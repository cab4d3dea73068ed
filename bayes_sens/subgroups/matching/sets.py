"""From links between rows to matched sets: their lean, their numbers and their weights."""

import numpy as np

from bayes_sens.subgroups.matching.pool import Links

ESTIMANDS = ("att", "atc", "ate")
CHANCE = 2.0  # standard errors of the lean
SLIGHT = 0.02  # standard errors of a mean score, over as many units as there are links


def centres(links: Links) -> np.ndarray:
    """For each link, the row that all the links of its set share."""
    return np.where(np.bincount(links[1])[links[1]] > 1, links[1], links[0])


def without_lean(links: Links, score: np.ndarray) -> Links:
    """If one arm lies above the other in its sets by a clear amount, drop the links that lean most.

    Gaps that are each too small to matter add up when they share a sign, and a test reads their sum as
    an effect. A link counts as it does in `rosenbaum_test`: by one over the size of its set.
    """
    centre, gap = centres(links), score[links[0]] - score[links[1]]
    lean = gap / (np.bincount(centre)[centre] + 1)
    total, chance = lean.sum(), CHANCE * np.linalg.norm(np.bincount(centre, lean))
    if abs(total) <= chance or abs(total) <= SLIGHT * score[links[0]].std() * np.sqrt(len(gap)):
        return links
    order = np.argsort(-np.sign(total) * gap, kind="stable")
    kept = order[np.argmax(np.cumsum(lean[order]) / total > 1 - 1e-9) + 1 :]
    return links[0][kept], links[1][kept]


def set_numbers(links: Links, n_rows: int) -> np.ndarray:
    """Each row's set, from 1; 0 for a row that has none."""
    centre, number = centres(links), np.zeros(n_rows, int)
    number[centre] = 1
    number[links[0]] = number[links[1]] = np.cumsum(number)[centre]
    return number


def set_weights(number: np.ndarray, treated: np.ndarray, estimand: str) -> np.ndarray:
    """Each arm of a set weighs as much as the set's units that the estimand is about.

    Set 0 weighs nothing, and nor does a set that lacks an arm.
    """
    n_treated, n_controls = np.bincount(number, treated), np.bincount(number, ~treated)
    target = {"att": n_treated, "atc": n_controls, "ate": n_treated + n_controls}[estimand]
    counted = (number > 0) & (np.minimum(n_treated, n_controls) > 0)[number]
    return np.where(counted, target[number] / np.where(treated, n_treated[number], n_controls[number]), 0)
