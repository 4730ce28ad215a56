"""What a run is: its settings, and the shape of what it learns."""

import json
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from controller.learner import Learner
from controller.plant import Plant, readings_of
from epochq import __version__
from epochq.config import Config
from plants.grid import Grid

FORMAT = 1


class Manifest(BaseModel, defer_build=True):
    format: int
    epochq: str
    plant: str
    seed: int
    episodes: int
    realtime: bool
    linked: bool
    frozen: bool
    settings: dict[str, Any]
    """The plant, task, learner, loop and log tables. Addresses are left out: they may hold secrets."""
    table: dict[str, Any]
    """All that must match for the learning to make sense."""
    readings: list[str]
    units: list[str]
    action_names: list[str]
    action_values: list[list[float]]

    @classmethod
    def describe(
        cls, config: Config, label: str, learner: Learner, episodes: int, realtime: bool, frozen: bool
    ) -> "Manifest":
        spec = learner.spec
        settings = {
            "plant": config.plant,
            "task": config.task,
            "learner": {"name": config.learner_name, **learner.options.model_dump(by_alias=True)},
            "loop": config.loop.model_dump() | {"rate_hz": spec.rate_hz, "max_steps": spec.max_steps},
            "log": config.log.model_dump(),
        }
        table = {
            "learner": type(learner).__name__,
            "states": spec.states,
            "actions": spec.actions,
            "map checksum": spec.layout and zlib.crc32("\n".join(spec.layout).encode()),
            "sensors": [sensor.name for sensor in spec.sensors],
            "action values": spec.action_values,
            "rate_hz": spec.rate_hz if spec.sensors else None,
        }
        for sensor in spec.sensors:
            table |= {
                f"{sensor.name} range": f"{sensor.low} to {sensor.high}",
                f"{sensor.name} bins": sensor.bins,
                f"{sensor.name} edges": sensor.edges,
            }
        return cls(
            format=FORMAT,
            epochq=__version__,
            plant=label,
            seed=learner.seed,
            episodes=episodes,
            realtime=realtime,
            linked=bool(config.link),
            frozen=frozen,
            settings=_as_stored(settings),
            table=_as_stored(table),
            readings=list(readings_of(spec)),
            units=[sensor.unit for sensor in spec.sensors] or [""],
            action_names=list(spec.action_names),
            action_values=[list(values) for values in spec.action_values],
        )

    def misfits(self, new: "Manifest") -> Iterator[str]:
        """Why this run's learning would make no sense in the `new` one."""
        # A map is known by its checksum, and a robot's own task by its sensors.
        if not self.table["map checksum"] and ROBOT not in (self.plant, new.plant):
            yield from _differences({"the plant": self.plant}, {"the plant": new.plant})
        yield from _differences(self.table, new.table)

    def breaks(self, new: "Manifest") -> Iterator[str]:
        """Why `new` would not be a continuation of this run."""
        if self.linked != new.linked:
            yield "it ran on a robot, and now has no --link" if self.linked else "it was simulated"
        yield from _differences({"the seed": self.seed}, {"the seed": new.seed})
        for table in ("plant", "task", "learner"):
            yield from _differences(self.settings[table], new.settings[table], f"{table}.")


ROBOT = "robot"


def plant_label(name: str | None, plant: Plant) -> str:
    """A short name for a plant, with no folder in it."""
    if name is None:
        return getattr(plant, "label", None) or (ROBOT if plant.spec.judge else type(plant).__name__)
    if isinstance(plant, Grid) or ".py:" in name:
        return Path(name).name.rpartition(":")[2]
    return name if ":" in name else name.lower()


def _as_stored(values: Mapping[str, Any]) -> Any:
    return json.loads(
        json.dumps(values, default=lambda value: getattr(value, "__qualname__", None) or str(value))
    )


def _differences(old: Mapping[str, Any], new: Mapping[str, Any], place: str = "") -> Iterator[str]:
    for key in {**old, **new}:
        was, now = old.get(key), new.get(key)
        if isinstance(was or {}, dict) and isinstance(now or {}, dict) and (was or now):
            yield from _differences(was or {}, now or {}, f"{place}{key}.")
        elif was != now:
            yield f"{place}{key} was {_show(was)} and is now {_show(now)}"


def _show(value: object) -> str:
    return "unset" if value in (None, []) else f"{value!s:.80}"
