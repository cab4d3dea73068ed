"""Where to collect data next: the value of learning one coordinate."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bayes_sens.core.display import format_probability
from bayes_sens.priors.choice import Chosen, choose
from bayes_sens.sampling import BSV, MAX_VALUES, Method, bsv, draw_prior
from bayes_sens.spaces import Space, bind
from bayes_sens.study import Study

DRAWS = 50_000
PRIOR_DRAWS_EACH = 4  # per reversing draw, for a prior with no known quantiles
CERTAIN = 1e-10  # a chance of error below which thresholds lose their precision
LEVEL_STEP = 0.05  # between the thresholds tried, in logits of prior probability


def value_of_information(
    study: Study,
    space: Space,
    prior: Any = None,
    *,
    delta: float | None = None,
    draws: int | None = None,
    method: Method = "auto",
    random_seed: int = 1,
) -> pd.DataFrame:
    """Rank coordinates by how much learning each alone would reduce the chance of a wrong decision.

    Without more data the better decision is wrong with probability min(P, 1 - P), where P is P(reversal).
    Knowing a coordinate, one switches if it lies beyond a threshold, on either side. Half of the reversing
    draws choose the thresholds and the other half score them, so noise does not pass for a gain.

    Returns a row per variable and stratum: `reduction` with its `mcse`, `relative_reduction`, and
    `association`, the Kolmogorov distance between the coordinate's prior and its law among reversals.
    Often no single coordinate could change the decision; `association` then orders the ranks.
    `draws` is 50,000 by default, or fewer in a large space.

    Examples
    --------
    >>> table = bs.value_of_information(study, bs.Confounding(), draws=2000)
    >>> sorted(table.index)
    [('eps0', 'all'), ('eps1', 'all')]
    """
    if draws is None:
        draws = min(DRAWS, MAX_VALUES // (PRIOR_DRAWS_EACH * len(bind(study, space, delta).assumed)))
    result = bsv(study, space, prior, delta=delta, draws=draws, method=method, random_seed=random_seed)
    problem, wrong = result.worst.problem, min(result.p_reversal, 1 - result.p_reversal)
    if wrong < CERTAIN or (posterior := result._drawn.posterior) is None:
        raise ValueError(
            f"P(reversal) is {format_probability(result.log_p_reversal)} in {result.space}, so under this prior "
            "there is nothing left to learn. Widen the prior, or move delta."
        )
    reversals = np.concatenate(posterior.points)
    thresholds, below, above = _prior_tails(result, choose(problem, prior, study), random_seed)
    scores = np.array(
        [
            _score(reversals[:, j], thresholds[:, j], below[:, j], above[:, j], result) if free else (0, 0, 0)
            for j, free in enumerate(problem.free)
        ]
    )
    tables = {
        name: pd.DataFrame(rows, block.axis.index, ["relative_reduction", "mcse", "association"]).join(
            block.axis.table(problem.decision.contrast).drop(columns="effect", errors="ignore")
        )
        for block, columns in problem.split(scores.T)
        for name, rows in zip(block.variables, columns.T.reshape(-1, len(block.axis), 3), strict=True)
    }
    table = pd.concat(tables, names=["variable"]).sort_values(
        ["relative_reduction", "association"], ascending=False
    )
    table.insert(0, "reduction", wrong * table["relative_reduction"])
    table = table.assign(mcse=wrong * table["mcse"], rank=np.arange(1, len(table) + 1))
    table.attrs = {"p_reversal": result.p_reversal, "p_wrong": wrong}
    return table


def _prior_tails(result: BSV, chosen: Chosen, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return thresholds for each coordinate, and the prior's mass below and above each."""
    problem = result.worst.problem
    reach = 6 + abs(logit(result.p_reversal)) if all(chosen.laws) else math.log(result.draws / 5)
    logits = np.arange(-reach, reach, LEVEL_STEP)
    if all(chosen.laws):
        thresholds = np.array(
            [np.concatenate([law.quantile(q) for law in chosen.laws if law]) for q in expit(logits)]
        )
        below = np.broadcast_to(logits[:, None], thresholds.shape)
        return thresholds, expit(below), expit(-below)
    points = draw_prior(problem, chosen, PRIOR_DRAWS_EACH * result.draws, np.random.SeedSequence([seed, 1]))
    thresholds = np.quantile(points, expit(logits), axis=0)
    below, above = np.transpose(
        [_tails(*pair) for pair in zip(points.T, thresholds.T, strict=True)], (1, 2, 0)
    )
    return thresholds, below, above


def _tails(values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    return np.array(
        [ordered.searchsorted(thresholds), len(values) - ordered.searchsorted(thresholds, "right")]
    ) / len(values)


def _score(
    reversals: np.ndarray, thresholds: np.ndarray, below: np.ndarray, above: np.ndarray, result: BSV
) -> tuple[float, float, float]:
    """Return the reduction and its error, both relative to the chance of a wrong decision, and the association."""
    p, prior = result.p_reversal, np.array([below, above])
    halves = np.array([_tails(half, thresholds) for half in np.array_split(reversals, 2)])
    # Switching in a tail gains its reversals and loses its other draws; the reverse if reversal is the likelier.
    gains = math.copysign(1, 0.5 - p) * (2 * p * halves - prior) / min(p, 1 - p)
    gain = share = 0.0
    for choosing, scoring in ((0, 1), (1, 0)):
        low = np.maximum.accumulate(np.r_[0, gains[choosing, 0]])  # position 0 is "never switch below"
        high = int((low + np.r_[gains[choosing, 1], 0]).argmax())  # and the last is "never switch above"
        for side, position in ((0, int(low[: high + 1].argmax()) - 1), (1, high)):
            if 0 <= position < len(thresholds):
                gain += gains[scoring, side, position] / 2
                share += halves[scoring, side, position] / 2
    variance = share * max(1 - share, 0) / min(result.ess, result.draws) + (share * result.log_p_mcse) ** 2
    error = 2 * p * math.sqrt(variance) / min(p, 1 - p)
    return float(np.clip(gain, 0, 1)), error, float((halves.mean(axis=0) - prior).max())
