"""How well a run kept time."""

import math
from collections import Counter
from dataclasses import dataclass, field

PHASES = ("observe", "learn", "apply", "record")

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


class Punctuality:
    """How well the real clock's deadlines were kept."""

    def __init__(self, period: float) -> None:
        self.ticks, self.elapsed = 0, 0.0
        self.overruns: Counter[str] = Counter()
        self.last: tuple[float, ...] = ()
        """The seconds of each phase of the latest tick."""
        self._period = period
        self._errors: Counter[int] = Counter()
        self._worst_error = 0.0
        self._total = [0.0] * len(PHASES)
        self._worst = [0.0] * len(PHASES)

    def account(self, phases_s: tuple[float, ...], interval: float) -> None:
        self.last = phases_s
        for phase, spent in enumerate(phases_s):
            self._total[phase] += spent
            if spent > self._worst[phase]:
                self._worst[phase] = spent
        self.ticks += 1
        self.elapsed += interval
        error = abs(interval - self._period) * 1e6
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

    def culprit(self) -> str:
        return PHASES[self.last.index(max(self.last))] if sum(self.last) > self._period else "wait"
