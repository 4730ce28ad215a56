"""The test of steps.py under PIDs, compiled, with the same equations, start and noise."""

from collections import namedtuple
from typing import NamedTuple

import numpy as np
from numba import float64, njit
from numba.experimental import jitclass
from numba.types import boolean

from epochq.controller.baselines.pid import PID
from epochq.plants.physics.base import Physics

FAILED = 1000.0
"""The least error that is given to a PID that passes a limit. The sooner it does, the more it gets."""


class Loop(NamedTuple):
    """The PID of one actuator."""

    setpoint: float
    """Which it follows, by number."""
    smoothing: float
    """The share of each new reading in the filtered one that the PID sees."""
    first_output: float
    kp: float
    ki: float
    kd: float
    filter_s: float
    b: float
    c: float
    unwind: float


def controller_of(rig, loops):
    """These PIDs as a `controller(readings, setpoints)` for one test."""
    period_s, pids, seen = 1 / rig.spec.rate_hz, [], {}
    for loop, low, high in zip(loops, rig.low, rig.high, strict=True):
        pids.append(PID(loop.kp, loop.ki, loop.kd, period_s, low, high, *loop[-4:]))
        pids[-1].reset(loop.first_output)

    def controller(readings, setpoints):
        for n, loop in enumerate(loops):
            reading = readings[rig.spec.setpoints[int(loop.setpoint)].sensor]
            seen[n] = seen.setdefault(n, reading) + loop.smoothing * (reading - seen[n])
        return [pid.update(setpoints[int(loops[n].setpoint)], seen[n]) for n, pid in enumerate(pids)]

    return controller


_FIELDS = {name: boolean if name == "_started" else float64 for name in vars(PID(1, 1, 1, 1))}
CompiledPID = jitclass(list(_FIELDS.items()))(type("PID", (), dict(vars(PID))))


def numbers_of(rig):
    """The constants of the rig's equations, by name."""
    source = rig.machine.options if rig.built_in else rig.machine
    names = type(source).model_fields if rig.built_in else dir(type(source))
    values = {name: getattr(source, name) for name in names if not name.startswith("_")}
    return {name: value for name, value in values.items() if isinstance(value, int | float | tuple)}


def noise_of(rig):
    """The first state and readings of the test, and the noise on all the later ones."""
    first, ticks = np.array(rig.start()), rig.spec.max_steps
    if rig.built_in:
        noise = [[Physics.read(rig.machine)[0] - rig.machine.state[0]] for _ in range(ticks)]
    else:
        rng = rig.machine.rng
        noise = [[g.noise and g.noise * rng.standard_normal() for g in rig.gauges] for _ in range(ticks)]
    return rig.machine.state, first, np.array(noise, float)


def compile_twin(rig):
    """A function from candidates, each with a `Loop` for each actuator, to their errors and travels."""
    numbers, physics, period_s = numbers_of(rig), rig.plant.physics, 1 / rig.spec.rate_hz
    constants = namedtuple("Constants", numbers)(**numbers)
    move = njit(type(rig.machine).move, fastmath={"arcp"}, error_model="numpy", inline="always")
    start, first, noise = noise_of(rig)
    substeps, delay = int(np.ceil(period_s / physics.longest_step_s - 1e-9)), physics.options.delay
    entries, steps = np.array([g.entry for g in rig.gauges]), np.array([g.step for g in rig.gauges])
    sensors = np.array([setpoint.sensor for setpoint in rig.spec.setpoints])
    setpoints, loads, limits, widths = rig.setpoints, rig.loads, rig.limits, rig.widths
    low, high, ticks, count = rig.low.copy(), rig.high.copy(), rig.spec.max_steps, len(rig.low)

    @njit(error_model="numpy")
    def test(loops):
        pids = [
            CompiledPID(row[3], row[4], row[5], period_s, low[n], high[n], row[6], row[7], row[8], row[9])
            for n, row in enumerate(loops)
        ]
        follows = loops[:, 0].astype(np.int64)
        state, readings, seen = start, first.copy(), first[sensors[follows]]
        commands, efforts, error, travel = np.zeros((delay + ticks, count)), np.zeros(count), 0.0, 0.0
        for n in range(count):
            pids[n].reset(loops[n, 2])
        for tick in range(ticks):
            for n in range(count):
                seen[n] += loops[n, 1] * (readings[sensors[follows[n]]] - seen[n])
                commands[delay + tick, n] = pids[n].update(setpoints[tick, follows[n]], seen[n])
                efforts[n] = commands[tick, n] - loads[tick] * (high[n] - low[n])
                if tick:
                    change = commands[delay + tick, n] - commands[delay + tick - 1, n]
                    travel += abs(change) / (high[n] - low[n])
            for _ in range(substeps):
                state = move(constants, state, efforts, period_s / substeps)
            for n in range(len(entries)):
                readings[n] = steps[n] * np.rint((state[entries[n]] + noise[tick, n]) / steps[n])
                if not limits[n, 0] <= readings[n] <= limits[n, 1]:
                    return FAILED * ticks / (tick + 1), 0.0
            for n in range(len(sensors)):
                error += abs(state[entries[sensors[n]]] - setpoints[tick, n]) / widths[n]
        return error / ticks / len(sensors), travel / (ticks - 1) / count

    return lambda candidates: np.array([test(loops) for loops in candidates]).T
