"""Keeps a plant's mistakes out of the table, and says what they were."""

import math
import operator
import traceback
from collections.abc import Callable
from pathlib import Path

import numpy as np

from epochq.controller.errors import EpochqError, PlantFault
from epochq.controller.plant import Observation, Spec

_MAX_REWARD = 1e100  # sums of such rewards stay finite


def checker(spec: Spec) -> Callable[[Observation, float, int], Observation]:
    """A function of (observation, reward, applied action) that returns the observation, or raises."""
    states, actions, sensors = spec.states, frozenset(range(spec.actions)), len(spec.sensors)

    def discrete(state: Observation, reward: float, action: int) -> Observation:
        try:
            if 0 <= operator.index(state) < states and abs(reward) < _MAX_REWARD and action in actions:
                return state
        except TypeError:
            pass
        raise _explain(spec, state, reward, action)

    def continuous(readings: Observation, reward: float, action: int) -> Observation:
        try:
            if type(readings) is np.ndarray:
                readings = readings.tolist()
            sound = len(readings) == sensors and math.isfinite(sum(readings))
            if sound and abs(reward) < _MAX_REWARD and action in actions:
                return readings
        except TypeError:
            pass
        raise _explain(spec, readings, reward, action)

    return continuous if sensors else discrete


def fault_from(error: BaseException, call: str) -> EpochqError:
    """An exception from plant code, as one line that says where it was raised."""
    if isinstance(error, EpochqError):
        return error
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{Path(frame.filename).name}:{frame.lineno}"
    fault = PlantFault(f"the plant raised {type(error).__name__} in {call} ({place}): {error}")
    fault.__cause__ = error
    return fault


def _explain(spec: Spec, observation: Observation, reward: float, action: int) -> PlantFault:
    if not (isinstance(reward, int | float | np.number) and abs(reward) < _MAX_REWARD):
        return PlantFault(f"the plant returned an impossible reward: {_show(reward)}")
    if action not in range(spec.actions):
        return PlantFault(f"the plant applied an impossible action: {_show(action)}")
    wanted = (
        f"finite readings of {', '.join(sensor.name for sensor in spec.sensors)}"
        if spec.sensors
        else f"a whole number from 0 to {spec.states - 1}"
    )
    return PlantFault(f"the plant returned an impossible state: {_show(observation)}, not {wanted}")


def _show(value: object) -> str:
    return f"{value!s:.120}".replace("nan", "NaN")
