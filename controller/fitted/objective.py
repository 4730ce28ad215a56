"""What the task wants, found by asking its rules: its rewards' span, its goal, and what is success."""

import math
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.background import make_way
from epochq.controller.fitted.goal import Box, Goal, climb
from epochq.controller.fitted.rules import LearnedRules
from epochq.controller.fitted.series import Series
from epochq.controller.fitted.signals import Flags, Ints
from epochq.controller.plant import Floats

_PROBES, _PROBES_FOR_A_NEEDLE = 1024, 65_536
_MOST_LEVELS_TRIED = 9
_ROWS_AT_ONCE = 2048  # the rules may be a user's Python function, called row by row
_SEARCH, _FAR_SEARCH, _BLACK_BOX_SEARCH = 3.0, 100.0, 0.1
"""How far beyond the samples a sensor with no range is probed, as a multiple of their span."""
_MUCH, NEAR, _GOOD, FLAWLESS = 0.25, 0.5, 0.05, 0.006
"""Shortfalls, as shares of the span of the rewards."""


class Stakes(NamedTuple):
    best: float = math.nan
    """The best reward for a tick that does not end the episode. NaN while no goal is known."""
    worst: float = math.nan
    """The worst such reward that the plant has come by."""
    prize: float = -math.inf
    """The best final reward, if finishing beats carrying on for ever."""
    promised: bool = False
    """Whether the controller did all that can be done in its rehearsals."""
    flawless: bool = False
    """Whether it did so to within `FLAWLESS`."""

    def met(self, late_rewards: Floats, ended: Flags, final_rewards: Floats, slack: float = _GOOD) -> Flags:
        """Whether episodes did all that can be done, by their endings and their late mean rewards."""
        if math.isfinite(self.prize):
            return ended & (final_rewards >= self.prize - abs(self.prize) / 2)
        return ~ended & (late_rewards >= self.best - slack * (self.best - self.worst) - 1e-9 * abs(self.best))


