from pathlib import Path

import pytest

from epochq.drivers.device import ARMED, RUNNING, STOPPED, WATCHDOG
from epochq.drivers.links import make_link
from epochq.plants import emulator
from epochq.plants.continuous import load_rig


def emulated(monkeypatch, plant, rate_hz):
    now = [0.0]
    monkeypatch.setattr(emulator, "perf_counter", lambda: now[0])
    rig = load_rig("cartpole", plant, {}, folder=Path(), rate_hz=rate_hz)
    steps = []
    rig.physics.advance = lambda values, seconds: steps.append((values[0], pytest.approx(seconds)))
    return emulator.Emulator(rig, make_link("serial:unused", as_device=True), len), now, steps


def test_no_time_is_dropped_between_the_ticks_of_a_slow_task(monkeypatch):
    rig, now, steps = emulated(monkeypatch, {}, 0.2)
    rig._drive([1.0])
    now[0] = 5.0
    rig._read()
    assert steps == [(1.0, 5.0)]


def test_a_delayed_command_takes_effect_late_and_never_after_a_stop(monkeypatch):
    rig, now, steps = emulated(monkeypatch, {"delay": 2}, 50)
    rig._drive([1.0])
    now[0] = 0.05
    rig._drive([-1.0])
    rig._safe()
    now[0] = 0.2
    rig._read()
    assert steps == [(0.0, 0.04), (1.0, 0.01), (0.0, 0.04), (0.0, 0.11)]


@pytest.mark.parametrize(("cause", "put_back"), [(STOPPED, True), (WATCHDOG, False)])
def test_a_plant_stays_where_a_link_fault_left_it(monkeypatch, cause, put_back):
    rig, _, _ = emulated(monkeypatch, {}, 50)
    device, before = rig.stand_in.device, list(rig._read())
    device.state = RUNNING
    rig._drive([1.0])
    device.disarm(cause)
    device.state = ARMED
    assert (list(rig._read()) != before) == put_back
