"""Chooses a table's grid: by where the plant goes, how far a tick moves it, and how the values bend."""

import math

import numpy as np

from epochq.controller.fitted.goal import Goal
from epochq.controller.fitted.model import Model
from epochq.controller.fitted.series import Series
from epochq.controller.fitted.signals import Ints
from epochq.controller.fitted.table import MOST_TICKS_AHEAD, Grid, Table
from epochq.controller.plant import Floats, Sensor

_FEWEST_NODES, _MOST_NODES = 5, 250
_MARGIN = 0.25  # beyond the states seen, as a share of their span
_TICK_BUDGET = 1500  # terms that a tick may work out
_FINE = 512


class Resolution:
    """`states` are those that the plant has been seen in, or is likely to pass through.

    The grid reaches beyond them by `room`, as a share of their span.
    """

    def __init__(
        self, series: Series, model: Model, goal: Goal, states: Floats, room: float = _MARGIN
    ) -> None:
        self._model, self._levels, axes = model, series.commands.levels, model.layout.drive - 1
        self._hold = series.commands.limits.hold
        self._sensors: list[Sensor | None] = [None] * axes
        self.periods, self._centre, self._widths = np.zeros(axes), np.zeros(axes), np.full(axes, np.inf)
        places = model.values - 1
        self._ignored = places[series.ignored].tolist()
        self.periods[places], self._centre[places] = model.channels.period, goal.centre
        self._widths[places] = np.where(goal.aimed, goal.widths, np.inf)
        for place, sensor in zip(places, series.sensors, strict=True):
            self._sensors[place] = sensor
        points = np.vstack([self._points(states), self._centre])
        least, most = points.min(axis=0), points.max(axis=0)
        margin = room * (most - least) + (least == most) * (np.abs(most) + 1)
        self._low = np.where(self.periods, self._centre - self.periods / 2, least - margin)
        self._high = np.where(self.periods, self._centre + self.periods / 2, most + margin)
        some = states[:: len(states) // 500 + 1]
        moves = [
            model.predict(some, np.tile(level, (len(some), 1))) - some for level in self._levels[[0, -1]]
        ]
        self._moves = np.sqrt(np.mean(np.vstack(moves)[:, 1 : 1 + axes] ** 2, axis=0)) + 1e-9 * margin

    def grid(self, nodes: int, visited: Floats, coarse: Table | None = None) -> Grid:
        """With about that many nodes, dense where the `visited` states are.

        At first a tick crosses as many cells on each axis. With a `coarse` table to go by, interpolating
        it would err as much on each.
        """
        points = self._points(visited)
        if coarse is None:
            wanted = np.sqrt((self._high - self._low) / self._moves)
        else:
            bending = _bending(coarse, points)
            wanted = coarse.grid.counts * np.sqrt(np.maximum(bending / (bending.max() or 1), 0.03))
        fixed = {
            axis: _users_nodes(sensor, self._low[axis], self._high[axis])
            for axis, sensor in enumerate(self._sensors)
            if sensor and (sensor.bins or sensor.edges)
        }
        fixed |= {axis: self._centre[[axis]] for axis in self._ignored}
        counts = _shared_out(nodes, wanted, {axis: len(some) for axis, some in fixed.items()})
        axes = [
            self._finished(axis, fixed[axis] if axis in fixed else self._spaced(axis, count, points[:, axis]))
            for axis, count in enumerate(counts)
        ]
        return Grid.of(axes, self.periods)

    def stride(self, grid: Grid) -> int:
        """Ticks in a move: enough to cross a cell, since every interpolation blurs, or a relay's hold."""
        cells = np.array([np.median(np.diff(axis)) if len(axis) > 1 else np.inf for axis in grid.axes])
        work = len(self._levels) * (len(self._model.terms.products) + len(self._model.terms.factors) + 15)
        crossing = 1 / np.sqrt(np.mean((self._moves / cells) ** 2))
        return max(int(min(crossing, _TICK_BUDGET // work)), min(self._hold, MOST_TICKS_AHEAD))

    def _points(self, states: Floats) -> Floats:
        points = states[:, 1 : 1 + len(self.periods)]
        turns = np.round((points - self._centre) / np.where(self.periods, self.periods, np.inf))
        return points - turns * self.periods

    def _spaced(self, axis: int, count: int, visited: Floats) -> Floats:
        low, high, sensor = self._low[axis], self._high[axis], self._sensors[axis]
        if sensor and sensor.limits and not self.periods[axis]:
            low, high = max(low, sensor.limits[0]), min(high, sensor.limits[1])
        visits, edges = np.histogram(visited, _FINE, (low, high))
        blur = np.exp(-(np.linspace(-3, 3, _FINE // 3) ** 2) / 2)
        density = np.convolve(visits, blur, "same") ** 0.33
        density = np.cumsum(density + 0.5 * density.mean() + 1e-9)
        return np.interp((np.arange(count) + 0.5) / count * density[-1], density, edges[1:])

    def _finished(self, axis: int, nodes: Floats) -> Floats:
        """With nodes in a narrow goal, and one beyond each end: just past a limit, so that it is felt."""
        sensor, centre, width = self._sensors[axis], self._centre[axis], self._widths[axis]
        if self.periods[axis]:
            nodes = np.sort((nodes - self._low[axis]) % self.periods[axis] + self._low[axis])
        if len(nodes) > 1 and 2 * width < np.interp(centre, nodes, np.gradient(nodes)):
            inner = centre + width * np.array([-1.5, -0.5, 0.5, 1.5])
            nodes = np.union1d(nodes, inner[np.abs(inner[:, None] - nodes).min(axis=1) > width / 4])
        if self.periods[axis] or axis in self._ignored:
            return nodes
        span = self._high[axis] - self._low[axis]
        low, high = nodes[0] - _MARGIN * span, nodes[-1] + _MARGIN * span
        if sensor and sensor.limits:
            low, high = max(low, sensor.limits[0] - 1e-6 * span), min(high, sensor.limits[1] + 1e-6 * span)
        return np.union1d(nodes, [low, high])


def _users_nodes(sensor: Sensor, low: float, high: float) -> Floats:
    """The centres of the bins that the user set."""
    low, high = (
        end if math.isfinite(end) else seen for end, seen in ((sensor.low, low), (sensor.high, high))
    )
    edges = sensor.edges or np.linspace(low, high, (sensor.bins or 1) + 1)[1:-1].tolist()
    bounds = np.unique([low, *edges, high])
    return bounds[:-1] / 2 + bounds[1:] / 2


def _shared_out(nodes: int, wanted: Floats, fixed: dict[int, int]) -> Ints:
    """Counts in proportion to `wanted`, whose product with the nodes beyond the ends is about `nodes`."""
    for scale in np.geomspace(_MOST_NODES / wanted.min(), 1 / wanted.max(), 400):
        counts = np.clip(scale * wanted, _FEWEST_NODES - len(wanted) // 3, _MOST_NODES).astype(np.int64)
        counts[list(fixed)] = list(fixed.values())
        if np.prod(counts + 2.0) <= nodes:
            break
    return counts


def _bending(table: Table, points: Floats) -> Floats:
    """For each axis, the mean error of interpolating across the nodes that the points are nearest."""
    worth, axes = table.worth[0].reshape(table.grid.counts), table.grid.axes
    nearest = [
        np.searchsorted(axis[:-1] / 2 + axis[1:] / 2, column)
        for axis, column in zip(axes, points.T, strict=True)
    ]
    nodes = np.unravel_index(np.unique(np.ravel_multi_index(nearest, worth.shape)), worth.shape)
    errors = []
    for index, axis in enumerate(axes):
        if len(axis) < 3:
            errors.append(0.0)
            continue
        at = np.clip(nodes[index], 1, len(axis) - 2)
        before, here, after = (worth[*nodes[:index], at + shift, *nodes[index + 1 :]] for shift in (-1, 0, 1))
        part = (axis[at] - axis[at - 1]) / (axis[at + 1] - axis[at - 1])
        errors.append(np.abs(before + part * (after - before) - here).mean())
    return np.array(errors, float)
