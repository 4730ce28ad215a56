"""Brings samples that come in the device's own time onto the tick.

Taking the newest sample of a stream would let its age creep up and jump back as the two clocks beat. So each
tick reads the stream as it was a fixed time ago, between the two samples around that moment. A device that
answers queries is instead asked once a tick, a little ahead of it.
"""

import math
import statistics
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from itertools import accumulate, pairwise

from epochq.drivers.bridge.orders import Signal
from epochq.drivers.protocol import LARGEST_FLOAT
from epochq.drivers.timing import TOLERANCE

FEWEST_TO_FIT = 3

_KEPT = 256
_LOOK_BACK = 1.5  # usual gaps between samples: the spare half is for jitter
_SILENT_AFTER = 4.5  # usual gaps
_DRIFT = 0.2
_TIMER_SLACK_S = 0.002


class Series(ABC):
    """The samples of sensors that arrive together, each stamped as it came."""

    def __init__(self, sensors: Sequence[Signal], period_s: float) -> None:
        self.sensors, self._period_s = sensors, period_s
        self.look_back_s = 0.0
        self.longest_gap_s = 0.0
        """The age of the newest sample, or the gap between two, that is still on time."""
        self._stamps: deque[float] = deque(maxlen=_KEPT)
        self._samples: deque[list[float]] = deque(maxlen=_KEPT)

    def __len__(self) -> int:
        return len(self._stamps)

    @property
    def newest(self) -> list[float]:
        return self._samples[-1]

    @property
    @abstractmethod
    def top_rate_hz(self) -> float:
        """The fastest tick that they can serve."""

    @property
    @abstractmethod
    def silence_s(self) -> float:
        """A wait for a sample that jitter and a lost line do not explain."""

    @abstractmethod
    def fit(self) -> None:
        """Take the measure of the recent samples. Not within an episode, whose delay has to be constant."""

    def add(self, numbers: Sequence[float], now: float) -> bool:
        """False if they cannot be readings. Of those that arrive at once, only the last has a known age."""
        sample = [sensor.scaled(number) for sensor, number in zip(self.sensors, numbers, strict=True)]
        if any(abs(reading) > LARGEST_FLOAT for reading in sample):
            return False
        if self._stamps and self._stamps[-1] == now:
            self.retract()
        self._stamps.append(now)
        self._samples.append(sample)
        return True

    def retract(self) -> None:
        """Forget the newest sample."""
        self._stamps.pop()
        self._samples.pop()

    def age_s(self, now: float) -> float:
        return now - self._stamps[-1] if self._stamps else math.inf

    def at(self, now: float) -> tuple[list[float], bool]:
        """The readings for a tick, and whether they are on time."""
        stamps, samples, moment = self._stamps, self._samples, now - self.look_back_s
        allowed_s, before = self.longest_gap_s + TOLERANCE * self._period_s, len(stamps) - 1
        if stamps[before] <= moment:
            return samples[before], now - stamps[before] <= allowed_s
        while before and stamps[before] > moment:
            before -= 1
        if stamps[before] > moment:
            return samples[before], False
        gap_s = stamps[before + 1] - stamps[before]
        share = (moment - stamps[before]) / gap_s
        around = zip(self.sensors, samples[before], samples[before + 1], strict=True)
        readings = [
            old + share * (math.remainder(new - old, sensor.turn) if sensor.turn else new - old)
            for sensor, old, new in around
        ]
        return readings, gap_s <= allowed_s


class Stream(Series):
    """Sent at the device's own pace."""

    @property
    def rate_hz(self) -> float:
        return (len(self._stamps) - 1) / (self._stamps[-1] - self._stamps[0])

    @property
    def top_rate_hz(self) -> float:
        return _LOOK_BACK * self.rate_hz

    @property
    def silence_s(self) -> float:
        return _SILENT_AFTER * self.look_back_s / _LOOK_BACK

    def __str__(self) -> str:
        return (
            f"{self.rate_hz:.3g} samples come each second, and are read {self.look_back_s * 1e3:,.0f} ms late"
        )

    def fit(self) -> None:
        # The median by time and not by count, so that the tiny gaps within a burst weigh nothing. The
        # longest gap is left out, as it may be one stall.
        gaps = sorted(later - earlier for earlier, later in pairwise(self._stamps))[:-1]
        half_s = sum(gaps) / 2
        usual_s = next(gap for gap, total in zip(gaps, accumulate(gaps), strict=True) if total >= half_s)
        if abs(_LOOK_BACK * usual_s - self.look_back_s) > _DRIFT * self.look_back_s:
            self.look_back_s = self.longest_gap_s = _LOOK_BACK * usual_s


class Answers(Series):
    """Sent when asked for. `longest_gap_s` is also how long before a tick to ask."""

    def __init__(self, sensors: Sequence[Signal], period_s: float) -> None:
        super().__init__(sensors, period_s)
        self.reply_times: deque[float] = deque(maxlen=32)

    @property
    def top_rate_hz(self) -> float:
        return 1 / min(self.reply_times)

    @property
    def silence_s(self) -> float:
        return _SILENT_AFTER * max(self._period_s, *self.reply_times)

    def __str__(self) -> str:
        return f"a query is answered in {statistics.median(self.reply_times) * 1e3:,.1f} ms"

    def fit(self) -> None:
        spare_s = _TIMER_SLACK_S + TOLERANCE * self._period_s  # the tick that it is timed from may be late
        lead_s = min(_LOOK_BACK * statistics.median(self.reply_times) + spare_s, self._period_s)
        if abs(lead_s - self.longest_gap_s) > _DRIFT * self.longest_gap_s:
            self.longest_gap_s = lead_s
