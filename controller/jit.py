"""How kernels are compiled and called."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from epochq.controller.kernel_cache import KernelCache

F = TypeVar("F", bound=Callable[..., Any])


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
    options |= {"nogil": True, "error_model": "numpy"}
    compiled = numba.njit(function, **options)
    compiled._cache = KernelCache(function, options)  # numba has no public way to give a function a cache
    return cast(F, compiled)
