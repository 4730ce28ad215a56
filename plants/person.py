"""Waiting for the person at the rig, without blocking the event loop."""

import asyncio
import logging
import os
import select
import sys

from epochq.controller.errors import PlantFault

log = logging.getLogger("epochq")

_STDIN = 0


async def press_enter(request: str) -> None:
    """At a terminal, keys pressed before the request do not count: one of them could start a motor."""
    if os.isatty(_STDIN):
        while _key():
            pass
    log.warning("%s", request)
    while (key := _key()) not in (b"\n", b"\r" if sys.platform == "win32" else b"\n"):
        if key == b"":
            raise PlantFault("a manual reset waits for Enter, but standard input is closed")
        await asyncio.sleep(0 if key else 0.01)


def _key() -> bytes | None:
    """The next byte of input: None if there is none yet, and empty if there never will be."""
    if sys.platform == "win32":
        import msvcrt

        return msvcrt.getch() if msvcrt.kbhit() else None
    try:
        return os.read(_STDIN, 1) if select.select([_STDIN], [], [], 0)[0] else None
    except OSError:
        return b""
