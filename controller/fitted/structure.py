"""Finds the model's structure: each channel's order and noise, and the commands' delay and lag.

Every choice is judged by the evidence (marginal likelihood) of a linear model, plus a cost for being unusual.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.background import make_way
from epochq.controller.fitted.model import Drive
from epochq.controller.fitted.noise import Noise, Whitener, best_noise
from epochq.controller.fitted.series import MOST_DELAY, MOST_ORDER, Series
from epochq.controller.fitted.signals import Ints
from epochq.controller.plant import Floats

ORDER_COST = 6.0
"""Costs are in twice the log likelihood."""
MOST_EVIDENCE = 300
"""More samples than this do not make a small gain worth a larger structure."""

_DELAY_COST, _FRACTION_COST, _LAG_COST = 2.0, 2.0, 4.0
_LAGS = (0.0, 0.3, 0.5, 0.65, 0.78, 0.87, 0.93)
_MOST_ROWS = 600
EXPLAINED = 2e-3  # an order that leaves less of the variance than this is enough
_FLOOR = 0.005  # errors below this share of the output tell nothing of the structure
_HOPELESS = 10.0  # an order that scores this much worse than a lower one is not raised further
_PRIOR_RATIOS = np.logspace(-3, 9, 25)[:, None]


class Structure(NamedTuple):
    orders: Ints
    noises: list[Noise]
    drive: Drive
    delays: Ints
    """For each channel, the delay that it shows by itself. A sensor may be later than the others."""


def find_structure(series: Series, most_states: int, around: Floats) -> Structure:
    channels = len(series.sensors)
    count = len(series.rows(1))
    highest = min(2 + count // 50, max(3, 8 // channels), MOST_ORDER, most_states - channels + 1)
    while highest > 1 and len(series.rows(highest)) < count / 2 + 2:
        highest -= 1
    rows = _most_telling(series, series.rows(highest))
    drives, driven = _drives(series, rows)
    weight = min(1.0, MOST_EVIDENCE / max(series.weights[rows].sum(), 1))
    drive_costs = np.array(list(map(_cost_of, drives)))
    orders, noises = np.ones(channels, np.int64), [[Noise(reach=0.4)] * highest for _ in range(channels)]
    for _ in range(2):  # each channel's equation uses the others' orders, so those are settled first
        scores, remoteness = (
            np.full((channels, highest, len(drives)), np.inf),
            series.remoteness(rows, orders, around),
        )
        for channel, own in enumerate(noises):
            for extra in range(1 if channel in series.rates or series.ignored[channel] else highest):
                equation = _Equation(series, rows, remoteness, orders, channel, extra + 1)
                misfits = equation.misfits(driven, own[extra])
                best = int((weight * misfits + drive_costs).argmin())
                score, own[extra] = best_noise(
                    own[extra], functools.partial(equation.evidence, driven[:, best])
                )
                scores[channel, extra] = weight * (score + misfits - misfits[best]) + ORDER_COST * extra
                make_way()
                if equation.explained or scores[channel, extra].min() > scores[channel].min() + _HOPELESS:
                    break
        drive = int((scores.min(axis=1).sum(axis=0) + drive_costs).argmin())
        orders = _within(scores[:, :, drive], most_states)
    each = np.arange(channels), orders - 1
    delays = np.array([drives[own].delay for own in (scores[each] + drive_costs).argmin(axis=1)])
    return Structure(
        orders, [own[order - 1] for own, order in zip(noises, orders, strict=True)], drives[drive], delays
    )


def _most_telling(series: Series, rows: Ints) -> Ints:
    """Runs of rows, preferring the plant's own, and those in which it moves most."""
    if len(rows) <= _MOST_ROWS:
        return rows
    motion = (np.abs(series.differences[1][rows]) / (series.largest_moves + 1e-300)).mean(axis=1)
    runs = np.array_split(np.arange(len(rows)), len(rows) // 60)
    runs.sort(key=lambda run: -np.mean(motion[run] * series.weights[rows[run]]))
    return rows[np.sort(np.concatenate(runs)[:_MOST_ROWS])]


def _drives(series: Series, rows: Ints) -> tuple[list[Drive], Floats]:
    """The drives to try, and what each makes of the commands, by row, drive and actuator."""
    actuators = series.past.shape[2]
    delays = min(MOST_DELAY, int(series.samples["step"][rows].max(initial=0)) // 3) + 1
    drives, columns = [], []
    for lag in _LAGS[:: 1 + actuators // 3]:
        driven = series.driven(lag)[rows]
        for fraction, count in ((0.0, delays), (0.5, min(delays, 8))):
            drives += [Drive(delay, fraction, lag) for delay in range(count)]
            columns.append((1 - fraction) * driven[:, :count] + fraction * driven[:, 1 : count + 1])
    return drives, np.concatenate(columns, axis=1)


def _cost_of(drive: Drive) -> float:
    slowness = _LAG_COST * math.log1p(2 * drive.lag / (1 - drive.lag))
    return 2 * _DELAY_COST * math.log1p(drive.delay) + _FRACTION_COST * bool(drive.fraction) + slowness


def _within(scores: Floats, most_states: int) -> Ints:
    """Each channel's best order. Where those are too many, the ones that gain least are lowered."""
    orders = scores.argmin(axis=1) + 1
    while orders.sum() > max(most_states, len(orders)):
        losses = [
            row[order - 2] - row[order - 1] if order > 1 else np.inf
            for row, order in zip(scores, orders, strict=True)
        ]
        orders[np.argmin(losses)] -= 1
    return orders


class _Equation:
    """One channel's linear equation at one order."""

    def __init__(
        self, series: Series, rows: Ints, remoteness: Floats, orders: Ints, channel: int, order: int
    ) -> None:
        self._whitener = functools.partial(Whitener, rows, series.weights[rows], order, remoteness=remoteness)
        self.explained = False
        """Whether some evidence has left next to nothing for a higher order to explain."""
        self._target = series.differences[order][rows, channel]
        columns = []
        for other, radians in enumerate(series.channels.radians):
            chain = [
                series.differences[k][rows - 1, other]
                for k in range(order if other == channel else orders[other])
            ]
            if series.channels.period[other]:
                chain[:1] = np.sin(radians * chain[0]), np.cos(radians * chain[0])
            columns += chain * (not series.ignored[other])
        base = np.reshape(columns, (-1, len(rows))).T
        base -= base.mean(axis=0)
        self._base = np.column_stack([np.ones(len(rows)), base / (base.std(axis=0) + 1e-300)])

    def misfits(self, driven: Floats, noise: Noise) -> Floats:
        """Twice the negative log likelihood under each drive, but for a constant."""
        whiten = self._whitener(noise)
        basis = np.linalg.qr(whiten(self._base))[0]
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
        """Twice the negative log of the marginal likelihood, at the best size of prior."""
        whiten = self._whitener(noise)
        design, target = whiten(np.column_stack([self._base, driven])), whiten(self._target)
        strengths, directions = np.linalg.eigh(design.T @ design)
        shrinking = 1 + _PRIOR_RATIOS * np.maximum(strengths, 0)
        explained = (_PRIOR_RATIOS * (target @ design @ directions) ** 2 / shrinking).sum(axis=1)
        left = np.maximum(target @ target - explained, 0) + _floor(target, whiten)
        scores = whiten.count * np.log(left / whiten.count) + np.log(shrinking).sum(axis=1)
        self.explained |= not noise.smoothing and left[scores.argmin()] < EXPLAINED * (target @ target)
        return float(scores.min() + whiten.log_determinant)


def _floor(target: Floats, whiten: Whitener) -> float:
    return _FLOOR**2 * float(target @ target) / (1 + whiten.noise_ratio**2) + 1e-200
