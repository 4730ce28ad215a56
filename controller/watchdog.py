"""Ends a run from outside its task: on request, or when the plant stops answering.

It escalates. First it cancels the task. If plant code is blocking the event loop, so that this is never
heard, it raises the cancellation inside that code. If even that does not get through, it stops the plant
from its own thread.
"""

import asyncio
import ctypes
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Self

from epochq.controller.errors import EpochqError, PlantFault

_POLL_S = 0.1
_POLLS_BEFORE_FORCE, _POLLS_BEFORE_LAST_RESORT = 3, 6
_WAKE = getattr(signal, "SIGURG", None)  # ignored by default, so a stray one is harmless


class Watchdog:
    """`activity` gives the plant call under way (or None), its time limit, and a count of progress."""

    def __init__(
        self, activity: Callable[[], tuple[str | None, float | None, int]], last_resort: Callable[[], object]
    ) -> None:
        self.reason: EpochqError | None = None
        self._activity, self._last_resort = activity, last_resort
        self._task: asyncio.Task[object] | None = None
        self._unheard = False
        self._cancels = 0
        self._cancellable = True
        self._over = threading.Event()

    def __enter__(self) -> Self:
        self._task = asyncio.current_task()
        self._thread = threading.current_thread()
        self._wake = _WAKE if self._thread is threading.main_thread() else None
        if self._wake:
            self._usual = signal.signal(self._wake, self._raise_cancellation)
        threading.Thread(target=self._watch, name="epochq-watchdog", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        if self._wake:
            signal.signal(self._wake, self._usual or signal.SIG_DFL)

    def abort(self, reason: EpochqError) -> None:
        """End the run with `reason`, unless it is ending already. Safe from any thread or signal handler."""
        if self.reason is None and self._cancellable:
            self.reason = reason
            self._ask()

    def shutting_down(self) -> bool:
        """Cancel no more, so that the plant's stop is undisturbed. True if only we cancelled the task."""
        self._cancellable = self._unheard = False
        assert self._task
        for _ in range(self._cancels):
            self._task.uncancel()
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
            ignored = ignored + 1 if self._unheard and call else 0
            if call and limit is not None and still * _POLL_S >= limit:
                self.reason = self.reason or PlantFault(f"the plant hung: {call} took over {limit:g} s")
                self._ask()
            elif self.reason and self._cancellable and not self._unheard:
                self._ask()  # a driver may have swallowed the last cancellation
            if ignored == _POLLS_BEFORE_FORCE and self._in_plant_code():
                self._force()
            elif ignored == _POLLS_BEFORE_LAST_RESORT:
                self._last_resort()

    def _in_plant_code(self) -> bool:
        """The loop may just as well be blocked by another task of the user's program."""
        assert self._task
        running = asyncio.current_task(self._task.get_loop())
        return running is self._task if self._cancellable else running not in (None, self._task)

    def _force(self) -> None:
        assert self._thread.ident
        if self._wake:
            signal.pthread_kill(self._thread.ident, self._wake)  # also breaks a sleep or a blocking read
        else:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(self._thread.ident), ctypes.py_object(asyncio.CancelledError)
            )

    def _raise_cancellation(self, _: int, __: FrameType | None) -> None:
        # A cancellation, because a driver's `except Exception` must not swallow it.
        if self._unheard and self._in_plant_code():
            raise asyncio.CancelledError
