"""A run's settings: a TOML file, with dotted keys set on top. Each part validates its own table."""

import re
import tomllib
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from epochq.controller.errors import BadInput
from epochq.controller.settings import Settings, parse
from epochq.plants.loading import read_text

Table = dict[str, Any]

_MAX_BYTES = 1_000_000
_MAX_DEPTH = 8


class LoopOptions(Settings):
    rate_hz: float | None = Field(None, ge=0.001, le=20_000)
    max_steps: int | None = Field(None, ge=1, le=10**9)
    min_reset_s: float | None = Field(None, ge=0)
    hang_s: float | None = Field(None, gt=0)


class LogOptions(Settings):
    max_mb: float = Field(500, ge=0)


class _Tables(Settings):
    plant: Table = Field(default_factory=dict)
    task: Table = Field(default_factory=dict)
    learner: Table = Field(default_factory=dict)
    link: Table = Field(default_factory=dict)
    telemetry: Table = Field(default_factory=dict)
    loop: LoopOptions = Field(default_factory=LoopOptions)
    log: LogOptions = Field(default_factory=LogOptions)


class Config:
    """`name` is the PLANT string, and relative paths start at `folder`."""

    def __init__(self, tables: Table, folder: Path) -> None:
        checked = parse(_Tables, tables)
        self.tables, self.folder = tables, folder
        self.plant, self.task, self.learner = dict(checked.plant), checked.task, dict(checked.learner)
        self.link, self.telemetry, self.loop, self.log = (
            checked.link,
            checked.telemetry,
            checked.loop,
            checked.log,
        )
        self.name: str | None = _text("plant.name", self.plant.pop("name", None))
        self.learner_name = _text("learner.name", self.learner.pop("name", None)) or "epoch"

    def on_top_of(self, base: Mapping[str, Any]) -> "Config":
        """This config, with whatever it leaves unset taken from `base`."""
        return Config(_merged(base, self.tables), self.folder)


def load_config(plant: str | None, settings: Mapping[str, object] | None = None) -> Config:
    """`plant` is a PLANT string, or None for a plant that is given as an object."""
    tables: Table = {}
    folder = Path()
    if plant and plant.lower().endswith(".toml"):
        path = Path(plant).expanduser()
        tables, folder = _read(path), path.parent
    elif plant is not None:
        tables = {"plant": {"name": plant}}
    for key, value in (settings or {}).items():
        if key.count(".") >= _MAX_DEPTH:
            raise BadInput(f"{key:.60}: a key has at most {_MAX_DEPTH} parts")
        for part in reversed(key.split(".")):
            value = {part: value}
        assert isinstance(value, dict)
        tables = _merged(tables, value)
    return Config(tables, folder)


def _read(path: Path) -> Table:
    text = read_text(path, _MAX_BYTES)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # These come with pasted text, and look just like the right ones.
        stray = re.search("[\u00a0\u200b\u2018\u2019\u201c\u201d\u2212]", text)
        hint = f"; the file has a {unicodedata.name(stray.group()).lower()}" if stray else ""
        raise BadInput(f"{path}: not valid TOML: {error}{hint}") from error
    except RecursionError as error:
        raise BadInput(f"{path}: nested too deeply") from error


def _merged(base: Mapping[str, Any], top: Mapping[str, Any], depth: int = 0) -> Table:
    if depth > _MAX_DEPTH:
        raise BadInput(f"the config is nested more than {_MAX_DEPTH} deep")
    result = dict(base)
    for key, value in top.items():
        below: Any = result.get(key)
        nested = isinstance(value, Mapping) and isinstance(below, Mapping)
        result[key] = _merged(below, value, depth + 1) if nested else value
    return result


def _text(key: str, value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    raise BadInput(f"{key}: must be text, not {value!r:.40}")
