"""A fitted table's values as whole numbers, with as few bits and axes as leave its choices the same."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from epochq.controller.fitted.signals import Flags, Ints
from epochq.controller.fitted.table import Simplex, locate
from epochq.controller.fitted.tick import Controller
from epochq.controller.jit import bind
from epochq.controller.plant import Floats

_BITS = range(8, 25)  # a float holds 24 exactly
_CHANGED = 4e-4  # the share of the probes' choices that packing may change
_TIE = 2.0**-21  # the relative difference between two values that is only rounding
_WALKERS, _MOVES = 250, 24


class Layer(NamedTuple):
    """A whole number for each node: `least` plus a number of `bits` bits, from `first_bit` on."""

    first_bit: int
    bits: int
    least: float


class PackedWorth(NamedTuple):
    """Up to a constant and a scale, a row's worth is minus the sum of the base and that row's layer."""

    shape: tuple[int, ...]
    """The grid's counts, with 1 for an axis that makes no difference."""
    base: Layer
    rows: list[Layer]
    """Actions differ only by their rewards, so these take few bits, or none."""
    data: bytes
    """The lowest bit first, with room to read four bytes at the end."""


def pack_worth(controller: Controller) -> PackedWorth:
    table, probes = controller.table, _Probes(controller)
    worth = table.worth.astype(float).reshape(-1, *table.grid.counts)
    for axis in range(1, worth.ndim):
        flat = np.median(worth, axis=axis, keepdims=True)
        if probes.changed_by(flat) <= _CHANGED / 2:
            worth = flat
    for bits in _BITS:
        step = (np.ptp(worth) or 1.0) / (2**bits - 1)
        base, rows = np.round((worth.max() - worth[0]) / step), np.round((worth[0] - worth) / step)
        if probes.changed_by(-(base + rows)) <= _CHANGED:
            break
    layers: list[Layer] = []
    planes: list[NDArray[np.uint8]] = []
    for numbers in (base, *rows):
        first_bit = sum(plane.size for plane in planes)
        layer = Layer(first_bit, int(np.ptp(numbers)).bit_length(), float(numbers.min()))
        octets = (numbers - layer.least).astype("<u4").reshape(-1, 1).view(np.uint8)
        planes.append(np.unpackbits(octets, axis=1, bitorder="little")[:, : layer.bits].ravel())
        layers.append(layer)
    data = np.packbits(np.concatenate(planes), bitorder="little").tobytes() + bytes(4)
    return PackedWorth(base.shape, layers[0], layers[1:], data)


class _Probes:
    """The choices that the table meets in its own model, on the way from starts all over its grid."""

    def __init__(self, controller: Controller) -> None:
        table, levels = controller.table, controller.commands.levels
        self._controller, self._rows = controller, np.arange(len(levels))[:, None] % len(table.worth)
        self._rng = np.random.default_rng(0)
        states, corners, shares, values = self._anywhere(), [], [], []
        for _ in range(_MOVES):
            ends = np.stack([self._moved(states, level) for level in levels], axis=1)
            around, among = self._located(ends)
            corners.append(around)
            shares.append(among)
            values.append((table.worth[self._rows, around] * among).sum(axis=2))
            states = ends[np.arange(_WALKERS), values[-1].argmax(axis=1)]
            states = np.where(self._regulated(states)[:, None], self._anywhere(), states)
        self._corners, self._shares, exact = np.vstack(corners), np.vstack(shares), np.vstack(values)
        best = exact.max(axis=1, keepdims=True)
        self._worse = best - exact > _TIE * np.abs(best)

    def changed_by(self, worth: Floats) -> float:
        """The share of the choices in which these values would pick a worse action."""
        table = self._controller.table
        whole = np.broadcast_to(worth, (len(worth), *table.grid.counts)).reshape(table.worth.shape)
        values = (whole[self._rows, self._corners] * self._shares).sum(axis=2)
        return float(self._worse[np.arange(len(values)), values.argmax(axis=1)].mean())

    def _anywhere(self) -> Floats:
        model, off = self._controller.model, self._controller.commands.off
        states = model.states(np.zeros((_WALKERS, len(model.values))), off)
        for place, axis in enumerate(self._controller.table.grid.axes, 1):
            between = self._rng.uniform(0, len(axis) - 1, _WALKERS)
            states[:, place] = np.interp(between, range(len(axis)), axis)
        return states

    def _regulated(self, states: Floats) -> Flags:
        model, regulator = self._controller.model, self._controller.regulator
        apart = states[:, : model.size] - regulator.rest
        apart[:, model.values] = model.channels.shortest(apart[:, model.values])
        apart = apart[:, 1 : model.layout.drive]
        return np.asarray(np.einsum("ni,ij,nj->n", apart, regulator.cost, apart) < regulator.reach)

    def _moved(self, states: Floats, command: Floats) -> Floats:
        model, layout = self._controller.model, self._controller.model.layout
        ends = model.states(states[:, model.values], command)
        ends[:, : layout.drive] = states[:, : layout.drive]
        for _ in range(self._controller.table.stride):
            ends = model.predict(ends, np.tile(command, (len(ends), 1)))
        return ends

    def _located(self, states: Floats) -> tuple[Ints, Floats]:
        grid, simplex = self._controller.table.grid, Simplex.empty()
        find, used = bind(locate, grid, states[0, 0], simplex), len(grid.counts) + 1
        shape = (*states.shape[:-1], used)
        corners, shares = np.empty(shape, np.int64), np.empty(shape)
        for index in np.ndindex(shape[:-1]):
            find(grid, states[index], simplex)
            corners[index], shares[index] = simplex.corners[:used], simplex.shares[:used]
        return corners, shares
