"""Every run that has been heard of: bounded, and the same for the terminal and the page.

A stop belongs to one run, never to its name. It is due when it is asked for, after each reconnection, and
whenever the run reports without having stopped.
"""

import contextlib
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter, ValidationError

from epochq.drivers.broker import TOPIC_LEVEL
from epochq.monitor.watched import WatchedRun
from epochq.telemetry.messages import KINDS, Message, Status
from epochq.telemetry.topics import EVERYONE, LARGEST_MESSAGE

MAX_RUNS = 500

_CHECKED = {kind: TypeAdapter(model) for model, kind in KINDS.items()}


class Fleet:
    def __init__(self, source: str = "", clock: Callable[[], float] = time.monotonic) -> None:
        self.source = source
        """The broker's address. Empty under `--watch`."""
        self.trouble = ""
        """Why nothing is being heard, if that is known."""
        self.ignored = 0
        self.runs: dict[tuple[str, str], WatchedRun] = {}
        """By name and id."""
        self._clock = clock
        self._all_stopped_at = -math.inf

    def receive(self, name: str, kind: str, payload: bytes) -> None:
        if payload:
            message = _checked(name, kind, payload)
            if not (message and message.run and self._take(name, message)):
                self.ignored += 1
        elif kind == "status":  # someone cleared the retained status
            for run in (named := self.named(name)):
                if len(named) == 1 or not run.live:
                    run.forget()

    def named(self, name: str) -> list[WatchedRun]:
        return [run for run in self.runs.values() if run.name == name and run.changes[Status]]

    def shown(self) -> list[WatchedRun]:
        """Those that need attention come first."""
        listed = [run for run in self.runs.values() if run.listed]
        return sorted(listed, key=lambda run: (run.rank, run.name))

    def rows(self) -> list[dict[str, Any]]:
        """`twins` counts the other runs that may be going on under a run's name."""
        shown, going = self.shown(), defaultdict[str, set[str]](set)
        for run in shown:
            unheard = [twin for twin in run.status.twins if (run.name, twin) not in self.runs]
            going[run.name].update([] if run.over else [run.run, *unheard])
        rows, names = [run.summary() for run in shown], Counter(run.name for run in shown)
        for row, run in zip(rows, shown, strict=True):
            row["label"] = run.name if names[run.name] == 1 else f"{run.name} ({run.run[:6]})"
            row["twins"] = 0 if run.over else len(going[run.name]) - 1
        return rows

    def stop_all(self) -> None:
        """Every run that has started by now, even one that is first heard of later."""
        self._all_stopped_at = self._clock()
        for run in self.shown():
            run.ask_to_stop()

    def stops_due(self) -> list[WatchedRun]:
        due = [run for run in self.runs.values() if run.stop_due and run.may_move]
        return [run for run in due if run.live or not self._would_stop_another(run)]

    def _would_stop_another(self, run: WatchedRun) -> bool:
        """Version 0.1.0 obeys every stop under its name."""
        others = [it for it in self.named(run.name) if it.listed and not (it.over or it.stop)]
        return not all(it.status.stop_by_run for it in others)

    def _take(self, name: str, message: Message) -> bool:
        if (name, message.run) not in self.runs:
            if len(self.runs) >= MAX_RUNS and not (isinstance(message, Status) and self._make_room()):
                return False
            self.runs[name, message.run] = WatchedRun(name, message.run, self._clock)
        run = self.runs[name, message.run]
        is_new = not run.changes[Status]
        run.take(message)
        if isinstance(message, Status):
            self._follow_up(run, message, is_new)
        return True

    def _follow_up(self, run: WatchedRun, status: Status, is_new: bool) -> None:
        if is_new and status.time:
            for earlier in self.named(run.name):
                if earlier is not run and earlier.over and earlier.status.started <= status.started:
                    earlier.forget()
        age_s = status.time - status.started if status.time else math.inf  # our clock need not agree with its
        if not run.stop and age_s > self._clock() - self._all_stopped_at:
            run.ask_to_stop()
        # A name has one retained status, so a lost run is known only from the one that took its place.
        for twin, state in status.twins.items():
            if self.source and state in ("silent", "offline") and (run.name, twin) not in self.runs:
                self._take(run.name, Status(1, state, "so says another run under its name", run=twin))

    def _make_room(self) -> bool:
        """Drop an ended run, or failing that the longest silence. A live run is never pushed out."""
        gone = [run for run in self.runs.values() if not run.live]
        if gone:
            run = min(gone, key=lambda it: (it.listed and not it.over, it.state == "silent", it.heard))
            del self.runs[run.name, run.run]
        return bool(gone)


def _checked(name: str, kind: str, payload: bytes) -> Message | None:
    is_ours = kind in _CHECKED and name != EVERYONE and TOPIC_LEVEL.fullmatch(name)
    if is_ours and len(payload) <= LARGEST_MESSAGE:
        with contextlib.suppress(ValidationError):
            return _CHECKED[kind].validate_json(payload)
    return None
