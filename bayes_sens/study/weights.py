"""What a weighted row stands for: a count of like people, a cell with its mean, or one sampled person."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayes_sens.core.columns import looks_like_counts, numbers, row_weights


def positive_rows(data: pd.DataFrame, weights: str | None) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Leave out the rows of weight 0, which stand for nobody."""
    if weights is None:
        return data, None
    weight = row_weights(data[weights])
    return (data, weight.copy()) if weight.all() else (data[weight > 0], weight[weight > 0])


def are_counts(data: pd.DataFrame, name: str, weight: np.ndarray, weight_type: str) -> bool:
    """In doubt, weights are sampling weights: that reading never overstates the precision."""
    whole_numbers = not (weight % 1).any()
    if weight_type == "counts" and not whole_numbers:
        raise ValueError(
            f'Counts must be whole numbers, and {name!r} has fractions. Use weight_type="sampling".'
        )
    if weight_type == "auto":
        return whole_numbers and looks_like_counts(data, name, weight)
    return weight_type == "counts"


def are_cell_means(rows: pd.DataFrame, cell: Sequence[str], outcome: str, count: np.ndarray) -> bool:
    """Whether each cell and arm has a single row, whose outcome must then be a mean over its people."""
    return (
        not np.isin(numbers(rows[outcome]), (0, 1)).all()
        and np.median(count) > 1
        and not rows.duplicated(cell).any()
    )


def as_events(rows: pd.DataFrame, outcome: str, count: np.ndarray) -> tuple[pd.DataFrame, np.ndarray] | None:
    """Split cells of rates into their events and non-events; None if the means are not rates of the counts."""
    events = numbers(rows[outcome]) * count
    if not np.allclose(events, events.round().clip(0, count), rtol=1e-7, atol=1e-6):
        return None
    people = np.r_[events.round(), count - events.round()]
    split = pd.concat([rows.assign(**{outcome: value}) for value in (1, 0)], ignore_index=True)
    return split[people > 0], people[people > 0]
