"""False discovery rate and power of subgroup discovery, with standard errors.

    python benchmarks/subgroups_simulation.py fdr      # the guarantee, in hard cases
    python benchmarks/subgroups_simulation.py power    # the methods side by side
    python benchmarks/subgroups_simulation.py factors  # one factor at a time, and bias beyond Gamma

Power is the share of the sets with an effect that lie in selected groups.
"""

import argparse
import itertools
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayes_sens.subgroups import discover
from bayes_sens.subgroups.discovery.select import select

FDR = 0.1
GUARANTEED = ("calibrated", "screening", "bh", "bh-wilcoxon")
METHODS = ("auto", *GUARANTEED, "p-screening")
OUTCOMES = {
    "normal": lambda y: y,
    "heavy": lambda y: y,
    "tied": np.round,
    "binary": lambda y: 1.0 * (y > 0.5),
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
    magnitude: str = "np"
    k: int | None = None
    order: str = "refitted"
    side_information: bool = False


def simulate(design, rng):
    """Matched sets, sorted by outcome, in which the upper half of each set has the higher odds of treatment."""
    sizes = rng.integers(1, 2 * design.sets, design.groups) if design.unequal else design.sets
    group = np.repeat(np.arange(design.groups), sizes)
    n_sets, width = len(group), design.controls + 1
    units = rng.integers(2, width + 1, n_sets) if design.unequal else np.full(n_sets, width)
    present = np.arange(width) < units[:, None]

    noise = rng.standard_t(2, present.shape) if design.outcome == "heavy" else rng.normal(size=present.shape)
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
    }
    by_outcome = np.argsort(columns["y"][present], kind="stable")
    return pd.DataFrame(
        {name: np.broadcast_to(x, z.shape)[present][by_outcome] for name, x in columns.items()}
    )


def trial(design, methods, rng):
    """The false discovery proportion and the power of each method, on one data set."""
    data = simulate(design, rng)
    found = discover(
        data,
        treatment="z",
        outcome="y",
        matched_set="set",
        group=None if design.tree else "group",
        covariates=["x1", "x2"] if design.tree or design.side_information else [],
        min_sets=design.sets,
        max_groups=design.groups,
        gamma=design.gamma,
        fdr=FDR,
        method=methods[0],
        alternative="two-sided" if design.two_sided else "greater",
        magnitude=design.magnitude,
        k=design.k,
        order=design.order,
        random_seed=int(rng.integers(2**31)),
    )
    # The other methods reuse the masked sets, which saves reading the data again.
    others = [select(found._evidence, replace(found._request, method=name)).selected for name in methods[1:]]
    selected = np.array([found.table["selected"], *others])
    group = pd.Index(found.table["group"]).get_indexer(found.groups)
    active = np.bincount(group, np.bincount(data["set"], data["active"]) > 0)
    false = selected[:, active == 0].sum(axis=1) / np.maximum(selected.sum(axis=1), 1)
    return false, selected @ active / max(active.sum(), 1)


def measure(design, methods, runs, seed=1):
    """A row per method: FDR and power, each with its standard error."""
    rng = np.random.default_rng([seed, *repr(design).encode()])
    results = np.array([trial(design, methods, rng) for _ in range(runs)])
    (fdr, power), (fdr_se, power_se) = results.mean(axis=0), results.std(axis=0, ddof=1) / np.sqrt(runs)
    return pd.DataFrame({"fdr": fdr, "fdr_se": fdr_se, "power": power, "power_se": power_se}, index=methods)


def hard_cases():
    """Every variant at every Gamma, with all groups null and with some active."""
    variants = [
        {},
        {"outcome": "heavy", "unequal": True},
        {"outcome": "tied", "two_sided": True},
        {"outcome": "binary"},
        {"tree": True},
        {"groups": 150, "sets": 4, "k": 1},
    ]
    for gamma, active, variant in itertools.product([1, 2, 3], [0, 0.3], variants):
        yield replace(Design(groups=20, effect=1.5, gamma=gamma, active=active), **variant), GUARANTEED


def comparisons():
    designs = [(200, 5, 1.5, 1), (200, 5, 2, 2), (100, 10, 1.5, 2), (40, 25, 1, 2), (20, 50, 0.6, 1.5)]
    designs += [
        (20, 50, 0.4, 1),
        (60, 8, 1.2, 1.5),
        (12, 15, 1, 1.25),
        (8, 120, 0.35, 1.5),
        (150, 30, 0.5, 1.5),
    ]
    return [(Design(*design), METHODS) for design in designs]


def factors():
    base = Design(groups=100, sets=10, effect=1.0, gamma=1.5)
    levels = {
        "sets": [10, 5, 20, 40],
        "controls": [1, 2, 5],
        "k": [1, 2, 4],
        "gamma": [1, 2, 3],
        "magnitude": ["max", "top-gap", "median-split"],
        "outcome": ["heavy", "tied", "binary"],
        "order": ["fixed"],
        "side_information": [True],
        "tree": [True],
        "two_sided": [True],
        "bias": [1, 2, 3],
    }
    return [(replace(base, **{name: value}), METHODS) for name, values in levels.items() for value in values]


def main():
    studies = {"fdr": hard_cases(), "power": comparisons(), "factors": factors()}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--runs", type=int, default=1000)
    options = parser.parse_args()
    always = ("groups", "sets", "effect", "gamma")
    for design, methods in studies[options.study]:
        shown = {name: x for name, x in vars(design).items() if name in always or x != getattr(Design, name)}
        print(", ".join(f"{name}={x}" for name, x in shown.items()))
        for method, (fdr, fdr_se, power, power_se) in measure(design, methods, options.runs).iterrows():
            flag = "  above the target" if fdr > FDR + 2 * fdr_se else ""
            print(
                f"  {method:12} FDR {fdr:.3f} ({fdr_se:.3f})  power {power:.3f} ({power_se:.3f}){flag}",
                flush=True,
            )


if __name__ == "__main__":
    main()
