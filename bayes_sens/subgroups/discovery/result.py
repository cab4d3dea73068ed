"""The result of subgroup discovery, and what it says of itself."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayes_sens.core.checks import listing
from bayes_sens.core.columns import as_frame
from bayes_sens.core.display import Displayed, Summary
from bayes_sens.core.options import option
from bayes_sens.subgroups.discovery.evidence import GroupEvidence, NullSample
from bayes_sens.subgroups.discovery.groups import GivenGroups, Leaves
from bayes_sens.subgroups.discovery.plan import Request
from bayes_sens.subgroups.discovery.select import Selection, select
from bayes_sens.subgroups.discovery.table import balance_table, group_table
from bayes_sens.subgroups.discovery.tree import REPEATS, node_table
from bayes_sens.subgroups.options import SIDES, check_gamma

IMBALANCE = 0.25  # a standardised difference that a selected group's reader should hear of


@dataclass(frozen=True)
class Workings:
    """What a result keeps, to work out its tables when they are asked for."""

    index: pd.Index
    observed: np.ndarray
    source: NullSample
    groups: GivenGroups | Leaves
    evidence: GroupEvidence
    everyone: GroupEvidence | None
    request: Request
    found: Selection


@dataclass(frozen=True, repr=False, eq=False)
class Discovery(Displayed):
    """The result of `discover`.

    Attributes
    ----------
    selected
        The labels of the groups with an effect that a hidden bias of `gamma` cannot explain.
    notes
        What was dropped for missing values.
    method, k, cutoff, kappa
        The method that ran; the most signs hidden in a group; the p-value up to which a group counts as
        positive; and the odds of that under the null. None or NaN where a method has no such setting.
    guaranteed
        Whether the method provably holds the false discovery rate at this `gamma`.
    gamma, fdr, alternative, null_effect, magnitude, order, random_seed
        The other settings.
    """

    selected: list[Hashable]
    notes: tuple[str, ...]
    method: str
    k: int | None
    cutoff: float
    kappa: float
    guaranteed: bool
    gamma: float
    fdr: float
    alternative: str
    null_effect: float | tuple[float, ...]
    magnitude: str
    order: str
    random_seed: int
    _analysis: Workings = field(repr=False)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per group, about the units that were tested in it.

        `group`, `rule`, `sets`, `units`
            Who they are.
        `effect`, `ci_low`, `ci_high`, `treated_mean`, `control_mean`
            The treated units' mean outcome less their controls', with a 95% t interval that assumes no hidden
            bias. For a binary outcome, `risk_difference` repeats it.
        `p_value`, `direction`, `screening_rank`, `weight`, `selected`, `verdict`, `note`
            The test. Rank 1 is the first group that screening drops. Under "weighted-m", a group with twice the
            weight may have about twice the p-value; weights average 1.
        `sensitivity_value`
            The Gamma at which the group's own `rosenbaum_test` is lost at the 5% level.
        `max_smd`, `least_balanced`
            The largest standardised difference in `balance`, and its covariate.
        """
        kept = self._analysis
        rules = dict(zip(kept.groups.labels, kept.groups.rules, strict=True))
        side, tested = SIDES[self.alternative][0], [rules[label] for label in kept.evidence.labels]
        return group_table(kept.evidence, kept.found, side, tested, kept.observed, self.balance)

    @cached_property
    def balance(self) -> pd.DataFrame:
        """For each group and covariate, the treated less their controls, in the sample's standard deviations."""
        return balance_table(self._analysis.evidence, self._analysis.source.covariates)

    @cached_property
    def tree(self) -> pd.DataFrame | None:
        """None if the groups were given. Else a row per node, depth first.

        The columns are `parent`, `depth`, `split` (the condition that leads to it), `rule` (all conditions),
        `sets` (those tested), `group` (for a leaf) and `selected`.
        """
        kept, evidence = self._analysis, self._analysis.evidence
        if not isinstance(kept.groups, Leaves):
            return None
        lone = np.isin(np.arange(len(kept.index)), evidence.sets.first(evidence.rows))
        nodes = node_table(kept.groups.root, lone, kept.groups.labels)
        return nodes.assign(selected=nodes["group"].isin(self.selected))

    @cached_property
    def stability(self) -> pd.Series | None:
        """For each covariate, the share of 20 trees, each on other sets, that split on it; None for given groups."""
        groups = self._analysis.groups
        return groups.grower.stability() if isinstance(groups, Leaves) else None

    @cached_property
    def tested(self) -> pd.Series:
        """For each row of the data, the group in which it was tested, if any."""
        return self._labelled(self._tested_part, self._analysis.index)

    @cached_property
    def groups(self) -> pd.Series:
        """For each matched set, the group in which all of its units were tested, if any."""
        sets, part = self._analysis.source.sets, self._tested_part
        return self._labelled(np.where(sets.varies(part), -1, sets.first(part)), sets.labels)

    @cached_property
    def obstacle(self) -> str | None:
        """None, or why this design could not have given any discovery, and what would help."""
        kept = self._analysis
        request = kept.request
        if kept.evidence is kept.everyone:
            request = replace(request, fdr=request.fdr / 2)
        return None if self.selected else _obstacle(kept.evidence, request, kept.found)

    def assign(self, rows: pd.DataFrame) -> pd.Series:
        """Give each row of any table its group by the rules; none where they meet a gap or an unknown level."""
        rows = as_frame(rows)
        return self._labelled(self._analysis.groups.part_of(rows), rows.index)

    def across_gamma(self, gammas: Iterable[float] = (1.0, 1.25, 1.5, 2.0, 3.0)) -> pd.DataFrame:
        """Repeat the selection at each Gamma, with the same groups.

        The guarantee holds at each Gamma separately, and the selections need not be nested.

        Returns
        -------
        DataFrame
            A row per Gamma and group: `gamma`, `group`, `rule`, `p_value`, `selected` and `method`.
        """
        grid = [check_gamma(gamma) for gamma in gammas]
        if not grid:
            raise ValueError("gammas is empty. Give at least one value, such as [1, 1.5, 2].")
        kept, tables = self._analysis, []
        for gamma in grid:
            found = select(kept.evidence, replace(kept.request, gamma=gamma), kept.everyone)
            columns = {"p_value": found.p_value, "selected": found.selected, "method": found.plan.method}
            tables.append(pd.DataFrame({"gamma": gamma, **self.table[["group", "rule"]], **columns}))
        return pd.concat(tables, ignore_index=True)

    @property
    def _tested_part(self) -> np.ndarray:
        part, rows = np.full(len(self._analysis.index), -1), self._analysis.evidence.rows
        part[rows] = self._analysis.groups.part[rows]
        return part

    def _labelled(self, part: np.ndarray, index: pd.Index) -> pd.Series:
        return pd.Series(self._analysis.groups.labels, name="group").reindex(part).set_axis(index)

    def _summary(self) -> Summary:
        claim = "an effect beyond the null effect" if np.any(self.null_effect) else "an effect"
        claim += (
            f" (alternative: {self.alternative}) that a hidden bias of Gamma = {self.gamma:g} cannot explain"
        )
        claim += f", at a false discovery rate of {100 * self.fdr:g}%"
        if len(self.table) == 1:
            verdict = f"The one group {'shows' if self.selected else 'does not show'} {claim}."
        elif self.selected:
            verb = "show" if len(self.selected) > 1 else "shows"
            count = f"{len(self.selected):,} of the {len(self.table):,}"
            verdict = f"{count} groups {verb} {claim}: {listing(self.selected)}."
        else:
            verdict = f"None of the {len(self.table):,} groups shows {claim}."
        sentences = [*self.notes, verdict, *self._on_the_tree(), *filter(None, [self.obstacle])]
        if not self.guaranteed:
            sentences.append(f"{self.method!r} is a baseline: it has no guarantee when Gamma is above 1.")
        if self.selected and len(self.table) > 1:
            sentences.append(
                "A selected group need not differ from the rest. Effects and intervals assume no hidden bias "
                "and are not adjusted for selection, so those of selected groups tend to be too large."
            )
        shown = self.table.sort_values(["selected", "p_value"], ascending=[False, True]).set_index("group")
        if len(weak := shown.index[shown["selected"] & (shown["p_value"] > self.fdr)]):
            sentences.append(
                f"Selected only because many other groups show an effect, with a p-value above {self.fdr:g}: "
                f"{listing(weak)}."
            )
        if len(uneven := shown[shown["selected"] & (shown["max_smd"] > IMBALANCE)]):
            worst = uneven.iloc[uneven["max_smd"].argmax()]
            sentences.append(
                f"Selected but poorly balanced: {listing(uneven.index)}. The largest standardised difference "
                f"there is {worst['max_smd']:.2f} ({worst['least_balanced']})."
            )
        if not np.ndim(self.null_effect):
            against = (shown["effect"] - self.null_effect) * np.where(
                shown["direction"] == "greater", 1, -1
            ) < 0
            if len(opposed := shown.index[shown["selected"] & against]):
                sentences.append(
                    f"The test and the raw effect point opposite ways in {listing(opposed)}. A few outliers or large "
                    "sets, or an imbalance, can sway a mean and not the test."
                )
        effect = "risk_difference" if "risk_difference" in shown else "effect"
        columns = ["sets", effect, "ci_low", "ci_high", "sensitivity_value"]
        columns += [
            *(["max_smd"] if self.balance.size else []),
            *(["direction"] if self.alternative == "two-sided" and self.selected else []),
            "verdict",
            *([] if self.tree is None else ["rule"]),
        ]
        return Summary(f"Subgroup discovery ({self.method})", sentences, shown[columns])

    def _on_the_tree(self) -> list[str]:
        groups = self._analysis.groups
        if self.stability is None or not isinstance(groups, Leaves):
            return []
        if not groups.grower.can_split:
            return [
                f"{len(self.groups):,} sets are too few to grow and test two leaves of {groups.grower.fewest:,}, so "
                "no change in the effect was sought. All the sets were tested, at half that rate."
            ]
        opening = "The tree found no change in the effect, so it tested all the sets, at half that rate."
        if len(self.table) > 1:
            opening = (
                f"Of the {len(self.groups):,} sets, {groups.grower.n_growing:,} grew the tree. Of the rest, "
                f"{self.table['sets'].sum():,} have a treated unit and a control in the same leaf, and were tested."
            )
        used = ", ".join(f"{name} in {share:.0%}" for name, share in self.stability.head(5).items() if share)
        return [
            opening,
            f"Over {REPEATS} random choices of the growing sets, trees split on {used or 'nothing'}.",
        ]


