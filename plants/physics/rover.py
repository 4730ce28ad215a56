"""A robot on two speed-controlled wheels, in a 2 m square with an obstacle between it and its goal."""

from collections.abc import Mapping, Sequence
from math import cos, pi, remainder, sin, tau
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from epochq.plants.physics.base import Physics, RigOptions


class RoverOptions(RigOptions):
    speed: float = Field(0.3, gt=0, le=100)
    """A wheel's speed over the ground at a value of 1, in m/s."""
    track: float = Field(0.15, ge=1e-3, le=100)
    """The distance between the wheels, in m."""


class Rover(Physics):
    """Heading 0 is along x, and a left turn raises it."""

    Options = RoverOptions
    task: ClassVar[Mapping[str, Any]] = {
        "sensors": {
            "x": {"unit": "m", "limits": [0.0, 2.0], "bins": 21},
            "y": {"unit": "m", "limits": [0.0, 2.0], "bins": 21},
            "heading": {"unit": "rad", "range": [-pi, pi], "wraps": True, "bins": 16},
        },
        "actuators": ["left_wheel", "right_wheel"],
        "actions": {"left": [0.3, 1.0], "forward": [1.0, 1.0], "right": [1.0, 0.3]},
        "reward": "reach",
        "goal": {"around": {"x": 1.7, "y": 1.0}, "radius": 0.15},
        "avoid": [{"around": {"x": 1.0, "y": 1.0}, "radius": 0.3}],
        "start": {"x": [0.15, 0.45], "y": [0.8, 1.2], "heading": [-0.5, 0.5]},
        "rate_hz": 10.0,
        "max_steps": 300,
    }
    noise_sigma = (0.005, 0.005, 0.02)
    solved_reward = 1.0
    longest_step_s = float("inf")  # an arc is exact

    def __init__(self, options: RoverOptions) -> None:
        super().__init__(options)
        self._constants = (options.speed, options.track)

    def read(self) -> Sequence[float]:
        x, y, heading = super().read()
        return x, y, remainder(heading, tau)

    def _start(self, rng: np.random.Generator) -> tuple[float, ...]:
        return tuple(rng.uniform([0.25, 0.9, -0.3], [0.35, 1.1, 0.3]).tolist())

    def _integrate(self, values: Sequence[float], dt: float) -> None:
        x, y, heading = self.state
        speed, track = self._constants
        left, right = values
        half_turn = speed * (right - left) / track * dt / 2
        chord = speed * (left + right) / 2 * dt * (sin(half_turn) / half_turn if half_turn else 1.0)
        course = heading + half_turn
        self.state = (x + chord * cos(course), y + chord * sin(course), remainder(course + half_turn, tau))
