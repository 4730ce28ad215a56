"""The real clock: absolute deadlines, and the statistics of how well they were kept."""

import asyncio
import math
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from time import perf_counter

PHASES = ("observe", "learn", "apply", "record")

# An event loop's timer can be a millisecond late (16 on Windows), and a plain sleep a fraction of that.
_LOOP_SLACK_S = 0.02 if sys.platform == "win32" else 0.002
_SPIN_SHARE = 0.3
_MAX_SPIN_S = 0.001
_BUCKETS_PER_E = 50  # percentiles are right to 2%


@dataclass(frozen=True)
class Timing:
    """How this process kept time. The fields after `sweeps_cut` are measured under the real clock only."""

    clock: str
    ticks: int
    wall_s: float
    rate_hz: float
    """Ticks per second: within episodes under the real clock, of the whole run under the virtual one."""
    nominal_hz: float
    unlearned: int
    """Transitions left out for spanning a stall or a stale sample."""
    sweep_s: float
    sweeps_cut: int
    missed: int = 0
    period_error_us: dict[str, float] = field(default_factory=dict)
    phase_us: dict[str, dict[str, float]] = field(default_factory=dict)
    overruns: dict[str, int] = field(default_factory=dict)
    """Missed ticks by cause: a phase of the tick, or `wait` if the system woke the loop late."""


class RealClock:
    """Waits for each tick. A tick over half a period late is skipped, so there is never a burst."""

    def __init__(self, rate_hz: float) -> None:
        self.period = 1 / rate_hz
        self.deadline = self.woke = self._last_woke = 0.0
        self.ticks = 0
        self.elapsed = 0.0
        self.overruns: Counter[str] = Counter()
        self._spin = min(self.period * _SPIN_SHARE, _MAX_SPIN_S)
        self._errors: Counter[int] = Counter()
        self._worst_error = 0.0
        self._last = (0.0,) * len(PHASES)
        self._total = [0.0] * len(PHASES)
        self._worst = [0.0] * len(PHASES)

    def start(self) -> None:
        """An episode's first action has just been applied."""
        self.deadline = self.woke = perf_counter()
        self._last = (0.0,) * len(PHASES)

    async def wait(self) -> bool:
        """Return at the next deadline: true if none was skipped on the way."""
        period, on_time = self.period, True
        self._last_woke = self.woke
        self.deadline += period
        while True:
            deadline = self.deadline
            too_late = deadline + period / 2
            # Even with no time to spare, the event loop gets one turn: links and signals need it.
            await asyncio.sleep(deadline - perf_counter() - _LOOP_SLACK_S)
            nap = deadline - perf_counter() - self._spin
            if nap > 0:
                time.sleep(nap)
            while (now := perf_counter()) < deadline:
                pass
            # From here to the plant is jitter, so all else is done before the spin or after the tick.
            self.woke = now
            if now < too_late:
                return on_time
            skipped, on_time = max(1, round((now - deadline) / period)), False
            self.deadline += skipped * period
            self.overruns[self._culprit()] += skipped
            if now >= self.deadline:
                return False

    def account(self, observed: float, learned: float, applied: float) -> None:
        """Book the tick that has just been recorded, given the times at which its other phases ended."""
        self._last = (observed - self.woke, learned - observed, applied - learned, perf_counter() - applied)
        for phase, spent in enumerate(self._last):
            self._total[phase] += spent
            if spent > self._worst[phase]:
                self._worst[phase] = spent
        self.ticks += 1
        interval = self.woke - self._last_woke
        self.elapsed += interval
        error = abs(interval - self.period) * 1e6
        self._worst_error = max(self._worst_error, error)
        self._errors[round(math.log1p(error) * _BUCKETS_PER_E)] += 1

    def period_error_us(self) -> dict[str, float]:
        buckets = sorted(dict(self._errors).items())
        total = sum(count for _, count in buckets)
        found, seen = {"p50": 0.0, "p99": 0.0}, 0
        for bucket, count in buckets:
            for name, share in (("p50", 0.5), ("p99", 0.99)):
                if seen < share * total <= seen + count:
                    found[name] = min(math.expm1(bucket / _BUCKETS_PER_E), self._worst_error)
            seen += count
        return found | {"max": self._worst_error}

    def phase_us(self) -> dict[str, dict[str, float]]:
        return {
            name: {"mean": total / max(self.ticks, 1) * 1e6, "max": worst * 1e6}
            for name, total, worst in zip(PHASES, self._total, self._worst, strict=True)
        }

    def _culprit(self) -> str:
        slowest = max(self._last)
        return PHASES[self._last.index(slowest)] if sum(self._last) > self.period else "wait"
