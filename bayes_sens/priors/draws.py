"""A prior given as draws."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core.blocks import Block
from bayes_sens.core.checks import listing
from bayes_sens.priors.context import PriorContext

SAMPLE_DIMS = ("chain", "draw", "sample")


class FromDraws:
    """A prior that gives each of a set of draws the same weight, such as another model's posterior.

    The BSV is the mean of exp(-D) over the draws that reverse the decision. Its `mcse` is the error that comes
    from having only these draws, allowing for their autocorrelation.

    In a Joint, those with the same number of draws are taken to come from one posterior and stay paired: by their
    row labels, such as chain and draw, where these are the same, and otherwise by position.

    Parameters
    ----------
    draws
        A DataFrame with a row per draw and a column per stratum label; for confounding, columns of
        (arm, stratum) pairs that hold r. Or an xarray DataArray with dims such as ("chain", "draw") and one
        more, labelled by stratum; for confounding also "arm", and it holds eps if it is named "eps".

    Examples
    --------
    >>> import pandas as pd
    >>> bs.priors.FromDraws(pd.DataFrame({"sex=0": [0.4, 0.6], "sex=1": [0.6, 0.4]}))
    FromDraws(2 draws)
    """

    def __init__(self, draws: Any) -> None:
        self._chains, self._name = 1, None
        if hasattr(draws, "dims") and hasattr(draws, "dtype"):
            self._chains, self._name = draws.sizes.get("chain", 1), draws.name
            draws = _as_table(draws)
        if not isinstance(draws, pd.DataFrame):
            raise TypeError(
                "FromDraws takes a DataFrame with a column per stratum, or a DataArray such as "
                f"idata.posterior['p']; got {type(draws).__name__}. Bare positions could match the wrong strata."
            )
        if text := [name for name, kind in draws.dtypes.items() if not pd.api.types.is_numeric_dtype(kind)]:
            raise ValueError(f"The draws must be numbers, and {listing(text)} is not. Drop or convert it.")
        if draws.empty:
            raise ValueError("There are no draws. Give a row for each draw and a column for each stratum.")
        self._values, self._index = draws.to_numpy(float, copy=True, na_value=np.nan), draws.index
        self._labels = [tuple(map(str, c)) if isinstance(c, tuple) else (str(c),) for c in draws.columns]

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"FromDraws({len(self):,} draws)"

    def __call__(self, context: PriorContext, row: Any = None) -> Any:
        import pytensor.tensor as pt

        return pt.as_tensor(self._aligned(context.block))[self._row() if row is None else row]

    def _row(self) -> Any:
        import pymc as pm

        return pm.DiscreteUniform("row", 0, len(self) - 1)

    def _aligned(self, block: Block) -> np.ndarray:
        arms = [("0",), ("1",)] if block.per_arm else [()]
        wanted = [(*arm, label) for arm in arms for label in block.axis.index]
        if sorted(wanted) != sorted(self._labels):
            have, need = (listing(map(" | ".join, labels), 12) for labels in (self._labels, wanted))
            each = "arm and stratum" if len(arms) > 1 else "stratum"
            raise ValueError(
                f"The draws must have one column for each {each}. Their labels are "
                f"{have}; the space has {need}. Take the labels from study.strata(by).index."
            )
        position = {label: column for column, label in enumerate(self._labels)}
        values = self._values[:, [position[label] for label in wanted]].reshape(-1, *block.shape)
        return block.derived(values).get(str(self._name), values)  # eps gives r as r gives eps


def paired(priors: Sequence[Any]) -> tuple[Any, ...]:
    """Put the rows of each FromDraws in the order of the first that has the same row labels."""
    ordered = list(priors)
    given = [(place, prior) for place, prior in enumerate(priors) if isinstance(prior, FromDraws)]
    for place, prior in given:
        first = next(other for _, other in given if len(other) == len(prior))
        if first is not prior and prior._index.is_unique and set(first._index) == set(prior._index):
            ordered[place] = moved = copy(prior)
            moved._values = prior._values[prior._index.get_indexer(first._index)]
    return tuple(ordered)


def _as_table(draws: Any) -> pd.DataFrame:
    rows = [dim for dim in SAMPLE_DIMS if dim in draws.dims]
    columns = sorted((dim for dim in draws.dims if dim not in rows), key=lambda dim: dim != "arm")
    if not rows or not columns:
        raise ValueError(
            f"The draws have dims {draws.dims}. They need 'draw' or 'sample', and a dim labelled by stratum."
        )
    labels = pd.MultiIndex.from_product([draws[dim].to_numpy() for dim in columns])
    index = (
        draws.get_index(rows[0])
        if len(rows) == 1
        else pd.MultiIndex.from_product([*map(draws.get_index, rows)])
    )
    if index.nlevels > 1 and None not in index.names:  # however chain and draw were stacked
        index = index.reorder_levels(sorted(index.names))
    return pd.DataFrame(draws.transpose(*rows, *columns).to_numpy().reshape(-1, len(labels)), index, labels)
