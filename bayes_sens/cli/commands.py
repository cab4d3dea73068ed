"""What each command does: read, call the library, print and write."""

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
    "missing": "model",
}


def run(options: Namespace) -> None:
    check_outputs(options)
    {"demo": _demo, "analyze": _analyze, "subgroups": subgroups.run}[options.command](options)


def _demo(options: Namespace) -> None:
    story = "Does quitting smoking (qsmk) raise the risk of gaining over 5 kg (gained_5kg) enough to act on?"
    _scan(Study.from_data(nhefs(), **DEMO), options, opening=[Summary(story, [])])


def _analyze(options: Namespace) -> None:
    columns = [options.treatment, options.outcome, *options.covariates, options.weights]
    design = [name for name in (options.cluster, options.survey_strata) if name]
    bins = dict(options.bins)
    if len(bins) < len(options.bins):
        raise ValueError("--bins names a covariate twice. Give all its cut points at once, as in age=45,60.")
    data = read(options.file, [*columns, *design], options, categorical=[*options.categorical, *design])
    study = Study.from_data(
        data,
        bins=bins,
        treated=level(data, options.treatment, options.treated),
        event=level(data, options.outcome, options.event),
        **picked(options, "treatment outcome covariates categorical terms estimator estimand scale missing"),
        **picked(options, "weights weight_type cluster survey_strata trim extrapolate"),
    )
    _scan(study, options, evidence=_evidence(study, data, options))


def _scan(study: Study, options: Namespace, *, evidence: Any = None, opening: Sequence[Summary] = ()) -> None:
    from bayes_sens.report import analyze

    analysis = analyze(
        study,
        evidence=evidence,
        random_seed=options.seed,
        **picked(options, "delta scan sizes pool bootstrap draws"),
    )
    summaries = [
        *opening,
        *analysis._summaries(),
        *(analysis.details._summaries() if options.details else ()),
    ]
    finish(
        options,
        summaries,
        analysis.table if options.output else None,
        analysis.page() if options.report else None,
    )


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
        name: name for name in study.stratifiers if name in (options.scan or [name])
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
            missing="raise" if options.missing == "raise" else "drop",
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
