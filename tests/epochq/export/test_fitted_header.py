"""The whole controller in C, driving its plant beside the Python policy: on this machine and on an Uno."""

import ctypes
import dataclasses
import functools
import os
import select
import shutil
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import epochq
from epochq.commands.export import export
from epochq.controller.fitted.model import Drive
from epochq.controller.fitted.policy import FittedPolicy
from epochq.store.folder import RunFolder
from tests.arduino import Uno, compile_sketch, run_tool
from tests.epochq.export.test_header import STRICT
from tests.parts import ROOT, require

RIGS = ROOT / "benchmarks/rigs"


class Gauge(epochq.Simulation):
    """A mass on a spring, to be held off centre. It is read as `offset + scale * position`."""

    def __init__(self, offset, scale):
        self.offset, self.scale, self.rng = offset, scale, np.random.default_rng(0)
        self.spec = epochq.Spec(
            sensors=(epochq.Sensor("x", offset - 2 * scale, offset + 2 * scale),),
            actions=3,
            action_values=((-1.0,), (0.0,), (1.0,)),
            actuator_ranges=((-1.0, 1.0),),
            max_steps=150,
        )

    def start(self):
        self.position, self.speed = self.rng.uniform(-1, 0), 0.0
        return (self.offset + self.scale * self.position,)

    def step(self, action):
        push = action[0] if isinstance(action, tuple) else action - 1
        self.speed += 0.03 * (push - self.position) - 0.05 * self.speed
        self.position += self.speed
        return epochq.Step((self.offset + self.scale * self.position,), -((self.position - 0.4) ** 2), False)


class Case(NamedTuple):
    plant: object
    episodes: int
    reward: float
    """The least that a solved episode earns."""
    settings: dict | None = None


CASES = {
    "delayed": Case("cartpole", 4, 500, {"plant.delay": 3, "task.max_steps": 500}),
    "encoders": Case(str(RIGS / "cart-encoders.toml"), 8, 400, {"task.max_steps": 400}),
    "ballbeam": Case("ballbeam", 4, 200),
    "rover": Case("rover", 4, 1),
    "heater": Case(str(RIGS / "heater-30.toml"), 3, 500),
    "pendulum": Case("gym:Pendulum-v1", 4, -400),
    "plate": Case(str(RIGS / "plate.toml"), 4, 400),
    "offset": Case(Gauge(101_325.0, 50.0), 4, -15),
    "tiny": Case(Gauge(0.0, 1e-9), 4, -15),
}

USE = """
#include <stddef.h>
#include "policy.h"
#include "policy.h"
void reset(void) { policy_reset(); }
int action(const float *readings) { return policy_action(readings); }
int command(const float *readings, float *actuators) { return policy_command(readings, NULL, actuators); }
float value(int number, int actuator) { return policy_value(number, actuator); }
"""


class Header:
    """A trained run, and its header compiled for this machine. It is called as a policy is."""

    def __init__(self, case, folder):
        self.case, self.folder = case, folder
        self.run = epochq.open_run(folder / "run")
        self.controller = self.run.policy.controller
        self.commands, self.tabled = self.controller.commands, self.controller.table.worth.size > 0
        export(folder / "run", folder / "policy.h")
        (folder / "use.c").write_text(USE)
        shared = ("-shared", "-fPIC", "-o", folder / "use.so")
        run_tool("gcc", "-std=c99", *STRICT, "-Wdouble-promotion", *shared, folder / "use.c", "-lm")
        self.c = ctypes.CDLL(str(folder / "use.so"))
        self.c.value.restype = ctypes.c_float
        self.reset = self.c.reset

    def __call__(self, readings):
        return self.command(readings)[1] if self.commands.smooth else self.action(readings)

    def action(self, readings):
        return self.c.action(np.float32(readings).ctypes)

    def command(self, readings):
        actuators = np.full(len(self.commands.off), 7, np.float32)
        return self.c.command(np.float32(readings).ctypes, actuators.ctypes), tuple(actuators.tolist())

    def recorded(self):
        """The readings of each episode that it learned from, as floats."""
        ticks = self.run.ticks()
        return np.split(np.float32(ticks["readings"]), np.flatnonzero(ticks["step"] == 0)[1:])

    def shadow(self):
        """The policy, taking what it is told was applied for its own latest choice."""
        return FittedPolicy(self.controller._replace(echo=0))

    def replayed(self, readings):
        """Its choices and the policy's. A table's are reported, or one tipped tie would part the two."""
        self.reset()
        ours, policy = [*map(self, readings)], self.shadow()
        reports = [None, *ours] if self.tabled else [None] * len(ours)
        return ours, [*map(policy.act, readings.tolist(), reports)]

    def agreement(self, ours, theirs):
        """The share of the ticks with the same action, or with values within 0.05% of their ranges."""
        tolerance = 1e-3 * self.commands.half_range if self.commands.smooth else 0
        return np.mean((np.abs(np.subtract(ours, theirs)) <= tolerance).reshape(len(ours), -1).all(axis=1))

    def least_agreement(self):
        """Rounding may tip a tie, and a table has many."""
        return 0.98 if self.tabled else 0.998

    def check_in_closed_loop(self, controller, episodes):
        """`controller` drives the plant. The policy sees the same readings, and is told what was done."""
        act, ours, theirs = FittedPolicy.act, [], []

        def stand_in(_, readings, *__):
            theirs.append(act(shadow, np.float32(readings).tolist(), ours[-1] if ours else None))
            ours.append(controller(readings))
            return ours[-1]

        shadow, reset = self.shadow(), FittedPolicy.reset
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(FittedPolicy, "act", stand_in)
            patch.setattr(FittedPolicy, "reset", lambda _: (reset(shadow), controller.reset()))
            # The sensor check reads the memory of the policy, which the stand-in never writes.
            settings = (self.case.settings or {}) | {"learner.check_sensors": False}
            options = {"settings": settings, "start_from": self.folder / "run", "frozen": True}
            result = epochq.train(self.case.plant, episodes, seed=1, **options)
        assert len(ours) >= sum(episode.steps for episode in result.episodes)
        assert min(episode.reward for episode in result.episodes) >= self.case.reward
        assert self.agreement(ours, theirs) >= self.least_agreement()


