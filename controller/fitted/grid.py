"""The points at which the sweep keeps values, and what the task pays at each.

The nodes are the centres of the table's cells; a coarse table is subdivided. Each axis gets one more node
at either end. Where a limit ends the episode it is just past the limit, so that a slow drift is felt.
Elsewhere it is well outside the range, or leaving the table would look like a free brake.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from epochq.controller.discretizer import STATE_BUDGET, Edges
from epochq.controller.fitted.terms import Judge
from epochq.controller.fitted.work import Work
from epochq.controller.plant import Floats, Sensor

_JUDGED_AT_ONCE = 144  # the judge may be a user's Python function, called row by row
_MOST_NODES_PER_AXIS = 200
_PROBES = 32
_OVERHANG = 0.3  # as a share of the range
_FEWEST_TO_OVERHANG = 7  # on shorter axes, two more nodes would multiply the work


@dataclass(frozen=True)
class Grid:
    axes: tuple[Floats, ...]
    core: tuple[Floats, ...]
    """The axes without the nodes that were added at their ends."""
    periods: Floats
    walled: tuple[int, ...]
    """The sensors with a limit at both ends."""
    rewards: Floats
    """By action and node: the reward for arriving there."""
    ends: NDArray[np.bool_]
    """By action and node: whether arriving there ends the episode."""
    stand_ins: Floats
    """For each cell of the table, the point whose best action it takes."""

    def points(self, nodes: slice) -> Floats:
        return _points(self.axes, np.arange(nodes.start, nodes.stop))


def periods_of(sensors: tuple[Sensor, ...]) -> Floats:
    return np.array([sensor.high - sensor.low if sensor.wraps else 0.0 for sensor in sensors])


def build_grid(
    sensors: tuple[Sensor, ...], edges: Edges, judge: Judge, actions: int, probes: int
) -> Work[Grid]:
    """A node's reward is the mean of `probes` points around it, so that a narrow target is not missed."""
    bounds = list(map(_bounds, sensors, edges))
    axes = _subdivided(bounds)
    widths = [np.gradient(axis) if len(axis) > 1 else np.zeros(1) for axis in axes]
    core, judged, walls = tuple(axes), list(axes), [0] * len(axes)
    for index, sensor in enumerate(sensors):
        overhang = _OVERHANG * np.ptp(bounds[index]) * (len(axes[index]) >= _FEWEST_TO_OVERHANG)
        for side in () if sensor.wraps else (0, -1):
            beyond, last = _beyond(sensor, bounds[index], side), judged[index][side]
            wall = _ends_at(judge, judged, index, beyond) > _ends_at(judge, judged, index, last)
            if wall or overhang:
                at, outside = (len(axes[index]), beyond + overhang) if side else (0, beyond - overhang)
                axes[index] = np.insert(axes[index], at, beyond if wall else outside)
                judged[index] = np.insert(judged[index], at, beyond if wall else last)
                widths[index] = np.insert(widths[index], at, 0)
                walls[index] += wall
            yield
    rewards, ends = yield from _judged(judge, judged, widths, actions, probes)
    stand_ins = yield from _stand_ins(judge if probes > 1 else None, bounds)
    walled = tuple(index for index, count in enumerate(walls) if count == 2)
    return Grid(tuple(axes), core, periods_of(sensors), walled, rewards, ends, stand_ins)


def visited_centres(sensors: tuple[Sensor, ...], edges: Edges, readings: Floats) -> Work[Floats]:
    """Each cell's centre, drawn towards its samples. In a coarse cell those may all lie to one side."""
    centres = yield from _stand_ins(None, list(map(_bounds, sensors, edges)))
    steps = [np.searchsorted(axis, column, "right") for axis, column in zip(edges, readings.T, strict=True)]
    cells = np.ravel_multi_index(steps, [len(axis) + 1 for axis in edges])
    yield
    visited, inverse, counts = np.unique(cells, return_inverse=True, return_counts=True)
    for sensor, column in enumerate(readings.T):
        centres[visited, sensor] = (centres[visited, sensor] + np.bincount(inverse, column)) / (counts + 1)
    return centres


def _bounds(sensor: Sensor, edges: tuple[float, ...]) -> Floats:
    step = (sensor.high - sensor.low) / (len(edges) + 1)
    low = sensor.low if not edges or sensor.low < edges[0] else edges[0] - step
    high = sensor.high if not edges or sensor.high > edges[-1] else edges[-1] + step
    return np.array([low, *edges, high])


