"""Holding setpoints, in Python and in C. The comparison with the best PID is in benchmarks/tracking."""

import ctypes
import functools
import math

import numpy as np
import pytest

import epochq
from benchmarks.tracking.steps import Rig, run_steps
from epochq.catalog import make_plant
from epochq.commands.export import export
from epochq.config import load_config
from epochq.controller.plant import Context
from tests.arduino import run_tool
from tests.epochq.export.test_header import STRICT
from tests.parts import ROOT, require

RIGS = ROOT / "benchmarks/tracking"
CASES = {
    **{name: (name, {}) for name in ("servo", "tank", "heater", "arm", "two-zones")},
    "relay": ("tank", {"task.actions": {"off": 0, "on": 1}, "task.min_hold_s": 6}),
    "slewing": ("servo", {"task.actuators.motor.rate": 4}),
    "gentle": ("servo", {"learner.gentleness": 3}),
}
USE = """
#include "policy.h"
void reset(void) { policy_reset(); }
int command(const float *readings, const float *setpoints, float *actuators) {
    return policy_command(readings, setpoints, actuators);
}
"""
CHAMBER = """
class Chamber:
    def reset(self, rng):
        self.rng, self.air, self.core = rng, 20.0, 20.0

    def advance(self, actuators, dt):
        self.air += dt * (20 + 40 * actuators["heater"] - 25 * actuators["cooler"] - self.air) / 30
        self.core += dt * (self.air - self.core) / 10

    def read(self):
        return {"air": self.rng.normal(self.air, 0.02), "core": self.rng.normal(self.core, 0.02)}
"""
CHAMBER_TASK = """
plant.physics = "chamber.py:Chamber"
[task]
reward = "track"
rate_hz = 1
max_steps = 900
sensors = { air = { limits = [5, 43] }, core = {} }
actuators = { heater = { range = [0, 1] }, cooler = { range = [0, 1] } }
setpoints.core = { range = [12, 40] }
"""
MAGLEV = """
class Maglev:
    def reset(self, rng):
        self.rng, self.gap, self.speed, self.current = rng, rng.uniform(9.8, 10.2), 0.0, 0.9

    def advance(self, actuators, dt):
        self.current += dt * (actuators["coil"] - self.current) / 0.005
        self.speed += dt * 9800 * (1 - (20 * self.current / (self.gap + 8)) ** 2)
        self.gap += dt * self.speed

    def read(self):
        return {"gap": round(self.rng.normal(self.gap, 0.005), 2)}
"""
MAGLEV_TASK = """
plant.physics = "maglev.py:Maglev"
[task]
reward = "track"
rate_hz = 500
max_steps = 1500
sensors.gap = { limits = [2, 20] }
actuators.coil = { range = [0, 2] }
setpoints.gap = { range = [8, 12], tolerance = 0.1 }
"""


class Trained:
    """Two episodes' learning. `python` and `c` each make a fresh `controller(readings, setpoints)`."""

    def __init__(self, config, settings, folder):
        self.config, self.settings, self.folder = config, settings, folder
        self.result = epochq.train(config, 2, settings=settings, out=folder / "run")
        self.run = epochq.open_run(folder / "run")

    def python(self):
        policy, values = epochq.open_run(self.folder / "run").policy, self.run.manifest.action_values

        def controller(readings, setpoints):
            action = policy(readings, setpoints=setpoints)
            return action if isinstance(action, tuple) else values[action]

        return controller

    @functools.cached_property
    def library(self):
        export(self.folder / "run", self.folder / "policy.h")
        (source := self.folder / "use.c").write_text(USE)
        shared = ("-shared", "-fPIC", "-o", self.folder / "use.so")
        run_tool("gcc", "-std=c99", *STRICT, "-Wdouble-promotion", *shared, source, "-lm")
        run_tool("g++", "-x", "c++", *STRICT, "-fsyntax-only", source)
        return ctypes.CDLL(str(self.folder / "use.so"))

    def c(self):
        def controller(readings, setpoints):
            actuators = np.full(len(self.run.manifest.actuators), 7, np.float32)
            self.library.command(np.float32(readings).ctypes, np.float32(setpoints).ctypes, actuators.ctypes)
            return actuators.tolist()

        self.library.reset()
        return controller

    def steps(self, controller=None):
        return run_steps(Rig(self.config), controller or self.python())


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    @functools.cache
    def once(name):
        rig, settings = CASES[name]
        return Trained(RIGS / f"{rig}.toml", settings, tmp_path_factory.mktemp(name))

    return once


