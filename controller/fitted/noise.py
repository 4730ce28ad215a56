"""Sensor noise, as a regression sees it.

A regression on the n-th difference of a noisy sensor has errors that are a moving average of that noise.
Whitening them (generalised least squares) lets a fit use whole stretches of a trajectory, and so find slow
effects that are far below the noise of one tick.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.signals import Ints
from epochq.controller.jit import lean
from epochq.controller.plant import Floats

_SMOOTHINGS = (0.0, 0.7, 1.4, 2.8, 5.6, 11.0)
_REACHES = (1.0, 0.2, 0.04, 0.008)
_SMOOTHING_COST, _REACH_COST = 1.0, 4.0  # in twice the log likelihood


class Noise(NamedTuple):
    smoothing: float = 0.7
    """The ratio of sensor noise to process noise, as the ticks over which a filter would average."""
    reach: float = 1.0
    """How far the model holds, as a share of the remoteness of the furthest rows. Beyond it errors grow."""


def best_noise(guess: Noise, misfit: Callable[[Noise], float], least: float = 0.0) -> tuple[float, Noise]:
    """The least misfit, with a small cost for each step away from plain noise, and the noise that has it.

    Its smoothing is at least `least`.
    """
    smoothings = sorted({max(smoothing, least) for smoothing in _SMOOTHINGS})

    @functools.cache
    def score(noise: Noise) -> float:
        return (
            misfit(noise)
            + _SMOOTHING_COST * smoothings.index(noise.smoothing)
            + _REACH_COST * (noise.reach < 1)
        )

    best = min((guess._replace(smoothing=smoothing) for smoothing in smoothings), key=score)
    best = min((best._replace(reach=reach) for reach in _REACHES), key=score)
    return score(best), best


class Whitener:
    """For errors of covariance `diag(variances) + smoothing^2n D D'`, where D takes n-th differences.

    `ticks` numbers the rows, so that gaps are known, and `weights` says how much each row counts.
    """

    def __init__(self, ticks: Ints, weights: Floats, order: int, noise: Noise, remoteness: Floats) -> None:
        self.noise_ratio = noise.smoothing**order
        band = order + 1 if noise.smoothing else 1
        covariances = self.noise_ratio**2 * np.array(
            [(-1) ** lag * math.comb(2 * order, order + lag) for lag in range(band)], float
        )
        self._cholesky, self._scale = np.zeros((len(ticks), band)), np.sqrt(weights)[:, None]
        self._cholesky[:, 0] = 1.0
        if noise.reach < 1 and (edge := noise.reach * np.sort(remoteness)[-min(1 + len(ticks) // 20, 10)]):
            self._cholesky[:, 0] += (remoteness / edge) ** 2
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
