"""Keeps a plant's mistakes out of the table, and says what they were."""

import math
import operator
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from epochq.controller.errors import EpochqError, PlantFault
from epochq.controller.plant import Action, Observation, Spec

_MAX_REWARD = 1e100  # sums of such rewards stay finite


class Actions(dict[Any, Action]):
    """Maps each action that a plant can take to itself, as a plain int or tuple. Any other is a KeyError."""

    def __init__(self, spec: Spec) -> None:
        super().__init__({number: number for number in range(spec.actions)})
        self._ranges = spec.actuator_ranges

    def __missing__(self, values: Any) -> Action:
        if not (isinstance(values, tuple) and 0 < len(values) == len(self._ranges)):
            raise KeyError(values)
        for value, (low, high) in zip(values, self._ranges):  # noqa: B905
            if not low <= value <= high:
                raise KeyError(values)
        return values


def checker(spec: Spec) -> Callable[[Observation, float], Observation]:
    """A function of (observation, reward) that returns the observation, or raises."""
    states, sensors = spec.states, len(spec.sensors)

    def discrete(state: Observation, reward: float) -> Observation:
        try:
            if 0 <= operator.index(state) < states and abs(reward) < _MAX_REWARD:
                return state
        except TypeError:
            pass
        raise _explain(spec, state, reward)

    def continuous(readings: Observation, reward: float) -> Observation:
        try:
            if type(readings) is np.ndarray:
                readings = readings.tolist()
            if len(readings) == sensors and math.isfinite(sum(readings)) and abs(reward) < _MAX_REWARD:
                return readings
        except TypeError:
            pass
        raise _explain(spec, readings, reward)

    return continuous if sensors else discrete


def checked_applied(actions: Actions, applied: object) -> Action:
    try:
        return actions[applied]
    except (KeyError, TypeError):
        raise PlantFault(f"the plant applied an impossible action: {_show(applied)}") from None


def fault_from(error: BaseException, call: str) -> EpochqError:
    """An exception from plant code, as one line that says where it was raised."""
    if isinstance(error, EpochqError):
        return error
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{Path(frame.filename).name}:{frame.lineno}"
    fault = PlantFault(f"the plant raised {type(error).__name__} in {call} ({place}): {error}")
    fault.__cause__ = error
    return fault


def _explain(spec: Spec, observation: Observation, reward: float) -> PlantFault:
    if not (isinstance(reward, int | float | np.number) and abs(reward) < _MAX_REWARD):
        return PlantFault(f"the plant returned an impossible reward: {_show(reward)}")
    wanted = (
        f"finite readings of {', '.join(sensor.name for sensor in spec.sensors)}"
        if spec.sensors
        else f"a whole number from 0 to {spec.states - 1}"
    )
    return PlantFault(f"the plant returned an impossible state: {_show(observation)}, not {wanted}")


def _show(value: object) -> str:
    return f"{value!s:.120}".replace("nan", "NaN")
