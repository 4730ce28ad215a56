"""Angles that a plant reports as a cosine and a sine.

Almost all of such a pair's square is impossible, so the sweep works on the angle instead.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import TypeVar

import numpy as np

from epochq.controller.plant import Floats, Sensor

T = TypeVar("T")

_ROUND = 1e-4  # the most by which cos² + sin² may miss 1


@dataclass(frozen=True)
class Circles:
    """Converts between readings and states. A state is the other readings, then one angle per pair."""

    others: list[int]
    cosines: list[int]
    sines: list[int]

    @classmethod
    def among(cls, readings: Floats) -> "Circles":
        squares = np.ascontiguousarray(readings.T) ** 2
        found = cls(list(range(len(squares))), [], [])
        moving = [index for index, row in enumerate(squares) if row.max() < 1 + _ROUND and np.ptp(row) > 0.05]
        for one, other in combinations(moving, 2):
            if {one, other} <= {*found.others} and np.abs(squares[one] + squares[other] - 1).max() < _ROUND:
                found.others.remove(one)
                found.others.remove(other)
                found.cosines.append(one)
                found.sines.append(other)
        return found

    def sensors(self, sensors: tuple[Sensor, ...]) -> tuple[Sensor, ...]:
        kept = [Sensor(sensor.name, sensor.low, sensor.high, wraps=sensor.wraps) for sensor in sensors]
        angle = Sensor("angle", -math.pi, math.pi, wraps=True)
        return *(kept[index] for index in self.others), *[angle] * len(self.sines)

    def states(self, readings: Floats) -> Floats:
        angles = np.arctan2(readings[:, self.sines], readings[:, self.cosines])
        return np.ascontiguousarray(np.hstack([readings[:, self.others], angles]))

    def readings(self, states: Floats) -> Floats:
        plain = len(self.others)
        readings = np.empty((len(states), plain + 2 * len(self.sines)))
        readings[:, self.others] = states[:, :plain]
        readings[:, self.cosines], readings[:, self.sines] = (
            np.cos(states[:, plain:]),
            np.sin(states[:, plain:]),
        )
        return readings

    def on_states(self, function: Callable[[Floats, int], T]) -> Callable[[Floats, int], T]:
        return lambda states, action: function(self.readings(states), action)
