"""From continuous readings to a row of the table."""

import math
from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from epochq.controller.errors import BadInput
from epochq.controller.learner import check_table_size
from epochq.controller.plant import Sensor, Spec

Edges = tuple[tuple[float, ...], ...]

MAX_SENSORS = 8
STATE_BUDGET = 16_000
"""Sensors that give no bins share about this many states."""

_FEWEST_BINS, _MOST_BINS = 4, 100
_OPEN_REACH = 10.0  # where the bins of an unbounded sensor end


def table_bins(spec: Spec, budget: int = STATE_BUDGET) -> tuple[int, ...]:
    """Bins per sensor. A table that is too large is refused here, before anything is allocated."""
    if len(spec.sensors) > MAX_SENSORS:
        raise BadInput(
            f"the plant has {len(spec.sensors):,} sensors, past the limit of {MAX_SENSORS}: even "
            f"{_FEWEST_BINS} bins each make {_FEWEST_BINS}^{len(spec.sensors)} states; use fewer sensors"
        )
    given = [sensor.bins if sensor.edges is None else len(sensor.edges) + 1 for sensor in spec.sensors]
    share = (budget / min(math.prod(filter(None, given)), budget)) ** (1 / max(given.count(None), 1))
    usual = min(max(int(share + 1e-9), _FEWEST_BINS), _MOST_BINS)
    usual += usual == 5  # a middle bin this wide would hide a speed's sign
    bins = tuple(count or usual for count in given)
    sizes = ", ".join(
        f"{sensor.name} has {count:,}" for sensor, count in zip(spec.sensors, bins, strict=True)
    )
    check_table_size(math.prod(bins), spec.actions, f"use fewer bins ({sizes}), sensors or actions")
    return bins


def table_edges(spec: Spec) -> Edges:
    """Per sensor, the boundaries between its bins, as in `Policy.edges`."""
    return tuple(map(_edges_of, spec.sensors, table_bins(spec)))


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
    """Numbers states exactly as `Policy.state` does. A reading out of range falls in the outer bin."""

    def __init__(self, edges: Edges, sensors: Sequence[Sensor] = ()) -> None:
        """Without `sensors`, a range is taken to end one bin's width past the outer edges."""
        self.edges = edges
        self.states = math.prod(len(axis) + 1 for axis in edges)
        self.clipped = 0
        """Readings that were out of range."""
        ranges = [(sensor.low, sensor.high) for sensor in sensors] or map(_range_around, edges)
        self._axes = [(axis, len(axis) + 1, *ends) for axis, ends in zip(edges, ranges, strict=True)]

    def index(self, readings: Sequence[float]) -> int:
        # `bisect` on a short tuple costs less than handing a list to a kernel would.
        state = 0
        for reading, (edges, bins, low, high) in zip(readings, self._axes):  # noqa: B905
            state = state * bins + bisect_right(edges, reading)
            if not low <= reading <= high:
                self.clipped += 1
        return state


def _range_around(edges: tuple[float, ...]) -> tuple[float, float]:
    if len(edges) < 2:
        return -math.inf, math.inf
    return 2 * edges[0] - edges[1], 2 * edges[-1] - edges[-2]
