"""What each command does: read, call the library, print and write."""

import math
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd

from bayes_sens.cli import subgroups
from bayes_sens.cli.flags import picked
from bayes_sens.cli.shared import check_outputs, finish, level, read
from bayes_sens.cli.words import as_flags
from bayes_sens.core.checks import listing
from bayes_sens.core.display import Summary
from bayes_sens.core.options import spelt
from bayes_sens.datasets import nhefs
from bayes_sens.files.layout import MissingColumnError
from bayes_sens.study import Study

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
    _scan(Study.from_data(nhefs(), **DEMO), options, opening=[Summary(story, [])])


def _analyze(options: Namespace) -> None:
    columns = [options.treatment, options.outcome, *options.covariates, options.weights, options.cluster]
    bins = dict(options.bins)
    if len(bins) < len(options.bins):
        raise ValueError("--bins names a covariate twice. Give all its cut points at once, as in age=45,60.")
    data = read(
        options.file, columns, options, categorical=[*options.categorical, *filter(None, [options.cluster])]
    )
    names = "treatment outcome covariates categorical estimator estimand weights weight_type cluster missing"
    study = Study.from_data(
        data, bins=bins, treated=level(data, options.treatment, options.treated), **picked(options, names)
    )
    _scan(study, options, evidence=_evidence(study, data, options))


def _scan(study: Study, options: Namespace, *, evidence: Any = None, opening: Sequence[Summary] = ()) -> None:
    from bayes_sens.report import analyze

    subsets = sum(math.comb(len(options.scan or study.stratifiers), max(size, 0)) for size in options.sizes)
    if subsets * options.bootstrap > LONG_RUN and sys.stderr.isatty():
        print(
            f"Scanning {subsets:,} sets of covariates in {options.bootstrap:,} replicates takes a while. "
            "--scan, --sizes 1 and --bootstrap 0 are quicker.",
            file=sys.stderr,
        )
    analysis = analyze(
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


def _evidence(study: Study, rows: pd.DataFrame, options: Namespace) -> Any:
    """The prior that the --evidence options describe. `rows` are those of the study."""
    from bayes_sens.priors import Empirical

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
    recoded = [name for name, _, _ in options.evidence_recode]
    if unknown := [name for name in (*columns, *recoded) if name not in study.stratifiers]:
        raise ValueError(
            f"--evidence-columns and --evidence-recode take the study's names for covariates with strata, "
            f"{listing(study.stratifiers, 30)}; got {listing(unknown)}."
        )
    group, sizes = options.evidence_group, [options.evidence_weights, options.evidence_counts]
    labels = [
        *group,
        *(column for name, column in columns.items() if name in (*recoded, *options.categorical)),
    ]
    with _in_the_evidence(options):
        data = read(
            options.evidence, [*columns.values(), *group, *sizes], options, "evidence_", categorical=labels
        )
        recode: dict[str, dict[Any, Any]] = {}
        for name, old, new in options.evidence_recode:
            if name not in columns:
                raise ValueError(f"--evidence-recode names {name!r}. List it in --evidence-columns too.")
            recode.setdefault(name, {})[level(data, columns[name], old)] = level(rows, name, new)
        return Empirical(
            data,
            group=group or None,
            columns=columns,
            recode=recode,
            missing=options.missing,
            **picked(options, "concentration weights weight_type counts", "evidence_"),
        )


@contextmanager
def _in_the_evidence(options: Namespace) -> Iterator[None]:
    try:
        with spelt(as_flags(options, "evidence_")):
            yield
    except MissingColumnError as error:
        raise ValueError(
            f"In the evidence: {error} List the covariates that it holds with --evidence-columns."
        ) from error
    except ValueError as error:
        raise ValueError(f"In the evidence: {error}") from error
