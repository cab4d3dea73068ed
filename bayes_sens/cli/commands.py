"""What each command does: read, call the library, print and write."""

import math
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

import bayes_sens as bs
from bayes_sens.cli.arguments import READER
from bayes_sens.cli.words import in_flags, printable
from bayes_sens.core.checks import listing
from bayes_sens.core.columns import complete_rows, encode
from bayes_sens.core.display import Summary
from bayes_sens.files import check_writable, read_table, write_table, write_text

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
    _check_outputs(options)
    {"demo": _demo, "analyze": _analyze, "subgroups": _subgroups}[options.command](options)


def _demo(options: Namespace) -> None:
    story = "NHEFS: does quitting smoking (qsmk) raise the risk of gaining over 5 kg (gained_5kg)?"
    _scan(bs.Study.from_data(bs.datasets.nhefs(), **DEMO), options, opening=[Summary(story, [])])


def _analyze(options: Namespace) -> None:
    columns = [options.treatment, options.outcome, *options.covariates, options.weights, options.cluster]
    bins = dict(options.bins)
    if len(bins) < len(options.bins):
        raise ValueError("--bins names a covariate twice. Give all its cut points at once, as in age=45,60.")
    data = _read(
        options.file, columns, options, categorical=[*options.categorical, *filter(None, [options.cluster])]
    )
    names = "treatment outcome covariates categorical estimator estimand weights weight_type cluster missing"
    study = bs.Study.from_data(data, bins=bins, treated=_treated(data, options), **_picked(options, names))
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
        **_picked(options, "delta scan sizes pool bootstrap draws"),
    )
    page = None
    if options.report:
        from bayes_sens.report.page import analysis_page

        page = analysis_page(analysis)
    _finish(options, [*opening, *analysis._summaries()], analysis.table, page)


def _subgroups(options: Namespace) -> None:
    from bayes_sens.report.subgroups import discovery_parts

    matcher = {
        name: v for name, v in _picked(options, "ratio caliper distance exact").items() if v is not None
    }
    if options.matched_set is not None and matcher:
        raise ValueError(f"--matched-set says that the file is matched already. Leave out --{min(matcher)}.")
    if options.matched_set is None and not options.covariates:
        raise ValueError("Give --covariates to match on, or --matched-set if the file is matched already.")
    exact = list(dict.fromkeys(filter(None, [*matcher.pop("exact", ()), options.group])))
    labels = list(filter(None, [*options.categorical, options.group, options.matched_set, options.unit_id]))
    columns = [options.treatment, options.outcome, *options.covariates, *exact, *labels]
    if columns.count(options.outcome) > 1:
        raise ValueError(f"{options.outcome!r} is the outcome, so it can have no other role. Name it once.")
    rows = _read(options.file, columns, options, categorical=labels)
    data, gaps = complete_rows(rows, list(rows), options.missing)
    notes = [f"Dropped {len(rows) - len(data):,} row(s) with missing values in {', '.join(gaps)}."] * bool(
        gaps
    )
    data = data.assign(**{name: _as_category(data[name]) for name in options.categorical})

    shared = _picked(options, "treatment covariates unit_id") | {
        "treated": _treated(data, options),
        "random_seed": options.seed,
    }
    matching, sets = None, options.matched_set
    if sets is None:
        sets = max(data, key=len) + " set"  # a name that no column has
        matching = bs.subgroups.match(data, exact=exact, matched_set=sets, **shared, **matcher)
        data = matching.data
    settings = _picked(options, "outcome group gamma fdr alternative null_effect method min_sets max_groups")
    found = bs.subgroups.discover(data, matched_set=sets, **shared, **settings)
    parts, text = discovery_parts(found, matching, notes), None
    if options.report:
        from bayes_sens.report.page import page

        text = page(f"Subgroups for the effect of {options.treatment} on {options.outcome}", parts)
    _finish(options, [part.summary for part in parts], found.table, text)


def _as_category(column: pd.Series) -> pd.Categorical:
    covariate = encode(column, categorical=True)
    return pd.Categorical.from_codes(covariate.codes, covariate.levels)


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
        data = _read(
            options.evidence, [*columns.values(), *group, *sizes], options, "evidence_", categorical=labels
        )
        return bs.priors.Empirical(
            data,
            group=group or None,
            columns=columns,
            recode=recode,
            missing=options.missing,
            **_picked(options, "concentration weights weight_type counts", "evidence_"),
        )
    except ValueError as error:
        hint = " List the covariates that it holds with --evidence-columns." * ("column named" in str(error))
        raise ValueError(f"In the evidence: {in_flags(str(error), options, 'evidence_')}{hint}") from error


def _picked(options: Namespace, names: str, prefix: str = "") -> dict[str, Any]:
    return {name: getattr(options, prefix + name) for name in names.split()}


def _read(
    path: str,
    columns: Iterable[str | None],
    options: Namespace,
    prefix: str = "",
    *,
    categorical: Sequence[str],
) -> pd.DataFrame:
    names = [name for name in columns if name is not None]
    labels = [name for name in categorical if name in names]
    return read_table(path, names, categorical=labels, **_picked(options, " ".join(READER), prefix))


def _treated(data: pd.DataFrame, options: Namespace) -> Any:
    """The reader has turned a column of yes and no into 1 and 0."""
    if options.treated is None or not pd.api.types.is_numeric_dtype(data[options.treatment]):
        return options.treated
    return {"yes": 1, "y": 1, "no": 0, "n": 0}.get(options.treated.strip().casefold(), options.treated)


def _check_outputs(options: Namespace) -> None:
    """Refuse now what could not be written later, or would be written over another file of this run."""
    if options.output is not None:
        check_writable(options.output, table=True)
    if options.report is not None:
        check_writable(options.report)
    paths = {
        name: path for name in ("file", "evidence", "output", "report") if (path := vars(options).get(name))
    }
    for (first, one), (second, other) in combinations(paths.items(), 2):
        if second != "evidence" and _same_file(one, other):
            role = "the input" if first == "file" else f"--{first}"
            raise ValueError(f"--{second} would overwrite {role}, {one}. Choose another name.")
    if options.report is not None and Path(options.report).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The report is a web page, so end its name with .html; got {options.report!r}.")


def _same_file(one: str, other: str) -> bool:
    a, b = Path(one).expanduser(), Path(other).expanduser()
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()


def _finish(options: Namespace, summaries: Sequence[Summary], table: pd.DataFrame, page: str | None) -> None:
    """Write the files once everything is computed, and before a closed pipe can stop the run."""
    if options.output:
        write_table(table, options.output)
    if page is not None:
        write_text(page, options.report)
    reworded = (replace(s, sentences=[in_flags(text, options) for text in s.sentences]) for s in summaries)
    written = [f"Wrote {path}." for path in (options.output, options.report) if path]
    text = printable(
        "\n\n".join(filter(None, [*(summary.text() for summary in reworded), " ".join(written)]))
    )
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
