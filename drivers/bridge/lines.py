"""A rig that speaks lines of text over a serial port: it streams its readings, or answers queries."""

import asyncio
from abc import abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from time import perf_counter

from epochq import eventloop
from epochq.drivers.bridge.formats import LONGEST_LINE, LineSplitter, Template, shown
from epochq.drivers.bridge.orders import Orders
from epochq.drivers.bridge.pacing import Answers, Series, Stream
from epochq.drivers.bridge.rig import TextRig
from epochq.drivers.device import Device
from epochq.drivers.errors import BadLink, LinkError
from epochq.drivers.link import Lost
from epochq.drivers.serial_link import SerialLink, port_in

_GREET_AGAIN_S = 1.0
_REPLY_S = 0.1
_LONGEST_QUEUE_S = 0.05
_DRAIN_S = 0.5
_SHORTEST_PATIENCE_S = 0.02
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

    async def start(self) -> Device:
        # Opening its port restarts an Arduino, and any byte would hold a Mega in its bootloader.
        await eventloop.until(lambda: self._recent, self.orders.boot_s)
        await self._greet()
        greeting = asyncio.create_task(self._greet_until_heard())
        try:
            return await self._listen()
        finally:
            greeting.cancel()

    async def close(self) -> bool:
        self._send_stop()
        await eventloop.until(lambda: not self._port.queued, _DRAIN_S)
        sent = self._connected and not self._port.queued
        await self._port.close()
        return sent

    @abstractmethod
    def _take(self, line: bytes, now: float) -> bool:
        """Say whether that line was of use."""

    async def _greet(self) -> None:
        self._send([line.encode() for line in self.orders.open])
        self._send_stop()

    async def _greet_until_heard(self) -> None:
        """A board that was still starting has missed the first greeting."""
        while True:
            await eventloop.sleep(_GREET_AGAIN_S + self._period_s)
            if not any(series.started for series in self._series):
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


class AnsweringRig(LinesRig):
    """Its replies are known by their order alone, so a sample counts only if that order is beyond doubt.

    Some devices, such as a TCLab, also answer each command with a line that looks like a reading: an echo.
    """

    def __init__(self, orders: Orders) -> None:
        super().__init__(orders)
        sensors = [self._signals[name] for template in self._reads for name in template.names]
        self._answers = Answers(sensors, self._period_s)
        self._series = [self._answers]
        self._awaited: deque[Template] = deque()
        self._numbers: list[float] = []
        self._asked_at = self._quiet_until = 0.0
        self._echoes = self._may_retract = self._asked_this_tick = False
        self._echoes_due = 0
        self._alarm: eventloop.Alarm | None = None

    async def close(self) -> bool:
        self._cancel_query()
        return await super().close()

    async def _greet(self) -> None:
        self._cancel_query()
        self._awaited.clear()
        self._echoes, self._echoes_due = False, 0
        if self.orders.open:
            self._send([line.encode() for line in self.orders.open])
            await eventloop.sleep(_REPLY_S)
        self._send_stop()
        self._echoes_due = len(self._stop)
        await eventloop.sleep(_REPLY_S)
        self._echoes, self._echoes_due = self._echoes_due < len(self._stop), 0
        self._ask()

    def _drive(self, values: Sequence[float]) -> None:
        super()._drive(values)
        if self._asked_this_tick:  # a command marks a tick, and the next query is timed from it
            self._asked_this_tick = False
            self._ask_in(self._period_s - self._answers.longest_gap_s)

    def _send(self, lines: Sequence[bytes]) -> None:
        super()._send(lines)
        self._may_retract = False
        if self._echoes:
            self._awaited.clear()  # were an overdue reply lost, the echo would pass for it
            self._echoes_due = len(lines)

    def _ask(self) -> None:
        now, lead_s = perf_counter(), self._answers.longest_gap_s
        if now >= self._quiet_until:
            self._awaited, self._numbers, self._asked_at = deque(self._reads), [], now
            patience_s = (
                3 * max(lead_s, *self._answers.reply_times) if self._answers.started else _GREET_AGAIN_S
            )
            self._quiet_until = now + max(_SHORTEST_PATIENCE_S, patience_s)
            super()._send([line.encode() for line in self.orders.query])
        self._asked_this_tick = True
        self._ask_in(max(lead_s, self._period_s / 4) if self._in_force is None else 1.5 * self._period_s)

    def _ask_in(self, seconds: float) -> None:
        self._cancel_query()
        if seconds > 0:
            self._alarm = eventloop.Alarm(perf_counter() + seconds, self._ask)
        else:
            self._ask()

    def _cancel_query(self) -> None:
        if self._alarm:
            self._alarm.cancel()

    def _take(self, line: bytes, now: float) -> bool:
        if all(template.parse(line) is None for template in self._reads):
            return False
        if self._echoes_due:
            self._echoes_due -= 1
            return True
        if not self._awaited:
            if self._may_retract:  # one reply too many, so the others may have been out of step
                self._may_retract = False
                self._answers.retract()
            return False
        if (numbers := self._awaited[0].parse(line)) is None:
            return False
        self._awaited.popleft()
        self._numbers += numbers
        if not self._awaited:
            self._quiet_until = 0.0
            self._answers.reply_times.append(now - self._asked_at)
            self._may_retract = self._answers.add(self._numbers, now)
        return True

    def _explain_absence(self, series: Series) -> LinkError:
        queries = " and ".join(map(repr, self.orders.query))
        silence = (
            f"the device does not answer {queries}; is it powered, and are link.baud and link.newline right?"
        )
        return self._mismatch(self._reads, silence)


def rig_for(orders: Orders) -> LinesRig:
    return AnsweringRig(orders) if orders.query else StreamingRig(orders)
