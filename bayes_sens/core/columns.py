"""Check the columns of a user's DataFrame and turn them into arrays."""

import difflib
import re
import warnings
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core.checks import choice, listing
from bayes_sens.core.options import option

MAX_INTEGER_LEVELS = 10
IDENTIFIER_ROWS = 20  # with fewer, distinct values say nothing
IDENTIFIER_NAME = (
    r"(^|[\W_])(?i:id)$|[a-z]I[Dd]$"
    r"|(?i:^(seqn|(pt|pat|patient|person|subj|subject|record)[\W_]?(id|no|number)?)$)"
)
SAS_ZERO = 16.0**-65  # what some readers make of a 0 in a SAS transport file
MISSING, FOREIGN = -1, -2  # the codes of a blank, and of a level that a covariate lacks

Bins = int | Sequence[float]


def as_frame(data: Any) -> pd.DataFrame:
    """Return a pandas DataFrame for one of pandas, Polars or Arrow."""
    frame = data.to_pandas() if hasattr(data, "to_pandas") else data
    if not isinstance(frame, pd.DataFrame):
        way = " Call its collect() first." if hasattr(data, "collect") else ""
        raise TypeError(f"The data must be a pandas or Polars DataFrame, not {type(data).__name__}.{way}")
    return frame


def require_columns(data: pd.DataFrame, names: Iterable[Hashable]) -> None:
    """Raise unless each name is exactly one column of `data`."""
    for name in names:
        if name not in data.columns:
            known = {label_key(column): column for column in data.columns}
            near = [known[key] for key in difflib.get_close_matches(label_key(name), known)]
            hint = f"Did you mean {listing(near)}?" if near else f"The data has: {listing(data.columns, 30)}."
            raise ValueError(f"No column named {name!r}. {hint}")
        if not data.columns.is_unique and data[name].ndim > 1:
            raise ValueError(f"Several columns are named {name!r}. Rename or drop all but one.")


def complete_rows(
    data: pd.DataFrame, names: Sequence[Hashable], missing: str | None = None
) -> tuple[pd.DataFrame, dict[Any, int]]:
    """Return the rows with a value in every named column, and each column's count of missing values.

    `missing` is the user's choice, "raise" or "drop", or None where the caller offers none.
    """
    require_columns(data := as_frame(data), names)
    if missing is not None:
        choice("missing", missing, ("raise", "drop"))
    counts = {name: count for name in names if (count := int(np.count_nonzero(pd.isna(data[name].array))))}
    if counts and missing != "drop":
        found = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items())
        way = (
            f", or pass {option('missing', 'drop')} to leave those rows out"
            if missing
            else " or remove those rows"
        )
        raise ValueError(f"Missing values: {found}. Fill them{way}.")
    rows = data[list(dict.fromkeys(names))].dropna() if counts else data
    if not len(rows):
        raise ValueError(
            f"No row has a value in all of {listing(names)}. Check the data or use fewer columns."
        )
    return rows, counts


def numbers(column: pd.Series) -> np.ndarray:
    """Return a column as finite floats."""
    if column.dtype.kind in "mMc":
        raise ValueError(f"Column {column.name!r} holds {column.dtype} values. Convert it to plain numbers.")
    try:
        values = column.to_numpy(dtype=float)
    except (TypeError, ValueError):
        odd = column[pd.to_numeric(column.astype(object), errors="coerce").isna()].unique()
        raise ValueError(
            f"Column {column.name!r} must hold numbers but has {listing(odd)}. Recode those, e.g. as 0 and 1."
        ) from None
    if bad := len(values) - np.count_nonzero(np.isfinite(values)):
        raise ValueError(f"Column {column.name!r} has {bad:,} infinite value(s). Replace or remove them.")
    return values


def row_weights(column: pd.Series) -> np.ndarray:
    """Return a column of weights: none negative, some positive."""
    weights = numbers(column)
    if negative := np.count_nonzero(weights < 0):
        raise ValueError(
            f"Column {column.name!r} has {negative:,} negative weight(s). Weights must be 0 or more."
        )
    if not weights.any():
        raise ValueError(f"Every weight in {column.name!r} is 0. Some must be positive.")
    return weights


