"""The subgroups command. The library is imported inside the functions, so that --help is instant."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

from bayes_sens.cli import flags
from bayes_sens.cli.flags import picked

PURPOSE = "match, then find the subgroups with an effect that hidden bias cannot explain"
MATCHING = "match_method estimand ratio max_ratio distance score terms caliper calipers exact"


def add_arguments(command: ArgumentParser) -> None:
    group = flags.columns(command)
    flags.names(group, "--covariates", "the columns to match on, adjust for and grow a tree from", default=[])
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
    add("--match-method", choices=("greedy", "optimal", "full"), help="default: greedy")
    add("--estimand", choices=("att", "atc", "ate"), help="whom the match serves (default: att, the treated)")
    add("--ratio", type=number, metavar="N", help="partners for each unit (default: 1)")
    add("--max-ratio", type=int, metavar="N", help="lets the number of partners vary up to this")
    add("--distance", choices=("propensity", "mahalanobis"), help="default: propensity")
    add("--score", metavar="COLUMN", help="your own score, in place of the fitted logit propensity")
    add("--terms", choices=("auto", "main"), help="of the propensity model (default: auto)")
    add("--caliper", type=caliper, metavar="SD", help="the widest gap in the score, none, or auto (default)")
    flags.names(group, "--calipers", "the widest gaps in other columns, as in age=5", "COLUMN=GAP", type=gap)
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
    add(
        "--method",
        choices=("auto", "weighted-m", "bh-m", "storey-m", "calibrated", "screening", "bh"),
        default="auto",
        help="default: auto",
    )
    add("--min-sets", type=int, default=20, metavar="N", help="the fewest sets in a leaf (default: 20)")
    add("--max-groups", type=int, default=20, metavar="N", help="the most leaves (default: 20)")
    flags.output(command)
    flags.reader(command.add_argument_group("reading the file"))


def number(text: str) -> float:
    return int(text) if text.isdigit() else float(text)


def caliper(text: str) -> float | str:
    return text.lower() if text.lower() in ("auto", "none") else float(text)


def gap(text: str) -> tuple[str, float]:
    name, _, limit = text.rpartition("=")
    if not name:
        raise ArgumentTypeError(f"give a column and its widest gap, as in age=5; got {text!r}")
    return name, float(limit)


def run(options: Namespace) -> None:
    from bayes_sens.cli.shared import finish, level, read
    from bayes_sens.cli.words import as_flags
    from bayes_sens.core.columns import complete_rows
    from bayes_sens.core.options import spelt
    from bayes_sens.files.read import other_columns
    from bayes_sens.report.subgroups import discovery_parts
    from bayes_sens.subgroups import discover, match, rosenbaum_test

    matcher, sets = _matcher(options), options.matched_set
    labels = list(filter(None, [*options.categorical, options.group, sets, options.unit_id]))
    columns = [options.treatment, options.outcome, *options.covariates, *labels]
    columns += [options.score, *matcher["exact"], *matcher["calipers"]]
    if columns.count(options.outcome) > 1:
        raise ValueError(f"{options.outcome!r} is the outcome, so it can have no other role. Name it once.")
    data, matching, notes = read(options.file, columns, options, categorical=labels), None, []
    shared = picked(options, "treatment covariates categorical unit_id missing")
    shared["treated"] = level(data, options.treatment, options.treated)
    event = level(data, options.outcome, options.event)

    if sets is None:
        complete, gaps = complete_rows(data, list(data), options.missing)
        if gaps:
            notes.append(
                f"Dropped {len(data) - len(complete):,} row(s) with missing values in {', '.join(gaps)}."
            )
        sets = max(data, key=len) + " set"  # a name that no column has
        with spelt(as_flags(options, "match_")):
            matching = match(complete, matched_set=sets, random_seed=options.seed, **shared, **matcher)
        data = matching.data
    elif options.unit_id is None:  # any column may show that a control was used twice
        data = data.join(
            other_columns(options.file, list(data), **picked(options, "encoding delimiter sheet"))
        )
    shared |= picked(options, "outcome gamma alternative null_effect") | {"matched_set": sets, "event": event}
    settings = picked(options, "group fdr method min_sets max_groups")
    found = discover(data, random_seed=options.seed, **shared, **settings)
    parts, text = discovery_parts(matching, rosenbaum_test(data, **shared), found, notes), None
    if options.report:
        from bayes_sens.report.page import page

        text = page(f"Subgroups for the effect of {options.treatment} on {options.outcome}", parts)
    finish(options, [part.summary for part in parts], found.table, text)


def _matcher(options: Namespace) -> dict[str, Any]:
    """The keywords for `match`. Those not given are left out, so that its own defaults hold."""
    given = {name: value for name, value in picked(options, MATCHING).items() if value is not None}
    if options.matched_set is not None and given:
        flag = min(given).replace("_", "-")
        raise ValueError(f"--matched-set says that the file is matched already. Leave out --{flag}.")
    if options.matched_set is None and not options.covariates and options.score is None:
        raise ValueError("Give --covariates to match on, or --matched-set if the file is matched already.")
    if options.caliper == "none":
        given["caliper"] = None
    given["exact"] = list(dict.fromkeys(filter(None, [*given.get("exact", ()), options.group])))
    given["calipers"] = dict(given.get("calipers", ()))
    return {name.removeprefix("match_"): value for name, value in given.items()}
