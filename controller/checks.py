"""Keeps a plant's mistakes from the learner and a learner's from the plant, and says whose they were."""

import math
import operator
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from epochq.controller.errors import EpochqError, Fault, LearnerFault, PlantFault
from epochq.controller.learner import Learner
from epochq.controller.plant import Action, Observation, Spec
from epochq.controller.policy import Arrays, Policy

MAX_REWARD = 1e100  # sums of such rewards stay finite


class Call(NamedTuple):
    """A call into the `learner` or, with none, into the plant."""

    name: str
    limit_s: float | None = None
    learner: Learner | None = None

    def fault(self, what: str) -> Fault:
        if self.learner is None:
            return PlantFault(f"the plant {what}")
        return LearnerFault(f"the learner {self.learner} {what}")

    def hung(self) -> Fault:
        return self.fault(f"hung: {self.name} took over {self.limit_s:g} s")

    def blame(self, error: BaseException) -> EpochqError:
        """An exception, as one line that says where it was raised."""
        if isinstance(error, EpochqError):
            return error
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{Path(frame.filename).name}:{frame.lineno}"
        fault = self.fault(f"raised {type(error).__name__} in {self.name} ({place}): {error}")
        fault.__cause__ = error
        return fault


def consult(learner: Learner, method: str, *arguments: object) -> Any:
    """Call a learner's method, and blame it for what that raises."""
    try:
        return getattr(learner, method)(*arguments)
    except EpochqError:
        raise
    except Exception as error:
        raise Call(method, learner=learner).blame(error) from error


def checked_policy(learner: Learner) -> Policy:
    call, policy = Call("policy", learner=learner), consult(learner, "policy")
    if not isinstance(policy, Policy):
        raise call.fault(f"returned {_show(policy)} from policy, not an epochq.Policy")
    _storable(policy.arrays, call._replace(name="its policy's arrays"))
    return policy


def checked_arrays(learner: Learner) -> Arrays:
    return _storable(learner.save, Call("save", learner=learner))


def _storable(source: Callable[[], Arrays], call: Call) -> Arrays:
    try:
        arrays = source()
        if isinstance(arrays, Mapping) and not any(np.asarray(it).dtype.hasobject for it in arrays.values()):
            return {str(name): array for name, array in arrays.items()}
    except Exception as error:
        raise call.blame(error) from error
    raise call.fault(f"must return numeric arrays, by name, from {call.name}")


def checked_action(spec: Spec, action: Any, source: Call) -> Action:
    """As a plain int or tuple, if the plant can take it."""
    try:
        if not isinstance(action, tuple):
            if 0 <= (number := operator.index(action)) < spec.actions:
                return number
        elif action:
            for value, (low, high) in zip(action, spec.actuator_ranges, strict=True):
                if not low <= value <= high:
                    break
            else:
                return action
    except (TypeError, ValueError):
        pass
    raise source.fault(
        f"{'applied' if source.learner is None else 'chose'} an impossible action: {_show(action)}"
    )


def checker(spec: Spec) -> Callable[[Observation, float], Observation]:
    """A function of (observation, reward) that returns the observation, or raises."""
    states, sensors = spec.states, len(spec.sensors)

    def discrete(state: Observation, reward: float) -> Observation:
        try:
            if 0 <= (number := operator.index(state)) < states and abs(reward) < MAX_REWARD:
                return number
        except TypeError:
            pass
        raise _explain(spec, state, reward)

    def continuous(readings: Observation, reward: float) -> Observation:
        try:
            if type(readings) is np.ndarray:
                readings = readings.tolist()
            if len(readings) == sensors and math.isfinite(sum(readings)) and abs(reward) < MAX_REWARD:
                return readings
        except TypeError:
            pass
        raise _explain(spec, readings, reward)

    return continuous if sensors else discrete


def _explain(spec: Spec, observation: Observation, reward: float) -> PlantFault:
    if not (isinstance(reward, int | float | np.number) and abs(reward) < MAX_REWARD):
        return PlantFault(f"the plant returned an impossible reward: {_show(reward)}")
    wanted = (
        f"finite readings of {', '.join(sensor.name for sensor in spec.sensors)}"
        if spec.sensors
        else f"a whole number from 0 to {spec.states - 1}"
    )
    return PlantFault(f"the plant returned an impossible state: {_show(observation)}, not {wanted}")


def _show(value: object) -> str:
    return f"{value!s:.120}".replace("nan", "NaN")
