"""The backward sweep of a table: value iteration on its grid, through the model."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from epochq.controller.fitted.background import make_way
from epochq.controller.fitted.model import Model
from epochq.controller.fitted.signals import Flags
from epochq.controller.fitted.table import Grid, Simplex, Table, locate, move, worth_at
from epochq.controller.jit import lean
from epochq.controller.plant import Floats

Singles = NDArray[np.float32]
Corners = NDArray[np.uint32]
Rewards = Callable[[Floats], tuple[Floats, Flags]]
"""From the channels' values, a row for each node, to rewards and endings by action (or one row) and node."""

_SETTLED = 3e-4  # the largest change in a pass, as a share of the spread of the values
_MOST_CORNERS = 4e8  # visited in all passes
_MOST_PASSES = 1500
_RIM_COST = 0.5
_FLAT = Table.none()._replace(worth=np.zeros((1, 1), np.float32))


def sweep(
    model: Model,
    levels: Floats,
    grid: Grid,
    stride: int,
    pay: Rewards,
    gamma: float,
    guess: Table | None = None,
    speeds: Floats | None = None,
) -> Table:
    """`guess` is a coarser table to start from. Going faster than `speeds` on any axis is charged for."""
    # The rules see only the channels' values, so they are asked once for all hidden differences.
    seen = np.isin(np.arange(len(grid.counts)), model.values - 1)
    shown = np.meshgrid(*(axis for axis, used in zip(grid.axes, seen, strict=True) if used), indexing="ij")
    paid, ends = pay(np.column_stack([values.ravel() for values in shown]))
    nodes = np.broadcast_to(
        np.arange(shown[0].size).reshape(np.where(seen, grid.counts, 1)), grid.counts
    ).ravel()
    discount, ends = gamma**stride, ends.take(nodes, axis=1)
    rewards = (paid.take(nodes, axis=1) * np.where(ends, 1, (1 - discount) / (1 - gamma))).astype(np.float32)
    rewards -= (1 - discount) * _excess(grid, speeds) * ~ends
    going_on = np.where(ends, 0, discount).astype(np.float32)

    count, simplex = rewards.shape[1], Simplex.empty()
    corners = np.empty((count, len(levels), len(grid.counts) + 1), np.uint32)
    shares, gains = np.empty(corners.shape, np.float32), np.empty(corners.shape[:2], np.float32)
    start, end = model.states(np.zeros((2, len(model.values))), levels[0])
    _link(model, levels, grid, stride, rewards, going_on, start, end, simplex, corners, shares, gains)
    values = np.zeros(count, np.float32)
    _sample(guess or _FLAT, grid, start, simplex, values)
    for number in range(int(np.clip(_MOST_CORNERS / corners.size, 30, _MOST_PASSES))):
        make_way()
        if _back_up(number % 2 == 1, corners, shares, gains, values) <= _SETTLED * np.ptp(values):
            break
    return Table(grid, rewards + going_on * values, stride, round(model.drive.mean_delay - 0.01))


def _excess(grid: Grid, speeds: Floats | None) -> Floats:
    """What each node costs a tick, as a share of the span of the rewards.

    All beyond the grid counts as its rim, which would make leaving it a free brake. And at needless speeds
    the model is poor and the values flat, so that nothing would lead back.
    """
    costs = np.zeros(grid.counts)
    for axis, nodes in enumerate(grid.axes):
        along = (
            np.zeros(len(nodes)) if speeds is None else np.clip(2 * (np.abs(nodes) / speeds[axis] - 1), 0, 2)
        )
        if not grid.periods[axis] and len(nodes) > 2:
            along[[0, -1]] += _RIM_COST
        costs += along.reshape(-1, *[1] * (len(grid.counts) - 1 - axis))
    return costs.ravel()


@lean
def _place(grid: Grid, node: int, state: Floats) -> None:
    for axis in range(len(grid.counts) - 1, -1, -1):
        state[1 + axis] = grid.nodes[axis, node % grid.counts[axis]]
        node //= grid.counts[axis]


@lean
def _sample(table: Table, grid: Grid, state: Floats, simplex: Simplex, values: Singles) -> None:
    for node in range(len(values)):
        _place(grid, node, state)
        values[node] = worth_at(table, 0, state, simplex)


@lean
def _link(
    model: Model, levels: Floats, grid: Grid, stride: int, rewards: Singles, going_on: Singles,
    start: Floats, end: Floats, simplex: Simplex, corners: Corners, shares: Singles, gains: Singles,
) -> None:  # fmt: skip
    """For each node and action: the reward on the way, and discounted shares of the nodes it leads to."""
    for node in range(len(gains)):
        _place(grid, node, start)
        for level in range(len(levels)):
            move(model, stride, start, levels[level], end)
            locate(grid, end, simplex)
            row, gain, staying = level % len(rewards), 0.0, 0.0
            for index in range(corners.shape[2]):
                corner, share = simplex.corners[index], simplex.shares[index]
                gain += share * rewards[row, corner]
                share *= going_on[row, corner]
                staying += share * (corner == node)
                corners[node, level, index], shares[node, level, index] = corner, share * (corner != node)
            # Staying at the node is solved for, so that a slow move needs no more passes than a quick one.
            gains[node, level] = gain / (1 - staying)
            for index in range(corners.shape[2]):
                shares[node, level, index] /= 1 - staying


@lean
def _back_up(backwards: bool, corners: Corners, shares: Singles, gains: Singles, values: Singles) -> float:
    """One Gauss-Seidel pass. Returns the largest change."""
    change = np.float32(0)
    for done in range(len(values)):
        node, best = np.uint64(len(values) - 1 - done if backwards else done), np.float32(-np.inf)
        for level in range(gains.shape[1]):
            value = gains[node, level]
            for index in range(corners.shape[2]):
                value += shares[node, level, index] * values[corners[node, level, index]]
            best = max(best, value)
        change = max(change, abs(best - values[node]))
        values[node] = best
    return float(change)
