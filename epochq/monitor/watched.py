"""What a monitor knows of one run."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, TypeVar

from epochq.telemetry.messages import KINDS, Curve, Episode, Message, Sample, Status, Sweep, Timing
from epochq.telemetry.topics import AT_REST, ENDED, SILENT_AFTER_S, is_over

_HISTORY = {Sample: 300, Timing: 120, Sweep: 40, Episode: 8}
_SPARK_POINTS = 24
_NEWS_FOR_S = 3600

M = TypeVar("M", bound=Message)


class WatchedRun:
    def __init__(self, name: str, run: str, clock: Callable[[], float]) -> None:
        self.name, self.run, self._clock = name, run, clock
        self.status = Status(1, "offline", run=run)
        self.heard = clock()
        self.listed = False
        """From its first status until it is forgotten."""
        self.over = False
        self.stop: Literal["", "waiting", "sent", "refused"] = ""
        self.stop_due = False
        self.changes = dict.fromkeys(KINDS, 0)
        self._history = {kind: deque[Any](maxlen=_HISTORY.get(kind, 1)) for kind in KINDS}
        self._spark: list[float] = []

    def take(self, message: Message) -> None:
        history = self._history[type(message)]
        if isinstance(message, Status):
            message = self._take_status(message)
        elif isinstance(message, Curve):
            # Reward shows progress, unless every episode earns the same, as in a maze.
            measure = message.reward if len(set(message.reward)) > 1 else message.steps
            self._spark = thinned([value for value in measure if value is not None], _SPARK_POINTS)
        elif isinstance(message, Episode | Sweep) and message in history:
            return  # sent again after a reconnect
        history.append(message)
        self.changes[type(message)] += 1

    def _take_status(self, status: Status) -> Status:
        known = self.status
        is_will = status.state == "offline" and not status.time  # and so was written at the start
        if is_will and self.changes[Status]:
            status = known if self.over else replace(known, state="offline", reason=status.reason)
        else:
            self.over = is_over(status.state, status.time)
        if status.state != "silent":
            self.heard = self._clock()
        elif known.state != "silent":  # the relay of a frozen controller waits this long to say so
            self.heard = self._clock() - SILENT_AFTER_S
        self.listed |= status != known or not self.changes[Status]
        self.stop_due |= bool(self.stop) and status.state not in ENDED
        self.status = status
        return status

    def ask_to_stop(self) -> None:
        if self.may_move:
            self.stop, self.stop_due = "waiting", True

    def forget(self) -> None:
        """Its id and any stop are kept, in case it is heard from again."""
        self.listed = False
        for kind in _HISTORY:
            self._history[kind].clear()

    def history(self, kind: type[M]) -> list[M]:
        return list(self._history[kind])

    def newest(self, kind: type[M]) -> M | None:
        return self._history[kind][-1] if self._history[kind] else None

    @property
    def quiet_s(self) -> float:
        return self._clock() - self.heard

    @property
    def state(self) -> str:
        told = self.status.state
        return "silent" if told not in ENDED and self.quiet_s > SILENT_AFTER_S else told

    @property
    def live(self) -> bool:
        return self.state not in (*ENDED, "silent")

    @property
    def may_move(self) -> bool:
        return self.state not in AT_REST

    @property
    def rank(self) -> int:
        """The silent, which may still be moving; recent failures; the live; and the rest."""
        if self.state in ("offline", "fault"):
            age_s = time.time() - self.status.time if self.status.time else self.quiet_s
            return 1 if age_s < _NEWS_FOR_S else 3
        return 0 if self.state == "silent" else 2 if self.live else 3

    def summary(self) -> dict[str, Any]:
        """One row of the overview."""
        status, timing, curve = self.status, self.newest(Timing), self.newest(Curve)
        episode, sweep, real = self.newest(Episode), self.newest(Sweep), status.clock == "real"
        reward = curve.reward[-1] if curve and curve.reward else None
        share = min(1, sweep.sweep_s / sweep.reset_s) if real and sweep and sweep.reset_s else None
        return {
            "name": self.name,
            "run": self.run,
            "host": status.host,
            "state": self.state,
            "reason": status.reason,
            "quiet_s": int(self.quiet_s) if self.state == "silent" else 0,
            "stop": self.stop and (self.stop if self.may_move else "confirmed"),
            "time": status.time,
            "plant": status.plant,
            "learner": status.learner,
            "episodes": max(status.episodes, curve.episodes if curve else 0),
            "target": status.target,
            "operating": status.operating,
            "reward": episode.reward if episode and not episode.interrupted else reward,
            "spark": self._spark,
            "rate_hz": timing.rate_hz if timing else None,
            "p99_us": timing.period_error_us.get("p99") if timing else None,
            "missed": timing.missed if timing and real else None,
            "sweep_share": share,
        }


def thinned(values: list[float], most: int) -> list[float]:
    """At most `most` means of equal stretches, scaled to lie between 0 and 1."""
    count, scale = min(most, len(values)), max(map(abs, values), default=0) or 1
    parts = [values[len(values) * at // count : len(values) * (at + 1) // count] for at in range(count)]
    means = [sum(value / scale for value in part) / len(part) for part in parts]
    low, high = min(means, default=0), max(means, default=0)
    return [round((mean - low) / (high - low), 2) if high - low > 1e-12 else 0.5 for mean in means]
