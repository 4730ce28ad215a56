"""From a column's cells, of any type, to floats. What cannot be read becomes NaN."""

from typing import Any

import numpy as np
import pandas as pd

from epochq.controller.plant import Floats

_SWITCH = {"true": "1", "on": "1", "false": "0", "off": "0"}
_CLOCK = r"(\d+):(\d\d)(?::(\d\d))?(\.\d+)?"
_SECOND = pd.Timedelta(seconds=1)


def numbers(cells: "pd.Series[Any]", decimal: str = ".") -> Floats:
    """Takes a switch's words, thousands in groups, and a unit after the number too."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.to_numpy(float, na_value=np.nan)
    text = cells.astype("string")
    values = pd.to_numeric(text, errors="coerce") if decimal == "." else pd.Series(np.nan, cells.index)
    values = values.astype(float)
    if len(odd := text[values.isna()].dropna()):
        odd = odd.str.strip().str.lower().replace(_SWITCH).str.replace("−", "-")
        odd = odd.str.replace(r"^\((.*)\)$|^(.*)-$", r"-\1\2", regex=True)  # as spreadsheets write a minus
        separator = rf"[{'.' if decimal == ',' else ','}'\s]"
        grouped = odd.str.fullmatch(rf"[-+]?[1-9]\d?\d?({separator}\d{{3}})+([{decimal}]\d*)?")
        odd[grouped] = odd[grouped].str.replace(separator, "", regex=True)
        odd = odd.str.replace(",", ".").str.replace(r"(?<=\d)\s*[%°a-z/]+$", "", regex=True)
        values[odd.index] = pd.to_numeric(odd, errors="coerce").astype(float)
    return np.asarray(values, float)


def seconds(cells: "pd.Series[Any]") -> Floats | None:
    """The times of a column of dates or clock times. None if it holds anything else.

    Of a date that is not ISO 8601 only the time of day is read, so that day and month cannot be confused.
    """
    if pd.api.types.is_timedelta64_dtype(cells):
        return cells.dt.total_seconds().to_numpy(float)
    if not pd.api.types.is_datetime64_any_dtype(cells):
        if pd.api.types.is_numeric_dtype(cells):
            return None
        cells = cells.astype("string")
        some = cells.dropna().iloc[:: len(cells) // 50 + 1]
        if not 2 * some.str.contains(r"\d:\d\d").sum() > len(some):
            return None
        if "," in "".join(some):
            cells = cells.str.replace(",", ".")
        if not 2 * some.str.match(r"\s*\d{4}-").sum() > len(some):
            return _times_of_day(cells)
    dates = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    return np.asarray((dates - pd.Timestamp(0, tz="UTC")) / _SECOND, float)


def _times_of_day(cells: "pd.Series[Any]") -> Floats:
    hours, minutes, whole, fraction = cells.str.extract(_CLOCK).astype(float).to_numpy().T
    stopwatch = np.isnan(whole) & ~np.isnan(fraction)  # as 12:03.5
    return (
        (60 * hours + minutes) * np.where(stopwatch, 1, 60) + np.nan_to_num(whole) + np.nan_to_num(fraction)
    )
