"""The bounded store of raw transitions. It keeps the recent and the rare."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epochq.controller.fitted.terms import UNKNOWN
from epochq.controller.jit import lean
from epochq.controller.plant import Floats, Spec
from epochq.controller.ticks import Ticks

Samples = NDArray[Any]

CAPACITY = 3072
MOST_DELAY = 4
"""In ticks."""

_STRETCH = 24  # samples are kept or dropped in runs, because the noise model needs neighbours
_COARSE_CELLS = 1000
_HUGE = 1e30
_ENDING_WORTH = 8.0


def no_samples(sensors: int, count: int = 0) -> Samples:
    return np.zeros(
        count,
        [
            ("before", "<f8", (sensors,)),
            ("after", "<f8", (sensors,)),
            ("reward", "<f8"),
            ("serial", "<i8"),  # rises by 1 along an unbroken run
            ("actions", "<i4", (MOST_DELAY + 1,)),  # this tick's, then earlier ones
            ("terminated", "?"),
            ("foreign", "?"),  # from another plant, or from this one before it changed
        ],
        order="C",
    )


def transitions(ticks: Ticks, spec: Spec, first_serial: int) -> Samples:
    """The trusted transitions among an episode's recorded ticks."""
    sensors = len(spec.sensors)
    seen, applied, reward, terminated = (
        ticks[name] for name in ("readings", "applied", "reward", "terminated")
    )
    usable = np.concatenate([[False], ticks["trusted"][1:] & (np.diff(ticks["step"]) == 1)])
    usable &= np.isfinite(reward)
    for readings, sensor in zip(seen.T, spec.sensors, strict=True):
        # A leap across more than the whole range is a glitch, and one would swamp every other sample.
        sound = np.where(np.abs(readings) < _HUGE, readings, np.nan)
        usable[1:] &= np.abs(np.diff(sound)) <= (sensor.high - sensor.low) * (2 if sensor.wraps else 1)
    rows = np.flatnonzero(usable)
    run_length = rows - np.maximum.accumulate(np.where(usable, 0, np.arange(len(usable))))[rows]
    new = no_samples(sensors, len(rows))
    new["before"], new["after"] = seen[rows - 1], seen[rows]
    new["reward"], new["terminated"], new["serial"] = reward[rows], terminated[rows], first_serial + rows
    for lag in range(MOST_DELAY + 1):
        new["actions"][:, lag] = np.where(lag < run_length, applied[np.maximum(rows - lag, 0)], UNKNOWN)
    return new


def joined(samples: Samples) -> NDArray[np.bool_]:
    """Which samples directly follow the one before."""
    follows: NDArray[np.bool_] = np.diff(samples["serial"], prepend=-2) == 1
    return follows


def coarse_cells(points: Floats, low: Floats, high: Floats) -> NDArray[np.int64]:
    """Neighbourhoods, for telling familiar places from new ones. Numbered below `coarse_count`."""
    side = _side(len(low))
    steps = np.clip((points - low) * (side / np.maximum(high - low, 1e-300)), 0, side - 1).astype(np.int64)
    cells: NDArray[np.int64] = np.einsum("ij,j->i", steps, side ** np.arange(len(low)))
    return cells


def coarse_count(sensors: int) -> int:
    return int(_side(sensors) ** sensors)


def merged(old: Samples, new: Samples) -> Samples:
    """Both, less the stretches that add least to what newer ones cover."""
    both = np.concatenate([old, new])
    if len(both) <= CAPACITY:
        return both
    points, rewards = np.ascontiguousarray(both["after"].T), both["reward"]
    cells = coarse_cells(points.T, points.min(1), points.max(1))
    kinds = 2 * both["terminated"] + (rewards > rewards.min() / 2 + rewards.max() / 2)
    rarity = np.empty(len(both))
    _rarity(4 * cells + kinds, np.zeros(4 * coarse_count(len(points))), rarity)
    rarity[both["terminated"]] *= _ENDING_WORTH
    starts = np.flatnonzero(np.diff(both["serial"] // _STRETCH, prepend=-1))
    sizes = np.diff(starts, append=len(both))
    best_first = np.argsort(-np.add.reduceat(rarity, starts), kind="stable")
    keep = np.zeros(len(starts), bool)
    keep[best_first[np.cumsum(sizes[best_first]) <= CAPACITY]] = True
    kept: Samples = both[np.repeat(keep, sizes)]
    return kept


def _side(sensors: int) -> int:
    return min(max(math.floor(_COARSE_CELLS ** (1 / sensors) + 0.5), 3), 24)


@lean
def _rarity(cells: NDArray[np.int64], seen: Floats, rarity: Floats) -> None:
    for row in range(len(cells) - 1, -1, -1):
        seen[cells[row]] += 1.0
        rarity[row] = 1.0 / seen[cells[row]]
