"""The result of matching, and what it says of itself."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from bayes_sens.core.columns import require_columns
from bayes_sens.core.display import Displayed, Summary, format_number
from bayes_sens.core.options import option
from bayes_sens.study import Study
from bayes_sens.subgroups.matching.pool import Links
from bayes_sens.subgroups.matching.sets import set_weights
from bayes_sens.subgroups.matching.study import MatchedStudy, before_matching

_MISSING, _LEANING = "missing values", "dropped to balance the score"
_REASONS = (
    _MISSING,
    _LEANING,
    "control not needed",
    "treated unit not needed",
    "no treated unit in its exact stratum",
    "no control in its exact stratum",
    "no free treated unit in reach",
    "no free control in reach",
)
_DECIDED = {"treatment", "treated", "estimand", "weights", "weight_type", "propensity_model"}


@dataclass(frozen=True, repr=False, eq=False)
class Matching(Displayed):
    """The result of `match`.

    Attributes
    ----------
    data
        The matched rows, with their index and all their columns, and the column `matched_set`. Sets are
        numbered from 1, and the treated come first in each.
    weights
        For each row of `data`: each arm of a set weighs as much as the set's units that `estimand` is about.
    balance
        A row per continuous covariate and per level: the arms' means, their standardised difference and the
        treated arm's variance over the controls', as `treated_before`, `control_before`, `smd_before` and
        `variance_ratio_before`, and the same for `after`, under `weights`.
    unmatched
        For each row that was left out, under its index: whether it is `treated`, and the `reason`.
    score, propensity
        Each row's score and fitted chance of treatment, under its index. Both are NaN for a row with missing
        values, and the propensity is NaN where the score was given.
    terms
        The interactions and curves that were added to the propensity model.
    separated
        Whether the covariates predict some treatments perfectly.
    lean
        The treated arm's mean score less the controls', after matching, in the caliper's standard deviations.
    treatment, treated, covariates, categorical, matched_set, method, estimand, ratio, max_ratio, distance, \
