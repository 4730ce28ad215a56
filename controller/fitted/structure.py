"""Finds the model's structure: each channel's order and noise, and each actuator's delay and lag.

Every choice is judged by the evidence (marginal likelihood) of a linear model, plus a cost for being unusual.
"""

import functools
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.background import make_way
from epochq.controller.fitted.evidence import LinearEquation
from epochq.controller.fitted.model import Drive, Inertia
from epochq.controller.fitted.noise import Noise, best_noise
from epochq.controller.fitted.series import MOST_DELAY, MOST_ORDER, Series
from epochq.controller.fitted.signals import Ints
from epochq.controller.plant import Floats

ORDER_COST = 6.0
"""Costs are in twice the log likelihood."""
MOST_EVIDENCE = 300
"""More samples than this do not make a small gain worth a larger structure."""

_DELAY_COST, _FRACTION_COST, _LAG_COST = 4.0, 2.0, 4.0
_OWN_DRIVE_COST = 15.0  # for an actuator or a sensor that is unlike the others
_MOST_UNLIKE = 4  # more actuators than this share one drive
_SHORT_TRIAL, _SPEED_CREDIT = 100, 3.0  # in rows, and in orders
_HOPELESS = 10.0  # an order that scores this much worse than a lower one is not raised further
_LAGS = (0.0, 0.3, 0.5, 0.65, 0.78, 0.87, 0.93)
_FRACTIONS, _MOST_FRACTIONAL_DELAY = (0.0, 0.5, 0.25, 0.75), 8
_SECTOR, _SECTOR_TICKS = 0.9, 4  # in radians, now and that many ticks on
_MOST_ROWS, _RUN = 600, 60


class Structure(NamedTuple):
    orders: Ints
    noises: list[Noise]
    drive: Drive
    delays: Ints
    """For each channel, the delay that it shows by itself. A sensor may be later than the others."""
    inertia: Inertia


def find_structure(
    series: Series, most_states: int, around: Floats, most_order: int = MOST_ORDER
) -> Structure:
    search = _Search(series, most_states, around, most_order)
    search.choose_orders()
    if own_drives := 1 < len(search.choice) <= _MOST_UNLIKE:
        search.choose_own_drives()
    if own_drives or search.orders.max() > 1:  # each channel's equation uses the others' orders and drives
        search.choose_orders()
    noises = [own[order - 1] for own, order in zip(search.noises, search.orders, strict=True)]
    drive = Drive._make(part[search.choice] for part in search.options)
    return Structure(search.orders, noises, drive, search.delays, Inertia(0, np.zeros(len(noises))))


