"""The host's conversation with one device, over any link. Every wait has a deadline."""

import asyncio
import contextlib
import secrets
from collections import deque
from collections.abc import Sequence
from time import perf_counter
from typing import Self

from epochq.drivers import device, protocol
from epochq.drivers.errors import BadLink, EmergencyStop, LinkError, Refused
from epochq.drivers.link import Link
from epochq.drivers.protocol import Sample, Welcome

DEFAULT_WATCHDOG_S = device.DEFAULT_WATCHDOG_MS / 1000
CONNECT_S = 4.0  # opening its port reboots an Uno, which takes up to two seconds

_ARM_TRIES = 3
_BETWEEN_EPISODES_S = 0.15
_REMEMBERED = 4096
_CAUSES = {
    device.BOOTED: "the device rebooted",
    device.STOPPED: "the device was stopped",
    device.WATCHDOG: "the device's watchdog stopped it, as no command reached it in time",
    device.BAD_COMMAND: "the device refused a command's values",
    device.LINK_LOST: "the device lost its link",
}


class Conversation:
    """`async with Conversation(link) as session` shakes hands, and stops the device on the way out."""

    welcome: Welcome
    """The newest handshake."""

    def __init__(self, link: Link, watchdog_s: float = DEFAULT_WATCHDOG_S) -> None:
        self.link, self.watchdog_s = link, watchdog_s
        self.decoder = device.Decoder()
        self.samples: deque[Sample] = deque(maxlen=256)
        """Oldest first. None is a repeat, or older than one that came before it."""
        self.round_trips: deque[float] = deque(maxlen=32)
        """Of the latest samples, in seconds."""
        self.asked = self.answered = self.discarded = 0
        """Requests for a sample; samples accepted; replies dropped as repeated or overtaken."""
        self.failure: LinkError | None = None
        """Why this connection is of no more use, once it is not."""
        self._round_trip_s = 0.1
        self._sent_at = [0.0] * _REMEMBERED
        self._host = self._number = self._heard = self._wanted = self._stamp = self._sensors = 0
        self._waiter: asyncio.Future[None] | None = None
        self._greeted = self._may_be_armed = False
        self._newcomer = True

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.stop()
        finally:
            await self.close()

    async def open(self, timeout_s: float = CONNECT_S, *, try_bauds: bool = True) -> Welcome:
        """Connect and shake hands, moving nothing. After a failure the link is closed."""
        self._loop = asyncio.get_running_loop()
        self._host, self._heard, self._greeted = secrets.randbits(32), self._number, False
        self.failure, self._may_be_armed = None, False
        self.decoder.noise = self.decoder.unfinished = b""
        try:
            await self.link.open(self._received, self._lost, protocol.request(device.GONE, self._host, 0, 0))
            if not await self._shake_hands(timeout_s):
                raise await self._explain_silence(try_bauds)
        except BaseException:
            await self.close()
            raise
        return self.welcome

    async def close(self) -> None:
        self.failure = self.failure or LinkError(f"{self.link}: the link is closed")
        await self.link.close()

    async def hello(self) -> Welcome:
        """Shake hands again."""
        await self._insist(device.HELLO)
        return self.welcome

    async def probe(self, timeout_s: float) -> Sample | None:
        """Ask for one sample, once. Works on a safe device too."""
        return self.samples[-1] if await self.wait(self.send(device.POLL), timeout_s) else None

    async def sample(self) -> Sample:
        """A fresh sample, asking again until it comes. Feeds the watchdog."""
        await self._insist(device.POLL)
        return self.samples[-1]

    async def arm(self) -> Sample:
        """Take control. From now on, `sample` or `command` must be called well within `watchdog_s`."""
        await self.stop()
        for _ in range(_ARM_TRIES):
            await self._await_vacancy()
            self._may_be_armed = True
            await self._insist(device.ARM, protocol.ticket(self.welcome, self.watchdog_s))
            if self.samples[-1].state != device.SAFE:
                self.require_armed(self.samples[-1])
                self._newcomer = False
                return self.samples[-1]
        raise self._refusal(device.SAFE)

    async def start_reset(self) -> Sample:
        """Begin the device's own reset. It is over when a sample's state is RUNNING."""
        await self._insist(device.RESET)
        return self.samples[-1]

    def command(self, values: Sequence[float]) -> int:
        """Drive, in the order of `welcome.actuators`. Samples repeat the returned number as `applied`."""
        return self.send(device.COMMAND, protocol.values(values))

    async def stop(self) -> None:
        """Make the device safe, if we armed it. Never raises: where this fails, the watchdog does it."""
        if self._may_be_armed and asyncio.get_running_loop() is not self._loop:
            self.send(device.STOP)  # from another thread, as our own is blocked: no reply would be read
        elif self._may_be_armed:
            with contextlib.suppress(LinkError):
                await self._ask(device.STOP, b"", min(2 * self.watchdog_s, 2.0), self._retry_s() / 2)
            self._may_be_armed = False

    async def emergency_stop(self) -> None:
        """Latch the device, whoever controls it."""
        await self._insist(device.ESTOP)

    async def release(self) -> None:
        """Unlatch the device, leaving it safe."""
        for _ in range(3):
            if (await self.hello()).state != device.LATCHED:
                return
            await self._insist(device.RELEASE, protocol.ticket(self.welcome, 1.0))
        if self.samples[-1].state == device.LATCHED:
            raise EmergencyStop(f"{self.link}: the device's stop button is still down")

    def require_armed(self, sample: Sample) -> None:
        """Raise, with the reason, unless the sample shows that we still control the device."""
        if sample.state == device.SAFE:
            raise LinkError(f"{self.link}: {_CAUSES.get(sample.cause, 'the device stopped itself')}")
        if sample.state > device.RUNNING:
            raise self._refusal(sample.state)

    def send(self, kind: int, body: bytes = b"", copies: int = 1) -> int:
        """Send one request without waiting, and return its number. The device heeds one copy at most."""
        self._number = number = self._number % 0xFFFF + 1
        self._sent_at[number % _REMEMBERED] = perf_counter()
        self.link.send(protocol.request(kind, self._host, number, self._stamp, body) * copies)
        self.asked += kind != device.COMMAND and kind != device.HELLO
        return number

    def listen(self, number: int, timeout_s: float) -> None:
        """Like `wait`, but blocking, for a reply that is due sooner than the event loop can time."""
        deadline = perf_counter() + timeout_s
        while timeout_s > 0 and self.link.listen(timeout_s) and device.newer(number, self._heard):
            timeout_s = deadline - perf_counter()

    async def wait(self, number: int, timeout_s: float) -> bool:
        """Wait for the reply to that request or a later one, and say whether it came."""
        if not self.failure and device.newer(number, self._heard):
            self._wanted, self._waiter = number, self._loop.create_future()
            timer = self._loop.call_later(timeout_s, self._wake)
            try:
                await self._waiter
            finally:
                timer.cancel()
        if self.failure:
            raise self.failure.with_traceback(None)
        return not device.newer(number, self._heard)

    def unanswered_s(self) -> float:
        """How long ago the first request since the last answered one was sent."""
        if self._heard == self._number:
            return 0.0
        return perf_counter() - self._sent_at[(self._heard % 0xFFFF + 1) % _REMEMBERED]

    async def _shake_hands(self, timeout_s: float) -> bool:
        rousing = asyncio.create_task(self.link.rouse())
        try:
            return await self._ask(device.HELLO, b"", timeout_s, 0.05)
        finally:
            rousing.cancel()
            await asyncio.wait([rousing])

    async def _await_vacancy(self) -> None:
        """Outwait an owner that has died. A living one is left alone, even between its episodes."""
        first = latest = await self.hello()
        began = perf_counter()
        while latest.state != device.LATCHED and (latest.turn == first.turn or latest.boot != first.boot):
            waited_s = perf_counter() - began
            if latest.state == device.SAFE:
                if not (self._newcomer and self.link.shared) or (await self.sample()).cause != device.STOPPED:
                    return
                if first.state != device.SAFE:
                    break
                if waited_s > _BETWEEN_EPISODES_S:
                    return
            elif waited_s > 2 * self.watchdog_s + 0.5:
                break
            await asyncio.sleep(0.02)
            latest = await self.hello()
        raise self._refusal(device.LATCHED if latest.state == device.LATCHED else device.BUSY)

    async def _ask(self, kind: int, body: bytes, timeout_s: float, retry_s: float) -> bool:
        first = self.send(kind, body)
        # Tries are counted rather than seconds, so that a host that stalled does not blame the device.
        for _ in range(round(timeout_s / retry_s)):
            if await self.wait(first, retry_s):
                return True
            self.send(kind, body)
        return False

    async def _insist(self, kind: int, body: bytes = b"") -> None:
        if not await self._ask(kind, body, max(self.watchdog_s, 1.0), self._retry_s()):
            raise LinkError(f"{self.link}: the device stopped answering")

    def _retry_s(self) -> float:
        """Often enough to feed the watchdog, but not so often that requests pile up on a slow device."""
        return min(self.watchdog_s / 5, max(0.005, 3 * self._round_trip_s), 1.0)

    def _received(self, data: bytes) -> None:
        for message in self.decoder.feed(data):
            kind, host, number = protocol.header.unpack_from(message)
            if host != self._host or kind not in (device.SAMPLE, device.WELCOME):
                continue
            fresh = device.newer(number, self._heard) and not device.newer(number, self._number)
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
        self._round_trip_s = perf_counter() - self._sent_at[sample.number % _REMEMBERED]
        self.round_trips.append(self._round_trip_s)
        self.samples.append(sample)
        self._stamp = sample.time_us
        self.answered += 1

    def _lost(self, reason: str) -> None:
        self._fail(LinkError(f"{self.link}: {reason}"))

    def _fail(self, failure: LinkError) -> None:
        self.failure = self.failure or failure
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _refusal(self, state: int) -> LinkError:
        if state == device.LATCHED:
            return EmergencyStop(
                f"{self.link}: the emergency stop is latched; when all is clear, "
                f"run `epochq estop --release --link {self.link}`"
            )
        if state == device.BUSY:
            return Refused(f"{self.link}: the device is armed by another controller")
        return LinkError(
            f"{self.link}: the device would not arm; is the link slower than its "
            f"{self.watchdog_s * 1000:.0f} ms watchdog? See link.watchdog_s"
        )

    async def _explain_silence(self, try_bauds: bool) -> LinkError:
        noise = self.decoder.unfinished or self.decoder.noise
        for baud in self.link.other_bauds() if try_bauds else ():
            if await self._ask(device.HELLO, b"", 0.1 + 600 / baud, 0.05):
                return BadLink(
                    f"{self.link}: wrong baud rate: the device answers at {baud}; set link.baud={baud}"
                )
        if noise:
            return LinkError(
                f"{self.link}: the device sends {noise[:24]!r}, which is not epochq's protocol; "
                "is it a wrong baud rate (link.baud), or other firmware?"
            )
        return LinkError(f"{self.link}: the device does not answer; {self.link.silence}")
