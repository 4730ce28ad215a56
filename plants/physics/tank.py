"""A pump fills a tank 50 cm tall, which drains through a hole by Torricelli's law."""

from collections.abc import Mapping, Sequence
from math import exp, sqrt
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from epochq.plants.physics.base import GRAVITY
from epochq.plants.physics.loaded import LoadedPhysics, LoadOptions

_HEIGHT = 0.5


class TankOptions(LoadOptions):
    area: float = Field(0.005, ge=1e-4, le=100)
    """The tank's cross-section, in m²."""
    outlet_area: float = Field(2e-5, ge=0, le=1)
    max_flow: float = Field(1e-4, gt=0, le=10)
    """At a pump value of 1, in m³/s."""
    pump_lag_s: float = Field(2.0, ge=0.01, le=1000)


class Tank(LoadedPhysics):
    """The state is the level and the inflow. The level is read to half a millimetre."""

    Options = TankOptions
    task: ClassVar[Mapping[str, Any]] = {
        "sensors": {"level": {"unit": "m", "limits": [-0.02, 0.48]}},
        "actuators": {"pump": {"range": [0.0, 1.0]}},
        "reward": "track",
        "setpoints": {"level": {"range": [0.1, 0.4], "tolerance": 0.005}},
        "start": {"level": [-0.02, 0.3]},
        "rate_hz": 1.0,
        "max_steps": 900,
    }
    noise_sigma = (0.0005,)
    sensor_step = 0.0005
    actuator_span = 1.0
    solved_reward = 600.0
    longest_step_s = 0.25

    def _start(self, rng: np.random.Generator) -> tuple[float, ...]:
        return (rng.uniform(0.05, 0.15), 0.0)

    @staticmethod
    def move(options: Any, state: Sequence[float], efforts: Sequence[float], dt: float) -> tuple[float, ...]:
        level, inflow = state
        inflow += (options.max_flow * efforts[0] - inflow) * (1 - exp(-dt / options.pump_lag_s))
        level += dt * (inflow - options.outlet_area * sqrt(2 * GRAVITY * level)) / options.area
        return min(max(level, 0.0), _HEIGHT), inflow
