"""From continuous readings to a row of the table."""

import math
from bisect import bisect_right
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from epochq.controller.errors import BadInput
from epochq.controller.plant import Floats, Sensor, Spec

Edges = tuple[tuple[float, ...], ...]

MAX_PAIRS = 20_000_000
"""The largest table, as states times actions."""
STATE_BUDGET = 16_000
"""Sensors that give no bins share about this many states."""

_FEWEST_BINS, _MOST_BINS = 4, 100
_OPEN_REACH = 10.0  # where the bins of an unbounded sensor end


def check_table_size(states: int, actions: int, remedy: str) -> None:
    """Refuse a table past the limit, before anything is allocated."""
    if states * actions > MAX_PAIRS:
        raise BadInput(
            f"the table would have {states:,} states x {actions:,} actions, "
            f"past the limit of {MAX_PAIRS:,} entries; {remedy}"
        )


def table_edges(spec: Spec) -> Edges:
    """Per sensor, the boundaries between its bins. A table that is too large is refused first."""
    given = [sensor.bins if sensor.edges is None else len(sensor.edges) + 1 for sensor in spec.sensors]
    left = STATE_BUDGET / min(math.prod(filter(None, given)), STATE_BUDGET)
    share = left ** (1 / max(given.count(None), 1))
    usual = min(max(int(share + 1e-9), _FEWEST_BINS), _MOST_BINS)
    usual += usual == 5  # a middle bin this wide would hide a speed's sign
    bins = tuple(count or usual for count in given)
    sizes = ", ".join(
        f"{sensor.name} has {count:,}" for sensor, count in zip(spec.sensors, bins, strict=True)
    )
    check_table_size(math.prod(bins), spec.actions, f"use fewer bins ({sizes}), sensors or actions")
    return tuple(map(_edges_of, spec.sensors, bins))


def _edges_of(sensor: Sensor, bins: int) -> tuple[float, ...]:
    if sensor.edges is not None:
        return tuple(map(float, sensor.edges))
    low, high = sensor.low, sensor.high
    fractions = np.arange(1, bins) / bins
    if math.isfinite(low) and math.isfinite(high):
        edges = low * (1 - fractions) + high * fractions
    # With no scale to go by, bins are narrow near zero (or the one known end) and widen away from it.
    elif math.isfinite(low):
        edges = low + _OPEN_REACH * fractions**3
    elif math.isfinite(high):
        edges = high - _OPEN_REACH * (1 - fractions) ** 3
    else:
        edges = _OPEN_REACH * (2 * fractions - 1) ** 3
    return tuple(edges.tolist())


class Discretizer:
    """Numbers cells in C order. A reading on an edge falls in the upper bin. The outer bins have no end."""

    def __init__(self, edges: Edges, sensors: Sequence[Sensor] = ()) -> None:
        self.edges = edges
        self.states = math.prod(len(axis) + 1 for axis in edges)
        self.clipped = 0
        """Readings that `index` found outside the ranges of `sensors`."""
        ranges = [(sensor.low, sensor.high) for sensor in sensors] or [(-math.inf, math.inf)] * len(edges)
        self._axes = [(axis, len(axis) + 1, *ends) for axis, ends in zip(edges, ranges, strict=True)]

    def index(self, readings: Sequence[float]) -> int:
        # `bisect` on a short tuple costs less than handing a list to a kernel would.
        state = 0
        for reading, (edges, bins, low, high) in zip(readings, self._axes):  # noqa: B905
            state = state * bins + bisect_right(edges, reading)
            if not low <= reading <= high:
                self.clipped += 1
        return state

    def indices(self, rows: Floats) -> NDArray[np.intp]:
        """`index` for many rows of readings at once."""
        bins = [
            np.searchsorted(axis, column, "right") for axis, column in zip(self.edges, rows.T, strict=True)
        ]
        return np.asarray(np.ravel_multi_index(bins, [len(axis) + 1 for axis in self.edges]))
