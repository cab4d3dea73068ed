"""What units are matched on: the propensity score, and the coordinates of the Mahalanobis distance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from bayes_sens.core.columns import Covariate
from bayes_sens.core.regression import design_matrix, fit_regression
from bayes_sens.core.selection import Fit, Response, select_terms
from bayes_sens.core.terms import Design, Term, names_in, width

CERTAIN = 30.0  # added to the logit of a level that holds one arm, where the fit would be infinite
HINT = 0.2  # the p-value at which a simple term joins the score
NEEDLESS = 3  # the most curves, and the most products, that chance alone may add on average
FEW_PAIRS = 45
ROOM = 5  # a model is then five times smaller than the search allows: ten of the rarer arm to a column


@dataclass(frozen=True)
class Score:
    values: np.ndarray
    spread: float  # the caliper's unit: a standard deviation among the rows that could be in either arm
    separated: bool = False
    terms: tuple[str, ...] = ()


def fitted_score(covariates: Sequence[Covariate], z: np.ndarray, terms: str) -> Score:
    """The logit of the propensity. Rows in a level that holds one arm take no part in the fit."""
    undecided = _in_shared_levels(covariates, z)
    design = Design({covariate.name: covariate for covariate in covariates}, 1.0 * undecided)
    response = Response(undecided, 1.0 * z, logistic=True, count=design.weight, squares=design.weight)
    if terms == "auto":
        _, [[fit]] = select_terms(design, [[response]])
        fit = _with_hints(fit)
    else:
        fit = response.fit(design)
    model = fit.regression
    logit = model.linear_predictor(fit.matrix).round(12)  # so that equal rows tie
    logit[~undecided] += np.where(z[~undecided], CERTAIN, -CERTAIN)
    if model.separated:
        undecided &= (logit >= logit[z].min()) & (logit <= logit[~z].max())
    added = tuple(fit.design.in_words())
    return Score(logit, _spread(logit[undecided]), model.separated or not undecided.all(), added)


def _with_hints(fit: Fit) -> Fit:
    """Add the simple curves and products that the data only hint at, while the rows can bear them.

    A needless term costs a match little. A missed one stays unbalanced, and a test reads that as an effect.
    """
    design = fit.design
    curved = {term[0].names for term in design.added if len(term) == 1}
    curves: list[Term] = [
        (form,) for main in design.mains if main.names not in curved for form in design.curves(main)
    ]
    pairs = [pair for pair in design.pairs() if width(pair) == 1]
    hinted = {
        term: statistic
        for family in (curves, pairs if len(pairs) <= FEW_PAIRS else [])
        for term, (statistic, _) in zip(family, fit.tests(family, None), strict=True)
        if chdtrc(1, statistic) < min(HINT, NEEDLESS / len(family))
    }
    taken = set()
    for term in sorted(hinted, key=hinted.__getitem__, reverse=True):
        if (names := tuple(names_in(term))) not in taken and ROOM * design.ends[-1] < fit.response.room:
            design = design.with_term(term)
            taken.add(names)
    return fit.response.fit(design, fit)


def given_score(values: np.ndarray, covariates: Sequence[Covariate], z: np.ndarray) -> Score:
    return Score(values, _spread(values[_in_shared_levels(covariates, z)]))


def sphered(covariates: Sequence[Covariate], z: np.ndarray) -> np.ndarray:
    """Coordinates in which the covariance within arms is the identity."""
    design = design_matrix(covariates)
    features = fit_regression(design, z, logistic=False).features(design)[:, 1:]
    if features.shape[1] == 0:
        return np.zeros((len(z), 1))
    residuals = features - np.where(z[:, None], features[z].mean(axis=0), features[~z].mean(axis=0))
    variance, axes = np.linalg.eigh(residuals.T @ residuals / len(z))
    # Not `@`, whose rounding may differ between equal rows.
    return np.einsum("ij,jk->ik", features, axes / np.sqrt(np.maximum(variance, 1e-10))).round(10)


def _spread(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else 0.0


def _in_shared_levels(covariates: Sequence[Covariate], z: np.ndarray) -> np.ndarray:
    """The rows left once the levels that hold one arm are set aside, again and again."""
    kept, before = np.ones(len(z), bool), -1
    while before != (before := kept.sum()):
        for covariate in covariates:
            if (codes := covariate.codes) is not None:
                kept &= (np.bincount(codes, kept & z) * np.bincount(codes, kept & ~z) > 0)[codes]
                if not kept.any():
                    raise ValueError(
                        f"No level of {covariate.name!r} is left with both treated units and controls, so "
                        "nobody has a match. Merge its levels, or leave it out if it only restates the treatment."
                    )
    return kept
