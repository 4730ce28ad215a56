"""The shipped sketches on a stand-in for each core that no simulator runs, judged by the motor's pin."""

import contextlib
import functools
import itertools
import re
import subprocess
from typing import NamedTuple

import pytest

from epochq.commands.init import init
from epochq.drivers import device, protocol
from tests.arduino import EXAMPLE, LIBRARIES, SOURCES, run_tool

CORES = {
    "megaavr": ["ARDUINO_ARCH_MEGAAVR"],
    "esp32": ["ARDUINO_ARCH_ESP32"],
    "rp2040": ["ARDUINO_ARCH_RP2040"],
    "samd": ["ARDUINO_ARCH_SAMD"],
    "due": ["ARDUINO_ARCH_SAM"],
    "stm32": ["ARDUINO_ARCH_STM32"],
    "teensy": ["TEENSYDUINO"],
    "uno-r4": ["ARDUINO_ARCH_RENESAS"],
    "mbed": ["ARDUINO_ARCH_MBED", "ARDUINO_ARCH_RP2040"],
    "nrf52": ["ARDUINO_NRF52_ADAFRUIT"],
    "esp8266": ["ARDUINO_ARCH_ESP8266"],
}
HEADERS = ("avr/wdt.h", "hal/wdt_hal.h", "soc/rtc.h", "hardware/watchdog.h", "FspTimer.h", "mbed.h")
WARNINGS = ("-Wall", "-Wextra", "-Werror", "-Wno-address")  # board.cpp looks for hooks in its own unit
each_core = pytest.mark.parametrize("core", CORES)


class Outcome(NamedTuple):
    duty: int
    off_ms: float
    restarts: int
    blocked_ms: float
    messages: list[bytes]


class Board:
    def __init__(self, process):
        self._process, self._numbers, self._stamp = process, itertools.count(1), 0

    def spend(self, order, ms, kind=None, body=b""):
        """See core/board.cpp for the orders."""
        data = protocol.request(kind, 7, next(self._numbers), self._stamp, body) if kind else b""
        print(order, ms, data.hex(), file=self._process.stdin, flush=True)
        duty, off_ms, restarts, blocked_ms, sent = self._process.stdout.readline().split(" ")
        messages = device.Decoder().feed(bytes.fromhex(sent))
        return Outcome(int(duty), float(off_ms), int(restarts), float(blocked_ms), messages)

    def ask(self, kind, body=b""):
        [message] = self.spend("loop", 10, kind, body).messages
        if kind == device.HELLO:
            reply = protocol.read_welcome(message, 0)
        else:
            reply = protocol.read_sample(message, 0, 4)
        self._stamp = reply.time_us
        return reply

    def drive(self, watchdog_s=0.1):
        self.ask(device.ARM, protocol.ticket(self.ask(device.HELLO), watchdog_s))
        assert self.spend("loop", 1, device.COMMAND, protocol.values([0.5])).duty == 127


@pytest.fixture(scope="module")
def boot(tmp_path_factory):
    headers = tmp_path_factory.mktemp("headers")
    for name in HEADERS:  # the stand-in's Arduino.h holds what these declare
        (headers / name).parent.mkdir(exist_ok=True)
        (headers / name).touch()

    @functools.cache
    def build(core, sketch):
        library = LIBRARIES / "Epochq/src" if sketch.name == EXAMPLE.name else sketch.parent
        unit = tmp_path_factory.mktemp(core) / "all.cpp"
        files = (sketch, *library.glob("*.cpp"), SOURCES / "core/board.cpp")
        unit.write_text("".join(f'#include "{file}"\n' for file in files))
        options = [f"-D{macro}" for macro in CORES[core]]
        options += [f"-I{folder}" for folder in (SOURCES / "core", headers, library)]
        run_tool("g++", "-std=c++11", *WARNINGS, *options, unit, "-o", unit.with_name("run"))
        return unit.with_name("run")

    with contextlib.ExitStack() as running:

        def boot(core, port="usb", sketch=EXAMPLE):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            return Board(running.enter_context(subprocess.Popen([build(core, sketch), port], **pipes)))

        yield boot


