"""How kernels are compiled, cached and called."""

import contextlib
import functools
import logging
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

F = TypeVar("F", bound=Callable[..., Any])

_CACHE = Path(
    os.environ.get("NUMBA_CACHE_DIR") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "epochq")
).expanduser()
_sources: dict[str, frozenset[str]] = {}


def kernel(function: F) -> F:
    """Compile `function` on first use, without the GIL, and keep the result on disk."""
    return _compile(function)


def lean(function: F) -> F:
    """A kernel that cannot allocate. It counts no references, which can make it several times faster."""
    return _compile(function, _nrt=False)


def inline(function: F) -> F:
    """A small kernel that is pasted into its callers, and compiled as they are."""
    return _compile(function, inline="always")


def bind(function: F, *example: Any) -> F:
    """Compile a kernel now for arguments like `example`, and return it without numba's type dispatch.

    That halves the cost of a call. Scalars are still converted, but arrays are not checked: they must have
    the example's dtype, dimensions and layout.
    """
    return cast(F, cast(Any, function).compile(tuple(map(numba.typeof, example))))


@contextlib.contextmanager
def announcing_compilation() -> Iterator[None]:
    """Log one line if anything inside the block has to be compiled."""
    with event.install_listener("numba:compile", _Announcer()):
        yield


class _Announcer(event.Listener):  # type: ignore[misc]
    said = False

    def on_start(self, _: object) -> None:
        if not self.said:
            self.said = True
            logging.getLogger("epochq").info("compiling the learner; this happens once")

    def on_end(self, _: object) -> None:
        pass


def _compile(function: F, **options: object) -> F:
    # numba sees a change to a kernel's own file, but not to the files of the kernels that it calls.
    # So those name the cache folder.
    own = function.__code__.co_filename
    called = {k.py_func.__code__.co_filename for k in function.__globals__.values() if hasattr(k, "py_func")}
    _sources[own] = frozenset(called.union(*(_sources.get(file, ()) for file in called)) - {own})
    usual = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_CACHE / _digest(_sources[own]))
    jit = functools.partial(numba.njit, function, nogil=True, error_model="numpy", **options)
    try:
        return cast(F, jit(cache=True))
    except RuntimeError:  # no folder is writable
        return cast(F, jit())
    finally:
        numba.config.CACHE_DIR = usual


@functools.cache
def _digest(files: frozenset[str]) -> str:
    return f"{zlib.crc32(b''.join(Path(file).read_bytes() for file in sorted(files))):08x}"
