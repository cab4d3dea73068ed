"""The power of method="auto" beside every method with a guarantee, on the same simulated data.

python -m benchmarks.subgroup_power [--runs 200] [--random 0] [--seed 1]

`--random N` draws N designs in place of the listed ones. Power is the share of the units with an effect that lie
in selected groups, and `behind` is how far "auto" falls short of the best method, with its standard error.
A design of under 40 groups gets more runs, in proportion.
"""

import argparse

import numpy as np
import pandas as pd

from benchmarks.designs.discovery import GUARANTEED, OUTCOMES, Design, trial

LISTED = [
    Design(200, 5, 1.5, 1),
    Design(200, 5, 2, 2),
    Design(150, 4, 1.5, 2),
    Design(100, 10, 1.5, 2),
    Design(100, 10, 1, 1.5),
    Design(60, 8, 1.2, 1.5),
    Design(12, 15, 1, 1.25),
    Design(40, 25, 1, 2),
    Design(20, 50, 0.6, 1.5),
    Design(20, 50, 0.4, 1),
    Design(10, 80, 0.25, 1, controls=5),
    Design(8, 120, 0.35, 1.5),
    Design(100, 10, 1, 1.5, controls=1),
    Design(100, 10, 1, 1.5, outcome="binary"),
    Design(100, 10, 1, 1.5, two_sided=True),
]


def random_design(rng):
    """Its effect is scaled to its size and its Gamma, so that power is seldom 0 or 1."""
    sets = int(np.exp(rng.uniform(np.log(3), np.log(100))))
    groups = int(np.exp(rng.uniform(np.log(2), np.log(min(250, 2500 / sets)))))
    gamma, controls = rng.choice([1, 1, 1.25, 1.5, 2, 3]), rng.choice([1, 2, 3, 5])
    bias, outcome = rng.choice([1, gamma]), rng.choice(list(OUTCOMES), p=[0.4] + 6 * [0.1])
    effect = rng.uniform(2.2, 3.2) * (1 + 1.5 * gamma / sets) / np.sqrt(sets) + 0.45 * np.log(gamma / bias)
    effect *= np.sqrt(1 + 1 / controls) * (1.4 if outcome in ("heavy", "binary", "prevented") else 1)
    active, spread = rng.choice([0.2, 0.3, 0.5]), rng.choice([0, 0.25], p=[0.8, 0.2])
    twists = dict(zip(("unequal", "two_sided", "side_information"), rng.random(3) < 0.2, strict=True))
    return Design(
        groups, sets, round(effect, 2), gamma, bias, active, controls, outcome, spread=spread, **twists
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--random", type=int, default=0)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    rng, rows = np.random.default_rng(options.seed), []
    for design in [random_design(rng) for _ in range(options.random)] or LISTED:
        runs = pd.DataFrame(
            [
                trial(design, rng, GUARANTEED)
                for _ in range(max(options.runs, 40 * options.runs // design.groups))
            ]
        )
        powers = runs.filter(like="power ").rename(columns=lambda name: name.removeprefix("power "))
        behind = powers[powers.mean().idxmax()] - runs["power"]
        figures = {"auto": runs["power"].mean(), **powers.mean(), "behind": behind.mean(), "se": behind.sem()}
        rows.append(vars(design) | figures)
    table = pd.DataFrame(rows)
    print(table.loc[:, table.nunique() > 1].round(3).to_string(index=False))
    print(f"Within 0.03 of the best method: {(table.behind <= 0.03).sum()} of {len(table)}")
    print(f"Within 0.03 of bh-m: {(table['bh-m'] - table.auto <= 0.03).sum()} of {len(table)}")


if __name__ == "__main__":
    main()