def _subdivided(bounds: list[Floats]) -> list[Floats]:
    """Each cell is cut into an odd number of parts, so that its centre stays a node."""
    bins, parts = np.array([len(axis) - 1 for axis in bounds]), np.ones(len(bounds), int)
    while True:
        finer = parts.copy()
        finer[coarsest := (bins * parts).argmin()] += 2
        if np.prod(bins * finer) > STATE_BUDGET or (bins * finer)[coarsest] > _MOST_NODES_PER_AXIS:
            break
        parts = finer
    return [
        np.interp((np.arange(count * cuts) + 0.5) / cuts, np.arange(count + 1), axis)
        for axis, count, cuts in zip(bounds, bins, parts, strict=True)
    ]


def _beyond(sensor: Sensor, bounds: Floats, side: int) -> float:
    outward, end = (1 if side else -1), bounds[side]
    if sensor.limits and math.isfinite(sensor.limits[side]):
        end = outward * max(outward * end, outward * sensor.limits[side])
    return float(end + outward * 1e-6 * (bounds[-1] - bounds[0]))


def _scatter(count: int, sensors: int) -> Floats:
    """Evenly spread offsets within ±0.5: zero, then pairs of opposites."""
    half = (np.arange(1, count // 2 + 1)[:, None] * np.sqrt([2, 3, 5, 7, 11, 13, 17, 19][:sensors])) % 1 - 0.5
    return np.vstack([np.zeros(sensors), half, -half])[:count]


def _ends_at(judge: Judge, axes: list[Floats], index: int, reading: float) -> int:
    low, high = np.array([(axis[0], axis[-1]) for axis in axes]).T
    points = low + (high - low) * (_scatter(_JUDGED_AT_ONCE, len(axes)) + 0.5)
    points[:, index] = reading
    return int(judge(points, 0)[1].sum())


def _points(axes: list[Floats] | tuple[Floats, ...], numbers: NDArray[np.int64]) -> Floats:
    steps = np.unravel_index(numbers, [len(axis) for axis in axes])
    return np.column_stack([axis[step] for axis, step in zip(axes, steps, strict=True)])


def _judged(
    judge: Judge, axes: list[Floats], widths: list[Floats], actions: int, probes: int
) -> Work[tuple[Floats, NDArray[np.bool_]]]:
    count, offsets, size = math.prod(map(len, axes)), _scatter(probes, len(axes)), _JUDGED_AT_ONCE // probes
    rewards, ends = np.empty((actions, count)), np.empty((actions, count), bool)
    block = 8 * size
    for first in range(0, count, block):
        nodes = np.arange(first, min(first + block, count))
        points = _points(axes, nodes)[:, None] + _points(widths, nodes)[:, None] * offsets
        for action in range(actions):
            parts = []
            for start in range(0, len(nodes), size):
                parts.append(judge(points[start : start + size].reshape(-1, len(axes)), action))
                yield
            paid, ended = (np.concatenate(part).reshape(-1, probes) for part in zip(*parts, strict=True))
            alike = ended == ended[:, :1]
            rewards[action, nodes], ends[action, nodes] = (paid * alike).sum(1) / alike.sum(1), ended[:, 0]
    return rewards, ends


def _stand_ins(judge: Judge | None, bounds: list[Floats]) -> Work[Floats]:
    """A cell's centre; but where the episode would be over there, the middle of the part where it is not."""
    centres, widths = [axis[:-1] / 2 + axis[1:] / 2 for axis in bounds], list(map(np.diff, bounds))
    count, offsets = math.prod(map(len, centres)), _scatter(_PROBES, len(bounds))
    stand_ins, size = np.empty((count, len(bounds))), _JUDGED_AT_ONCE // _PROBES
    for first in range(0, count, _JUDGED_AT_ONCE):
        cells = np.arange(first, min(first + _JUDGED_AT_ONCE, count))
        stand_ins[cells] = _points(centres, cells)
        yield
        if judge is None:
            continue
        over = cells[judge(stand_ins[cells], 0)[1]]
        for start in range(0, len(over), size):
            some = over[start : start + size]
            shifts = _points(widths, some)[:, None] * offsets
            ended = judge((stand_ins[some, None] + shifts).reshape(-1, len(bounds)), 0)[1]
            live = ~ended.reshape(len(some), _PROBES, 1)
            stand_ins[some] += (shifts * live).sum(1) / np.maximum(live.sum(1), 1)
            yield
    return stand_ins
