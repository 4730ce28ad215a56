"""Feeds the device's watchdog between slow ticks.

The feeds come from the event loop, and each tick pays for one period of them. So they end when the loop is
killed, frozen or blocked, and also when it still turns but no tick comes.
"""

from time import perf_counter

from epochq.drivers import device
from epochq.drivers.conversation import Conversation
from epochq.drivers.errors import LinkError
from epochq.drivers.timing import FEEDS_PER_WATCHDOG
from epochq.eventloop import Alarm


class Heartbeat:
    """Splits each period evenly, so that no feed is on the line when a tick comes."""

    def __init__(self, conversation: Conversation, period_s: float, round_trip_s: float, timeout_s: float):
        self.failure: LinkError | None = None
        """Set once the device has been told to stop, for not answering in `timeout_s`."""
        self._conversation, self._period_s, self._timeout_s = conversation, period_s, timeout_s
        self.beats = max(1, int(period_s / conversation.watchdog_s * FEEDS_PER_WATCHDOG))
        """In each period. The first is the tick itself."""
        self._gap_s = period_s / self.beats
        self._has_room = 3 * round_trip_s < self._gap_s
        self._alarm: Alarm | None = None
        self._tick = 0.0
        self._last: int | None = None
        self._misses = 0

    def follow(self, tick: float) -> None:
        """Feed for one period from that time."""
        self.pause()
        self._tick, self._last, self._misses = tick, None, 0
        self._set_alarm()

    def pause(self) -> None:
        if self._alarm:
            self._alarm.cancel()

    def _set_alarm(self) -> None:
        beat = int((perf_counter() - self._tick) / self._gap_s) + 1
        # The tick's own turn is passed over. It cancels the alarm after that, unless it never comes.
        self._alarm = Alarm(self._tick + (beat + (beat == self.beats) / 2) * self._gap_s, self._beat)

    def _beat(self) -> None:
        conversation, periods = self._conversation, (perf_counter() - self._tick) / self._period_s
        if periods >= 1.5:  # this loop stalled for so long that the clock skips a tick
            self._tick += round(periods - 1) * self._period_s
        elif periods >= 1:
            return
        missed = self._last is not None and conversation.awaits(self._last)
        self._misses = self._misses + 1 if missed else 0
        # A host that stalled has not listened, so one miss is never enough.
        if self._misses > 1 and conversation.unanswered_s() > self._timeout_s:
            self.failure = conversation.silence()
            conversation.halt()
            return
        self._last = conversation.send(device.POLL)
        if missed and self._has_room:
            conversation.send(device.POLL)
        self._set_alarm()
