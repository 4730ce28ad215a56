"""The one way to open an event loop, and waits that are never short on any loop.

On Windows before Python 3.13, asyncio's clock moves in steps of 15.6 ms, and any wake-up fires every timer
that is due within one step. Code that `train_async` can reach runs on the caller's own loop, so it waits with
`sleep` and `Alarm`.
"""

import asyncio
import selectors
from collections.abc import Callable, Coroutine
from time import get_clock_info, perf_counter
from typing import Any, TypeVar

T = TypeVar("T")

_STEP_S = get_clock_info("monotonic").resolution


class _Selector(selectors.DefaultSelector):
    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        return super().select(timeout and timeout - _STEP_S)


class _Loop(asyncio.SelectorEventLoop):
    """No timer is early: each is set one step late, and the selector wakes one step before it.

    It is the selector kind, because Windows' default cannot serve an MQTT client.
    """

    def __init__(self) -> None:
        super().__init__(_Selector())

    def time(self) -> float:
        return perf_counter()

    def call_at(self, when: float, *arguments: Any, **options: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        return super().call_at(when + _STEP_S, *arguments, **options)


def runner() -> asyncio.Runner:
    return asyncio.Runner(loop_factory=_Loop)


def run(work: Coroutine[Any, Any, T]) -> T:
    with runner() as opened:
        return opened.run(work)


async def sleep(seconds: float) -> None:
    """For one turn of the loop at least."""
    due = perf_counter() + seconds
    await asyncio.sleep(seconds)
    while (left_s := due - perf_counter()) > 0:
        await asyncio.sleep(left_s)


async def until(condition: Callable[[], object], timeout_s: float) -> None:
    """Return once it is true, or the time is up. It is looked at every few milliseconds."""
    due = perf_counter() + timeout_s
    while not condition() and perf_counter() < due:
        await asyncio.sleep(0.002)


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
