"""Long jobs as generators. Each `yield` ends a slice, and slices are sized by counts, never by time."""

from collections.abc import Generator, Iterator
from typing import TypeVar

import numpy as np

from epochq.controller.jit import lean
from epochq.controller.plant import Floats

T = TypeVar("T")
Work = Generator[None, None, T]

SLICE = 120_000
"""About how many simple operations one slice does."""


def spans(count: int, cost: int) -> Iterator[slice]:
    """Cut `count` items of `cost` operations each into slices."""
    size = max(SLICE // max(cost, 1), 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def cross(left: Floats, right: Floats) -> Work[Floats]:
    """leftᵀ · right. Not through BLAS, whose threads would disturb the control loop."""
    total = np.zeros((left.shape[1], right.shape[1]))
    for rows in spans(len(left), left.shape[1] * (right.shape[1] // 3 + 4)):
        _add_cross(np.ascontiguousarray(left[rows]), np.ascontiguousarray(right[rows]), total)
        yield
    return total


@lean
def _add_cross(left: Floats, right: Floats, total: Floats) -> None:
    for row in range(left.shape[0]):
        for i in range(left.shape[1]):
            weight = left[row, i]
            for j in range(right.shape[1]):
                total[i, j] += weight * right[row, j]
