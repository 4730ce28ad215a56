"""Fits the model to the samples, and says how sure it is.

A local model is linear, and counts the samples near one point most. A global one bends wherever it has to.
"""

import math
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.equations import Equation, Equations
from epochq.controller.fitted.model import Drive, Inertia, Model
from epochq.controller.fitted.regression import columns
from epochq.controller.fitted.series import Series
from epochq.controller.fitted.signals import Ints
from epochq.controller.fitted.structure import (
    MOST_EVIDENCE,
    ORDER_COST,
    Structure,
    find_structure,
    most_telling,
)
from epochq.controller.fitted.terms import Term, Terms
from epochq.controller.plant import Floats

_FAMILIAR, _FEWEST_FAMILIAR = 0.4, 5  # in usual sizes of each difference, and in rows
_PLAIN_LAG = 0.4
_SWINGS = (0.25, 0.6, 1.1, 1.8, 3.0)
_EXACT, _ROWS_TO_BE_EXACT = 1e-4, 100


class Surprise(NamedTuple):
    """A mean squared error."""

    variances: float
    share: float
    """Of all that happened."""


class Identified:
    """Noises are standard deviations, one for each channel."""

    def __init__(self, series: Series, structure: Structure, around: Floats | None) -> None:
        self.structure, self._around = structure, around
        problem = Equations(series, structure, around)
        self.equations = [problem.fit(channel) for channel in range(len(structure.orders))]
        self._inertias = problem.inertias
        self.model = model = _assemble(series, problem, self.equations)
        layout, fits = model.layout, [equation.fit for equation in self.equations]

        self.states = model.states(series.values[problem.rows - 1], series.commands.off)
        """The samples, as the model's states."""
        self.states[:, : layout.history] = problem.states[:, : layout.history]
        self.unexplained = np.array([problem.errors(equation).share for equation in self.equations])
        """The share of each channel's changes that the model does not explain."""
        self.process_noise = np.sqrt([fit.variance for fit in fits])
        smoothings = np.array([equation.noise.smoothing for equation in self.equations])
        self.sensor_noise = self.process_noise * smoothings**structure.orders
        designs = [columns(fit.terms, problem.states) for fit in fits]
        spreads = [
            np.sum(design @ fit.covariance * design, axis=1)
            for design, fit in zip(designs, fits, strict=True)
        ]
        self.doubt = np.sqrt(np.abs(np.median(spreads, axis=1)))
        """The error that the coefficients' uncertainty typically makes."""
        self.scales = np.ones(model.size)
        """The usual size of each entry of a state."""
        self.scales[1 : layout.drive] = np.maximum(self.states[:, 1 : layout.drive].std(axis=0), 1e-100)
        self.scales[layout.miss : layout.sines] = self.process_noise

    def acting(self, sureness: float) -> set[int]:
        """The actuators in terms whose coefficients are at least that many standard errors from 0."""
        terms = (
            term
            for fit in (equation.fit for equation in self.equations)
            for term, coefficient, variance in zip(
                fit.terms, fit.coefficients, fit.covariance.diagonal(), strict=True
            )
            if coefficient**2 >= sureness**2 * variance
        )
        found = (self.model.actuator_at(factor.input) for term in terms for factor in term)
        return {actuator for actuator in found if actuator is not None}

    def spreads(self) -> Floats:
        """The standard error of each product's coefficient."""
        variances = np.concatenate([equation.fit.covariance.diagonal() for equation in self.equations])
        return np.sqrt(np.abs(variances)) * self._inertias[self.model.terms.products["output"]]

    def drawn(self, rng: np.random.Generator) -> Model:
        """A model that explains the samples about as well."""
        products = self.model.terms.products.copy()
        drawn = np.concatenate([equation.fit.drawn(rng) for equation in self.equations])
        drawn -= np.concatenate([equation.fit.coefficients for equation in self.equations])
        products["coefficient"] += drawn * self._inertias[products["output"]]
        return self.model._replace(terms=self.model.terms._replace(products=products))

    def surprise(self, series: Series) -> Surprise:
        """The errors on another episode, in the worst channel. New places prove nothing, and are left out."""
        structure, midway, chains = self.structure, self.model.midway, slice(1, self.model.layout.drive)
        rows = series.rows(int(structure.orders.max()), structure.drive)[:MOST_EVIDENCE]
        if len(rows) < _FEWEST_FAMILIAR:
            return Surprise(0.0, 0.0)
        new = series.states(structure.orders, structure.drive, midway, rows)[:, chains]
        gaps = np.array(
            [np.abs((self.states[:, chains] - row) / self.scales[chains]).max(axis=1).min() for row in new]
        )
        familiar = rows[gaps <= max(_FAMILIAR, np.sort(gaps)[_FEWEST_FAMILIAR - 1])]
        problem = Equations(series, structure, self._around, familiar, midway)
        errors = map(problem.errors, self.equations)
        found = (
            Surprise(one.square / noise**2, one.share)
            for one, noise in zip(errors, self.process_noise, strict=True)
        )
        return max(found, key=lambda one: min(one.variances / 20, one.share))