def are_counts(name: str, weight: np.ndarray, weight_type: str) -> bool:
    """Whether weights count people. Whole numbers could be that or rounded survey weights, so the user says."""
    choice("weight_type", weight_type, ("auto", "counts", "sampling"))
    counts, sampling = option("weight_type", "counts"), option("weight_type", "sampling")
    if not is_whole(weight):
        if weight_type == "counts":
            raise ValueError(f"Counts must be whole numbers, and {name!r} has fractions. Use {sampling}.")
        return False
    if weight_type == "auto" and weight.max() > 1:
        raise ValueError(
            f"The weights in {name!r} are whole numbers, and what they mean decides the sampling error. Pass "
            f"{counts} if a row stands for that many people, or {sampling} if it is one person with a survey weight."
        )
    return weight_type != "sampling"


def is_whole(values: np.ndarray) -> bool:
    return all((part == np.rint(part)).all() for part in (values[:1000], values))


def label(value: Any) -> str:
    """Show a level or a cut point; 1 and 1.0 read alike."""
    if isinstance(value, float | np.floating):
        return f"{value + 0.0:.15g}"
    return str(value)


def label_key(value: Any) -> str:
    """Reduce a label to what identifies it: not its case, its spacing, or True for 1."""
    key = " ".join(label(value).split()).casefold()
    return {"false": "0", "true": "1"}.get(key, key)


@dataclass(frozen=True, eq=False)
class Covariate:
    """A category has `codes`, a continuous covariate has `values`, and a binned one has both."""

    name: str
    codes: np.ndarray | None = None
    levels: tuple[str, ...] = ()
    values: np.ndarray | None = None
    cuts: tuple[float, ...] = ()
    dated: bool = False  # whether the bins are of dates or durations, which are numbers however few

    @property
    def rows(self) -> int:
        return len(self.codes if self.values is None else self.values)  # type: ignore[arg-type]

    def unbinned(self) -> "Covariate":
        """Return the covariate as the models see it."""
        if self.dated:
            return Covariate(self.name, values=self.values)
        return encode(pd.Series(self.values, name=self.name), check=False) if self.cuts else self

    def take(self, rows: np.ndarray) -> "Covariate":
        return replace(
            self,
            codes=None if self.codes is None else self.codes[rows],
            values=None if self.values is None else self.values[rows],
        )

    def code_of(self, value: Any) -> int:
        """Find a level by its label, exactly if possible."""
        if label(value) in self.levels:
            return self.levels.index(label(value))
        keys = [label_key(level) for level in self.levels]
        if label_key(value) not in keys:
            raise ValueError(
                f"{self.name!r} has no level {value!r}. Its levels are: {listing(self.levels, 20)}."
            )
        return keys.index(label_key(value))

    def codes_in(self, column: pd.Series) -> np.ndarray:
        """Read a column of other data in these levels, cutting numbers at the same points."""
        position, found = pd.factorize(as_days(column) if self.cuts else _with_zeros(column))
        if self.cuts and column.dtype.kind in "iuf":
            codes = _bin_of(pd.Series(found, name=column.name), np.array(self.cuts))
        else:
            codes = np.array([self._loose_code(value) for value in found], int)
        return np.append(codes, MISSING).astype(np.int32)[position]

    def _loose_code(self, value: Any) -> int:
        if not label_key(value):
            return MISSING
        if self.cuts and np.isfinite(number := pd.to_numeric(label(value), errors="coerce")):
            return int(np.searchsorted(self.cuts, number))
        try:
            return self.code_of(value)
        except ValueError:
            return FOREIGN


def encode(
    column: pd.Series,
    bins: Bins | None = None,
    categorical: bool = False,
    weights: np.ndarray | None = None,
    check: bool = True,
) -> Covariate:
    """Read a complete column as a category, or as a continuous covariate with optional bins.

    Dates are numbers of days. Unless it is named `categorical`, a column that looks like an identifier is refused.
    """
    name = str(column.name)
    if column.dtype == object:
        column = column.infer_objects()
    if not categorical and column.dtype.kind == "O" and pd.api.types.infer_dtype(column) == "decimal":
        column = column.astype(float)
    if not categorical:
        given, column = column, as_days(column)
        if column is not given:
            return Covariate(name, values=numbers(column)) if bins is None else _dated(given, bins, weights)
        column = _with_zeros(column)
        if check:
            refuse_identifier(column)
    if bins is not None:
        return _binned(column, bins, weights)
    if column.dtype.kind in "iuf" and not categorical and _is_continuous(column.iloc[:1000]):
        return Covariate(name, values=numbers(column).copy())
    codes, found = pd.factorize(column)
    if column.dtype.kind in "iuf":
        numbers(pd.Series(found, name=name))
        if not categorical and _is_continuous(pd.Series(found)):
            return Covariate(name, values=numbers(column).copy())
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind in "biufmM":
        order = found.argsort()
        levels, position = [label(value) for value in found[order]], order.argsort()
    else:
        if not categorical:
            _refuse_numbers_as_text(name, found)
        levels, position = _merged_labels(name, [label(value) for value in found])
    return Covariate(name, position.astype(np.min_scalar_type(len(levels)))[codes], tuple(levels))


