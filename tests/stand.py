"""A test stand: a device whose sensors tell the truth about its motor and clock, on a real link."""

import asyncio
import contextlib
import functools
import math
import time

from epochq.drivers import protocol
from epochq.drivers.device import COMMAND, Device
from epochq.drivers.faults import NO_FAULTS
from epochq.drivers.links import make_link
from epochq.drivers.stand_in import StandIn
from tests.broker import Broker

PATIENT_S = 5.0
"""A watchdog that a loaded machine does not trip by accident."""


def drive(conversation, values):
    """Send one command, and return its number."""
    return conversation.send(COMMAND, protocol.values(values))


class Stand:
    """`motor` is None when off. `level` is a sensor that the test sets."""

    def __init__(
        self, url, faults=NO_FAULTS, *, reset_s=0.0, sensors=("level", "echo", "clock"), baud=115_200
    ):
        self.url, self.reset_s, self.sensors = url, reset_s, sensors
        self.level, self.button, self.motor = 0.0, False, None
        self.events, self.driven, self.resets = [], [], 0
        self._born, self._read_at = time.perf_counter(), None
        self.stand_in = StandIn(self.boot(), make_link(url, baud, as_device=True), self.events.append, faults)

    @property
    def device(self):
        return self.stand_in.device

    def boot(self):
        return Device(
            self.sensors,
            ["motor"],
            read=self._read,
            drive=self._drive,
            safe=lambda: setattr(self, "motor", None),
            reset=None if self.reset_s is None else self._reset,
            emergency=lambda: self.button,
            clock=self._clock,
        )

    def reboot(self):
        self.stand_in.device = self.boot()

    def impair(self, *, inbound=NO_FAULTS, outbound=NO_FAULTS):
        self.stand_in.inbound.faults, self.stand_in.outbound.faults = inbound, outbound

    def lose(self, kind, most=math.inf):
        """Drop that many requests of one kind. Returns the list that collects them."""
        return lose(self.device, kind, most)

    async def __aenter__(self):
        self.events.clear()
        self._serving = asyncio.create_task(self.stand_in.serve())
        await until(lambda: self.events or (self._serving.done() and self._serving.result()))
        return self

    async def __aexit__(self, *_):
        self._serving.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._serving

    def _clock(self):
        """Just after a reading, the very time that the reading shows."""
        seconds, self._read_at = self._read_at or time.perf_counter() - self._born, None
        return round(seconds * 1e6)

    def _read(self):
        self._read_at = time.perf_counter() - self._born
        known = {"level": self.level, "echo": self.motor or 0.0, "clock": self._read_at}
        return [known.get(name, 0.0) for name in self.sensors]

    def _drive(self, values):
        self.motor = values[0]
        self.driven.append(values[0])

    def _reset(self, seconds):
        self.motor = 0.125
        self.resets += seconds >= self.reset_s
        return seconds >= self.reset_s


def lose(device, kind, most=math.inf):
    lost, answer = [], device._answer

    def answer_the_rest(message):
        if message[0] != kind or len(lost) >= most:
            return answer(message)
        lost.append(message)
        return b""

    device._answer = answer_the_rest
    return lost


async def until(condition, timeout_s=30):
    async with asyncio.timeout(timeout_s):
        while not condition():
            await asyncio.sleep(0.002)


@contextlib.contextmanager
def link_url(kind, folder):
    """Yields a LINK of that kind, and its broker if it has one."""
    if kind == "serial":
        yield f"serial:{folder}/port", None
    else:
        with Broker() as broker:
            yield broker.url("stand"), broker


def in_event_loop(test):
    """Lets pytest run an `async def` test."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(test(*arguments, **fixtures))

    return run
