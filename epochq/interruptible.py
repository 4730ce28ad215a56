"""Runs a command's coroutine so that a signal cancels it, and its clean-up still happens."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any

from controller.errors import Stopped

_ENDING = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)
]


def run_until_signal(work: Coroutine[Any, Any, None]) -> None:
    """Raises `Stopped` after a signal. Further signals do not interrupt the clean-up."""

    async def supervise() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.create_task(work)
        caught: list[int] = []

        def stop(number: int, _: object) -> None:
            caught.append(number)
            if len(caught) == 1:
                loop.call_soon_threadsafe(task.cancel)

        replaced = {number: signal.signal(number, stop) for number in _ENDING}
        try:
            await asyncio.wait([task])
        finally:
            for number, handler in replaced.items():
                signal.signal(number, handler)
        if task.cancelled():
            raise Stopped(f"stopped by {signal.Signals(caught[0]).name}", caught[0])
        task.result()

    asyncio.run(supervise())
