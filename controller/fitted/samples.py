"""The bounded store of ticks that the model is fitted to. It keeps the rare, the recent and the endings."""

import numpy as np

from epochq.controller.fitted.signals import Flags, Ints
from epochq.controller.plant import Floats
from epochq.controller.ticks import Ticks, tick_dtype

CAPACITY = 3000
_STRETCH = 200  # ticks are kept or dropped in stretches, because a sample needs its past
_ENDING_WORTH = 0.5
_HUGE = 1e30
_MOST_ECHO = 30


def without_setpoints(ticks: Ticks) -> Ticks:
    """A model has no use for them, and samples then serve any task on the same plant."""
    samples = np.zeros(len(ticks), tick_dtype(ticks["readings"].shape[1], ticks["command"].shape[1]))
    for name in {*(samples.dtype.names or ())} - {"setpoints"}:
        samples[name] = ticks[name]
    return samples


def joined(samples: Ticks) -> Flags:
    """Which samples are the very next tick after the one before."""
    steps, episodes = (np.diff(samples[name].astype(np.int64), prepend=-2) for name in ("step", "episode"))
    follows: Flags = (steps == 1) & (episodes == 0)
    return follows


def run_lengths(flags: Flags) -> Ints:
    """How many flags in a row are set, up to and including each."""
    rows = np.arange(len(flags))
    return rows - np.maximum.accumulate(np.where(flags, -1, rows))


def glitches(moves: Floats, linked: Flags) -> Flags:
    """Which moves from tick to tick dwarf both the usual ones and those two ticks away."""
    sizes = np.where(linked[:, None], np.abs(moves), 0.0)
    usual = [np.quantile(column[column > 0], 0.8) if column.any() else 0.0 for column in sizes.T]
    near = np.maximum(np.roll(sizes, 2, axis=0), np.roll(sizes, -2, axis=0))
    wild: Flags = np.any((sizes > 10 * np.maximum(usual, near / 2)) | (sizes > _HUGE), axis=1)
    return wild


def cells(points: Floats, low: Floats, high: Floats) -> Ints:
    """Numbers about a thousand neighbourhoods, for telling familiar places from new ones."""
    side = min(max(round(1000 ** (1 / len(low))), 3), 24)
    steps = (np.clip(points, low, high) - low) / np.maximum(high - low, 1e-300) * side
    numbers: Ints = np.minimum(steps, side - 1).astype(np.int64) @ side ** np.arange(len(low))
    return numbers


def thinned(samples: Ticks) -> Ticks:
    """Without the stretches that add least to the others."""
    if len(samples) <= CAPACITY:
        return samples
    readings = samples["readings"]
    low, high = np.quantile(readings, [0.001, 0.999], axis=0)
    _, cell, visits = np.unique(cells(readings, low, high), return_inverse=True, return_counts=True)
    starts = np.flatnonzero(~joined(samples) | (samples["step"] % _STRETCH == 0))
    sizes = np.diff(starts, append=len(samples))
    worth = np.add.reduceat(visits[cell] ** -0.5, starts) / sizes
    worth *= 1 + _ENDING_WORTH * np.add.reduceat(samples["terminated"], starts) + starts / len(samples)
    worth[-1] = np.inf
    best_first = np.argsort(-worth, kind="stable")
    keep = np.zeros(len(starts), bool)
    keep[best_first[np.cumsum(sizes[best_first]) <= CAPACITY]] = True
    return samples[np.repeat(keep, sizes)]


def echo_in(ticks: Ticks, before: int) -> int:
    """The lag at which the commands reported as applied best match those sent. In a tie it is as `before`."""
    ticks, names = (
        ticks[:500],
        ("command", "applied_command") if ticks["command"].size else ("action", "applied"),
    )
    sent, applied = (ticks[name].reshape(len(ticks), -1) for name in names)
    lags = range(min(_MOST_ECHO, len(ticks) // 2))
    matches = {lag: np.all(applied[1 + lag :] == sent[: -1 - lag], axis=1).mean() for lag in lags}
    return max(matches, key=lambda lag: (matches[lag], lag == before), default=before)
