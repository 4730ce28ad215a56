"""The compiled example sketch on a simulated Uno, judged by its motor pin and on the chip's own clock."""

import contextlib
import itertools
import signal
import subprocess
import sys
import time

import pytest
import serial

from drivers import device, protocol
from tests.arduino import LIBRARIES, RX, Uno, compile_sketch

EXAMPLE = LIBRARIES / "Epochq/examples/CartPole/CartPole.ino"
MOTOR, DIRECTION, BUTTON = 9, 8, 2
CENTRED = (2500, 2500)
PATIENT_S = 60  # a watchdog that a busy test machine cannot trip


class Host:
    def __init__(self, port):
        self._port, self._decoder, self._numbers, self._stamp = port, device.Decoder(), itertools.count(1), 0

    def tell(self, kind, body=b""):
        self._port.write(protocol.request(kind, 7, number := next(self._numbers), self._stamp, body))
        return number

    def ask(self, kind, body=b""):
        for _ in range(30):
            number, deadline = self.tell(kind, body), time.monotonic() + 0.5
            while time.monotonic() < deadline:
                for message in self._decoder.feed(self._port.read(self._port.in_waiting or 1)):
                    if protocol.header.unpack_from(message)[2] == number:
                        welcome = kind == device.HELLO and protocol.read_welcome(message, number)
                        reply = welcome or protocol.read_sample(message, number, 4)
                        self._stamp = reply.time_us
                        return reply
        pytest.fail("the board does not answer")

    def claim(self, kind, watchdog_s=PATIENT_S):
        return self.ask(kind, protocol.ticket(self.ask(device.HELLO), watchdog_s)).state

    def drive(self, watchdog_s=PATIENT_S):
        """Tries again if a stall of this process let the watchdog run out first."""
        for _ in range(20):
            self.claim(device.ARM, watchdog_s)
            if self.ask(device.EXCHANGE, protocol.values([1.0])).state == device.ARMED:
                return
        pytest.fail("the board does not arm")


@contextlib.contextmanager
def running(firmware):
    with Uno(firmware, CENTRED) as uno, serial.Serial(uno.port, timeout=0.05) as port:
        yield uno, Host(port)


@pytest.fixture(scope="module")
def firmware():
    return compile_sketch(EXAMPLE, with_library=True)


def test_it_starts_disarmed_and_reads_its_sensors(firmware):
    with running(firmware) as (uno, host):
        welcome = host.ask(device.HELLO)
        assert (welcome.sensors, welcome.actuators) == (("position", "velocity", "angle", "spin"), ("motor",))
        uno.set("adc", 0, 3750)
        host.ask(device.EXCHANGE, protocol.values([1.0]))
        sample = host.ask(device.POLL)
        assert sample.state == device.SAFE
        assert sample.readings[::2] == pytest.approx([0.25, 0.0], abs=0.01)
    assert uno.changes(MOTOR) == []


def test_the_default_watchdog_drops_the_motor_pin_after_100_ms(firmware):
    with running(firmware) as (uno, host):
        host.drive(watchdog_s=0)
        uno.wait_for(MOTOR, 0)
        (on, _), (off, _) = uno.changes(MOTOR)
        assert 95 < off - on < 102
        assert host.ask(device.POLL).cause == device.WATCHDOG


def test_stop_drops_it_at_once(firmware):
    with running(firmware) as (uno, host):
        host.drive()
        host.tell(device.COMMAND, protocol.values([-1.0]))
        uno.wait_for(DIRECTION, 0)
        assert host.ask(device.STOP).state == device.SAFE
        assert uno.wait_for(MOTOR, 0) - uno.changes(RX)[-1][0] < 6


def test_the_stop_button_latches_until_it_is_up_and_released(firmware):
    with running(firmware) as (uno, host):
        host.drive()
        uno.wait_for(MOTOR, 1)
        uno.set("pin", BUTTON, 0)
        assert uno.wait_for(MOTOR, 0) - uno.wait_for(BUTTON, 0) < 6
        assert host.claim(device.RELEASE) == device.LATCHED
        uno.set("pin", BUTTON, 1)
        assert host.claim(device.ARM) == device.LATCHED
        assert host.claim(device.RELEASE) == device.SAFE
    assert len(uno.changes(MOTOR)) == 2


def test_a_sketch_that_hangs_with_the_motor_on_is_restarted_disarmed(tmp_path):
    sketch = tmp_path / "hangs/hangs.ino"
    sketch.parent.mkdir()
    sketch.write_text(EXAMPLE.read_text().replace("device.poll();", "device.poll(); while (PORTB & 2) {}"))
    with running(compile_sketch(sketch, with_library=True)) as (uno, host):
        boot = host.ask(device.HELLO).boot
        host.drive(watchdog_s=0)
        uno.wait_for(MOTOR, 0)
        (on, _), (off, _) = uno.changes(MOTOR)
        assert off - on < 150
        welcome = host.ask(device.HELLO)
        assert welcome.state == device.SAFE and welcome.boot != boot
