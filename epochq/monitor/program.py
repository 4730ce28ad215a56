"""What `epochq monitor` does: follow a broker until interrupted, or stop runs and see them stop."""

import asyncio
import json
import sys
import time
from collections.abc import Coroutine
from operator import itemgetter
from typing import Any

from rich.console import Console
from rich.live import Live

from epochq.controller.errors import BadInput, EpochqError
from epochq.drivers.broker import Address
from epochq.monitor import terminal
from epochq.monitor.fleet import Fleet
from epochq.monitor.follower import CONNECTING, Follower
from epochq.telemetry.topics import EVERYONE, HEARTBEAT_S

_REDRAW_S = 0.5
_POLL_S = 0.1
_ROLL_CALL_S = 2 * HEARTBEAT_S
_STOP_S = 8.0
_NEWS = itemgetter("name", "run", "state", "reason", "stop", "episodes")


async def watch(address: Address, host: str | None, port: int | None, as_json: bool) -> None:
    """Runs until it is cancelled. With a `host`, it serves the page too."""
    follower, site, footer = Follower(address), None, "Ctrl-C leaves the monitor. It stops no controller."
    if host:
        from epochq.monitor.web import Site

        site = Site(follower.fleet, follower.stop, follower.change, host, port, forget=follower.forget)
        footer += f" The page is at {site.url}"
        _note(f"the page is at {site.url}")
    drawn = sys.stdout.isatty() and not as_json
    try:
        await _beside(follower, _draw(follower.fleet, footer) if drawn else _log(follower.fleet, as_json))
    finally:
        if site:
            await site.close()
        if unconfirmed := [row for row in follower.fleet.rows() if row["stop"] not in ("", "confirmed")]:
            _note(f"no longer repeating the stop for: {terminal.stops(unconfirmed)}")


async def stop(address: Address, as_json: bool) -> None:
    """Stop every run under the address's name, or `all`. Raises unless each is then known to be at rest."""
    if not address.name:
        raise BadInput(f"--stop needs a name: {address}/NAME, or {address}/{EVERYONE}")
    follower = Follower(address)
    fleet = follower.fleet
    follower.stop()
    await _beside(follower, _until_at_rest(fleet))
    rows = fleet.rows()
    for row in rows:
        _print(row, as_json)
    if unconfirmed := [row for row, run in zip(rows, fleet.shown(), strict=True) if run.may_move]:
        cause = fleet.trouble and f"{fleet.trouble}; "
        raise EpochqError(f"{cause}the stop is not confirmed by: {terminal.stops(unconfirmed)}")
    if fleet.trouble:
        raise EpochqError(f"{fleet.trouble}; no stop was {'confirmed' if follower.has_connected else 'sent'}")
    if not rows:
        named = "" if address.name == EVERYONE else f" named {address.name}"
        raise EpochqError(f"no controller{named} has reported to {fleet.source}, so no stop is confirmed")


async def _until_at_rest(fleet: Fleet) -> None:
    """Listens long enough for every live run to report: a retained status may be another run's."""
    began = listening_since = time.monotonic()
    while (now := time.monotonic()) < began + _STOP_S:
        shown = fleet.shown()
        if fleet.trouble:
            listening_since = now
        elif now > listening_since + _ROLL_CALL_S and shown and not any(run.may_move for run in shown):
            return
        await asyncio.sleep(_POLL_S)


async def _beside(follower: Follower, work: Coroutine[Any, Any, None]) -> None:
    tasks = [asyncio.create_task(work), asyncio.create_task(follower.run())]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def _draw(fleet: Fleet, footer: str) -> None:
    console = Console()
    with Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            live.update(terminal.view(fleet, console.width, console.height, footer), refresh=True)
            await asyncio.sleep(_REDRAW_S)


async def _log(fleet: Fleet, as_json: bool) -> None:
    """A line whenever a run's state, stop or count of episodes has changed."""
    told, noted = set[object](), {CONNECTING}
    while sys.stdout.writable():
        rows = fleet.rows()
        notes = [fleet.trouble or f"following {fleet.source}", *terminal.twin_warnings(rows)]
        for note in notes:
            if note not in noted:
                _note(note)
        news = {_NEWS(row): row for row in rows}
        for key, row in news.items():
            if key not in told:
                _print(row, as_json)
        told, noted = set(news), set(notes)
        await asyncio.sleep(_POLL_S)


def _note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _print(row: dict[str, Any], as_json: bool) -> None:
    del row["spark"]
    print(json.dumps(row) if as_json else terminal.line(row), flush=True)
