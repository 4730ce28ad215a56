"""Finds a dead sensor with no model, like the thermal runaway protection of a 3D printer.

It watches the sensors that the task aims at, from the first tick, however poor the model is. It is slower
than the parity relations of `sensor_check.py`. Efforts run from 0, which is off, to 1.
"""

import math
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.samples import joined
from epochq.controller.fitted.signals import Ints
from epochq.controller.plant import Floats, Sensor, Setpoint, Spec
from epochq.controller.ticks import Ticks

_FULL, _HARD, _MORE = 0.9, 0.6, 0.3  # efforts
_STRIDE, _RISE = 0.12, 0.025  # as shares of the way that the reading has to go
_EASY = 0.8  # of its quickest climb
_SURE = 0.5  # the correlation of effort and climb that shows which way the drive works
_STRIDES, _ONSETS = 1.5, 2.0  # margins over the effort that a stride took, and the ticks that a rise took
_LEAST_TICKS, _LEAST_TRIAL, _TRIAL = 15, 40, 0.15  # in ticks, and as a share of an episode
_SLOWEST_S = 240.0  # in which even a heavy oven stirs
_ZIGZAGS, _PAUSES, _LEAP = 4, 4, 5.0  # that show noise; in longest pauses; in largest moves
_SMOOTHING, _EFFORT_MEMORY = 4.0, 30.0  # ticks


class Climb(NamedTuple):
    """What the samples show of a reading under a one-way drive. Levels are readings times `sign`."""

    sign: float
    easy: float
    """The highest level from which it has climbed with power to spare."""
    patience: float
    """The ticks of full power after which it must be climbing."""

    @classmethod
    @np.errstate(all="ignore")  # a correlation that is no number shows nothing
    def of(cls, samples: Ticks, values: Floats, efforts: Floats, way: float) -> "Climb | None":
        """None unless it has climbed a stride from the start of an episode."""
        stretches = np.split(np.arange(len(samples)), np.flatnonzero(~joined(samples))[1:])
        openings = [rows for rows in stretches if samples["step"][rows[0]] == 0]
        strides = _ways_out(openings, values, _STRIDE * way)
        if not strides:
            return None
        ticks = max(int(np.median([efforts[rows].sum() for rows in strides])), 2)
        starts, spent = np.concatenate([rows[:-ticks] for rows in stretches]), np.cumsum(efforts)
        if len(starts) < _LEAST_TICKS:
            return None
        moves, pushes = values[starts + ticks] - values[starts], spent[starts + ticks] - spent[starts]
        # Holding a high level takes effort too, so this is the partial correlation, given the level.
        r = np.corrcoef([moves, pushes, values[starts]])
        correlation = (r[0, 1] - r[0, 2] * r[1, 2]) / np.sqrt((1 - r[0, 2] ** 2) * (1 - r[1, 2] ** 2))
        sign = math.copysign(1.0, correlation)
        fall, rise = np.quantile(sign * moves, [0.01, 0.99])
        easy = sign * values[starts][sign * moves > max(_EASY * rise, -fall)]
        # A gentle trial spends little effort in a dead time, so that is counted in ticks.
        onsets = [
            len(rows)
            for rows in _ways_out(openings, values, _RISE * way)
            if sign * (values[rows[-1]] - values[rows[0]]) > 0
        ]
        if not (abs(correlation) > _SURE and len(easy) and onsets):
            return None
        patience = max(_STRIDES * ticks, _ONSETS * min(onsets), _LEAST_TICKS)
        return cls(sign, float(np.quantile(easy, 0.9)), patience)


def _ways_out(stretches: list[Ints], values: Floats, distance: float) -> list[Ints]:
    """Those in which the reading gets so far from its start for two ticks, each cut off there."""
    fars = (np.abs(values[rows] - values[rows[0]]) > distance for rows in stretches)
    twice = (far[1:] & far[:-1] for far in fars)
    return [rows[: far.argmax() + 1] for rows, far in zip(stretches, twice, strict=True) if far.any()]


