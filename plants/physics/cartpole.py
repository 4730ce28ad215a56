"""The pole on a cart of Barto, Sutton and Anderson (1983), without friction, as in Gymnasium."""

from collections.abc import Mapping, Sequence
from math import cos, radians, sin
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from epochq.plants.physics.base import GRAVITY, Physics, RigOptions

_MAX_SPIN = 100.0  # rad/s: Euler steps add energy, and an emulated pole may swing unattended for days


def _finer_near_zero(bins: int, reach: float, stretch: float) -> list[float]:
    """A weak motor needs fine bins near zero, and a strong one needs a wide range."""
    edges: list[float] = (
        (reach * np.sinh(np.linspace(-stretch, stretch, bins + 1)[1:-1]) / np.sinh(stretch)).round(3).tolist()
    )
    return edges


def cart_pole_accelerations(
    angle: float, spin: float, push: float, pole_share: float, half_length: float
) -> tuple[float, float]:
    """Of the cart and of its pole, a uniform rod whose angle is 0 upright.

    `push` is the force on the cart, and `pole_share` the pole's mass, each divided by the whole mass.
    """
    sine, cosine = sin(angle), cos(angle)
    drive = push + pole_share * half_length * spin * spin * sine
    turning = (GRAVITY * sine - cosine * drive) / (half_length * (4 / 3 - pole_share * cosine * cosine))
    return drive - pole_share * half_length * turning * cosine, turning


class CartPoleOptions(RigOptions):
    cart_mass: float = Field(1.0, ge=1e-3, le=1e4)
    pole_mass: float = Field(0.1, ge=1e-4, le=1e4)
    half_length: float = Field(0.5, ge=1e-3, le=1e3)
    force: float = Field(10.0, gt=0, le=1e6)


class CartPole(Physics):
    """A positive motor value pushes towards positive positions, the way that a positive angle leans."""

    Options = CartPoleOptions
    task: ClassVar[Mapping[str, Any]] = {
        "sensors": {
            "position": {"unit": "m", "limits": [-2.4, 2.4], "bins": 9},
            "velocity": {"unit": "m/s", "range": [-5.5, 5.5], "edges": _finer_near_zero(9, 5.5, 1.2)},
            "angle": {"unit": "rad", "limits": [-radians(12), radians(12)], "bins": 13},
            "spin": {"unit": "rad/s", "range": [-7.0, 7.0], "edges": _finer_near_zero(17, 7.0, 2.6)},
        },
        "actuators": ["motor"],
        "actions": {"left": -1.0, "right": 1.0},
        "reward": "survive",
        "start": {
            "position": [-0.5, 0.5],
            "velocity": [-0.5, 0.5],
            "angle": [-0.1, 0.1],
            "spin": [-0.5, 0.5],
        },
        "rate_hz": 50.0,
        "max_steps": 10_000,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "barto": {
            "sensors": {
                "position": {"edges": [-0.8, 0.8]},
                "velocity": {"edges": [-0.5, 0.5]},
                "angle": {"edges": [radians(degrees) for degrees in (-6, -1, 0, 1, 6)]},
                "spin": {"edges": [-radians(50), radians(50)]},
            }
        }
    }
    noise_sigma = (0.002, 0.03, 0.002, 0.03)
    solved_reward = 10_000.0
    longest_step_s = 0.02

    def __init__(self, options: CartPoleOptions) -> None:
        super().__init__(options)
        mass = options.cart_mass + options.pole_mass
        self._constants = (options.force / mass, options.pole_mass / mass, options.half_length)

    def _start(self, rng: np.random.Generator) -> tuple[float, ...]:
        return tuple(rng.uniform(-0.05, 0.05, 4).tolist())

    def _integrate(self, values: Sequence[float], dt: float) -> None:
        position, velocity, angle, spin = self.state
        push, pole_share, length = self._constants
        acceleration, turning = cart_pole_accelerations(angle, spin, push * values[0], pole_share, length)
        next_spin = spin + dt * turning
        if not -_MAX_SPIN <= next_spin <= _MAX_SPIN:
            next_spin = _MAX_SPIN if next_spin > 0 else -_MAX_SPIN
        self.state = (position + dt * velocity, velocity + dt * acceleration, angle + dt * spin, next_spin)
