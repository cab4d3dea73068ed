"""What is reported of each group, beside the verdict."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from bayes_sens.core.columns import Covariate
from bayes_sens.subgroups.discovery.evidence import GroupEvidence, columns_of
from bayes_sens.subgroups.discovery.select import Selection


def group_table(
    evidence: GroupEvidence,
    found: Selection,
    side: int,
    rules: Sequence[str],
    outcome: np.ndarray,
    balance: pd.DataFrame,
) -> pd.DataFrame:
    sets, y, binary = evidence.sets, outcome[evidence.rows], bool(np.isin(outcome, (0, 1)).all())
    effect, margin = _effects(evidence, sets.differences(y), binary)
    treated_mean = _per_treated(evidence, sets.mean(y * sets.treated) / sets.mean(1.0 * sets.treated))
    ranks = [None] * evidence.n_groups if found.order is None else np.argsort(found.order) + 1
    columns = {
        "group": evidence.labels,
        "rule": rules,
        "sets": np.bincount(evidence.group),
        "units": np.bincount(evidence.group[sets.of_row]),
        "effect": effect,
        "ci_low": np.maximum(effect - margin, -1 if binary else -np.inf),
        "ci_high": np.minimum(effect + margin, 1 if binary else np.inf),
        "p_value": found.p_value,
        "direction": np.where(side * found.direction > 0, "greater", "less"),
        "screening_rank": pd.array(ranks, dtype="Int64"),
        "weight": found.weight,
        "selected": found.selected,
        "verdict": np.where(found.selected, "selected", "not selected"),
        "note": np.where(found.selected, "effect not adjusted for selection", ""),
        "treated_mean": treated_mean,
        "control_mean": treated_mean - effect,
        **({"risk_difference": effect} if binary else {}),
        "sensitivity_value": evidence.bound.sensitivity_values(0.05),
        "max_smd": balance.abs().max(axis=1).to_numpy(),
        "least_balanced": balance.abs().idxmax(axis=1).to_numpy() if balance.size else None,
    }
    return pd.DataFrame(columns)


def balance_table(evidence: GroupEvidence, covariates: Sequence[Covariate]) -> pd.DataFrame:
    """The treated less their controls in each group, in standard deviations over all the matched rows."""
    columns = {
        name: _per_treated(evidence, evidence.sets.differences(values[evidence.rows]))
        / (np.sort(values).std() or 1.0)
        for covariate in covariates
        for name, values in columns_of(covariate).items()
    }
    return pd.DataFrame(columns, pd.Index(evidence.labels, name="group"), dtype=float)


def _per_treated(evidence: GroupEvidence, values: np.ndarray) -> np.ndarray:
    """Each group's mean over its sets, in which every treated unit counts once."""
    weight = evidence.sets.n_treated
    return evidence.per_group(weight * values) / evidence.per_group(weight)


def _effects(evidence: GroupEvidence, differences: np.ndarray, binary: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each group's effect, and half the width of its 95% t interval."""
    weight, sizes = evidence.sets.n_treated, np.bincount(evidence.group)
    effect = _per_treated(evidence, differences)
    # One more discordant pair keeps the interval of a risk difference open when events are few or none.
    squares = evidence.per_group((weight * (differences - effect[evidence.group])) ** 2) + binary
    freedom = np.maximum(sizes - 1, 1)
    distinct, which = np.unique(freedom, return_inverse=True)
    margin = (
        stats.t.ppf(0.975, distinct)[which] * np.sqrt(squares * sizes / freedom) / evidence.per_group(weight)
    )
    return effect, np.where(sizes > 1, margin, np.inf)
