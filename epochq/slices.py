"""Plane cuts through a policy of any kind, for pictures."""

import math
from collections.abc import Sequence

import numpy as np

from epochq.controller.discretizer import Edges
from epochq.controller.plant import Floats
from epochq.controller.policy import Policy, TablePolicy

_CELLS_WITHOUT_A_TABLE = 24


def cell_edges(policy: Policy, readings: Floats) -> Edges:
    """Per sensor: a table's own edges, or else even ones around the rows of `readings`."""
    if isinstance(policy, TablePolicy):
        return policy.edges
    low, high = readings.min(axis=0), readings.max(axis=0)
    margin = np.where(high > low, (high - low) / 2, 1.0)
    return tuple(map(tuple, np.linspace(low - margin, high + margin, _CELLS_WITHOUT_A_TABLE - 1).T.tolist()))


def thinned(edges: Sequence[float], most: int) -> tuple[Sequence[float], Floats]:
    """The edges of at most so many cells, and a reading in each cell."""
    bounds, stride = np.array(edges or [0.0]), math.ceil((len(edges) + 1) / most)
    # The outer two have no middle, and get a reading just past their edge.
    middles = [np.nextafter(bounds[0], -np.inf), *(bounds[:-1] / 2 + bounds[1:] / 2), bounds[-1]]
    return edges[stride - 1 :: stride], np.array(middles[: len(edges) + 1 : stride])


def plane(usual: Floats, sweeps: dict[int, Floats]) -> Floats:
    """Rows x columns of observations. The first sensor of `sweeps` runs across, and any second one down."""
    cells = usual[None, None]
    for direction, (sensor, readings) in zip((1, 0), sweeps.items(), strict=False):
        cells = cells.repeat(len(readings), direction)
        cells[..., sensor] = readings if direction else readings[:, None]
    return cells
