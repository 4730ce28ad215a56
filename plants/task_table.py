"""The [task] table of a config: its fields, and how it is laid over a built-in task."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from epochq.controller.settings import Settings

MAX_CHANNELS = 64
MAX_ACTIONS = 256


def _well_named(names: Any) -> Any:
    for name in names:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,31}", name):
            raise ValueError(f"a name is a letter and then up to 31 letters, digits or _, not {name!r:.40}")
    return names


def _pair(values: Any) -> Any:
    if not isinstance(values, list | tuple) or len(values) != 2:
        raise ValueError(f"must be [low, high], not {values!r:.40}")
    return values


def _rising(values: tuple[float, ...]) -> tuple[float, ...]:
    if not all(a < b for a, b in pairwise(values)):
        raise ValueError(f"must rise, but is {list(values)!s:.100}")
    return values


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


_NAMED = AfterValidator(_well_named)
Number = Annotated[float, Field(strict=True)]
_End = Annotated[float, Field(strict=True, allow_inf_nan=True)]
Interval = Annotated[tuple[_End, _End], BeforeValidator(_pair), AfterValidator(_rising)]
_Values = Annotated[tuple[Number, ...], BeforeValidator(_listed)]
RegionTable = dict[str, Any]


class SensorTable(Settings):
    unit: str = Field("", max_length=16, pattern=r"^[^\x00-\x1f\x7f]*$")
    range: Interval | None = None
    """What the table covers. Without it: the limits, or else what the samples show."""
    bins: int | None = Field(None, ge=1, strict=True)
    edges: Annotated[tuple[Number, ...], Field(min_length=1), AfterValidator(_rising)] | None = None
    limits: Interval | None = None
    wraps: bool = False


class DiscTable(Settings):
    around: dict[str, Number] = Field(min_length=1)
    radius: Number = Field(gt=0)


class TaskTable(Settings):
    sensors: Annotated[dict[str, SensorTable], _NAMED] = Field(min_length=1, max_length=MAX_CHANNELS)
    actuators: Annotated[tuple[str, ...], BeforeValidator(_listed), _NAMED] = Field(
        min_length=1, max_length=MAX_CHANNELS
    )
    actions: Annotated[dict[str, _Values], _NAMED] = Field(max_length=MAX_ACTIONS)
    reward: str = "survive"
    goal: RegionTable | None = None
    target: RegionTable | None = None
    avoid: Annotated[tuple[RegionTable, ...], BeforeValidator(_listed)] = Field((), max_length=256)
    start: RegionTable | None = None
    failure_reward: Number | None = None
    rate_hz: Number = Field(50.0, ge=0.01, le=100_000)
    max_steps: int = Field(10_000, ge=1, strict=True)
    preset: str | None = None


def overlay(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` made, less whatever of `base` they displace."""
    displaced = set()
    if "actions" in changes:  # someone who lists gentler actions must not keep the built-in ones too
        displaced.add("actions")
    if changes.get("reward", base.get("reward")) != base.get("reward"):
        displaced |= {"goal", "target"} - {{"reach": "goal", "stay": "target"}.get(str(changes["reward"]))}
    for key in ("goal", "target", "start"):
        if key in changes and is_disc(changes[key]) != is_disc(base.get(key)):
            displaced.add(key)
    merged: dict[str, Any] = _merge(
        {key: value for key, value in base.items() if key not in displaced}, changes
    )
    if isinstance(changes.get("sensors"), Mapping):
        for name, sensor in changes["sensors"].items():
            for given, other in (("bins", "edges"), ("edges", "bins")):
                if isinstance(sensor, Mapping) and given in sensor and other not in sensor:
                    merged["sensors"][name].pop(other, None)
            if isinstance(sensor, Mapping) and "range" in sensor and not {"bins", "edges"} & sensor.keys():
                # The old edges need not fit the new range: keep only their number.
                count = len(merged["sensors"][name].pop("edges", ()))
                merged["sensors"][name] |= {"bins": count + 1} if count else {}
    return merged


def is_disc(region: Any) -> bool:
    """A sensor may be called `radius`, but then its value is a pair."""
    return isinstance(region, Mapping) and any(
        key in region and not isinstance(region[key], list | tuple) for key in DiscTable.model_fields
    )


def _merge(base: Any, changes: Any) -> Any:
    if not isinstance(changes, Mapping):
        return changes
    merged = dict(base) if isinstance(base, Mapping) else {}
    return merged | {key: _merge(merged.get(key), value) for key, value in changes.items()}
