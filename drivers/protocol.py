"""The host's half of the wire protocol, with no I/O. docs/protocol.md gives the rules.

Framing and the constants live in `drivers.device`, because that file has to stand alone on a board.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from epochq.drivers import device
from epochq.drivers.device import HEADER, HEADER_BYTES, frame
from epochq.drivers.errors import BadLink

LARGEST_FLOAT = 3.4e38
STALE = 255
"""A `cause` that only a bridge sends, while armed: these readings are older than they should be."""

header = struct.Struct(HEADER)
_STAMPED = struct.Struct(HEADER + "I")
_WELCOME = struct.Struct("<" + device.WELCOME_FIELDS)
_SAMPLE = struct.Struct("<" + device.SAMPLE_FIELDS)
_FLOATS = [struct.Struct(f"<{count}f") for count in range(device.MAX_SENSORS + 1)]
_READINGS_AT = HEADER_BYTES + _SAMPLE.size


class Welcome(NamedTuple):
    """A device's account of itself."""

    number: int
    state: int
    can_reset: bool
    boot: int
    turn: int
    time_us: int
    sensors: tuple[str, ...]
    actuators: tuple[str, ...]


class Sample(NamedTuple):
    number: int
    """Of the request that this answers."""
    state: int
    cause: int
    """Why the device last became safe."""
    time_us: int
    """On the device's clock, which wraps at 32 bits."""
    applied: int
    """The number of the command in force, or 0 for none."""
    since_us: int
    """When that command took effect."""
    readings: tuple[float, ...]
    """In the order of `Welcome.sensors`."""


def request(kind: int, host: int, number: int, stamp: int, body: bytes = b"") -> bytes:
    """Any frame from the host. `stamp` is the newest device time that the host has seen."""
    if kind == device.HELLO:
        return frame(header.pack(kind, host, number) + bytes([device.VERSION]))
    return frame(_STAMPED.pack(kind, host, number, stamp) + body)


def ticket(welcome: Welcome, watchdog_s: float) -> bytes:
    """The body of ARM or RELEASE."""
    return struct.pack(device.TICKET, 0, welcome.boot, welcome.turn, round(watchdog_s * 1000))[4:]


def values(actuators: Sequence[float]) -> bytes:
    """The body of COMMAND or EXCHANGE."""
    return _FLOATS[len(actuators)].pack(*actuators)


def read_welcome(message: bytes, number: int) -> Welcome:
    body = message[HEADER_BYTES:]
    if body and body[0] != device.VERSION:
        raise BadLink(
            f"the device speaks protocol version {body[0]} and this epochq speaks {device.VERSION}; "
            "flash it with the firmware that `epochq init` writes"
        )
    text = body[_WELCOME.size :].decode(errors="replace")
    groups = [tuple(name.strip() for name in group.split(",")) for group in text.split(";")]
    if len(groups) != 2 or not all(name and name.isprintable() for group in groups for name in group):
        raise BadLink(f"the device's names are not like 'sensor,sensor;actuator': {text!r:.80}")
    sensors, actuators = groups
    if len(sensors) > device.MAX_SENSORS or len(actuators) > device.MAX_ACTUATORS:
        raise BadLink(
            f"a device has at most {device.MAX_SENSORS} sensors and {device.MAX_ACTUATORS} actuators"
        )
    if any(len(set(group)) < len(group) for group in groups):
        raise BadLink(f"the device gives one name twice: {text}")
    _, state, flags, boot, turn, time_us = _WELCOME.unpack_from(body)
    return Welcome(number, state, bool(flags & device.CAN_RESET), boot, turn, time_us, sensors, actuators)


def is_for_the_owner(message: bytes) -> bool:
    """Whether this is a sample for the host that has armed the device. All others are told BUSY."""
    is_sample = message[0] == device.SAMPLE and len(message) > HEADER_BYTES
    return is_sample and device.ARMED <= message[HEADER_BYTES] <= device.RUNNING


def read_sample(message: bytes, number: int, sensors: int) -> Sample | None:
    """None unless the message holds exactly `sensors` readings."""
    if len(message) != _READINGS_AT + 4 * sensors:
        return None
    state, cause, time_us, applied, since_us = _SAMPLE.unpack_from(message, HEADER_BYTES)
    readings = _FLOATS[sensors].unpack_from(message, _READINGS_AT)
    return Sample(number, state, cause, time_us, applied, since_us, readings)
