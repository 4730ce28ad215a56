"""From a log's rows, at whatever times they came, to the ticks that the task would have had."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from epochq.controller.errors import BadInput
from epochq.controller.plant import Floats, Spec
from epochq.controller.ticks import BY_VALUE, LOGGED, Ticks, tick_dtype_of
from epochq.logs.log import Log
from epochq.logs.timeline import usual_step

MOST_TICKS = 1_200_000
_SAME_RATE, _JITTER = 0.02, 0.4  # in ticks
_GAP, _BREAK = 1.5, 5.0  # in the longer of a tick and a row's usual step
_MOST_AVERAGED = 200


class Timeline(NamedTuple):
    """Has an entry for each row."""

    ticks: Floats
    """Rising throughout."""
    begins: NDArray[np.bool_]
    """Whether a stretch begins here, with an unknown past."""
    doubtful: NDArray[np.bool_]
    """Whether the way here is not to be learned from."""
    step: float
    """The usual one from row to row. Exactly 1 if each row is a tick."""


def timeline_of(log: Log, notes: list[str]) -> Timeline:
    steps, step = np.diff(log.ticks, prepend=-np.inf), usual_step(log.ticks)
    restarts = np.diff(log.marks.get("episode", np.zeros(len(steps))), prepend=np.nan) != 0
    shortest, longest = np.quantile(steps[steps > 0][1:], [0.1, 0.8], method="lower")
    if abs(step - 1) < _SAME_RATE and longest - shortest < _JITTER:  # the stamps jitter, and not the rows
        steps, step = np.where(steps > 0, np.maximum(np.round(steps), 1), steps), 1.0
    usual = 1.0 if step == 1 else max(longest, 1.0)
    gaps, begins = (steps > _GAP * usual) | (steps < 0), restarts | (steps > _BREAK * usual) | (steps < 0)
    if count := int(np.sum(gaps & ~restarts)):
        notes.append(f"left out: {count:,} gap{'s' * (count > 1)} in its time")
    doubtful = gaps | (log.marks.get("trusted", 1) == 0)
    return Timeline(np.cumsum(np.where(begins, 2 * usual, steps)), begins, doubtful, step)


def resampled(log: Log, timeline: Timeline, spec: Spec, notes: list[str]) -> Ticks:
    """Each stretch becomes an episode.

    A tick of a faster log is the mean of its rows, and the commands are averaged alike, so that the one
    still explains the other. A slower log's readings are interpolated, and its commands held.
    """
    if timeline.step != 1 and not (spec.judge and spec.action_values):
        raise BadInput(f"a plant with no [task] needs a row for each tick, {spec.rate_hz:g} a second")
    times, count = timeline.ticks, int(np.clip(round(1 / timeline.step), 1, _MOST_AVERAGED))
    offsets = np.arange(count) / count
    firsts = np.flatnonzero(timeline.begins)
    spans = times[np.append(firsts[1:], len(times)) - 1] - times[firsts] - offsets[-1]
    lengths = np.floor(spans + 1e-6).astype(np.int64) + 1
    stretch = np.repeat(np.arange(len(firsts), dtype=np.uint32), lengths)[:MOST_TICKS]
    if lengths.sum() > MOST_TICKS:
        notes.append(f"left out: all after the first {MOST_TICKS:,} ticks")
    step = np.arange(len(stretch)) - (np.cumsum(lengths) - lengths)[stretch]
    grid = times[firsts][stretch] + step

    def mean_of(column: Floats) -> Floats:
        means = np.interp(grid, times, column)
        for offset in offsets[1:]:
            means += np.interp(grid + offset, times, column)
        return np.divide(means, count, out=means)

    ticks = np.zeros(len(grid), tick_dtype_of(spec))
    # Only at an episode's real start is it known that the actuators had been off.
    started = np.zeros(len(firsts), bool)
    if "episode" in log.marks and "step" in log.marks:
        started = log.marks["step"][firsts] == 0
    ticks["episode"], ticks["step"], ticks["action"] = stretch + 1, step + ~started[stretch], LOGGED
    ticks["lateness"] = timeline.step / spec.rate_hz
    doubts = np.diff(mean_of(np.cumsum(timeline.doubtful, dtype=float)), prepend=0)
    ticks["trusted"] = np.where(step == 0, started[stretch], doubts < 1e-9)
    for index, column in enumerate(log.readings.T):
        sensor = spec.sensors[index] if spec.sensors else None
        if sensor and sensor.wraps:
            turns = mean_of(np.unwrap(column, period=sensor.period))
            ticks["readings"][:, index] = sensor.low + (turns - sensor.low) % sensor.period
        else:
            ticks["readings"][:, index] = mean_of(column)
    for index, column in enumerate(log.commands.T):
        impulse = np.cumsum(np.roll(column, 1) * np.diff(times, prepend=times[0]))
        applied = np.diff(mean_of(impulse), prepend=0) * (step > 0)
        if spec.action_values:
            ticks["applied"], ticks["applied_command"][:, index] = BY_VALUE, applied
        else:
            ticks["applied"] = np.rint(applied)
    for name in ("reward", "terminated"):
        if name in log.marks and timeline.step == 1:
            ticks[name] = np.nan_to_num(log.marks[name])[np.searchsorted(times, grid)]
    return ticks
