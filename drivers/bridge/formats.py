"""How numbers are written in a line of text or a JSON message, and read from one. There is no I/O here."""

import copy
import json
import re
import string
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from epochq.drivers.bridge.orders import Signal
from epochq.drivers.protocol import LARGEST_FLOAT

LONGEST_LINE, LONGEST_MESSAGE = 1024, 16_384
NUMBER = r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?+"
NAME = r"[A-Za-z][A-Za-z0-9_]{0,31}"

_SPEC = re.compile(r"(?P<sign>\+?)(?P<width>[0-9]{0,2})(?:d|(?P<precision>\.[0-9])?(?P<kind>[efg]))")
_ANY_WORD = r"[\w.+-]++"
_BARE_NUMBER = re.compile(rf"\s*+{NUMBER}\s*+")


class Format(ABC):
    """`str(format)` names it in messages."""

    names: Sequence[str]

    @abstractmethod
    def parse(self, data: bytes) -> list[float] | None:
        """A number for each name, or None unless all are there and all could be readings."""

    @abstractmethod
    def fill(self, values: Mapping[str, float]) -> bytes: ...


class Template(Format):
    """A line such as `rpm: {speed}`. A field is a name and perhaps a number format; nothing is evaluated."""

    def __init__(self, text: str) -> None:
        """Raises `ValueError`, with the cause."""
        self._text = text
        self._parts = list(string.Formatter().parse(text))
        self.names = [name for _, name, _, _ in self._parts if name]
        pattern = ""
        for literal, name, spec, conversion in self._parts:
            if conversion or (name and not re.fullmatch(NAME, name)):
                raise ValueError(f"a field is a plain name, as in {{speed}}, not {name!r:.40}")
            if spec and not _SPEC.fullmatch(spec):
                raise ValueError(f"a number's format is like .0f, +.2f or 03d, not {spec!r:.40}")
            pattern += "".join(rf"\s*+{re.escape(word)}" for word in literal.split())
            if name is not None:
                gap = r"\s++" if literal.isspace() and pattern else r"\s*+"
                pattern += gap + (f"({NUMBER})" if name else _ANY_WORD)
        self._pattern = re.compile(rf"{pattern}\s*+".encode())

    def __str__(self) -> str:
        return repr(self._text)

    @property
    def runs_together(self) -> bool:
        """Whether two fields have nothing between them, so that a reader cannot tell where one ends."""
        pairs = zip(self._parts, self._parts[1:], strict=False)
        return any(first[1] is not None and not second[0] for first, second in pairs)

    def parse(self, data: bytes) -> list[float] | None:
        match = self._pattern.fullmatch(data)
        return match and _plausible(map(float, match.groups()))

    def fill(self, values: Mapping[str, float]) -> bytes:
        return "".join(
            literal + ("" if name is None else _written(values[name] if name else 0, spec))
            for literal, name, spec, _ in self._parts
        ).encode()


class JsonMessage(Format):
    """The signals of one topic. `constants` are further fields, the same in every message written."""

    def __init__(self, signals: Sequence[Signal], constants: Mapping[str, Any]) -> None:
        self.names = [signal.name for signal in signals]
        self._signals, self._constants = signals, constants

    def __str__(self) -> str:
        keys = ", ".join(".".join(signal.key) for signal in self._signals)
        return f"a number at each of the keys {keys}" if keys else "a bare number"

    def parse(self, data: bytes) -> list[float] | None:
        if len(data) > LONGEST_MESSAGE:
            return None
        try:
            if not self._signals[0].key:
                return _plausible([number_in(data.decode())])
            message = json.loads(data)
            return _plausible(number_in(_found(message, signal.key)) for signal in self._signals)
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            return None

    def fill(self, values: Mapping[str, float]) -> bytes:
        message = copy.deepcopy(dict(self._constants))
        for signal in self._signals:
            text = _written(values[signal.name], "" if signal.decimals is None else f".{signal.decimals}f")
            if not signal.key:
                return text.encode()
            holder = message
            for part in signal.key[:-1]:
                holder = holder.setdefault(part, {})
            holder[signal.key[-1]] = json.loads(text)
        return json.dumps(_with_arrays(message), separators=(",", ":")).encode()


def by_topic(signals: Sequence[Signal], constants: Mapping[str, Any]) -> dict[str, Format]:
    topics = dict.fromkeys(signal.topic for signal in signals if signal.topic)
    return {topic: JsonMessage([s for s in signals if s.topic == topic], constants) for topic in topics}


def number_in(value: object) -> float:
    """A JSON number, or text that holds nothing else. Raises `ValueError`."""
    if type(value) in (int, float) or (isinstance(value, str) and _BARE_NUMBER.fullmatch(value)):
        return float(value)  # type: ignore[arg-type]
    raise ValueError("not a number")


def shown(data: bytes) -> str:
    """For a message: short, and with nothing in it that a terminal would obey."""
    return repr(data[:200].decode(errors="replace")) + "..." * (len(data) > 200)


class LineSplitter:
    """Finds the lines in a stream of bytes, in bounded memory. One that is too long comes out cut short."""

    def __init__(self, newline: str = "\n") -> None:
        self._ending = re.compile(b"|".join(re.escape(end.encode()) for end in (newline, "\r", "\n") if end))
        self.unfinished = b""

    def feed(self, data: bytes) -> list[bytes]:
        *lines, unfinished = self._ending.split(self.unfinished + data)
        self.unfinished = unfinished[: LONGEST_LINE + 1]
        return [line for line in lines if line.strip() or len(line) > LONGEST_LINE]


def _plausible(numbers: Iterable[float]) -> list[float] | None:
    found = list(numbers)
    return found if all(abs(number) <= LARGEST_FLOAT for number in found) else None


def _written(value: float, spec: str | None) -> str:
    """Never `-0`. With no format there is no exponent either, which a sketch's `parseFloat` would misread."""
    value = float(f"{value:.7g}")  # all that the wire's 32-bit floats hold
    if not (match := _SPEC.fullmatch(spec or "")):
        return f"{value:z.9f}".rstrip("0").rstrip(".") if abs(value) < 1e3 else f"{value:.15g}"
    precision = (match["precision"] or "") if match["kind"] else ".0"
    return format(value, f"{match['sign']}z{match['width']}{precision}{match['kind'] or 'f'}")


def _found(message: Any, key: Sequence[str]) -> Any:
    for part in key:
        message = message[int(part) if isinstance(message, list) else part]
    return message


def _with_arrays(value: Any) -> Any:
    """The keys `wheels.0` and `wheels.1` make an array."""
    if not isinstance(value, dict):
        return value
    indices = [str(index) for index in range(len(value))]
    if value and value.keys() == set(indices):
        return [_with_arrays(value[index]) for index in indices]
    return {key: _with_arrays(inner) for key, inner in value.items()}