class Stall:
    """Full power does not raise the reading, at a level that it has passed with ease."""

    def __init__(self, climb: Climb, way: float) -> None:
        self._climb, self._rise = climb, _RISE * way

    def start(self, value: float) -> None:
        self._level = self._lowest = self._climb.sign * value
        self._ticks = 0

    def fails(self, value: float, effort: float) -> bool:
        self._level += (self._climb.sign * value - self._level) / _SMOOTHING
        self._lowest, self._ticks = min(self._lowest, self._level), self._ticks + 1
        if effort < _FULL or self._level > self._lowest + self._rise:
            self._lowest, self._ticks = self._level, 0
        return self._ticks > self._climb.patience and self._level < self._climb.easy


class Silence:
    """Through a long and hard trial, the reading stays where its episode began."""

    def __init__(self, spec: Spec, way: float) -> None:
        slowest = min(_SLOWEST_S * spec.rate_hz, spec.max_steps)
        self._way, self._patience, self._ticks = way, max(_TRIAL * spec.max_steps, slowest, _LEAST_TRIAL), 0

    def start(self, value: float) -> None:
        self._start = self._level = self._anchor = value

    def recall(self, samples: Ticks, values: Floats, efforts: Floats) -> None:
        """Short episodes add up to one trial."""
        for follows, value, effort in zip(joined(samples), values.tolist(), efforts.tolist(), strict=True):
            if not follows:
                self.start(value)
            self.fails(value, effort)

    def fails(self, value: float, effort: float) -> bool:
        self._level += (value - self._level) / _SMOOTHING
        self._ticks += effort > _HARD
        moved, gone = abs(self._level - self._anchor), abs(self._level - self._start)
        if moved > _RISE * self._way or gone > _STRIDE * self._way:
            self._anchor, self._ticks = self._level, 0
        return self._ticks > self._patience


class Freeze:
    """A reading that had noise on it, or has just leapt, stands exactly still under more power than before.

    Feedback can hold a coarse reading still with any effort short of full power. Random pulses cannot.
    """

    def __init__(self, sensor: Sensor, way: float, blind: bool) -> None:
        self._sensor, self._stride, self._least = sensor, _STRIDE * way, _MORE if blind else _FULL

    def start(self, value: float) -> None:
        self._last, self._move, self._largest, self._leapt = value, 0.0, 0.0, False
        self._usual = self._before = 0.0
        self._zigzags = self._pause = self._longest = self._ticks = 0

    def fails(self, value: float, effort: float) -> bool:
        move, self._last = value - self._last, value
        self._usual += (effort - self._usual) / _EFFORT_MEMORY
        if move:
            self._zigzags += move * self._move < 0
            self._leapt = abs(move) > max(_LEAP * self._largest, self._stride) and self._largest > 0
            self._largest, self._longest = max(self._largest, abs(move)), max(self._longest, self._pause)
            self._before, self._pause, self._ticks = self._usual, 0, 0
        else:
            self._pause += 1
            self._ticks += effort >= self._least and (self._leapt or effort > self._before + _MORE)
        self._move = move
        if self._ticks <= _LEAST_TICKS or value == 0 or not self._sensor.low < value < self._sensor.high:
            return False
        return self._leapt or (self._zigzags >= _ZIGZAGS and self._ticks > _PAUSES * self._longest)


def has_moved(values: Floats, way: float) -> bool:
    return bool(len(values) and np.ptp(values) > _STRIDE * way)


def way_to_go(aim: Setpoint, sensor: Sensor, start: float) -> float:
    """From the start to the furthest setpoint. A start that is there already counts as some way off."""
    span = sensor.bounds[1] - sensor.bounds[0]
    return max(abs(aim.low - start), abs(aim.high - start), _STRIDE * span if span < math.inf else 0.0)
