"""Sensor noise, as a regression sees it.

A regression on the n-th difference of a noisy sensor has errors that are a moving average of that noise.
Whitening them (generalised least squares) lets a fit use whole stretches of a trajectory, and so find slow
effects that are far below the noise of one tick.
"""

import math

import numpy as np

from epochq.controller.fitted.signals import Ints
from epochq.controller.jit import lean
from epochq.controller.plant import Floats

SMOOTHINGS = (0.0, 0.7, 1.4, 2.8, 5.6, 11.0)
"""The ratios of sensor noise to process noise to try, as the ticks over which a filter would average."""


class Whitener:
    """For errors of covariance `diag(variances) + smoothing^2n D D'`, where D takes n-th differences.

    `ticks` numbers the rows, so that gaps are known, and `weights` says how much each row counts.
    """

    def __init__(
        self,
        ticks: Ints,
        weights: Floats,
        order: int = 1,
        smoothing: float = 0.0,
        variances: Floats | None = None,
    ) -> None:
        self.noise_ratio = smoothing**order
        band = order + 1 if smoothing else 1
        covariances = self.noise_ratio**2 * np.array(
            [(-1) ** lag * math.comb(2 * order, order + lag) for lag in range(band)], float
        )
        self._cholesky, self._scale = np.zeros((len(ticks), band)), np.sqrt(weights)[:, None]
        self._cholesky[:, 0] = 1.0 if variances is None else variances
        _factorise(covariances, ticks, self._cholesky)
        self.count = float(weights.sum())
        self.log_determinant = float(2 * weights @ np.log(self._cholesky[:, 0]))

    def __call__(self, columns: Floats) -> Floats:
        white = np.array(columns, order="C").reshape(len(columns), -1)
        _solve(self._cholesky, white)
        white *= self._scale
        return white.reshape(columns.shape)


@lean
def _factorise(covariances: Floats, ticks: Ints, lower: Floats) -> None:
    """A banded Cholesky factor: `lower[row, back]` is the entry `back` places left of the diagonal.

    It comes in with the variances on the diagonal.
    """
    band = len(covariances)
    for row in range(len(ticks)):
        for back in range(min(band - 1, row), -1, -1):
            apart = ticks[row] - ticks[row - back]
            rest = lower[row, back] + (covariances[apart] if apart < band else 0.0)
            for further in range(back + 1, min(band, row + 1)):
                rest -= lower[row, further] * lower[row - back, further - back]
            lower[row, back] = rest / lower[row - back, 0] if back else math.sqrt(max(rest, 1e-6))


@lean
def _solve(lower: Floats, columns: Floats) -> None:
    for row in range(len(columns)):
        current = columns[row]
        for back in range(1, min(lower.shape[1], row + 1)):
            share, earlier = lower[row, back], columns[row - back]
            for column in range(len(current)):
                current[column] -= share * earlier[column]
        scale = 1.0 / lower[row, 0]
        for column in range(len(current)):
            current[column] *= scale
