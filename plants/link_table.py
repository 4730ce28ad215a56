"""A config's [link] table, and how a device's names and errors are matched to ours."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from pydantic import Field

from epochq.controller.errors import BadInput, PlantFault
from epochq.controller.settings import Settings, parse
from epochq.drivers.conversation import CONNECT_S, DEFAULT_WATCHDOG_S
from epochq.drivers.device import MAX_WATCHDOG_MS
from epochq.drivers.errors import BadLink, LinkError
from epochq.drivers.link import DEFAULT_BAUD
from epochq.drivers.protocol import Welcome
from epochq.plants.task import Task

_MAX_WATCHDOG_S = MAX_WATCHDOG_MS / 1000


class LinkTable(Settings):
    url: str
    baud: int = Field(DEFAULT_BAUD, ge=2400, le=12_000_000)
    reset: Literal["auto", "manual"] | None = None
    """Left out: automatic if the device has a reset of its own."""
    watchdog_s: float | None = Field(None, ge=0.01, le=_MAX_WATCHDOG_S)
    reset_timeout_s: float = Field(30.0, gt=0)
    connect_s: float = Field(CONNECT_S, ge=0.1, le=50)
    reconnect_s: float = Field(20.0, ge=0)

    def watchdog_for(self, period_s: float) -> float:
        """100 ms, or three periods of a slow loop."""
        watchdog_s = self.watchdog_s or min(max(DEFAULT_WATCHDOG_S, 3 * period_s), _MAX_WATCHDOG_S)
        if watchdog_s < 2 * period_s:
            raise BadInput(
                f"link.watchdog_s: {watchdog_s:g} s would stop the device between ticks; "
                f"at {1 / period_s:g} Hz it must be at least {2 * period_s:g}"
            )
        return watchdog_s


def link_table(values: Mapping[str, Any]) -> LinkTable:
    if "url" not in values:
        raise BadInput("link.url: missing; give --link serial:PORT or --link mqtt://HOST:PORT/NAME")
    return parse(LinkTable, values, "link")


def wiring(task: Task, welcome: Welcome) -> tuple[list[int], list[tuple[float, ...]]]:
    """Where each of the task's sensors is in a sample, and each action's values in the device's order.

    A device may have sensors that the task does not use.
    """
    sensors = [sensor.name for sensor in task.sensors]
    for what, ours, theirs, fit in (
        ("sensors", sensors, welcome.sensors, set(sensors) <= set(welcome.sensors)),
        ("actuators", task.actuators, welcome.actuators, set(task.actuators) == set(welcome.actuators)),
    ):
        if not fit:
            raise BadInput(
                f"the device's {what} ({', '.join(theirs)}) do not match the task's ({', '.join(ours)})"
            )
    order = [task.actuators.index(name) for name in welcome.actuators]
    actions = [tuple(values[index] for index in order) for values in task.action_values]
    return [welcome.sensors.index(name) for name in sensors], actions


@contextlib.contextmanager
def link_errors() -> Iterator[None]:
    """Turn the drivers' errors into those that have an exit status."""
    try:
        yield
    except LinkError as error:
        raise (BadInput if isinstance(error, BadLink) else PlantFault)(str(error)) from None
