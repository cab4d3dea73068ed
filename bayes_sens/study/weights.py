"""What a weighted row stands for: a count of like people, a cell with its mean, or one sampled person."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayes_sens.core.columns import numbers, row_weights


def positive_rows(data: pd.DataFrame, weights: str | None) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Leave out the rows of weight 0, which stand for nobody."""
    if weights is None:
        return data, None
    weight = row_weights(data[weights])
    return (data, weight.copy()) if weight.all() else (data[weight > 0], weight[weight > 0])


def are_cell_means(rows: pd.DataFrame, cell: Sequence[str], outcome: str, count: np.ndarray) -> bool:
    """Whether each cell and arm has a single row, whose outcome must then be a mean over its people."""
    return (
        rows[outcome].dtype.kind in "iuf"
        and not rows[outcome].isin((0, 1)).all()
        and np.median(count) > 1
        and not rows.duplicated(cell).any()
    )


def as_events(means: pd.Series, count: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Split cells of rates into events and non-events: each one's row, outcome and count.

    None if the means are not rates of the counts.
    """
    events = numbers(means) * count
    if not np.allclose(events, events.round().clip(0, count), rtol=1e-7, atol=1e-6):
        return None
    people = np.stack([count - events.round(), events.round()], axis=1)
    row, event = np.nonzero(people)
    return row, event == 1, people[row, event]
