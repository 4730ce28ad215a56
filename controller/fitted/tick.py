"""The tick: predict past the delay, look up a cell, take one Q step, choose. All of it is one kernel."""

import functools
import math
import struct
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from epochq.controller.fitted.plan import Plan
from epochq.controller.fitted.samples import MOST_DELAY
from epochq.controller.fitted.terms import COEFFICIENT, OUTPUT, UNKNOWN, product
from epochq.controller.jit import bind, lean
from epochq.controller.plant import Floats
from epochq.controller.rng import RngState, below, epsilon_greedy, uniform

# Rows of `sense`, which has a column per sensor.
_READING, _ESTIMATE, _AHEAD, _CHANGE, _LOW, _HIGH, _PERIOD, _MEMORY, _TOLERANCE, _BINS = range(10)
# Entries of `dials`.
_GAMMA, _BETA, _EPSILON, _GATED, _CURIOUS, _ECHO, _DELAY = range(7)
# Entries of `counts`. The actions follow, newest first.
_TICK, _CELL, _CLIPPED, _SURPRISES, _SENT = range(5)
_HISTORY = 2 * MOST_DELAY + 2
_APPLIED = _SENT + _HISTORY

_SURPRISE = 5.0  # in standard deviations of the fit's error
_SLACK = 0.02  # as a share of a cell's width
_DITHER_TICKS = 20.0


class Ticker:
    """Acts on a plan, and records what happens."""

    def __init__(self, sensors: int, features: Floats, gamma: float, rng: RngState) -> None:
        self._sense, self._dials = np.zeros((10, sensors)), np.zeros(7)
        self._counts = np.zeros(_APPLIED + _HISTORY, np.int64)
        self._features, self._rng_state, self._dials[_GAMMA] = features, rng, gamma
        self._inputs = np.zeros((1, 3 * sensors + features.shape[1]))
        self._read = functools.partial(struct.Struct(f"{sensors}d").pack_into, self._sense.data.cast("B"), 0)
        table = self._sense
        self._kernel: Callable[..., int] = bind(
            _tick, *self._arrays(table, table, table), 0, 0.0, False, False
        )

    def follow(self, plan: Plan, q: Floats, echo: int) -> None:
        """Act on `q`, and change it. `echo` is how many ticks late the plant reports an action as applied."""
        sense, dynamics = self._sense, plan.dynamics
        sense[_LOW], sense[_HIGH] = plan.ranges.T
        sense[_PERIOD], sense[_MEMORY] = dynamics.periods, np.minimum(dynamics.memories, 0.5)
        sense[_BINS] = [len(axis) + 1 for axis in plan.edges]
        sense[_TOLERANCE] = _SURPRISE * dynamics.errors + _SLACK * (sense[_HIGH] - sense[_LOW]) / sense[_BINS]
        edges = np.zeros((len(plan.edges), int(sense[_BINS].max())))
        for padded, axis in zip(edges, plan.edges, strict=True):
            padded[: len(axis)] = axis
        self._dials[_ECHO], self._dials[_DELAY] = echo, dynamics.delay[0]
        self._tick = functools.partial(self._kernel, *self._arrays(q, edges, dynamics.terms))

    def tune(self, *, beta: float, epsilon: float, gated: bool = False, curious: bool = False) -> None:
        """A negative ε dithers. `gated` keeps the Q step for unforeseen ticks that stay in one cell."""
        self._dials[_BETA : _CURIOUS + 1] = beta, epsilon, gated, curious

    def begin(self, observation: Sequence[float]) -> int:
        self._counts[:_SENT], self._counts[_SENT:] = 0, UNKNOWN
        return self.step(UNKNOWN, 0.0, observation, False, False)

    def step(
        self, action: int, reward: float, observation: Sequence[float], terminated: bool, learn: bool
    ) -> int:
        self._read(*observation)
        return self._tick(action, reward, terminated, learn)

    def take(self) -> tuple[int, int]:
        """The episode's clipped readings and its surprises."""
        _, _, clipped, surprises = self._counts[:_SENT].tolist()
        self._counts[:_SENT] = 0
        return clipped, surprises

    def _arrays(self, q: Floats, edges: Floats, terms: Floats) -> tuple[NDArray[np.generic], ...]:
        own = (self._sense, self._dials, self._counts, self._features, self._inputs, self._rng_state)
        return (q, edges, terms, *own)


