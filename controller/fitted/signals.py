"""The model's inputs and outputs: commands scaled to ±1, and channels, the readings with angles marked."""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from epochq.controller.jit import inline
from epochq.controller.limiter import Limits
from epochq.controller.plant import Action, Floats, Sensor, Spec
from epochq.controller.ticks import Ticks

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

_RADIANS_PER_UNIT = {"rad": 1.0, "deg": math.pi / 180, "°": math.pi / 180}
_MOST_CONTRASTS = 6


class Commands(NamedTuple):
    """An actuator's value is `middle + half_range * command`."""

    levels: Floats
    """The command of each declared action."""
    middle: Floats
    half_range: Floats
    low: Floats
    high: Floats
    off: Floats
    """The command that is in force while the plant is stopped."""
    smooth: bool
    limits: Limits

    @classmethod
    def of(cls, spec: Spec) -> "Commands":
        if spec.action_values:
            values = np.array(spec.action_values, float)
        else:
            # Nothing says what the actions do. Polynomials of their number can express any effect,
            # and the first alone does where they are in order.
            degree = min(max(spec.actions - 1, 1), _MOST_CONTRASTS)
            values = np.polynomial.chebyshev.chebvander(np.linspace(-1, 1, spec.actions), degree)[:, 1:]
        low, high = np.array(spec.actuator_ranges or [(axis.min(), axis.max()) for axis in values.T], float).T
        middle, half_range = low / 2 + high / 2, np.where(high > low, high / 2 - low / 2, 1.0)
        levels = np.ascontiguousarray((values - middle) / half_range)
        off = np.clip(-middle / half_range, -2, 2) if spec.action_values else levels.mean(0)
        steps, hold = Limits.of(spec, len(off))
        limits, smooth = Limits(steps / half_range, hold), bool(spec.actuator_ranges)
        return cls(levels, middle, half_range, low.copy(), high.copy(), off, smooth, limits)

    def applied_in(self, ticks: Ticks) -> Floats:
        """The command that was in force on the way to each tick."""
        known = ticks["applied_command"].size
        commands = (
            (ticks["applied_command"] - self.middle) / self.half_range
            if known
            else self.levels[ticks["applied"]]
        )
        return np.where((ticks["step"] == 0)[:, None], self.off, commands)

    def of_action(self, action: Action) -> Floats:
        return (action - self.middle) / self.half_range if isinstance(action, tuple) else self.levels[action]

    def action(self, command: Floats) -> Action:
        if not self.smooth:
            return int(self.nearest(command))
        return tuple(np.clip(self.middle + self.half_range * command, self.low, self.high).tolist())

    def nearest(self, commands: Floats) -> Ints:
        """The declared action that is most like each command."""
        return ((self.levels**2).sum(1) - 2 * commands @ self.levels.T).argmin(-1)


class Channels(NamedTuple):
    """A channel is one sensor, or the angle that a cosine and a sine stand for."""

    sensor: Ints
    sine: Ints
    """For an angle, the sensor with its sine, while `sensor` has its cosine. Otherwise -1."""
    period: Floats
    """0 unless the channel wraps."""
    radians: Floats
    """Radians per unit, or 0 where the channel is not known to be an angle."""

    @classmethod
    def of(cls, spec: Spec, readings: Floats, moves: Floats) -> "Channels":
        """Angles are declared, or show in the `readings` and in their `moves` from tick to tick."""
        tracked = {each.sensor for each in spec.setpoints}
        pairs = [pair for pair in _circles(readings) if tracked.isdisjoint(pair)]
        rows = [(cosine, sine, math.tau, 1.0) for cosine, sine in pairs]
        for index, sensor in enumerate(spec.sensors):
            if not any(index in pair for pair in pairs):
                width = sensor.high - sensor.low
                wraps = sensor.wraps or _goes_round(np.abs(moves[:, index]), width)
                radians = math.tau / width if wraps else _RADIANS_PER_UNIT.get(sensor.unit, 0.0)
                rows.append((index, -1, width if wraps else 0.0, radians))
        return cls(*map(np.array, zip(*sorted(rows), strict=True)))

    def sensors(self, declared: tuple[Sensor, ...]) -> list[Sensor]:
        """What is declared about each channel."""
        return [
            declared[index] if sine < 0 else Sensor(declared[index].name, -math.pi, math.pi, wraps=True)
            for index, sine in zip(self.sensor, self.sine, strict=True)
        ]

    def values(self, readings: Floats) -> Floats:
        values, angles = readings[:, self.sensor], self.sine >= 0
        values[:, angles] = np.arctan2(readings[:, self.sine[angles]], values[:, angles])
        return values

    def readings(self, values: Floats, declared: tuple[Sensor, ...]) -> Floats:
        readings = np.empty((len(values), len(declared)))
        for column, index, sine, period in zip(values.T, *self[:3], strict=True):
            if sine >= 0:
                readings[:, index], readings[:, sine] = np.cos(column), np.sin(column)
            else:
                low = declared[index].low
                readings[:, index] = low + (column - low) % period if period else column
        return readings

    def shortest(self, differences: Floats) -> Floats:
        """Differences between values, taken the short way round."""
        turns = np.round(differences / np.where(self.period > 0, self.period, np.inf))
        return differences - self.period * turns


@inline
def channel_value(channels: Channels, readings: Floats, channel: int) -> float:
    value: float = readings[channels.sensor[channel]]
    return value if channels.sine[channel] < 0 else math.atan2(readings[channels.sine[channel]], value)


@inline
def short_way(difference: float, period: float) -> float:
    return difference - period * np.floor(difference / period + 0.5) if period else difference


def _circles(readings: Floats) -> list[tuple[int, int]]:
    """Pairs of sensors whose squares add up to 1, far more steadily than each of them holds still."""
    squares = np.minimum(np.abs(readings.T), 10.0) ** 2
    spreads = np.abs(squares - np.median(squares, axis=1, keepdims=True)).mean(1)
    candidates = []
    for pair in combinations(range(len(squares)), 2):
        miss = np.quantile(np.abs(squares[pair,].sum(0) - 1), 0.9)
        if miss < min(0.5 * spreads[pair,].min(), 0.15):
            candidates.append((miss, pair))
    pairs: list[tuple[int, int]] = []
    for _, pair in sorted(candidates):
        if not any(set(pair) & set(taken) for taken in pairs):
            pairs.append(pair)
    return pairs


def _goes_round(moves: Floats, width: float) -> bool:
    """Every large move is a leap from one end of the range to the other."""
    leaps = (moves > 0.8 * width) & (moves <= width)
    return bool(leaps.any() and not np.any(moves[~leaps] > 0.3 * width))
