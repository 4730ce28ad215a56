"""A command's stdout and stderr. Losing one never interrupts the work, which may be driving a machine."""

import errno
import io
import os
from collections.abc import Callable
from typing import Any

from epochq.controller.errors import StorageFault

_READER_GONE = (errno.EPIPE, errno.EIO, errno.ECONNRESET, errno.EINVAL)  # the last is Windows' EPIPE


class Output:
    """A text stream that, after its first failure, discards all it is given."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream or io.StringIO()  # a process can start with the stream closed
        self._failure: OSError | None = None
        if isinstance(stream, io.TextIOWrapper) and stream.errors != "backslashreplace":
            stream.reconfigure(errors="replace")  # a unit such as °C, on a terminal that lacks it

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._try(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._try(self._stream.flush)

    def writable(self) -> bool:
        """A command whose only job is to print ends when this turns False."""
        return self._failure is None

    def finish(self) -> None:
        """Raise if output was lost that somebody wanted, as on a full disk."""
        self.flush()
        if self._failure and self._failure.errno not in _READER_GONE:
            raise StorageFault(f"cannot write the output: {self._failure.strerror}")

    def _try(self, call: Callable[..., object], *arguments: str) -> None:
        try:
            call(*arguments)
        except OSError as failure:
            self._failure = failure
            # Python's last flush, and child processes, use the descriptor too.
            null = os.open(os.devnull, os.O_WRONLY)
            os.dup2(null, self._stream.fileno())
            os.close(null)
