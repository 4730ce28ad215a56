"""A fitted table's values as whole numbers, with as few bits and axes as leave its choices the same."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from epochq.controller.fitted.signals import Ints
from epochq.controller.fitted.table import Simplex, locate
from epochq.controller.fitted.tick import Controller
from epochq.controller.jit import bind
from epochq.controller.plant import Floats

_BITS = range(8, 25)  # a float holds 24 exactly
_CHANGED = 0.002  # the share of the probes' choices that packing may change
_TIE = 2.0**-21  # the relative difference between two values that is only rounding
_STARTS, _MOVES = 250, 24


class PackedWorth(NamedTuple):
    """Up to a constant and a scale, the worth is `-(shortfalls + row_shortfalls[row])`."""

    shortfalls: NDArray[np.uint32]
    """By row and by each axis of the grid. Along one that makes no difference, its length is 1."""
    row_shortfalls: Floats
    bits: int

    def packed(self) -> bytes:
        """The lowest bit first, with room to read four bytes at the last number."""
        octets = self.shortfalls.astype("<u4").reshape(-1, 1).view(np.uint8)
        planes = np.unpackbits(octets, axis=1, count=self.bits, bitorder="little")
        return np.packbits(planes, bitorder="little").tobytes() + bytes(3)


def pack_worth(controller: Controller) -> PackedWorth:
    table, probes = controller.table, _Probes(controller)
    worth = table.worth.astype(float)
    offsets = np.median(worth - worth[0], axis=1)  # often an action only adds its own cost
    worth = (worth - offsets[:, None]).reshape(-1, *table.grid.counts)
    for axis in range(worth.ndim):
        flat = np.median(worth, axis=axis, keepdims=True)
        if probes.changed_by(flat, offsets) <= _CHANGED / 2:
            worth = flat
    for bits in _BITS:
        step = (np.ptp(worth) or 1.0) / (2**bits - 1)
        shortfalls = np.round((worth.max() - worth) / step)
        if probes.changed_by(-shortfalls, offsets / step) <= _CHANGED:
            break
    return PackedWorth(shortfalls.astype(np.uint32), -offsets / step, bits)


class _Probes:
    """The choices that the table meets in its own model, on the way from starts all over its grid."""

    def __init__(self, controller: Controller) -> None:
        model, table, levels = controller.model, controller.table, controller.commands.levels
        self._controller, self._rows = controller, np.arange(len(levels)) % len(table.worth)
        rng, axes = np.random.default_rng(0), table.grid.axes
        states = model.states(np.zeros((_STARTS, len(model.values))), controller.commands.off)
        for place, axis in enumerate(axes, 1):
            states[:, place] = np.interp(rng.uniform(0, len(axis) - 1, _STARTS), range(len(axis)), axis)
        corners, shares, values = [], [], []
        for _ in range(_MOVES):
            ends = np.stack([self._moved(states, level) for level in levels], axis=1)
            around, among = self._located(ends)
            value = (table.worth[self._rows[:, None], around] * among).sum(axis=2)
            corners.append(around)
            shares.append(among)
            values.append(value)
            states = ends[np.arange(_STARTS), value.argmax(axis=1)]
        self._corners, self._shares, exact = np.vstack(corners), np.vstack(shares), np.vstack(values)
        best = exact.max(axis=1, keepdims=True)
        self._worse = best - exact > _TIE * np.abs(best)

    def changed_by(self, worth: Floats, offsets: Floats) -> float:
        """The share of the choices in which these values would pick a worse action."""
        table = self._controller.table
        whole = np.broadcast_to(worth, (len(offsets), *table.grid.counts)).reshape(table.worth.shape)
        values = (whole[self._rows[:, None], self._corners] * self._shares).sum(axis=2) + offsets[self._rows]
        return float(self._worse[np.arange(len(values)), values.argmax(axis=1)].mean())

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
