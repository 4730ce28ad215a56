"""When a policy may take over a rig as it stands, with no reset, and why its task has ended."""

from collections.abc import Sequence

from epochq.plants.task import Task

_FROM_ANYWHERE = ("track", "stay", "reach")
"""Their policies lead the rig to a place. Others may only know how to keep it where it started."""


def obstacle(task: Task, readings: Sequence[float]) -> str | None:
    """Why the policy may not take over at these readings, or None if it may."""
    if task.table.reward in _FROM_ANYWHERE:
        return task.hazard(readings)
    if problem := task.start_problem(readings):
        return problem
    _, ended = task.judge(readings, [0.0] * len(task.actuators))
    return failure(task, readings) if ended else None


def failure(task: Task, readings: Sequence[float]) -> str | None:
    """For readings at which the task has ended: what went wrong, or None at a goal."""
    return task.hazard(readings) or (
        "the reward function has ended the task" if task.reward_function else None
    )


def zeroed_sensor(task: Task, readings: Sequence[float], before: Sequence[float] | None) -> str | None:
    """On a board that has just booted: a sensor that may be counting from wherever the rig happened to be.

    An encoder then reads exactly 0. That matters if a limit or a setpoint depends on it.
    """
    held = {each.name for each in task.spec.setpoints}
    for place, sensor in enumerate(task.sensors):
        if (sensor.limits or sensor.name in held) and readings[place] == 0 and (not before or before[place]):
            return sensor.name
    return None
