"""The one way to open an event loop, and a sleep that is never short on any loop.

On Windows before Python 3.13, asyncio's clock moves in steps of 15.6 ms, and any wake-up fires every timer
that is due within one step.
"""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class _Loop(asyncio.SelectorEventLoop):
    """No timer is early. It is the selector kind, because Windows' default cannot serve an MQTT client."""

    def __init__(self) -> None:
        super().__init__()
        self._clock_resolution = time.get_clock_info("perf_counter").resolution  # asyncio has no public way

    def time(self) -> float:
        return time.perf_counter()


def runner() -> asyncio.Runner:
    return asyncio.Runner(loop_factory=_Loop)


def run(work: Coroutine[Any, Any, T]) -> T:
    with runner() as opened:
        return opened.run(work)


async def sleep_until(deadline: float) -> None:
    """Until `time.perf_counter` reaches `deadline`, and for one turn of the loop at least.

    Code that `train_async` can reach needs this, because the caller's own loop may fire timers early.
    """
    await asyncio.sleep(deadline - time.perf_counter())
    while (left := deadline - time.perf_counter()) > 0:
        await asyncio.sleep(left)
