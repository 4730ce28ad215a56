"""What the task wants, found by asking its rules: its rewards' span, its goal, and what is success."""

import math
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.background import make_way
from epochq.controller.fitted.rules import LearnedRules
from epochq.controller.fitted.series import Series
from epochq.controller.fitted.signals import Flags, Ints
from epochq.controller.plant import Floats

_PROBES, _PROBES_FOR_A_NEEDLE = 1024, 65_536
_MOST_LEVELS_TRIED = 9
_ROWS_AT_ONCE = 2048  # the rules may be a user's Python function, called row by row
_OFFSETS = np.geomspace(1e-4, 1, 50)
_NEAR_BEST = 0.05  # as a share of the span of the rewards


class Goal(NamedTuple):
    centre: Floats
    widths: Floats
    """How far each channel can stray before much is lost. Infinite where it does not matter."""
    aimed: Flags
    """Which channels the reward itself depends on. The others only have limits."""


class Stakes(NamedTuple):
    best: float = math.nan
    worst: float = math.nan
    """Of the rewards for a tick that does not end the episode."""
    prize: float = -math.inf
    """The best final reward, if finishing beats carrying on for ever."""

    def met(
        self, late_rewards: Floats, ended: Flags, final_rewards: Floats, slack: float = _NEAR_BEST
    ) -> Flags:
        """Whether episodes did all that can be done, by their endings and their late mean rewards."""
        if math.isfinite(self.prize):
            return ended & (final_rewards >= self.prize - abs(self.prize) / 2)
        return ~ended & (late_rewards >= self.best - slack * (self.best - self.worst) - 1e-9 * abs(self.best))


