"""One episode's traffic: a sample and a command each tick, and whether a tick is fit to learn from.

On a quick link each tick asks for a sample and waits for it. On a slower one each command also takes a
sample, which is used a fixed number of ticks later: the delay is constant, and each period has one command.
"""

import math
from collections import deque
from collections.abc import Iterable
from time import perf_counter

from epochq.drivers import device
from epochq.drivers.conversation import Conversation
from epochq.drivers.errors import LinkError
from epochq.drivers.protocol import Sample

# Shares of a period.
_QUICK = 0.4
_PATIENCE = 0.8
_TOLERANCE = 0.25

_LONGEST_BLOCK_S = 0.001
_IDLE_US = 15_000
_MIN_COMMANDS_IGNORED = 8


def usual(round_trips: Iterable[float]) -> float:
    """The round trip that three in four stay within."""
    ordered = sorted(round_trips)
    return ordered[(len(ordered) - 1) * 3 // 4]


def lag_for(round_trip_s: float, period_s: float, last: int | None = None) -> int:
    """How many ticks a sample waits before it is used. `last` is kept while it nearly fits."""

    def lag(periods: float) -> int:
        return 0 if periods <= _QUICK else max(1, math.ceil(periods - _TOLERANCE))

    periods = round_trip_s / period_s
    return last if last is not None and lag(periods / 1.2) <= last <= lag(periods * 1.2) else lag(periods)


class Pacer:
    """`start` is the sample that the episode begins from. A command's `tag` comes back as `applied`."""

    def __init__(
        self, session: Conversation, start: Sample, period_s: float, round_trip_s: float, lag: int
    ) -> None:
        self.applied: int | None = None
        """The tag of the command in force at the latest sample."""
        self.sound = False
        """The latest two samples are a period apart, and that command was in force between them."""
        self._session, self._last, self._lag = session, start, lag
        self._period_us = period_s * 1e6
        self._patience_s = _PATIENCE * period_s
        self._listen_s = min(_LONGEST_BLOCK_S, self._patience_s)
        self._retry_s = max(1.5 * round_trip_s, period_s / 20)
        # A device that still hears us stays armed until we give up. A quick link has many tries a tick, and
        # so can give up early enough to match the watchdog.
        self._timeout_s = session.watchdog_s * (1.0 if lag else 0.8) + round_trip_s
        self._onset_us = min((0 if lag else round_trip_s) + _TOLERANCE * period_s, period_s / 2) * 1e6
        self._most_ignored = lag + max(_MIN_COMMANDS_IGNORED, math.ceil(session.watchdog_s / period_s))
        self._in_flight: deque[int] = deque(maxlen=lag)
        self._commands: deque[tuple[int, int]] = deque()
        self._misses, self._copies = 0, 1
        session.samples.clear()

    def command(self, body: bytes, tag: int) -> None:
        number = self._session.send(device.EXCHANGE if self._lag else device.COMMAND, body, self._copies)
        self._in_flight.append(number)
        self._commands.append((number, tag))

    async def sample(self) -> Sample | None:
        """This tick's sample, or None if it is missing. Raises `LinkError` once the device is lost."""
        session = self._session
        sample = await (self._due() if self._lag else self._polled())
        if sample is None:
            # A host that stalled has not listened, so one miss is never enough.
            self._misses += 1
            if self._misses > 1 and session.unanswered_s() > self._timeout_s:
                raise LinkError(f"{session.link}: no sample for {session.unanswered_s() * 1000:.0f} ms")
            return None
        self._misses = 0
        session.require_armed(sample)
        self._assess(sample)
        if self._commands and not self._lag:
            self._copies = 2  # a command was lost, and a link this quick has room for each one twice
        if len(self._commands) > self._most_ignored:
            raise LinkError(f"{session.link}: the device answers, but commands do not reach it in time")
        return sample

    async def _polled(self) -> Sample | None:
        session, retry_s = self._session, self._retry_s
        first = session.send(device.POLL)
        deadline = perf_counter() + self._patience_s
        session.listen(first, self._listen_s)
        while not await session.wait(first, min(retry_s, deadline - perf_counter())):
            if perf_counter() >= deadline:
                break
            session.send(device.POLL)
            retry_s *= 1.25
        sample = session.samples[-1] if session.samples else None
        session.samples.clear()
        return sample

    async def _due(self) -> Sample | None:
        session, sample = self._session, None
        if len(self._in_flight) < self._lag:
            return None
        wanted = self._in_flight[0]
        arrived = await session.wait(wanted, self._patience_s / 2)
        # A second chance to feed the watchdog, but only once the line is idle: it may be nearly full.
        if not arrived and not session.samples and (self._misses + 1) * self._period_us >= _IDLE_US:
            session.send(device.POLL)
        while session.samples and not device.newer(session.samples[0].number, wanted):
            sample = session.samples.popleft()
        return sample

    def _assess(self, sample: Sample) -> None:
        last, self._last = self._last, sample
        commands, changed = self._commands, False
        while sample.applied and commands and not device.newer(commands[0][0], sample.applied):
            tag = commands.popleft()[1]
            changed |= tag != self.applied
            self.applied = tag
        interval = (sample.time_us - last.time_us) & device.WRAP
        onset = (sample.since_us - last.time_us) & device.WRAP
        self.sound = (
            self.applied is not None
            and abs(interval - self._period_us) <= _TOLERANCE * self._period_us
            and (not changed or onset <= self._onset_us)
        )
