"""Runs a learner's sweep: in the loop's thread, or in a worker from which the table is taken back at will."""

import asyncio
import math
import threading
from collections.abc import Callable, Sequence
from time import perf_counter

from epochq.controller.checks import consult
from epochq.controller.learner import Learner
from epochq.controller.observer import Observer, RunView

_SECONDS_PER_PAUSE = 0.01


class Sweeps:
    """A run's sweeps, which it times and tells the `observers` of."""

    def __init__(self, learner: Learner, run: RunView, observers: Sequence[Observer]) -> None:
        self.learner, self._run, self._observers = learner, run, observers
        self.spent_s, self.cut = 0.0, 0
        self._pause_due = 0.0

    async def finish(self, limit_s: float = math.inf) -> None:
        """Sweep in this thread, with a pause now and then."""
        began = perf_counter()
        while True:
            more, now = consult(self.learner, "sweep"), perf_counter()
            if not more or now > began + limit_s:
                break
            if now > self._pause_due:
                await self.pause()
        self.book(now - began, now - began, not more)
        if now > self._pause_due:
            await self.pause()

    async def pause(self) -> None:
        """Work that never waits must still let the event loop run, or nothing could cancel it."""
        for observer in self._observers:
            observer.paused(self._run)
        await asyncio.sleep(0)
        self._pause_due = perf_counter() + _SECONDS_PER_PAUSE

    def book(self, spent_s: float, reset_s: float, finished: bool) -> None:
        self.spent_s += spent_s
        self.cut += not finished
        if episodes := self._run.episodes:
            # After a resume this sweep is a repeat, or has nothing left to do.
            episodes[-1].sweep_s = episodes[-1].sweep_s or spent_s
            for observer in self._observers:
                observer.swept(self._run, reset_s, finished)


class Sweeper:
    """One reset's sweep, in a thread. It starts at once, and does at least one slice."""

    def __init__(self, learner: Learner) -> None:
        self.finished = False
        self.spent_s = 0.0
        self._learner = learner
        self._halt = False
        self._error: Exception | None = None
        self._idle = threading.Lock()
        self._idle.acquire()
        threading.Thread(target=self._work, name="epochq-sweep", daemon=True).start()

    @property
    def busy(self) -> bool:
        """Raises if the sweep has failed."""
        busy = self._idle.locked()
        if self._error:
            raise self._error
        return busy

    async def wait(self, needed: Callable[[], bool]) -> None:
        """For as long as it is busy and `needed`."""
        while self.busy and needed():
            await asyncio.sleep(0.001)

    def halt(self) -> None:
        """Return once the table is free. That is one slice at most, so it blocks rather than awaits."""
        self._halt = True
        with self._idle:
            if self._error:
                raise self._error

    def _work(self) -> None:
        started = perf_counter()
        try:
            while consult(self._learner, "sweep"):
                if self._halt:
                    return
            self.finished = True
        except Exception as error:
            self._error = error
        finally:
            self.spent_s = perf_counter() - started
            self._idle.release()
