"""How well a dense linear equation explains one channel. Scores are twice a negative log likelihood."""

import functools

import numpy as np

from epochq.controller.fitted.noise import Noise, Whitener
from epochq.controller.fitted.series import Series
from epochq.controller.fitted.signals import Ints
from epochq.controller.plant import Floats

_EXPLAINED, _EXPLAINED_IF_SMOOTH = 2e-3, 1e-2
"""An order that leaves less of the variance than this is enough.

A log may be so smooth, by its commands or by interpolation, that a high order predicts it without the
commands. The bar is not lowered for an angle: a swing keeps in step with its drive, and so feigns order 1.
"""
_MUCH_SLOWER = 3  # ticks a row

_FLOOR = 0.005  # errors below this share of the output tell nothing of the structure
_PRIOR_RATIOS = np.logspace(-3, 9, 25)[:, None]


class LinearEquation:
    def __init__(self, series: Series, rows: Ints, remoteness: Floats, orders: Ints, channel: int) -> None:
        order = int(orders[channel])
        self._whitener = functools.partial(Whitener, rows, series.weights[rows], order, remoteness=remoteness)
        self._target = series.differences[order][rows, channel]
        smooth = series.smoothly_driven or series.interpolated > _MUCH_SLOWER
        self._loosely = smooth and not series.channels.radians[channel]
        self.explained = False
        """Whether some evidence has left next to nothing for a higher order to explain."""
        columns = []
        for other in np.flatnonzero(~series.ignored):
            chain = [series.differences[k][rows - 1, other] for k in range(orders[other])]
            if series.channels.period[other]:
                angles = series.channels.radians[other] * chain[0]
                chain[:1] = np.sin(angles), np.cos(angles)
            columns += chain
        base = np.reshape(columns, (-1, len(rows))).T
        base -= base.mean(axis=0)
        self._base = np.column_stack([np.ones(len(rows)), base / (base.std(axis=0) + 1e-300)])

    def misfits(self, driven: Floats, noise: Noise, *others: Floats) -> Floats:
        """A score, but for a constant, for each candidate. `driven` is by row, candidate and actuator."""
        whiten = self._whitener(noise)
        basis = np.linalg.qr(whiten(np.hstack([self._base, *others])))[0]
        target, white = whiten(self._target), whiten(driven)
        misses = target - basis @ (basis.T @ target)
        shares = np.tensordot(basis, white, (0, 0))
        grams = white.transpose(1, 2, 0) @ white.transpose(1, 0, 2)
        ridge = (1e-4 * grams.diagonal(0, 1, 2).mean() + 1e-300) * np.eye(white.shape[2])
        grams += ridge - shares.transpose(1, 2, 0) @ shares.transpose(1, 0, 2)
        overlaps = np.tensordot(misses, white, (0, 0))
        explained = (overlaps * np.linalg.solve(grams, overlaps[..., None])[..., 0]).sum(axis=1)
        left = np.maximum(misses @ misses - explained, 0) + _floor(target, whiten)
        return max(whiten.count - basis.shape[1] - white.shape[2], 0) * np.log(left)

    def evidence(self, driven: Floats, noise: Noise) -> float:
        """The score of the marginal likelihood, at the best size of a Gaussian prior on the coefficients."""
        whiten = self._whitener(noise)
        design, target = whiten(np.column_stack([self._base, driven])), whiten(self._target)
        strengths, directions = np.linalg.eigh(design.T @ design)
        shrinking = 1 + _PRIOR_RATIOS * np.maximum(strengths, 0)
        explained = (_PRIOR_RATIOS * (target @ design @ directions) ** 2 / shrinking).sum(axis=1)
        left = np.maximum(target @ target - explained, 0) + _floor(target, whiten)
        scores = whiten.count * np.log(left / whiten.count) + np.log(shrinking).sum(axis=1)
        enough = _EXPLAINED_IF_SMOOTH if self._loosely else _EXPLAINED * (not noise.smoothing)
        self.explained |= left[scores.argmin()] < enough * (target @ target)
        return float(scores.min() + whiten.log_determinant)


def _floor(target: Floats, whiten: Whitener) -> float:
    return _FLOOR**2 * float(target @ target) / (1 + whiten.noise_ratio**2) + 1e-200
