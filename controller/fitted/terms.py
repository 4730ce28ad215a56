"""What a fitted model is made of.

A model is a sum of terms, one row each: the output it adds to, a coefficient, and up to three factors. A
factor is `clip((input - offset) * slope, low, high)`, which is a straight line, a hinge, or the constant 1.
The inputs are the readings, then their sines and cosines (for angles), then the action's features.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from epochq.controller.fitted.work import Work, spans
from epochq.controller.jit import inline, lean
from epochq.controller.plant import Floats, Spec

OUTPUT, COEFFICIENT, FACTORS = 0, 1, 2
FACTOR, DEGREE = 5, 3
WIDTH = FACTORS + DEGREE * FACTOR
ONE = (0.0, 0.0, 0.0, 1.0, 1.0)
Judge = Callable[[Floats, int], tuple[Floats, NDArray[np.bool_]]]
"""`Spec.judge`, by the action's number."""

UNKNOWN = -1
"""In place of an action, such as one from before the episode. It indexes the last row of the features."""

_MOST_NAMED_ACTIONS = 12


def term(*factors: tuple[float, ...]) -> Floats:
    return np.concatenate([(0.0, 0.0), *factors, *[ONE] * (DEGREE - len(factors))])


def action_features(spec: Spec) -> Floats:
    """A row per action: its actuator values, through which actions share data, and then which one it is."""
    values = np.array(spec.action_values or np.linspace(-1, 1, spec.actions)[:, None], float)
    values /= np.maximum(np.abs(values).max(0), 1e-300)
    if 2 < spec.actions <= _MOST_NAMED_ACTIONS:
        values = np.hstack([values, np.eye(spec.actions)])
    return np.vstack([values, values.mean(0)])


def inputs_of(readings: Floats, periods: Floats, features: Floats) -> Floats:
    """One row of inputs per row of readings. `periods` is 0 for a sensor that is no angle."""
    sensors = len(periods)
    inputs = np.zeros((len(readings), 3 * sensors + features.shape[-1]))
    inputs[:, :sensors], inputs[:, 3 * sensors :] = readings, features
    for sensor in np.flatnonzero(periods):
        angles = readings[:, sensor] * (math.tau / periods[sensor])
        inputs[:, sensors + sensor], inputs[:, 2 * sensors + sensor] = np.sin(angles), np.cos(angles)
    return inputs


def columns(terms: Floats, inputs: Floats) -> Work[Floats]:
    """Each term's value on each row, without its coefficient."""
    values = np.empty((len(inputs), len(terms)))
    for rows in spans(len(inputs), 2 * len(terms)):
        _fill_columns(terms, inputs[rows], values[rows])
        yield
    return values


def outputs(terms: Floats, inputs: Floats, count: int) -> Floats:
    """The model's `count` outputs on each row."""
    sums = np.zeros((len(inputs), count))
    _add_outputs(terms, inputs, sums)
    return sums


@inline
def product(terms: Floats, index: int, inputs: Floats, row: int) -> float:
    value = 1.0
    for at in range(FACTORS, WIDTH, FACTOR):
        if terms[index, at + 2] == 0.0:
            break
        line = (inputs[row, int(terms[index, at])] - terms[index, at + 1]) * terms[index, at + 2]
        value *= min(max(line, terms[index, at + 3]), terms[index, at + 4])
    return value


@lean
def _fill_columns(terms: Floats, inputs: Floats, values: Floats) -> None:
    for row in range(len(inputs)):
        for index in range(len(terms)):
            values[row, index] = product(terms, index, inputs, row)


@lean
def _add_outputs(terms: Floats, inputs: Floats, sums: Floats) -> None:
    for row in range(len(inputs)):
        for index in range(len(terms)):
            sums[row, int(terms[index, OUTPUT])] += terms[index, COEFFICIENT] * product(
                terms, index, inputs, row
            )
