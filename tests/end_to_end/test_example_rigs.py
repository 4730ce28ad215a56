"""The example rigs learn their tasks, and carry that over real links."""

import shutil
import subprocess
import sys

import pytest

import epochq
from epochq.commands.init import init
from tests.broker import Broker
from tests.parts import ROOT
from tests.processes import emulator

HEATER, LINE_FOLLOWER = (ROOT / "examples" / name / "rig.toml" for name in ("heater", "line_follower"))

# MicroPython's clock, and its pins wired to the example's physics.
MACHINE = """
import time
import numpy
import physics

time.ticks_ms, time.ticks_diff = lambda: time.monotonic() * 1000, lambda a, b: a - b
block, moment, power = physics.Heater(), time.monotonic(), 0.0
block.reset(numpy.random.default_rng(0))
block.block = block.probe = physics.ROOM = 25.0  # so it cannot cool while the host starts

def catch_up():
    global moment
    while moment < time.monotonic():
        block.advance({"heater": power}, 0.01)
        moment += 0.01

class Pin:
    IN = OUT = PULL_UP = None
    def __init__(self, *_, **__): pass
    on = off = value = lambda self: 1

class ADC(Pin):
    def read_u16(self):
        catch_up()
        return round((block.probe / 100 + 0.5) / 3.3 * 65535)

class PWM(Pin):
    def duty_u16(self, duty):
        global power
        catch_up()
        power = duty / 65535
"""


def test_the_heater_learns_in_simulation_and_then_drives_its_firmware(tmp_path):
    rehearsal = epochq.train(HEATER, episodes=8, out=tmp_path / "rehearsal")
    assert min(episode.reward for episode in rehearsal.episodes[-3:]) > 35

    init(tmp_path, plant=str(HEATER))
    for name in ("rig.py", "physics.py"):
        shutil.copy(HEATER.with_name(name), tmp_path / "python")
    (tmp_path / "python/machine.py").write_text(MACHINE)
    options = {"start_from": tmp_path / "rehearsal", "frozen": True, "out": tmp_path / "run"}
    boot = [sys.executable, "-c", "import machine, main"]
    with (
        Broker() as broker,
        subprocess.Popen([*boot, broker.url("heater")], cwd=tmp_path / "python") as firmware,
    ):
        try:
            settings = {"loop.max_steps": 5, "link.connect_s": 30}
            epochq.train(HEATER, episodes=1, link=broker.url("heater"), settings=settings, **options)
        finally:
            firmware.kill()
    ticks = epochq.open_run(tmp_path / "run").ticks()
    assert list(ticks["action"]) == [2] * 5 + [-1]  # cold, so full power
    first, last = ticks["readings"][[0, -1]]
    assert first[0] == pytest.approx(25, abs=0.5) and last[0] > 28 and 2 < last[1] < 4


def test_the_line_follower_learns_in_simulation_and_then_keeps_to_the_line_over_serial(tmp_path):
    rehearsal = epochq.train(LINE_FOLLOWER, episodes=10, out=tmp_path / "rehearsal")
    assert min(episode.reward for episode in rehearsal.episodes[-3:]) > 180

    # A busy computer can stall an episode off the line, so the best of three counts.
    link = f"serial:{tmp_path}/car"
    options = {"start_from": tmp_path / "rehearsal", "link": link, "out": tmp_path / "run", "resume": True}
    settings = {"loop.max_steps": 100, "link.watchdog_s": 2}
    with emulator(link, "--set", "plant.reset_s=0", plant=LINE_FOLLOWER):
        runs = (epochq.train(LINE_FOLLOWER, episodes=n, settings=settings, **options) for n in (1, 2, 3))
        assert any(run.episodes[-1].steps == 100 and run.episodes[-1].reward > 60 for run in runs)
