"""What `epochq monitor` does: follow a broker until interrupted, or stop a controller and see it stop."""

import asyncio
import json
import sys
from collections.abc import Coroutine
from typing import Any

from rich.console import Console
from rich.live import Live

from epochq.controller.errors import BadInput, EpochqError
from epochq.drivers.broker import Address
from epochq.monitor import terminal
from epochq.monitor.fleet import Fleet
from epochq.monitor.follower import Follower
from epochq.telemetry.topics import AT_REST, EVERYONE

_REDRAW_S = 0.5
_POLL_S = 0.1
_RETAINED_S = 0.5
_STOP_S = 8.0


async def watch(address: Address, page: tuple[str, int | None] | None, as_json: bool) -> None:
    """Runs until it is cancelled."""
    follower, site, footer = Follower(address), None, "Ctrl-C leaves the monitor. It stops no controller."
    if page:
        from epochq.monitor.web import Site

        site = Site(follower.fleet, follower.stop, *page, forget=follower.forget)
        footer += f" The page is at {site.url}"
        print(f"the page is at {site.url}", file=sys.stderr, flush=True)
    drawn = sys.stdout.isatty() and not as_json
    try:
        await _beside(follower, _draw(follower.fleet, footer) if drawn else _log(follower.fleet, as_json))
    finally:
        if site:
            await site.close()


async def stop(address: Address, as_json: bool) -> None:
    """Stop the controller that the address names, or `all`."""
    if not address.name:
        raise BadInput(f"--stop needs a name: {address}/NAME, or {address}/{EVERYONE}")
    follower = Follower(address)
    follower.stop(address.name)
    await _beside(follower, _see_stopped(follower.fleet, address.name, as_json))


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
    """A line whenever a controller's state or count of episodes has changed."""
    told: dict[str, tuple[str, int]] = {}
    trouble = fleet.trouble
    while sys.stdout.writable():
        if fleet.trouble != trouble:
            trouble = fleet.trouble
            print(trouble or f"following {fleet.source}", file=sys.stderr, flush=True)
        rows = [controller.summary() for controller in fleet.shown()]
        known, told = told, {row["name"]: (row["state"], row["episodes"]) for row in rows}
        for row in rows:
            if known.get(row["name"]) != told[row["name"]]:
                _print(row, as_json)
        await asyncio.sleep(_POLL_S)


async def _see_stopped(fleet: Fleet, name: str, as_json: bool) -> None:
    waited_s = 0.0
    while fleet.trouble == "connecting":
        await asyncio.sleep(_POLL_S)
    if fleet.trouble:
        raise EpochqError(f"{fleet.trouble}; no stop was sent")
    await asyncio.sleep(_RETAINED_S)
    while (going := [it.name for it in fleet.shown() if it.state not in AT_REST]) and waited_s < _STOP_S:
        await asyncio.sleep(_POLL_S)
        waited_s += _POLL_S
    for controller in fleet.shown():
        _print(controller.summary(), as_json)
    if going:
        raise EpochqError(f"the stop was sent, but not confirmed by: {', '.join(going)}")
    if not fleet.shown() and name != EVERYONE:
        raise BadInput(f"no controller named {name} has reported to {fleet.source}")


def _print(row: dict[str, Any], as_json: bool) -> None:
    del row["spark"], row["stopping"]
    print(json.dumps(row) if as_json else terminal.line(row), flush=True)
