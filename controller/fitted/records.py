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


def flatten(record: Any, prefix: str = "") -> Arrays:
    arrays: Arrays = {}
    for name, value in record._asdict().items():
        nested = isinstance(value, tuple)
        arrays |= flatten(value, f"{prefix}{name}.") if nested else {prefix + name: np.array(value)}
    return arrays


def unflatten(kind: type[R], arrays: Mapping[str, NDArray[Any]], prefix: str = "") -> R:
    fields = {}
    for name, hint in typing.get_type_hints(kind).items():
        if hasattr(hint, "_fields"):
            fields[name] = unflatten(hint, arrays, f"{prefix}{name}.")
        else:
            array = arrays[prefix + name]
            if hint in (Floats, Ints):
                array = array.astype(np.float64 if hint == Floats else np.int64, casting="equiv")
            fields[name] = (
                hint(array.item()) if hint in (bool, int, float, str) else np.array(array, order="C")
            )
    return kind(**fields)
