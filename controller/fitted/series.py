"""Samples as time series, ready for regression: differences, past commands, and which rows can be used."""

import copy
import functools

import numpy as np

from epochq.controller.fitted.model import Drive
from epochq.controller.fitted.samples import glitches, joined, run_lengths
from epochq.controller.fitted.signals import Channels, Commands, Flags, Ints
from epochq.controller.jit import lean
from epochq.controller.plant import Floats, Spec
from epochq.controller.ticks import LOGGED, Ticks

MOST_ORDER = 6
MOST_DELAY = 32
DEPTH = MOST_DELAY + 4
"""How many past commands a row has."""

_RATE_MISS = 0.25
_WINDOW_S, _LEAST_WINDOW = 0.2, 9  # for smoothing logs; the second is in ticks
_OUTWEIGH = 4.0
_STOP_WIDTH, _STOP_TICKS = 0.01, 5  # as a share of all that a channel has read, and in a row
_SLOWER = 1.25
_SMOOTH = 0.02  # a command's third difference, as a share of its spread
_FOREIGN_WEIGHT = 24.0  # beside any of the plant's own, all foreign samples together count as this many


class Series:
    """Row t is the step from sample t - 1 to sample t."""

    def __init__(
        self, spec: Spec, samples: Ticks, echo: int = 0, first_own: int = 0, channels: Channels | None = None
    ) -> None:
        """`echo` is the known delay before a command is applied. Episodes before `first_own` are foreign."""
        self.spec, self.samples, self.echo, self.commands = spec, samples, echo, Commands.of(spec)
        readings, follows = np.clip(samples["readings"], -1e60, 1e60), joined(samples)
        self.applied, self._logged = self.commands.applied_in(samples), samples["action"] == LOGGED
        self.applied[self._logged] = np.roll(self.applied, echo, axis=0)[self._logged]  # logged as sent
        linked = follows & samples["trusted"]
        moves = np.diff(readings, axis=0, prepend=readings[:1])
        self.channels = channels or Channels.of(spec, readings, moves[linked])
        self.sensors = self.channels.sensors(spec.sensors)
        self.values = self.channels.values(readings)
        moves = self.channels.shortest(np.diff(self.values, axis=0, prepend=self.values[:1]))
        linked &= ~glitches(moves, linked)
        linked &= ~self._at_a_stop()
        self.differences = [self.values, moves]
        for _ in range(1, MOST_ORDER):
            self.differences.append(np.diff(self.differences[-1], axis=0, prepend=0))
        self.moves = np.where(linked[:, None], moves, 0.0)
        """Of the rows that can be used."""
        self.unbroken = run_lengths(linked)
        self.sound = linked | np.roll(linked, -1)
        """Which samples are no glitch."""
        self.largest_moves = np.quantile(np.abs(moves[linked if linked.any() else [0]]), 0.985, axis=0)
        """But for impacts."""

        since_cut = run_lengths(follows)
        self._known = np.where(samples["step"] == since_cut, np.inf, since_cut)
        self._follows, self.ignored = follows, np.zeros(len(self.sensors), bool)
        self.past = np.empty((len(samples), DEPTH, len(self.commands.off)))
        for age in range(DEPTH):
            self.past[:, age] = np.where(
                (age < since_cut)[:, None], np.roll(self.applied, age, axis=0), self.commands.off
            )
        self.has_own = bool(samples["episode"][-1] >= first_own)
        self._foreign = foreign = (samples["episode"] < first_own) & self.has_own
        self.weights = np.where(foreign, min(_FOREIGN_WEIGHT / max(int(foreign.sum()), 1), 1.0), 1.0)
        self.from_logs = bool(self.weights @ self._logged > self.weights.sum() / 2)
        """Then noise may have passed through a controller, and what happens in one tick says little."""

    def smoothed(self, columns: Floats | Flags) -> Floats:
        """By a Hann window of about a fifth of a second."""
        half = max(_LEAST_WINDOW, round(_WINDOW_S * self.spec.rate_hz)) // 2
        window = np.hanning(2 * half + 3)[1:-1]
        return np.apply_along_axis(np.convolve, 0, columns, window / window.sum())[half:-half]

    @functools.cached_property
    def least_smoothing(self) -> Floats:
        """For each channel of a log, enough ticks for its motion to outweigh its noise and vibration."""
        if not self.from_logs:
            return np.zeros(len(self.sensors))
        steady = self.smoothed(self.moves)
        ticks = np.cumsum(self.moves - steady, axis=0).std(axis=0) / (steady.std(axis=0) + 1e-300)
        ticks = np.minimum(_OUTWEIGH * ticks, max(_LEAST_WINDOW, _WINDOW_S * self.spec.rate_hz))
        return np.maximum(ticks, self.interpolated)

    @functools.cached_property
    def interpolated(self) -> float:
        """The ticks from row to row of logs that were slower than the task. Otherwise 0."""
        apart = float(np.median(self.samples["lateness"][self._logged])) if self.from_logs else 0.0
        return apart * self.spec.rate_hz * (apart * self.spec.rate_hz > _SLOWER)

    def _at_a_stop(self) -> Flags:
        """Which samples rest at an extreme beyond the setpoints, as in an empty tank or against a stop."""
        resting = np.zeros(len(self.values), bool)
        for (*_, low, high, _), values in zip(self.spec.setpoints, self.values.T[self.tracked], strict=True):
            near = _STOP_WIDTH * np.ptp(values)
            at_an_end = (values < min(values.min() + near, low)) | (values > max(values.max() - near, high))
            if run_lengths(at_an_end).max() > _STOP_TICKS:
                resting |= at_an_end | np.roll(at_an_end, 1)
        return resting

    def only(self, kept: Flags) -> "Series":
        """With no rows but these. The others still count as their past."""
        twin = copy.copy(self)
        twin.unbroken = self.unbroken * kept
        return twin

    @functools.cached_property
    def smoothly_driven(self) -> bool:
        """Whether these are logs of commands with next to no steps or jitter, such as slow sines."""
        if not (self.from_logs and len(rows := self.rows(4))):
            return False
        jitter = np.diff(self.past[rows, :4], 3, axis=1)[:, 0].std(axis=0)
        return bool(np.all(jitter <= _SMOOTH * self.applied[rows].std(axis=0)))

    def ignore_clocks(self, free: Flags) -> None:
        """Of the channels that the task leaves `free`, those that only ever count one way explain nothing."""
        moves = self.differences[1][self.unbroken > 0]
        self.ignored = (
            free & (self.channels.period == 0) & (np.all(moves >= 0, axis=0) | np.all(moves <= 0, axis=0))
        )

    def rows(self, order: int, drive: Drive | None = None) -> Ints:
        """The rows whose past is known well enough for this order, and for this drive or any."""
        memory = DEPTH if drive is None else np.max(drive.delay + 3 / (1 - drive.lag)) + 1
        memory = min(
            memory, np.sort(self._known)[len(self._known) // 3]
        )  # or short stretches would give none
        return np.flatnonzero((self.unbroken >= order) & (self._known >= memory))

    def lagged(self, lags: Floats) -> Floats:
        """`past`, as it would be after each actuator's lag."""
        filtered = self.past.copy()
        _lag(
            filtered.reshape(len(filtered), -1),
            np.tile(self.commands.off, DEPTH),
            self._follows,
            np.tile(lags, DEPTH),
        )
        return filtered

    def states(self, orders: Ints, drive: Drive, midway: Floats, rows: Ints) -> Floats:
        """What the model's terms see in each row, as `Layout` has it."""
        lagged, actuators = self.lagged(drive.lag)[rows], np.arange(len(drive.lag))
        later, earlier = (lagged[:, drive.delay + age, actuators] for age in (0, 1))
        chains = (self.differences[k][rows - 1, c] for c, order in enumerate(orders) for k in range(order))
        start = np.column_stack([np.ones(len(rows)), *chains])
        angles = start @ midway.T
        return np.column_stack(
            [
                start,
                later + drive.fraction * (earlier - later),
                np.zeros(angles.shape),
                np.sin(angles),
                np.cos(angles),
                self.past[rows].reshape(len(rows), -1),
            ]
        )

    @functools.cached_property
    def rates(self) -> dict[int, int]:
        """For each channel whose speed is measured, the channel that measures it."""
        rows, found = self.rows(1), {}
        steps = (self.values[rows] + self.values[rows - 1]) / 2 / self.spec.rate_hz
        changes = self.differences[1][rows]
        if self.from_logs and len(rows):
            steps, changes = self.smoothed(steps), self.smoothed(changes)
        for channel, moves in enumerate(changes.T):
            misses = np.minimum(*(np.sum((moves[:, None] - way * steps) ** 2, axis=0) for way in (1, -1)))
            misses[channel] = np.inf
            if misses.min() < _RATE_MISS * (moves @ moves):
                found[channel] = int(misses.argmin())
        return found

    @property
    def has_rate(self) -> Flags:
        return np.isin(np.arange(len(self.sensors)), list(self.rates))

    def midway(self, orders: Ints) -> Floats:
        """`Model.midway`. A force that turns with an angle acts on average as in the middle of a tick.

        A hidden speed needs no such lead, since a second difference is centred already.
        """
        rows, first = self.rows(1), np.cumsum([1, *orders])
        midway, speeds = (
            np.zeros((len(orders), first[-1])),
            self.values[rows - 1] * (self.channels.period == 0),
        )
        for channel, moves in enumerate(self.differences[1][rows].T):
            midway[channel, first[channel]] = 1
            slopes = moves @ speeds / (np.sum(speeds**2, axis=0) + 1e-300)
            misses = np.sum((moves[:, None] - slopes * speeds) ** 2, axis=0)
            speed = self.rates.get(channel, misses.argmin())
            if orders[channel] == 1 and speed != channel and misses[speed] < _RATE_MISS * (moves @ moves):
                midway[channel, first[speed]] = slopes[speed] / 2
        return midway * self.channels.radians[:, None]

    def remoteness(self, rows: Ints, orders: Ints, around: Floats | None) -> Floats:
        """How far each row is from rest, at a point or anywhere, as a sum of squares in usual sizes."""
        turning = (orders > 1) | (self.channels.period > 0)
        apart = self.differences[1][rows - (self.unbroken[rows] > 1)][:, turning]
        if around is not None:
            apart = np.hstack(
                [apart, self.channels.shortest(self.values[rows - 1] - around)[:, ~self.ignored]]
            )
        return (apart**2 / (np.sum(apart**2, axis=0) + 1e-300)).sum(axis=1)

    def extent(self) -> tuple[Floats, Floats]:
        """The least and the most of each channel."""
        values = self.values[self.sound] if self.sound.any() else self.values
        return values.min(axis=0), values.max(axis=0)

    @property
    def tracked(self) -> Ints:
        """The channel of each setpoint."""
        return np.searchsorted(self.channels.sensor, [each.sensor for each in self.spec.setpoints])

    def starts(self) -> Floats:
        """The channels' values at the start of each episode."""
        starts = (self.samples["step"] == 0) & (self.sound | self._logged)
        own = starts & ~self._foreign & ~self._logged
        return self.values[own if own.any() else starts if starts.any() else self.sound.argmax()[None]]


@lean
def _lag(commands: Floats, off: Floats, follows: Flags, lags: Floats) -> None:
    for row in range(len(commands)):
        for column in range(commands.shape[1]):
            before = commands[row - 1, column] if follows[row] else off[column]
            commands[row, column] += lags[column] * (before - commands[row, column])
