"""The side process. It does all of telemetry's networking, so that none of it shares the tick's interpreter.

stdin:  a line of orders, then lines of reports. Its end, without a final status, means the controller died.
stdout: lines of `EVENT TEXT`.
"""

import asyncio
import contextlib
import functools
import json
import os
import signal
import sys
import threading
import time
from typing import TYPE_CHECKING, Any

from epochq import eventloop
from epochq.controller.errors import BadInput
from epochq.drivers.broker import parse_address
from epochq.telemetry.publisher import Publisher
from epochq.telemetry.remote import SetpointInbox
from epochq.telemetry.topics import ENDED, HEARTBEAT_S, SILENT_AFTER_S

if TYPE_CHECKING:
    from epochq.monitor.web import Site

_FIRST_CONNECTION_S = 0.5
_NICENESS = 10
_PROGRESS = ("time", "episodes", "steps", "dropped")


def tell(event: str, text: str = "") -> None:
    with contextlib.suppress(OSError):
        os.write(1, f"{event} {text}\n".encode())


def parsed(line: bytes) -> Any:
    """NaN and infinity, which JSON lacks, become null."""
    return json.loads(line, parse_constant=lambda _: None)


def _lower_priority() -> None:
    """Leave the core to the tick. The idle class would go further, but could starve a stop command."""
    if sys.platform == "linux":
        for thread in threading.enumerate():
            with contextlib.suppress(OSError):  # as when the whole run is nicer still
                os.sched_setscheduler(thread.native_id or 0, os.SCHED_BATCH, os.sched_param(0))
                os.setpriority(os.PRIO_PROCESS, thread.native_id or 0, _NICENESS)
    elif sys.platform != "win32":
        os.nice(_NICENESS)


class Relay:
    """Passes messages on as the JSON that they came in: their types would take too long to import."""

    def __init__(self, status: dict[str, Any]) -> None:
        self._status, self._name, self._run = status, status["name"], status["run"]
        self._parent = os.getppid()
        self._inbox = SetpointInbox(status, tell)
        self._publisher: Publisher | None = None
        self._site: Site | None = None

    async def serve(self, url: str, page: dict[str, Any] | None) -> None:
        if page:
            from epochq.monitor.fleet import Fleet
            from epochq.monitor.web import Site

            self._site = Site(Fleet(), self._stop_button, self._set_button, **page)
            tell("port", str(self._site.port))
            tell("info", f"watch this run at {self._site.url}")
        if url:
            will = {key: value for key, value in self._status.items() if key not in _PROGRESS}
            will |= {"state": "offline", "reason": "the broker lost its connection to the controller"}
            inbox = self._inbox if self._status["setpoints"] else None
            self._publisher = Publisher(
                parse_address(url), self._name, self._run, json.dumps(will), tell, inbox
            )
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._publisher.tried.wait(), _FIRST_CONNECTION_S)
        tell("ready")
        if self._status["clock"] == "real":
            _lower_priority()
        await self._follow()
        final_status = functools.partial(self._payload, "status", self._status)
        async with asyncio.TaskGroup() as ending:
            if self._site:
                self._site.fleet.receive(self._name, "status", final_status().encode())
                ending.create_task(self._site.close())
            if self._publisher:
                ending.create_task(self._publisher.finish(final_status))

    async def _follow(self) -> None:
        """Pass reports on until `_status` is final."""
        while (line := await self._next_line()).endswith(b"\n"):
            for kind, fields in parsed(line):
                if kind == "status":
                    self._status = fields
                    if fields["state"] in ENDED:
                        return
                self._pass_on(kind, fields)
        self._status |= {"state": "offline", "reason": "the controller's process died"}

    async def _next_line(self) -> bytes:
        # A thread, because asyncio cannot watch a pipe on Windows.
        reading = asyncio.get_running_loop().run_in_executor(None, sys.stdin.buffer.readline)
        quiet_s = 0.0
        while not (await asyncio.wait([reading], timeout=HEARTBEAT_S))[0]:
            if os.getppid() != self._parent:  # a fork of the dead controller is holding the pipe open
                return b""
            quiet_s += HEARTBEAT_S
            if quiet_s >= SILENT_AFTER_S:
                frozen = {"state": "silent", "reason": "the controller's process is frozen"}
                self._pass_on("status", self._status | frozen)
        return reading.result()

    def _stop_button(self, _: object) -> None:
        assert self._site
        tell("stop", "stopped from the web page")
        for run in self._site.fleet.shown():
            run.stop = "sent"

    def _set_button(self, _: object, sensor: str, value: str) -> str:
        return self._inbox.offer(sensor, value.encode())

    def _pass_on(self, kind: str, fields: dict[str, Any]) -> None:
        payload = self._payload(kind, fields)
        if self._publisher:
            self._publisher.put(kind, payload)
        if self._site:
            self._site.fleet.receive(self._name, kind, payload.encode())

    def _payload(self, kind: str, fields: dict[str, Any]) -> str:
        message: dict[str, Any] = fields | {"run": self._run, "time": fields["time"] or round(time.time(), 3)}
        publisher = self._publisher
        if kind == "status" and publisher:
            message["dropped"] += publisher.outbox.dropped
            message["twins"] = publisher.twins.states()
        elif kind == "health" and publisher:
            message["telemetry"] |= {
                "reconnects": publisher.reconnects,
                "ignored_commands": publisher.ignored,
            }
        return json.dumps(message, separators=(",", ":"))


async def main() -> None:
    # A service manager signals the whole group. The controller's end is this process's end, and is reported.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if line := sys.stdin.buffer.readline():
        orders = parsed(line)
        try:
            await Relay(orders["status"]).serve(orders["url"], orders["page"])
        except BadInput as refusal:
            tell("refused", str(refusal))
    os._exit(0)  # a thread may be stuck on the pipe or in a connect, and must not be waited for


if __name__ == "__main__":
    eventloop.run(main())
