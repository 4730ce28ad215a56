"""Makes the manifest of a run that is about to start."""

import zlib
from pathlib import PurePath
from typing import Any

from epochq import __version__
from epochq.catalog import make_plant, rig_for
from epochq.config import Config
from epochq.controller.learner import Learner
from epochq.controller.plant import Plant, Spec, actuators_of, readings_of
from epochq.plants import continuous
from epochq.plants.grid import Grid
from epochq.plants.simulated import SimulatedPlant
from epochq.store.manifest import FORMAT, Manifest
from epochq.store.settings import WITHHELD, storable

ROBOT = "robot"
"""The label of a plant that is only a task and a link."""


def plant_label(config: Config, given: object) -> str:
    """A short name for the config's plant, or for the object `given`, with no folder in it."""
    if config.name is None:
        plant = None if given is None else make_plant(config, given)
        return ROBOT if plant is None else str(getattr(plant, "label", None) or type(plant).__name__)
    return f"gym:{config.name[4:]}" if config.name.lower().startswith("gym:") else _short(config.name)


def learner_label(config: Config) -> str:
    return _short(config.learner_name)


def describe(config: Config, label: str, plant: Plant, learner: Learner, **facts: Any) -> Manifest:
    spec = learner.spec
    settings = {
        "plant": _plant_defaults(config, plant) | config.plant,
        "task": config.task | _whole_task(config, plant),
        "learner": {"name": config.learner_name, **learner.options.model_dump(by_alias=True)},
        "loop": config.loop.model_dump(),
        "log": config.log.model_dump(),
        "link": config.link and config.link | {"url": WITHHELD},
        "telemetry": config.telemetry and config.telemetry | {"url": WITHHELD},
    }
    return Manifest(
        format=FORMAT,
        epochq=__version__,
        plant=label,
        learner=learner_label(config),
        seed=learner.seed,
        linked=bool(config.link),
        rate_hz=spec.rate_hz,
        max_steps=spec.max_steps,
        settings=storable(settings),
        table=storable(_table(spec)),
        readings=list(readings_of(spec)),
        units=[sensor.unit for sensor in spec.sensors] or [""],
        action_names=list(spec.action_names),
        action_values=[list(values) for values in spec.action_values],
        actuators=list(actuators_of(spec)),
        actuator_ranges=list(spec.actuator_ranges),
        **facts,
    )


def _short(name: str) -> str:
    return name.rpartition(":")[2] if ".py:" in name else PurePath(name).name.lower()


def _plant_defaults(config: Config, plant: Plant) -> dict[str, Any]:
    """Stored too, so that a later release's defaults cannot change a run halfway."""
    if config.name is None:
        return {}
    if type(plant) is SimulatedPlant and ".py:" not in config.name:
        return plant.rig.options.model_dump()
    if isinstance(plant, Grid) and ".py:" not in config.name:
        return plant.options.model_dump()
    return {}


def _whole_task(config: Config, plant: Plant) -> dict[str, Any]:
    """A built-in task as well as the changes to it, for the same reason."""
    if config.name is None or config.name.lower() not in continuous.NAMES:
        return {}
    task = plant.rig.task if isinstance(plant, SimulatedPlant) else rig_for(config).task
    return task.table.model_dump(exclude_unset=True)


def _table(spec: Spec) -> dict[str, Any]:
    table = {
        "sensors": [sensor.name for sensor in spec.sensors],
        "states": spec.states,
        "actions": spec.actions,
        "action values": spec.action_values,
        "actuator ranges": spec.actuator_ranges or None,
        "map checksum": f"{zlib.crc32(' '.join(spec.layout).encode()):08x}" if spec.layout else None,
        "rate_hz": spec.rate_hz if spec.sensors else None,
    }
    for sensor in spec.sensors:
        table |= {
            f"{sensor.name} bins": sensor.bins,
            f"{sensor.name} edges": sensor.edges,
            f"{sensor.name} range": [sensor.low, sensor.high],
            f"{sensor.name} wraps": sensor.wraps,
        }
    return table
