"""Ends a run from outside its task: on request, or when the plant stops answering.

It asks nicely first, by cancelling the task. If plant code is blocking the event loop, so that the request
is never heard, it raises the reason inside that code.
"""

import asyncio
import ctypes
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Self

from controller.errors import EpochqError, PlantFault

_POLL_S = 0.1
_POLLS_BEFORE_FORCE = 2
_WAKE = getattr(signal, "SIGURG", None)  # ignored by default, so a stray one is harmless


class Watchdog:
    """`activity` returns the plant call under way (or None), its time limit, and a count that shows progress."""

    def __init__(self, activity: Callable[[], tuple[str | None, float | None, int]]) -> None:
        self.reason: EpochqError | None = None
        self._activity = activity
        self._task: asyncio.Task[object] | None = None
        self._unheard = False
        self._cancels = 0
        self._cancellable = True
        self._over = threading.Event()

    def __enter__(self) -> Self:
        self._task = asyncio.current_task()
        self._thread = threading.current_thread()
        self._by_signal = _WAKE is not None and self._thread is threading.main_thread()
        if _WAKE and self._by_signal:
            self._usual = signal.signal(_WAKE, self._raise_reason)
        threading.Thread(target=self._watch, name="epochq-watchdog", daemon=True).start()
        if self.reason:
            self._ask()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        if _WAKE and self._by_signal:
            signal.signal(_WAKE, self._usual or signal.SIG_DFL)

    def abort(self, reason: EpochqError) -> None:
        """End the run with `reason`, unless it is ending already. Safe from any thread or signal handler."""
        if self.reason is None and self._cancellable:
            self.reason = reason
            self._ask()

    def shutting_down(self) -> bool:
        """Cancel no more, so that the plant's stop runs undisturbed. True if nobody else cancelled the task."""
        self._cancellable = self._unheard = False
        assert self._task
        for _ in range(self._cancels):
            self._task.uncancel()
        self._cancels = 0
        return self.reason is not None and not self._task.cancelling()

    def _ask(self) -> None:
        if self._task and not self._over.is_set():
            self._unheard = True
            self._task.get_loop().call_soon_threadsafe(self._cancel)

    def _cancel(self) -> None:
        self._unheard = False
        if self._task and self._cancellable:
            self._cancels += 1
            self._task.cancel()

    def _watch(self) -> None:
        # Polls are counted rather than seconds, so that a suspended process is not taken for a hung plant.
        last, still, ignored = self._activity(), 0, 0
        while not self._over.wait(_POLL_S):
            activity = call, limit, _ = self._activity()
            still = still + 1 if activity == last else 0
            last = activity
            if call and limit is not None and still * _POLL_S >= limit:
                still = 0
                self.reason = self.reason or PlantFault(f"the plant hung: {call} took over {limit:g} s")
                self._ask()
            ignored = ignored + 1 if self._unheard else 0
            if call and ignored > _POLLS_BEFORE_FORCE:
                self._unheard = False
                self._force()

    def _force(self) -> None:
        assert self._thread.ident
        if _WAKE and self._by_signal:
            signal.pthread_kill(self._thread.ident, _WAKE)  # also breaks a sleep or a blocking read
        else:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(self._thread.ident), ctypes.py_object(asyncio.CancelledError)
            )

    def _raise_reason(self, _: int, __: FrameType | None) -> None:
        # Cancellation, because a driver's `except Exception` must not swallow it.
        if self.reason and asyncio.current_task(self._task and self._task.get_loop()):
            raise asyncio.CancelledError
