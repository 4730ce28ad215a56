"""The tick log as flat, named columns: the same in every format."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epochq.store.folder import SavedRun

Column = Callable[[NDArray[Any]], NDArray[Any]]
"""From rows of the log to one value for each."""

_BEFORE, _AFTER = ("time", "episode", "step"), ("action", "applied", "reward", "lateness", "trusted")


def reading_names(run: SavedRun) -> list[str]:
    """Plain, distinct words, so that no name can be a formula, a path, code or another column."""
    return _distinct(
        (re.sub(r"\W", "_", name, flags=re.A) for name in run.manifest.readings), _BEFORE + _AFTER
    )


def columns_of(run: SavedRun) -> dict[str, Column]:
    kind = np.float64 if run.policy.edges else np.int64

    def reading(index: int) -> Column:
        return lambda rows: rows["readings"][:, index].astype(kind)

    def field(name: str) -> Column:
        return lambda rows: rows[name]

    return {
        **{name: field(name) for name in _BEFORE},
        **{name: reading(index) for index, name in enumerate(reading_names(run))},
        **{name: field(name) for name in _AFTER},
        "lateness": lambda rows: rows["lateness"].astype(np.float64).round(9),
        "trusted": lambda rows: rows["trusted"].astype(np.uint8),
    }


def _distinct(names: Iterable[str], taken: Iterable[str]) -> list[str]:
    found: list[str] = []
    for name in names:
        while not name or name in taken or name in found:
            name = f"sensor_{name}"
        found.append(name)
    return found
