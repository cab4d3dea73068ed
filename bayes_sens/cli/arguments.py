"""The commands and their options. Nothing heavy is imported here, so that --help is instant."""

from argparse import ArgumentParser, ArgumentTypeError
from importlib.metadata import version
from typing import Any, NoReturn

from bayes_sens.cli.words import one_line

READER = ("sheet", "delimiter", "decimal", "encoding", "na_values")


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"bayes-sens: error: {one_line(message)}. See {self.prog} --help.\n")


def parser() -> ArgumentParser:
    root = _Parser(
        prog="bayes-sens",
        description="Which assumption could reverse a causal decision, by how much, and how plausibly.",
    )
    root.add_argument("--version", action="version", version=f"bayes-sens {version('bayes_sens')}")
    commands = root.add_subparsers(dest="command", required=True, metavar="{demo,analyze,subgroups}")

    def command(name: str, text: str) -> ArgumentParser:
        return commands.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")

    demo = command("demo", "analyse the bundled NHEFS data: does quitting smoking lead to gaining over 5 kg")
    _scan(demo, delta=0.1)
    _output(demo)

    analyze = command("analyze", "estimate an effect from a file, and scan the assumptions behind it")
    _study(analyze)
    _scan(analyze, delta=0.0)
    _output(analyze)
    _reader(analyze.add_argument_group("reading the file"))
    _evidence(analyze)

    subgroups = command(
        "subgroups", "match, then find the subgroups with an effect that hidden bias cannot explain"
    )
    _subgroups(subgroups)
    _output(subgroups)
    _reader(subgroups.add_argument_group("reading the file"))
    return root


def _names(group: Any, flag: str, text: str, metavar: str = "COLUMN", **more: Any) -> None:
    group.add_argument(flag, nargs="+", action="extend", metavar=metavar, help=text, **more)


def _columns(command: ArgumentParser) -> Any:
    command.add_argument("file", metavar="FILE", help="a CSV, TSV, Excel, Parquet or Stata file")
    group = command.add_argument_group("the study")
    add = group.add_argument
    add("--treatment", required=True, metavar="COLUMN", help="a column with two levels")
    add("--outcome", required=True, metavar="COLUMN", help="a column of numbers, or of yes and no")
    add("--treated", metavar="LEVEL", help="the treated level, unless it is 1, yes or true")
    _names(group, "--categorical", "covariates to read as categories whatever they hold", default=[])
    add(
        "--missing",
        choices=("raise", "drop"),
        default="raise",
        help="stop at incomplete rows (default), or drop them",
    )
    return group


def _study(command: ArgumentParser) -> None:
    group = _columns(command)
    add = group.add_argument
    _names(group, "--covariates", "the columns to adjust for", required=True)
    _names(
        group,
        "--bins",
        "strata for a continuous covariate: age=45,60 cuts there, and age=q4 makes quartiles",
        "COLUMN=CUTS",
        type=_bins,
        default=[],
    )
    add(
        "--estimator", choices=("imputation", "ipw", "aipw"), default="imputation", help="default: imputation"
    )
    add(
        "--estimand",
        choices=("ate", "att"),
        default="ate",
        help="the effect on everyone (default) or on the treated",
    )
    add("--weights", metavar="COLUMN", help="counts of people, or sampling weights")
    _weight_type(group, "--weight-type")
    add("--cluster", metavar="COLUMN", help="clusters, for the interval and the bootstrap")


def _weight_type(group: Any, flag: str) -> None:
    group.add_argument(
        flag, choices=("auto", "counts", "sampling"), default="auto", help="what whole-number weights are"
    )


def _scan(command: ArgumentParser, *, delta: float) -> None:
    group = command.add_argument_group("the scan")
    add = group.add_argument
    add(
        "--delta",
        type=float,
        default=delta,
        metavar="D",
        help=f"the effect at which the decision changes (default: {delta:g})",
    )
    _names(group, "--scan", "the covariates to form strata from (default: all that have strata)")
    add("--sizes", nargs="+", type=int, default=[1, 2], metavar="N", help="how many at a time (default: 1 2)")
    add("--pool", type=int, default=0, metavar="N", help="join strata with under N people in an arm")
    add(
        "--bootstrap",
        type=int,
        default=100,
        metavar="N",
        help="replicates for the intervals (default: 100; 0 for none)",
    )
    add("--draws", type=int, default=5000, metavar="N", help="reversing draws per row (default: 5000)")


def _output(command: ArgumentParser) -> None:
    add = command.add_argument_group("output").add_argument
    add("--output", metavar="FILE", help="write the whole table as .csv, .tsv or .xlsx")
    add("--report", metavar="FILE", help="write a self-contained .html report")
    add("--seed", type=int, default=1, metavar="N", help="the random seed (default: 1)")


def _reader(group: Any, prefix: str = "--") -> None:
    add = group.add_argument
    add(f"{prefix}sheet", metavar="NAME", help="a workbook's sheet")
    add(f"{prefix}delimiter", metavar="CHARACTER", help="such as ';' or tab")
    add(f"{prefix}decimal", metavar="MARK", help="'.' or ','")
    add(f"{prefix}encoding", metavar="NAME", help="such as cp1252")
    _names(group, f"{prefix}na-values", "labels and codes that mean missing", "VALUE", default=[])


def _evidence(command: ArgumentParser) -> None:
    group = command.add_argument_group("a prior on covariate shift from outside evidence")
    add = group.add_argument
    add("--evidence", metavar="FILE", help="rows from other populations")
    _names(
        group,
        "--evidence-columns",
        "the covariates that it holds, as age or age=AgeYears (default: all scanned)",
        "COVARIATE[=COLUMN]",
        default=[],
    )
    _names(group, "--evidence-group", "what splits it into three or more populations", default=[])
    add(
        "--evidence-concentration",
        type=float,
        metavar="K",
        help="or the size of a sample whose spread the prior has",
    )
    add("--evidence-weights", metavar="COLUMN", help="survey weights")
    _weight_type(group, "--evidence-weight-type")
    add("--evidence-counts", metavar="COLUMN", help="numbers of people")
    _names(
        group,
        "--evidence-recode",
        "its labels in the study's terms, as sex:male=0",
        "COVARIATE:OLD=NEW",
        type=_recoding,
        default=[],
    )
    _reader(group, "--evidence-")


def _subgroups(command: ArgumentParser) -> None:
    group = _columns(command)
    _names(group, "--covariates", "the columns to match on, and to grow a tree of subgroups from", default=[])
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
    _names(group, "--exact", "columns on which a set must agree; --group is always one")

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


def _bins(text: str) -> tuple[str, int | list[float]]:
    name, _, cuts = text.rpartition("=")
    try:
        if name:
            return name, int(cuts[1:]) if cuts.startswith("q") else [
                float(cut) for cut in cuts.rstrip(",").split(",")
            ]
    except ValueError:
        pass
    raise ArgumentTypeError(f"write cut points as age=45,60 or quantiles as age=q4, not {text!r}")


def _recoding(text: str) -> tuple[str, str, str]:
    name, _, change = text.partition(":")
    old, equals, new = change.rpartition("=")
    if not (name and equals):
        raise ArgumentTypeError(f"write a change as sex:male=0, not {text!r}")
    return name, old, new
