"""Read a scan's rows: short names for them, and whether their order means anything."""

import pandas as pd

from bayes_sens.ranking.uncertainty import NOISE_LEVEL

ALIKE = 0.02  # worst cases this close together do not tell spaces apart
_OF_POPULATION = {
    "CovariateShift",
    "MeanShift",
    "JointLawShift",
    "Joint",
}  # which cannot be the same for everyone
_ARMS = {"OutcomeShift(arm=0": " (control)", "OutcomeShift(arm=1": " (treated)"}


def row_names(table: pd.DataFrame) -> pd.Series:
    """Name each row by its covariates, or by its whole space where those do not tell rows apart."""
    names = table["by"].fillna("").astype(str).replace("", "everyone") + _arms(table)
    if table["assumption"].nunique() > 1:
        names = table["assumption"] + ": " + names
    return names.where(table["space"].groupby(names.to_numpy()).transform("nunique") == 1, table["space"])


def _arms(table: pd.DataFrame) -> pd.Series:
    return table["space"].map(lambda space: _ARMS.get(space.partition(",")[0].rstrip(")"), ""))


def ranked(table: pd.DataFrame) -> pd.DataFrame:
    """Sort from the highest BSV, with the unreachable rows last."""
    return table.sort_values(["reachable", "bsv", "worst_case"], ascending=False, kind="stable")


def alike(rows: pd.DataFrame) -> bool:
    """Whether one assumption is as easily broken for everyone at once as in any of these strata."""
    kinds = set(rows["assumption"])
    several = len(kinds) == 1 and not kinds & _OF_POPULATION and rows["by"].nunique() > 1
    return several and bool(rows["reachable"].all() and (_above_least(rows) < ALIKE).all())


def _above_least(rows: pd.DataFrame) -> pd.Series:
    """Return how far each worst case is above the least of its assumption and arm."""
    return rows["worst_case"] - rows["worst_case"].groupby(rows["assumption"] + _arms(rows)).transform("min")


def doubt(rows: pd.DataFrame) -> str:
    """Say in a few words why the first of one prior's rows is no finding; nothing if it is one.

    Each covariate of the first row must matter alone, or noise could ride with one that does.
    """
    first = ranked(rows).iloc[0]
    if not first["reachable"]:
        return "No reversal is reachable."
    if alike(rows):
        return "The worst cases barely differ, so there is no ranking."
    if "top_share" not in rows:
        return "The order is not checked against sampling noise."
    if first["top_share"] < rows.attrs.get("level", 0.9) or first["heterogeneity_p"] > NOISE_LEVEL:
        return "The order is within sampling noise."
    matters = (rows["heterogeneity_p"] <= NOISE_LEVEL) | (
        rows["heterogeneity_p"].isna() & (_above_least(rows) >= ALIKE)
    )
    own = rows["by"].isin([first["by"], *str(first["by"]).split(", ")]) & (
        _arms(rows) == _arms(rows)[first.name]
    )
    own &= rows["assumption"] == first["assumption"]
    return "" if matters[own].all() else "The order says more of the prior than of the data."
