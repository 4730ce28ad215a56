"""Simulated physics as a rig with no epochq firmware. Like a real one, it has no watchdog."""

import asyncio
import contextlib
import random
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.resources import files
from pathlib import Path
from string import Template as Text
from time import perf_counter

from epochq import eventloop
from epochq.drivers.bridge.formats import Format, LineSplitter, Template, by_topic
from epochq.drivers.bridge.orders import Orders
from epochq.drivers.broker import parse_address
from epochq.drivers.errors import BadLink, LinkError
from epochq.drivers.faults import Channel, Faults
from epochq.drivers.link import Received
from epochq.drivers.links import make_link
from epochq.drivers.mqtt_client import connect
from epochq.plants.continuous import Rig
from epochq.plants.emulator import LivePhysics

_IDLE_PERIODS = 3
_RECONNECT_S = 0.1


class PlainEmulator(LivePhysics, ABC):
    """`changed` gets "ready", and then "armed" and "safe" as the outputs go on and off.

    Nothing tells such a rig that an episode is over. So once it has been left off for a few periods, it is
    held at a start state until the next command, as a person would hold it.
    """

    def __init__(
        self, rig: Rig, orders: Orders, changed: Callable[[str], object], faults: Faults, seed: int
    ) -> None:
        super().__init__(rig, seed)
        self.orders, self.faults, self._changed = orders, faults, changed
        self._period_s = 1 / rig.task.rate_hz
        self._chance = random.Random(seed)
        self._outputs = dict.fromkeys(rig.task.actuators, 0.0)
        self._actuators = {actuator.name: actuator for actuator in orders.actuators}
        self._at_rest = {actuator.name: actuator.scaled(0.0) for actuator in orders.actuators}
        self._commanded_at = 0.0
        self._held = orders.reset != "none"

    @property
    def moving(self) -> bool:
        return any(self._outputs.values())

    @abstractmethod
    async def serve(self) -> None:
        """Until cancelled."""

    def _obey(self, form: Format, data: bytes) -> None:
        if data.decode(errors="replace") in self.orders.stop:
            self._set(dict.fromkeys(self._outputs, 0.0))
        elif (numbers := form.parse(data)) is not None:
            at_rest = numbers == form.parse(form.fill(self._at_rest))  # which rounding may have moved off 0
            named = zip(form.names, numbers, strict=True)
            self._set({name: 0.0 if at_rest else self._actuators[name].unscaled(n) for name, n in named})
            self._held, self._commanded_at = False, perf_counter()

    def _set(self, outputs: dict[str, float]) -> None:
        was_moving = self.moving
        self._outputs |= outputs
        self._drive(list(self._outputs.values()))
        if self.moving != was_moving:
            self._changed("armed" if self.moving else "safe")

    def _catch_up(self) -> None:
        idle = not self.moving and perf_counter() - self._commanded_at > _IDLE_PERIODS * self._period_s
        if self._held:
            self._time = perf_counter()
        elif idle and self.orders.reset != "none":
            self._held = True
            self._let_go()
            self._put_back()
        else:
            super()._catch_up()

    def _readings(self) -> dict[str, float]:
        """In the device's own units. A sensor that the task lacks reads 0."""
        self._catch_up()
        known = dict(
            zip((sensor.name for sensor in self._rig.task.sensors), self._physics.read(), strict=True)
        )
        return {sensor.name: sensor.unscaled(known.get(sensor.name, 0.0)) for sensor in self.orders.sensors}

    def _impaired(self, deliver: Received) -> Received:
        """Each line or message is treated as a frame is."""

        def deliver_each(data: bytes) -> None:
            for piece in filter(None, data.split(b"\0")):
                deliver(piece)

        channel = Channel(deliver_each, self.faults, self._chance)

        def send(data: bytes) -> None:
            channel.faults = self.faults
            channel.send(data + b"\0")

        return send

    async def _stream(self, outlets: dict[Format, Received], until: asyncio.Future[None]) -> None:
        due = perf_counter()
        while not until.done():
            readings = self._readings()
            for form, send in outlets.items():
                send(form.fill(readings))
            due = max(due + self._period_s, perf_counter())
            await eventloop.sleep(due - perf_counter())


