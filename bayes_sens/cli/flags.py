"""The flags that commands share. Nothing heavy is imported here, so that --help is instant."""

from argparse import ArgumentParser, Namespace
from typing import Any

READER = ("sheet", "delimiter", "decimal", "date_format", "encoding", "na_values", "codes")


def names(group: Any, flag: str, text: str, metavar: str = "COLUMN", **more: Any) -> None:
    group.add_argument(flag, nargs="+", action="extend", metavar=metavar, help=text, **more)


def columns(command: ArgumentParser, missing: tuple[str, ...] = ("raise", "drop")) -> Any:
    command.add_argument("file", metavar="FILE", help="a CSV, TSV, Excel, Parquet, Stata, SPSS or SAS file")
    group = command.add_argument_group("the study")
    add = group.add_argument
    add("--treatment", required=True, metavar="COLUMN", help="a column with two levels")
    add("--outcome", required=True, metavar="COLUMN", help="a column of numbers, or of yes and no")
    add("--treated", metavar="LEVEL", help="the treated level, unless it is 1, yes or true")
    names(group, "--categorical", "covariates to read as categories whatever they hold", default=[])
    model = ", or model the outcomes that are missing" if "model" in missing else ""
    add(
        "--missing",
        choices=missing,
        default="raise",
        help=f"stop at incomplete rows (default), or drop them{model}",
    )
    return group


def output(command: ArgumentParser) -> None:
    add = command.add_argument_group("output").add_argument
    add("--output", metavar="FILE", help="write the whole table as .csv, .tsv or .xlsx")
    add("--report", metavar="FILE", help="write a self-contained .html report")
    add("--seed", type=int, default=1, metavar="N", help="the random seed (default: 1)")


def reader(group: Any, prefix: str = "--") -> None:
    add = group.add_argument
    add(f"{prefix}sheet", metavar="NAME", help="a workbook's sheet")
    add(f"{prefix}delimiter", metavar="CHARACTER", help="such as ';', tab or space")
    add(f"{prefix}decimal", metavar="MARK", help="'.' or ','")
    add(f"{prefix}encoding", metavar="NAME", help="such as cp1252")
    add(f"{prefix}date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    missing = "labels and codes that mean missing: -99 in any column, smoker=7,9 in one"
    names(group, f"{prefix}na-values", missing, "VALUE", default=[])
    names(group, f"{prefix}codes", "columns to read as their codes, not their value labels", default=[])


def picked(options: Namespace, names: str, prefix: str = "") -> dict[str, Any]:
    return {name: getattr(options, prefix + name) for name in names.split()}
