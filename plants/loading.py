"""Loads a class or function from a user's Python file."""

import importlib.util
import sys
import traceback
import zlib
from pathlib import Path
from typing import Any

from epochq.controller.errors import BadInput
from epochq.controller.settings import suggest


def load_object(reference: str, folder: Path) -> Any:
    """The object that `file.py:name` refers to. A relative path starts at `folder`."""
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py"):
        raise BadInput(f"{reference}: expected FILE.py:NAME")
    path = (folder / Path(file).expanduser()).resolve()
    if not path.is_file():
        raise BadInput(f"{file}: no such file")
    spec = importlib.util.spec_from_file_location(f"{path.stem}_{zlib.crc32(bytes(path)):08x}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # the file may import its neighbours, as a script can
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        place = f"{file}:{lines[-1]}" if lines else file
        raise BadInput(f"{place}: {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == spec.name]
        raise BadInput(f"{file} has no {name}; {suggest(name, own)}")
    return getattr(module, name)


def read_text(path: Path, max_bytes: int) -> str:
    """A user's text file, with any BOM dropped and any line ending as a newline."""
    try:
        if not path.is_file():
            raise BadInput(f"{path}: no such file")
        if path.stat().st_size > max_bytes:
            raise BadInput(f"{path}: larger than the limit of {max_bytes:,} bytes")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from error
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from error
