"""A rig that speaks lines of text over a serial port, and the kind that streams its readings."""

import asyncio
from abc import abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from time import perf_counter

from epochq import eventloop
from epochq.drivers.bridge.formats import LONGEST_LINE, LineSplitter, Template, shown
from epochq.drivers.bridge.orders import Orders
from epochq.drivers.bridge.pacing import Series, Stream
from epochq.drivers.bridge.rig import TextRig
from epochq.drivers.errors import BadLink, LinkError
from epochq.drivers.link import Lost
from epochq.drivers.serial_link import SerialLink, port_in

_GREET_AGAIN_S = 1.0
_LONGEST_QUEUE_S = 0.05
_DRAIN_S = 0.5
_SHOWN_LINES = 3


class LinesRig(TextRig):
    def __init__(self, orders: Orders) -> None:
        super().__init__(orders)
        self._port = SerialLink(port_in(orders.url), orders.baud)
        self._reads = [Template(text) for text in orders.read]
        self._writes = [Template(text) for text in orders.write]
        self._stop = [line.encode() for line in orders.stop] or self._filled(self._at_rest)
        is_text = any(orders.newline in text for text in orders.read)
        self._splitter = LineSplitter("\n" if is_text else orders.newline)
        self._recent: deque[bytes] = deque(maxlen=_SHOWN_LINES)
        self._queued_since: float | None = None
        self._connected = False

    async def connect(self, lost: Lost) -> None:
        def unplugged(reason: str) -> None:
            self._connected = False
            lost(reason)

        await self._port.open(self._received, unplugged)
        self._connected = True

    async def close(self) -> bool:
        self._send_stop()
        await eventloop.until(lambda: not self._port.queued, _DRAIN_S)
        sent = self._connected and not self._port.queued
        await self._port.close()
        return sent

    @abstractmethod
    def _take(self, line: bytes, now: float) -> bool:
        """Say whether that line was of use."""

    async def _make_contact(self) -> None:
        # Opening its port restarts an Arduino, and any byte would hold a Mega in its bootloader.
        await eventloop.until(lambda: self._recent, self.orders.boot_s)
        await self._greet()
        greeting = asyncio.create_task(self._greet_until_heard())
        try:
            await self._await_samples()
        finally:
            greeting.cancel()

    async def _greet(self) -> None:
        self._send([line.encode() for line in self.orders.open])
        self._send_stop()

    async def _greet_until_heard(self) -> None:
        """A board that was still starting has missed the first greeting."""
        while True:
            await eventloop.sleep(_GREET_AGAIN_S + self._period_s)
            if not any(self._series):
                await self._greet()

    def _received(self, data: bytes) -> None:
        now = perf_counter()
        for line in self._splitter.feed(data):
            if len(line) > LONGEST_LINE or not self._take(line, now):
                self._reject(line)
            self._recent.append(line)

    def _send(self, lines: Sequence[bytes]) -> None:
        if lines:
            self._port.send(b"".join(line + self.orders.newline.encode() for line in lines))

    def _send_command(self, values: Mapping[str, float]) -> None:
        self._queued_since = (self._queued_since or perf_counter()) if self._port.queued else None
        if self._port.torn or (self._queued_since and perf_counter() - self._queued_since > _LONGEST_QUEUE_S):
            raise LinkError("commands queue up in the port; raise link.baud, or lower task.rate_hz")
        self._send(self._filled(values))

    def _send_stop(self) -> None:
        if self._port.torn or self._queued_since:  # the stop must not wait behind old commands
            self._port.discard_queue()
            self._port.send(self.orders.newline.encode())
            self._queued_since = None
        self._send(self._stop)

    def _filled(self, values: Mapping[str, float]) -> list[bytes]:
        return [template.fill(values) for template in self._writes]

    def _mismatch(self, templates: Sequence[Template], silence: str) -> LinkError:
        arrived = dict.fromkeys(self._recent or filter(None, [self._splitter.unfinished]))
        if not arrived:
            return LinkError(silence)
        hint = "" if self._recent else ", with no line ending (link.newline)"
        if not b"".join(arrived).isascii():
            hint += f"; is its baud rate {self.orders.baud} (link.baud)?"
        wanted, lines = " and ".join(map(str, templates)), ", ".join(map(shown, arrived))
        return BadLink(f"link.read: nothing matches {wanted}; the device sends {lines}{hint}")


class StreamingRig(LinesRig):
    def __init__(self, orders: Orders) -> None:
        super().__init__(orders)
        self._series = [
            Stream([self._signals[name] for name in template.names], self._period_s)
            for template in self._reads
        ]

    def _take(self, line: bytes, now: float) -> bool:
        for template, series in zip(self._reads, self._series, strict=True):
            if (numbers := template.parse(line)) is not None:
                return not self._recent or series.add(numbers, now)  # the first line may lack its start
        return False

    def _explain_absence(self, series: Series) -> LinkError:
        return self._mismatch(
            [self._reads[self._series.index(series)]],
            "the device sends nothing; is it on this port? If it has to be asked, set link.query",
        )
