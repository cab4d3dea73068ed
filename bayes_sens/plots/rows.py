"""Read a scan's rows: short names for them, and whether their order means anything."""

import pandas as pd

from bayes_sens.ranking.uncertainty import NOISE_LEVEL

_ARMS = {"OutcomeShift(arm=0": " (control)", "OutcomeShift(arm=1": " (treated)"}


def row_names(table: pd.DataFrame) -> pd.Series:
    """Name each row by its covariates, or by its whole space where those do not tell rows apart."""
    arms = table["space"].map(lambda space: _ARMS.get(space.partition(",")[0].rstrip(")"), ""))
    names = table["by"].fillna("").astype(str).replace("", "everyone") + arms
    if table["assumption"].nunique() > 1:
        names = table["assumption"] + ": " + names
    return names.where(table["space"].groupby(names.to_numpy()).transform("nunique") == 1, table["space"])


def ranked(table: pd.DataFrame) -> pd.DataFrame:
    """Sort from the highest BSV, with the unreachable rows last."""
    return table.sort_values(["reachable", "bsv", "worst_case"], ascending=False, kind="stable")


def doubt(rows: pd.DataFrame) -> str:
    """Say in a few words why the first of one prior's rows is no finding; nothing if it is one."""
    first = ranked(rows).iloc[0]
    if not first["reachable"]:
        return "No reversal is reachable."
    if "top_share" not in rows:
        return "The order is not checked against sampling noise."
    unsettled = first["top_share"] < rows.attrs.get("level", 0.9)
    return (
        "The order is within sampling noise." if unsettled or first["heterogeneity_p"] > NOISE_LEVEL else ""
    )
