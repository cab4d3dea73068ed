"""The commands and their options. Nothing heavy is imported here, so that --help is instant."""

from argparse import ArgumentParser, ArgumentTypeError
from importlib.metadata import version
from typing import Any, NoReturn

from bayes_sens.cli import flags, subgroups
from bayes_sens.cli.words import one_line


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
    flags.output(demo)

    analyze = command(
        "analyze", "estimate an effect from a file, and say how likely the decision is to be wrong"
    )
    _study(analyze)
    _scan(analyze, delta=None)
    flags.output(analyze)
    flags.reader(analyze.add_argument_group("reading the file"))
    _evidence(analyze)

    subgroups.add_arguments(command("subgroups", subgroups.PURPOSE))
    return root


def _study(command: ArgumentParser) -> None:
    group = flags.columns(command, ("raise", "drop", "model"))
    add = group.add_argument
    flags.names(group, "--covariates", "the columns to adjust for", required=True)
    flags.names(
        group,
        "--bins",
        "strata for a continuous covariate: age=45,60 cuts there, and age=q4 makes quartiles",
        "COLUMN=CUTS",
        type=_bins,
        default=[],
    )
    add(
        "--event",
        metavar="LEVEL",
        help="the level of a two-valued outcome that is the event, unless 1, yes or true",
    )
    add(
        "--terms",
        choices=("auto", "main"),
        default="auto",
        help="add what the data demand (default), or main effects",
    )
    add(
        "--estimator",
        choices=("auto", "imputation", "ipw", "hajek", "aipw"),
        default="auto",
        help="auto is imputation",
    )
    add("--scale", choices=("difference", "ratio"), default="difference", help="default: difference")
    add("--trim", type=float, metavar="P", help="keep the people with a propensity from P to 1 - P")
    add("--extrapolate", action="store_true", help="accept arms that do not overlap")
    add(
        "--estimand",
        choices=("ate", "att"),
        default="ate",
        help="the effect on everyone (default) or on the treated",
    )
    add("--weights", metavar="COLUMN", help="counts of people, or sampling weights")
    _weight_type(group, "--weight-type")
    add("--cluster", metavar="COLUMN", help="the units that were sampled, if not people")
    add("--survey-strata", metavar="COLUMN", help="the strata that they were sampled in")


def _weight_type(group: Any, flag: str) -> None:
    group.add_argument(
        flag, choices=("auto", "counts", "sampling"), default="auto", help="what whole-number weights are"
    )


def _scan(command: ArgumentParser, *, delta: float | None) -> None:
    default = "no effect" if delta is None else delta
    command.add_argument_group("the decision").add_argument(
        "--delta",
        type=float,
        default=delta,
        metavar="D",
        help=f"the effect at which it changes (default: {default})",
    )
    group = command.add_argument_group("the rankings, which --details, --output and --report hold")
    add = group.add_argument
    add("--details", action="store_true", help="print them after the verdict")
    flags.names(group, "--scan", "the covariates to scan (default: all)")
    add("--sizes", nargs="+", type=int, default=[1, 2], metavar="N", help="how many at a time (default: 1 2)")
    add("--pool", type=int, default=0, metavar="N", help="join strata with under N people in an arm")
    add(
        "--bootstrap",
        type=int,
        metavar="N",
        help="replicates for the intervals (default: 100; 0 for none)",
    )
    add("--draws", type=int, default=5000, metavar="N", help="reversing draws per row (default: 5000)")


def _evidence(command: ArgumentParser) -> None:
    group = command.add_argument_group("a prior on the population from outside evidence")
    add = group.add_argument
    add("--evidence", metavar="FILE", help="rows from other populations")
    flags.names(
        group,
        "--evidence-columns",
        "the covariates that it holds, as age or age=AgeYears (default: all scanned)",
        "COVARIATE[=COLUMN]",
        default=[],
    )
    flags.names(group, "--evidence-group", "what splits it into three or more populations", default=[])
    add(
        "--evidence-concentration",
        type=float,
        metavar="K",
        help="or the size of a sample whose spread the prior has",
    )
    add("--evidence-weights", metavar="COLUMN", help="survey weights")
    _weight_type(group, "--evidence-weight-type")
    add("--evidence-counts", metavar="COLUMN", help="numbers of people")
    flags.names(
        group,
        "--evidence-recode",
        "its labels in the study's terms, as sex:male=0",
        "COVARIATE:OLD=NEW",
        type=_recoding,
        default=[],
    )
    flags.reader(group, "--evidence-")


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
