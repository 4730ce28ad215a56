"""The kinds of reward. Like regions, a rule takes one set of readings or whole columns of them."""

import math
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from epochq.controller.errors import BadInput, PlantFault
from epochq.controller.plant import Sensor
from epochq.plants.regions import Readings, Region

Rule = Callable[[Readings, Sequence[float]], tuple[Any, Any]]
"""(readings after a step, the actuators' values) -> (reward, whether the episode ends)."""

_PROBES = 1024
_LONG_HORIZON = 1000  # ticks: what a discount of 0.999 looks ahead


def survive(safe: Callable[[Readings], Any], failure: float) -> Rule:
    def rule(readings: Readings, values: Sequence[float]) -> tuple[Any, Any]:
        alive = safe(readings)
        failed = alive ^ True
        return alive + failure * failed, failed

    return rule


def reach(safe: Callable[[Readings], Any], failure: float, goal: Region) -> Rule:
    def rule(readings: Readings, values: Sequence[float]) -> tuple[Any, Any]:
        alive = safe(readings)
        failed, arrived = alive ^ True, alive & goal.holds(readings)
        return arrived + failure * failed, arrived | failed

    return rule


def stay(safe: Callable[[Readings], Any], failure: float, target: Region) -> Rule:
    def rule(readings: Readings, values: Sequence[float]) -> tuple[Any, Any]:
        alive = safe(readings)
        failed = alive ^ True
        return alive / (1 + target.gap_squared(readings)) + failure * failed, failed

    return rule


def cause_of(error: Exception) -> str:
    """An error in a user's code, and where it was raised, as one line."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno})"


class FunctionRule:
    """A user's `function(sensors, actuators)`, which returns a reward or (reward, done)."""

    def __init__(
        self,
        function: Callable[..., Any],
        sensors: Sequence[Sensor],
        actuators: Sequence[str],
        action_values: Sequence[Sequence[float]],
        safe: Callable[[Readings], Any],
        failure: float | None,
        max_steps: int,
    ) -> None:
        self._function, self._actuators, self._safe, self._failure = function, actuators, safe, failure
        self._names = [sensor.name for sensor in sensors]
        try:
            worst = self._worst_tick(sensors, action_values)
        except PlantFault as fault:
            raise BadInput(str(fault)) from fault
        # Where living costs reward, an early end would be a relief. So it costs a whole bad episode.
        self._forfeit = worst * max(max_steps, _LONG_HORIZON)

    def __call__(self, readings: Readings, values: Sequence[float]) -> tuple[Any, Any]:
        if isinstance(readings, np.ndarray) and readings.ndim == 2:
            verdicts = np.array([self(row, values) for row in readings.T.tolist()]).reshape(-1, 2)
            return verdicts[:, 0], verdicts[:, 1]
        if self._safe(readings):
            return self._ask(readings, values)
        if self._failure is not None:
            return self._failure, True
        reward, done = self._ask(readings, values)
        return (reward if done else reward + self._forfeit), True

    def _worst_tick(self, sensors: Sequence[Sensor], commands: Sequence[Sequence[float]]) -> float:
        """Try the function all over the ranges, which also finds its mistakes before anything moves."""
        lows = [s.low if math.isfinite(s.low) else min(-1.0, s.high - 1) for s in sensors]
        highs = [s.high if math.isfinite(s.high) else max(1.0, s.low + 1) for s in sensors]
        points = np.random.default_rng(0).uniform(lows, highs, (_PROBES, len(sensors))).tolist()
        verdicts = [self._ask(point, commands[n % len(commands)]) for n, point in enumerate(points)]
        return min([0.0, *(reward for reward, done in verdicts if not done)])

    def _ask(self, readings: Sequence[float], values: Sequence[float]) -> tuple[float, bool]:
        try:
            verdict = self._function(
                dict(zip(self._names, readings, strict=True)), dict(zip(self._actuators, values, strict=True))
            )
        except Exception as error:
            cause = cause_of(error)
            call = f"sensors {', '.join(self._names)} and actuators {', '.join(self._actuators)}"
            raise PlantFault(f"task.reward: {cause}; the function gets two dicts, of {call}") from error
        try:
            reward, done = verdict if isinstance(verdict, tuple) else (verdict, False)
            if math.isfinite(reward):
                return float(reward), bool(done)
        except (TypeError, ValueError):
            pass
        raise PlantFault(f"task.reward: must return a finite reward or (reward, done), not {verdict!r:.60}")
