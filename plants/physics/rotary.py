"""Furuta's rotary pendulum: a motor turns a level arm, and a rod swings freely about the arm's axis."""

from dataclasses import dataclass
from math import cos, sin

from epochq.plants.physics.base import GRAVITY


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
