"""Outcomes may be missing for a reason."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_sens.core.blocks import Block, Means, Risks
from bayes_sens.core.checks import listing
from bayes_sens.core.display import Displayed, Summary, format_number
from bayes_sens.core.options import option
from bayes_sens.core.strata import Strata, Sums
from bayes_sens.priors import MissingShift
from bayes_sens.spaces.base import AGGREGATES, Aggregate, Stratified, residual_sd, stratum_weights, undecided
from bayes_sens.spaces.outcome import as_risks
from bayes_sens.study import Study
from bayes_sens.study.overlap import ARMS

NEGLIGIBLE = 1e-12  # a share missing


@dataclass(frozen=True, repr=False)
class MissingBounds(Displayed):
    """The estimate's range over all values of the missing outcomes, without sampling error."""

    lower: float
    upper: float
    sentence: str

    def _summary(self) -> Summary:
        return Summary(
            f"Effect from {format_number(self.lower)} to {format_number(self.upper)}", [self.sentence]
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class MissingOutcomes(Stratified):
    """Those who lack an outcome have another mean than like people who have one, in each arm and stratum of `by`.

    It needs a study made with ``missing="model"``. The coordinates are those means, with dims (arm, stratum), and the
    divergence is that of ``OutcomeShift(arm="both")``.

    Parameters
    ----------
    aggregate
        Combine the strata's divergences by their share of the "population", by their "mean" or their "sum".
    pool
        Join the strata that have fewer people than this in an arm.

    Examples
    --------
    >>> data = bs.datasets.nhefs()
    >>> study = bs.Study.from_data(data, treatment="qsmk", outcome="gained_5kg", covariates=["sex"], missing="model")
    >>> bs.worst_case(study, bs.MissingOutcomes()).reachable
    False
    """

    aggregate: Aggregate = "population"

    title, question = "Missing outcomes", "what if those who lack an outcome differ from those who have one?"
    stage = -1

    def bounds(self, study: Study) -> MissingBounds:
        """Return the least and the greatest estimate that any values of the missing outcomes could give.

        A continuous outcome is taken to lie in its observed range. The bounds do not depend on `by`.

        Examples
        --------
        >>> data = bs.datasets.nhefs()
        >>> columns = {"treatment": "qsmk", "outcome": "gained_5kg", "covariates": ["sex"]}
        >>> study = bs.Study.from_data(data, **columns, missing="model")
        >>> round(bs.MissingOutcomes().bounds(study).lower, 3)
        0.088
        """
        missing, imputed = (part.sum(axis=1) for part in _missing(study))
        sample, contrast = study.rows.sample, study.contrast
        ends = outcome_range(study)
        least, most = (study.means + end * missing - imputed for end in ends)
        lower = float(contrast(most[0], least[1])) if contrast.allows(least[1]) else 0.0
        upper = float(contrast(least[0], most[1])) if contrast.allows(least[0]) else np.inf
        within = (
            ""
            if sample.binary
            else ", within the observed range of {} to {}".format(*map(format_number, ends))
        )
        sentence = (
            f"Whatever the missing outcomes are{within}, the estimate lies from {format_number(lower)} to "
            f"{format_number(upper)}, before sampling error."
        )
        return MissingBounds(lower, upper, sentence)

    def block(self, study: Study, strata: Strata) -> Block:
        rows, sums, parts = study.rows, strata.sums, _missing(study)
        stratum, sample, size = rows.stratum_in(strata) + 1, rows.sample, len(strata)

        def summed(values: Any) -> np.ndarray:
            return np.array([np.bincount(stratum, each, size + 1)[1:] for each in values])

        own, population = [sample.treated == arm for arm in (0, 1)], rows.weight * rows.population
        _require_outcomes(strata, summed(own), summed(own & sample.seen))
        (missing, imputed), share = map(summed, parts), summed([population])
        free = missing > NEGLIGIBLE * share
        means = summed(population * rows.fitted[f"mu{arm}"] for arm in (0, 1)) / share
        # The missing have their own mix of covariates. A replicate moves their mean as it moves everyone's.
        assumed = np.divide(imputed, missing, out=means.copy(), where=free)
        moved = np.array([sums.mu0, sums.mu1]) / sums.share - means
        assumed += moved * (np.abs(moved) > 1e-10 * np.abs(means))
        subject = {
            "in_arm": (summed(own * parts[0]) / np.where(free, missing, np.inf)).ravel(),
            "note": self.bounds(study).sentence,
        }
        if study.binary_outcome:
            assumed, sd = as_risks(study, assumed.clip(0, 1)), np.ones(2)
            free &= (assumed > 0) & (assumed < 1)
        else:
            sd = np.array([residual_sd(study, arm) for arm in (0, 1)])
        weight = (
            np.array([stratum_weights(self.aggregate, sums.share, each) for each in free]) / sd[:, None] ** 2
        )
        return (Risks if study.binary_outcome else Means)(
            self,
            "missing",
            "the mean of the missing outcomes",
            strata,
            assumed.ravel(),
            weight.ravel() / 2,
            per_arm=True,
            scale=np.repeat(sd, size),
            subject=subject,
        )

    def perturb(self, block: Block, cells: Sums, move: Any, own: Any) -> Sums:
        for arm in (0, 1):
            sums, in_arm = cells.arm(arm), block.subject["in_arm"][own[arm]]
            shift = move[..., arm, :] * sums.missing
            cells = cells.with_arm(arm, sums.a + shift * in_arm, sums.b + shift * (1 - in_arm))
            cells = cells._replace(**{f"mu{arm}": sums.mu + shift})
        return cells

    def describe(self, block: Block) -> str:
        family = "Bernoulli" if isinstance(block, Risks) else "Gaussian"
        return (
            f"for the mean outcome of those who lack one, the mean over both arms of its {family} KL divergence from "
            f"that if outcomes were missing at random, {AGGREGATES[self.aggregate]}"
        )

    def calibrated_prior(self, block: Block) -> Any:
        return MissingShift()


def outcome_range(study: Study) -> tuple[float, float]:
    sample = study.rows.sample
    seen = sample.records.outcome[sample.seen[sample.records.row]]
    return (0.0, 1.0) if sample.binary else (float(seen.min()), float(seen.max()))


def _missing(study: Study) -> tuple[np.ndarray, np.ndarray]:
    """Return, by arm and row, the share of the population whose outcome would be missing, and its imputed sum."""
    undecided(study)
    if (rows := study.rows).sample.seen.all():
        raise ValueError(
            f"Everybody in this study has a value of {study.outcome!r}, so MissingOutcomes has nothing to vary. "
            f"If rows lack one, make the study from them with {option('missing', 'model')}."
        )
    missing = rows.weight * rows.population * (1 - np.array([rows.fitted["seen0"], rows.fitted["seen1"]]))
    missing *= np.bincount(rows.sample.treated, ~rows.sample.seen)[:, None] > 0  # and not rounding error
    return missing, missing * [rows.fitted["mu0"], rows.fitted["mu1"]]


def _require_outcomes(strata: Strata, rows: np.ndarray, seen: np.ndarray) -> None:
    for name, empty in zip(ARMS, (rows > 0) & (seen == 0), strict=True):
        if empty.any():
            raise ValueError(
                f"In {listing(strata.index[empty], 3)}, nobody in the {name} arm has an outcome, so there is no one to "
                f"compare the missing with. Use fewer covariates in {option('by')}, wider bins, or {option('pool')}."
            )
