"""Settings as they are stored: plain JSON values, with no secret among them."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

WITHHELD = "(not stored)"
"""Stands for a secret or a Python object. A resumed run has to be given it again."""

_SECRET_KEY = re.compile(r"passw|passphrase|secret|credential|(^|_)(pass|pwd|token|auth|api_?key)$", re.I)
_SECRET_TEXT = re.compile(r"://.*[@?]", re.S)  # a URL with a login or a query


def storable(value: Any) -> Any:
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            return WITHHELD
        return {key: WITHHELD if _is_secret(key, item) else storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable(item) for item in value]
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str):
        return WITHHELD if _SECRET_TEXT.search(value) else value
    return value if value is None or isinstance(value, int | float) else WITHHELD


def withheld_keys(value: Any, place: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from withheld_keys(item, f"{place}.{key}".removeprefix("."))
    elif isinstance(value, list):
        for item in value:
            yield from withheld_keys(item, place)
    elif isinstance(value, str) and value == WITHHELD:
        yield place


class Change(NamedTuple):
    key: str
    was: Any
    now: Any

    def __str__(self) -> str:
        return f"{self.key} was {_shown(self.was)} and is now {_shown(self.now)}"


def changes(old: Mapping[str, Any], new: Mapping[str, Any], place: str = "") -> Iterator[Change]:
    """Each value that differs, by dotted key. One that is missing counts as None."""
    for key in {**new, **old}:
        was, now = old.get(key), new.get(key)
        if isinstance(was, dict | None) and isinstance(now, dict | None):
            yield from changes(was or {}, now or {}, f"{place}{key}.")
        elif was != now:
            yield Change(f"{place}{key}", was, now)


def _is_secret(key: str, value: object) -> bool:
    # A table under such a key is a sensor or a region that happens to have the name.
    return isinstance(value, str | int) and not isinstance(value, bool) and bool(_SECRET_KEY.search(key))


def _shown(value: object) -> str:
    return "unset" if value in (None, []) else f"{value!s:.200}"
