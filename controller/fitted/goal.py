"""Finds the best place to be, and how far each channel can stray from it, by asking the task's rules."""

import math
from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.signals import Flags
from epochq.controller.plant import Floats

Worth = Callable[[Floats], tuple[Floats, Flags]]
"""For each row of values: the return from staying there, or from ending there, and whether it is an end."""

_ROUNDS = 3
_STEPS = np.geomspace(1e-4, 1, 50)
_OFFSETS = np.concatenate([-_STEPS[::-1], [0], _STEPS])


class Goal(NamedTuple):
    centre: Floats
    widths: Floats
    """How far each channel can stray before much is lost. Infinite where it does not matter."""
    aimed: Flags
    """Which channels the reward itself depends on. The others only have limits."""
    follows: Floats
    """By channel and channel: how far the best value of the first moves with the second, as with a knob."""

    @property
    def errors(self) -> Floats:
        """What takes the channels' deviations from the centre to their errors, in widths."""
        leaders = self.follows.any(axis=0)
        return (np.diag(~leaders) - self.follows) / self.widths[:, None]


class Box(NamedTuple):
    low: Floats
    high: Floats
    wraps: Flags

    def line(self, channel: int, through: float) -> Floats:
        """Values along one channel: close together near a point, and just past each end too."""
        low, high = self.low[channel], self.high[channel]
        if self.wraps[channel]:
            return through + _OFFSETS * (high - low) / 2
        beyond = 1e-3 * (high - low)
        near = np.clip(through + _OFFSETS * (high - low), low - beyond, high + beyond)
        return np.union1d(near, np.linspace(low, high, 41))


def climb(worth: Worth, box: Box, first_guess: Floats, start: Floats, much: float) -> Goal:
    """Coordinate ascent. A channel that does not matter is left as the plant starts.

    A width is the distance at which `much` would be lost, were the loss quadratic.
    """
    channels = np.arange(len(start))
    centre, widths, aimed = first_guess.copy(), np.full(len(start), math.inf), np.zeros(len(start), bool)
    for channel in np.tile(channels, _ROUNDS).tolist():
        line = box.line(channel, centre[channel])
        along, ended = worth(np.where(channels == channel, line[:, None], centre))
        if not np.ptp(along):
            centre[channel] = start[channel]
            continue
        tops = np.flatnonzero(along >= along.max() - 1e-9 * np.ptp(along))
        peak = int(tops[np.abs(line[tops] - centre[channel]).argmin()])
        left, right = _stretch(line, np.isin(np.arange(len(line)), tops), peak)
        variation = np.ptp(along[ended == ended[peak]])
        aimed[channel] = variation > 0 or ended[peak]
        if not aimed[channel] and (left == line[0] or right == line[-1]):  # one limit has no middle
            centre[channel] = np.clip(start[channel], left, right)
            widths[channel] = abs(centre[channel] - (right if left == line[0] else left))
        else:
            centre[channel], lost = (
                left / 2 + right / 2,
                min(much or math.inf, (variation or np.ptp(along)) / 2),
            )
            left, right = _stretch(line, along >= along[peak] - lost, peak)
            widths[channel] = (right - left) / 2 * (math.sqrt(much / lost) if much and variation else 1)
    goal = Goal(centre, np.maximum(widths, 1e-4 * (box.high - box.low)), aimed, np.zeros((len(start),) * 2))
    for follower, leader in combinations(np.flatnonzero(aimed).tolist(), 2):
        if not goal.follows[:, follower].any() and not goal.follows[leader].any():
            goal.follows[follower, leader] = _slope(worth, goal, follower, leader)
    return goal


def _slope(worth: Worth, goal: Goal, follower: int, leader: int) -> float:
    """Of a ridge, along which moving one channel makes up for moving another. 0 if there is none."""
    units = np.eye(len(goal.centre)) * np.minimum(goal.widths, 1e100)
    shifted = goal.centre + np.outer([1, -1], units[leader])
    top, *alone = worth(np.vstack([goal.centre, shifted]))[0]
    moves = []
    for point, lowered in zip(shifted, alone, strict=True):
        move = 0.0
        for reach in (2.0, 0.1, 0.005):
            tried = move + reach * np.linspace(-1, 1, 41)
            along = worth(point + np.outer(tried, units[follower]))[0]
            move = tried[along >= along.max()].mean()
        if top - along.max() >= 0.1 * (top - lowered):
            return 0.0
        moves.append(move)
    return (moves[0] - moves[1]) / 2 * goal.widths[follower] / goal.widths[leader]


def _stretch(line: Floats, inside: Flags, place: int) -> tuple[float, float]:
    """The ends of the stretch around a place that is `inside`."""
    outside = np.flatnonzero(~inside)
    before, after = outside[outside < place].max(initial=-1), outside[outside > place].min(initial=len(line))
    return line[before + 1], line[after - 1]
