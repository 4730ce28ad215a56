"""Waiting for the person at the rig, without blocking the event loop."""

import asyncio
import contextlib
import logging
import os
import select
import sys

from epochq.controller.errors import PlantFault

log = logging.getLogger("epochq")

_STDIN = 0
_ENTER = b"\r" if sys.platform == "win32" else b"\n"
_MOST_STALE_READS = 4096  # `yes` never runs dry


async def press_enter(request: str) -> None:
    """What was typed or piped before the request does not count: it could start a motor with no pause."""
    for _ in range(_MOST_STALE_READS):
        if not _typed():
            break
    log.warning("%s", request)
    while _ENTER not in (keys := _typed()):
        await asyncio.sleep(0 if keys else 0.01)


def _typed() -> bytes:
    """Input that is waiting, if there is any."""
    if sys.platform == "win32":
        import msvcrt

        return msvcrt.getch() if msvcrt.kbhit() else b""
    with contextlib.suppress(OSError):
        if not select.select([_STDIN], [], [], 0)[0]:
            return b""
        if keys := os.read(_STDIN, 1 << 16):
            return keys
    raise PlantFault("a manual reset waits for Enter, but standard input is closed")
