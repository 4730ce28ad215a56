"""Simulated physics as a device. It moves on its own clock, whether or not a host is listening."""

from collections import deque
from collections.abc import Callable, Sequence
from time import perf_counter

import numpy as np

from epochq.controller.errors import BadInput
from epochq.drivers.device import Device
from epochq.drivers.faults import NO_FAULTS, Faults
from epochq.drivers.link import Link
from epochq.drivers.stand_in import StandIn
from epochq.plants.continuous import Rig


class Emulator:
    """`await emulator.stand_in.serve()`. `changed` gets "ready", "armed" and "safe"."""

    def __init__(
        self,
        rig: Rig,
        link: Link,
        changed: Callable[[str], object],
        *,
        faults: Faults = NO_FAULTS,
        seed: int = 0,
        manual: bool = False,
    ) -> None:
        if rig.physics is None:
            raise BadInput(
                "there is nothing to emulate: name a built-in continuous plant, or set plant.physics"
            )
        self._rig, self._physics, self._changed, self._manual = rig, rig.physics, changed, manual
        self._rng = np.random.default_rng(seed)
        self._off = self._values = (0.0,) * len(rig.task.actuators)
        self._on_the_way: deque[tuple[float, tuple[float, ...]]] = deque()
        # After a longer gap nobody was reading, and catching up on all of it would delay the reply.
        self._longest_gap_s = max(1.0, 3 / rig.task.rate_hz)
        self._put_back()
        self.stand_in = StandIn(self._boot(), link, self._report, faults, seed)

    def reboot(self) -> None:
        self.stand_in.device = self._boot()

    def _boot(self) -> Device:
        return Device(
            [sensor.name for sensor in self._rig.task.sensors],
            self._rig.task.actuators,
            read=self._read,
            drive=self._drive,
            safe=self._safe,
            reset=None if self._manual else self._reset,
        )

    def _report(self, event: str) -> None:
        if event == "armed":
            self._put_back()  # as the person would have, before a manual reset
        self._changed(event)

    def _put_back(self) -> None:
        self._physics.reset(self._rng)
        self._time = perf_counter()

    def _reset(self, seconds: float) -> bool:
        done = seconds >= self._rig.options.reset_s
        if done:
            self._put_back()
        return done

    def _read(self) -> Sequence[float]:
        self._catch_up()
        return self._physics.read()

    def _drive(self, values: Sequence[float]) -> None:
        self._on_the_way.append(
            (perf_counter() + self._rig.options.delay / self._rig.task.rate_hz, tuple(values))
        )
        self._catch_up()

    def _safe(self) -> None:
        self._catch_up()
        self._on_the_way.clear()
        self._values = self._off

    def _catch_up(self) -> None:
        now = perf_counter()
        while self._on_the_way and self._on_the_way[0][0] <= now:
            due, values = self._on_the_way.popleft()
            self._advance_to(due)
            self._values = values
        self._advance_to(now)

    def _advance_to(self, moment: float) -> None:
        if moment > self._time:
            self._physics.advance(self._values, min(moment - self._time, self._longest_gap_s))
            self._time = moment