@pytest.fixture(scope="module")
def headers(tmp_path_factory):
    @functools.cache
    def trained(name):
        case, folder = CASES[name], tmp_path_factory.mktemp(name)
        epochq.train(case.plant, case.episodes, settings=case.settings, out=folder / "run")
        return Header(case, folder)

    return trained


@pytest.mark.parametrize("name", CASES)
def test_it_solves_the_task_as_the_policy_would(headers, name):
    header = headers(name)
    header.check_in_closed_loop(header, 10 if name in ("delayed", "rover") else 3)
    run_tool("g++", "-x", "c++", *STRICT, "-fsyntax-only", header.folder / "use.c")


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_on_recorded_episodes_with_no_reset_between_them(headers, name):
    header = headers(name)
    readings = np.vstack([episode[:60] for episode in header.recorded()])
    ours, theirs = header.replayed(readings)
    assert header.agreement(ours, theirs) >= header.least_agreement()


@pytest.mark.parametrize(("name", "reach"), [("plate", np.inf), ("rover", -np.inf), ("rover", 1e3)])
def test_it_agrees_on_parts_that_a_fit_may_leave_idle(headers, name, reach, tmp_path):
    """A late and lagging drive, a term on a past command, mixed angles, a lead and costly actions."""
    trained = headers(name)
    _, model, _, regulator, table, *_ = trained.controller
    factors = model.terms.factors.copy()
    factors["input"][np.argmax(factors["input"] == model.layout.drive)] = model.size - 1
    model = model._replace(
        drive=Drive(2, 0.3, 0.4),
        terms=model.terms._replace(factors=factors),
        midway=model.midway + 0.1 * model.midway.any(axis=1, keepdims=True),
    )
    if trained.tabled:
        table = table._replace(lead=2, worth=table.worth[:1] - np.float32([[0.002], [0], [0.001]]))
    altered = trained.controller._replace(model=model, regulator=regulator._replace(reach=reach), table=table)
    folder = RunFolder(shutil.copytree(trained.folder / "run", tmp_path / "run"))
    folder.save(dataclasses.replace(folder.checkpoint(), policy=FittedPolicy(altered)))
    header = Header(trained.case, tmp_path)
    ours, theirs = header.replayed(np.vstack([episode[:60] for episode in trained.recorded()]))
    assert header.agreement(ours, theirs) >= header.least_agreement()
    assert len(set(ours)) > 2


@pytest.mark.parametrize("name", ["delayed", "plate", "rover", "pendulum"])
@pytest.mark.parametrize("wild", [1e3, -1e9, 3e38])
def test_a_wild_reading_is_forgotten(headers, name, wild):
    header = headers(name)
    readings = header.recorded()[-1][:30]
    for sensor in range(readings.shape[1]):
        spoiled = readings.copy()
        spoiled[10, sensor] = wild
        ours, theirs = header.replayed(spoiled)
        assert header.agreement(ours[11:], theirs[11:]) > 0.9
        if header.commands.smooth:
            assert np.all((header.commands.low <= ours[10]) & (ours[10] <= header.commands.high))
        else:
            assert 0 <= ours[10] < len(header.commands.levels)


