"""Plant an effect in real data, and see whether the tree names its modifier. Then try given groups.

python benchmarks/real_subgroups.py PENSION RHC [--runs 100]

PENSION is a CSV file of the 401(k) data of Chernozhukov and Hansen (2004), and RHC one of the right heart
catheterisation data of Connors et al. (1996), with the columns named below. Each is matched by default. Every run
redraws who is treated within the pairs, which removes the real effect, and then plants one.
"""

import argparse
from itertools import combinations

import numpy as np
import pandas as pd

from bayes_sens.subgroups import discover, match

PENSION = ["age", "inc", "educ", "fsize", "marr", "twoearn", "db", "pira", "hown"]
RHC = "age sex race edu category carcinoma aps surv2md1 meanbp1 hrt1 pafi1 alb1 crea1 no_resus".split()  # noqa: SIM905


def planted(pairs, covariates, outcome, modifier, level, with_effect, rng):
    z = rng.permuted(np.tile([True, False], (len(pairs) // 2, 1)), axis=1).ravel()
    affected = pairs[modifier] == level
    data = pairs.assign(z=z, y=pairs[outcome].mask(z & affected, with_effect(pairs[outcome], rng)))
    found = discover(data, treatment="z", outcome="y", matched_set="set", covariates=covariates)
    first = found.tree["split"].iloc[1].split()[0] if len(found.tree) > 1 else None
    selected = found.assign(data).isin(found.selected)
    return {
        "first split is the modifier": first == modifier,
        "no split": first is None,
        "selected people with no effect": 1 - affected[selected].mean(),
        "all people with no effect": 1 - affected.mean(),
        "people with an effect who are selected": selected[affected].mean(),
    }


def given_groups(pairs, covariates, outcome, groups, with_effect, rng):
    """The power of the default and of the plain method, with an effect in a random third of the groups."""
    data = pairs.assign(
        group=pairs.groupby("set")[groups].transform("first").astype(str).agg(" ".join, axis=1)
    )
    z = rng.permuted(np.tile([True, False], (len(pairs) // 2, 1)), axis=1).ravel()
    labels = data.group.unique()
    affected = data.group.isin(rng.choice(labels, len(labels) // 3, replace=False))
    data = data.assign(z=z, y=data[outcome].mask(z & affected, with_effect(data[outcome], rng)))
    columns = {
        "treatment": "z",
        "outcome": "y",
        "matched_set": "set",
        "covariates": covariates,
        "group": "group",
    }
    power = {
        method: data.group[affected].isin(discover(data, **columns, method=method).selected).mean()
        for method in ("auto", "bh-m")
    }
    return power | {"gain": power["auto"] - power["bh-m"]}


def agreement(patients, group, gamma):
    """The share of pairs of 20 seeds, each given to both `match` and `discover`, that select the same groups."""
    selections = []
    for seed in range(20):
        shared = {"treatment": "rhc", "covariates": RHC, "random_seed": seed}
        sets = match(patients, **shared, ratio=2, exact=group).data
        found = discover(sets, **shared, outcome="death_d30", matched_set="set", group=group, gamma=gamma)
        selections.append(found.selected)
    return np.mean([one == other for one, other in combinations(selections, 2)]), selections[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pension")
    parser.add_argument("rhc")
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    savers = match(pd.read_csv(options.pension), treatment="e401", covariates=PENSION).data
    patients = match(pd.read_csv(options.rhc), treatment="rhc", covariates=RHC).data
    richer, frailer = (lambda y, rng: y + 8000), (lambda y, rng: y | (rng.random(len(y)) < 0.25))
    designs = {
        "401(k), +8,000 if married": (savers, PENSION, "net_tfa", "marr", 1, richer),
        "401(k), +8,000 with a defined-benefit plan": (savers, PENSION, "net_tfa", "db", 1, richer),
        "RHC, a quarter of surviving women die": (patients, RHC, "death_d30", "sex", "Female", frailer),
    }
    tenth, poorer = pd.qcut(savers["inc"], 10, labels=False), lambda y, rng: y + 4000
    designs = {name: (planted, *design) for name, design in designs.items()} | {
        "401(k) by income and marriage, +4,000": (
            given_groups,
            savers.assign(tenth=tenth),
            PENSION,
            "net_tfa",
            ["tenth", "marr"],
            poorer,
        ),
        "RHC by disease and sex, a quarter die": (
            given_groups,
            patients,
            RHC,
            "death_d30",
            ["category", "sex"],
            frailer,
        ),
    }
    for name, (run, *design) in designs.items():
        rng = np.random.default_rng(1)
        runs = pd.DataFrame([run(*design, rng) for _ in range(options.runs)], dtype=float)
        print(name, runs.agg(["mean", "sem"]).T.round(3).to_string(), sep="\n", flush=True)
    for group, gamma in ("category", 1), ("insurance_class", 1), ("income", 1.1):
        print(f"RHC 1:2 by {group}, Gamma {gamma}:", *agreement(pd.read_csv(options.rhc), group, gamma))


if __name__ == "__main__":
    main()
