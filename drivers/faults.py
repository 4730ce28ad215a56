"""A bad link, made to order: latency, jitter, and frames lost, corrupted, repeated or reordered."""

import random
from collections import deque
from dataclasses import dataclass
from functools import partial
from time import perf_counter

from epochq.drivers.device import MAX_FRAME
from epochq.drivers.link import Received
from epochq.eventloop import Alarm

_LONGEST_HOLD_S = 0.05


@dataclass(frozen=True)
class Faults:
    """Each applies to each direction. The last four are chances for each frame."""

    latency_s: float = 0.0
    jitter_s: float = 0.0
    """A further delay of up to this much, which keeps the order."""
    loss: float = 0.0
    corrupt: float = 0.0
    repeat: float = 0.0
    reorder: float = 0.0


NO_FAULTS = Faults()


class Channel:
    """One direction of such a link. `faults` may be replaced at any time."""

    def __init__(self, deliver: Received, faults: Faults, rng: random.Random) -> None:
        self.faults = faults
        self._deliver, self._rng = deliver, rng
        self._unfinished = self._held = b""
        self._due = 0.0
        self._on_the_way: deque[bytes] = deque()

    def send(self, data: bytes) -> None:
        faults, chance = self.faults, self._rng.random
        if faults == NO_FAULTS:
            self._deliver(data)
            return
        *pieces, unfinished = (self._unfinished + data).split(b"\0")
        self._unfinished = unfinished[: MAX_FRAME + 1]
        for piece in filter(None, pieces):
            if chance() < faults.loss:
                continue
            wire = bytearray(b"\0" + piece + b"\0")
            if chance() < faults.corrupt:
                wire[self._rng.randrange(1, len(wire) - 1)] ^= self._rng.randrange(1, 256)
            copies = bytes(wire) * (2 if chance() < faults.repeat else 1)
            if not self._held and chance() < faults.reorder:
                self._held = copies
                Alarm(perf_counter() + _LONGEST_HOLD_S, partial(self._release, copies))
            else:
                self._delay(copies)
                self._release(self._held)

    def _release(self, held: bytes) -> None:
        if held and held is self._held:
            self._held = b""
            self._delay(held)

    def _delay(self, data: bytes) -> None:
        delay = self.faults.latency_s + self._rng.uniform(0, self.faults.jitter_s)
        if delay:
            self._due = max(self._due, perf_counter() + delay)
            self._on_the_way.append(data)
            Alarm(self._due, lambda: self._deliver(self._on_the_way.popleft()))
        else:
            self._deliver(data)
