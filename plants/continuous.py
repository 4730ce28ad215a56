"""Joins a config's [plant] and [task] tables into a task and, if it can be simulated, its physics."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from epochq.controller.errors import BadInput
from epochq.controller.settings import parse, suggest
from epochq.plants.built_in import PLANTS
from epochq.plants.merging import Table, merge
from epochq.plants.physics.base import Physics, RigOptions
from epochq.plants.physics.users import UsersPhysics
from epochq.plants.task import Task

NAMES = tuple(name for name, home in PLANTS.built_in.items() if ".physics." in home)


@dataclass(frozen=True)
class Rig:
    task: Task
    physics: Physics | None
    """None for a task that only a real machine can run."""
    options: RigOptions
    settings: Table
    """The [plant] table, with a built-in plant's defaults."""
    solved_reward: float | None = None
    """Known only while a built-in task's rules are unchanged."""


def physics_named(name: str) -> type[Physics] | None:
    found = PLANTS.find(name)
    return found if isinstance(found, type) and issubclass(found, Physics) else None


def load_rig(
    name: str | None,
    plant: Mapping[str, Any],
    *changes: Mapping[str, Any],
    folder: Path,
    rate_hz: float | None = None,
    stored: Table | None = None,
) -> Rig:
    """The [task] tables `changes` go, in turn, on a resumed run's `stored` task, or on that of `name`."""
    changes += () if rate_hz is None else ({"rate_hz": rate_hz},)
    if name is not None:
        return _built_in(name, plant, changes, folder, stored)
    task = Task(_changed(stored or {}, changes), folder)
    if task.table.preset is not None:
        raise BadInput("task.preset: presets belong to built-in plants, and plant.name is not set")
    if "physics" in plant:
        physics = UsersPhysics(plant, task, folder)
        return Rig(task, physics, physics.options, dict(plant))
    for key in plant:
        raise BadInput(f"plant.{key}: is for a simulation, and neither plant.name nor plant.physics is set")
    return Rig(task, None, RigOptions(), {})


def _built_in(
    name: str,
    plant: Mapping[str, Any],
    changes: Sequence[Mapping[str, Any]],
    folder: Path,
    stored: Table | None,
) -> Rig:
    if not (kind := physics_named(name)):
        raise BadInput(f"{name} is not a built-in continuous plant; {suggest(name, NAMES)}")
    if "physics" in plant:
        raise BadInput(f"plant.physics: {name} has its own; remove plant.name to use yours")
    options = parse(kind.Options, plant, "plant")
    table = _changed(stored or kind.task, changes)
    if not stored and (preset := table.get("preset")) is not None:
        if str(preset) not in kind.presets:
            raise BadInput(f"task.preset: {name} has no {preset!r:.40}; {suggest(str(preset), kind.presets)}")
        without, table = table, _changed(kind.task, [kind.presets[preset], *changes])
        if table == without:
            raise BadInput(f"task.preset: {preset} has no effect; remove the bins or edges that override it")
    actuators = list(kind.task["actuators"])
    if isinstance(ranges := table["actuators"], Mapping) and ranges.keys() == set(actuators):
        table["actuators"] = {actuator: ranges[actuator] for actuator in actuators}  # in the physics' order
    task = Task(table, folder)
    for sensor in task.sensors:
        if sensor.name not in kind.task["sensors"]:
            known = suggest(sensor.name, kind.task["sensors"])
            raise BadInput(f"task.sensors.{sensor.name}: {name} has no such sensor; {known}")
    if list(task.actuators) != actuators:
        raise BadInput(f"task.actuators: those of {name} are {', '.join(actuators)}")
    same_rules = all(change.keys() <= {"preset", "actuators"} for change in changes)
    return Rig(task, kind(options), options, options.model_dump(), kind.solved_reward if same_rules else None)


def _changed(task: Mapping[str, Any], changes: Sequence[Mapping[str, Any]]) -> Table:
    changed: Table = functools.reduce(functools.partial(merge, path=("task",)), changes, dict(task))
    return changed
