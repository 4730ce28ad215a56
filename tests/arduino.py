"""Compiling sketches, and running them on a simulated Uno, Nano or Mega."""

import functools
import itertools
import os
import select
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from epochq.drivers import device, protocol
from tests.parts import ROOT, require

LIBRARIES = ROOT / "drivers/firmware/arduino"
EXAMPLE = LIBRARIES / "Epochq/examples/CartPole/CartPole.ino"
SOURCES = ROOT / "tests/drivers/firmware"
BOOTLOADERS = Path("/usr/share/arduino/hardware/arduino/avr/bootloaders")
RX, RESET = 0, -1
PATIENT_S = 60  # a watchdog that a busy test machine cannot trip


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="epochq-uno-")


def run_tool(*command):
    done = subprocess.run([require(command[0]), *command[1:]], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def compile_sketch(sketch, *, with_library=False, board="uno"):
    """The path of the firmware. Any warning about our own code fails the test."""
    require("avr-gcc")
    build = Path(tempfile.mkdtemp(dir=_scratch().name))
    done = run_tool(
        *("arduino-builder", "-compile", "-warnings", "all", "-tools", "/usr/bin"),
        *("-fqbn", f"arduino:avr:{board}"),
        *("-hardware", "/usr/share/arduino/hardware", "-hardware", "/usr/share/arduino-builder"),
        "-prefs=compiler.cpp.extra_flags=-DDECIMAL_DIG=__DECIMAL_DIG__",  # Debian's core needs it
        *(("-libraries", LIBRARIES) if with_library else ()),
        *("-build-path", build, sketch),
    )
    assert not [line for line in done.stderr.splitlines() if "warning:" in line and "/usr/" not in line]
    return build / f"{sketch.name}.elf"


@functools.cache
def _simulator():
    require("simavr")
    program = Path(_scratch().name, "uno")
    run_tool("gcc", "-O2", "-o", program, SOURCES / "uno.c", "-lsimavr", "-lutil")
    return program


class Uno:
    """`events` holds (the chip's milliseconds, pin, level) for each change of a pin."""

    board, chip, bootloader = "uno", "atmega328p", None

    def __init__(self, firmware, millivolts=()):
        command = [_simulator(), self.chip, firmware]
        if self.bootloader:
            command.append(BOOTLOADERS / self.bootloader)
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.port = self._process.stdout.readline().strip()
        self.events = []
        for channel, value in enumerate(millivolts):
            self.set("adc", channel, value)
        self._reader = threading.Thread(target=self._listen)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.stdin.close()
        self._reader.join()
        self._process.stdout.close()
        assert self._process.wait() == 0

    def set(self, *words):
        os.write(self._process.stdin.fileno(), " ".join(map(str, words)).encode() + b"\n")

    def changes(self, pin):
        return [(when, level) for when, which, level in list(self.events) if which == pin]

    def wait_for(self, pin, level):
        """When, on the chip's clock, the pin last went to `level`."""
        deadline = time.monotonic() + 60
        while not (changes := self.changes(pin)) or changes[-1][1] != level:
            assert time.monotonic() < deadline, f"pin {pin} never went to {level}"
            time.sleep(0.002)
        return changes[-1][0]

    def _listen(self):
        for line in self._process.stdout:
            micros, pin, level = map(int, line.split())
            self.events.append((micros / 1000, pin, level))


class OldNano(Uno):
    bootloader = "atmega/ATmegaBOOT_168_atmega328.hex"


class Mega(Uno):
    board, chip, bootloader = "mega:cpu=atmega2560", "atmega2560", "stk500v2/stk500boot_v2_mega2560.hex"


class Host:
    """Speaks to a device one request at a time, over a file descriptor."""

    def __init__(self, port):
        self._port, self._decoder, self._numbers = port, device.Decoder(), itertools.count(1)
        self._stamp = self._sensors = 0

    def tell(self, kind, body=b""):
        os.write(self._port, protocol.request(kind, 7, number := next(self._numbers), self._stamp, body))
        return number

    def ask(self, kind, body=b""):
        for _ in range(60):
            number = self.tell(kind, body)
            # Only the first HELLO can be lost, to a device that is still starting.
            while select.select([self._port], [], [], 0.3 if kind == device.HELLO else 3)[0]:
                for message in self._decoder.feed(os.read(self._port, 4096)):
                    if protocol.header.unpack_from(message)[2] != number:
                        continue
                    if kind == device.HELLO:
                        reply = protocol.read_welcome(message, number)
                        self._sensors = len(reply.sensors)
                    else:
                        reply = protocol.read_sample(message, number, self._sensors)
                    self._stamp = reply.time_us
                    return reply
        raise AssertionError("the device does not answer")

    def claim(self, kind, watchdog_s=PATIENT_S):
        return self.ask(kind, protocol.ticket(self.ask(device.HELLO), watchdog_s)).state

    def drive(self, watchdog_s=PATIENT_S, power=1.0):
        """Tries again if a stall of this process let the watchdog run out first."""
        for _ in range(20):
            self.claim(device.ARM, watchdog_s)
            if self.ask(device.EXCHANGE, protocol.values([power])).state == device.ARMED:
                return
        raise AssertionError("the device does not arm")
