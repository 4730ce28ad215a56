"""Turns the signals that would end the process into an orderly stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from controller.errors import Stopped
from controller.loop import Run

_ENDING = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)
]


@contextlib.contextmanager
def stopping_on_signals(run: Run) -> Iterator[None]:
    """A handler that the program has installed itself is left alone, and so is `nohup`."""

    def stop(number: int, _: object) -> None:
        run.abort(Stopped(f"stopped by {signal.Signals(number).name}", number))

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
