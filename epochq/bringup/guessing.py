"""From what an unknown device was heard to say, to a [link] table that reads it. There is no I/O here."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from epochq.drivers.bridge.formats import LONGEST_LINE, LONGEST_MESSAGE, NUMBER, Template, number_in, shown
from epochq.drivers.device import MAX_SENSORS
from epochq.plants.link_table import LinkTable
from epochq.plants.task import Task

# The digits in "T1: 20" and "A0 512" belong to a label, and those in "X12 Y13" do not.
_TOKEN = re.compile(rf"""(?P<label>[A-Za-z_]++[0-9]\w*+(?=["']?\s*[:=]|\s+[-+.0-9]))|(?P<number>{NUMBER})""")
_LAST_WORD = re.compile(r"([A-Za-z]\w*)\W*$", re.ASCII)
_DEEPEST = 8
_KEPT = ("newline", "open", "query")

Shape = tuple[str, ...]
"""The text around a line's numbers."""


def lines_table(given: LinkTable, baud: int, lines: Sequence[bytes], task: Task | None) -> str | None:
    """None unless some kind of line with numbers in it came again and again."""
    kinds = defaultdict[Shape, list[bytes]](list)
    for line in lines:
        if len(shape := _shape(line)) > 1:
            kinds[tuple(text.strip() for text in shape)].append(line)  # padding varies with a number's width
    least = max(2, max(map(len, kinds.values()), default=0) / 2)  # the rarer ones are banners and debug lines
    examples = [kind[-1] for kind in kinds.values() if len(kind) >= least]
    if not (shapes := [_shape(line) for line in examples]):
        return None
    labels = [word[1] if (word := _LAST_WORD.search(text)) else "" for shape in shapes for text in shape[:-1]]
    names = iter(_names(labels, task))
    reads = [
        "".join(f"{_escaped(text)}{{{next(names)}}}" for text in shape[:-1]) + _escaped(shape[-1])
        for shape in shapes
    ]
    reads = [text for text in reads if Template(text).names]
    write = ",".join(f"{{{name}}}" for name in (task.actuators if task else ["motor"]))
    return "\n".join(
        [
            *(f"# The device sends lines like {shown(line)}" for line in examples),
            "[link]",
            f"url = {_toml(given.url)}",
            f"baud = {baud}",
            'protocol = "lines"',
            *(f"{key} = {_toml(getattr(given, key))}" for key in _KEPT if key in given.model_fields_set),
            f"read = {_toml(reads if len(reads) > 1 else reads[0])}  # name each field as the task names it",
            f"# write = {_toml(write)}  # to drive it, give the line that it takes",
        ]
    )


def json_table(url: str, messages: Mapping[str, bytes], task: Task | None) -> str | None:
    """`messages` has one of each topic, the likeliest first. None unless some message holds a number."""
    found = [(topic, key) for topic, payload in messages.items() for key in _keys(payload)]
    labels = [_label(topic, key) for topic, key in found]
    sensors = {name: place for name, place in zip(_names(labels, task), found, strict=True) if name}
    if not sensors:
        return None
    state_topic = next((topic for topic, key in sensors.values() if key), None)
    rows = [
        *(f"# {topic!r} carries {shown(payload)}" for topic, payload in messages.items()),
        f"# The table reads {', '.join(sensors)}. Name each as the task names it, and drop those it lacks.",
        "[link]",
        f"url = {_toml(url)}",
        'protocol = "json"',
        *([f"state_topic = {_toml(state_topic)}"] if state_topic else []),
    ]
    for name, (topic, key) in sensors.items():
        fields = [f"topic = {_toml(topic)}"] * (topic != state_topic)
        if key:
            fields.append(f"key = {_toml(list(key) if any('.' in part for part in key) else '.'.join(key))}")
        if (topic, key) != (state_topic, (name,)):
            rows.append(f"sensors.{name} = {{ {', '.join(fields)} }}")
    return "\n".join(
        [*rows, '# command_topic = "..."  # to drive it, give the topic that it takes commands on']
    )


def _shape(line: bytes) -> Shape:
    text = " ".join(line.decode(errors="replace").split())
    if len(line) > LONGEST_LINE or "\ufffd" in text or not text.isprintable():
        return ()
    numbers = [token.span() for token in _TOKEN.finditer(text) if token["number"]]
    edges = [0, *(edge for span in numbers for edge in span), len(text)]
    shape = tuple(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    return shape if all(shape[1:-1]) else ()


def _names(labels: Sequence[str], task: Task | None) -> list[str]:
    """One for each label: a task's own where they fit, and empty for a number that is to be left out."""
    wanted = {sensor.name.lower(): sensor.name for sensor in task.sensors} if task else {}
    lowered = [label.lower() for label in labels]
    if wanted and wanted.keys() <= set(lowered):
        return [wanted.pop(label, "") for label in lowered]
    if len(wanted) == len(labels):
        return list(wanted.values())
    names = [re.sub(r"[^A-Za-z0-9_]", "_", label).lstrip("_0123456789")[:28] for label in labels]
    names = [
        name if name and names.count(name) == 1 else f"{name or 'value'}{place}"
        for place, name in enumerate(names, 1)
    ]
    return names[:MAX_SENSORS] + [""] * (len(names) - MAX_SENSORS)


def _keys(payload: bytes) -> list[tuple[str, ...]]:
    try:
        return list(_numbers_in(json.loads(payload), ())) if len(payload) <= LONGEST_MESSAGE else []
    except (ValueError, RecursionError):
        return []


def _numbers_in(value: Any, key: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if not isinstance(value, dict | list):
        with contextlib.suppress(ValueError, OverflowError):
            number_in(value)
            yield key
    elif len(key) < _DEEPEST:
        for part, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _numbers_in(inner, (*key, str(part)))


def _label(topic: str, key: Sequence[str]) -> str:
    *before, last = [*topic.split("/"), *key]
    return before[-1] + last if last.isdigit() and before else last


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _toml(value: str | list[str]) -> str:
    """TOML has JSON's strings and arrays. Those that a terminal might obey are written as escapes."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in text)
