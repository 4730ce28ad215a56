"""Fits the model to the samples, and says how sure it is."""

import functools
import math
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.model import Layout, Model
from epochq.controller.fitted.noise import SMOOTHINGS, Whitener
from epochq.controller.fitted.regression import LINE_COST, Bends, Fit, columns, fit
from epochq.controller.fitted.series import DEPTH, Series
from epochq.controller.fitted.signals import Flags, Ints
from epochq.controller.fitted.structure import MOST_EVIDENCE, ORDER_COST, Structure, find_structure
from epochq.controller.fitted.terms import Factor, Terms
from epochq.controller.plant import Floats

_OWN_COST, _TAP_COST = 1.0, 10.0  # of a channel's own differences, and of a past command, as terms
_OUTLIER = 6.0  # in standard deviations
_ROWS_TO_BEND = 25
_GROWTHS, _NOISE_COST = (0.0, 30.0, 1e3, 3e4), 6.0


@dataclass(frozen=True)
class Identified:
    model: Model
    structure: Structure
    fits: list[Fit]
    noises: list["_Noise"]
    unexplained: Floats
    """For each channel, the share of what happened that the fit does not explain."""
    process_noise: Floats
    sensor_noise: Floats
    """For each channel, as standard deviations."""
    doubt: Floats
    """For each channel, the error that the coefficients' uncertainty typically makes."""
    states: Floats
    """The samples, as the model's states."""
    scales: Floats
    """The usual size of each entry of a state."""

    def errors_on(self, series: Series) -> tuple[Floats, Floats]:
        """Each channel's mean squared error on other samples: in variances, and as a share of the change."""
        rows = series.rows(int(self.structure.orders.max()), self.structure.drive)
        if len(rows) < 3:
            return np.zeros(1), np.zeros(1)
        design = _Design(series, self.structure, rows)
        errors, totals = np.transpose([*map(design.errors, count(), self.fits, self.noises)])
        return errors / [one.variance for one in self.fits], errors / totals

    def drawn(self, rng: np.random.Generator) -> Model:
        """A model that explains the samples about as well."""
        products = self.model.terms.products.copy()
        products["coefficient"] = np.concatenate(
            [
                rng.multivariate_normal(one.coefficients, one.covariance, check_valid="ignore", method="eigh")
                for one in self.fits
            ]
        )
        return self.model._replace(terms=self.model.terms._replace(products=products))


