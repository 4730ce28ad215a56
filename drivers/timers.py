"""Waits that are never short. On Windows before Python 3.13, asyncio's own can end up to 15.6 ms early."""

import asyncio
from collections.abc import Callable
from time import perf_counter


class Alarm:
    """Calls back from the event loop once `perf_counter()` has reached `due`."""

    def __init__(self, due: float, callback: Callable[[], object]) -> None:
        self._due, self._callback = due, callback
        self._set()

    def cancel(self) -> None:
        self._timer.cancel()

    def _set(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._due - perf_counter(), self._ring)

    def _ring(self) -> None:
        if perf_counter() < self._due:
            self._set()
        else:
            self._callback()


async def sleep(seconds: float) -> None:
    due = perf_counter() + seconds
    await asyncio.sleep(seconds)
    while (left_s := due - perf_counter()) > 0:
        await asyncio.sleep(left_s)