@lean
def _advance(
    terms: Floats, sense: Floats, features: Floats, inputs: Floats, later: int, earlier: int, mix: float
) -> None:
    """The change in one tick from the row `_AHEAD`, under a blend of two actions."""
    sensors = sense.shape[1]
    for sensor in range(sensors):
        inputs[0, sensor], sense[_CHANGE, sensor] = sense[_AHEAD, sensor], 0.0
        if sense[_PERIOD, sensor]:
            angle = sense[_AHEAD, sensor] * (math.tau / sense[_PERIOD, sensor])
            inputs[0, sensors + sensor], inputs[0, 2 * sensors + sensor] = math.sin(angle), math.cos(angle)
    for at in range(features.shape[1]):
        inputs[0, 3 * sensors + at] = features[later, at] + mix * (
            features[earlier, at] - features[later, at]
        )
    for index in range(len(terms)):
        sense[_CHANGE, int(terms[index, OUTPUT])] += terms[index, COEFFICIENT] * product(
            terms, index, inputs, 0
        )


@lean
def _tick(
    q: Floats,
    edges: Floats,
    terms: Floats,
    sense: Floats,
    dials: Floats,
    counts: NDArray[np.int64],
    features: Floats,
    inputs: Floats,
    rng: RngState,
    action: int,
    reward: float,
    terminated: bool,
    learn: bool,
) -> int:
    sensors, tick = sense.shape[1], counts[_TICK]
    for sensor in range(sensors):
        reading = sense[_READING, sensor]
        counts[_CLIPPED] += not (terminated or sense[_LOW, sensor] <= reading <= sense[_HIGH, sensor])
        learn = learn and math.isfinite(reading)
        sense[_AHEAD, sensor] = sense[_ESTIMATE, sensor]
    learn = learn and math.isfinite(reward)
    for age in range(_HISTORY - 1, 0, -1):
        counts[_APPLIED + age] = counts[_APPLIED + age - 1]
    counts[_APPLIED] = action

    # Where is the plant now? Blend the reading with the prediction, unless the two disagree.
    whole, echo = int(dials[_DELAY]), int(dials[_ECHO])
    part, surprised = dials[_DELAY] - whole, False
    foreseen = learn and len(terms) > 0 and counts[_APPLIED + whole + (part > 0)] != UNKNOWN
    if foreseen:
        _advance(terms, sense, features, inputs, counts[_APPLIED + whole], counts[_APPLIED + whole + 1], part)
    for sensor in range(sensors):
        estimate, period = sense[_READING, sensor], sense[_PERIOD, sensor]
        if foreseen:
            miss = sense[_AHEAD, sensor] + sense[_CHANGE, sensor] - estimate
            if period:
                miss -= period * math.floor(miss / period + 0.5)
            if abs(miss) <= sense[_TOLERANCE, sensor]:
                estimate += sense[_MEMORY, sensor] * miss
            else:
                surprised = True
        sense[_ESTIMATE, sensor] = sense[_AHEAD, sensor] = estimate
    counts[_SURPRISES] += surprised

    # Where will it be when this tick's action lands? Play the actions that are still on their way.
    for age in range(whole + echo - (part == 0), -1, -1):
        coming = counts[_SENT + age] if age < echo else counts[_APPLIED + age - echo]
        _advance(terms, sense, features, inputs, coming, coming, 0.0)
        for sensor in range(sensors):
            sense[_AHEAD, sensor] += sense[_CHANGE, sensor] * (part if age == whole + echo else 1.0)

    cell = 0
    for sensor in range(sensors):
        reading, period = sense[_AHEAD, sensor], sense[_PERIOD, sensor]
        if period and reading != sense[_READING, sensor]:
            reading -= period * math.floor((reading - sense[_LOW, sensor]) / period)
        lower, upper = 0, int(sense[_BINS, sensor]) - 1
        while lower < upper:
            middle = (lower + upper) // 2
            if edges[sensor, middle] <= reading:
                lower = middle + 1
            else:
                upper = middle
        cell = cell * int(sense[_BINS, sensor]) + lower

    # A step between coarse cells is noisier than the plan it would correct. One that gets nowhere is not.
    if learn and (not dials[_GATED] or (surprised and cell == counts[_CELL])):
        future = q[cell, 0]
        for other in range(1, q.shape[1]):
            future = max(future, q[cell, other])
        target = (0.0 if dials[_CURIOUS] else reward) + (0.0 if terminated else dials[_GAMMA] * future)
        taken = counts[_SENT] if echo else action
        q[counts[_CELL], taken] += dials[_BETA] * (target - q[counts[_CELL], taken])

    if dials[_EPSILON] >= 0.0:
        chosen = epsilon_greedy(q, cell, dials[_EPSILON], rng)
    elif uniform(rng) < max(_DITHER_TICKS / (_DITHER_TICKS + tick), 0.1):
        chosen = below(rng, q.shape[1])
    else:  # a plant that lasts is slow: hold actions longer, or it would go nowhere
        chosen = counts[_SENT]
    for age in range(_HISTORY - 1, 0, -1):
        counts[_SENT + age] = counts[_SENT + age - 1]
    counts[_SENT], counts[_CELL], counts[_TICK] = chosen, cell, tick + 1
    return chosen
