"""Makes logs as rigs and their rough controllers would, for the benchmark of logs and for the tests."""

import math
from pathlib import Path

import numpy as np
import pandas as pd

from epochq.catalog import make_plant
from epochq.config import load_config
from epochq.controller.baselines.pid import PID
from epochq.controller.plant import Context

PENDULUM = Path(__file__).with_name("pendulum.toml")
SMOOTH_CART = {"task.actuators": {"motor": {"range": [-1, 1]}}, "plant.noise": 1}


def record(plant, control, rate_hz, seconds, settings=None, seed=0):
    """`control(time, readings, rng)` gives the command, and an unlogged push that is added to it."""
    simulation = make_plant(load_config(plant, {**(settings or {}), "task.rate_hz": rate_hz}))
    simulation.context, rng = Context(seed), np.random.default_rng(seed)
    readings, rows = simulation.start(), []
    for time in np.arange(round(rate_hz * seconds)) / rate_hz:
        command, push = control(time, np.array(readings), rng)
        rows.append((time, *readings, command))
        readings = simulation.step((command + push,)).observation
    spec = simulation.spec
    return pd.DataFrame(
        rows, columns=["time", *(sensor.name for sensor in spec.sensors), *spec.actuator_names]
    )


def energy_shaping(time, readings, rng):
    """Pumps the pendulum up with 1 N m and holds it. After 10 s a hand shoves it round."""
    angle, spin = readings
    tilt, lack = math.remainder(angle - math.pi, math.tau), 19.6 + 19.2 * math.cos(angle) - spin**2 / 2
    torque = -10 * tilt - 1.5 * spin if abs(tilt) < 0.3 else np.clip(spin * lack / 2, -1, 1)
    return 1.0 if time < 0.3 else np.clip(torque, -2, 2), 12.0 * (10 < time < 10.15)


def balancing(dither):
    """A cart-pole under state feedback, and pushed a little."""

    def control(time, readings, rng):
        shake = np.random.default_rng(int(time * 10)).uniform(-dither, dither)
        return np.clip(readings @ [0.1, 0.2, 3, 0.6] + shake, -1, 1), 0.05 * rng.normal()

    return control


def regulating(gains, rate_hz, setpoints, hold_s, low=0.0, load=0.0):
    """A PID that holds each of the setpoints in turn, against a load that sways."""
    pid = PID(*gains, 1 / rate_hz, low, 1.0)

    def control(time, readings, rng):
        setpoint = setpoints[int(time / hold_s) % len(setpoints)]
        return pid.update(setpoint, readings[0]), load * math.sin(5 * time / hold_s)

    return control
