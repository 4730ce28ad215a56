"""A tracker's gains: a backward Riccati sweep at each of a few points of rest along the setpoints' ranges."""

import math
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.identify import Identified
from epochq.controller.fitted.regulator import OperatingPoint
from epochq.controller.fitted.riccati import riccati
from epochq.controller.fitted.series import Series
from epochq.controller.fitted.tracker import Tracker
from epochq.controller.plant import Floats

_NODES, _FEWER_NODES = 5, 3  # for one or two setpoints, and for more
_PINNED = 1e-4  # how far a point of rest may be from its node, as a share of the range
_DOUBLINGS, _DISCOUNT = 15, 0.99995
_IDLING = 0.02  # a tick


class Weights(NamedTuple):
    """An error as large as a setpoint's range costs 1 a tick. Sizes are shares of that range."""

    effort: float
    """The cost of a full change of command."""
    damping: float
    """A tracked channel's speed costs as much as the distance that it would cover in this many ticks."""
    calm: float
    """The same for every other channel, which is measured by its own usual size."""
    knee: float
    cap: float


class Schedule:
    def __init__(self, series: Series, found: Identified) -> None:
        setpoints, self._hold = series.spec.setpoints, series.commands.limits.hold
        self.channels = series.tracked
        self.low, self.high, tolerances = np.transpose([each[2:] for each in setpoints]).copy()
        self.spans = self.high - self.low
        self.importances = (self.spans / tolerances) / np.mean(self.spans / tolerances) / self.spans
        """What an error in each setpoint counts."""
        self.lead = found.model.dead_time
        self._model = model = found.model
        self._size = model.size - self.lead * model.layout.actuators
        self._kept = np.r_[1 : model.layout.miss, model.layout.history : self._size]
        self._scales = found.scales[self._kept]

        def at(wanted: Floats) -> OperatingPoint:
            values, freedom = series.values[series.sound].mean(axis=0), found.scales[model.values]
            values[self.channels], freedom[self.channels] = wanted, _PINNED * self.spans
            return OperatingPoint(found, values, freedom)

        middle = self.low + self.spans / 2
        self.centre = at(middle)
        shifts = np.linspace(-0.5, 0.5, _NODES if len(middle) <= 2 else _FEWER_NODES)
        self._points = [
            [at(middle + shift * along) if shift else self.centre for shift in shifts]
            for along in np.diag(self.spans)
        ]
        self._systems = {point: self._system(point) for row in self._points for point in row}
        self._idling, self._efforts = _sharing(*self._systems[self.centre], len(middle))

    def tracker(self, weights: Weights) -> tuple[Tracker, Floats]:
        """With the curvature of its Q in the command."""
        solved = {point: self._solved(*system, weights) for point, system in self._systems.items()}
        (central, curvature), count = solved[self.centre], len(self.channels)
        gains = np.array([[solved[point][0] for point in row] for row in self._points])
        gains -= central * (count - 1) / count
        knees, caps = weights.knee * self.spans, weights.cap * self.spans
        return Tracker(
            self.channels, self.low, self.high, gains, knees, caps, self.lead, self._idling, 0 * caps, 0.0
        ), curvature

    def _system(self, point: OperatingPoint) -> tuple[Floats, Floats]:
        """How (errors, drift) move in a tick, and what a change of command adds to them. All are scaled."""
        model, kept, scales, count = self._model, self._kept, self._scales, len(self.channels)
        history, slopes = model.layout.history, point.slopes.copy()
        slopes[:, history:] = np.roll(slopes[:, history:], self._size - model.size, axis=1)
        prompt = model._replace(drive=model.drive._replace(delay=model.drive.delay - self.lead))
        a, b = prompt.linearised(slopes)
        a, b = a[np.ix_(kept, kept)] * scales / scales[:, None], b[kept] / scales[:, None]
        seen = np.eye(len(a))[model.values[self.channels] - 1] * scales * self.importances[:, None]
        tick = np.block([[np.eye(count), seen], [np.zeros(seen.T.shape), a]])
        return _DISCOUNT * tick, np.vstack([np.zeros((count, b.shape[1])), b])

    def _solved(self, tick: Floats, push: Floats, weights: Weights) -> tuple[Floats, Floats]:
        count, values = len(self.channels), self._model.values
        units = np.eye(len(tick))
        others = units[count + np.delete(values, self.channels) - 1]
        costly = np.vstack([units[:count], weights.damping * (tick - units)[:count], weights.calm * others])
        cost, through = _over(self._hold, tick, costly.T @ costly)
        effort = self._hold * weights.effort * np.diag(self._efforts)
        value = riccati(through, push, cost, effort, _DOUBLINGS)
        curvature = effort + push.T @ value @ push
        scaled = -np.linalg.solve(curvature, push.T @ value)
        gain = np.zeros((len(curvature), count + self._size))
        gain[:, :count] = scaled[:, :count] * self.importances
        gain[:, count + self._kept] = scaled[:, count:] / self._scales
        return gain, curvature


def _sharing(tick: Floats, push: Floats, setpoints: int) -> tuple[Floats, Floats]:
    """`Tracker.idling`, and what each actuator's effort counts, for when there are more than setpoints.

    A weak one is made cheap, since it has to manage alone whenever a strong one is at the end of its range.
    """
    spare = push.shape[1] - setpoints
    if not spare:
        return np.zeros((0, 0)), np.ones(setpoints)
    settling = (np.eye(len(tick)) - tick)[setpoints:, setpoints:]
    lasting = tick[:setpoints, setpoints:] @ np.linalg.solve(settling, push[setpoints:])
    directions, strengths = np.linalg.svd(lasting)[2][-spare:], np.sum(lasting**2, axis=0) + 1e-300
    return -_IDLING * directions.T @ directions, np.maximum(strengths / strengths.max(), 0.01)


def _over(ticks: int, tick: Floats, cost: Floats) -> tuple[Floats, Floats]:
    """The cost of so many ticks with no change of command, and where they lead."""
    parts = min(ticks, 32)
    part, total, through = np.linalg.matrix_power(tick, math.ceil(ticks / parts)), 0 * cost, np.eye(len(tick))
    for _ in range(parts):
        through = part @ through
        total += through.T @ cost @ through * ticks / parts
    return total, np.linalg.matrix_power(tick, ticks)
