"""A geared DC motor that turns a shaft, with an encoder of 4,096 counts a turn and no speed sensor."""

from collections.abc import Mapping, Sequence
from math import exp, tau
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from epochq.plants.physics.loaded import LoadedPhysics, LoadOptions


class ServoOptions(LoadOptions):
    top_speed: float = Field(10.0, gt=0, le=1000)
    """At a motor value of 1, in rad/s."""
    lag_s: float = Field(0.15, ge=0.001, le=100)
    """The time constant of the speed."""


class Servo(LoadedPhysics):
    """The state is the position and the speed."""

    Options = ServoOptions
    task: ClassVar[Mapping[str, Any]] = {
        "sensors": {"position": {"unit": "rad", "limits": [-3.0, 3.0]}},
        "actuators": {"motor": {"range": [-1.0, 1.0]}},
        "reward": "track",
        "setpoints": {"position": {"range": [-1.0, 1.0], "tolerance": 0.02}},
        "start": {"position": [-1.0, 1.0]},
        "rate_hz": 50.0,
        "max_steps": 900,
    }
    noise_sigma = (0.0005,)
    sensor_step = tau / 4096
    actuator_span = 2.0
    solved_reward = 600.0
    longest_step_s = 0.02

    def _start(self, rng: np.random.Generator) -> tuple[float, ...]:
        return (rng.uniform(-0.2, 0.2), 0.0)

    @staticmethod
    def move(options: Any, state: Sequence[float], efforts: Sequence[float], dt: float) -> tuple[float, ...]:
        position, speed = state
        final_speed = options.top_speed * efforts[0]
        gained = (final_speed - speed) * (1 - exp(-dt / options.lag_s))
        return position + final_speed * dt - gained * options.lag_s, speed + gained
