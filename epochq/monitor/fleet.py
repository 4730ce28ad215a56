"""What is known of every controller: bounded, and the same for the terminal and the page."""

import re
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from epochq.telemetry.messages import KINDS, Curve, Episode, Message, Status, Sweep, Timing
from epochq.telemetry.topics import AT_REST, ENDED, EVERYONE, LARGEST_MESSAGE, SILENT_AFTER_S

MAX_CONTROLLERS = 500

_CHECKED = {kind: TypeAdapter(model) for model, kind in KINDS.items()}
_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_HISTORY = {"sample": 300, "timing": 120, "sweep": 40, "episode": 8}
_SPARK_POINTS = 24
_NEWS_FOR_S = 3600

M = TypeVar("M", bound=Message)


class Controller:
    """The recent messages under one name. Only those of the newest run are shown."""

    def __init__(self, name: str, clock: Callable[[], float]) -> None:
        self.name = name
        self.status: Status | None = None
        self.heard = clock()
        self.stopping: str | None = None
        """The run that has been asked to stop."""
        self.changes = dict.fromkeys(_CHECKED, 0)
        self._clock = clock
        self._history = {kind: deque[Message](maxlen=_HISTORY.get(kind, 1)) for kind in _CHECKED}
        self._spark: list[float] = []

    def take(self, kind: str, message: Message) -> None:
        history = self._history[kind]
        if isinstance(message, Status):
            known = self.status
            if known and message.state == "offline" and not message.time:  # a will, written at the start
                if known.run == message.run:
                    message = replace(known, state="offline", reason=message.reason)
                elif self.state not in (*ENDED, "silent"):
                    return  # of an earlier run
            if not known or known.run != message.run:
                self.changes = {kind: count + 1 for kind, count in self.changes.items()}
            # The relay of a frozen controller speaks once, when the silence is already that old.
            self.status, self.heard = message, self._clock() - SILENT_AFTER_S * (message.state == "silent")
        elif isinstance(message, Curve):
            self._spark = thinned(_learning(message), _SPARK_POINTS)
        if history and history[-1].run != message.run:
            history.clear()
        elif history and isinstance(message, Episode | Sweep) and message in history:
            return  # sent again after a reconnect
        history.append(message)
        self.changes[kind] += 1

    def history(self, model: type[M]) -> list[M]:
        found: list[Any] = list(self._history[model.__name__.lower()])
        return found if found and self.status and found[-1].run == self.status.run else []

    def newest(self, model: type[M]) -> M | None:
        found = self.history(model)
        return found[-1] if found else None

    @property
    def quiet_s(self) -> float:
        return self._clock() - self.heard

    @property
    def state(self) -> str:
        told = self.status.state if self.status else "offline"
        return "silent" if told not in ENDED and self.quiet_s > SILENT_AFTER_S else told

    @property
    def awaits_stop(self) -> bool:
        return bool(self.status and self.stopping == self.status.run and self.state not in AT_REST)

    @property
    def rank(self) -> int:
        """The silent, which may still be moving; recent failures; the live; and the rest."""
        state, told = self.state, self.status.time if self.status else 0
        if state in ("offline", "fault"):
            return 1 if (time.time() - told if told else self.quiet_s) < _NEWS_FOR_S else 3
        return 0 if state == "silent" else 3 if state in ENDED else 2

    def summary(self) -> dict[str, Any]:
        """One row of the overview."""
        status, state, timing, curve = self.status, self.state, self.newest(Timing), self.newest(Curve)
        assert status
        episode, sweep = self.newest(Episode), self.newest(Sweep)
        reward = curve.reward[-1] if curve and curve.reward else None
        real = status.clock == "real"
        return {
            "name": self.name,
            "state": state,
            "reason": status.reason,
            "quiet_s": int(self.quiet_s) if state == "silent" else 0,
            "stopping": self.awaits_stop,
            "time": status.time,
            "plant": status.plant,
            "learner": status.learner,
            "episodes": max(status.episodes, curve.episodes if curve else 0),
            "target": status.target,
            "reward": episode.reward if episode else reward,
            "spark": self._spark if curve else [],
            "rate_hz": timing.rate_hz if timing else None,
            "p99_us": timing.period_error_us.get("p99") if timing else None,
            "missed": timing.missed if timing and real else None,
            "sweep_share": min(1, sweep.sweep_s / sweep.reset_s)
            if real and sweep and sweep.reset_s
            else None,
        }


class Fleet:
    def __init__(self, source: str = "", clock: Callable[[], float] = time.monotonic) -> None:
        self.source = source
        """The broker's address. Empty under `--watch`."""
        self.trouble = ""
        """Why nothing is being heard, if that is known."""
        self.ignored = 0
        self.controllers: dict[str, Controller] = {}
        self._clock = clock

    def receive(self, name: str, kind: str, payload: bytes) -> None:
        if not payload and kind == "status":  # someone cleared the retained status
            self.controllers.pop(name, None)
        elif payload and not self._accept(name, kind, payload):
            self.ignored += 1

    def shown(self) -> list[Controller]:
        """Those that need attention come first."""
        known = [controller for controller in self.controllers.values() if controller.status]
        return sorted(known, key=lambda it: (it.rank, it.name))

    def _accept(self, name: str, kind: str, payload: bytes) -> bool:
        if (
            len(payload) > LARGEST_MESSAGE
            or kind not in _CHECKED
            or name == EVERYONE
            or not _NAME.fullmatch(name)
        ):
            return False
        try:
            message = _CHECKED[kind].validate_json(payload)
        except ValidationError:
            return False
        if not message.run:
            return False
        if name not in self.controllers:
            if len(self.controllers) >= MAX_CONTROLLERS and not (kind == "status" and self._make_room()):
                return False
            self.controllers[name] = Controller(name, self._clock)
        self.controllers[name].take(kind, message)
        return True

    def _make_room(self) -> bool:
        """Forget an ended run, or failing that the longest silence. A live controller is never pushed out."""
        gone = [it for it in self.controllers.values() if it.state in (*ENDED, "silent")]
        if gone:
            del self.controllers[min(gone, key=lambda it: (it.state == "silent", it.heard)).name]
        return bool(gone)


def _learning(curve: Curve) -> list[float]:
    """The measure that shows progress: reward, unless every episode earns the same, as in a maze."""
    measure = curve.reward if len(set(curve.reward)) > 1 else curve.steps
    return [value for value in measure if value is not None]


def thinned(values: list[float], most: int) -> list[float]:
    """At most `most` means of equal stretches, scaled to lie between 0 and 1."""
    count, scale = min(most, len(values)), max(map(abs, values), default=0) or 1
    parts = [values[len(values) * at // count : len(values) * (at + 1) // count] for at in range(count)]
    means = [sum(value / scale for value in part) / len(part) for part in parts]
    low, high = min(means, default=0), max(means, default=0)
    return [round((mean - low) / (high - low), 2) if high - low > 1e-12 else 0.5 for mean in means]
