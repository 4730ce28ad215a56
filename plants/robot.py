"""A task joined to a real machine behind a link.

Every episode starts the same way, whatever ended the last: handshake, arm, reset, check the start state.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import replace
from time import perf_counter
from typing import Any

from epochq.controller.errors import BadInput, EpisodeFault, PlantFault
from epochq.controller.plant import Observation, Plant, Step
from epochq.drivers import device, protocol
from epochq.drivers.conversation import Conversation
from epochq.drivers.errors import BadLink, LinkError, Refused
from epochq.drivers.links import make_link
from epochq.drivers.pacer import Pacer, lag_for, usual
from epochq.drivers.protocol import Sample
from epochq.plants.link_table import link_errors, link_table, wiring
from epochq.plants.person import press_enter
from epochq.plants.task import Task

log = logging.getLogger("epochq")

_BAD_STARTS = 3
_BROKEN_RESETS = 5
_ROUND_TRIPS = 8
_RESET_POLL_S = 0.005
_LARGEST_FLOAT = 3.4e38


class Robot(Plant):
    """`settings` is the [link] table. `ask` shows a request for a manual reset, and waits for it."""

    def __init__(
        self, task: Task, settings: Mapping[str, Any], ask: Callable[[str], Awaitable[None]] = press_enter
    ) -> None:
        self.task, self.settings, self._ask = task, link_table(settings), ask
        self.spec = replace(task.spec, reset_timeout_s=None)
        if any(abs(value) > _LARGEST_FLOAT for values in task.action_values for value in values):
            raise BadInput("task.actions: a value is too large for the 32-bit floats of a link")
        with link_errors():
            self.session = Conversation(make_link(self.settings.url, self.settings.baud))
        self.health = self._health = _Health(self.session)
        self._pacer: Pacer | None = None
        self._lag: int | None = None
        self._step = Step(())
        self._action = 0
        self._holding = False

    async def open(self) -> None:
        self.session.watchdog_s = self.settings.watchdog_for(self.context.period_s)
        with link_errors():
            await self.session.open(self.settings.connect_s)
        self._wire()

    async def reset(self) -> Observation:
        await self.stop()
        problem, bad_starts, broken = None, 0, 0
        with link_errors():
            while True:
                await self._reach()
                if self._manual:
                    reason = f"That is no start state: {problem}. " if problem else ""
                    await self._ask(f"{reason}Put the rig back at its start and press Enter.")
                try:
                    start = await self._arm_and_reset()
                except (BadLink, Refused):
                    raise
                except LinkError as failure:
                    await self.session.stop()
                    problem, broken = None, broken + 1
                    if broken == _BROKEN_RESETS:
                        raise PlantFault(f"{broken} resets in a row were cut short: {failure}") from None
                    log.warning("the reset was cut short, and starts again: %s", failure)
                    continue
                readings = [start.readings[column] for column in self._columns]
                if not (problem := self.task.start_problem(readings)):
                    self._begin(start, readings)
                    return readings
                await self.session.stop()
                bad_starts += 1
                if bad_starts == _BAD_STARTS and not self._manual:
                    raise PlantFault(f"{bad_starts} resets in a row ended outside the start state: {problem}")

    def apply(self, action: int) -> None:
        if self._pacer is None:
            raise PlantFault("the robot was stepped after its episode ended; reset it first")
        # An action chosen without a new sample is not sent: the last one is repeated.
        if not self._holding:
            self._action = action
        self._pacer.command(self._commands[self._action], self._action)

    async def observe(self) -> Step:
        pacer, step = self._pacer, self._step
        if pacer is None:
            raise PlantFault("the robot was observed after its episode ended; reset it first")
        try:
            sample = await pacer.sample()
        except LinkError as failure:
            self._pacer = None
            raise (PlantFault if isinstance(failure, Refused) else EpisodeFault)(str(failure)) from None
        self._holding = sample is None
        if sample is None:
            self._health.counts["missing_samples"] += 1
            step.reward, step.stale = 0.0, True
            return step
        readings = [sample.readings[column] for column in self._columns]
        if not math.isfinite(sum(readings)):
            self._pacer = None
            raise EpisodeFault(f"a sensor failed: {self.task.hazard(readings)}")
        step.observation, step.applied, step.stale = readings, pacer.applied, not pacer.sound
        action = self._action if pacer.applied is None else pacer.applied
        step.reward, step.terminated = self.task.judge(readings, self.spec.command(action))
        if step.terminated:
            self._pacer = None
            self.session.send(device.STOP)  # before the learner has its turn
        return step

    async def stop(self) -> None:
        self._pacer = None
        await self.session.stop()

    async def close(self) -> None:
        await self.session.close()

    def _wire(self) -> None:
        welcome = self.session.welcome
        self._columns, actions = wiring(self.task, welcome)
        self._commands = [protocol.values(values) for values in actions]
        if self.settings.reset == "auto" and not welcome.can_reset:
            raise BadInput('link.reset: is "auto", but the device has no reset of its own')
        self._manual = self.settings.reset == "manual" or not welcome.can_reset

    async def _reach(self) -> None:
        """Hear from the device, making the link again if need be."""
        session, limit_s = self.session, self.settings.reconnect_s
        with contextlib.suppress(LinkError):
            await session.hello()
            return self._wire()
        log.warning("%s: the link is down; trying to make it again for %g s", session.link, limit_s)
        deadline = perf_counter() + limit_s
        while True:
            await session.close()
            try:
                await session.open(self.settings.connect_s, try_bauds=False)
                break
            except LinkError as failure:
                if perf_counter() > deadline:
                    raise PlantFault(f"the link did not come back in {limit_s:g} s: {failure}") from None
            await asyncio.sleep(0.1)
        self._health.counts["reconnects"] += 1
        log.warning("%s: the link is back", session.link)
        return self._wire()

    async def _arm_and_reset(self) -> Sample:
        session = self.session
        session.round_trips.clear()
        sample = await session.arm()
        self._wire()  # `arm` shook hands again, perhaps with new firmware
        while len(session.round_trips) < (_ROUND_TRIPS if self._lag is None else 2):
            session.require_armed(sample := await session.sample())
        if self._manual:
            return sample
        deadline = perf_counter() + self.settings.reset_timeout_s
        while sample.state != device.RUNNING:
            if perf_counter() > deadline:
                await session.stop()
                limit = f"{self.settings.reset_timeout_s:g} s (link.reset_timeout_s)"
                raise PlantFault(f"{session.link}: the reset timed out after {limit}")
            if sample.state == device.ARMED:
                sample = await session.start_reset()
            else:
                await asyncio.sleep(_RESET_POLL_S)
                sample = await session.sample()
            session.require_armed(sample)
        return sample

    def _begin(self, start: Sample, readings: list[float]) -> None:
        round_trip_s, period_s = usual(self.session.round_trips), self.context.period_s
        lag = lag_for(round_trip_s, period_s, self._lag)
        if lag and self._lag is None:
            log.info(
                "the link's round trip is %.1f ms, so actions are %d tick(s) late", round_trip_s * 1e3, lag
            )
        self._lag = lag
        self._health.counts.update(round_trip_ms=round_trip_s * 1e3, lag_ticks=lag)
        self._pacer = Pacer(self.session, start, period_s, round_trip_s, lag)
        self._step, self._holding = Step(readings), False


class _Health(Mapping[str, float]):
    """Reads the session's counters when asked, so that a tick need not copy them."""

    def __init__(self, session: Conversation) -> None:
        self.counts: dict[str, float] = dict.fromkeys(
            ("missing_samples", "reconnects", "round_trip_ms", "lag_ticks"), 0
        )
        self._session = session

    def _all(self) -> dict[str, float]:
        session = self._session
        return self.counts | {
            "requests": session.asked,
            "unanswered": session.asked - session.answered,
            "corrupt_frames": session.decoder.rejected,
            "old_frames": session.discarded,
        }

    def __getitem__(self, key: str) -> float:
        return self._all()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def __len__(self) -> int:
        return len(self._all())
