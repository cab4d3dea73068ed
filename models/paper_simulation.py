"""Figures 1, 3, 4 and 6 to 8 of Dhawan et al. (arXiv 2605.07993), on the exact simulated population.

The paper gives no threshold, so each figure is made at delta = 0 and at a delta just above the estimate.
Figures and their tables are saved to the folder, and the numbers in docs/paper.md are printed.
"""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import bayes_sens as bs

NEAR = 0.02  # how far above the estimate the second threshold lies

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--draws", type=int, default=5000)
parser.add_argument("--concentration", type=float, default=100, help="of the empirical priors")
parser.add_argument(
    "--aggregate", default="mean", choices=["mean", "sum", "population"], help="for confounding"
)
parser.add_argument("--largest", type=int, default=7, help="the most covariates in a subset")
options = parser.parse_args()
options.folder.mkdir(parents=True, exist_ok=True)


def study_of(covariates):
    table = bs.datasets.simulation_table(covariates)
    return bs.Study.from_estimates(table, covariates=table.filter(regex="^x").columns)


def evidence_for(covariates):
    """Expected counts from a large randomised trial in the population before selection."""
    cells = bs.datasets.simulation_table(covariates, selection=False)
    n = (cells["weight"] * 1e7).round()
    arms = [
        cells.filter(regex="^x").assign(treatment=arm, n=n, events=(n * cells[f"mu{arm}"]).round())
        for arm in (0, 1)
    ]
    return bs.priors.Empirical(
        pd.concat(arms), events="events", totals="n", concentration=options.concentration
    )


def scanned(name, study, spaces, priors):
    """Scan at both thresholds, and save the table."""
    tables = {
        threshold: bs.scan(study, spaces, priors, delta=delta, draws=options.draws, progressbar=False)
        for threshold, delta in {"zero": 0.0, "near": study.estimate + NEAR}.items()
    }
    table = pd.concat(tables, names=["threshold", None]).reset_index("threshold").reset_index(drop=True)
    table.to_csv(options.folder / f"{name}.csv", index=False)
    return table


def by_threshold(table):
    for threshold, rows in table.groupby("threshold", sort=False):
        yield {"zero": "delta = 0", "near": f"delta = estimate + {NEAR}"}[threshold], rows


def subsets(space, study, largest, **settings):
    return space.subsets(study.covariates, sizes=range(1, min(largest, options.largest) + 1), **settings)


def show(title, table):
    print(f"\n{title}\n{table.to_string(float_format='{:.3g}'.format)}")


def spread(table, by):
    """The mean and standard deviation over spaces of the worst case, and of the BSV under each prior."""
    values = table.pivot(
        index=["threshold", by, "space", "reachable", "worst_case"], columns="prior", values="bsv"
    )
    groups = values.reset_index(["reachable", "worst_case"]).groupby(["threshold", by])
    return groups.agg(["mean", "std"]).drop(columns=[("reachable", "std")])


def figure_1(study, evidence):
    """The worst case against prior draws that reverse the decision, under two priors."""
    other = pd.DataFrame({"x1": [0, 0, 1, 1], "x2": [0, 1, 0, 1], "n": [45, 45, 5, 5]})
    priors = {
        "the population before selection": evidence,
        "a made-up population with P(x1 = 1) = 0.1": bs.priors.Empirical(
            other, counts="n", concentration=options.concentration
        ),
    }
    figure, rows = Figure((11, 5), layout="constrained"), {}
    for part, (name, prior) in zip(figure.subfigures(1, 2), priors.items(), strict=True):
        result = bs.bsv(study, bs.CovariateShift(by=["x1", "x2"]), prior, draws=options.draws)
        bs.plots.boundary(result, ax=part.subplots())
        part.suptitle(f"Prior centred on\n{name}")
        typical = result.idata.posterior["p"].mean(["chain", "draw"]).to_numpy()
        for kind, p in {"worst case": result.worst.point, "mean reversal": typical}.items():
            value = result.worst.value if kind == "worst case" else result.value
            rows[name, kind] = (p[2] + p[3], p[1] + p[3], value, result.p_reversal)
    figure.savefig(options.folder / "figure_1.png")
    show("Figure 1", pd.DataFrame(rows, ["P(x1 = 1)", "P(x2 = 1)", "value", "P(reversal)"]).T)


