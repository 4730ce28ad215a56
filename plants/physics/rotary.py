"""Furuta's rotary pendulum: a motor turns a level arm, and a rod swings freely about the arm's axis."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import cos, sin
from typing import Any, ClassVar

from pydantic import Field

from epochq.plants.physics.base import GRAVITY, RigOptions
from epochq.plants.physics.pendulum import HANGING, POLE_ANGLE, UPRIGHT, DrivenPendulum


@dataclass(frozen=True, slots=True)
class RotaryLinkage:
    """Two uniform rods, in kg and m. A positive torque moves the arm's tip the way a positive angle leans."""

    arm_mass: float
    arm_length: float
    pole_mass: float
    pole_length: float

    def accelerations(self, arm_spin: float, angle: float, spin: float, torque: float) -> tuple[float, float]:
        """Of the arm and of the pole, whose angle is 0 upright, from Lagrange's equations."""
        sine, cosine = sin(angle), cos(angle)
        moment = self.pole_mass * self.pole_length / 2
        pole_inertia = self.pole_mass * self.pole_length**2 / 3
        arm_inertia = (self.arm_mass / 3 + self.pole_mass) * self.arm_length**2 + pole_inertia * sine * sine
        coupling = moment * self.arm_length * cosine
        whirl = pole_inertia * sine * cosine * arm_spin
        on_arm = torque - 2 * whirl * spin + moment * self.arm_length * sine * spin * spin
        on_pole = moment * GRAVITY * sine + whirl * arm_spin
        determinant = arm_inertia * pole_inertia - coupling * coupling
        return (
            (pole_inertia * on_arm - coupling * on_pole) / determinant,
            (arm_inertia * on_pole - coupling * on_arm) / determinant,
        )


class RotaryOptions(RigOptions):
    arm_mass: float = Field(0.095, ge=0.02, le=10)
    arm_length: float = Field(0.085, ge=0.05, le=1)
    pole_mass: float = Field(0.024, ge=0.001, le=2)
    pole_length: float = Field(0.129, ge=0.05, le=2)
    torque: float = Field(0.03, gt=0, le=2)
    """At full power and standing still, in N m."""
    top_speed: float = Field(60.0, ge=5, le=300)
    """The arm's speed in rad/s at which the motor's back EMF leaves no torque."""


class Rotary(DrivenPendulum):
    Options = RotaryOptions
    task: ClassVar[Mapping[str, Any]] = {
        "sensors": {
            "arm": {"unit": "rad", "limits": [-2.0, 2.0]},
            "arm_spin": {"unit": "rad/s", "range": [-25.0, 25.0]},
            "angle": POLE_ANGLE,
            "spin": {"unit": "rad/s", "range": [-30.0, 30.0]},
        },
        "actuators": {"motor": {"range": [-1.0, 1.0]}},
        "reward": "stay",
        "target": UPRIGHT,
        "start": {"arm": [-0.5, 0.5], "arm_spin": [-1.0, 1.0], **HANGING},
        "rate_hz": 50.0,
        "max_steps": 500,
    }
    noise_sigma = (0.003, 0.05, 0.003, 0.05)

    def __init__(self, options: RotaryOptions) -> None:
        super().__init__(options)
        self._torque, self._top_speed = options.torque, options.top_speed
        self._linkage = RotaryLinkage(
            options.arm_mass, options.arm_length, options.pole_mass, options.pole_length
        )
        braking_s = options.arm_mass * options.arm_length**2 / 3 * options.top_speed / options.torque
        turning_s = min(1, options.pole_length / options.arm_length) / options.top_speed
        self.longest_step_s = min(0.005, braking_s / 2, turning_s / 3)

    def _accelerations(self, motor: float, speed: float, angle: float, spin: float) -> tuple[float, float]:
        return self._linkage.accelerations(
            speed, angle, spin, self._torque * (motor - speed / self._top_speed)
        )
