"""A rig that a Python file drives: the `rig.py` that `epochq init` writes, or just its functions."""

import contextlib
import importlib.util
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from epochq.drivers import device, protocol
from epochq.drivers.bridge.orders import Orders
from epochq.drivers.bridge.rig import Rig
from epochq.drivers.errors import BadLink, LinkError
from epochq.drivers.link import Lost

_HANG_CHECK_S = 0.02


class DriverRig(Rig):
    def __init__(self, orders: Orders) -> None:
        super().__init__(orders)
        self._path = Path(orders.url.partition(":")[2]).resolve()
        self._safe: Callable[[], object] | None = None

    async def connect(self, lost: Lost) -> None:
        if not self._path.is_file():
            raise BadLink("no such file")
        with self._blaming(BadLink):
            self._module = self._load()
        self._safe = self._function("safe")

    async def start(self) -> device.Device:
        module, orders = self._module, self.orders
        sensors = getattr(module, "SENSORS", [sensor.name for sensor in orders.sensors])
        actuators = getattr(module, "ACTUATORS", [actuator.name for actuator in orders.actuators])
        optional = {name for name in ("reset", "emergency") if getattr(module, name, None)}
        if isinstance(made := getattr(module, "device", None), device.Device):
            sensors, actuators = made.sensors, made.actuators
            if not made.can_reset and orders.reset != "auto":  # as `init` writes it, with a blank `reset`
                optional.discard("reset")
        if not (sensors and actuators):
            raise BadLink("it has no SENSORS and ACTUATORS, so name a config whose task gives them")
        functions = {name: self._function(name) for name in ("read", "drive", "safe", *optional)}
        with self._blaming(BadLink):
            served = device.Device(sensors, actuators, **functions)
            served.receive(protocol.request(device.POLL, 0, 1, 0))
        threading.Thread(target=_cut_off_when_hung, args=[served], daemon=True).start()
        return served

    async def close(self) -> bool:
        if self._safe:
            with contextlib.suppress(LinkError):
                self._safe()
                return True
        return False

    def _load(self) -> ModuleType:
        sys.modules["epochq_device"] = device
        sys.path.insert(0, str(self._path.parent))  # it may import its neighbours, as a script can
        spec = importlib.util.spec_from_file_location("epochq_driver", self._path)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def _function(self, name: str) -> Any:
        if not callable(function := getattr(self._module, name, None)):
            raise BadLink(f"it has no function {name}; a driver has read(), drive(values) and safe()")

        def call(*arguments: object) -> Any:
            with self._blaming(LinkError):
                return function(*arguments)

        return call

    @contextlib.contextmanager
    def _blaming(self, kind: type[LinkError]) -> Iterator[None]:
        try:
            yield
        except LinkError as error:
            raise kind(str(error)) from None
        except (Exception, SystemExit) as error:
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(self._path)]
            place = f"line {frames[-1].lineno}: " if frames else ""
            raise kind(f"{place}{type(error).__name__}: {error}") from None


def _cut_off_when_hung(served: device.Device) -> None:
    """The watchdog runs between the driver's calls, and one of those may never return."""
    while True:
        time.sleep(_HANG_CHECK_S)
        with contextlib.suppress(LinkError):
            served.cut_off_if_overdue()