def duties_once_safe(board):
    board.drive()
    assert board.ask(device.STOP).state == device.SAFE
    stopped = board.spend("loop", 0).duty
    board.drive()
    timed_out = board.spend("loop", 101).duty
    assert board.ask(device.POLL).cause == device.WATCHDOG
    return stopped, timed_out


@each_core
def test_the_example_stops_its_pwm(boot, core):
    assert duties_once_safe(boot(core)) == (0, 0)


def test_the_sketch_from_init_stops_its_pwm_when_filled_in_as_it_says(boot, tmp_path):
    init(tmp_path)
    sketch = tmp_path / "arduino/rig/rig.ino"
    hint_above_function = r"((?://   .*\n)+)(void .*?\{)"
    text, count = re.subn(hint_above_function, lambda m: m[2] + m[1].replace("//", ""), sketch.read_text())
    assert count == 2
    sketch.write_text(text)
    assert duties_once_safe(boot("esp32", sketch=sketch)) == (0, 0)


def test_the_stand_in_catches_a_stop_by_digital_write(boot, tmp_path):
    sketch = tmp_path / EXAMPLE.name
    sketch.write_text(
        EXAMPLE.read_text().replace("analogWrite(MOTOR_PIN, 0)", "digitalWrite(MOTOR_PIN, LOW)")
    )
    assert duties_once_safe(boot("samd", sketch=sketch)) == (127, 127)


@each_core
@pytest.mark.parametrize("order", ["hang", "print"])
def test_a_hang_or_a_blocked_print_turns_the_motor_off_in_time(boot, core, order):
    board = boot(core)
    board.drive()
    board.spend("deaf", 1)
    outcome = board.spend(order, 500)
    assert (outcome.duty, outcome.restarts) == (0, 1)
    assert 95 < outcome.off_ms < 130


@pytest.mark.parametrize("core", ["samd", "due", "stm32"])
def test_a_hard_fault_turns_it_off_at_once(boot, core):
    board = boot(core)
    board.drive()
    assert board.spend("crash", 5).off_ms < 1


@each_core
def test_only_a_hang_while_armed_restarts_the_board(boot, core):
    board = boot(core)
    board.spend("hang", 3000)
    board.drive()
    for _ in range(5):
        board.spend("hang", 80)
        assert board.ask(device.POLL).state == device.RUNNING
    board.ask(device.STOP)
    assert board.spend("hang", 3000).restarts == 0
    board.drive(watchdog_s=600)
    assert board.spend("hang", 1500).duty == 127
    assert board.spend("hang", 600).duty == 0


@pytest.mark.parametrize(("core", "port", "longest_ms"), [("uno-r4", "usb", 0), ("samd", "samd-usb", 71)])
def test_replies_to_a_host_that_does_not_read_never_hold_up_the_watchdog(boot, core, port, longest_ms):
    board = boot(core, port)
    board.drive()
    for _ in range(8):  # more than any port holds
        board.spend("deaf", 2, device.POLL)
    outcome = board.spend("loop", 500, device.POLL)
    assert (outcome.duty, outcome.restarts) == (0, 0)
    assert outcome.off_ms < 101 and outcome.blocked_ms <= longest_ms


@pytest.mark.parametrize(
    ("core", "port"),
    [("uno-r4", "r4-uart"), ("samd", "samd-usb"), ("due", "uart"), ("esp32", "uart"), ("esp32", "uart-9600")],
)
def test_replies_longer_than_the_room_that_a_port_reports_arrive_whole(boot, core, port):
    outcome = boot(core, port).spend("loop", 100, device.HELLO)
    assert protocol.read_welcome(*outcome.messages, 0).actuators == ("motor",)
    assert outcome.blocked_ms < 3
