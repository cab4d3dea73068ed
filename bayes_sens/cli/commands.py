"""What each command does: read, call the library, print and write."""

import math
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import bayes_sens as bs
from bayes_sens.cli import subgroups
from bayes_sens.cli.flags import picked
from bayes_sens.cli.shared import check_outputs, finish, level, read
from bayes_sens.cli.words import in_flags
from bayes_sens.core.checks import listing
from bayes_sens.core.display import Summary

LONG_RUN = 20_000  # sets of covariates times replicates

DEMO: dict[str, Any] = {
    "treatment": "qsmk",
    "outcome": "gained_5kg",
    "covariates": [
        "sex",
        "race",
        "age",
        "education",
        "exercise",
        "active",
        "smokeintensity",
        "smokeyrs",
        "wt71",
    ],
    "bins": {"age": [45, 60]},
    "missing": "drop",
}


def run(options: Namespace) -> None:
    check_outputs(options)
    {"demo": _demo, "analyze": _analyze, "subgroups": subgroups.run}[options.command](options)


def _demo(options: Namespace) -> None:
    story = "NHEFS: does quitting smoking (qsmk) raise the risk of gaining over 5 kg (gained_5kg)?"
    _scan(bs.Study.from_data(bs.datasets.nhefs(), **DEMO), options, opening=[Summary(story, [])])


def _analyze(options: Namespace) -> None:
    columns = [options.treatment, options.outcome, *options.covariates, options.weights, options.cluster]
    bins = dict(options.bins)
    if len(bins) < len(options.bins):
        raise ValueError("--bins names a covariate twice. Give all its cut points at once, as in age=45,60.")
    data = read(
        options.file, columns, options, categorical=[*options.categorical, *filter(None, [options.cluster])]
    )
    names = "treatment outcome covariates categorical estimator estimand weights weight_type cluster missing"
    study = bs.Study.from_data(
        data, bins=bins, treated=level(data, options.treatment, options.treated), **picked(options, names)
    )
    _scan(study, options, evidence=_evidence(study, options))


def _scan(
    study: bs.Study, options: Namespace, *, evidence: Any = None, opening: Sequence[Summary] = ()
) -> None:
    subsets = sum(math.comb(len(options.scan or study.stratifiers), max(size, 0)) for size in options.sizes)
    if subsets * options.bootstrap > LONG_RUN and sys.stderr.isatty():
        print(
            f"Scanning {subsets:,} sets of covariates in {options.bootstrap:,} replicates takes a while. "
            "--scan, --sizes 1 and --bootstrap 0 are quicker.",
            file=sys.stderr,
        )
    analysis = bs.analyze(
        study,
        evidence=evidence,
        random_seed=options.seed,
        **picked(options, "delta scan sizes pool bootstrap draws"),
    )
    page = None
    if options.report:
        from bayes_sens.report.page import analysis_page

        page = analysis_page(analysis)
    finish(options, [*opening, *analysis._summaries()], analysis.table, page)


def _evidence(study: bs.Study, options: Namespace) -> Any:
    if options.evidence is None:
        if any(
            value not in (None, [], "auto")
            for name, value in vars(options).items()
            if name.startswith("evidence_")
        ):
            raise ValueError("The --evidence-... options describe a file. Name it with --evidence.")
        return None
    given = [text.partition("=") for text in options.evidence_columns]
    columns = {name: column or name for name, _, column in given} or {
        name: name for name in options.scan or study.stratifiers
    }
    recode: dict[str, dict[str, str]] = {}
    for name, old, new in options.evidence_recode:
        recode.setdefault(name, {})[old] = new
    if unknown := [name for name in (*columns, *recode) if name not in study.stratifiers]:
        raise ValueError(
            f"--evidence-columns and --evidence-recode take the study's names for covariates with strata, "
            f"{listing(study.stratifiers, 30)}; got {listing(unknown)}."
        )
    group, sizes = options.evidence_group, [options.evidence_weights, options.evidence_counts]
    labels = [
        *group,
        *(column for name, column in columns.items() if name in (*recode, *options.categorical)),
    ]
    try:
        data = read(
            options.evidence, [*columns.values(), *group, *sizes], options, "evidence_", categorical=labels
        )
        return bs.priors.Empirical(
            data,
            group=group or None,
            columns=columns,
            recode=recode,
            missing=options.missing,
            **picked(options, "concentration weights weight_type counts", "evidence_"),
        )
    except ValueError as error:
        hint = " List the covariates that it holds with --evidence-columns." * ("column named" in str(error))
        raise ValueError(f"In the evidence: {in_flags(str(error), options, 'evidence_')}{hint}") from error
