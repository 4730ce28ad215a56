"""A black box's rewards and endings, learned from its samples."""

import numpy as np

from epochq.controller.fitted.background import make_way
from epochq.controller.fitted.noise import Noise, Whitener
from epochq.controller.fitted.regression import LINE_COST, Bends, fit, line_through
from epochq.controller.fitted.series import Series
from epochq.controller.fitted.signals import Flags
from epochq.controller.fitted.terms import Factor, Terms
from epochq.controller.plant import Floats

_MOST_SPOTS = 48
_SPOT_RADIUS = 0.3  # in half-spans of the samples
_MOST_SURVIVALS = 1200


class LearnedRules:
    """Rewards by regression. Endings by a classifier for those that pay, and one for those that do not."""

    def __init__(self, series: Series) -> None:
        self._channels, samples = series.channels, series.samples
        rows = series.rows(1) if series.rows(1).size else np.arange(len(samples))
        inputs = self._inputs(series.values, series.applied)
        live = rows[~samples["terminated"][rows]]
        self._lines = [line_through(inputs[rows], index) for index in range(1, inputs.shape[1])]
        self._places = [
            line for line in self._lines[: -series.applied.shape[1]] if np.ptp(inputs[rows, line.input])
        ]
        self._fit_rewards(inputs[live], samples["reward"][live], series.weights[live])
        ends = np.flatnonzero(samples["terminated"] & series.sound)
        survivals = np.flatnonzero(~samples["terminated"] & series.sound)
        self._endings = [
            (
                _Region(self._points(inputs[some]), self._points(inputs[survivals])),
                samples["reward"][some].mean(),
            )
            for some in (ends[samples["reward"][ends] > 0], ends[samples["reward"][ends] <= 0])
            if len(some) and len(survivals) and self._places
        ]

    def __call__(self, values: Floats, command: Floats) -> tuple[Floats, Flags]:
        inputs = self._inputs(values, np.tile(command, (len(values), 1)))
        rewards, ended = np.clip(self._reward.on(inputs, 1)[:, 0], *self._bounds), np.zeros(len(values), bool)
        for region, reward in self._endings:
            inside = region.holds(self._points(inputs))
            rewards[inside], ended[inside] = reward, True
        return rewards, ended

    def _inputs(self, values: Floats, commands: Floats) -> Floats:
        angles = self._channels.period > 0
        turned = values[:, angles] * self._channels.radians[angles]
        return np.column_stack(
            [np.ones(len(values)), values[:, ~angles], np.sin(turned), np.cos(turned), commands]
        )

    def _points(self, inputs: Floats) -> Floats:
        return np.column_stack([line.on(inputs) for line in self._places])

    def _fit_rewards(self, inputs: Floats, rewards: Floats, weights: Floats) -> None:
        least, most = (rewards.min(), rewards.max()) if len(rewards) else (0.0, 0.0)
        self._bounds = least - (most - least), most + 0.1 * (most - least)
        self._reward = Terms.of(inputs.shape[1], [([()], np.array([least]))])
        if least < most:
            lines = [line for line in self._lines if np.ptp(inputs[:, line.input])]
            bends = Bends.of(inputs, lines, range(0), _steps(inputs, rewards, lines))
            whiten = Whitener(np.arange(len(rewards)), weights, 1, Noise(0.0), weights)
            found = fit(inputs, rewards - least, whiten, dict.fromkeys(lines, LINE_COST), bends=bends)
            self._reward = Terms.of(inputs.shape[1], [([(), *found.terms], np.r_[least, found.coefficients])])


def _steps(inputs: Floats, rewards: Floats, lines: list[Factor]) -> list[Factor]:
    """A reward may jump at the sides of the box around the well paid samples, or around the rest."""
    paid, steps = rewards > rewards.min() / 2 + rewards.max() / 2, []
    for line in lines:
        values = inputs[:, line.input]
        for inside in (values[paid], values[~paid]) if paid.any() else ():
            for side in (-1.0, 1.0):
                edge = (side * inside).max()
                if len(outside := side * values[side * values > edge]):
                    at = float(side * (edge + outside.min()) / 2)
                    steps += [Factor(line.input, at, way * 1e9 * line.slope, 0.0, 1.0) for way in (-1, 1)]
    return steps


class _Region:
    """Sparse logistic regression on the coordinates, their products, and a bump at each recent ending.

    So a limit, a disc or a curved finishing line takes a term or two, and any other shape takes more.
    """

    def __init__(self, inside: Floats, outside: Floats) -> None:
        gaps = np.min([np.abs(outside - point).sum(axis=1) for point in inside[-_MOST_SPOTS:]], axis=0)
        nearest_first = np.argsort(gaps, kind="stable")
        thinning = len(outside) // _MOST_SURVIVALS + 1
        outside = outside[np.concatenate([nearest_first[:300], nearest_first[300::thinning]])]
        self._spots = inside[-_MOST_SPOTS:]
        self._seen = np.vstack([inside, outside]).min(axis=0), np.vstack([inside, outside]).max(axis=0)
        self._pairs = np.transpose(np.triu_indices(inside.shape[1] + 1))
        features = self._features(np.vstack([inside, outside]))
        labels = np.arange(len(features)) < len(inside)
        priors = np.where(np.arange(features.shape[1]) < len(self._pairs), 1.0, 0.1)
        counts = np.where(labels, max(0.1 * len(outside) / len(inside), 1), 1)  # endings are rare
        weights, variances = np.zeros(features.shape[1]), 1e3 * priors
        for _ in range(40):  # Newton steps, under a Laplace prior that is met by reweighting
            chances = 0.5 + 0.5 * np.tanh(features @ weights / 2)
            curvature = (features.T * counts * (chances * (1 - chances) + 1e-6)) @ features + np.diag(
                1 / variances
            )
            step = np.linalg.solve(
                curvature, features.T @ (counts * (labels - chances)) - weights / variances
            )
            weights += step * min(1.0, 100 / np.abs(features @ step).max(initial=1e-9))
            variances = 200 * priors * (np.abs(weights) + 1e-3)
            variances[0] = 1e6
            make_way()
        kept = np.abs(weights) > 0.1
        self._weights = weights[kept]
        self._pairs, self._spots = (
            self._pairs[kept[: len(self._pairs)]],
            self._spots[kept[len(self._pairs) :]],
        )

    def holds(self, points: Floats) -> Flags:
        """Beyond the samples it is as at their edge, or a curved boundary would invent a region there."""
        return self._features(np.clip(points, *self._seen)) @ self._weights > 0

    def _features(self, points: Floats) -> Floats:
        padded = np.column_stack([np.ones(len(points)), points])
        apart = (points**2).sum(axis=1)[:, None] - 2 * points @ self._spots.T + (self._spots**2).sum(axis=1)
        products = padded[:, self._pairs[:, 0]] * padded[:, self._pairs[:, 1]]
        return np.hstack([products, np.exp(-apart / (2 * _SPOT_RADIUS**2))])
