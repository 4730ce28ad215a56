"""Learns how readings change in one tick, how late actions land, and how noisy each sensor is."""

import math
from dataclasses import dataclass

import numpy as np

from epochq.controller.fitted.noise import MEMORIES, Whitener
from epochq.controller.fitted.regression import dictionary, fit, misfit
from epochq.controller.fitted.samples import MOST_DELAY, Samples, joined
from epochq.controller.fitted.terms import (
    FACTOR,
    FACTORS,
    OUTPUT,
    UNKNOWN,
    WIDTH,
    columns,
    inputs_of,
    outputs,
    term,
)
from epochq.controller.fitted.work import Work, spans
from epochq.controller.plant import Floats

_FOREIGN_WEIGHT = 24.0  # beside any of the plant's own, all foreign samples together count as this many
_DELAY_COST, _FRACTION_COST = 2.0, 8.0  # in twice the log likelihood
_FEWEST_SETTLED = 30
_OUTLIER = 6.0  # in standard deviations


@dataclass(frozen=True)
class Dynamics:
    terms: Floats
    periods: Floats
    memories: Floats
    """Per sensor: how far to trust the prediction over the reading."""
    errors: Floats
    """Per sensor: the standard deviation of a one-tick prediction."""
    delay: Floats
    """One number, in ticks."""

    @classmethod
    def unknown(cls, sensors: int) -> "Dynamics":
        return cls(np.zeros((0, WIDTH)), np.zeros(sensors), np.zeros(sensors), np.zeros(sensors), np.zeros(1))

    def successors(self, readings: Floats, features: Floats) -> Floats:
        return readings + outputs(self.terms, inputs_of(readings, self.periods, features), len(self.periods))


def weights_of(samples: Samples) -> Floats:
    foreign = samples["foreign"] & ~samples["foreign"].all()
    return np.where(foreign, min(_FOREIGN_WEIGHT / max(int(foreign.sum()), 1), 1.0), 1.0)


def fit_dynamics(
    samples: Samples, features: Floats, low: Floats, high: Floats, periods: Floats, last: Dynamics
) -> Work[Dynamics]:
    """`last` lends its nonlinear terms, so that a bend is not mistaken for a delay or for noise."""
    sensors, delay = len(periods), float(last.delay[0])
    own = samples[~samples["foreign"]]
    if len(own):
        delay = yield from _find_delay(own, features, periods, last)
    known = samples["actions"][:, math.ceil(delay)] != UNKNOWN
    samples = samples[known] if known.sum() >= _FEWEST_SETTLED else samples
    terms, memories, errors = [], np.zeros(sensors), np.zeros(sensors)
    inputs, changes = _inputs(samples, features, periods, delay), _changes(samples, periods)
    weights, links = weights_of(samples), joined(samples)
    count = float(weights.sum())
    offer = yield from dictionary(inputs, low, high, periods)
    for sensor, target in enumerate(changes):
        design = yield from _design(inputs, last, sensor)
        scores = []
        for memory in MEMORIES:
            whiten = Whitener(memory, links, weights)
            error = yield from misfit(design, target, whiten)
            scores.append(
                (count * math.log(error) + whiten.penalty + _DELAY_COST * bool(memory), memory, error)
            )
        _, memories[sensor], error = min(scores)
        noise = error / max(count - design.shape[1], 1)
        found = yield from fit(offer, target, Whitener(memories[sensor], links, weights), count, noise)
        misses = target - (yield from _predictions(found, inputs))
        # An impact or a glitch is no smooth function of the readings, and would bend the rest of the fit.
        usual = misses**2 <= _OUTLIER**2 * np.average(misses**2, weights=weights) + 1e-3 * target.var()
        if not usual.all():
            whiten = Whitener(memories[sensor], links & np.roll(usual, 1), weights * usual)
            found = yield from fit(offer, target, whiten, count, noise)
        errors[sensor] = math.sqrt(np.average(misses**2, weights=weights))
        found[:, OUTPUT] = sensor
        terms.append(found)
    return Dynamics(np.vstack(terms), periods, memories, errors, np.array([delay]))


def _find_delay(samples: Samples, features: Floats, periods: Floats, last: Dynamics) -> Work[float]:
    """The delay that best explains the samples, to a quarter of a tick."""
    settled = samples["actions"][:, MOST_DELAY] != UNKNOWN
    samples = samples[settled] if settled.sum() >= _FEWEST_SETTLED else samples
    changes, links, ones = _changes(samples, periods), joined(samples), np.ones(len(samples))
    whiteners = [Whitener(memory, links, ones) for memory in last.memories]
    yield

    def score(delay: float) -> Work[tuple[float, float]]:
        total = _DELAY_COST * delay + _FRACTION_COST * bool(delay % 1)
        inputs = _inputs(samples, features, periods, delay)
        for sensor, target in enumerate(changes):
            design = yield from _design(inputs, last, sensor)
            error = yield from misfit(design, target, whiteners[sensor])
            total += min(max(len(samples) - design.shape[1], 0), 500) * math.log(error)
        return total, delay

    scores = []
    for whole in range(MOST_DELAY + 1):
        scores.append((yield from score(whole)))
    nearest = min(scores)[1]
    for offset in (-0.5, -0.25, 0.25, 0.5):
        if 0 < nearest + offset < MOST_DELAY:
            scores.append((yield from score(nearest + offset)))
    return float(min(scores)[1])


def _inputs(samples: Samples, features: Floats, periods: Floats, delay: float) -> Floats:
    later, earlier = (features[samples["actions"][:, lag]] for lag in (math.floor(delay), math.ceil(delay)))
    return inputs_of(samples["before"], periods, later + delay % 1 * (earlier - later))


def _changes(samples: Samples, periods: Floats) -> Floats:
    """One row per sensor. An angle changes by the short way round."""
    changes: Floats = np.ascontiguousarray((samples["after"] - samples["before"]).T)
    for sensor in np.flatnonzero(periods):
        changes[sensor] -= periods[sensor] * np.round(changes[sensor] / periods[sensor])
    return changes


def _design(inputs: Floats, last: Dynamics, sensor: int) -> Work[Floats]:
    """A constant, every input that varies, and the nonlinear terms that this sensor had."""
    had = last.terms[last.terms[:, OUTPUT] == sensor]
    bends = had[np.isfinite(had[:, FACTORS + FACTOR - 1]) & (had[:, FACTORS + 2] != 0)]
    lines = inputs - inputs[0]
    curved = yield from columns(np.vstack([term(), bends]), inputs)
    return np.hstack([curved, lines[:, lines.any(0)]])


def _predictions(terms: Floats, inputs: Floats) -> Work[Floats]:
    values = np.empty(len(inputs))
    for rows in spans(len(inputs), 2 * len(terms)):
        values[rows] = outputs(terms, inputs[rows], 1)[:, 0]
        yield
    return values
