"""A solid ball that rolls without slipping on a beam 1 m long, which a servo tilts about its middle."""

from collections.abc import Mapping, Sequence
from math import copysign, exp, sin
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from epochq.plants.physics.base import GRAVITY, Physics, RigOptions

_ROLLING = 5 / 7  # the rest of the pull goes into spinning a solid ball
_END_STOP = 0.55


class BallBeamOptions(RigOptions):
    max_tilt: float = Field(0.15, gt=0, le=1)
    """The beam's angle at a servo value of 1, in radians."""
    servo_lag_s: float = Field(0.15, ge=0.01, le=100)
    """The servo's time constant."""
    friction: float = Field(0.05, ge=0, le=10)
    """The share of its speed that the ball loses each second."""


class BallBeam(Physics):
    """A positive tilt rolls the ball towards positive positions."""

    Options = BallBeamOptions
    task: ClassVar[Mapping[str, Any]] = {
        "sensors": {
            "position": {"unit": "m", "limits": [-0.5, 0.5], "bins": 21},
            "velocity": {"unit": "m/s", "range": [-0.8, 0.8], "bins": 17},
            "tilt": {"unit": "rad", "range": [-0.15, 0.15], "bins": 7},
        },
        "actuators": ["servo"],
        "actions": {"left": -1.0, "level": 0.0, "right": 1.0},
        "reward": "stay",
        "target": {"position": [-0.05, 0.05]},
        "start": {"position": [-0.4, 0.4], "velocity": [-0.2, 0.2]},
        "rate_hz": 25.0,
        "max_steps": 250,
    }
    noise_sigma = (0.002, 0.02, 0.002)
    solved_reward = 200.0
    longest_step_s = 0.02

    def __init__(self, options: BallBeamOptions) -> None:
        super().__init__(options)
        self._constants = (options.max_tilt, options.servo_lag_s, options.friction)

    def _start(self, rng: np.random.Generator) -> tuple[float, ...]:
        side = rng.uniform(-0.2, 0.2)
        return (side + copysign(0.15, side), 0.0, 0.0)

    def _integrate(self, values: Sequence[float], dt: float) -> None:
        position, velocity, tilt = self.state
        max_tilt, lag, friction = self._constants
        error = max_tilt * values[0] - tilt
        left_midway = exp(-dt / 2 / lag)
        midway, rate = tilt + error * (1 - left_midway), error * left_midway / lag
        acceleration = _ROLLING * (GRAVITY * sin(midway) + position * rate * rate) - friction * velocity
        position += dt * (velocity + dt * acceleration / 2)
        velocity += dt * acceleration
        if abs(position) > _END_STOP:
            position, velocity = copysign(_END_STOP, position), 0.0
        self.state = (position, velocity, tilt + error * (1 - left_midway * left_midway))
