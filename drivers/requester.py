"""Numbered requests to one device over any link, and their replies. Every wait has a deadline."""

import asyncio
import secrets
from collections import deque
from collections.abc import Iterator
from time import perf_counter

from epochq.drivers import device, protocol
from epochq.drivers.errors import BadLink, LinkError, Silence
from epochq.drivers.link import Link
from epochq.drivers.protocol import Sample, Welcome
from epochq.eventloop import Alarm

CONNECT_S = 4.0  # opening its port reboots an Uno, which takes up to two seconds

_HELLO_RETRY_S = 0.05
_REMEMBERED = 4096
_FEWEST_TRIES = 20


def tries(timeout_s: float, retry_s: float) -> Iterator[int]:
    """They are counted as well as timed, so that a host that stalled does not blame the device."""
    deadline = perf_counter() + timeout_s
    for count in range(round(timeout_s / retry_s)):
        if count >= _FEWEST_TRIES and perf_counter() > deadline:
            return
        yield count


class Requester:
    """It knows nothing of who controls the device: `Conversation` adds that."""

    welcome: Welcome
    """The newest handshake."""
    latest: Sample
    """The newest sample."""

    def __init__(self, link: Link, connect_s: float = CONNECT_S) -> None:
        self.link, self.connect_s = link, connect_s
        self.decoder = device.Decoder()
        self.samples: deque[Sample] = deque(maxlen=256)
        """Oldest first. None is a repeat, or older than one that came before it."""
        self.round_trips: deque[float] = deque(maxlen=1)
        """Of the latest sample, in seconds. Put in a longer deque to keep more."""
        self.asked = self.answered = self.discarded = self.connections = 0
        """Requests for a sample; samples accepted; replies dropped as repeated or overtaken; handshakes."""
        self.overheard = 0
        """Replies that show another host to be in control, and alive."""
        self.failure: LinkError | None = None
        """Why this connection is of no more use, once it is not."""
        self._round_trip_s = 0.1
        self._sent_at = [0.0] * _REMEMBERED
        self._host = self._number = self._heard = self._wanted = self._stamp = self._sensors = 0
        self._waiter: asyncio.Future[None] | None = None
        self._greeted = False

    async def open(self, timeout_s: float | None = None, *, try_bauds: bool = True) -> Welcome:
        """Connect and shake hands, moving nothing. After a failure the link is closed."""
        self._loop = asyncio.get_running_loop()
        self._host, self._heard, self._greeted = secrets.randbits(32), self._number, False
        self.failure = None
        self.decoder.noise = self.decoder.unfinished = b""
        try:
            await self.link.open(self._received, self._lost, protocol.request(device.GONE, self._host, 0, 0))
            if not await self._shake_hands(timeout_s or self.connect_s):
                raise await self._explain_silence(try_bauds)
        except BaseException:
            await self.close()
            raise
        self.connections += 1
        return self.welcome

    async def reopen(self) -> None:
        await self.close()
        await self.open(try_bauds=False)

    async def close(self) -> None:
        self.failure = self.failure or LinkError(f"{self.link}: the link is closed")
        await self.link.close()

    async def hello(self) -> Welcome:
        """Shake hands again."""
        await self._insist(device.HELLO)
        return self.welcome

    async def request(self, kind: int, body: bytes = b"") -> Sample:
        """Ask again and again until a sample answers."""
        await self._insist(kind, body)
        return self.latest

    async def sample(self) -> Sample:
        """A fresh sample. Feeds the watchdog."""
        return await self.request(device.POLL)

    def send(self, kind: int, body: bytes = b"", copies: int = 1) -> int:
        """Send one request without waiting, and return its number. The device heeds one copy at most."""
        self._number = number = self._number % 0xFFFF + 1
        self._sent_at[number % _REMEMBERED] = perf_counter()
        self.link.send(protocol.request(kind, self._host, number, self._stamp, body) * copies)
        self.asked += kind != device.COMMAND and kind != device.HELLO
        return number

    def awaits(self, number: int) -> bool:
        """Whether neither that request nor a later one has been answered."""
        return device.newer(number, self._heard)

    def listen(self, number: int, timeout_s: float) -> None:
        """Like `wait`, but blocking, for a reply that is due sooner than the event loop can time."""
        deadline = perf_counter() + timeout_s
        while timeout_s > 0 and self.link.listen(timeout_s) and device.newer(number, self._heard):
            timeout_s = deadline - perf_counter()

    async def wait(self, number: int, timeout_s: float) -> bool:
        """Wait for the reply to that request or a later one, and say whether it came."""
        if not self.failure and device.newer(number, self._heard):
            self._wanted, self._waiter = number, self._loop.create_future()
            alarm = Alarm(perf_counter() + timeout_s, self._wake)
            try:
                await self._waiter
            finally:
                alarm.cancel()
        if self.failure:
            raise self.failure.with_traceback(None)
        return not device.newer(number, self._heard)

    def unanswered_s(self) -> float:
        """How long ago the first request since the last answered one was sent."""
        if self._heard == self._number:
            return 0.0
        return perf_counter() - self._sent_at[(self._heard % 0xFFFF + 1) % _REMEMBERED]

    def silence(self) -> LinkError:
        return self.failure or LinkError(f"{self.link}: no sample for {self.unanswered_s() * 1000:.0f} ms")

    def _retry_s(self) -> float:
        """Not so often that requests pile up on a slow device."""
        return min(max(0.005, 3 * self._round_trip_s), 0.5)

    def _patience_s(self) -> float:
        return max(1.0, 10 * self._retry_s())

    async def _insist(self, kind: int, body: bytes = b"") -> None:
        if not await self._ask(kind, body, self._patience_s(), self._retry_s()):
            raise LinkError(f"{self.link}: the device stopped answering")

    async def _ask(self, kind: int, body: bytes, timeout_s: float, retry_s: float) -> bool:
        first = self.send(kind, body)
        for _ in tries(timeout_s, retry_s):
            if await self.wait(first, retry_s):
                return True
            self.send(kind, body)
        return False

    async def _shake_hands(self, timeout_s: float) -> bool:
        rousing = asyncio.create_task(self.link.rouse())
        try:
            return await self._ask(device.HELLO, b"", timeout_s, _HELLO_RETRY_S)
        finally:
            rousing.cancel()
            await asyncio.wait([rousing])

    def _received(self, data: bytes) -> None:
        for message in self.decoder.feed(data):
            kind, host, number = protocol.header.unpack_from(message)
            if host != self._host or kind not in (device.SAMPLE, device.WELCOME):
                self.overheard += protocol.is_for_the_owner(message)
                continue
            fresh = device.newer(number, self._heard) and not device.newer(number, self._number)
            # A handshake reads no sensors, so it serves only as a first guess.
            if fresh and (kind == device.SAMPLE or not self.answered):
                self._round_trip_s = perf_counter() - self._sent_at[number % _REMEMBERED]
            try:
                if kind == device.WELCOME:
                    self._greet(protocol.read_welcome(message, number), fresh)
                elif fresh:
                    self._keep(protocol.read_sample(message, number, self._sensors))
            except BadLink as wrong:
                self._fail(BadLink(f"{self.link}: {wrong}"))
            if not fresh:
                self.discarded += 1
                continue
            self._heard = number
            if not device.newer(self._wanted, number):
                self._wake()

    def _greet(self, welcome: Welcome, fresh: bool) -> None:
        if fresh:
            self.welcome, self._greeted = welcome, True
            self._stamp, self._sensors = welcome.time_us, len(welcome.sensors)
        elif self._greeted and welcome.number == self.welcome.number and welcome.boot != self.welcome.boot:
            raise BadLink("two devices answer; give each its own name")

    def _keep(self, sample: Sample | None) -> None:
        if sample is None:
            raise BadLink(f"the device named {self._sensors} sensors, and sent another number of readings")
        self.round_trips.append(self._round_trip_s)
        self.samples.append(sample)
        self.latest, self._stamp = sample, sample.time_us
        self.answered += 1

    def _lost(self, reason: str) -> None:
        self._fail(LinkError(f"{self.link}: {reason}"))

    def _fail(self, failure: LinkError) -> None:
        self.failure = self.failure or failure
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def _explain_silence(self, try_bauds: bool) -> LinkError:
        noise = self.decoder.unfinished or self.decoder.noise
        for baud in self.link.other_bauds() if try_bauds else ():
            if await self._ask(device.HELLO, b"", 0.1 + 600 / baud, _HELLO_RETRY_S):
                return BadLink(
                    f"{self.link}: wrong baud rate: the device answers at {baud}; set link.baud={baud}"
                )
        if noise:
            return Silence(
                f"{self.link}: the device sends {noise[:24]!r}, which is not epochq's protocol; "
                "is it a wrong baud rate (link.baud), or other firmware (link.protocol)?",
                noise,
            )
        return Silence(f"{self.link}: the device does not answer; {self.link.silence}")
