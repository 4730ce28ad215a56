"""Other runs under this run's name, as their statuses tell of them."""

import json
import time
from collections.abc import Callable
from typing import NamedTuple

from epochq.drivers.broker import TOPIC_LEVEL
from epochq.telemetry.topics import MAX_TWINS, SILENT_AFTER_S, is_over


class _Heard(NamedTuple):
    told: str
    when: float

    @property
    def state(self) -> str:
        is_late = time.monotonic() > self.when + SILENT_AFTER_S
        return "silent" if self.told == "running" and is_late else self.told


class Twins:
    def __init__(self, name: str, run: str, warn: Callable[[str], None]) -> None:
        self._name, self._run, self._warn = name, run, warn
        self._heard: dict[str, _Heard] = {}

    def hear(self, payload: bytes) -> None:
        if not payload:  # a monitor's Forget
            self._heard = {run: heard for run, heard in self._heard.items() if heard.state == "running"}
            return
        try:
            status = json.loads(payload)
            run, state = status["run"], status["state"]
            if run == self._run or not TOPIC_LEVEL.fullmatch(run):
                return
        except (ValueError, RecursionError, TypeError, KeyError):
            return
        if is_over(state, status.get("time")):
            self._heard.pop(run, None)
        elif run in self._heard or len(self._heard) < MAX_TWINS:
            state = state if state in ("silent", "offline") else "running"
            if run not in self._heard:
                condition = "has not ended" if state == "running" else f"is {state}, and may still be moving"
                who = f"another run ({run[:6]} on {status.get('host', 'some host')!r:.70})"
                self._warn(
                    f"{who} has the name {self._name} and {condition}; give each rig a name of its own"
                )
            self._heard[run] = _Heard(state, time.monotonic())

    def states(self) -> dict[str, str]:
        """Each that has not ended: `running`, `silent` or `offline`."""
        return {run: heard.state for run, heard in self._heard.items()}
