"""The sweep: value iteration on the grid, through the fitted dynamics.

A successor falls between nodes, and is shared among the corners of the simplex around it. That blur stands
for the many states that one cell hides, so the plan keeps a margin from every limit.

With only two actions a plant holds still by alternating them. Blurring each half of that would drown what
the pair does, so such a plant is planned two ticks at a time.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from epochq.controller.fitted.grid import Grid
from epochq.controller.fitted.work import Work, spans
from epochq.controller.jit import lean
from epochq.controller.plant import Floats

Nodes = NDArray[np.int32]
Shares = NDArray[np.float32]

_SETTLED = 1e-4  # the largest change in a pass, as a share of the spread of the values
_BUDGET = 60_000_000  # corners visited by one solution, within these numbers of passes:
_PASS_LIMITS = (80, 2000)


class Planner:
    def __init__(self, grid: Grid, step: Callable[[Floats, int], Floats], terms: int, gamma: float) -> None:
        """`step` gives the successors of points under an action, from a model of that many `terms`."""
        self._grid, self._step, self._gamma = grid, step, gamma
        self._counts = np.array([len(axis) for axis in grid.axes])
        self._axes = np.zeros((len(grid.axes), self._counts.max()))
        for padded, axis in zip(self._axes, grid.axes, strict=True):
            padded[: len(axis)] = axis
        self._sequels = 2 if len(grid.rewards) == 2 else 1
        self._cost = (2 * self._sequels - 1) * (terms + 20 * len(grid.axes))

    def solve(self, rewards: Floats, base: float) -> Work[Floats]:
        """The table's Q values, for these rewards by action and node.

        Values start from `base` a tick for ever, and are kept relative to that, so that a remote risk still
        shows in them.
        """
        grid, gamma = self._grid, self._gamma
        (actions, count), forever = rewards.shape, base / (1 - gamma)
        corners, shares, gains = self._room(count, actions * self._sequels)
        for nodes in spans(count, self._cost):
            yield from self._look_ahead(
                grid.points(nodes), rewards, base, corners[nodes], shares[nodes], gains[nodes]
            )
        for nodes in spans(count, 3 * corners[0].size):
            _fold_loops(nodes.start, gamma, corners[nodes], shares[nodes], gains[nodes])
            yield

        values, pieces = np.zeros(count), list(spans(count, corners[0].size))
        for number in range(int(np.clip(_BUDGET // corners.size, *_PASS_LIMITS))):
            change, step = 0.0, -1 if number % 2 else 1
            for nodes in pieces[::step]:
                first, last = (nodes.start, nodes.stop - 1)[::step]
                change = max(change, _back_up(first, last, step, corners, shares, gains, values))
                yield
            if number % 4 == 0:
                spread = float(np.ptp(values))
            if change <= _SETTLED * spread:
                break

        q = np.empty((len(grid.stand_ins), actions))
        for cells in spans(len(q), self._cost):
            rows = slice(cells.stop - cells.start)
            yield from self._look_ahead(
                grid.stand_ins[cells], rewards, base, corners[rows], shares[rows], gains[rows]
            )
            for part in spans(rows.stop, 4 * corners[0].size):
                moves = gains[part] + gamma * np.einsum("ijk,ijk->ij", shares[part], values[corners[part]])
                q[cells][part] = (
                    np.maximum(moves[:, :: self._sequels], moves[:, self._sequels - 1 :: self._sequels])
                    + forever
                )
                yield
        return q

    def _room(self, count: int, moves: int) -> tuple[Nodes, Shares, Floats]:
        corners = np.empty((count, moves, len(self._counts) + 1), np.int32)
        return corners, np.empty(corners.shape, np.float32), np.empty((count, moves))

    def _look_ahead(
        self, points: Floats, rewards: Floats, base: float, corners: Nodes, shares: Shares, gains: Floats
    ) -> Work[None]:
        """Fill in, for each point and move, the reward on the way and the nodes that it leads to."""
        grid, ending = self._grid, self._gamma * base / (1 - self._gamma)
        room = np.empty((2, len(grid.axes)))

        def take(action: int, start: Floats, move: int) -> Floats:
            after = self._step(start, action)
            _share_out(after, self._axes, self._counts, grid.periods, room, move, corners, shares)
            _collect(rewards[action], grid.ends[action], base, ending, move, corners, shares, gains)
            return after

        for action in range(len(rewards)):
            first = action * self._sequels
            midway = take(action, points, first)
            if self._sequels > 1:
                gain, going_on = gains[:, first].copy(), np.einsum("ij->i", shares[:, first], dtype=float)
                for sequel in range(self._sequels):
                    take(sequel, midway, first + sequel)
                    gains[:, first + sequel] = gain + self._gamma * going_on * gains[:, first + sequel]
                    shares[:, first + sequel] *= self._gamma * going_on[:, None]
            yield


@lean
def _share_out(
    points: Floats,
    axes: Floats,
    counts: NDArray[np.int64],
    periods: Floats,
    room: Floats,
    move: int,
    corners: Nodes,
    shares: Shares,
) -> None:
    """Walk from the nearest node towards the point, one axis at a time, the furthest first."""
    sensors = len(counts)
    for row in range(len(points)):
        node, stride = 0, 1
        for sensor in range(sensors - 1, -1, -1):
            count, first, reading = counts[sensor], axes[sensor, 0], points[row, sensor]
            if periods[sensor]:
                reading -= periods[sensor] * math.floor((reading - first) / periods[sensor])
            lower, upper = 0, count
            while upper - lower > 1:
                middle = (lower + upper) // 2
                if axes[sensor, middle] <= reading:
                    lower = middle
                else:
                    upper = middle
            if upper < count:
                part = (reading - axes[sensor, lower]) / (axes[sensor, upper] - axes[sensor, lower])
            elif periods[sensor]:
                upper, part = (
                    0,
                    (reading - axes[sensor, lower]) / (first + periods[sensor] - axes[sensor, lower]),
                )
            else:
                upper, part = lower, 0.0
            if part > 0.5:
                lower, upper, part = upper, lower, 1.0 - part
            node += lower * stride
            room[0, sensor], room[1, sensor] = part if part > 0.0 else 0.0, (upper - lower) * stride
            stride *= count
        left = 1.0
        for corner in range(sensors):
            furthest = 0
            for sensor in range(1, sensors):
                if room[0, sensor] > room[0, furthest]:
                    furthest = sensor
            corners[row, move, corner], shares[row, move, corner] = node, left - room[0, furthest]
            node, left = node + int(room[1, furthest]), room[0, furthest]
            room[0, furthest] = -1.0
        corners[row, move, sensors], shares[row, move, sensors] = node, left


@lean
def _collect(
    rewards: Floats,
    ends: NDArray[np.bool_],
    base: float,
    ending: float,
    move: int,
    corners: Nodes,
    shares: Shares,
    gains: Floats,
) -> None:
    """The expected reward of each step. Corners where the episode ends lose their share of the future."""
    for row in range(len(gains)):
        gain = 0.0
        for corner in range(corners.shape[2]):
            node, share = corners[row, move, corner], shares[row, move, corner]
            gain += share * (rewards[node] - base)
            if ends[node]:
                gain -= share * ending
                shares[row, move, corner] = 0.0
        gains[row, move] = gain


@lean
def _fold_loops(first: int, gamma: float, corners: Nodes, shares: Shares, gains: Floats) -> None:
    """Solve for staying at the same node, so that a fast tick rate needs no more passes than a slow one."""
    for row in range(len(gains)):
        for move in range(gains.shape[1]):
            staying = 0.0
            for corner in range(corners.shape[2]):
                if corners[row, move, corner] == first + row:
                    staying += shares[row, move, corner]
                    shares[row, move, corner] = 0.0
            repeats = 1.0 / (1.0 - gamma * min(staying, 1.0))
            gains[row, move] *= repeats
            for corner in range(corners.shape[2]):
                shares[row, move, corner] *= gamma * repeats


@lean
def _back_up(
    first: int, last: int, step: int, corners: Nodes, shares: Shares, gains: Floats, values: Floats
) -> float:
    change = 0.0
    for done in range(abs(last - first) + 1):
        node, best = np.uint64(first + done * step), -math.inf
        for move in range(gains.shape[1]):
            value = gains[node, move]
            for corner in range(corners.shape[2]):
                value += shares[node, move, corner] * values[np.uint32(corners[node, move, corner])]
            best = max(best, value)
        change = max(change, abs(best - values[node]))
        values[node] = best
    return change