def as_days(column: pd.Series) -> pd.Series:
    """Return dates, or durations, as numbers of days. Any other column comes back as it is."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    elif column.dtype.kind == "O" and not isinstance(column.dtype, pd.CategoricalDtype):
        first = column.head(1000).dropna().astype(str).str.strip()
        if len(first) and first.str.match(r"\d{4}-\d\d-\d\d($|[T ]\d)").all():
            column = pd.to_datetime(column.astype("string"), format="ISO8601", utc=True)
        elif first.nunique() > MAX_INTEGER_LEVELS and first.str.match(r"\d+[-./]\w+[-./]\d+($| )").all():
            raise ValueError(
                f"Column {column.name!r} holds dates as text, such as {first.iloc[0]!r}. Convert it with "
                f"pd.to_datetime and its format, or list it in {option('categorical')}."
            )
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    return column / pd.Timedelta(days=1) if column.dtype.kind == "m" else column


def as_date(days: float) -> str:
    return str(pd.Timestamp(days, unit="D").round("s")).removesuffix(" 00:00:00")


def _with_zeros(column: pd.Series) -> pd.Series:
    wide = column.dtype.kind == "f" and column.dtype.itemsize == 8
    return (
        column.mask(odd, 0.0)
        if wide and (odd := column.to_numpy(float, na_value=np.nan) == SAS_ZERO).any()
        else column
    )


def refuse_identifier(column: pd.Series, categorical: bool = False) -> None:
    """Raise for labels that few rows share, and for whole numbers that only number the rows."""
    kind = "O" if categorical else column.dtype.kind
    named = bool(re.search(IDENTIFIER_NAME, str(column.name)))
    if len(column) < IDENTIFIER_ROWS or kind in "bmM" or (kind == "f" and not named):
        return
    head = column.iloc[:5000]
    if kind in "iuf":
        numbered = head.is_unique and column.is_unique and is_whole(values := numbers(column))
        numbered = numbered and (named or np.ptp(values) < 1.25 * len(column))
        way = "If it is a measurement, rename it and make it a column of floats."
    else:
        numbered = head.nunique() >= len(head) / 2 and column.nunique() >= len(column) / 2
        if numbered and not categorical and not named:
            _refuse_numbers_as_text(str(column.name), pd.Index(column.unique()))
        way = f"If it names groups of rows, pass it as {option('cluster')}."
    if numbered:
        raise ValueError(
            f"Column {column.name!r} looks like an identifier, with {column.nunique():,} values in {len(column):,} "
            f"rows, and nothing can be adjusted for that. Leave it out of the covariates. {way}"
        )


def event_indicator(column: pd.Series, event: Any = None) -> np.ndarray:
    """Return an outcome as booleans if it has two values, and otherwise as floats."""
    numeric = column.dtype.kind in "biuf"
    if event is None and numeric:
        y = numbers(column)
        if np.count_nonzero(y) == np.count_nonzero(y == 1):
            return y.astype(bool)
        if len(np.unique(y[:1000])) > 2 or len(np.unique(y)) != 2:
            return y.copy()
    if not numeric and column.dtype.kind == "O" and event is None and column.nunique() > MAX_INTEGER_LEVELS:
        return numbers(column)
    found = encode(column, categorical=True)
    if event is None and {label_key(level) for level in found.levels} <= {"0", "1"}:
        return np.array([label_key(level) == "1" for level in found.levels])[found.codes]
    if len(found.levels) == 2 and event is None:
        raise ValueError(
            f"The outcome {found.name!r} has the two values {listing(found.levels)}. Say which counts as the event "
            f"with {option('event')}."
        )
    if event is None:
        return numbers(column)
    if len(found.levels) > 2:
        raise ValueError(
            f"{option('event')} is for an outcome with two values, and {found.name!r} has {len(found.levels):,}: "
            f"{listing(found.levels)}. Recode it, or mark the others as missing."
        )
    return np.asarray(found.codes == found.code_of(event))


def treatment_indicator(column: pd.Series, treated: Any = None) -> np.ndarray:
    """Return whether each row is treated."""
    arms = encode(column, categorical=True)
    shown = listing(arms.levels)
    if len(arms.levels) == 1:
        raise ValueError(f"Every row has {arms.name!r} = {shown}, so one arm is empty. Both arms are needed.")
    if len(arms.levels) > 2:
        raise ValueError(
            f"The treatment {arms.name!r} must have two levels but has {len(arms.levels):,}: {shown}. "
            "Keep the rows of two levels, or recode it."
        )
    if treated is None and {label_key(level) for level in arms.levels} != {"0", "1"}:
        raise ValueError(
            f"The treatment {arms.name!r} has levels {shown}. Say which is treated with {option('treated')}."
        )
    return np.asarray(arms.codes == arms.code_of(1 if treated is None else treated))


def _is_continuous(column: pd.Series) -> bool:
    found = pd.unique(numbers(column))
    return len(found) > MAX_INTEGER_LEVELS or bool((found % 1).any())


def _bin_of(column: pd.Series, cuts: np.ndarray) -> np.ndarray:
    """Cut at the column's own precision: as a float32, 0.2 is a little more than the cut point 0.2."""
    single = column.dtype.kind == "f" and column.dtype.itemsize == 4
    return np.searchsorted(cuts.astype(np.float32) if single else cuts, numbers(column))


