"""What full power does to each channel, in the model linearised over its samples. The guards scale by it."""

import math
from typing import NamedTuple, Self

import numpy as np

from epochq.controller.fitted.model import Model
from epochq.controller.fitted.signals import Flags
from epochq.controller.plant import Floats

_PLACES, _TICKS = 32, 200
_MOST_REACH = 5.0  # in spans; a plant that rests further away is as good as an integrator
_LEAST_GROWTH = 0.004


class StepResponse(NamedTuple):
    """The most that any one actuator does, going from off to either end."""

    push: Floats
    """To the channel's highest difference, in a tick."""
    speed: Floats
    """The largest move in a tick, until some channel has crossed its span."""
    reach: Floats
    """To its point of rest. 0 if the plant has none."""
    ways: Flags
    """Whether it can lower the channel, and whether it can raise it."""
    growth: float
    """Of the plant's least stable mode, in e-folds a tick."""

    @property
    def falls(self) -> bool:
        return self.growth > _LEAST_GROWTH

    @classmethod
    def of(cls, model: Model, off: Floats, values: Floats, spans: Floats) -> Self:
        layout, steps, off = model.layout, np.ones(model.size), np.clip(off, -1, 1)
        steps[1 : layout.drive] = 1e-3 * np.repeat(spans + 1e-100, np.diff(model.first))
        places = model.states(values[:: len(values) // _PLACES + 1], np.zeros(layout.actuators))
        slopes = np.nan_to_num(model.slopes(places, steps), posinf=0, neginf=0)
        full = np.hstack([np.diag(-1 - off), np.diag(1 - off)])
        taps = slopes[:, layout.history :].reshape(len(slopes), -1, layout.actuators).sum(axis=1)
        push = np.abs((slopes[:, layout.drive : layout.miss] + taps) @ full).max(axis=1)

        a, b = model.linearised(slopes)
        moving = np.r_[1 : layout.miss, layout.history : model.size]
        a, b, channels = a[np.ix_(moving, moving)], b[moving] @ full, model.values - 1
        state, speed = 0 * b, np.zeros(len(spans))
        for _ in range(_TICKS):
            before, state = state, a @ state + b
            speed = np.maximum(speed, np.abs(state - before)[channels].max(axis=1))
            if np.any(spans < np.abs(state[channels]).T):
                break
        ways = np.column_stack([state[channels].min(axis=1) < 0, state[channels].max(axis=1) > 0])

        growth, reach = math.log(np.abs(np.linalg.eigvals(a)).max() + 1e-100), np.zeros(len(spans))
        if growth < -1e-9:
            rest = np.abs(np.linalg.solve(np.eye(len(a)) - a, b))[channels].max(axis=1)
            reach = rest * np.all(rest <= _MOST_REACH * spans)
        return cls(push, speed, reach, ways, growth)
