"""One episode's traffic: a sample and a command each tick, and whether a tick is fit to learn from.

On a quick link each tick asks for a sample and waits for it. On a slower one each command also takes a
sample, which is used a fixed number of ticks later: the delay is constant, and each period has one command.
"""

import math
from collections import deque
from time import perf_counter
from typing import Generic, TypeVar

from epochq.drivers import device
from epochq.drivers.conversation import Conversation
from epochq.drivers.errors import LinkError
from epochq.drivers.heartbeat import Heartbeat
from epochq.drivers.protocol import STALE, Sample
from epochq.drivers.timing import FEEDS_PER_WATCHDOG, TOLERANCE

Tag = TypeVar("Tag")

_PATIENCE = 0.8  # of a period
_LONGEST_BLOCK_S = 0.001
_IDLE_US = 15_000
_MIN_COMMANDS_IGNORED = 8


class Pacer(Generic[Tag]):
    """`start` is the sample that the episode begins from. A command's `tag` comes back as `applied`."""

    def __init__(
        self, conversation: Conversation, start: Sample, period_s: float, round_trip_s: float, lag: int
    ) -> None:
        self.applied: Tag | None = None
        """The tag of the command in force at the latest sample."""
        self.sound = False
        """The latest two samples are a period apart, and that command was in force between them."""
        self._conversation, self._last, self._lag = conversation, start, lag
        self._period_us = period_s * 1e6
        # A device that still hears us stays armed until we give up. A quick link has many tries a tick, and
        # so can give up early enough to match the watchdog.
        self._timeout_s = conversation.watchdog_s * (1.0 if lag else 0.8) + round_trip_s
        self._patience_s = min(_PATIENCE * period_s, self._timeout_s)
        self._listen_s = min(_LONGEST_BLOCK_S, self._patience_s)
        self._feed_s = max(1.5 * round_trip_s, conversation.watchdog_s / FEEDS_PER_WATCHDOG)
        self._retry_s = min(max(1.5 * round_trip_s, period_s / 20), self._feed_s)
        self._onset_us = min((0 if lag else round_trip_s) + TOLERANCE * period_s, period_s / 2) * 1e6
        self._most_ignored = lag + max(_MIN_COMMANDS_IGNORED, math.ceil(conversation.watchdog_s / period_s))
        self._in_flight: deque[int] = deque(maxlen=lag)
        self._commands: deque[tuple[int, Tag]] = deque()
        self._misses = self._tries = 0
        self._copies = 1
        heartbeat = Heartbeat(conversation, period_s, round_trip_s, self._timeout_s)
        self._heartbeat = heartbeat if heartbeat.beats > 1 else None
        self._tick: float | None = None
        conversation.samples.clear()
        if self._heartbeat:
            self._heartbeat.follow(perf_counter())

    def end(self) -> None:
        """Stop feeding the watchdog."""
        if self._heartbeat:
            self._heartbeat.pause()

    def command(self, body: bytes, tag: Tag) -> None:
        number = self._conversation.send(device.EXCHANGE if self._lag else device.COMMAND, body, self._copies)
        self._in_flight.append(number)
        self._commands.append((number, tag))
        if self._heartbeat and not self._heartbeat.failure:
            self._heartbeat.follow(self._tick or perf_counter())

    async def sample(self) -> Sample | None:
        """This tick's sample, or None if it is missing. Raises `LinkError` once the device is lost."""
        conversation = self._conversation
        if heartbeat := self._heartbeat:
            self._tick = perf_counter()
            heartbeat.pause()
            if heartbeat.failure:
                raise heartbeat.failure
            if not self._lag:
                conversation.samples.clear()  # the heartbeat's, which are no tick's
        sample = await (self._due() if self._lag else self._polled())
        if sample is None:
            # A host that stalled has not listened, so one try is never enough.
            self._misses += 1
            if (self._misses > 1 or self._tries > 2) and conversation.unanswered_s() > self._timeout_s:
                raise conversation.silence()
            return None
        self._misses = 0
        conversation.require_armed(sample)
        self._assess(sample)
        if self._commands and not self._lag:
            self._copies = 2  # a command was lost, and a link this quick has room for each one twice
        if len(self._commands) > self._most_ignored:
            raise LinkError(f"{conversation.link}: the device answers, but commands do not reach it in time")
        return sample

    async def _polled(self) -> Sample | None:
        conversation, retry_s = self._conversation, self._retry_s
        first, self._tries = conversation.send(device.POLL), 1
        deadline = perf_counter() + self._patience_s
        conversation.listen(first, self._listen_s)
        while not await conversation.wait(first, min(retry_s, deadline - perf_counter())):
            if perf_counter() >= deadline:
                break
            conversation.send(device.POLL)
            self._tries += 1
            retry_s = min(1.25 * retry_s, self._feed_s)
        sample = conversation.samples[-1] if conversation.samples else None
        conversation.samples.clear()
        return sample

    async def _due(self) -> Sample | None:
        conversation, sample = self._conversation, None
        if len(self._in_flight) < self._lag:
            return None
        wanted = self._in_flight[0]
        arrived = await conversation.wait(wanted, self._patience_s / 2)
        # A second chance to feed the watchdog, but only once the line is idle: it may be nearly full.
        if not arrived and not conversation.samples and (self._misses + 1) * self._period_us >= _IDLE_US:
            conversation.send(device.POLL)
        while conversation.samples and not device.newer(conversation.samples[0].number, wanted):
            sample = conversation.samples.popleft()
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
            and STALE not in (sample.cause, last.cause)
            and abs(interval - self._period_us) <= TOLERANCE * self._period_us
            and (not changed or onset <= self._onset_us)
        )
