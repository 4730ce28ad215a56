"""The declared kinds of reward. Like regions, a rule takes one set of readings or whole columns of them."""

from collections.abc import Callable, Sequence
from typing import Any

from epochq.plants.regions import Readings, Region

Rule = Callable[[Readings, Sequence[float]], tuple[Any, Any]]
"""(readings after a step, the actuators' values) -> (reward, whether the episode ends)."""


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
