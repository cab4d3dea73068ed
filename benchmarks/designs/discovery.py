"""Subgroup discovery on data with a known truth: its false discovery rate, and each method's power.

A group is null if no unit that was tested in it has an effect. `fdr` is the share of null groups among those
selected, at a target of 0.1. `power` is the share of the units with an effect that lie in selected groups.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit

from bayes_sens.subgroups import discover, match, rosenbaum_test
from bayes_sens.subgroups.discovery.select import select

FDR = 0.1
COLUMNS = {"treatment": "z", "outcome": "y", "matched_set": "set"}
GUARANTEED = ("weighted-m", "bh-m", "storey-m", "calibrated", "screening", "bh", "bh-wilcoxon")
OUTCOMES = {
    "normal": lambda y: y,
    "heavy": lambda y: y,
    "tied": np.round,
    "binary": lambda y: 1.0 * (y > 0.5),
    "prevented": lambda y: 1.0 * (y > -0.5),  # an effect makes the rarer value rarer still
    "skewed": np.exp,
    "shrunk": lambda y: -np.exp(-y),  # an effect cuts a long tail
}


@dataclass(frozen=True)
class Design:
    groups: int = 40
    sets: int = 25
    effect: float = 1.0
    gamma: float = 2.0
    bias: float | None = None  # the true bias, where it is not gamma
    active: float = 0.3
    controls: int = 3
    outcome: str = "normal"
    unequal: bool = False
    tree: bool = False
    two_sided: bool = False
    k: int | None = None
    side_information: bool = False
    noise: int = 0  # further covariates that mean nothing
    spread: float = 0.0  # the standard deviation, over groups, of the log of the noise's size


def simulate(design, rng):
    """Matched sets, sorted by outcome, in which the upper half of each set has the higher odds of treatment."""
    sizes = rng.integers(1, 2 * design.sets, design.groups) if design.unequal else design.sets
    group = np.repeat(np.arange(design.groups), sizes)
    n_sets, width = len(group), design.controls + 1
    units = rng.integers(2, width + 1, n_sets) if design.unequal else np.full(n_sets, width)
    present = np.arange(width) < units[:, None]

    noise = rng.standard_t(2, present.shape) if design.outcome == "heavy" else rng.normal(size=present.shape)
    if design.spread:
        noise *= rng.lognormal(0, design.spread, design.groups)[group, None]
    untreated = np.where(present, OUTCOMES[design.outcome](noise), np.nan)
    upper_half = np.nansum(np.sign(untreated[:, :, None] - untreated[:, None, :]), axis=2) > 0
    odds = np.where(upper_half, design.bias or design.gamma, 1.0)
    z = (
        np.arange(width)
        == np.where(present, rng.exponential(size=odds.shape) / odds, np.inf).argmin(1)[:, None]
    )

    # The effect is in the groups with the lowest x1; x2 is noise. Both vary a little within sets.
    place = rng.permutation(design.groups)
    direction = rng.choice([-1, 1], design.groups) if design.two_sided else 1
    effect = (design.effect * direction * (place < round(design.active * design.groups)))[group]
    columns = {
        "set": np.arange(n_sets)[:, None],
        "group": group[:, None],
        "active": effect[:, None] != 0,
        "z": z,
        "y": OUTCOMES[design.outcome](noise + z * effect[:, None]),
        "x1": place[group, None] + rng.normal(0, 0.1, z.shape),
        "x2": rng.normal(size=(n_sets, 1)) + rng.normal(0, 0.1, z.shape),
        **{f"x{3 + j}": rng.normal(size=z.shape) for j in range(design.noise)},
    }
    by_outcome = np.argsort(columns["y"][present], kind="stable")
    return pd.DataFrame(
        {name: np.broadcast_to(x, z.shape)[present][by_outcome] for name, x in columns.items()}
    )


def scored(chosen, group, active):
    """The false discovery proportion and the power, from each row's group (-1 for none) and its truth."""
    effects = np.bincount(group + 1, active, len(chosen) + 1)[1:]
    return chosen[effects == 0].sum() / max(chosen.sum(), 1), chosen @ effects / max(active.sum(), 1)


def trial(design, rng, methods=()):
    """The default's figures, and those of other `methods` on the same groups."""
    data = simulate(design, rng)
    found = discover(
        data,
        **COLUMNS,
        group=None if design.tree else "group",
        covariates=list(data.filter(regex="^x")) if design.tree or design.side_information else [],
        gamma=design.gamma,
        alternative="two-sided" if design.two_sided else "greater",
        k=design.k,
    )
    kept, figures = found._analysis, {}
    labels = pd.Index(kept.evidence.labels)
    group, active = labels.get_indexer(found.tested), data["active"].to_numpy()
    figures["fdr"], figures["power"] = scored(labels.isin(found.selected), group, active)
    for name in methods:
        chosen = select(kept.evidence, replace(kept.request, method=name), kept.everyone).selected
        figures[f"fdr {name}"], figures[f"power {name}"] = scored(chosen, group, active)
    return figures


def matched(*sizes, methods=(), **options):
    return lambda rng: trial(Design(*sizes, **options), rng, methods)


