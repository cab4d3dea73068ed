"""Notice matching with replacement in a table that does not say which column identifies its units."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

COINCIDENCE = 1e-3
FEWEST_VALUES = 10


def reused_rows(
    data: pd.DataFrame, treated: np.ndarray, outcome: str, others: Sequence[str], ignored: Sequence[str]
) -> tuple[str, np.ndarray]:
    """A column that shows units to be repeated, and the rows that repeat.

    Such a column tells apart all the units of one arm, from each other and from the other arm. In that other
    arm some values repeat, always with the same outcome and `others`, more often than coincidence explains.
    """
    none = "", np.zeros(len(data), dtype=bool)
    if data[outcome].dtype.kind == "f" and np.diff(np.sort(data[outcome].to_numpy(dtype=float))).all():
        return none
    for name, codes in _fine_columns(data, ignored):
        repeated = np.bincount(codes)[codes] > 1
        if not repeated.any() or treated[repeated].min() != treated[repeated].max():
            continue
        arm = treated == treated[repeated][0]
        rest = [column for column in dict.fromkeys([outcome, *others]) if column != name]
        profile = data.groupby(rest, observed=True).ngroup().to_numpy() if rest else np.zeros(len(data), int)
        units = pd.DataFrame({"value": codes[arm], "profile": profile[arm]}).drop_duplicates()
        if units["value"].duplicated().any() or len(units) < FEWEST_VALUES:
            continue
        # The chance that two rows which merely share a value are both in this arm, and agree in the rest.
        chance = arm.mean() ** 2 * ((np.bincount(profile[arm]) / arm.sum()) ** 2).sum()
        if chance ** len(np.unique(codes[repeated])) < COINCIDENCE:
            return "the index" if name is None else repr(name), repeated
    return none


def _fine_columns(data: pd.DataFrame, ignored: Sequence[str]) -> Iterator[tuple[str | None, np.ndarray]]:
    """The index and the columns, as codes, where enough of the first values differ."""
    columns = [(None, data.index.to_flat_index().to_series()), *data.items()]
    for name, column in columns:
        column = column.astype(str) if column.dtype == object else column  # lists have no hash
        if name not in ignored and column.iloc[:: 1 + len(data) // 1000].nunique() >= FEWEST_VALUES:
            yield name, pd.factorize(column, use_na_sentinel=False)[0]
