"""Runs the fit and the sweep in a thread that makes way whenever an episode is under way."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")

_SLICE_S = 0.001
_this_thread = threading.local()


class Abandoned(Exception):
    """Ends a job whose result nobody wants."""


def make_way() -> None:
    """Long jobs call this every few milliseconds. It blocks while the job is paused."""
    if job := getattr(_this_thread, "job", None):
        job.allowed.wait()
        if job.abandoned:
            raise Abandoned


class Job(Generic[T]):
    def __init__(self, work: Callable[[], T], blas: ThreadpoolController) -> None:
        self.allowed, self.abandoned = threading.Event(), False
        self.outcome: Future[T] = Future()
        threading.Thread(target=self._run, args=[work, blas], name="epochq-plan", daemon=True).start()

    def advance(self) -> bool:
        """Let it run, and wait a moment for it. True once it is done."""
        self.allowed.set()
        return bool(wait([self.outcome], _SLICE_S).done)

    def pause(self) -> None:
        self.allowed.clear()

    def abandon(self) -> None:
        self.abandoned = True
        self.allowed.set()

    def _run(self, work: Callable[[], T], blas: ThreadpoolController) -> None:
        _this_thread.job = self
        try:
            make_way()
            # More threads would spin beside the tick, and would make the result depend on the machine.
            with blas.limit(limits=1):
                self.outcome.set_result(work())
        except BaseException as error:
            self.outcome.set_exception(error)
