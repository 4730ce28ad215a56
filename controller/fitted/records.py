"""Nested named tuples as flat arrays, for checkpoints."""

import typing
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from epochq.controller.fitted.signals import Ints
from epochq.controller.plant import Floats
from epochq.controller.policy import Arrays

R = TypeVar("R")

_DTYPES: dict[Any, type] = {Floats: np.float64, Ints: np.int64, NDArray[np.float32]: np.float32}


def flatten(record: Any, prefix: str = "") -> Arrays:
    arrays: Arrays = {}
    for name, value in record._asdict().items():
        nested = isinstance(value, tuple)
        arrays |= flatten(value, f"{prefix}{name}.") if nested else {prefix + name: np.array(value)}
    return arrays


def unflatten(kind: type[R], arrays: Mapping[str, NDArray[Any]], prefix: str = "") -> R:
    """Raises `TypeError` if an array is not of the kind that its field's annotation says."""
    fields = {}
    for name, hint in typing.get_type_hints(kind).items():
        if hasattr(hint, "_fields"):
            fields[name] = unflatten(hint, arrays, f"{prefix}{name}.")
        elif hint in (bool, int, float, str):
            fields[name] = hint(arrays[prefix + name].item())
        else:
            stored = arrays[prefix + name]
            fields[name] = stored.astype(_DTYPES.get(hint, stored.dtype), "C", "equiv")
    return kind(**fields)
