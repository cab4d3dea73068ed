"""p_wrong for a large scan, where a pass over the rows and 20,000 draws a space would take nearly all the time."""

from collections.abc import Sequence

import numpy as np

from bayes_sens.core.problem import Problem
from bayes_sens.core.spread import Noise, RootNoise
from bayes_sens.priors.choice import Chosen
from bayes_sens.sampling.mixture import Mixture
from bayes_sens.study import Study

LARGE = 2_000_000  # spaces times their cost in rows, which is about two seconds
DRAWS_COST = 20_000  # the rows that a space's draws cost as much as
DRAWS, MAX_CELLS = 1000, 256
SLIGHT = 0.05  # sampling error's variance over the prior's, below which a rough one will do
NEGLIGIBLE = 1e-9  # a p_wrong


def is_large(study: Study, problems: Sequence[Problem]) -> bool:
    return len(problems) * (len(study.rows.sample) + DRAWS_COST) > LARGE


def p_wrong(study: Study, problem: Problem, prior: Chosen, p_reversal: float, seed: int) -> float:
    uncertainty = study.require_uncertainty()
    if len(problem.cells) <= MAX_CELLS:
        mixture = Mixture.of(problem, prior, _rough_noise(study, problem), seed, DRAWS)
        value, spread = _estimate(mixture, p_reversal), mixture.spread
        if value < NEGLIGIBLE or np.mean(spread.scale**2) < SLIGHT * spread.centre.var():
            return value
    return _estimate(Mixture.of(problem, prior, uncertainty.noise(problem.cells), seed, DRAWS), p_reversal)


def _estimate(mixture: Mixture, p_reversal: float) -> float:
    """P(reversal) is known well, so where the prior is wide the draws need only say what sampling error adds."""
    tails = mixture.tails(mixture.spread)
    added = tails - mixture.problem.reverses(mixture.batch.points)
    value = p_reversal + added.mean() if added.var() < tails.var() else tails.mean()
    return float(
        np.clip(np.fmax(value, p_reversal / 2), 0, 1)
    )  # a reversal is wrong at least half of the time


def _rough_noise(study: Study, problem: Problem) -> Noise:
    """Give each cell and arm an independent error, by its number of people, and the study its standard error."""
    sums, count = problem.cells.sums, len(problem.cells)
    root, cells = np.zeros((2, count, 5, count)), np.arange(count)
    covariance, gradient = (
        study.require_uncertainty().covariance,
        study.contrast.gradient(study.means, study.means),
    )
    scale = study.standard_error / np.sqrt(gradient**2 @ np.diag(covariance))
    for arm, people in enumerate((sums.n_control, sums.n_treated)):
        own, per_share = sums.arm(arm), 1 / np.sqrt(np.fmax(people, 1))
        per_share *= scale * np.sqrt(covariance[arm, arm]) / np.linalg.norm(per_share * sums.share)
        root[arm, cells, 1 + 2 * arm, cells], root[arm, cells, 2 + 2 * arm, cells] = per_share * [
            own.seen,
            own.unseen,
        ]
    return RootNoise(root.reshape(2 * count, -1), getattr(study.uncertainty, "df", np.inf))
