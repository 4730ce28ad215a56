"""Pieces of C, for the writers of headers."""

import re
from collections.abc import Iterable, Mapping
from importlib.resources import files
from string import Template

import numpy as np


def filled(templates: Iterable[str], fields: Mapping[str, object]) -> str:
    """The named files of templates/, one after another."""
    text = "\n".join(
        (files(__package__) / "templates" / f"{name}.h.in").read_text("ascii") for name in templates
    )
    return Template(text).substitute(fields)


def literal(value: np.float32) -> str:
    return f"{float(value):.8e}f".replace("inff", "INFINITY")


def array(items: Iterable[str], per_line: int) -> str:
    texts = list(items) or ["0"]  # C has no empty arrays
    return ",\n    ".join(",".join(texts[i : i + per_line]) for i in range(0, len(texts), per_line))


def listing(names: list[str], title: str) -> str:
    lines = [f"\n *   {number}  {comment(name)}" for number, name in enumerate(names)]
    return f"\n * {title}:{''.join(lines)}" if lines else ""


def comment(text: str) -> str:
    """With nothing that could end a comment, open one, or join two lines."""
    return re.sub(r"[^\w .,:()/^%+-]", "_", text, flags=re.A)
