"""Turns the signals that would end the process into an orderly stop."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

from epochq import eventloop
from epochq.controller.errors import Stopped

T = TypeVar("T")

_ENDING = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)
]


@contextlib.contextmanager
def stopping_on_signals(abort: Callable[[Stopped], object]) -> Iterator[None]:
    """A handler that the program has installed itself is left alone, and so is `nohup`."""

    def stop(number: int, _: object) -> None:
        abort(Stopped(f"stopped by {signal.Signals(number).name}", number))

    replaced = {}
    if threading.current_thread() is threading.main_thread():
        for number in _ENDING:
            handler = signal.getsignal(number)
            # A shell starts background jobs deaf to SIGINT, but with motors attached it has to work.
            deaf = number == signal.SIGINT and handler == signal.SIG_IGN
            if deaf or handler in (signal.SIG_DFL, signal.default_int_handler):
                replaced[number] = signal.signal(number, stop)
    try:
        yield
    finally:
        for number, handler in replaced.items():
            signal.signal(number, handler)


def run_until_signal(work: Coroutine[Any, Any, T]) -> T:
    """Run a command's coroutine. A signal cancels it and raises `Stopped`, once its clean-up is done."""
    with eventloop.runner() as runner:
        loop = runner.get_loop()
        task, reasons = loop.create_task(work), list[Stopped]()

        def cancel_once(reason: Stopped) -> None:
            reasons.append(reason)
            if len(reasons) == 1:
                loop.call_soon_threadsafe(task.cancel)

        with stopping_on_signals(cancel_once):
            runner.run(asyncio.wait([task]))
    if task.cancelled():
        raise reasons[0]
    return task.result()
