"""From a column's cells, of any type, to floats. What cannot be read becomes NaN."""

from typing import Any

import numpy as np
import pandas as pd

from epochq.controller.plant import Floats

_SWITCH = {"true": "1", "on": "1", "false": "0", "off": "0"}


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
