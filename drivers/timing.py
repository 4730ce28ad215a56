"""What a link's round trips allow: how late actions are, and how short the device's watchdog can be."""

import math
from collections.abc import Collection, Iterable

from epochq.drivers import device

SHORTEST_WATCHDOG_S = device.DEFAULT_WATCHDOG_MS / 1000
LONGEST_WATCHDOG_S = device.MAX_WATCHDOG_MS / 1000
FEEDS_PER_WATCHDOG = 6

# Shares of a period.
TOLERANCE = 0.25
_QUICK = 0.4


def usual(round_trips: Iterable[float]) -> float:
    """The round trip that three in four stay within."""
    ordered = sorted(round_trips)
    return ordered[(len(ordered) - 1) * 3 // 4]


def lag_for(round_trip_s: float, period_s: float, last: int | None = None) -> int:
    """How many ticks a sample waits before it is used. `last` is kept while it nearly fits."""

    def lag(periods: float) -> int:
        return 0 if periods <= _QUICK else max(1, math.ceil(periods - TOLERANCE))

    periods = round_trip_s / period_s
    return last if last is not None and lag(periods / 1.2) <= last <= lag(periods * 1.2) else lag(periods)


def watchdog_for(round_trips: Collection[float], period_s: float) -> float:
    """Long enough for the link's jitter, and for feeds that come no faster than it is known to carry them."""
    slow_s = sorted(round_trips)[-2]  # the very worst may be a stall of this host
    needed_s = max(3 * slow_s, FEEDS_PER_WATCHDOG * min(period_s, usual(round_trips)))
    return min(max(SHORTEST_WATCHDOG_S, math.ceil(100 * needed_s) / 100), LONGEST_WATCHDOG_S)
