"""Plays the protocol's test conversation to a program, in the lines that docs/protocol.md describes."""

import json
import math
import subprocess
from collections.abc import Sequence
from importlib.resources import files
from itertools import zip_longest

from epochq.controller.errors import BadInput, PlantFault
from epochq.drivers import device

TEXT = files("epochq.drivers").joinpath("vectors.json").read_text("utf-8")

_PATIENCE_S = 30


def replay(program: Sequence[str]) -> int:
    """The number of rows, if the program got every one right."""
    rows = json.loads(TEXT)["conversation"]
    script = "".join(f"{row['time_us']} {row.get('button', False):d} {row['send']}\n" for row in rows)
    try:
        done = subprocess.run(program, input=script.encode(), stdout=subprocess.PIPE, timeout=_PATIENCE_S)
    except OSError as error:
        raise BadInput(f"cannot run {program[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise PlantFault(
            f"{program[0]} did not exit within {_PATIENCE_S} s of the end of its input"
        ) from None
    lines = done.stdout.decode(errors="replace").splitlines()[: len(rows)]
    for row, line in zip_longest(rows, lines):
        drive = row["drive"][0] if row["drive"] else math.nan
        expected = f"{getattr(device, row['state'])} {drive} {row['reply']}".strip()
        if line is None or _tidied(line) != expected:
            got = "nothing" if line is None else f"{line!r:.600}"
            raise PlantFault(
                f"at {row['time_us'] // 1000} ms ({row['what']}): expected {expected!r}, got {got}"
            )
    return len(rows)


def _tidied(line: str) -> str:
    """Languages differ in how they write a number, and in the case of hex."""
    try:
        state, drive, *reply = line.lower().split()
        return " ".join([state, str(float(drive)), *reply])
    except ValueError:
        return line
