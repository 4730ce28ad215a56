"""Which column of a log holds what."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from epochq.controller.errors import BadInput
from epochq.controller.plant import Spec, actuators_of, readings_of
from epochq.controller.settings import suggest
from epochq.logs.options import ColumnOptions, LogsOptions
from epochq.logs.units import UNITS, conversion

_TIME_NAMES = "time timestamp datetime elapsed elapsedtime stamp t date seconds sec millis ms micros"
_UNIT_BY_TURN = {6: "rad", 360: "deg"}
_WITH_UNIT = re.compile(rf"(.+?)(?:\s*[(\[](.*)[)\]]|[ _/]+({'|'.join(map(re.escape, UNITS))}))", re.I)


class Wanted(NamedTuple):
    name: str
    aliases: tuple[str, ...]
    """What its column may be called, the likeliest first."""
    unit: str = ""
    options: ColumnOptions = ColumnOptions()


class Found(NamedTuple):
    """The task's value is `scale * cell + offset`."""

    place: int
    scale: float | None
    """None if neither the header nor a setting says."""
    offset: float


class Columns:
    """What a plant needs of a log, and what more it can use."""

    def __init__(self, spec: Spec, options: LogsOptions) -> None:
        def wanted(name: str, unit: str, *aliases: str) -> Wanted:
            return Wanted(name, aliases, unit, options.columns.get(name, ColumnOptions()))

        units = [
            sensor.unit or (_UNIT_BY_TURN.get(round(sensor.period), "") if sensor.wraps else "")
            for sensor in spec.sensors
        ]
        self.readings = [
            wanted(name, unit, f"sensor_{name}", name)
            for name, unit in zip(readings_of(spec), units or [""], strict=True)
        ]
        self.commands = [
            wanted(name, "fraction" * bool(most <= 1), f"command_{name}", name)
            for name, most in zip(actuators_of(spec), full_scale(spec), strict=False)
        ] or [wanted("action", "", "action")]
        self.time = wanted("time", "s", *_TIME_NAMES.split())
        self.marks = {
            name: Wanted(name, (name,)) for name in ("episode", "step", "trusted", "reward", "terminated")
        }
        """As in epochq's own export."""
        self.needed = [*self.readings, *self.commands]
        names = [each.name for each in (*self.needed, self.time)]
        for name in options.columns.keys() - names:
            raise BadInput(f"logs.columns.{name}: the task has no such column; {suggest(name, names)}")
        if not spec.judge:  # nothing else says what a black box wants
            self.needed += [self.marks["reward"], self.marks["terminated"]]

    def found_in(self, header: Sequence[str]) -> dict[Wanted, Found]:
        """A column serves once. Those that a setting names are taken first."""
        labels = dict(enumerate(map(_meanings, header)))
        everything = dict.fromkeys([*self.needed, self.time, *self.marks.values()])
        found = {}
        for wanted in sorted(everything, key=lambda each: not (each.options.name or each.options.number)):
            if match := _match(wanted, header, labels):
                (place, unit), options = match, wanted.options
                del labels[place]
                converted = conversion(unit, wanted.unit) if options.scale is None else None
                scale, offset = converted or (options.scale, 0.0)
                found[wanted] = Found(place, scale, offset + options.offset)
        return found

    def all_found_in(self, header: Sequence[str]) -> dict[Wanted, Found]:
        """Refuses a header that lacks a needed column, or has two for it."""
        found = self.found_in(header)
        for wanted in [*self.needed, *[self.time] * bool(self.time.options.name or self.time.options.number)]:
            if wanted not in found:
                raise BadInput(
                    f"no column is called {wanted.options.name or wanted.options.number or wanted.name}; "
                    + f"name its column with logs.columns.{wanted.name}; " * (wanted.name not in self.marks)
                    + f"the log has {', '.join(header)!r:.300}"
                )
            if header.count(twin := header[found[wanted].place]) > 1 and not wanted.options.number:
                raise BadInput(f"two columns are called {twin}; give logs.columns.{wanted.name} its number")
        return found


def full_scale(spec: Spec) -> list[float]:
    """The largest size of each actuator's values."""
    return [max(map(abs, values)) for values in zip(*spec.action_values, strict=True)]


def _match(
    wanted: Wanted, header: Sequence[str], labels: dict[int, dict[str, str]]
) -> tuple[int, str] | None:
    """The place of its column among the `labels`, and the unit there."""
    options = wanted.options
    if options.number:
        return (options.number - 1, "") if options.number - 1 in labels else None
    for alias in [options.name] if options.name else wanted.aliases:
        places = [place for place, meanings in labels.items() if _plain(alias) in meanings]
        if places:
            place = max(places, key=lambda place: header[place] == alias)
            return place, labels[place][_plain(alias)] or alias  # a column called `millis` says its unit
    return None


def _meanings(label: str) -> dict[str, str]:
    """The names that a label may stand for, each with its unit. `Angle (deg)` is an angle in degrees."""
    parts = _WITH_UNIT.fullmatch(label)
    if not parts:
        return {_plain(label): ""}
    return dict.fromkeys(map(_plain, (label, parts[1])), parts[2] or parts[3] or "")


@functools.lru_cache(4096)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
