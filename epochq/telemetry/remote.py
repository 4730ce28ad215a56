"""Setpoints from the page or from a broker. They move a machine, so whatever is in doubt is refused.

The relay judges them, and passes them on in batches: a flood then costs the control process nothing.
"""

import asyncio
import json
import re
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from epochq.telemetry.topics import LARGEST_COMMAND, STALE_AFTER_S

REFUSALS = {
    "retained": "the message is a retained one",
    "off": "it takes `epochq operate` with telemetry.remote_setpoints = true",
    "unknown": "the task has no such setpoint",
    "non_numeric": "it is not a plain number, such as 21.5",
    "out_of_range": "it is outside the range in task.setpoints",
    "stale": f"it may be over {STALE_AFTER_S:g} s old, or is for another run",
}

_BATCH_S = 0.05
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


class SetpointInbox:
    """`status` is the run's. `tell(event, text)` reaches the control process."""

    def __init__(self, status: dict[str, Any], tell: Callable[[str, str], None]) -> None:
        self._on, self._run, self._tell = status["remote_setpoints"], status["run"], tell
        self._ranges = {each["name"]: (each["low"], each["high"]) for each in status["setpoints"]}
        self._taken: dict[str, float] = {}
        self._refused = Counter[str]()

    def offer(self, sensor: str, payload: bytes, *, retained: bool = False, late: bool = False) -> str:
        """Returns why it is refused, if it is. `late` is for one that may have been held up on its way."""
        if not (self._taken or self._refused):
            asyncio.get_running_loop().call_later(_BATCH_S, self._pass_on, time.time())
        request = _request(payload)
        value = str(request.get("value")).strip()
        if retained:
            refusal = "retained"
        elif not self._on:
            refusal = "off"
        elif sensor not in self._ranges:
            refusal = "unknown"
        elif not _NUMBER.fullmatch(value):
            refusal = "non_numeric"
        elif not self._ranges[sensor][0] <= float(value) <= self._ranges[sensor][1]:
            refusal = "out_of_range"
        elif late or request.get("run", self._run) != self._run or is_stale(request.get("time", time.time())):
            refusal = "stale"
        else:
            self._taken[sensor] = float(value)
            return ""
        self._refused[refusal] += 1
        return REFUSALS[refusal]

    def _pass_on(self, began: float) -> None:
        self._tell("setpoints", json.dumps({"time": began, "taken": self._taken, "refused": self._refused}))
        self._taken, self._refused = {}, Counter()


def is_stale(sent: object) -> bool:
    """A time in the future tells of a wrong clock, and so nothing of the age."""
    now = time.time()
    return not (isinstance(sent, int | float) and now - STALE_AFTER_S <= sent <= now + STALE_AFTER_S)


def _request(payload: bytes) -> dict[str, Any]:
    """A bare value stands for `{"value": ...}`."""
    text = payload.decode("utf-8-sig", "replace") if len(payload) <= LARGEST_COMMAND else ""
    try:
        request = json.loads(text)
    except (ValueError, RecursionError):
        request = text  # JSON has no .5 or +1
    return request if isinstance(request, dict) else {"value": request}
