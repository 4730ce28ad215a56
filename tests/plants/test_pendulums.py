"""The two swing-up plants, against mechanics worked out another way."""

import math

import numpy as np
import pytest

from epochq.plants.physics.base import GRAVITY
from epochq.plants.physics.rotary import Rotary, RotaryOptions
from epochq.plants.physics.swingup import SwingUp, SwingUpOptions

# Two Gauss points stand for a uniform rod exactly, since its energy is quadratic along it.
ALONG = 0.5 + np.array([-1, 1]) / math.sqrt(12)


def cart_points(rig, position, angle):
    """(mass, where it is) for each of the point masses that stand for the machine."""
    pole = 2 * rig.half_length * np.array([math.sin(angle), 0, math.cos(angle)])
    cart = np.array([position, 0, 0])
    return [(rig.cart_mass, cart), *((rig.pole_mass / 2, cart + share * pole) for share in ALONG)]


def rotary_points(rig, arm, angle):
    tip = rig.arm_length * np.array([math.cos(arm), math.sin(arm), 0])
    ahead, up = np.array([-math.sin(arm), math.cos(arm), 0]), np.array([0, 0, 1])
    pole = rig.pole_length * (math.sin(angle) * ahead + math.cos(angle) * up)
    return [(rig.arm_mass / 2, s * tip) for s in ALONG] + [(rig.pole_mass / 2, tip + s * pole) for s in ALONG]


def energy(physics, points):
    place, speed, angle, spin = physics.state
    before, after = (points(physics.options, place + t * speed, angle + t * spin) for t in (-1e-6, 1e-6))
    return sum(
        mass * (np.sum(((end - start) / 2e-6) ** 2) / 2 + GRAVITY * (start[2] + end[2]) / 2)
        for (mass, start), (_, end) in zip(before, after, strict=True)
    )


@pytest.mark.parametrize(
    ("physics", "points"),
    [
        (SwingUp(SwingUpOptions(force=1e-12)), cart_points),
        (Rotary(RotaryOptions(torque=1e-12)), rotary_points),
    ],
)
def test_a_free_swing_keeps_its_energy(physics, points):
    physics.state = (0.0, 2.0, 0.5, -3.0)
    first = energy(physics, points)
    for _ in range(50):
        physics.advance([0.0], 0.2)
        assert energy(physics, points) == pytest.approx(first, rel=2e-3)


@pytest.mark.parametrize(
    ("physics", "points", "strength"),
    [(SwingUp(SwingUpOptions()), cart_points, 9.0), (Rotary(RotaryOptions()), rotary_points, 0.03)],
)
def test_the_energy_gained_is_the_motors_work(physics, points, strength):
    first, speeds = energy(physics, points), [physics.state[1]]
    for _ in range(1000):
        physics.advance([0.7], 0.0005)
        speeds.append(physics.state[1])
    power = strength * (0.7 - np.array(speeds) / physics.options.top_speed) * speeds
    assert energy(physics, points) - first == pytest.approx(np.trapezoid(power, dx=0.0005), rel=1e-4)


def test_the_rotary_pendulum_has_the_textbook_linearisation():
    physics, small, dt = Rotary(RotaryOptions()), 1e-5, 1e-7
    arm, pole = (0.095 / 3 + 0.024) * 0.085**2, 0.024 * 0.129**2 / 3
    moment = 0.024 * 0.129 / 2
    inertia = np.array([[arm, moment * 0.085], [moment * 0.085, pole]])
    for lean, motor, torques in [(small, 0, [0, moment * GRAVITY]), (0, small, [0.03, 0])]:
        physics.state = (0.0, 0.0, lean, 0.0)
        physics.advance([motor], dt)
        assert np.array(physics.state[1::2]) / dt / small == pytest.approx(
            np.linalg.solve(inertia, torques), 1e-4
        )


def test_a_pole_under_a_free_cart_swings_at_the_textbook_frequency():
    physics = SwingUp(SwingUpOptions(force=1e-12))
    frequency = math.sqrt(3 * GRAVITY * (0.6 + 0.12) / (0.25 * (4 * 0.6 + 0.12)))
    physics.state = (0.0, 0.0, math.pi - 0.001, 0.0)
    physics.advance([0.0], 10.25 * math.tau / frequency)
    assert physics.state[2] == pytest.approx(math.pi, abs=1e-6)


@pytest.mark.parametrize("kind", [SwingUp, Rotary])
def test_a_noisy_angle_stays_within_one_turn(kind):
    physics = kind(kind.Options(noise=20))
    angles = [physics.read()[2] for _ in range(200)]
    assert -math.pi <= min(angles) < -3 and 3 < max(angles) <= math.pi
