"""From a log's time stamps to the task's ticks."""

import numpy as np

from epochq.controller.errors import BadInput
from epochq.controller.plant import Floats

SLOWEST = 10.5
"""The most ticks from one row to the next."""

_UNITS = {"seconds": 1.0, "milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9}
_LATEST_UNIX_S = 4e9
_EARLIEST_UNIX_S = 9e8
_FAST_HZ, _ABSURD_TICKS = 5.0, 100.0
_COARSE = 0.1  # if this share of the stamps are repeats, the clock is coarser than the rows


def oldest_first(times: Floats) -> slice:
    rises, falls = np.sum(np.diff(times) > 0), np.sum(np.diff(times) < 0)
    if max(rises, falls) <= 3 * min(rises, falls):
        raise BadInput("its time does not rise from row to row; name the right column with logs.columns.time")
    return slice(None, None, 1 if rises > falls else -1)


def in_ticks(times: Floats, in_seconds: bool, rate_hz: float, notes: list[str]) -> Floats:
    """`times` are in some unit, unless known to be `in_seconds`."""
    middle = float(np.median(times))
    times = times - middle
    period = usual_step(times)
    if not in_seconds and (unit := _unit(middle, period * rate_hz, rate_hz)) != "seconds":
        notes.append(f"its time is taken as {unit} (logs.columns.time.scale)")
        times, period = times * _UNITS[unit], period * _UNITS[unit]
    if period * rate_hz > SLOWEST:
        raise BadInput(
            f"its rows are {period:.4g} s apart, too far for ticks of {1 / rate_hz:.4g} s; lower task.rate_hz"
            + ", or set logs.columns.time.scale if its time is not in seconds" * (not in_seconds)
        )
    return times * rate_hz


def usual_step(times: Floats) -> float:
    """The mean, but for gaps. A median would be wrong for stamps that are rounded."""
    steps = np.diff(times)
    steps = steps[steps > 0]
    return float(steps[steps <= 1.4 * np.quantile(steps, 0.8, method="lower")].mean())


def _unit(stamp: float, ticks_a_row: float, rate_hz: float) -> str:
    """UNIX time shows its unit by its size. Other time is in seconds, unless nobody would log so slowly."""
    for unit, size in _UNITS.items():
        if size < 1 and _EARLIEST_UNIX_S < stamp * size < _LATEST_UNIX_S:
            return unit
    if rate_hz < _FAST_HZ and ticks_a_row < _ABSURD_TICKS:
        return "seconds"
    return next((unit for unit, size in _UNITS.items() if ticks_a_row * size <= SLOWEST), "seconds")


def spread(times: Floats) -> Floats:
    """Where it is usual for rows to share a stamp, they are spaced evenly up to the next."""
    firsts = np.flatnonzero(np.diff(times, prepend=-np.inf))
    if len(firsts) > (1 - _COARSE) * len(times):
        return times
    counts = np.diff(firsts, append=len(times))
    shares = (np.arange(len(times)) - np.repeat(firsts, counts)) / np.repeat(counts, counts)
    return times + shares * usual_step(times[firsts])
