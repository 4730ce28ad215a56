"""The side process, seen from the control process: JSON goes down one pipe, and events come up another."""

import contextlib
import json
import subprocess
import threading
from collections.abc import Callable, Iterable
from typing import Any

from epochq.side_process import start_module
from epochq.telemetry.messages import KINDS, Message, fields

_ENCODER = json.JSONEncoder(default=fields, check_circular=False)
_LOW_PRIORITY = getattr(subprocess, "BELOW_NORMAL_PRIORITY_CLASS", 0)  # only Windows has it


def line(report: Iterable[Message]) -> bytes:
    return _ENCODER.encode([(KINDS[type(message)], message) for message in report]).encode() + b"\n"


class Sidecar:
    """One life of the relay. `hear(event, text)` is called from a thread that is otherwise asleep."""

    def __init__(self, orders: dict[str, Any], hear: Callable[[str, str], None]) -> None:
        self.ready = threading.Event()
        """Set once the relay is at work, or dead."""
        self.process = start_module(
            "epochq.telemetry.relay",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            creationflags=_LOW_PRIORITY,
        )
        self._listener = threading.Thread(target=self._listen, args=[hear], name="epochq-stop", daemon=True)
        self._listener.start()
        self.send(_ENCODER.encode(orders).encode() + b"\n")

    def send(self, lines: bytes) -> None:
        """Blocks while the relay is frozen, so the loop's thread must not call it."""
        assert self.process.stdin
        with contextlib.suppress(OSError, ValueError):  # the relay is dead, or its pipe closed
            self.process.stdin.write(lines)
            self.process.stdin.flush()

    def end(self, patience_s: float) -> None:
        """Give the relay time to exit by itself, and see that it is gone."""
        try:
            self._listener.join(patience_s)
        finally:
            self.process.kill()
            self.process.wait()
        assert self.process.stdin
        with contextlib.suppress(OSError):
            self.process.stdin.close()

    def _listen(self, hear: Callable[[str, str], None]) -> None:
        assert self.process.stdout
        with self.process.stdout as events:
            for said in events:
                event, _, text = said.decode(errors="replace").strip().partition(" ")
                if event == "ready":
                    self.ready.set()
                else:
                    hear(event, text)
        self.ready.set()
