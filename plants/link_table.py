"""A config's [link] table, and how a device's names and errors are matched to ours."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from pydantic import Field

from epochq.controller.errors import BadInput, PlantFault
from epochq.controller.settings import parse
from epochq.drivers import protocol
from epochq.drivers.bridge.link import UNGUARDED, BridgeLink
from epochq.drivers.bridge.orders import Orders
from epochq.drivers.conversation import Conversation
from epochq.drivers.errors import BadLink, LinkError
from epochq.drivers.link import DEFAULT_BAUD
from epochq.drivers.links import make_link
from epochq.drivers.protocol import Sample, Welcome
from epochq.drivers.requester import CONNECT_S
from epochq.drivers.timing import LONGEST_WATCHDOG_S
from epochq.plants.bridge_table import BridgeTable
from epochq.plants.task import Task

log = logging.getLogger("epochq")


class LinkTable(BridgeTable):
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

    def orders(self, task: Task | None, *, drives: bool = True) -> Orders:
        """For a table that is `bridged`. One that only reads the rig need not say how to drive it."""
        orders = self._orders(task, drives, baud=self.baud, connect_s=self.connect_s, reset=self.reset)
        if task:
            match_names(
                task, [each.name for each in orders.sensors], [each.name for each in orders.actuators]
            )
        return orders

    def conversation(self, task: Task | None = None, *, drives: bool = True) -> Conversation:
        link = (
            BridgeLink(self.orders(task, drives=drives)) if self.bridged else make_link(self.url, self.baud)
        )
        return Conversation(link, self.watchdog_s, self.connect_s)


def link_table(values: Mapping[str, Any]) -> LinkTable:
    if "url" not in values:
        raise BadInput("link.url: missing; give --link serial:PORT or --link mqtt://HOST:PORT/NAME")
    table = parse(LinkTable, values, "link")
    table.check_protocol()
    return table


def warn_if_unguarded(conversation: Conversation) -> None:
    if not conversation.link.guarded:
        log.warning(UNGUARDED)


def match_names(task: Task, sensors: Sequence[str], actuators: Sequence[str]) -> None:
    """Refuse a device that does not have the task's."""
    wanted = [sensor.name for sensor in task.sensors]
    for what, ours, theirs, fit in (
        ("sensors", wanted, sensors, set(wanted) <= set(sensors)),
        ("actuators", task.actuators, actuators, set(task.actuators) == set(actuators)),
    ):
        if not fit:
            raise BadInput(
                f"the device's {what} ({', '.join(theirs)}) do not match the task's ({', '.join(ours)})"
            )


class Wiring:
    """Between the task's order of sensors and actuators, and the device's. It may have spare sensors."""

    def __init__(self, task: Task, welcome: Welcome) -> None:
        sensors = [sensor.name for sensor in task.sensors]
        match_names(task, welcome.sensors, welcome.actuators)
        if any(
            abs(value) > protocol.LARGEST_FLOAT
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
