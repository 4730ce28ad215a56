"""Drives one action for a moment. The device's own reset is not used: it may rest on the signs in doubt."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter

from epochq.controller.plant import Sensor
from epochq.drivers import device, protocol
from epochq.drivers.conversation import Conversation
from epochq.drivers.errors import LinkError
from epochq.drivers.protocol import Sample
from epochq.plants.link_table import wiring
from epochq.plants.task import Task

_CHECK_S = 0.01
_LONGEST_REST_S = 1.0


@dataclass(frozen=True)
class Jog:
    action: str
    values: dict[str, float]
    seconds: float
    """How long it was driven: 0 if it was not."""
    before: dict[str, float | None]
    after: dict[str, float | None]
    change: dict[str, float | None]
    """None where a sensor failed."""
    at_rest: dict[str, float | None]
    """How far each sensor wandered just before, with nothing driven: its noise and drift."""
    hazard: str | None
    """Why it was cut short, or never started."""

    def moved(self, sensor: str) -> bool:
        """Whether the change stands out from noise and drift."""
        change = self.change[sensor]
        return change is not None and abs(change) > (self.at_rest[sensor] or 0.0)


async def jog_action(session: Conversation, task: Task, action: int, seconds: float) -> Jog:
    """However this ends, the device has been told to stop."""
    try:
        await session.arm()
        columns, actions = wiring(task, session.welcome)

        def readings(sample: Sample) -> list[float]:
            return [sample.readings[column] for column in columns]

        resting = [readings(sample) for sample in await _rest(session, min(seconds, _LONGEST_REST_S))]
        before = resting[-1]
        body, driven_s = protocol.values(actions[action]), 0.0
        round_trip_s = session.round_trips[-1]
        period_s = min(max(_CHECK_S, round_trip_s), session.watchdog_s / 3)
        hazard, began = task.hazard(before), perf_counter()
        session.samples.clear()
        while not hazard and driven_s < seconds:
            session.send(device.EXCHANGE, body)
            await asyncio.sleep(min(period_s, seconds - driven_s))
            driven_s = perf_counter() - began
            while session.samples and not hazard:
                session.require_armed(sample := session.samples.popleft())
                hazard = task.hazard(readings(sample))
            if session.unanswered_s() > session.watchdog_s + round_trip_s:
                raise session.failure or LinkError(f"{session.link}: the device stopped answering")
    finally:
        await session.stop()
    after = readings(await session.sample())
    return Jog(
        task.action_names[action],
        dict(zip(task.actuators, task.action_values[action], strict=True)),
        driven_s,
        _named(task, before),
        _named(task, after),
        _named(task, list(map(_change, task.sensors, before, after))),
        _named(task, list(map(_spread, task.sensors, zip(*resting, strict=True)))),
        hazard,
    )


async def _rest(session: Conversation, seconds: float) -> list[Sample]:
    samples, until = [], perf_counter() + seconds
    while True:
        session.require_armed(sample := await session.sample())
        samples.append(sample)
        if perf_counter() >= until:
            return samples
        await asyncio.sleep(min(_CHECK_S, session.watchdog_s / 3))


def _spread(sensor: Sensor, values: Sequence[float]) -> float:
    offsets = [_change(sensor, values[0], value) for value in values]
    return max(offsets) - min(offsets)


def _change(sensor: Sensor, old: float, new: float) -> float:
    turned = sensor.wraps and math.isfinite(new - old)
    return math.remainder(new - old, sensor.high - sensor.low) if turned else new - old


def _named(task: Task, numbers: Sequence[float]) -> dict[str, float | None]:
    return {s.name: n if math.isfinite(n) else None for s, n in zip(task.sensors, numbers, strict=True)}