def local_model(series: Series, most_states: int, around: Floats) -> Identified:
    return Identified(series, find_structure(series, most_states, around), around)


def global_model(series: Series, most_states: int) -> Identified:
    """To a linear model a bend can look like a lag or a hidden state. So the structure is judged again."""
    structure = find_structure(series, most_states, series.starts()[0])
    rows = series.rows(int(structure.orders.max()), structure.drive)
    # A trial is excited from its start, but a log may idle for long.
    judge = _WithBends(series, most_telling(series, rows) if series.from_logs else rows[: 2 * MOST_EVIDENCE])
    for revise in (judge.without_lag, judge.with_lower_orders, judge.with_inertia):
        structure = revise(structure)
    return Identified(series, structure, None)


class _WithBends:
    """Each method gives a structure back, or a variant of it that fits better once bends are on offer."""

    def __init__(self, series: Series, rows: Ints) -> None:
        self._series, self._rows, self._channels = series, rows, np.arange(len(series.sensors))

    def without_lag(self, structure: Structure) -> Structure:
        delay, _, lag = structure.drive
        # In a logged swing, half its period can look like a delay too.
        swinging = self._series.from_logs and self._series.channels.period.any()
        if lag.max() <= _PLAIN_LAG and not (swinging and delay.any()):
            return structure
        prompt = structure._replace(
            drive=Drive(0 * delay, 0 * lag + 0.5 * (structure.orders.max() > 1), 0 * lag)
        )
        return min(prompt, structure, key=lambda one: self._score(one, self._channels))

    def with_lower_orders(self, structure: Structure) -> Structure:
        for channel in np.repeat(self._channels, structure.orders - 1).tolist():
            lower = structure._replace(orders=structure.orders - (self._channels == channel))
            own = self._channels[[channel]]
            if self._score(lower, own) < self._score(structure, own) + ORDER_COST / 2 or self._is_exact(
                lower, channel
            ):
                structure = lower
        return structure

    def with_inertia(self, structure: Structure) -> Structure:
        forced, angles = ~self._series.has_rate, np.flatnonzero(self._series.channels.period).tolist()
        if not angles or len(forced) == 1:
            return structure
        inertias = [Inertia(angle, np.where(forced, swing, 0.0)) for angle in angles for swing in _SWINGS]
        trials = [structure, *(structure._replace(inertia=inertia) for inertia in inertias)]
        scores = [
            self._score(one, self._channels[forced]) + ORDER_COST * (one is not structure) for one in trials
        ]
        return trials[int(np.argmin(scores))]

    def _score(self, structure: Structure, channels: Ints) -> float:
        problem, weight = (
            Equations(self._series, structure, None, self._rows),
            min(1, MOST_EVIDENCE / len(self._rows)),
        )
        return weight * sum(problem.fit(channel).fit.score for channel in channels.tolist())

    def _is_exact(self, structure: Structure, channel: int) -> bool:
        """Without noise a higher order always fits better still, but has nothing to add."""
        problem = Equations(self._series, structure, None, self._rows)
        return len(self._rows) > _ROWS_TO_BE_EXACT and problem.errors(problem.fit(channel)).share < _EXACT


def _assemble(series: Series, problem: Equations, equations: list[Equation]) -> Model:
    """The equations know the commands as they were applied. The model knows them as they are sent."""
    layout, structure = problem.layout, problem.structure
    drive = structure.drive._replace(delay=structure.drive.delay + series.echo)

    def as_sent(term: Term) -> Term:
        shift = series.echo * layout.actuators
        return tuple(one._replace(input=one.input + shift * (one.input >= layout.history)) for one in term)

    outputs = [
        (list(map(as_sent, fit.terms)), fit.coefficients * problem.inertias[channel])
        for channel, fit, _ in equations
    ]
    last = max((factor.input for terms, _ in outputs for term in terms for factor in term), default=0)
    depth = max(int(drive.delay.max()) + 2, math.ceil((last + 1 - layout.history) / layout.actuators))
    first = np.concatenate([[1], 1 + np.cumsum(structure.orders)])
    return Model(
        series.channels,
        first,
        layout,
        drive,
        Terms.of(layout.history + depth * layout.actuators, outputs),
        problem.midway,
        structure.inertia,
    )