class Objective:
    def __init__(self, series: Series, gamma: float) -> None:
        self._series, self.gamma = series, gamma
        self.declared = series.spec.judge is not None
        self._learned = None if self.declared else LearnedRules(series)
        self.low, self.high = self._ranges()
        levels = series.commands.levels
        tried = np.unique([*np.linspace(0, len(levels) - 1, _MOST_LEVELS_TRIED).astype(int), self._idle()])
        seen = series.values[series.sound][-_PROBES // 2 :]
        points = np.vstack([series.starts(), seen, self._scatter(_PROBES)])
        verdicts = [self.judge(points, level) for level in tried]
        rewards, ended = np.array([one[0] for one in verdicts]), np.array([one[1] for one in verdicts])
        self.by_action = bool(np.ptp(rewards, axis=0).any() or (ended != ended[0]).any())
        """Whether the action matters to the rules."""
        self.level = int(tried[self._worth(rewards, ended).max(axis=1).argmax()]) if self.by_action else 0
        rewards, ended = rewards[tried.tolist().index(self.level)], ended[tried.tolist().index(self.level)]
        if self.declared and rewards.max() <= 0 and not np.ptp(rewards[~ended] if not ended.all() else 0):
            points = np.vstack([points, self._scatter(_PROBES_FOR_A_NEEDLE)])
            rewards, ended = self.judge(points, self.level)

        live = rewards[~ended] if not ended.all() else np.zeros(1)
        self._worst, self._failure = float(live.min()), float(rewards[ended].min(initial=math.inf))
        self.goal = self._goal(points, self._worth(rewards, ended))
        (reward,), (over,) = self.judge(self.goal.centre[None], self.level)
        best, final = max(live.max(), -math.inf if over else reward), rewards[ended].max(initial=-math.inf)
        # A penalty that merely ends a run of costs is no prize.
        prized = final > best / (1 - gamma) and final >= min(self._worst, 0.0) - 1e-6 * abs(self._worst)
        self.stakes = Stakes(float(best), self._worst, float(final) if prized else -math.inf)
        starts = self.judge(series.starts(), self.level)[0]
        self.starts_well = bool(np.median(starts) >= best - (best - self._worst) / 4 - 1e-9 * abs(best))
        self.flat = best - self._worst <= 1e-6 * abs(best)
        bottom = min(self._worst / (1 - gamma), self._failure)
        self.span = float(max(best / (1 - gamma), self.stakes.prize) - bottom) or 1.0
        """Of the discounted returns."""

    def judge(self, values: Floats, level: int) -> tuple[Floats, Flags]:
        """The reward for arriving at each row of values by a declared action, and whether that is the end."""
        series, parts = self._series, []
        for start in range(0, len(values), _ROWS_AT_ONCE):
            some = values[start : start + _ROWS_AT_ONCE]
            if self._learned:
                parts.append(self._learned(some, series.commands.levels[level]))
            else:
                assert series.spec.judge
                readings = series.channels.readings(some, series.spec.sensors)
                parts.append(series.spec.judge(readings, series.spec.command(level)))
            make_way()
        return np.concatenate([one[0] for one in parts], dtype=float), np.concatenate(
            [one[1] for one in parts]
        ) > 0

    def judge_each(self, values: Floats, levels: Ints) -> tuple[Floats, Flags]:
        if not self.by_action:
            return self.judge(values, 0)
        rewards, ended = np.empty(len(values)), np.empty(len(values), bool)
        for level in np.unique(levels).tolist():
            rewards[levels == level], ended[levels == level] = self.judge(values[levels == level], level)
        return rewards, ended

    def _idle(self) -> int:
        return int(self._series.commands.nearest(self._series.commands.off))

    def _worth(self, rewards: Floats, ended: Flags) -> Floats:
        return np.where(ended, rewards, rewards / (1 - self.gamma))

    def _ranges(self) -> tuple[Floats, Floats]:
        """Where to look for the goal: all that a task declares, but only near a black box's samples."""
        least, most = self._series.extent()
        margin = (most - least + (least == most) * (np.abs(most) + 1)) * (3.0 if self.declared else 0.1)
        low, high = np.array([(sensor.low, sensor.high) for sensor in self._series.sensors]).T
        trusted = self.declared | (self._series.channels.period > 0)
        low = np.where(trusted & np.isfinite(low), low, np.maximum(low, np.minimum(least, high) - margin))
        high = np.where(trusted & np.isfinite(high), high, np.minimum(high, np.maximum(most, low) + margin))
        return low, high

    def _scatter(self, count: int) -> Floats:
        margin = 0.02 * (self.high - self.low)  # so that what a limit pays is seen too
        return np.random.default_rng(0).uniform(self.low - margin, self.high + margin, (count, len(margin)))

    def _goal(self, points: Floats, worth: Floats) -> Goal:
        """Climb from the best point, one channel at a time, and see how far each can stray."""
        series, spread = self._series, self.high - self.low
        top, start = worth.max(), series.starts().mean(axis=0)
        ties = np.flatnonzero(worth >= top - 1e-9 * abs(top))
        centre = points[ties[(np.abs(points[ties] - start) / spread).sum(axis=1).argmin()]].copy()
        drop = (top - self._worst / (1 - self.gamma)) / 4
        if (
            not self.declared
            and self._failure < top
            and np.median(worth[: len(series.starts())]) >= top - drop
        ):
            # All that is known is that it starts well and falls, so everything is held as it starts.
            least, most = series.extent()
            return Goal(
                start, np.maximum(np.maximum(most - start, start - least), 1e-100), np.zeros(len(start), bool)
            )
        widths, aimed = np.full(len(centre), math.inf), np.zeros(len(centre), bool)
        offsets = np.concatenate([-_OFFSETS[::-1], [0], _OFFSETS])
        for channel in [*range(len(centre))] * 3:
            period, beyond = series.channels.period[channel], 1e-3 * spread[channel]
            line = centre[channel] + offsets * spread[channel] / (2 if period else 1)
            if not period:
                evenly = np.linspace(self.low[channel], self.high[channel], 41)
                line = np.union1d(np.clip(line, evenly[0] - beyond, evenly[-1] + beyond), evenly)
            probes = np.where(np.arange(len(centre)) == channel, line[:, None], centre)
            rewards, ended = self.judge(probes, self.level)
            along = self._worth(rewards, ended)
            peak = int(np.argmax(along + 1e-12 * abs(along.max()) * (line == centre[channel])))
            if not np.ptp(along):
                centre[channel] = start[channel]
                continue
            left, right = _edges(line, along >= along[peak] - 1e-9 * np.ptp(along), peak)
            alike = along[ended == ended[peak]]
            aimed[channel] = np.ptp(alike) > 0 or ended[peak]
            if not aimed[channel] and (left == line[0] or right == line[-1]):  # one limit has no middle
                centre[channel] = np.clip(start[channel], left, right)
                widths[channel] = abs(centre[channel] - (right if left == line[0] else left)) or beyond
                continue
            centre[channel] = left / 2 + right / 2
            fall = min(drop, (np.ptp(alike) or np.inf) / 2) if drop else np.ptp(along) / 2
            left, right = _edges(line, along >= along[peak] - fall, peak)
            widths[channel] = max(right / 2 - left / 2, 1e-4 * spread[channel]) * math.sqrt(drop / fall or 1)
        return Goal(centre, widths, aimed)


def _edges(line: Floats, inside: Flags, start: int) -> tuple[float, float]:
    """The ends of the stretch around `start` that is `inside`."""
    outside = np.flatnonzero(~inside)
    left, right = (
        outside[outside < start].max(initial=-1) + 1,
        outside[outside > start].min(initial=len(line)) - 1,
    )
    return line[left], line[right]