def _obstacle(evidence: GroupEvidence, request: Request, found: Selection) -> str | None:
    """Say why, if nothing would be selected even with every sign in favour of an effect."""
    best_cases = [evidence.best_case(side) for side in SIDES[evidence.alternative]]
    at_best = [select(case, request) for case in best_cases]
    if any(each.selected.any() for each in at_best):
        return None
    n_signs = evidence.per_group(evidence.revealed.has_sign)
    opening = f"No outcome of the signs could give a discovery at Gamma = {request.gamma:g} and fdr = {request.fdr:g}"
    if not n_signs.any():
        return (
            f"{opening}: no set has a sign, as the outcomes tie within sets. Use an outcome that varies more."
        )
    if found.plan.method in ("screening", "p-screening"):
        reason = (
            f"screening selects no fewer than {np.ceil(found.kappa / request.fdr - 1e-8):,.0f} groups, and "
            f"only {np.count_nonzero(n_signs):,} have a sign"
        )
        remedy = "More groups"
    else:
        reason = (
            f"no group has more than {n_signs.max():.0f} sets with a sign, and the smallest possible p-value, "
            f"{min(each.p_value.min() for each in at_best):.2g}, is too large for {len(n_signs):,} groups"
        )
        remedy = "Larger groups" if request.k is None else "A larger k, larger groups"
    auto = replace(request, method="auto", k=None)
    if any(select(case, auto).selected.any() for case in best_cases):
        remedy = f"The default, {option('method', 'auto')}, {remedy.lower()}"
    lower_gamma = " or a lower Gamma" if request.gamma > 1 else ""
    return f"{opening}: {reason}. {remedy}, a higher fdr{lower_gamma} would help."
