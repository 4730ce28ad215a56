"""A log's rows in the task's terms, read from any source and checked."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from epochq.controller.errors import BadInput
from epochq.controller.plant import Floats, Spec
from epochq.logs.cells import numbers
from epochq.logs.columns import Columns, Found, Wanted, full_scale
from epochq.logs.dates import seconds
from epochq.logs.sources import Source
from epochq.logs.timeline import in_ticks, oldest_first, spread
from epochq.plants.task_table import HUGE

MOST_ROWS = 5_000_000
_FEWEST_ROWS = 3
_SPARSE = 0.4  # a column with this share of empty cells was written only now and then
_OUTAGE = 3.0  # in its usual intervals
_FAINTEST = 0.005  # in full scales; milli- for a whole unit is 0.001
_OVERDRIVE, _GARBLED = 5.0, 0.005  # in full scales, and as a share of the rows


class Log(NamedTuple):
    ticks: Floats
    """Each row's time, in the task's ticks. It may jump, or go back."""
    readings: Floats
    commands: Floats
    """In force from each row to the next. Where actions have no values, their numbers."""
    marks: dict[str, Floats]
    """Those of `Columns.marks` that it has."""


def read_log(source: Source, columns: Columns, spec: Spec, rate_hz: float | None, notes: list[str]) -> Log:
    """`notes` gets what was taken for what, and what was left out."""
    found = columns.all_found_in(source.header)
    table = _read(source, found, columns.time, notes)
    for wanted in (*columns.needed, columns.time):
        if wanted in table and np.isnan(table[wanted]).all():
            raise BadInput(f"its column {source.header[found[wanted].place]!r:.40} has no numbers")
    for wanted in columns.needed:
        table[wanted] = _filled(table[wanted], wanted, wanted in columns.commands, notes)
    for wanted, most in zip(columns.commands, full_scale(spec), strict=False):
        table[wanted] = _without_wild(table[wanted], wanted, most)
    if columns.time not in table:
        # Any other column may be the time, under a name that is not known.
        if (
            rate_hz is None
            and len(found) < sum(map(bool, source.header))
            and columns.marks["step"] not in found
        ):
            raise BadInput("no column has the time; name it with logs.columns.time, or set logs.rate_hz")
        table[columns.time] = _counted_times(table, rate_hz or spec.rate_hz, notes)

    whole = np.all([np.abs(table[wanted]) < HUGE for wanted in (*columns.needed, columns.time)], axis=0)
    if (count := int(whole.sum())) < _FEWEST_ROWS:
        raise BadInput(f"only {count} of its rows have a number in every column that is needed")
    if count < len(whole):
        notes.append(f"left out: {len(whole) - count:,} rows that lack a possible number")
    in_seconds = columns.time not in found or found[columns.time].scale is not None
    times = table.pop(columns.time)[whole]
    order = oldest_first(times)
    # One episode may begin at the very time that another ends.
    times = times[order] if columns.marks["episode"] in table else spread(times[order])
    log = Log(
        in_ticks(times, in_seconds, spec.rate_hz, notes),
        np.column_stack([table.pop(wanted)[whole] for wanted in columns.readings])[order],
        np.column_stack([table.pop(wanted)[whole] for wanted in columns.commands])[order],
        {wanted.name: column[whole][order] for wanted, column in table.items()},
    )
    notes[:0] = _described(log, source.header, columns, found)
    return log


def _read(source: Source, found: dict[Wanted, Found], time: Wanted, notes: list[str]) -> dict[Wanted, Floats]:
    """Notes in `found` if the times were dates, and so are in seconds."""
    parts: dict[Wanted, list[Floats]] = {wanted: [] for wanted in found}
    rows = 0
    for chunk in source.chunks([each.place for each in found.values()]):
        if rows >= MOST_ROWS:
            notes.append(f"left out: all after the first {rows:,} rows")
            break
        rows += len(chunk)
        for wanted, (place, scale, offset) in found.items():
            if wanted == time and (values := seconds(chunk[place])) is not None:
                found[time] = Found(place, 1.0, 0.0)
            else:
                values = numbers(chunk[place], source.decimal) * (1.0 if scale is None else scale) + offset
            parts[wanted].append(values)
    if not rows:
        raise BadInput("it has no rows")
    return {wanted: np.concatenate(parts.pop(wanted)) for wanted in found}


def _filled(column: Floats, wanted: Wanted, held: bool, notes: list[str]) -> Floats:
    """A logger may write a command only when it changes, or read one sensor less often than the others."""
    if np.isnan(column).mean() < _SPARSE:
        return column
    notes.append(f"{wanted.name} is often blank: {'held' if held else 'interpolated'} between its values")
    if held:
        return np.asarray(pd.Series(column).ffill(), float)
    rows, read = np.arange(len(column)), np.flatnonzero(~np.isnan(column))
    apart = np.diff(read, prepend=-np.inf, append=np.inf)
    bridged = apart[np.searchsorted(read, rows)] <= _OUTAGE * np.median(apart)
    return np.where(bridged, np.interp(rows, read, column[read]), column)


def _counted_times(table: dict[Wanted, Floats], rate_hz: float, notes: list[str]) -> Floats:
    notes.append(f"it has no time column: taken as {rate_hz:g} rows a second (logs.rate_hz)")
    blank = np.all([np.isnan(column) for column in table.values()], axis=0)
    return np.cumsum(~blank) / rate_hz


def _described(log: Log, header: list[str], columns: Columns, found: dict[Wanted, Found]) -> list[str]:
    used = []
    for wanted, values in zip(columns.needed, [*log.readings.T, *log.commands.T], strict=False):
        place, scale, offset = found[wanted]
        origin = "" if header[place] == wanted.name else f"{header[place] or place + 1!r:.40}"
        origin += f" * {scale:.4g}" if scale not in (None, 1) else ""
        origin += f" {offset:+.4g}" if offset else ""
        origin = origin and f" ({origin.strip()})"
        used.append(f"{wanted.name}{origin} {values.min():.4g} to {values.max():.4g}")
    places = {each.place for each in found.values()}
    unused = [name for place, name in enumerate(header) if place not in places and name]
    return [f"used: {', '.join(used)}", *[f"left out: the columns {', '.join(unused)!r:.200}"] * bool(unused)]


def _without_wild(commands: Floats, wanted: Wanted, most: float) -> Floats:
    """A few commands far beyond the task's `most` were garbled. Many, or only tiny ones, have other units."""
    if wanted.options.scale is None and 0 < (largest := np.nanmax(np.abs(commands))) < _FAINTEST * most:
        raise BadInput(
            f"{wanted.name} reaches only {largest:.4g}, and the task's {most:g}; "
            f"set logs.columns.{wanted.name}.scale, to 1 if that is right"
        )
    wild = (np.abs(commands) > _OVERDRIVE * most) & (wanted.options.scale is None)
    if wild.mean() > _GARBLED:
        raise BadInput(
            f"{wanted.name} reaches {np.abs(commands[wild]).max():.4g}, and the task's at most {most:g}; "
            f"set logs.columns.{wanted.name}.scale, such as {most / 100:g} for percent"
        )
    return np.where(wild, np.nan, commands)
