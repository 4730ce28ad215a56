"""Keeps compiled kernels on disk. Whatever is wrong with an entry, it is a miss.

numba's own cache writes its index before the code, numbers the files that processes share, checks none of
them, and overlooks changes to what a kernel calls. So each compiled signature gets a numba cache of its own,
in a folder named by all that went into it, and that folder is trusted only if its checksum is right.
"""

import contextlib
import functools
import hashlib
import inspect
import logging
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache, NullCache
from numba.extending import is_jitted

_ROOT = Path(
    os.environ.get("NUMBA_CACHE_DIR") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "epochq")
)
_SEAL = "checksum"


class KernelCache(NullCache):  # type: ignore[misc]
    """numba calls it with its compiler lock held."""

    def __init__(self, function: Callable[..., Any], options: object) -> None:
        self._function, self._options = function, options
        _source(function.__code__.co_filename)  # now, while the file still holds the code that was imported

    def load_overload(self, signature: Any, context: Any) -> Any:
        with contextlib.suppress(Exception):
            entry, folder = self._entry(signature, context)
            if (folder / _SEAL).read_bytes() == _checksum(folder):
                return entry.load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            entry, folder = self._entry(signature, compiled.target_context)
            for file in (folder / _SEAL, *folder.glob("*.nb[ic]")):
                file.unlink(missing_ok=True)
            entry.save_overload(signature, compiled)
            (folder / _SEAL).write_bytes(_checksum(folder))
        except FileNotFoundError:  # another process is saving the same entry
            pass
        except Exception as error:
            _warn_once(getattr(error, "strerror", None) or str(error))

    def _entry(self, signature: Any, context: Any) -> tuple[Any, Path]:
        function = self._function
        tools = (sys.version, numba.__version__, np.__version__, context.codegen().magic_tuple())
        which = (function.__qualname__, function.__code__.co_firstlineno, self._options, signature)
        made_of = repr((tools, which, *_ingredients(function, set())))
        folder = (
            _ROOT.expanduser() / f"{function.__name__}-{hashlib.sha256(made_of.encode()).hexdigest():.20}"
        )
        folder.mkdir(parents=True, exist_ok=True)
        usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            entry = FunctionCache(function)
        finally:
            numba.config.CACHE_DIR = usual
        if not Path(entry.cache_path).is_relative_to(folder):  # numba has fallen back on a shared folder
            raise PermissionError("it cannot be written")
        return entry, Path(entry.cache_path)


def _ingredients(function: Callable[..., Any], seen: set[str]) -> Iterator[object]:
    """The source of a function's module, and the constants and kernels that the module can see."""
    yield inspect.getclosurevars(function).nonlocals
    if (file := function.__code__.co_filename) in seen:
        return
    seen.add(file)
    yield _source(file)
    package, values = function.__module__.partition(".")[0], list(function.__globals__.values())
    for module in filter(inspect.ismodule, function.__globals__.values()):
        if module.__name__.partition(".")[0] == package:
            values += vars(module).values()
    for value in values:
        if is_jitted(value):
            yield from _ingredients(value.py_func, seen)
        elif isinstance(value, int | float | tuple | np.generic | np.dtype | np.ndarray):
            yield value.tobytes() if isinstance(value, np.ndarray) else value


@functools.cache
def _source(file: str) -> str:
    with contextlib.suppress(OSError):  # code with no file, which numba does not cache either
        return hashlib.sha256(Path(file).read_bytes()).hexdigest()
    return ""


def _checksum(folder: Path) -> bytes:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(folder.glob("*.nb[ic]"))))).digest()


@functools.cache
def _warn_once(cause: str) -> None:
    logging.getLogger("epochq").warning("cannot keep compiled code in %s: %s", _ROOT, cause)