def figure_by_dimension(number, table):
    figure = Figure((10, 4), layout="constrained")
    for part, (title, rows) in zip(figure.subfigures(1, 2), by_threshold(table), strict=True):
        bs.plots.by_dimension(rows, ax=part.subplots())
        part.suptitle(title)
    figure.savefig(options.folder / f"figure_{number}.png")
    show(f"Figure {number}", spread(table, "strata"))


def figure_4(tables):
    """BSV against worst case. Unreachable spaces are 0 on both, which would inflate the correlation."""
    figure, correlations = Figure((13, 6.5), layout="constrained"), {}
    for column, (name, table) in zip(figure.subplots(2, len(tables)).T, tables.items(), strict=True):
        for ax, (title, rows) in zip(column, by_threshold(table[table["reachable"]]), strict=False):
            for prior, points in rows.groupby("prior", sort=False):
                ax.plot(points["worst_case"], points["bsv"], "o", alpha=0.7, label=prior)
                pair = points[["worst_case", "bsv"]].round(9)  # so that equal worst cases tie
                alike = [part for _, part in pair.groupby(points["strata"]) if len(part) > 2]
                within = pd.Series([part.corr("spearman").iloc[0, 1] for part in alike]).mean()
                correlations[name, title, prior] = (len(pair), pair.corr("spearman").iloc[0, 1], within)
            ax.set(title=f"{name}\n{title}", xlabel="Worst case", ylabel="BSV")
            ax.locator_params(axis="x", nbins=3)
            ax.legend()
    figure.savefig(options.folder / "figure_4.png")
    show("Figure 4: rank correlations", pd.DataFrame(correlations, ["reachable", "all", "same size"]).T)


def figure_ranking(number, table):
    figure = Figure((13, 2 + 0.3 * len(table) / 2), layout="constrained")
    for part, (title, rows) in zip(figure.subfigures(2), by_threshold(table), strict=True):
        bs.plots.ranking(rows, top=len(rows), every=True, ax=part.subplots(1, 3))
        part.suptitle(title)
    figure.savefig(options.folder / f"figure_{number}.png")


def agreement(table):
    """The rank correlation between the BSVs under the two priors."""
    bsv = table[table["reachable"]].pivot(index=["threshold", "space"], columns="prior", values="bsv")
    return bsv.groupby("threshold").apply(lambda pair: pair.corr("spearman").iloc[0, 1])


studies = {count: study_of(count) for count in (4, 6, 8)}
evidence = {count: evidence_for(count) for count in studies}
four = studies[4]

shares = {
    count: scanned(
        f"shares_{count}",
        study,
        subsets(bs.CovariateShift, study, 7 if count == 8 else 3),
        {"uniform": bs.priors.Dirichlet(), "empirical": evidence[count]},
    )
    for count, study in studies.items()
}
normals = {f"sigma {sigma}": bs.priors.TruncatedNormal(sigma=sigma) for sigma in (1.0, 1.5)}
unbounded = subsets(bs.Confounding, four, 3, bounded=False, aggregate=options.aggregate)
confounding = scanned("confounding", four, unbounded, normals)
subgroups = [
    bs.OutcomeShift(arm=arm, where={x: v}) for arm in (0, 1) for x in four.covariates for v in (0, 1)
]
outcomes = scanned("outcomes", four, subgroups, {"uniform": bs.priors.Beta(), "empirical": evidence[4]})
outcomes["arm"] = outcomes["space"].map({repr(space): space.arm for space in subgroups})

figure_1(four, evidence[4])
figure_by_dimension(3, shares[8])
figure_4(
    {
        "Shares, 4 covariates": shares[4],
        "Shares, 6 covariates": shares[6],
        "Confounding": confounding,
        "Outcomes": outcomes,
    }
)
figure_by_dimension(6, confounding)
for count in (4, 6):
    figure_ranking(f"7_{count}_covariates", shares[count])
    show(f"Figure 7, {count} covariates", spread(shares[count], "strata"))
    show("Rank correlation of the uniform and empirical BSVs", agreement(shares[count]))
figure_ranking(8, outcomes)
show("Figure 8", spread(outcomes, "arm"))
