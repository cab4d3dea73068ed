"""The result of subgroup discovery, and what it says of itself."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bayes_sens.core.checks import listing
from bayes_sens.core.display import Displayed, Summary
from bayes_sens.subgroups.discovery.plan import Request
from bayes_sens.subgroups.discovery.select import Evidence, Selection, select
from bayes_sens.subgroups.options import check_gamma


@dataclass(frozen=True, repr=False, eq=False)
class Discovery(Displayed):
    """The result of `discover`.

    Attributes
    ----------
    selected
        The labels of the groups with an effect that a hidden bias of `gamma` cannot explain.
    table
        A row per group: `group`, `rule`, `sets`, `units`; `effect` (the mean over sets of the treated
        outcome less its controls' mean) with a 95% t interval `ci_low`, `ci_high` that assumes no hidden
        bias; the `p_value` of the signs that were tested and their `direction`; `screening_rank` (1 is the
        first to be dropped); `selected`, `verdict` and `note`.
    tree
        None if the groups were given. Else a row per node, depth first: `parent`, `depth`, `split` (the
        condition that leads to it), `rule` (all conditions), `sets`, `group` (for a leaf) and `selected`.
    groups
        The group of each matched set.
    obstacle
        None, or why this design could not have given any discovery, and what would help.
    method, k, cutoff, kappa
        The method that ran; the signs hidden in each group; the p-value up to which a group counts as
        positive; and the odds of that under the null. None or NaN where a method has no such setting.
    guaranteed
        Whether the method provably holds the false discovery rate at this `gamma`.
    gamma, fdr, alternative, null_effect, magnitude, order, random_seed
        The other settings.
    """

    selected: list[Hashable]
    table: pd.DataFrame
    tree: pd.DataFrame | None
    groups: pd.Series
    obstacle: str | None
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
    _evidence: Evidence = field(repr=False)
    _request: Request = field(repr=False)

    def across_gamma(self, gammas: Iterable[float] = (1.0, 1.25, 1.5, 2.0, 3.0)) -> pd.DataFrame:
        """Repeat the selection at each Gamma, with the same groups and the same random choices.

        The guarantee holds at each Gamma separately, and the selections need not be nested.

        Returns
        -------
        DataFrame
            A row per Gamma and group: `gamma`, `group`, `rule`, `p_value`, `selected` and `method`.
        """
        grid = [check_gamma(gamma) for gamma in gammas]
        if not grid:
            raise ValueError("gammas is empty. Give at least one value, such as [1, 1.5, 2].")
        tables = []
        for gamma in grid:
            found = select(self._evidence, replace(self._request, gamma=gamma))
            columns = {"p_value": found.p_value, "selected": found.selected, "method": found.plan.method}
            tables.append(pd.DataFrame({"gamma": gamma, **self.table[["group", "rule"]], **columns}))
        return pd.concat(tables, ignore_index=True)

    def _summary(self) -> Summary:
        claim = "an effect beyond the null effect" if np.any(self.null_effect) else "an effect"
        count = f"{len(self.selected):,}" if self.selected else "None"
        verb = "show" if len(self.selected) > 1 else "shows"
        sentences = [
            *self.notes,
            f"{count} of the {len(self.table):,} groups {verb} {claim} (alternative: "
            f"{self.alternative}) that a hidden bias of Gamma = {self.gamma:g} cannot explain, at a false "
            f"discovery rate of {100 * self.fdr:g}%{': ' if self.selected else ''}{listing(self.selected)}.",
        ]
        if self.obstacle:
            sentences.append(self.obstacle)
        if not self.guaranteed:
            sentences.append(f"{self.method!r} is a baseline: it has no guarantee when Gamma is above 1.")
        if self.selected:
            sentences.append(
                "A selected group need not differ from the rest. Effects and intervals assume no hidden bias "
                "and are not adjusted for selection, so those of selected groups tend to be too large."
            )
        shown = self.table.sort_values(["selected", "p_value"], ascending=[False, True]).set_index("group")
        columns = ["sets", "effect", "ci_low", "ci_high", "verdict"] + ([] if self.tree is None else ["rule"])
        return Summary(f"Subgroup discovery ({self.method})", sentences, shown[columns])


def find_obstacle(evidence: Evidence, request: Request, found: Selection) -> str | None:
    """Say why, if nothing would be selected even with every sign in favour of an effect."""
    best_case = evidence.best_case(request.two_sided)
    if found.selected.any() or select(best_case, request).selected.any():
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
            f"{select(best_case, request).p_value.min():.2g}, is too large for {len(n_signs):,} groups"
        )
        remedy = "Larger groups" if request.k is None else "A larger k, larger groups"
    auto = replace(request, method="auto", k=None)
    if select(best_case, auto).selected.any():
        remedy = f'The defaults (method="auto", no k), {remedy.lower()}'
    return (
        f"{opening}: {reason}. {remedy}, a higher fdr{' or a lower Gamma' * (request.gamma > 1)} would help."
    )
