"""Tells a log in which a controller made every command from the readings.

If u = K y throughout, the model y' = A y + B u fits no better than (A + X K, B - X) for any X: such a log
cannot show what the actuators do.
"""

import numpy as np
import pandas as pd

from epochq.controller.fitted.samples import run_lengths
from epochq.controller.fitted.signals import Flags
from epochq.controller.plant import Floats, Spec
from epochq.logs.columns import full_scale
from epochq.logs.log import Log
from epochq.logs.resampling import Timeline

_BLOCK, _ROWS_FOR_A_TERM = 20_000, 4
_LAGS, _FILTER_ROWS = 3, (3, 12)
_AVERAGED = 5  # ticks or rows; what is briefer is noise on the logged command
_OF_THE_SPREAD, _OF_FULL_SCALE = 0.15, (0.008, 0.02)
"""Departures from the law are no excitation below the first, or below half the spread within these bounds."""
_TIE, _EXACT = 1.2, 1e-6


def is_pure_feedback(log: Log, timeline: Timeline, spec: Spec) -> bool:
    """Whether a PID or a linear state feedback explains the commands."""
    varied = np.ptp(log.commands, axis=0) > 0
    if not (spec.sensors and spec.action_values and varied.any()):
        return False
    commands = (log.commands / np.maximum(full_scale(spec), 1e-300))[:, varied]
    averaged = round(_AVERAGED / min(timeline.step, 1))
    for rows in np.array_split(np.arange(len(commands)), len(commands) // _BLOCK + 1):
        terms, known = _terms(log.readings[rows], timeline.begins[rows], spec)
        if not _explain(terms[known], commands[rows][known], commands[rows - 1][known], averaged):
            return False
    return True


def _terms(readings: Floats, begins: Flags, spec: Spec) -> tuple[Floats, Flags]:
    """What a controller may have used in each row, and the rows whose past and command are known."""
    unwrapped = [
        np.unwrap(column, period=sensor.period) if sensor.wraps else column
        for column, sensor in zip(readings.T, spec.sensors, strict=True)
    ]
    scaled = np.column_stack([(each - each.mean()) / (each.std() or 1) for each in unwrapped])
    age = np.append(0, run_lengths(~begins[1:]))
    sums = np.cumsum(scaled, axis=0)
    terms = [
        np.ones(len(age)),
        age,  # with the sums, the integral of an error from any one setpoint
        sums - sums[np.arange(len(age)) - age],
        *(np.roll(scaled, lag, axis=0) for lag in range(_LAGS)),
        *(pd.DataFrame(scaled).ewm(com=rows, adjust=False).mean().to_numpy() for rows in _FILTER_ROWS),
    ]
    last = np.append(begins[1:], True)  # its command may never have been sent
    return np.column_stack(terms), (age >= _LAGS) & ~last


def _explain(terms: Floats, commands: Floats, earlier: Floats, averaged: int) -> bool:
    if len(terms) < max(_ROWS_FOR_A_TERM * terms.shape[1], 2 * averaged):
        return False
    misses, earlier_misses = (each - terms @ np.linalg.lstsq(terms, each)[0] for each in (commands, earlier))
    departures = pd.DataFrame(misses).rolling(averaged).mean().abs().max().to_numpy()
    spread = commands.std(axis=0)
    slight = departures < np.maximum(_OF_THE_SPREAD * spread, np.clip(spread / 2, *_OF_FULL_SCALE))
    # Readings also betray a smooth command that drove them. But they tell the earlier one better, or else
    # miss by more than the command's own jitter, which feedback would have taken from them.
    jitter = np.diff(commands, 3, axis=0).std(axis=0)
    caused = misses.std(axis=0) < np.minimum(_TIE * earlier_misses.std(axis=0), jitter) + _EXACT
    return bool(np.all(slight & caused))
