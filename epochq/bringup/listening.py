"""Listens to an unknown port or topic. It sends nothing of its own: any byte might be a command there."""

import re
from collections import Counter, deque
from collections.abc import Callable
from time import perf_counter

from epochq import eventloop
from epochq.bringup.guessing import json_table, lines_table
from epochq.drivers.bridge.formats import LONGEST_MESSAGE, LineSplitter, shown
from epochq.drivers.broker import TOPIC_LEVEL, parse_address
from epochq.drivers.errors import BadLink, LinkError
from epochq.drivers.mqtt_client import Message, connect
from epochq.drivers.serial_link import SerialLink, port_in
from epochq.plants.link_table import LinkTable
from epochq.plants.task import Task

SCHEMES = ("serial", "mqtt", "mqtts")

_ENOUGH = 6
_MOST_LINES, _MOST_TOPICS = 400, 32
_EACH_BAUD_S = 1.2
_OURS = ("epochq/", "epochq-link/")


class Unheard(LinkError):
    """Nothing came that a [link] table could read."""


def needs_listening(table: LinkTable, task: Task | None) -> bool:
    """Whether too little is known of the device to speak to it."""
    if table.scheme == "serial":
        return not table.read and (table.protocol == "lines" or not (table.protocol or task))
    if table.scheme not in SCHEMES or table.protocol == "epochq":
        return False
    if table.protocol == "json":
        return not (task and (table.state_topic or table.sensors))
    return not TOPIC_LEVEL.fullmatch(_split(table.url)[1])


async def listen(table: LinkTable, task: Task | None, seconds: float) -> str:
    """A [link] table that reads the device."""
    if table.scheme == "serial":
        return await _Port(table, task).listen(seconds)
    return await _listen_to_broker(table, task, seconds)


class _Port:
    def __init__(self, table: LinkTable, task: Task | None) -> None:
        self._table, self._task = table, task
        self._port = SerialLink(port_in(table.url.strip()), table.baud)
        self._forget()

    async def listen(self, seconds: float) -> str:
        table, port = self._table, self._port
        await port.open(self._received, len)
        try:
            await eventloop.until(lambda: self._lines, table.boot_s)  # opening it restarts an Arduino
            await self._collect(seconds)
            if self._lines or self._splitter.unfinished:
                await self._collect(table.connect_s, lambda: len(self._lines) >= _ENOUGH)
            heard = self._lines[-1] if self._lines else self._splitter.unfinished
            if found := self._guess(table.baud):
                return found
            if self._garbled > _ENOUGH and perf_counter() - self._heard_at < _EACH_BAUD_S:
                for baud in port.other_bauds():
                    self._forget()
                    await self._collect(
                        _EACH_BAUD_S, lambda: not self._garbled and len(self._lines) >= _ENOUGH
                    )
                    if found := self._guess(baud):
                        return found
        finally:
            await port.close()
        if heard:
            raise Unheard(f"{port}: the device sends {shown(heard)}, but no steady lines of numbers")
        raise Unheard(f"{port}: the device sends nothing; if it has to be asked, set link.query")

    async def _collect(self, seconds: float, done: Callable[[], bool] = bool) -> None:
        """Only the lines that the user gave are sent."""
        for count in range(_ENOUGH):
            for line in self._table.query if count else self._table.open:
                self._port.send((line + self._table.newline).encode())
            await eventloop.until(done, seconds / _ENOUGH)

    def _guess(self, baud: int) -> str | None:
        lines = list(self._lines)[0 if self._table.query else 1 :]  # the first may lack its start
        return lines_table(self._table, baud, lines, self._task)

    def _received(self, data: bytes) -> None:
        self._lines += self._splitter.feed(data)
        self._garbled += sum(not (byte in b"\t\r\n" or 32 <= byte < 127) for byte in data)
        self._heard_at = perf_counter()

    def _forget(self) -> None:
        self._splitter = LineSplitter(self._table.newline)
        self._lines: deque[bytes] = deque(maxlen=_MOST_LINES)
        self._garbled, self._heard_at = 0, 0.0


async def _listen_to_broker(table: LinkTable, task: Task | None, seconds: float) -> str:
    broker, path = _split(table.url)
    address = parse_address(broker)
    topics = table.state_topic or (path if path.endswith("#") else f"{path}/#".lstrip("/"))
    counts, latest, retained = Counter[str](), dict[str, bytes](), dict[str, bytes]()

    def receive(message: Message) -> None:
        kept = retained if message.retain else latest
        if not message.topic.startswith(_OURS) and (message.topic in kept or len(kept) < _MOST_TOPICS):
            kept[message.topic] = message.payload[: LONGEST_MESSAGE + 1]
            counts[message.topic] += not message.retain

    async with connect(address, receive, version_3=True) as client:
        try:
            await client.subscribe(topics)
        except ValueError:
            raise BadLink(f"{address}: {topics!r:.60} is not a topic") from None
        await eventloop.sleep(seconds)
        await eventloop.until(lambda: latest, table.connect_s)
    busiest_first = {topic: latest[topic] for topic, count in counts.most_common() if count}
    if found := json_table(str(address), busiest_first, task):
        return found
    for topic, payload in busiest_first.items():
        raise Unheard(f"{address}: {topic!r} carries {shown(payload)}, which holds no number")
    for topic, payload in retained.items():
        raise Unheard(f"{address}: {topic!r} has only a retained message, which may be old: {shown(payload)}")
    raise Unheard(f"{address}: nothing arrives on {topics}; for the epochq firmware, give {address}/NAME")


def _split(url: str) -> tuple[str, str]:
    """The broker, and the topic or the name after it."""
    parts = re.fullmatch(r"([^/@]*//[^/@]*)/([^@]*)", url.strip())
    return (parts[1], parts[2].strip("/")) if parts else (url, "")
