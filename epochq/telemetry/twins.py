"""Other runs under this run's name, as their statuses tell of them."""

import json
import time
from collections.abc import Callable

from epochq.drivers.broker import TOPIC_LEVEL
from epochq.telemetry.topics import MAX_TWINS, SILENT_AFTER_S, is_over


class Twins:
    def __init__(self, name: str, run: str, warn: Callable[[str], None]) -> None:
        self._name, self._run, self._warn = name, run, warn
        self._heard: dict[str, tuple[str, float]] = {}

    def hear(self, payload: bytes) -> None:
        if not payload:  # a monitor's Forget
            self._heard = {run: told for run, told in self._heard.items() if _state(*told) == "running"}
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
            self._heard[run] = state, time.monotonic()

    def states(self) -> dict[str, str]:
        """Each that has not ended: `running`, `silent` or `offline`."""
        return {run: _state(*told) for run, told in self._heard.items()}


def _state(told: str, when: float) -> str:
    return "silent" if told == "running" and time.monotonic() > when + SILENT_AFTER_S else told