@pytest.mark.parametrize("name", ["delayed", "plate"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_reading_that_is_no_number_turns_the_actuators_off(headers, name, bad):
    header = headers(name)
    readings = header.recorded()[-1][:20]
    header.reset()
    expected = [*map(header, readings)]
    header.reset()
    before, spoiled = [*map(header, readings[:10])], [*readings[10, :-1], bad]
    assert header.action(spoiled) == -1
    assert header.c.value(-1, 0) == 0
    assert header.command(spoiled) == (-1, (0,) * len(header.commands.off))
    assert [*before, *map(header, readings[10:])] == expected


def test_a_program_that_asks_for_actions_gets_the_nearest_within_ranges(headers):
    header = headers("plate")
    controller, readings = header.controller, header.recorded()[0]
    policy = FittedPolicy(controller._replace(commands=controller.commands._replace(smooth=False)))
    header.reset()
    actions = [*map(header.action, readings)]
    assert actions == [*map(policy, readings.tolist())]
    assert [header.c.value(actions[0], one) for one in (0, 1)] == [
        *header.run.manifest.action_values[actions[0]]
    ]


def test_a_regulator_alone_has_no_table_code(headers):
    assert "locate" not in (headers("delayed").folder / "policy.h").read_text()
    assert "locate" in (headers("rover").folder / "policy.h").read_text()


def test_a_large_table_fits_the_default_partition_of_an_esp32(headers):
    assert (headers("pendulum").folder / "use.so").stat().st_size < 1_000_000


def test_a_policy_too_large_for_an_avr_stops_the_compiler(headers):
    command = [require("avr-gcc"), "-mmcu=atmega328p", "-fsyntax-only", headers("pendulum").folder / "use.c"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode
    assert "this policy is too large for an AVR" in done.stderr


SKETCH = """
#include "policy.h"

void setup() {
  Serial.begin(1000000);
  Serial.write('!');
}

void loop() {
  float readings[POLICY_SENSORS];
  struct { uint32_t micros; int16_t action; float actuators[POLICY_ACTUATORS]; } reply = {};
  if (Serial.available() < 1 + (int)sizeof readings) return;
  if (Serial.read()) policy_reset();
  Serial.readBytes((char *)readings, sizeof readings);
  uint32_t start = micros();
  reply.action = %s;
  reply.micros = micros() - start;
  Serial.write((const uint8_t *)&reply, sizeof reply);
}
"""


class Board:
    """The sketch, called as a policy is. `micros` has the length of each tick on the chip's own clock."""

    def __init__(self, port, commands):
        self._port, self._smooth, self._fresh, self.micros = port, commands.smooth, True, []
        self._reply = struct.Struct(f"<Ih{len(commands.off)}f")
        assert self._read(1) == b"!"

    def reset(self):
        self._fresh = True

    def __call__(self, readings):
        os.write(self._port, bytes([self._fresh]) + np.float32(readings).tobytes())
        micros, action, *actuators = self._reply.unpack(self._read(self._reply.size))
        self._fresh = False
        self.micros.append(micros)
        return tuple(actuators) if self._smooth else action

    def _read(self, count):
        data = b""
        while len(data) < count:
            assert select.select([self._port], [], [], 60)[0], "the board does not answer"
            data += os.read(self._port, count - len(data))
        return data


@pytest.mark.parametrize("name", ["delayed", "encoders", "rover"])
def test_an_uno_solves_the_task_within_its_ticks(headers, name, tmp_path):
    header, sketch = headers(name), Path(tmp_path, "drive", "drive.ino")
    sketch.parent.mkdir()
    smooth = header.commands.smooth
    sketch.write_text(
        SKETCH % ("policy_command(readings, NULL, reply.actuators)" if smooth else "policy_action(readings)")
    )
    export(header.folder / "run", sketch.with_name("policy.h"))
    firmware = compile_sketch(sketch)
    code, data, bss = map(int, run_tool("avr-size", firmware).stdout.splitlines()[1].split()[:3])
    assert code + data <= 32_256
    assert data + bss < 512
    with Uno(firmware) as uno, os.fdopen(os.open(uno.port, os.O_RDWR | os.O_NOCTTY), "rb") as port:
        board = Board(port.fileno(), header.commands)
        header.check_in_closed_loop(board, 1)
    print(f"{name}: {code + data} bytes of flash, {data + bss} of RAM, {max(board.micros)} µs at most")
    assert max(board.micros) < 0.5e6 / header.run.manifest.rate_hz
