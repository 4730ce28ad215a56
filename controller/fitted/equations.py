"""Each channel's equation as a regression problem: the terms on offer, their costs, and the noise."""

import math
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.model import Layout
from epochq.controller.fitted.noise import Noise, Whitener, best_noise
from epochq.controller.fitted.regression import LINE_COST, Bends, Fit, columns, fit, line_through
from epochq.controller.fitted.series import DEPTH, Series
from epochq.controller.fitted.signals import Flags, Ints
from epochq.controller.fitted.structure import MOST_EVIDENCE, Structure
from epochq.controller.fitted.terms import Factor, Term
from epochq.controller.plant import Floats

_OWN_COST, _TAP_COST, _CURVE_COST = 0.3, 10.0, 20.0
"""Of a channel's own differences, a past command, and the cosine of an angle near 0 in a local model."""
_PLACE_COST = 12.0
_OUTLIER = 6.0  # in standard deviations
_ROWS_TO_BEND = 25
_NEGLIGIBLE = 1e-4  # a share of the squared changes that tells nothing


class Equation(NamedTuple):
    channel: int
    fit: Fit
    noise: Noise


class Errors(NamedTuple):
    square: float
    """The mean, once whitened."""
    share: float
    """Of the square of what was to be explained."""


class Equations:
    """Linear ones `around` a point, or with bends if there is none."""

    def __init__(
        self,
        series: Series,
        structure: Structure,
        around: Floats | None,
        rows: Ints | None = None,
        midway: Floats | None = None,
    ) -> None:
        self._series, self.structure = series, structure
        self.rows = series.rows(int(structure.orders.max()), structure.drive) if rows is None else rows
        self.midway = series.midway(structure.orders) if midway is None else midway
        self.states = series.states(structure.orders, structure.drive, self.midway, self.rows)
        self.layout = layout = Layout.of(structure.orders, series.past.shape[2])
        inertias = structure.inertia.at(layout, self.states)
        self.inertias = np.exp(np.log(inertias).sum(axis=0) / max(len(inertias), 1))
        """For each channel, the usual one. An equation is fitted to its changes times their inertia."""
        self._relative = inertias / self.inertias
        self._remoteness = series.remoteness(self.rows, structure.orders, around)
        self._price = max(series.least_smoothing.max() / 2, 1.0)
        """Of bends and past commands. The errors of a noisy log last for ticks on end, and so prove less."""
        self._costs: dict[Factor, float] = {}
        self._chains = [
            self._chain(channel, around) for channel in range(len(structure.orders)) if len(self.rows)
        ]
        self._drives = [Factor(index, 0.0, 1.0) for index in range(layout.drive, layout.miss)]
        self._costs |= dict.fromkeys(self._drives, LINE_COST)
        self._bends = self._offer_bends() if around is None and len(self.rows) >= _ROWS_TO_BEND else None

    def fit(self, channel: int) -> Equation:
        """A sparse fit, and another if its errors show outliers, or that the noise was misjudged."""
        target, usual = self.target(channel), np.ones(len(self.rows), bool)
        # In a short trial many sensors move alike. A value and its speed are the likeliest to be linked.
        related = {channel}.union(*(pair for pair in self._series.rates.items() if channel in pair))
        own = [line for other in sorted(related) for line in self._chains[other]]
        own += self._drives if len(self._drives) == 1 else []
        costs = self._costs | self._taps(channel) | dict.fromkeys(own * (not self._bends), _OWN_COST)
        lines = [line for line, cost in self._costs.items() if cost == LINE_COST]
        start = lines if len(target) > 3 * len(lines) else own
        guess = self.structure.noises[channel]
        if self._bends:
            guess = guess._replace(reach=1.0)
        found = fit(self.states, target, self._whitener(channel, guess, usual), costs, start, self._bends)

        design, noise = np.column_stack([columns(found.terms, self.states), target]), guess
        if len(target) >= _ROWS_TO_BEND:
            least = self._series.least_smoothing[channel]
            _, noise = best_noise(
                guess, lambda trial: _misfit(design, self._whitener(channel, trial, usual)), least
            )
        # An impact is no smooth function of the readings, and would bend the rest of the fit.
        misses = (target - design[:, :-1] @ found.coefficients) ** 2
        usual = misses <= _OUTLIER**2 * misses.mean() + 1e-3 * target.var()
        if noise != guess or not usual.all():
            whiten = self._whitener(channel, noise, usual)
            found = fit(self.states[usual], target[usual], whiten, costs, start, self._bends)
        return Equation(channel, found, noise)

    def errors(self, equation: Equation) -> Errors:
        target = self.target(equation.channel)
        whiten = self._whitener(equation.channel, equation.noise, np.ones(len(target), bool))
        error, total = np.mean(
            whiten(np.column_stack([target - equation.fit.on(self.states), target])) ** 2, axis=0
        )
        return Errors(error, error / (total or 1))

    @property
    def lines(self) -> list[Term]:
        """The constant, and every straight term on offer."""
        return [(), *zip(self._costs)]

    def sureness(self, equation: Equation, actuator: int) -> float:
        """In standard errors, how surely an actuator does something that no other input can account for."""
        terms, layout = [*self.lines, *equation.fit.terms], self.layout
        places = {
            layout.drive + actuator,
            *range(layout.history + actuator, self.states.shape[1], layout.actuators),
        }
        others = [term for term in terms if not any(factor.input in places for factor in term)]
        whiten = self._whitener(equation.channel, equation.noise, np.ones(len(self.rows), bool))
        target = self.target(equation.channel)
        floor = _NEGLIGIBLE * np.sum(whiten(target) ** 2) + 1e-300
        without, within = (
            _squared_misses(np.column_stack([columns(some, self.states), target]), whiten) + floor
            for some in (others, terms)
        )
        return math.sqrt(max(without / within - 1, 0) * max(whiten.count - len({*terms}), 0))

    def target(self, channel: int) -> Floats:
        changes = self._series.differences[self.structure.orders[channel]][self.rows, channel]
        return changes * self._relative[:, channel]

    def _whitener(self, channel: int, noise: Noise, kept: Flags) -> Whitener:
        rows, order = self.rows[kept], int(self.structure.orders[channel])
        return Whitener(rows, self._series.weights[rows], order, noise, self._remoteness[kept])

    def _chain(self, channel: int, around: Floats | None) -> list[Factor]:
        """Offer the channel's value and differences as straight terms, and return the likely ones."""
        channels, first = self._series.channels, 1 + int(self.structure.orders[:channel].sum())
        chain = [line_through(self.states, first + k) for k in range(1, self.structure.orders[channel])]
        waves = [Factor(start + channel, 0.0, 1.0) for start in (self.layout.sines, self.layout.cosines)]
        if not channels.period[channel]:
            chain.append(line_through(self.states, first, self._series.sensors[channel].limits))
            turning = around is None and channels.radians[channel] * np.ptp(self.states[:, first]) > 1.5
            chain += waves * bool(turning)
        elif around is None:
            chain += waves
        else:
            angle = channels.radians[channel] * around[channel]
            steep, flat = waves if abs(math.cos(angle)) > abs(math.sin(angle)) else waves[::-1]
            self._costs[flat] = _CURVE_COST
            chain.append(steep)
        chain = [
            line for line in chain if np.ptp(self.states[:, line.input]) and not self._series.ignored[channel]
        ]
        self._costs |= dict.fromkeys(chain, LINE_COST)
        return chain

    def _offer_bends(self) -> Bends:
        """Places cost more: most machines are the same all along a track, which a short trial cannot show."""
        series, orders, layout = self._series, self.structure.orders, self.layout
        tracks = np.flatnonzero((series.channels.period == 0) & ((orders > 1) | series.has_rate))
        places = [*np.cumsum([1, *orders])[tracks], *(layout.sines + tracks), *(layout.cosines + tracks)]
        self._costs |= {line: _PLACE_COST for line in self._costs if line.input in places}
        bends = Bends.of(self.states, list(self._costs), range(layout.sines, layout.history))
        return bends._replace(unlikely=places, price=self._price)

    def _taps(self, channel: int) -> dict[Factor, float]:
        """Past commands, for what the drive leaves out: a later sensor, another lag, or a zero."""
        structure, layout = self.structure, self.layout
        places = {
            min(int(delay) + age, DEPTH - 1) * layout.actuators + actuator
            for actuator in range(layout.actuators)
            for delay in (structure.drive.delay[actuator], structure.delays[channel])
            for age in range(structure.orders[channel] + 1)
        }
        cost = self._price * _TAP_COST * max(len(self.rows) / MOST_EVIDENCE, 1)
        return {Factor(layout.history + place, 0.0, 1.0): cost for place in sorted(places)}


def _squared_misses(design: Floats, whiten: Whitener) -> float:
    """Of the last column, given the others."""
    white = whiten(design)
    misses = white[:, -1] - white[:, :-1] @ np.linalg.lstsq(white[:, :-1], white[:, -1])[0]
    return float(misses @ misses)


def _misfit(design: Floats, whiten: Whitener) -> float:
    """Twice the negative log likelihood of the last column, given the others."""
    freedom = max(whiten.count - design.shape[1], 1) / whiten.count
    return freedom * (
        whiten.count * math.log(_squared_misses(design, whiten) + 1e-300) + whiten.log_determinant
    )