def drive(controller, config, setpoints):
    """The readings and commands of a plant that is given these setpoints, one a tick."""
    plant = make_plant(load_config(config))
    plant.context = Context(1)
    readings, commands = [plant.start()], []
    for setpoint in setpoints:
        commands.append(tuple(controller(list(readings[-1]), [setpoint])))
        readings.append(plant.step(commands[-1]).observation)
    return np.array(readings[1:]), np.array(commands)


@pytest.mark.parametrize(
    ("name", "most_error"),
    [("servo", 0.033), ("tank", 0.033), ("heater", 0.072), ("arm", 0.05), ("two-zones", 0.045)],
)
def test_it_holds_each_setpoint_under_an_unseen_load(trained, name, most_error):
    figures = trained(name).steps()[1]
    assert figures.error < most_error and figures.steady_steps < 2 and figures.travel < 0.02
    assert not figures.past_limits
    if name != "arm":
        assert {episode.outcome for episode in trained(name).result.episodes} == {"truncated"}


@pytest.mark.parametrize("name", ["servo", "heater", "arm", "two-zones", "slewing"])
def test_the_header_does_the_same(trained, name):
    (ours, _), (theirs, _) = trained(name).steps(trained(name).c()), trained(name).steps()
    rig = Rig(trained(name).config)
    assert np.mean(np.abs(ours.truth - theirs.truth) / rig.widths) < 0.001
    assert np.abs(ours.commands - theirs.commands)[:20].max() < 1e-3 * np.max(rig.high - rig.low)


def test_the_header_fits_an_uno(trained):
    assert trained("heater").library
    folder = trained("heater").folder
    run_tool(require("avr-gcc"), "-mmcu=atmega328p", "-Os", "-c", "-o", folder / "use.o", folder / "use.c")
    code, data, bss = map(int, run_tool("avr-size", folder / "use.o").stdout.splitlines()[1].split()[:3])
    assert code < 12_000 and data + bss < 256


@pytest.mark.parametrize("language", ["python", "c"])
def test_a_relay_is_held_and_its_ripple_is_centred(trained, language):
    relay = trained("relay")
    readings, commands = drive(getattr(relay, language)(), relay.config, [0.12] * 600 + [0.38] * 600)
    ticks = relay.run.ticks()
    for sent in (commands[:, 0], *(ticks["command"][ticks["episode"] == n, 0][:-1] for n in (1, 2))):
        assert np.diff(np.flatnonzero(np.diff(sent))).min() >= 6
    assert readings.reshape(4, -1)[1::2].mean(axis=1) == pytest.approx([0.12, 0.38], abs=0.003)
    assert np.ptp(readings[-300:]) < 0.08


@pytest.mark.parametrize("language", ["python", "c"])
def test_a_rate_holds_in_training_and_after_it(trained, language):
    slewing = trained("slewing")
    traces, figures = slewing.steps(getattr(slewing, language)())
    ticks = slewing.run.ticks()
    assert np.abs(np.diff(traces.commands[:, 0], prepend=0)).max() == pytest.approx(0.08, abs=1e-6)
    assert np.abs(ticks["command"] - ticks["applied_command"])[ticks["action"] != -1].max() < 0.080001
    assert figures.steady_steps < 2 and not figures.past_limits


def test_gentleness_trades_speed_for_travel(trained):
    usual, gentle = trained("servo").steps()[1], trained("gentle").steps()[1]
    assert gentle.travel < 0.7 * usual.travel and gentle.error > usual.error and gentle.steady_steps < 2