class LinesEmulator(PlainEmulator):
    async def serve(self) -> None:
        orders, splitter = self.orders, LineSplitter(self.orders.newline)
        port = make_link(orders.url, orders.baud, as_device=True)
        self._send = self._impaired(lambda line: port.send(line + b"\r\n"))
        self._reads, self._writes = (
            [Template(text) for text in side] for side in (orders.read, orders.write)
        )
        hear, failed = self._impaired(self._hear), asyncio.get_running_loop().create_future()

        def received(data: bytes) -> None:
            try:
                for line in splitter.feed(data):
                    hear(line)
            except Exception as error:  # of a user's physics, which the event loop would only log
                failed.set_exception(error)

        try:
            await port.open(received, len)
            self._changed("ready")
            await self._stream({} if orders.query else dict.fromkeys(self._reads, self._send), failed)
            await failed
        finally:
            await port.close()

    def _hear(self, line: bytes) -> None:
        queries = [query.encode() for query in self.orders.query]
        if line not in queries:
            for template in self._writes:
                self._obey(template, line)
            return
        # Each query has one reply, and the last has all that remain.
        place, readings = queries.index(line), self._readings()
        for template in self._reads[place : None if line == queries[-1] else place + 1]:
            self._send(template.fill(readings))


class JsonEmulator(PlainEmulator):
    async def serve(self) -> None:
        """Only the first failure to connect is raised."""
        await self._serve_one_connection(lambda: self._changed("ready"))
        while True:
            await eventloop.sleep(_RECONNECT_S)
            with contextlib.suppress(LinkError):
                await self._serve_one_connection(int)

    async def _serve_one_connection(self, ready: Callable[[], object]) -> None:
        commands = by_topic(self.orders.actuators, self.orders.constants)
        inlets = {topic: self._impaired(partial(self._obey, form)) for topic, form in commands.items()}
        address = parse_address(self.orders.url)
        async with connect(address, lambda it: inlets[it.topic](it.payload), version_3=True) as client:
            for topic in commands:
                await client.subscribe(topic)
            ready()
            states = by_topic(self.orders.sensors, {}).items()
            outlets = {form: self._impaired(partial(client.publish_now, topic)) for topic, form in states}
            await self._stream(outlets, client.closed)


class DriverEmulator(LinesEmulator):
    """Writes a driver at the link's path, which reaches this process over a pty."""

    async def serve(self) -> None:
        path, task = Path(self.orders.url.partition(":")[2]), self._rig.task
        source = files("epochq.plants").joinpath("stand_in_driver.py.in").read_text("utf-8")
        sensors = [sensor.name for sensor in task.sensors]
        with tempfile.TemporaryDirectory() as folder:
            filled = Text(source).substitute(
                sensors=sensors,
                actuators=list(task.actuators),
                port=repr(f"{folder}/port"),
                baud=self.orders.baud,
                reset_s=self._rig.options.reset_s + (_IDLE_PERIODS + 1) * self._period_s,
            )
            try:
                if path.exists() and not path.read_bytes().startswith(source.partition("\n")[0].encode()):
                    raise BadLink(
                        f"{self.orders.url}: exists; name a new file, for `emulate` to write a driver in"
                    )
                path.write_text(filled, "utf-8")
            except OSError as error:
                raise BadLink(f"{self.orders.url}: cannot write a driver there: {error.strerror}") from None
            read, write = ([" ".join(f"{{{name}}}" for name in names)] for names in (sensors, task.actuators))
            self.orders = replace(
                self.orders,
                url=f"serial:{folder}/port",
                read=read,
                write=write,
                query=["read"],
                stop=["safe"],
            )
            try:
                await super().serve()
            finally:
                path.unlink(missing_ok=True)


EMULATORS: dict[str, type[PlainEmulator]] = {
    "lines": LinesEmulator,
    "json": JsonEmulator,
    "driver": DriverEmulator,
}
