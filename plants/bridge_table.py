"""The [link] keys for a rig that has no epochq firmware, and the bridge's orders that they make."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import permutations
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, field_validator

from epochq.controller.errors import BadInput
from epochq.controller.plant import MAX_ACTUATORS, MAX_SENSORS
from epochq.controller.settings import Settings, suggest
from epochq.drivers.bridge.formats import Template
from epochq.drivers.bridge.orders import Orders, Signal
from epochq.drivers.broker import parse_address
from epochq.plants.task import Task

_LONGEST_CONSTANTS = 2000
_KEYS_OF = {
    "lines": {
        "read",
        "write",
        "query",
        "open",
        "stop",
        "newline",
        "boot_s",
        "silence_s",
        "sensors",
        "actuators",
    },
    "json": {"state_topic", "command_topic", "constants", "stop", "silence_s", "sensors", "actuators"},
}
_NO_ACTUATOR = Signal("none")  # a device has at least one, even when `doctor` only reads it


def _as_lines(value: Any) -> Any:
    """One line, several in a text or a list, or a JSON message written as a table."""
    if isinstance(value, Mapping):
        return [json.dumps(value, separators=(",", ":"), default=str)]
    texts = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("must be text in quotes, or a list of such texts")
    return [line for text in texts for line in re.split("[\r\n]", text) if line]


def _exact(topic: str) -> str:
    if not topic.isprintable() or {"+", "#"} & set(topic):
        raise ValueError(f"must be one topic, with no + or #, not {topic!r:.60}")
    return topic


def _as_table(value: Any) -> Any:
    return {"key": value} if isinstance(value, str | list) else value


_Lines = Annotated[
    tuple[Annotated[str, Field(max_length=500)], ...], BeforeValidator(_as_lines), Field(max_length=16)
]
_Topic = Annotated[str, Field(min_length=1, max_length=500), AfterValidator(_exact)]
_Key = Annotated[
    tuple[Annotated[str, Field(min_length=1, max_length=100)], ...],
    BeforeValidator(lambda key: key.split(".") if isinstance(key, str) else key),
    Field(min_length=1, max_length=16),
]


class SignalTable(Settings):
    scale: float = 1.0
    offset: float = 0.0
    topic: _Topic | None = None
    key: _Key | None = None
    """Left out: its name or, with a topic of its own, a bare number."""
    decimals: int | None = Field(None, ge=0, le=9)

    @field_validator("scale")
    @classmethod
    def _not_zero(cls, scale: float) -> float:
        if not scale:
            raise ValueError("must not be 0")
        return scale


_Signals = dict[str, Annotated[SignalTable, BeforeValidator(_as_table)]]


class BridgeTable(Settings):
    """The part of the [link] table that says how such a rig speaks."""

    url: str
    protocol: Literal["epochq", "lines", "json"] | None = None
    read: _Lines = ()
    write: _Lines = ()
    query: _Lines = ()
    open: _Lines = ()
    stop: _Lines = ()
    newline: str = Field("\n", max_length=8)
    boot_s: float = Field(2.0, ge=0, le=20)
    state_topic: _Topic | None = None
    command_topic: _Topic | None = None
    constants: dict[str, JsonValue] = Field(default_factory=dict)
    sensors: _Signals = Field(default_factory=dict)
    actuators: _Signals = Field(default_factory=dict)
    silence_s: float | None = Field(None, ge=0.01, le=3600)
    """Left out: fitted to the device's pace."""

    @property
    def scheme(self) -> str:
        return self.url.strip().partition(":")[0].lower()

    @property
    def bridged(self) -> bool:
        return self.protocol in _KEYS_OF or self.scheme == "driver"

    def check_protocol(self) -> None:
        """That the keys and the kind of link suit it."""
        of_others = set().union(*_KEYS_OF.values()) - _KEYS_OF.get(self.protocol or "", set())
        for key in sorted(self.model_fields_set & of_others):
            users = " or ".join(f'"{protocol}"' for protocol, keys in _KEYS_OF.items() if key in keys)
            raise BadInput(f"link.{key}: is only for link.protocol = {users}")
        if self.protocol == "lines" and self.scheme != "serial":
            raise BadInput('link.protocol: "lines" needs a link like serial:PORT')
        if self.protocol == "json" and self.scheme not in ("mqtt", "mqtts"):
            raise BadInput('link.protocol: "json" needs a link like mqtt://HOST:PORT')

    def _orders(self, task: Task | None, drives: bool, **of_the_link: Any) -> Orders:
        url = self.url.strip()
        sensors = [sensor.name for sensor in task.sensors] if task else []
        actuators = list(task.actuators) if task else []
        if self.protocol == "lines":
            sensors, actuators = self._named_in_lines(actuators, drives)
        elif self.protocol == "json":
            url = str(parse_address(url))
            if not task:
                raise BadInput('link.protocol: "json" needs a config whose task names the sensors')
        elif not url.endswith(".py"):
            raise BadInput(f"{url}: a driver's link is driver:FILE.py")
        else:
            url = f"driver:{Path(url.partition(':')[2]).expanduser().resolve()}"
        turns = {s.name: s.high - s.low for s in task.sensors if s.wraps} if task else {}
        inputs = self._signals("sensors", sensors, self.state_topic, turns)
        outputs = self._signals("actuators", actuators, self.command_topic, {})
        if self.protocol == "json":
            self._check_topics(inputs, outputs, drives)
        as_given = {"read", "write", "query", "open", "stop", "newline", "boot_s", "constants", "silence_s"}
        return Orders(
            protocol=self.protocol if self.protocol in _KEYS_OF else "driver",
            url=url,
            sensors=inputs,
            actuators=outputs or [_NO_ACTUATOR] * (self.protocol == "lines"),
            period_s=1 / task.rate_hz if task else None,
            **{key: getattr(self, key) for key in as_given},
            **of_the_link,
        )

    def _named_in_lines(self, actuators: list[str], drives: bool) -> tuple[list[str], list[str]]:
        if not self.read:
            raise BadInput(f"link.read: missing; `epochq doctor --link {self.url}` listens, and suggests it")
        if drives and not self.write:
            example = ",".join(f"{{{name}}}" for name in actuators)
            raise BadInput(f'link.write: missing; give the line that the device takes, such as "{example}"')
        reads, writes = _templates("read", self.read), _templates("write", self.write)
        sensors = [name for template in reads for name in template.names]
        written = list(dict.fromkeys(name for template in writes for name in template.names))
        if not 0 < len(sensors) <= MAX_SENSORS or len(set(sensors)) < len(sensors):
            raise BadInput(
                f'link.read: must name 1 to {MAX_SENSORS} sensors once each, as in "rpm: {{speed}}"'
            )
        if writes and not 0 < len(written) <= MAX_ACTUATORS:
            raise BadInput(f'link.write: must name 1 to {MAX_ACTUATORS} actuators, as in "P{{pwm:.0f}}"')
        for template in reads:
            if template.runs_together:
                raise BadInput(f"link.read: {template} has two fields with nothing between them")
        for one, other in () if self.query else permutations(reads, 2):
            if other.parse(one.fill(dict.fromkeys(sensors, 1.0))) is not None:
                raise BadInput(f"link.read: the lines {one} and {other} cannot be told apart")
        return sensors, written or actuators

    def _signals(
        self, group: str, names: Sequence[str], usual_topic: str | None, turns: Mapping[str, float]
    ) -> list[Signal]:
        tables: Mapping[str, SignalTable] = getattr(self, group)
        for name, table in tables.items():
            if name not in names:
                raise BadInput(f"link.{group}.{name:.40}: there is none of that name; {suggest(name, names)}")
            if self.protocol == "lines" and table.model_fields_set - {"scale", "offset"}:
                raise BadInput(f'link.{group}.{name}: with "lines" it takes only a scale and an offset')
        return [
            Signal(
                name,
                table.scale,
                table.offset,
                table.topic or usual_topic or "",
                table.key or (() if table.topic else (name,)),
                table.decimals,
                turns.get(name, 0.0),
            )
            for name, table in ((name, tables.get(name, SignalTable())) for name in names)
        ]

    def _check_topics(self, inputs: Sequence[Signal], outputs: Sequence[Signal], drives: bool) -> None:
        if not all(signal.topic for signal in inputs):
            raise BadInput("link.state_topic: missing; `epochq doctor --link LINK` listens, and suggests it")
        if drives and not all(signal.topic for signal in outputs):
            raise BadInput("link.command_topic: missing; give the topic on which the device takes commands")
        for topic in {signal.topic for signal in inputs} & {signal.topic for signal in outputs}:
            raise BadInput(
                f"link: {topic} is for both readings and commands, so a command would be read back"
            )
        for one, other in [*permutations(inputs, 2), *permutations(outputs, 2)]:
            if one.topic and one.topic == other.topic and one.key == other.key[: len(one.key)]:
                raise BadInput(
                    f"link: {one.name} and {other.name} share {one.topic}, so each needs its own key"
                )
        for signal in outputs:
            if signal.key and not _has_room(self.constants, signal.key):
                raise BadInput(f"link.constants: has the key of {signal.name}, {'.'.join(signal.key)}")
        if len(json.dumps(self.constants)) > _LONGEST_CONSTANTS:
            raise BadInput(f"link.constants: longer than the limit of {_LONGEST_CONSTANTS:,} characters")
        if len(self.stop) > 1:
            raise BadInput('link.stop: with "json" it is one message')


def _templates(key: str, texts: Sequence[str]) -> list[Template]:
    try:
        return [Template(text) for text in texts]
    except ValueError as error:
        raise BadInput(f"link.{key}: {error}; for a brace itself, write {{{{ or }}}}") from None


def _has_room(message: Any, key: Sequence[str]) -> bool:
    first, *rest = key
    return isinstance(message, dict) and (
        first not in message or bool(rest and _has_room(message[first], rest))
    )
