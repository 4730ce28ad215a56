"""Compiling sketches, and running them on a simulated Uno."""

import functools
import os
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from tests.parts import ROOT, require

LIBRARIES = ROOT / "drivers/firmware/arduino"
SOURCES = ROOT / "tests/drivers/firmware"
RX = 0


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="epochq-uno-")


def run_tool(*command):
    done = subprocess.run([require(command[0]), *command[1:]], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def compile_sketch(sketch, *, with_library=False):
    """The path of the firmware for an Uno. Any warning about our own code fails the test."""
    require("avr-gcc")
    build = Path(tempfile.mkdtemp(dir=_scratch().name))
    done = run_tool(
        *(
            "arduino-builder",
            "-compile",
            "-warnings",
            "all",
            "-fqbn",
            "arduino:avr:uno",
            "-tools",
            "/usr/bin",
        ),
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

    def __init__(self, firmware, millivolts=()):
        pipe = subprocess.PIPE
        self._process = subprocess.Popen([_simulator(), firmware], stdin=pipe, stdout=pipe, text=True)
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

    def set(self, what, which, value):
        os.write(self._process.stdin.fileno(), f"{what} {which} {value}\n".encode())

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
