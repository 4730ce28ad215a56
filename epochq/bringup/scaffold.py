"""A new rig's files: a commented config, and firmware with the same names in it."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from epochq.controller.errors import BadInput
from epochq.controller.plant import Sensor
from epochq.drivers import device
from epochq.plants.task import Task

CONFIG = "rig.toml"
_GENTLE = 0.3


def own_task(sensors: Sequence[str], actuators: Sequence[str]) -> Task:
    """A starting point for a rig of which only the names are known."""
    for option, names in (("--sensors", sensors), ("--actuators", actuators)):
        if len(set(names)) < len(names):
            raise BadInput(f"{option}: a name is repeated")
    _check_fits(sensors, actuators)
    actions = {"rest": [0.0] * len(actuators)}
    for number, name in enumerate(actuators, 1):
        label = name if len(name) < 28 else f"actuator{number}"
        for way, value in (("down", -_GENTLE), ("up", _GENTLE)):
            actions[f"{label}_{way}"] = [value if other == name else 0.0 for other in actuators]
    return Task(
        {
            "sensors": {name: {"unit": "", "limits": [-1.0, 1.0]} for name in sensors},
            "actuators": actuators,
            "actions": actions,
            "reward": "survive",
            "start": {name: [-0.5, 0.5] for name in sensors},
            "rate_hz": 50.0,
            "max_steps": 1000,
        }
    )


def config_for(task: Task, plant: str | None) -> dict[str, str]:
    """`plant` is the built-in plant whose task this is, if any."""
    table = task.table.model_dump(exclude_unset=True, exclude_none=True)
    simulation = (
        "\n[plant]\n# What runs when there is no link. It also supplies any field deleted below.\n"
        "# Remove this table to add, drop or rename sensors or actuators.\n"
        f"name = {_toml(plant)}\n"
    )
    own = (
        "\n[plant]\n"
        '# physics = "physics.py:Rig"  # your equations, to run and emulate the rig with no hardware\n'
    )
    choice = "actuators" if task.actuator_ranges else "actions"
    sensors, choices = _assignments(table.pop("sensors")), _assignments(table.pop(choice))
    parts = {"sensors": sensors, "choice": choice, "choices": choices}
    return {CONFIG: _fill(CONFIG, plant=simulation if plant else own, task=_assignments(table), **parts)}


def firmware_for(task: Task) -> dict[str, str]:
    """Names are safe to paste, as a task allows only letters, digits and _ in them. Units are left out."""
    names = [sensor.name for sensor in task.sensors]
    _check_fits(names, task.actuators)
    resting = [(sensor.name, _resting(sensor, task.table.start or {})) for sensor in task.sensors]
    parts = {
        "names": _wire_names(names, task.actuators),
        "sensor_names": json.dumps(names),
        "actuator_names": json.dumps(task.actuators),
        "arduino_readings": "\n".join(f"  sensors[{n}] = {v};  // {it}" for n, (it, v) in enumerate(resting)),
        "arduino_values": "\n".join(f"  (void)values[{n}];  // {it}" for n, it in enumerate(task.actuators)),
        "python_readings": "\n".join(f"        {value},  # {name}" for name, value in resting),
    }
    drivers = files("epochq.drivers")
    library = sorted(drivers.joinpath("firmware/arduino/Epochq/src").iterdir(), key=lambda file: file.name)
    return {
        "arduino/rig/rig.ino": _fill("rig.ino", **parts),
        **{f"arduino/rig/{file.name}": file.read_text("utf-8") for file in library},
        "python/rig.py": _fill("rig.py", **parts),
        "python/main.py": _fill("main.py"),
        "python/main_wifi.py": drivers.joinpath("firmware/esp32/main.py").read_text("utf-8"),
        "python/epochq_device.py": drivers.joinpath("device.py").read_text("utf-8"),
    }


def write_new(folder: Path, texts: Mapping[str, str]) -> None:
    """Write all of the files or none, and never over another."""
    for name in texts:
        if os.path.lexists(folder / name):
            raise BadInput(f"{folder / name} exists already, so nothing was written; name another folder")
    written = []
    try:
        for name, text in texts.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                written.append(path)
                file.write(text)
    except OSError as error:
        for path in written:
            path.unlink()
        raise BadInput(f"cannot write {error.filename or folder}: {error.strerror}") from error


def _wire_names(sensors: Sequence[str], actuators: Sequence[str]) -> str:
    return f"{','.join(sensors)};{','.join(actuators)}"


def _check_fits(sensors: Sequence[str], actuators: Sequence[str]) -> None:
    if not (0 < len(sensors) <= device.MAX_SENSORS and 0 < len(actuators) <= device.MAX_ACTUATORS):
        raise BadInput(
            f"a device has 1 to {device.MAX_SENSORS} sensors and 1 to {device.MAX_ACTUATORS} actuators, "
            f"not {len(sensors)} and {len(actuators)}"
        )
    if len(_wire_names(sensors, actuators)) > device.MAX_NAMES:
        raise BadInput(f"a device's names take at most {device.MAX_NAMES} characters in all; shorten them")


def _resting(sensor: Sensor, start: Mapping[str, Any]) -> float:
    """A reading from which an episode may start, so that the link can be tried before anything is wired."""
    centre = start.get("around")
    if isinstance(centre, Mapping) and sensor.name in centre:
        return float(centre[sensor.name])
    interval = start.get(sensor.name)
    low, high = interval if isinstance(interval, list | tuple) else sensor.limits or (sensor.low, sensor.high)
    return float(f"{(low + high) / 2 if math.isfinite(high - low) else min(max(0.0, low), high):.6g}")


def _fill(name: str, **fields: str) -> str:
    text = files("epochq.bringup").joinpath(f"templates/{name}.in").read_text("utf-8")
    return Template(text).substitute(fields)


def _assignments(table: Mapping[str, Any]) -> str:
    return "\n".join(f"{key} = {_toml(value)}" for key, value in table.items())


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{key} = {_toml(part)}" for key, part in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
