"""A config's [link] table, and how a device's names and errors are matched to ours."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from pydantic import Field

from epochq.controller.errors import BadInput, PlantFault
from epochq.controller.settings import Settings, parse
from epochq.drivers import protocol
from epochq.drivers.conversation import Conversation
from epochq.drivers.errors import BadLink, LinkError
from epochq.drivers.link import DEFAULT_BAUD
from epochq.drivers.links import make_link
from epochq.drivers.protocol import Sample, Welcome
from epochq.drivers.requester import CONNECT_S
from epochq.drivers.timing import LONGEST_WATCHDOG_S
from epochq.plants.task import Task

_LARGEST_FLOAT = 3.4e38


class LinkTable(Settings):
    url: str
    baud: int = Field(DEFAULT_BAUD, ge=2400, le=12_000_000)
    reset: Literal["auto", "manual", "none"] | None = None
    """Left out: automatic if the device has a reset of its own."""
    watchdog_s: float | None = Field(None, ge=0.01, le=LONGEST_WATCHDOG_S)
    """Left out: fitted to the link."""
    reset_timeout_s: float = Field(30.0, gt=0)
    connect_s: float = Field(CONNECT_S, ge=0.1, le=50)
    reconnect_s: float = Field(20.0, ge=0)

    def reset_for(self, welcome: Welcome) -> str:
        return self.reset or ("auto" if welcome.can_reset else "manual")

    def conversation(self) -> Conversation:
        return Conversation(make_link(self.url, self.baud), self.watchdog_s, self.connect_s)


def link_table(values: Mapping[str, Any]) -> LinkTable:
    if "url" not in values:
        raise BadInput("link.url: missing; give --link serial:PORT or --link mqtt://HOST:PORT/NAME")
    return parse(LinkTable, values, "link")


class Wiring:
    """Between the task's order of sensors and actuators, and the device's. It may have spare sensors."""

    def __init__(self, task: Task, welcome: Welcome) -> None:
        sensors = [sensor.name for sensor in task.sensors]
        for what, ours, theirs, fit in (
            ("sensors", sensors, welcome.sensors, set(sensors) <= set(welcome.sensors)),
            ("actuators", task.actuators, welcome.actuators, set(task.actuators) == set(welcome.actuators)),
        ):
            if not fit:
                raise BadInput(
                    f"the device's {what} ({', '.join(theirs)}) do not match the task's ({', '.join(ours)})"
                )
        if any(
            abs(value) > _LARGEST_FLOAT
            for row in (*task.action_values, *task.actuator_ranges)
            for value in row
        ):
            raise BadInput("task: an actuator's value is too large for the 32-bit floats of a link")
        self._columns = [welcome.sensors.index(name) for name in sensors]
        self._order = [task.actuators.index(name) for name in welcome.actuators]

    def readings(self, sample: Sample) -> list[float]:
        return [sample.readings[column] for column in self._columns]

    def command(self, values: Sequence[float]) -> bytes:
        return protocol.values([values[index] for index in self._order])


@contextlib.contextmanager
def link_errors() -> Iterator[None]:
    """Turn the drivers' errors into those that have an exit status."""
    try:
        yield
    except LinkError as error:
        raise (BadInput if isinstance(error, BadLink) else PlantFault)(str(error)) from None
