"""Sensor noise, as a regression sees it.

Noise in a reading enters two successive changes, with opposite signs. Undoing that correlation lets a fit
use whole stretches of a trajectory, and so find slow effects that are far below the noise of one tick.
"""

import numpy as np
from numpy.typing import NDArray

from epochq.controller.jit import lean
from epochq.controller.plant import Floats

MEMORIES = (0.0, 0.5, 0.8, 0.95)
"""The correlations tried: 0 for a clean sensor, nearly 1 when sensor noise is all the error there is."""


class Whitener:
    """Makes errors of the form e(t) - memory * e(t-1) independent, by the innovations algorithm."""

    def __init__(self, memory: float, joined: NDArray[np.bool_], weights: Floats) -> None:
        """`joined` marks the rows that directly follow the row before."""
        self._carry, variance = np.empty(len(joined)), np.empty(len(joined))
        _gains(memory, joined, self._carry, variance)
        self._scale = np.sqrt(weights / variance)
        self.penalty = float(np.sum(weights * np.log(variance)))
        """What to add to n log(residual), to compare one memory with another."""

    def __call__(self, values: Floats) -> Floats:
        white = np.array(values, order="C")
        _whiten(white.reshape(len(white), -1), self._carry, self._scale)
        return white

    def back(self, white: Floats) -> Floats:
        """The transpose, for one column: `self(x) · white == x · self.back(white)`."""
        values = white * self._scale
        _carry_back(values, self._carry)
        return values

    def squares(self, values: Floats, multiplier: Floats) -> Floats:
        """The sum of squares of each column of `self(values * multiplier[:, None])`."""
        total = np.zeros(values.shape[1])
        _add_squares(values, multiplier, self._carry, self._scale, total.copy(), total)
        return total


@lean
def _gains(memory: float, joined: NDArray[np.bool_], carry: Floats, variance: Floats) -> None:
    for row in range(len(joined)):
        carry[row] = memory / variance[row - 1] if row and joined[row] else 0.0
        variance[row] = 1.0 + memory * (memory - carry[row])


@lean
def _whiten(values: Floats, carry: Floats, scale: Floats) -> None:
    for column in range(values.shape[1]):
        running = 0.0
        for row in range(len(values)):
            running = values[row, column] + carry[row] * running
            values[row, column] = running * scale[row]


@lean
def _carry_back(values: Floats, carry: Floats) -> None:
    for row in range(len(values) - 1, 0, -1):
        values[row - 1] += carry[row] * values[row]


@lean
def _add_squares(
    values: Floats, multiplier: Floats, carry: Floats, scale: Floats, running: Floats, total: Floats
) -> None:
    for row in range(len(values)):
        times, carried, weight = multiplier[row], carry[row], scale[row] * scale[row]
        for column in range(values.shape[1]):
            value = values[row, column] * times + carried * running[column]
            running[column] = value
            total[column] += value * value * weight
