"""Joins a config's [plant] and [task] tables into a task and, if it can be simulated, its physics."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from epochq.controller.errors import BadInput
from epochq.controller.settings import parse, suggest
from epochq.plants.merging import merge
from epochq.plants.physics.ballbeam import BallBeam
from epochq.plants.physics.base import Physics, RigOptions
from epochq.plants.physics.cartpole import CartPole
from epochq.plants.physics.rotary import Rotary
from epochq.plants.physics.rover import Rover
from epochq.plants.physics.swingup import SwingUp
from epochq.plants.physics.users import UsersPhysics
from epochq.plants.task import Task

_PHYSICS: dict[str, type[Physics]] = {
    "cartpole": CartPole,
    "ballbeam": BallBeam,
    "rover": Rover,
    "swingup": SwingUp,
    "rotary": Rotary,
}
NAMES = tuple(_PHYSICS)


@dataclass(frozen=True)
class Rig:
    task: Task
    physics: Physics | None
    """None for a task that only a real machine can run."""
    options: RigOptions


def load_rig(
    name: str | None,
    plant: Mapping[str, Any],
    task: Mapping[str, Any],
    *,
    folder: Path,
    rate_hz: float | None = None,
) -> Rig:
    """`task` changes the task of the built-in plant `name`. With no name it is the whole task."""
    options = {key: value for key, value in plant.items() if key != "name"}
    changes = {**task} if rate_hz is None else {**task, "rate_hz": rate_hz}
    if "physics" in options:
        if name is not None:
            raise BadInput(f"plant.physics: {name} has its own; remove plant.name to use yours")
        built = Task(changes, folder)
        users = UsersPhysics(options, built, folder)
        return Rig(built, users, users.options)
    if name is None:
        for key in options:
            raise BadInput(
                f"plant.{key}: is for a simulation, and neither plant.name nor plant.physics is set"
            )
        return Rig(Task(changes, folder), None, RigOptions())
    if name not in _PHYSICS:
        raise BadInput(f"{name} is not a built-in continuous plant; {suggest(name, NAMES)}")
    kind, overlay = _PHYSICS[name], functools.partial(merge, path=("task",))
    physics = kind(parse(kind.Options, options, "plant"))
    table = kind.task
    if (preset := changes.pop("preset", None)) is not None:
        if str(preset) not in kind.presets:
            raise BadInput(f"task.preset: {name} has no {preset!r:.40}; {suggest(str(preset), kind.presets)}")
        table = overlay(table, kind.presets[preset])
        if overlay(table, changes) == overlay(kind.task, changes):
            raise BadInput(f"task.preset: {preset} has no effect; remove the bins or edges that override it")
    whole = overlay(table, changes)
    if isinstance(ranges := whole["actuators"], Mapping) and ranges.keys() == set(table["actuators"]):
        whole["actuators"] = {name: ranges[name] for name in table["actuators"]}  # in the physics' order
    built = Task(whole, folder)
    for sensor in built.sensors:
        if sensor.name not in table["sensors"]:
            known = suggest(sensor.name, table["sensors"])
            raise BadInput(f"task.sensors.{sensor.name}: {name} has no such sensor; {known}")
    if list(built.actuators) != list(table["actuators"]):
        raise BadInput(f"task.actuators: those of {name} are {', '.join(table['actuators'])}")
    return Rig(built, physics, physics.options)