class _Search:
    """`options` are the drives to try, and `choice` has one of them for each actuator."""

    def __init__(self, series: Series, most_states: int, around: Floats, most_order: int) -> None:
        self._series, self._most_states, self._around = series, most_states, around
        channels, count, actuators = len(series.sensors), len(series.rows(1)), series.past.shape[2]
        highest = min(2 + count // 50, max(3, 8 // channels), most_order, most_states - channels + 1)
        if series.interpolated:  # straight lines between rows have no higher differences to show
            highest = min(highest, 2)
        while highest > 1 and len(series.rows(highest)) < count / 2 + 2:
            highest -= 1
        self._rows = most_telling(series, _one_sector(series, series.rows(highest), around))
        self._weight = min(1.0, MOST_EVIDENCE / max(series.weights[self._rows].sum(), 1))
        self.options, self._driven = _drives(series, self._rows)
        delay, fraction, lag = self.options
        self._costs = (
            _DELAY_COST * np.log1p(delay)
            + _FRACTION_COST * (fraction > 0)
            + _LAG_COST * np.log((1 + lag) / (1 - lag))
        )
        self.orders, self.delays = np.ones(channels, np.int64), np.zeros(channels, np.int64)
        self.noises = [
            [Noise(max(Noise().smoothing, least), 0.04)] * highest for least in series.least_smoothing
        ]
        self.choice = np.zeros(actuators, np.int64)

    def choose_orders(self) -> None:
        """With the best drive for all actuators alike, or with the present choice if that is better."""
        series, actuators = self._series, np.arange(len(self.choice))
        choices = np.vstack([np.add.outer(np.arange(len(self._costs)), 0 * actuators), self.choice])
        driven = self._driven[:, choices, actuators]
        costs = self._costs[choices].mean(axis=1) + _OWN_DRIVE_COST * (np.ptp(choices, axis=1) > 0)
        scores = np.full((len(self.orders), len(self.noises[0]), len(choices)), np.inf)
        for channel, noises in enumerate(self.noises):
            # In a log, a speed's vibration passes for hidden states.
            whole = channel in series.rates or (series.from_logs and channel in series.rates.values())
            for extra in range(1 if whole or series.ignored[channel] else len(noises)):
                equation = self._equation(channel, extra + 1)
                misfits = self._weight * equation.misfits(driven, noises[extra])
                best = (misfits + costs).argmin()
                score, noises[extra] = best_noise(
                    noises[extra],
                    functools.partial(equation.evidence, driven[:, best]),
                    series.least_smoothing[channel],
                )
                scores[channel, extra] = (
                    self._weight * score + misfits - misfits[best] + self._order_cost(channel, extra)
                )
                if equation.explained or scores[channel, extra].min() > scores[channel].min() + _HOPELESS:
                    break
        best = (scores.min(axis=1).sum(axis=0) + costs).argmin()
        self.choice, self.orders = choices[best], _within(scores[:, :, best], self._most_states)
        unlike = _OWN_DRIVE_COST * (np.arange(len(choices)) != best)
        own = (scores[np.arange(len(scores)), self.orders - 1] + costs + unlike).argmin(axis=1)
        self.delays = self.options.delay[choices[own]].min(axis=1)

    def choose_own_drives(self) -> None:
        """One actuator at a time."""
        equations = [self._equation(channel, order) for channel, order in enumerate(self.orders.tolist())]
        for actuator in range(len(self.choice)):
            others = np.delete(self._driven[:, self.choice, np.arange(len(self.choice))], actuator, axis=1)
            scores = self._costs + _OWN_DRIVE_COST * ~np.isin(np.arange(len(self._costs)), self.choice)
            for equation, noises, order in zip(equations, self.noises, self.orders, strict=True):
                scores += self._weight * equation.misfits(
                    self._driven[:, :, [actuator]], noises[order - 1], others
                )
            self.choice[actuator] = scores.argmin()

    def _order_cost(self, channel: int, extra: int) -> float:
        """In a short trial one position can seem to follow another's speed, and too low an order fails."""
        likely = channel not in self._series.rates.values() and len(self._rows) < _SHORT_TRIAL
        return ORDER_COST * (extra - _SPEED_CREDIT * likely * (extra > 0))

    def _equation(self, channel: int, order: int) -> LinearEquation:
        make_way()
        orders = np.where(np.arange(len(self.orders)) == channel, order, self.orders)
        remoteness = self._series.remoteness(self._rows, self.orders, self._around)
        return LinearEquation(self._series, self._rows, remoteness, orders, channel)


def _one_sector(series: Series, rows: Ints, around: Floats) -> Ints:
    """No linear model holds all the way round an angle, so keep the rows that stay near the point."""
    if len(rows) <= _RUN:
        return rows
    channels = series.channels
    turned = channels.shortest(series.values[rows - 1] - around)
    speeds = series.differences[1][rows - (series.unbroken[rows] > 1)]
    angles = (np.hypot(turned, _SECTOR_TICKS * speeds) * channels.radians * (channels.period > 0)).max(axis=1)
    return rows[angles <= max(_SECTOR, np.sort(angles)[_RUN])]


def most_telling(series: Series, rows: Ints) -> Ints:
    """Runs of rows, preferring the plant's own, and those in which it moves most."""
    if len(rows) <= _MOST_ROWS:
        return rows
    motion = (np.abs(series.differences[1][rows]) / (series.largest_moves + 1e-300)).mean(axis=1)
    runs = np.array_split(np.arange(len(rows)), len(rows) // _RUN)
    runs.sort(key=lambda run: -np.mean(motion[run] * series.weights[rows[run]]))
    return rows[np.sort(np.concatenate(runs)[:_MOST_ROWS])]


def _drives(series: Series, rows: Ints) -> tuple[Drive, Floats]:
    """The drives to try, and what each makes of the commands, by row, drive and actuator."""
    # In a short episode, a long delay or lag can pass for almost anything.
    steps, options, columns = int(series.samples["step"][rows].max(initial=0)), [], []
    delays = min(MOST_DELAY, steps // 3) + 1
    for lag in [lag for lag in _LAGS[:: 1 + series.past.shape[2] // 3] if lag / (1 - lag) <= steps / 10]:
        lagged = series.lagged(np.full(series.past.shape[2], lag))[rows]
        for fraction in _FRACTIONS[: 2 if lag else None]:
            count = min(delays, _MOST_FRACTIONAL_DELAY) if fraction else delays
            options += [(delay, fraction, lag) for delay in range(count)]
            columns.append((1 - fraction) * lagged[:, :count] + fraction * lagged[:, 1 : count + 1])
    return Drive(*map(np.array, zip(*options, strict=True))), np.concatenate(columns, axis=1)


def _within(scores: Floats, most_states: int) -> Ints:
    """Each channel's best order. Where those are too many, the ones that gain least are lowered."""
    orders, channels = scores.argmin(axis=1) + 1, np.arange(len(scores))
    while orders.sum() > max(most_states, len(orders)):
        losses = np.where(orders > 1, scores[channels, orders - 2] - scores[channels, orders - 1], np.inf)
        orders[losses.argmin()] -= 1
    return orders
