"""Cells as dates. The order of day and month, and a century, are never guessed."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from bayes_sens.core.options import option
from bayes_sens.files.cells import DistinctCells

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY = (
    r"\d{1,4}[-/.] ?\d\d?[-/.] ?\d{1,4}"  # 2020-01-31, 31.1.2020
    rf"|\d{{1,4}}[-/. ]*{_MONTH}[-/., ]*\d{{1,4}}"  # 31jan2020
    rf"|{_MONTH}[-. ]+\d\d?[-, ]+\d{{2,4}}"  # January 31, 2020
)
_DATE = rf"(?P<day>{_DAY})(?:[T:, ]+(?P<time>\d\d?:\d\d.*))?"
_PLAIN = ("%Y-%m-%d", "%Y-%b-%d", "%d-%b-%Y", "%b-%d-%Y")  # each can be read in one way only
_ORDERS = (*_PLAIN, "%d-%m-%Y", "%m-%d-%Y")
_SHORT_YEARS = tuple(order.replace("Y", "y") for order in _ORDERS)


def read_dates(cells: DistinctCells, date_format: str | None) -> np.ndarray | None:
    """Each distinct cell's date and time, or None unless most rows hold one."""
    dates = None if date_format is None else _parsed(cells.text.to_pandas(), date_format)
    if dates is None or not _most(cells, ~np.isnat(dates)):
        dates = _by_shape(cells, date_format) if _most(cells, cells.match(_DATE)) else None
    if dates is None:
        return None
    if (odd := cells.filled & np.isnat(dates)).any():
        form = "the others are" if date_format is None else f"{option('date_format', date_format)} says"
        raise ValueError(
            f"{cells.cite(odd)} among dates. Write it as {form}, or list it in {option('na_values')} if it "
            f"means missing, or list the column in {option('categorical')}."
        )
    return np.where(cells.filled, dates, np.datetime64("NaT", "us"))


def _by_shape(cells: DistinctCells, date_format: str | None) -> np.ndarray | None:
    """Read the days in the order that fits most of them, and add the time of day."""
    day, time = pc.extract_regex(cells.text, f"(?i)^{_DATE}$").flatten()
    day_of, typed = pd.factorize(day.fill_null("").to_pandas())
    days = typed.str.replace(r"([A-Za-z]{3})[A-Za-z]*", r"-\1-", regex=True)
    days = days.str.replace("[-/., ]+", "-", regex=True).str.strip("-")
    readings = {order: _parsed(days, order)[day_of] for order in _ORDERS + _SHORT_YEARS}
    fits = {order: cells.rows(cells.filled & ~np.isnat(dates)) for order, dates in readings.items()}
    best = [order for order in fits if fits[order] == max(fits.values())]
    dates = readings[best[0]]
    if not _most(cells, ~np.isnat(dates)):
        return None
    if date_format is not None and best[0] not in _PLAIN:
        dates = _parsed(typed, date_format)[day_of]
    elif best[0] in _SHORT_YEARS:
        _ask(cells, ~np.isnat(dates), "a date without its century", "%y")
    else:
        differ = ~np.isnat(dates) & (dates != readings[best[-1]])
        _ask(cells, differ, "and no date in it shows whether the day or the month comes first", "%Y")
    time_of, times = pd.factorize(time.fill_null("").to_pandas())
    return dates + (_parsed("2000-01-01 " + times, "mixed") - np.datetime64("2000-01-01"))[time_of]


def _ask(cells: DistinctCells, doubtful: np.ndarray, cause: str, year: str) -> None:
    if (doubtful := doubtful & cells.filled).any():
        forms = " or ".join(option("date_format", f"{order}/{year}") for order in ("%d/%m", "%m/%d"))
        raise ValueError(
            f"{cells.cite(doubtful)}, {cause}. Say how the dates are written, as in {forms}, "
            f"or list the column in {option('categorical')}."
        )


def _most(cells: DistinctCells, mask: np.ndarray) -> bool:
    return 2 * cells.rows(cells.filled & mask) > cells.rows(cells.filled)


def _parsed(text: pd.Series | pd.Index, form: str) -> np.ndarray:
    dates = pd.DatetimeIndex(pd.to_datetime(text, format=form, errors="coerce", utc=True))
    return dates.tz_localize(None).to_numpy("datetime64[us]")