def raw(effect, gamma=1.0, outcome="normal", rows=1500, width=2, **options):
    """An unmatched table, through `match` to a tree. Only the married have the effect.

    A hidden trait multiplies the odds of treatment by `gamma` and raises the outcome by three standard deviations
    of the noise. Among the unmarried the noise is twice as large, which must not pass for an effect.
    """

    def run(rng):
        x, married, hidden = rng.normal(size=(rows, width)), *(rng.random((2, rows)) < 0.5)
        z = rng.random(rows) < expit(0.7 * x[:, 0] + 0.5 * married + np.log(gamma) * (hidden - 0.5) - 1)
        y = x[:, 0] + 3 * (hidden - 0.5) * (gamma > 1) + (2 - married) * rng.normal(size=rows)
        data = pd.DataFrame(x).add_prefix("x").assign(married=married, z=z)
        covariates = list(data.columns.drop("z"))
        data = data.assign(y=OUTCOMES[outcome](y + effect * married * z)).sort_values("y", ignore_index=True)
        sets = match(data, treatment="z", covariates=covariates, **options).data
        found = discover(sets, **COLUMNS, covariates=covariates, gamma=gamma)
        labels, active = pd.Index(found._analysis.groups.labels), sets["married"].to_numpy() * (effect != 0)
        fdr, _ = scored(labels.isin(found.selected), labels.get_indexer(found.tested), active)
        _, power = scored(labels.isin(found.selected), labels.get_indexer(found.assign(sets)), active)
        return {"fdr": fdr, "power": power, "split": float(len(labels) > 1)}

    return run


def raw_groups(effect, outcome="normal", rows=3000, sites=30):
    """An unmatched table of many sites, matched within them. The third with the lowest x1 has the effect."""

    def run(rng):
        site = rng.integers(sites, size=rows)
        data = pd.DataFrame(
            {"site": site, "x0": rng.normal(size=rows), "x1": site / 10 + rng.normal(size=rows)}
        )
        data["z"] = rng.random(rows) < expit(0.7 * data.x0 + 0.3 * data.x1 - 1.3)
        y = data.x0 + 0.3 * data.x1 + rng.normal(size=rows) + effect * data.z * (site < sites // 3)
        data = data.assign(y=OUTCOMES[outcome](y)).sort_values("y", ignore_index=True)
        sets = match(data, treatment="z", covariates=["x0", "x1"], exact="site").data
        chosen = np.isin(
            range(sites), discover(sets, **COLUMNS, group="site", covariates=["x0", "x1"]).selected
        )
        fdr, power = scored(chosen, site, (site < sites // 3) * (effect != 0))
        return {"fdr": fdr, "power": power}

    return run


def matched_elsewhere(rng, rows=3000):
    """No effect, a curved outcome, and pairs made from the highest propensity down, which leaves the treated higher."""
    data = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["x0", "x1"]).sort_values("x0", ascending=False)
    data["z"] = rng.random(rows) < expit(0.7 * data.x0 - 0.5)
    data["y"] = np.exp(data.x0) + data.x1**2 + rng.normal(size=rows)
    x, z, pairs = data.x0.to_numpy(), data.z.to_numpy(), []
    free = np.where(z, np.inf, x)
    for treated in np.flatnonzero(z):
        control = np.abs(free - x[treated]).argmin()
        if abs(free[control] - x[treated]) <= 0.2:
            pairs += [treated, control]
            free[control] = np.inf
    sets = data.iloc[pairs].assign(set=np.arange(len(pairs)) // 2)
    return {
        "fdr": float(len(discover(sets, **COLUMNS, covariates=["x0", "x1"]).selected) > 0),
        "size": float(rosenbaum_test(sets, **COLUMNS, covariates=["x0", "x1"]).p_value <= 0.05),
        "size without covariates": float(rosenbaum_test(sets, **COLUMNS).p_value <= 0.05),
    }


DESIGNS: dict[str, Callable[[np.random.Generator], dict[str, float]]] = {
    "tree from a raw table, no effect": raw(0),
    "tree from a raw table, no effect, binary": raw(0, outcome="binary"),
    "tree from a raw table, no effect, Gamma 2, ties": raw(0, 2, "tied"),
    "tree from a raw table, a modifier": raw(2),
    "tree from a raw table, a modifier, Gamma 2, ties, 1:2": raw(3.5, 2, "tied", ratio=2),
    "tree from a raw table, a modifier, Gamma 1.5, binary": raw(4, 1.5, "binary"),
    "tree from a raw table, no effect, 13 covariates": raw(0, width=12),
    "tree from a raw table, a modifier, 13 covariates": raw(2, width=12),
    "tree from a raw table, a modifier, full match": raw(2, method="full"),
    "tree on a match that leans, no effect": matched_elsewhere,
    "tree, worst bias of 2, no effect": matched(10, 30, 0, 2, tree=True),
    "tree, worst bias of 2, ties": matched(10, 30, 2, 2, tree=True, outcome="tied"),
    "tree, worst bias of 3, binary": matched(10, 30, 2, 3, tree=True, outcome="binary", controls=1),
    "tree, worst bias of 2, 12 covariates": matched(10, 30, 2, 2, tree=True, noise=10),
    "30 sites from a raw table, no effect": raw_groups(0),
    "30 sites from a raw table, a third with an effect": raw_groups(0.7),
    "30 sites from a raw table, a third with an effect, binary": raw_groups(1.2, "binary"),
    "given groups, no bias, half with an effect": matched(20, 40, 0.6, 1, active=0.5),
    "given groups, worst bias of 2, binary, no effect": matched(10, 30, 0, 2, outcome="binary"),
    "given groups, worst bias of 3, heavy tails": matched(20, 12, 2, 3, outcome="heavy", unequal=True),
    "given groups, ties, two-sided": matched(20, 12, 1.5, 1, outcome="tied", two_sided=True),
    "given groups, no bias, uneven noise, covariates": matched(
        40, 15, 1, 1, spread=0.5, side_information=True
    ),
    "given groups, worst bias of 2, 150 of four sets": matched(150, 4, 1.5, 2),
}
