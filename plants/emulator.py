"""Simulated physics as a device. It moves on its own clock, whether or not a host is listening."""

from collections.abc import Callable, Sequence
from time import perf_counter

import numpy as np

from epochq.controller.errors import BadInput
from epochq.drivers.device import ARMED, RUNNING, STOPPED, Device
from epochq.drivers.faults import NO_FAULTS, Faults
from epochq.drivers.link import Link
from epochq.drivers.stand_in import StandIn
from epochq.plants.continuous import Rig
from epochq.plants.lag import lagging


class LivePhysics:
    """Physics that keeps up with real time, under the last values that it was given."""

    _values: Sequence[float]
    _left_alone: bool

    def __init__(self, rig: Rig, seed: int) -> None:
        if rig.physics is None:
            raise BadInput(
                "there is nothing to emulate: name a built-in continuous plant, or set plant.physics"
            )
        self._rig, self._physics = rig, rig.physics
        self._rng = np.random.default_rng(seed)
        self._let_go()
        # After a longer gap nobody was reading, and catching up on all of it would delay the reply.
        self._longest_gap_s = max(1.0, 3 / rig.task.rate_hz)
        self._put_back()

    def _put_back(self) -> None:
        self._physics.reset(self._rng)
        self._time = perf_counter()

    def _drive(self, values: Sequence[float]) -> None:
        self._catch_up()
        self._values = values

    def _let_go(self) -> None:
        task = self._rig.task
        self._values = (0.0,) * len(task.actuators)
        self._advance = lagging(self._physics, len(task.actuators), 1 / task.rate_hz)
        self._left_alone = True

    def _catch_up(self) -> None:
        if (now := perf_counter()) > self._time:
            self._advance(self._values, min(now - self._time, self._longest_gap_s))
            self._time = now


class Emulator(LivePhysics):
    """`await emulator.stand_in.serve()`. `changed` gets "ready", "armed" and "safe"."""

    def __init__(
        self,
        rig: Rig,
        link: Link,
        changed: Callable[[str], object],
        *,
        faults: Faults = NO_FAULTS,
        seed: int = 0,
        reset: str | None = None,
    ) -> None:
        super().__init__(rig, seed)
        self._kind_of_reset = reset or "auto"
        self._was_driven = self._cut_off = False
        self.stand_in = StandIn(self._boot(), link, changed, faults, seed)

    def reboot(self) -> None:
        self.stand_in.device = self._boot()

    def _boot(self) -> Device:
        return Device(
            [sensor.name for sensor in self._rig.task.sensors],
            self._rig.task.actuators,
            read=self._read,
            drive=self._drive,
            safe=self._safe,
            reset=self._reset if self._kind_of_reset == "auto" else None,
        )

    def _reset(self, seconds: float) -> bool:
        done = seconds >= self._rig.options.reset_s
        if done:
            self._put_back()
        return done

    def _read(self) -> Sequence[float]:
        device = self.stand_in.device
        if self._was_driven and device.state != RUNNING:
            self._was_driven, self._cut_off = False, device.cause != STOPPED
        # After a fault an operation takes the plant as it finds it, and a run has it reset.
        tended = self._kind_of_reset == "manual" or (self._kind_of_reset == "auto" and not self._cut_off)
        if self._left_alone and tended and device.state == ARMED:
            self._left_alone = False
            self._put_back()  # as the person would have, before a manual reset
        self._catch_up()
        return self._physics.read()

    def _drive(self, values: Sequence[float]) -> None:
        self._was_driven = True
        super()._drive(values)

    def _safe(self) -> None:
        self._catch_up()
        self._let_go()
