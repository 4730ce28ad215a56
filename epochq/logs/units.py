"""The units that a log's header may name, and how to convert between them."""

import math
from typing import NamedTuple


class Unit(NamedTuple):
    quantity: str
    size: float
    zero: float = 0.0


_SPELLINGS = {
    "s sec secs seconds": Unit("time", 1.0),
    "ms msec millis milliseconds": Unit("time", 1e-3),
    "us μs usec micros microseconds": Unit("time", 1e-6),
    "ns nanoseconds": Unit("time", 1e-9),
    "min minutes": Unit("time", 60.0),
    "h hours": Unit("time", 3600.0),
    "rad radians": Unit("angle", 1.0),
    "deg degrees °": Unit("angle", math.pi / 180),
    "rad/s": Unit("spin", 1.0),
    "deg/s °/s dps": Unit("spin", math.pi / 180),
    "rpm": Unit("spin", math.tau / 60),
    "m": Unit("length", 1.0),
    "cm": Unit("length", 0.01),
    "mm": Unit("length", 0.001),
    "m/s": Unit("speed", 1.0),
    "cm/s": Unit("speed", 0.01),
    "mm/s": Unit("speed", 0.001),
    "°c degc c": Unit("temperature", 1.0),
    "°f degf f": Unit("temperature", 5 / 9, -160 / 9),
    "k": Unit("temperature", 1.0, -273.15),
    "fraction": Unit("share", 1.0),
    "% pct percent": Unit("share", 0.01),
}
UNITS = {spelling: unit for spellings, unit in _SPELLINGS.items() for spelling in spellings.split()}


def conversion(given: str, wanted: str) -> tuple[float, float] | None:
    """The scale and the offset, if both units are known and of one quantity."""
    source, target = (UNITS.get(unit.strip().casefold()) for unit in (given, wanted))
    if not (source and target and source.quantity == target.quantity):
        return None
    return source.size / target.size, (source.zero - target.zero) / target.size