def test_time_spent_saturated_winds_nothing_up(trained):
    """A load of 60% puts the upper setpoint out of reach."""
    rig, recoveries = Rig(RIGS / "tank.toml"), []
    for ticks in (300, 3000):
        controller, readings = trained("tank").python(), rig.start()
        rig.machine.load = 0.6
        for setpoint in [0.4] * ticks + [0.12] * 40:
            readings = rig.plant.step(command := controller(list(readings), [setpoint])).observation
            recoveries.append((command[0], readings[0]))
        assert recoveries[-41][0] == 1 and recoveries[-39][0] < 0.9
        assert readings[0] == pytest.approx(0.12, abs=0.02)


def test_a_heater_and_a_cooler_do_not_fight_and_another_sensors_limit_holds(tmp_path):
    (tmp_path / "chamber.py").write_text(CHAMBER)
    (config := tmp_path / "chamber.toml").write_text(CHAMBER_TASK)
    chamber = Trained(config, {}, tmp_path)
    for controller in (chamber.python(), chamber.c()):
        readings, commands = drive(controller, config, [12] * 400 + [40] * 400)
        assert readings[[399, -1], 1] == pytest.approx([12, 40], abs=0.1)
        assert commands[[399, -1]].min(axis=1).max() < 0.03
        assert readings[:, 0].min() > 5 and readings[:, 0].max() < 43


def test_a_jump_in_the_reading_does_not_drop_the_load(trained):
    heater, after = trained("heater"), []
    for controller in (heater.python(), heater.c()):
        readings, _ = drive(controller, heater.config, [55] * 300)
        after += controller([readings[-1, 0] - 20], [35])
    assert after[0] == pytest.approx(after[1], abs=1)
    assert after[0] != pytest.approx(heater.python()([readings[-1, 0] - 20], [35])[0], abs=3)


@pytest.mark.parametrize("bad", [None, [], [0.1, 0.2], [math.nan], ["0.1"], 0.1])
def test_a_policy_drives_nothing_without_a_setpoint(trained, bad):
    with pytest.raises(epochq.BadInput, match="needs a list of 1 finite setpoints"):
        epochq.open_run(trained("servo").folder / "run").policy([0.0], setpoints=bad)


def test_a_setpoint_past_its_range_counts_as_the_end_and_nan_turns_the_header_off(trained):
    servo = trained("servo")
    for language in (servo.python, servo.c):
        assert language()([0.99], [50.0]) == language()([0.99], [1.0])
    assert servo.c()([0.5], [math.nan]) == [0]


def test_another_task_on_the_plant_learns_from_its_samples_before_it_moves(trained):
    start = {"start_from": trained("servo").folder / "run"}
    wider = {"task.setpoints.position.range": [-1.5, 1.5]}
    stay = {"task.reward": "stay", "task.target": {"position": [0.45, 0.55]}}
    for settings in (wider, stay):
        assert epochq.train(RIGS / "servo.toml", 1, settings=settings, **start).episodes[0].reward > 700
    with pytest.raises(epochq.BadInput, match="--frozen"):
        epochq.train(RIGS / "servo.toml", 1, settings=wider, frozen=True, **start)


def test_a_plant_that_is_down_before_its_actuator_has_shown_much_is_still_learned(tmp_path):
    (tmp_path / "maglev.py").write_text(MAGLEV)
    (config := tmp_path / "maglev.toml").write_text(MAGLEV_TASK)
    result = epochq.train(config, 5, seed=20)
    assert result.episodes[0].steps < 30 and result.episodes[-1].outcome == "truncated"
    readings, _ = drive(result.policy, config, [11] * 400)
    assert readings[-50:].mean() == pytest.approx(11, abs=0.05)


def test_a_resumed_run_goes_on_exactly(trained, tmp_path):
    for episodes in (1, 2):
        result = epochq.train(RIGS / "servo.toml", episodes, out=tmp_path, resume=True)
    assert [one.reward for one in result.episodes] == [one.reward for one in trained("servo").result.episodes]


def test_an_actuator_that_does_nothing_is_named_and_nothing_counts_as_learned():
    dead = {"plant.top_speed": 1e-12, "plant.noise": 1, "learner.check_sensors": False}
    result = epochq.train("servo", 2, settings=dead)
    assert not result.policy.learned and "motor has no effect" in result.diagnosis
