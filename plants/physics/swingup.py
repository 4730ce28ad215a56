"""A pole that hangs from a cart on a short track, and has to be swung up."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from epochq.plants.physics.base import RigOptions
from epochq.plants.physics.cartpole import cart_pole_accelerations
from epochq.plants.physics.pendulum import HANGING, POLE_ANGLE, UPRIGHT, DrivenPendulum


class SwingUpOptions(RigOptions):
    cart_mass: float = Field(0.6, ge=0.05, le=100)
    pole_mass: float = Field(0.12, ge=0.001, le=10)
    half_length: float = Field(0.25, ge=0.05, le=5)
    force: float = Field(9.0, gt=0, le=100)
    """At full power and standing still, in N."""
    top_speed: float = Field(2.25, ge=0.2, le=20)
    """The speed in m/s at which the motor's back EMF leaves no force."""


class SwingUp(DrivenPendulum):
    Options = SwingUpOptions
    task: ClassVar[Mapping[str, Any]] = {
        "sensors": {
            "position": {"unit": "m", "limits": [-0.4, 0.4]},
            "velocity": {"unit": "m/s", "range": [-2.5, 2.5]},
            "angle": POLE_ANGLE,
            "spin": {"unit": "rad/s", "range": [-15.0, 15.0]},
        },
        "actuators": {"motor": {"range": [-1.0, 1.0]}},
        "reward": "stay",
        "target": UPRIGHT,
        "start": {"position": [-0.15, 0.15], "velocity": [-0.2, 0.2], **HANGING},
        "rate_hz": 50.0,
        "max_steps": 500,
    }
    noise_sigma = (0.001, 0.02, 0.003, 0.05)

    def __init__(self, options: SwingUpOptions) -> None:
        super().__init__(options)
        mass = options.cart_mass + options.pole_mass
        self._constants = (
            options.force / mass,
            options.top_speed,
            options.pole_mass / mass,
            options.half_length,
        )
        braking_s = options.cart_mass * options.top_speed / options.force
        turning_s = options.half_length / options.top_speed
        self.longest_step_s = min(0.01, braking_s / 2, turning_s / 10)

    def _accelerations(self, motor: float, speed: float, angle: float, spin: float) -> tuple[float, float]:
        push, top_speed, pole_share, half_length = self._constants
        return cart_pole_accelerations(
            angle, spin, push * (motor - speed / top_speed), pole_share, half_length
        )