class Objective:
    def __init__(self, series: Series, gamma: float) -> None:
        self._series, self.gamma = series, gamma
        self._learned = None if series.spec.judge else LearnedRules(series)
        self.box = self._box(_BLACK_BOX_SEARCH if self._learned else _SEARCH)
        starts, seen = series.starts(), series.values[series.sound][:: len(series.values) // _PROBES + 1]
        points = np.vstack([starts, seen, _scatter(self.box, _PROBES)])
        self.level, self.by_action = self._best_level(points)
        """The action that pays best, and whether the rules mind the action at all."""
        rewards, ended = self._ask(points, self.level)
        live = rewards[~ended] if not ended.all() else np.zeros(1)
        self.flat = bool(np.ptp(live) <= 1e-6 * abs(live.max()))
        """Whether every tick that does not end the episode pays the same."""
        failure = float(rewards[ended].min(initial=math.inf))
        met = slice(len(starts) + len(seen))
        worst = float(rewards[met][~ended[met]].min(initial=live.max()))
        worst = worst if worst < live.max() else float(live.min())

        first = float(np.median(rewards[: len(starts)]))
        self.starts_well = first >= live.max() - _MUCH * (live.max() - worst) - 1e-9 * abs(first)
        falls = failure < first / (1 - gamma) and math.isinf(self._prize(rewards, ended, live.max(), worst))
        held = self._learned and self.starts_well and falls
        self.goal = self._as_it_starts() if held else self._climbed(points, worst)

        rewards, ended = self._ask(np.vstack([points, self.goal.centre]), self.level)
        best = float(rewards[~ended].max(initial=worst))
        self.stakes = Stakes(best, worst, self._prize(rewards, ended, best, worst))
        self.finishing = math.isfinite(self.stakes.prize)
        self.unknown = bool(self._learned and self.flat and best <= 0 and not self.finishing)
        """Whether a black box has shown nothing worth having, unless merely lasting is the task."""
        self.top = max(best / (1 - gamma), self.stakes.prize)
        bottom = worst / (1 - gamma)
        if self.top - bottom <= 1e-6 * abs(bottom):  # only failing makes any difference
            bottom = min(bottom, failure)
        self.span = self.top - bottom or 1.0
        """Of the discounted returns, below the `top`."""

    def judge(self, values: Floats, level: int) -> tuple[Floats, Flags]:
        """The reward for arriving at each row of values by a declared action, and whether that is the end.

        Rewards far below any that was met are cut off, or a remote risk would drown all else. A failure
        stays the worst.
        """
        rewards, ended = self._ask(values, level)
        least = np.where(ended, self.top - 4 * self.span, (self.top - 3 * self.span) * (1 - self.gamma))
        return np.maximum(rewards, least), ended

    def judge_each(self, values: Floats, levels: Ints) -> tuple[Floats, Flags]:
        if not self.by_action:
            return self.judge(values, 0)
        rewards, ended = np.empty(len(values)), np.empty(len(values), bool)
        for level in np.unique(levels).tolist():
            rewards[levels == level], ended[levels == level] = self.judge(values[levels == level], level)
        return rewards, ended

    def _ask(self, values: Floats, level: int) -> tuple[Floats, Flags]:
        spec, channels, commands = self._series.spec, self._series.channels, self._series.commands
        rewards, ended = np.empty(len(values)), np.empty(len(values), bool)
        for start in range(0, len(values), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            if self._learned:
                rewards[rows], ended[rows] = self._learned(values[rows], commands.levels[level])
            elif spec.judge:
                readings = channels.readings(values[rows], spec.sensors)
                rewards[rows], ended[rows] = spec.judge(readings, spec.command(level))
            make_way()
        return rewards, ended

    def _worth(self, values: Floats, level: int) -> tuple[Floats, Flags]:
        rewards, ended = self._ask(values, level)
        return np.where(ended, rewards, rewards / (1 - self.gamma)), ended

    def _best_level(self, points: Floats) -> tuple[int, bool]:
        commands = self._series.commands
        some = np.linspace(0, len(commands.levels) - 1, _MOST_LEVELS_TRIED).astype(int).tolist()
        levels = sorted({*some, int(commands.nearest(commands.off))})
        worth = np.array([self._worth(points, level)[0] for level in levels])
        return levels[worth.max(axis=1).argmax()], bool(np.ptp(worth, axis=0).any())

    def _prize(self, rewards: Floats, ended: Flags, best: float, worst: float) -> float:
        final = float(rewards[ended].max(initial=-math.inf))
        # A penalty that merely ends a run of costs is no prize.
        prized = final > best / (1 - self.gamma) and final >= min(worst, 0.0) - 1e-6 * abs(worst)
        return final if prized else -math.inf

    def _box(self, reach: float) -> Box:
        """Where to look for the goal: all that a task declares, but only near a black box's samples."""
        least, most = self._series.extent()
        margin = reach * np.where(least < most, most - least, np.abs(most) + 1)
        low, high = np.array([(sensor.low, sensor.high) for sensor in self._series.sensors]).T
        wraps = self._series.channels.period > 0
        trusted = wraps | (not self._learned)
        low = np.where(trusted & np.isfinite(low), low, np.maximum(low, np.minimum(least, high) - margin))
        high = np.where(trusted & np.isfinite(high), high, np.minimum(high, np.maximum(most, low) + margin))
        return Box(low, high, wraps)

    def _as_it_starts(self) -> Goal:
        """All that is known is that it starts well and falls, so every channel is held."""
        start, (least, most) = self._series.starts().mean(axis=0), self._series.extent()
        widths = np.where(least < most, np.maximum(most - start, start - least), math.inf)
        return Goal(start, widths, np.zeros(len(start), bool), np.zeros((len(start),) * 2))

    def _climbed(self, points: Floats, worst: float) -> Goal:
        start, box, worth = self._series.starts().mean(axis=0), self.box, self._worth(points, self.level)[0]
        far = box if self._learned else self._box(_FAR_SEARCH)
        if not self._learned and self.flat and worth.max() <= 0:  # the goal may be too small to have been hit
            points = np.vstack(
                [_scatter(box, _PROBES_FOR_A_NEEDLE), _scatter(far, _PROBES_FOR_A_NEEDLE // 4)]
            )
            worth = self._worth(points, self.level)[0]
        ties = points[worth >= worth.max() - 1e-9 * abs(worth.max())]
        guess = ties[(np.abs(ties - start) / (box.high - box.low)).sum(axis=1).argmin()]
        much = _MUCH * max(worth.max() - worst / (1 - self.gamma), 0)
        for searched in (far, box):  # a reward that rises for ever has no peak to find far away
            goal = climb(lambda values: self._worth(values, self.level), searched, guess, start, much)
            if np.all(
                ((far.low < goal.centre) & (goal.centre < far.high))
                | (far.high - far.low == box.high - box.low)
            ):
                break
        room = np.where(goal.aimed & ~box.wraps, 2 * goal.widths, 0)
        low, high = np.minimum(box.low, goal.centre - room), np.maximum(box.high, goal.centre + room)
        self.box = Box(np.maximum(low, far.low), np.minimum(high, far.high), box.wraps)
        return goal


def _scatter(box: Box, count: int) -> Floats:
    margin = 0.02 * (box.high - box.low)  # so that what a limit pays is seen too
    return np.random.default_rng(0).uniform(box.low - margin, box.high + margin, (count, len(margin)))
