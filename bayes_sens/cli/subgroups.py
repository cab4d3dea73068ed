"""The subgroups command. The library is imported inside the functions, so that --help is instant."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from bayes_sens.cli import flags
from bayes_sens.cli.flags import picked

if TYPE_CHECKING:
    import pandas as pd

PURPOSE = "match, then find the subgroups with an effect that hidden bias cannot explain"


def add_arguments(command: ArgumentParser) -> None:
    group = flags.columns(command)
    flags.names(
        group, "--covariates", "the columns to match on, and to grow a tree of subgroups from", default=[]
    )
    group.add_argument(
        "--event",
        metavar="LEVEL",
        help="the level of a two-valued outcome that counts, unless it is 1, yes or true",
    )
    group.add_argument("--group", metavar="COLUMN", help="given subgroups, in place of the tree")
    group.add_argument(
        "--unit-id", metavar="COLUMN", help="identifies units, to check that none is used twice"
    )

    group = command.add_argument_group("matching")
    add = group.add_argument
    add("--matched-set", metavar="COLUMN", help="the sets, if the file is matched already")
    add("--ratio", type=int, metavar="N", help="controls for each treated unit (default: 1)")
    add("--caliper", type=float, metavar="SD", help="on the logit propensity (default: 0.2)")
    add("--distance", choices=("propensity", "mahalanobis"), help="default: propensity")
    flags.names(group, "--exact", "columns on which a set must agree; --group is always one")

    add = command.add_argument_group("discovery").add_argument
    add(
        "--gamma",
        type=float,
        default=1.0,
        metavar="G",
        help="the hidden bias to allow for (default: 1, none)",
    )
    add("--fdr", type=float, default=0.1, metavar="Q", help="the false discovery rate (default: 0.1)")
    add(
        "--alternative",
        choices=("two-sided", "greater", "less"),
        default="two-sided",
        help="the effect's direction (default: two-sided)",
    )
    add("--null-effect", type=float, default=0.0, metavar="D", help="the effect under the null (default: 0)")
    add("--method", choices=("auto", "calibrated", "screening", "bh"), default="auto", help="default: auto")
    add("--min-sets", type=int, default=20, metavar="N", help="the fewest sets in a leaf (default: 20)")
    add("--max-groups", type=int, default=20, metavar="N", help="the most leaves (default: 20)")
    flags.output(command)
    flags.reader(command.add_argument_group("reading the file"))


def run(options: Namespace) -> None:
    from bayes_sens.cli.shared import finish, level, read
    from bayes_sens.core.columns import complete_rows
    from bayes_sens.report.subgroups import discovery_parts
    from bayes_sens.subgroups import discover, match

    matcher = {
        name: v for name, v in picked(options, "ratio caliper distance exact").items() if v is not None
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
    data, notes = read(options.file, columns, options, categorical=labels), []
    if options.matched_set is None:
        rows = len(data)
        data, gaps = complete_rows(data, list(data), options.missing)
        if gaps:
            notes.append(f"Dropped {rows - len(data):,} row(s) with missing values in {', '.join(gaps)}.")
    data = data.assign(**{name: _as_category(data[name]) for name in options.categorical})

    shared = picked(options, "treatment covariates unit_id") | {
        "treated": level(data, options.treatment, options.treated),
        "random_seed": options.seed,
    }
    matching, sets = None, options.matched_set
    if sets is None:
        sets = max(data, key=len) + " set"  # a name that no column has
        matching = match(data, exact=exact, matched_set=sets, **shared, **matcher)
        data = matching.data
    settings = picked(options, "outcome group gamma fdr alternative null_effect method min_sets max_groups")
    settings |= {"event": level(data, options.outcome, options.event), "missing": options.missing}
    found = discover(data, matched_set=sets, **shared, **settings)
    parts, text = discovery_parts(found, matching, notes), None
    if options.report:
        from bayes_sens.report.page import page

        text = page(f"Subgroups for the effect of {options.treatment} on {options.outcome}", parts)
    finish(options, [part.summary for part in parts], found.table, text)


def _as_category(column: "pd.Series") -> "pd.Series":
    import pandas as pd

    from bayes_sens.core.columns import encode

    known = column.dropna()
    covariate = encode(known, categorical=True)
    return pd.Series(pd.Categorical.from_codes(covariate.codes, covariate.levels), known.index)
