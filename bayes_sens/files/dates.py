"""Cells as dates. The order of day and month, and a century, are never guessed."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from bayes_sens.core.options import option
from bayes_sens.files.cells import Cells

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY = (
    r"\d{1,4}[-/.] ?\d\d?[-/.] ?\d{1,4}"  # 2020-01-31, 31.1.2020
    rf"|\d{{1,4}}[-/. ]*{_MONTH}[-/., ]*\d{{1,4}}"  # 31jan2020
    rf"|{_MONTH}[-. ]+\d\d?[-, ]+\d{{2,4}}"  # January 31, 2020
)
_DATE = rf"(?P<day>{_DAY})(?:[T:, ]+(?P<time>\d\d?:\d\d.*))?"
_ORDERS = ("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%b-%d-%Y", "%Y-%b-%d")
_SHORT_YEARS = tuple(order.replace("Y", "y") for order in _ORDERS)


def read_dates(cells: Cells, date_format: str | None) -> np.ndarray | None:
    """Each distinct cell's date and time, or None unless most rows hold one."""

    def fit(dates: np.ndarray) -> int:
        return cells.rows(cells.filled & ~np.isnat(dates))

    half = cells.rows(cells.filled) / 2
    if date_format is None or fit(dates := _parsed(cells.text.to_pandas(), date_format)) <= half:
        if cells.rows(cells.filled & cells.match(_DATE)) <= half:
            return None
        readings = _readings(cells)
        fits = {order: fit(dates) for order, dates in readings.items()}
        best, *rivals = (order for order in fits if fits[order] == max(fits.values()))
        if fits[best] <= half:
            return None
        dates = readings[best]
        doubtful, cause = ~np.isnat(dates), "a date without its century"
        if best not in _SHORT_YEARS:
            doubtful &= dates != readings[rivals[-1] if rivals else best]
            cause = "and no date in it shows whether the day or the month comes first"
        if (doubtful := doubtful & cells.filled).any():
            year = "%y" if best in _SHORT_YEARS else "%Y"
            raise ValueError(
                f"{cells.cite(doubtful)}, {cause}. Say how the dates are written, as in "
                f"{option('date_format', f'%d/%m/{year}')} or {option('date_format', f'%m/%d/{year}')}, "
                f"or list the column in {option('categorical')}."
            )
    if (odd := cells.filled & np.isnat(dates)).any():
        raise ValueError(
            f"{cells.cite(odd)} among dates. Write it as the others are, or list it in "
            f"{option('na_values')} if it means missing."
        )
    return np.where(cells.filled, dates, np.datetime64("NaT", "us"))


def _readings(cells: Cells) -> dict[str, np.ndarray]:
    """The cells under each order of day, month and year."""
    day, time = pc.extract_regex(cells.text, f"(?i)^{_DATE}$").flatten()
    day_of, days = pd.factorize(day.fill_null("").to_pandas())
    days = days.str.replace(r"([A-Za-z]{3})[A-Za-z]*", r"-\1-", regex=True)
    days = days.str.replace("[-/., ]+", "-", regex=True).str.strip("-")
    time_of, times = pd.factorize(time.fill_null("").to_pandas())
    clock = (_parsed("2000-01-01 " + times, "mixed") - np.datetime64("2000-01-01"))[time_of]
    return {order: _parsed(days, order)[day_of] + clock for order in _ORDERS + _SHORT_YEARS}


def _parsed(text: pd.Series | pd.Index, form: str) -> np.ndarray:
    dates = pd.DatetimeIndex(pd.to_datetime(text, format=form, errors="coerce", utc=True))
    return dates.tz_localize(None).to_numpy("datetime64[us]")
