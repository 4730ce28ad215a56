"""Runs a learner's sweep in a worker thread, and takes the table back on demand."""

import threading
from time import perf_counter

from epochq.controller.learner import Learner


class Sweeper:
    """One reset's sweep. It starts at once, and does at least one slice."""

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
        return self._idle.locked()

    def halt(self) -> None:
        """Return once the table is free. That is one slice at most, so it blocks rather than awaits."""
        self._halt = True
        with self._idle:
            if self._error:
                raise self._error

    def _work(self) -> None:
        started = perf_counter()
        try:
            while self._learner.sweep():
                if self._halt:
                    return
            self.finished = True
        except Exception as error:
            self._error = error
        finally:
            self.spent_s = perf_counter() - started
            self._idle.release()