caliper, calipers, exact, random_seed
        The settings.
    """

    data: pd.DataFrame
    weights: pd.Series
    balance: pd.DataFrame
    unmatched: pd.DataFrame
    score: pd.Series
    propensity: pd.Series
    terms: tuple[str, ...]
    separated: bool
    lean: float
    treatment: str
    treated: Hashable | None
    covariates: tuple[str, ...]
    categorical: tuple[str, ...]
    matched_set: str
    method: str
    estimand: str
    ratio: float
    max_ratio: int | None
    distance: str
    caliper: float | None
    calipers: dict[str, float]
    exact: tuple[str, ...]
    random_seed: int
    _treated: np.ndarray
    _table: pd.DataFrame  # before matching
    _rows: np.ndarray  # where the rows of `data` are in it

    def study(self, *, outcome: str, **options: Any) -> Study:
        """Return a Study of the matched sample, under its weights and with each set as a cluster.

        Other options go to `Study.from_data`. The covariates are those of the match unless others are given.
        A `cluster` must hold whole sets. A row dropped for a missing value leaves its weight to the rest of
        its arm in the set, and a set that loses an arm gets no weight.

        Under "atc" the result is the ATE of a sample in which both arms are weighted to be like the controls.
        Benchmarks of a hidden confounder leave each covariate out of the table before matching.

        Examples
        --------
        >>> matched = bs.subgroups.match(bs.datasets.nsw(), treatment="treat", covariates=["age", "educ"])
        >>> matched.study(outcome="re78").estimand
        'att'
        """
        if fixed := options.keys() & _DECIDED:
            raise ValueError(f"The match decides {option(min(fixed))} for its study. Leave it out here.")
        modelled = partial(
            replace(self, data=self.data.copy()).study, outcome=outcome, **options | {"missing": "model"}
        )
        covariates = options.setdefault("covariates", self.covariates)
        covariates = [covariates] if isinstance(covariates, str) else list(covariates)
        options.setdefault("categorical", [name for name in self.categorical if name in covariates])
        cluster = options["cluster"] = options.get("cluster") or self.matched_set
        require_columns(self.data, [outcome, cluster, *covariates])
        if self.data.groupby(self.data[self.matched_set].to_numpy())[cluster].nunique().max() > 1:
            raise ValueError(f"Some sets span several clusters. Match with {cluster!r} in {option('exact')}.")

        needed = covariates if options.get("missing") == "model" else [outcome, *covariates]
        complete = self.data[needed].notna().all(axis=1).to_numpy()
        weight = set_weights(self.data[self.matched_set].to_numpy() * complete, self._treated, self.estimand)
        names = {role: _unused(f"matching {role}", self.data) for role in ("weight", "propensity")}
        data = self.data.copy(deep=False)
        if self.estimand == "ate":
            # The same weights as a propensity, each set's share of treated units. The arms then keep their
            # real sizes, which decide how much of the effect a sensitivity analysis may doubt.
            own_share = 1 / weight.clip(1)
            data[names["propensity"]] = np.where(self._treated, own_share, 1 - own_share)
            options["predictions"] = {"propensity": names["propensity"], **(options.get("predictions") or {})}
            weight = 1.0 * (weight > 0)
        data[names["weight"]] = np.where(complete, weight, 1.0)  # the study reports the incomplete
        design: dict[str, Any] = {"treatment": self.treatment, "treated": self.treated, "outcome": outcome}
        design["estimand"] = "att" if self.estimand == "att" else "ate"
        study = MatchedStudy.from_data(
            data, weights=names["weight"], weight_type="sampling", **design, **options
        )
        design |= {
            name: options[name] for name in options.keys() & {"covariates", "categorical", "event", "terms"}
        }
        used = self.data[[self.treatment, outcome, *covariates]]
        whole = partial(before_matching, self._table.filter(list(used)), self._rows, used, **design)
        return replace(
            cast(MatchedStudy, study), _before_matching=whole, _modelled=study._modelled and modelled
        )

    def _summary(self) -> Summary:
        sizes, treated = self.data[self.matched_set].value_counts(), self._treated.sum()
        sentences = [f"{treated:,} treated units were matched to {len(self.data) - treated:,} controls."]
        if self.method == "full" or self.max_ratio:
            sentences.append(f"They form {len(sizes):,} sets of {sizes.min():,} to {sizes.max():,} units.")
        elif short := int((sizes <= self.ratio).sum()):
            partners = "treated units" if self.estimand == "atc" else "controls"
            sentences.append(f"{short:,} of the sets have fewer than {self.ratio} {partners}.")
        sentences += self._losses()
        if self.terms:
            sentences.append(f"The propensity model also has: {', '.join(self.terms)}.")
        if self.separated:
            sentences.append(
                "The covariates predict some units' treatment perfectly, so those have no peers."
            )
        before, after = self.balance["smd_before"].abs(), self.balance["smd_after"].abs()
        sentences.append(
            f"The largest standardised difference went from {format_number(before.max())} to "
            f"{format_number(after.max())} ({after.idxmax()})."
        )
        if after.max() > 0.1:
            uneven = self.method == "full" and not self.max_ratio  # a few units may carry much of the weight
            remedy = f"cap the sets with {option('max_ratio')}" if uneven else "try a tighter caliper"
            sentences.append(f"Above 0.1 is commonly read as imbalance: {remedy}.")
        if abs(self.lean) * np.sqrt(len(sizes)) > 0.25:
            sentences.append(
                f"The arms still differ in the score by {format_number(abs(self.lean))} standard deviations, "
                "which a test on this many sets can mistake for an effect."
            )
        ratio = f"1 to {self.max_ratio}" if self.max_ratio else self.ratio
        shape = self.estimand.upper() if self.method == "full" else f"1:{ratio}"
        shown = self.balance[["smd_before", "smd_after", "variance_ratio_after"]].dropna(axis=1, how="all")
        return Summary(f"Matching ({shape}, {self.method}, {self.distance})", sentences, shown.round(3))

    def _losses(self) -> list[str]:
        sentences, reason = [], self.unmatched["reason"]
        lost = self.unmatched["treated"][reason != _MISSING].astype(bool)
        for arm, treated, ignored_by in (("treated units", True, "atc"), ("controls", False, "att")):
            left, kept = (lost == treated).sum(), (self._treated == treated).sum()
            if left and self.estimand != ignored_by:
                sentences.append(
                    f"Results do not speak for {left:,} of the {left + kept:,} {arm}, left unmatched."
                )
                if self.method != "full" and left > kept / 10:
                    sentences.append(f"A match with {option('method', 'full')} can keep more.")
        if leaning := (reason == _LEANING).sum():
            sentences.append(f"Rows dropped because their gaps in the score leaned one way: {leaning:,}.")
        if incomplete := (reason == _MISSING).sum():
            sentences.append(f"Rows left out for missing values: {incomplete:,}.")
        return sentences


def _unused(name: str, data: pd.DataFrame) -> str:
    return _unused(f"{name}_", data) if name in data else name


def unmatched_table(
    index: pd.Index,
    rows: np.ndarray,
    z: np.ndarray,
    seeks: np.ndarray,
    stratum: np.ndarray,
    links: Links,
    matched: np.ndarray,
) -> pd.DataFrame:
    """Why each row is in no set. The arrays are about the complete rows, whose positions are `rows`."""
    one_arm = (np.bincount(stratum, z) * np.bincount(stratum, ~z) == 0)[stratum]
    why = np.select([~seeks, one_arm], [2, 4], 6) + z
    why[links[0]] = why[links[1]] = _REASONS.index(_LEANING)
    reason, treated = np.zeros(len(index), dtype=int), np.zeros(len(index), dtype=bool)
    reason[rows], treated[rows] = np.where(matched, -1, why), z
    left = np.flatnonzero(reason >= 0)
    columns = {
        "treated": pd.arrays.BooleanArray(treated[left], mask=reason[left] == 0),
        "reason": pd.Categorical.from_codes(reason[left], _REASONS),
    }
    return pd.DataFrame(columns, index=index[left])
