"""What a run is: its settings, and the shape of what it learns."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from epochq.controller.errors import BadInput
from epochq.controller.plant import Sensor
from epochq.plants.reward_function import RewardRecord
from epochq.store.settings import WITHHELD

FORMAT = 2
"""Of the whole folder. A release reads every format up to its own."""


class Manifest(BaseModel, defer_build=True, ser_json_inf_nan="strings"):
    format: int
    epochq: str
    plant: str
    learner: str
    seed: int
    episodes: int
    realtime: bool
    linked: bool
    frozen: bool
    started_from: str | None
    rate_hz: float
    max_steps: int
    settings: dict[str, dict[str, Any]]
    table: dict[str, Any]
    """All that must match for the learning to make sense."""
    readings: list[str]
    units: list[str]
    action_names: list[str]
    action_values: list[list[float]]
    actuators: list[str]
    actuator_ranges: list[tuple[float, float]]
    reward_function: RewardRecord | None = None

    def sensors(self) -> tuple[Sensor, ...]:
        """With their ranges and bins, as far as those are stored."""
        sensors = []
        for name, unit in zip(self.table["sensors"], self.units, strict=False):
            (low, high), bins, edges = (self.table[f"{name} {key}"] for key in ("range", "bins", "edges"))
            bins = None if bins == WITHHELD else bins  # the sensor's name looked like a secret's
            sensors.append(Sensor(name, low, high, unit, bins, None if edges is None else tuple(edges)))
        return tuple(sensors)


def check_format(number: int, path: Path) -> None:
    if number > FORMAT:
        raise BadInput(f"{path} has format {number}, newer than this epochq's {FORMAT}; upgrade epochq")