def identify(series: Series, most_states: int) -> Identified:
    structure = find_structure(series, most_states)
    # A bend can pass for a hidden state in a linear model. With bends on offer, try one order less.
    for channel in np.flatnonzero(structure.orders > 1).tolist():
        lower = structure._replace(orders=structure.orders - (np.arange(len(structure.orders)) == channel))
        rows = series.rows(int(structure.orders.max()), structure.drive)[-2 * MOST_EVIDENCE :]
        less, more = (_Design(series, one, rows).fit(channel)[0].score for one in (lower, structure))
        if (less - more) * min(1.0, MOST_EVIDENCE / len(rows)) < ORDER_COST / 2:
            structure = lower
    design = _Design(series, structure, series.rows(int(structure.orders.max()), structure.drive))
    fits, noises = zip(*map(design.fit, range(len(structure.orders))), strict=True)

    layout, drive = design.layout, structure.drive._replace(delay=structure.drive.delay + series.echo)
    shift = series.echo * layout.actuators
    terms = [
        [
            tuple(f._replace(input=f.input + shift * (f.input >= layout.history)) for f in term)
            for term in one.terms
        ]
        for one in fits
    ]
    newest = max((factor.input for some in terms for term in some for factor in term), default=0)
    depth = max(drive.delay + 2, (newest - layout.history) // layout.actuators + 1)
    size = layout.history + depth * layout.actuators
    outputs = [(some, one.coefficients) for some, one in zip(terms, fits, strict=True)]
    first = np.concatenate([[1], 1 + np.cumsum(structure.orders)])
    model = Model(series.channels, first, layout, drive, Terms.of(size, outputs))

    states = model.states(series.values[design.rows - 1], series.commands.off)
    states[:, : layout.history] = design.states[:, : layout.history]
    process_noise = np.sqrt([one.variance for one in fits])
    sensor_noise = process_noise * np.array([noise.smoothing for noise in noises]) ** structure.orders
    doubt = []
    for one in fits:
        values = columns(one.terms, design.states)
        doubt.append(math.sqrt(max(np.mean(np.sum(values @ one.covariance * values, axis=1)), 0)))
    scales = np.ones(size)
    scales[1 : layout.drive] = states[:, 1 : layout.drive].std(axis=0)
    scales[layout.miss : layout.sines] = process_noise
    scales = np.maximum(scales, 1e-100)
    errors, totals = np.transpose([*map(design.errors, count(), fits, noises)])
    return Identified(
        model,
        structure,
        list(fits),
        list(noises),
        errors / totals,
        process_noise,
        sensor_noise,
        np.array(doubt),
        states,
        scales,
    )


class _Noise(NamedTuple):
    smoothing: float
    growth: float
    """How much the variance of the process noise grows with the violence of the motion."""


class _Design:
    """The regression problems of one structure."""

    def __init__(self, series: Series, structure: Structure, rows: Ints) -> None:
        self.series, self.structure, self.rows = series, structure, rows
        self.states = states = series.states(structure.orders, structure.drive, rows)
        self.layout = layout = Layout.of(structure.orders, series.past.shape[2])
        self.chains = []
        """For each channel, the straight factors of its value and its differences."""
        index = 1
        for channel, (order, sensor) in enumerate(zip(structure.orders, series.sensors, strict=True)):
            chain = [line_through(states, index + k) for k in range(1, order)]
            if not series.channels.period[channel]:
                chain.append(line_through(states, index, sensor.limits))
            if (
                series.channels.period[channel]
                or series.channels.radians[channel] * np.ptp(states[:, index]) > 1.5
            ):
                chain += [Factor(first + channel, 0.0, 1.0) for first in (layout.sines, layout.cosines)]
            self.chains.append([line for line in chain if np.ptp(states[:, line.input])])
            index += order
        self.drives = [Factor(index, 0.0, 1.0) for index in range(layout.drive, layout.miss)]
        self.lines = [line for chain in self.chains for line in chain] + self.drives
        waves = range(layout.sines, layout.history)
        self.bends = Bends.of(states, self.lines, waves) if len(rows) >= _ROWS_TO_BEND else None
        speeds = series.differences[1][rows - (series.unbroken[rows] > 1)] / (series.largest_moves + 1e-300)
        self.violence = np.mean(speeds**2, axis=1) ** 2
        """How fast the plant moves in each row. What a model leaves out often grows with that."""

    def fit(self, channel: int) -> tuple[Fit, _Noise]:
        """A sparse fit, and another if its errors show outliers, or that the noise was misjudged."""
        structure, series, actuators = self.structure, self.series, self.layout.actuators
        order = int(structure.orders[channel])
        target = series.differences[order][self.rows, channel]
        own = [*self.chains[channel], *self.drives[: actuators == 1]]
        ages = {
            delay + age
            for delay in (structure.drive.delay, structure.delays[channel])
            for age in range(order + 1)
        }
        taps = [
            Factor(self.layout.history + age * actuators + actuator, 0.0, 1.0)
            for age in sorted(ages & set(range(DEPTH)))
            for actuator in range(actuators)
        ]
        costs = dict.fromkeys(self.lines, LINE_COST) | dict.fromkeys(own, _OWN_COST)
        costs |= dict.fromkeys(taps, _TAP_COST * max(len(target) / MOST_EVIDENCE, 1))
        start = self.lines if len(target) > 3 * len(self.lines) else own

        whitener = functools.partial(self._whitener, channel)
        guess, usual = _Noise(structure.smoothings[channel], 0.0), np.ones(len(target), bool)
        found = fit(self.states, target, whitener(guess, usual), costs, start, self.bends)
        design = np.column_stack([columns(found.terms, self.states), target])
        noise = guess
        for field, choices in (("growth", _GROWTHS), ("smoothing", SMOOTHINGS)) if self.bends else ():
            trials = [noise._replace(**{field: choice}) for choice in choices]
            noise = min(
                trials,
                key=lambda trial: _misfit(design, whitener(trial, usual)) + _NOISE_COST * (trial != noise),
            )
        # An impact is no smooth function of the readings, and would bend the rest of the fit.
        misses = (target - design[:, :-1] @ found.coefficients) ** 2
        usual = misses <= _OUTLIER**2 * misses.mean() + 1e-3 * target.var()
        if noise != guess or not usual.all():
            found = fit(self.states[usual], target[usual], whitener(noise, usual), costs, start, self.bends)
        return found, noise

    def errors(self, channel: int, found: Fit, noise: _Noise) -> tuple[float, float]:
        """The mean squares of a fit's errors and of what it is to explain, both whitened."""
        target = self.series.differences[self.structure.orders[channel]][self.rows, channel]
        whiten = self._whitener(channel, noise, np.ones(len(target), bool))
        errors, totals = np.mean(
            whiten(np.column_stack([target - found.on(self.states), target])) ** 2, axis=0
        )
        return errors, totals + 1e-300

    def _whitener(self, channel: int, noise: _Noise, kept: Flags) -> Whitener:
        rows, variances = self.rows[kept], 1 + noise.growth * self.violence[kept]
        variances /= 1 + noise.growth * np.median(self.violence)
        return Whitener(
            rows, self.series.weights[rows], int(self.structure.orders[channel]), noise.smoothing, variances
        )


def line_through(inputs: Floats, index: int, limits: tuple[float, float] | None = None) -> Factor:
    """An input, scaled to about ±1. One that has used little of its limits needs strong evidence."""
    least, most = float(inputs[:, index].min()), float(inputs[:, index].max())
    centre = 0.0 if least - (most - least) <= 0 <= most + (most - least) else least / 2 + most / 2
    reach = max(most - centre, centre - least)
    if limits and math.isfinite(limits[1] - limits[0]):
        reach = max(reach, min(limits[1] / 2 - limits[0] / 2, 30 * reach))
    return Factor(index, centre, 1 / (reach or 1.0))


def _misfit(design: Floats, whiten: Whitener) -> float:
    white = whiten(design)
    misses = white[:, -1] - white[:, :-1] @ np.linalg.lstsq(white[:, :-1], white[:, -1])[0]
    freedom = max(whiten.count - design.shape[1], 1) / whiten.count
    return freedom * (whiten.count * math.log(misses @ misses + 1e-300) + whiten.log_determinant)
