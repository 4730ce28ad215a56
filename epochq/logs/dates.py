"""From a column of dates or clock times to seconds. What cannot be read becomes NaN."""

from typing import Any

import numpy as np
import pandas as pd

from epochq.controller.plant import Floats

_SECOND = pd.Timedelta(seconds=1)
_WIDTH, _DECIMALS = 64, 6  # in characters


def seconds(cells: "pd.Series[Any]") -> Floats | None:
    """None if the column holds anything else.

    Of a date that is not ISO 8601 only the time of day is read, so that day and month cannot be confused.
    """
    if pd.api.types.is_timedelta64_dtype(cells):
        return np.asarray(cells.dt.total_seconds(), float)
    if pd.api.types.is_numeric_dtype(cells):
        return None
    if not pd.api.types.is_datetime64_any_dtype(cells):
        some = cells.iloc[:: len(cells) // 50 + 1].dropna().astype(str)
        if not some.str.contains(r"\d:\d\d").mean() > 0.5:
            return None
        if not some.str.fullmatch(r"\d{4}-\d\d-\d\d[T ][\d:.Z+-]+").mean() > 0.5:
            return _times_of_day(cells)
    dates = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce", cache=False)
    return np.asarray((dates - pd.Timestamp(0, tz="UTC")) / _SECOND, float)


def _times_of_day(cells: "pd.Series[Any]") -> Floats:
    """Reads H:MM, H:MM:SS.f, or a stopwatch's M:SS.f, by the places of the characters around the first colon.

    A regular expression would take several seconds for a million rows.
    """
    codes = np.asarray(cells, f"U{_WIDTH}").view(np.int32).reshape(-1, _WIDTH)
    rows, colon = np.arange(len(codes)), np.argmax(codes == ord(":"), axis=1)

    def has(place: Any, marks: str) -> Any:
        return np.isin(codes[rows, (colon + place) % _WIDTH], list(marks.encode()))

    def digit(place: Any) -> Floats:
        value = codes[rows, (colon + place) % _WIDTH] - ord("0")
        return np.where((value >= 0) & (value <= 9), value, np.nan)

    whole = 60 * (10 * np.nan_to_num(digit(-2)) + digit(-1)) + 10 * digit(1) + digit(2)
    full, stopwatch = has(3, ":"), has(3, ".,")
    whole = np.where(full, 60 * whole + 10 * digit(4) + digit(5), np.where(stopwatch, whole, 60 * whole))
    mark = np.where(full, 6, 3)
    decimals = np.array([digit(mark + place) / 10**place for place in range(1, _DECIMALS + 1)])
    fraction = np.sum(decimals, axis=0, where=np.cumsum(np.isnan(decimals), axis=0) == 0)
    return np.where(has(0, ":"), whole + fraction * has(mark, ".,:"), np.nan)
