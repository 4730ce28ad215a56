"""The controller in a run of format 1: a table, looked up where a model says that the action will land.

Such a run follows it until it is next planned for, and `--frozen` follows it for good.
"""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from epochq.controller.fitted.records import flatten, unflatten
from epochq.controller.plant import Action, Floats, Observation
from epochq.controller.policy import Arrays, Policy, TablePolicy

_UNKNOWN = -1  # an action from before the episode, which has the last row of the features
_HISTORY = 10


class Predictor(NamedTuple):
    terms: Floats
    """A row each: output, coefficient, and three factors as (input, offset, slope, low, high)."""
    features: Floats
    """A row for each action. A term's inputs are the readings, their sines, their cosines, and these."""
    lows: Floats
    periods: Floats
    memories: Floats
    """For each sensor, the prediction's share of the estimate."""
    tolerances: Floats
    delay: float
    echo: int

    def change(self, readings: Floats, features: Floats) -> Floats:
        angles = readings * math.tau / np.where(self.periods, self.periods, np.inf)
        inputs = np.concatenate([readings, np.sin(angles), np.cos(angles), features])
        place, offset, slope, low, high = self.terms[:, 2:].reshape(-1, 3, 5).T
        products = np.clip((inputs[place.astype(int)] - offset) * slope, low, high).prod(axis=0)
        return np.bincount(self.terms[:, 0].astype(int), self.terms[:, 1] * products, len(readings)).astype(
            float
        )


class InheritedPolicy(Policy):
    def __init__(self, table: TablePolicy, predictor: Predictor) -> None:
        self.table, self.predictor = table, predictor
        self.reset()

    def arrays(self) -> Arrays:
        return self.table.arrays() | flatten(self.predictor, "predictor.")

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        return cls(TablePolicy.from_arrays(arrays), unflatten(Predictor, arrays, "predictor."))

    def reset(self) -> None:
        self._sent, self._applied = (deque([_UNKNOWN] * _HISTORY, _HISTORY) for _ in range(2))
        self._estimate: Floats | None = None

    def act(self, observation: Observation, applied: Action | None = None, trusted: bool = True) -> int:
        model, sent, history = self.predictor, self._sent, self._applied
        history.appendleft(applied if isinstance(applied, int) else sent[0])
        estimate = readings = np.array(observation, float)
        whole, part = int(model.delay), model.delay % 1
        turn = np.where(model.periods, model.periods, np.inf)
        if trusted and self._estimate is not None and history[whole + (part > 0)] != _UNKNOWN:
            later, earlier = model.features[[history[whole], history[whole + 1]]]
            miss = self._estimate + model.change(self._estimate, later + part * (earlier - later)) - readings
            miss -= model.periods * np.floor(miss / turn + 0.5)
            estimate = readings + model.memories * miss * (np.abs(miss) <= model.tolerances)
        self._estimate = ahead = estimate
        for age in range(whole + model.echo - (part == 0), -1, -1):
            coming = sent[age] if age < model.echo else history[age - model.echo]
            ahead = ahead + model.change(ahead, model.features[coming]) * (
                part if age == whole + model.echo else 1
            )
        ahead = ahead - model.periods * np.floor((ahead - model.lows) / turn) * (ahead != readings)
        sent.appendleft(self.table.act(np.nan_to_num(ahead).tolist()))
        return sent[0]