def _binned(column: pd.Series, bins: Bins, weights: np.ndarray | None) -> Covariate:
    name, values = str(column.name), numbers(column).copy()
    if isinstance(bins, int | np.integer) and 2 <= bins <= len(values):
        shares = np.arange(1, bins) / bins - 1e-12  # so that rounding in the weights moves no cut
        cuts = np.unique(np.quantile(values, shares, weights=weights, method="inverted_cdf"))
        cuts = cuts[cuts < values.max()]
    else:
        cuts = np.asarray(bins)
        if cuts.ndim != 1 or cuts.dtype.kind not in "iuf" or not (np.diff(cuts) > 0).all():
            raise ValueError(
                f"The bins of {name!r} must be increasing cut points such as [45, 60], or a number of "
                f"quantiles from 2 to the number of rows; got {bins!r}."
            )
        cuts = cuts[np.isfinite(cuts)].astype(float)
    codes = _bin_of(column, cuts).astype(np.min_scalar_type(len(cuts)))
    if codes.min() == codes.max():
        raise ValueError(
            f"The bins of {name!r} put every row in one bin. "
            f"Give cut points between {values.min():g} and {values.max():g}."
        )
    return Covariate(name, codes, bin_labels(cuts), values, tuple(cuts.tolist()))


def _dated(column: pd.Series, bins: Any, weights: np.ndarray | None) -> Covariate:
    """Bin dates at dates, and durations at days."""
    if column.dtype.kind == "m":
        return replace(_binned(as_days(column), bins, weights), dated=True)
    cuts = as_days(pd.Series(bins)).to_numpy() if np.ndim(bins) else bins
    binned = _binned(as_days(column), cuts, weights)
    return replace(binned, levels=bin_labels(map(as_date, binned.cuts)), dated=True)


def bin_labels(cuts: Iterable[Any]) -> tuple[str, ...]:
    edges = pairwise(map(label, [-np.inf, *cuts, np.inf]))
    return tuple(f"({low}, {high}{')' if high == 'inf' else ']'}" for low, high in edges)


def _refuse_numbers_as_text(name: str, found: pd.Index) -> None:
    parsed = pd.to_numeric(found.astype(object), errors="coerce")
    if parsed.notna().sum() > max(MAX_INTEGER_LEVELS, len(found) / 2):
        odd = f" but also {listing(found[parsed.isna()])}" if parsed.hasnans else " stored as text"
        raise ValueError(
            f"Column {name!r} holds numbers{odd}. Convert it with pd.to_numeric, or list it in {option('categorical')}."
        )


def _merged_labels(name: str, labels: list[str]) -> tuple[list[str], np.ndarray]:
    """Sort text labels, joining those that differ only by case or outer spaces."""
    spellings: dict[str, list[str]] = {}
    for text in sorted(labels, key=lambda text: (label_key(text), text.strip())):
        spellings.setdefault(label_key(text), []).append(text)
    if merged := [" = ".join(map(repr, same)) for same in spellings.values() if len(same) > 1]:
        warnings.warn(
            f"In {name!r}, labels that differ only by case or outer spaces are one level: "
            f"{'; '.join(merged[:10])}. Make the column a Categorical to keep them apart.",
            stacklevel=2,
        )
    position = {key: index for index, key in enumerate(spellings)}
    levels = [same[0].strip() for same in spellings.values()]
    return levels, np.array([position[label_key(text)] for text in labels])
