"""All that a bridge is told about its rig. It was checked before, as a [link] table."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class Signal:
    """A sensor or an actuator. Its number is scaled on the way from the sender to the receiver."""

    name: str
    scale: float = 1.0
    offset: float = 0.0
    topic: str = ""
    key: Sequence[str] = ()
    """The way down to it in a JSON message. Empty for a bare number."""
    decimals: int | None = None
    turn: float = 0.0
    """A whole turn, for a sensor that wraps."""

    def scaled(self, sent: float) -> float:
        return sent * self.scale + self.offset

    def unscaled(self, received: float) -> float:
        return (received - self.offset) / self.scale


@dataclass(frozen=True, kw_only=True)
class Orders:
    """The fields that have no note are the [link] table's."""

    protocol: str
    """`lines`, `json` or `driver`."""
    url: str
    sensors: Sequence[Signal]
    actuators: Sequence[Signal]
    period_s: float | None
    """Of the tick. None without a task."""
    connect_s: float
    baud: int
    reset: str | None = None
    silence_s: float | None = None
    read: Sequence[str] = ()
    write: Sequence[str] = ()
    query: Sequence[str] = ()
    open: Sequence[str] = ()
    stop: Sequence[str] = ()
    newline: str = "\n"
    boot_s: float = 0.0
    constants: Mapping[str, Any] = field(default_factory=dict)

    def to_line(self) -> bytes:
        return json.dumps(asdict(self)).encode() + b"\n"

    @classmethod
    def from_line(cls, line: bytes) -> Self:
        fields = json.loads(line)
        for group in ("sensors", "actuators"):
            fields[group] = [Signal(**signal) for signal in fields[group]]
        return cls(**fields)
