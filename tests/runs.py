"""Making run folders, and telling whether two are the same."""

import contextlib
import os
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

import epochq
from epochq.store.folder import RunFolder

SLIPPERY = {"plant.slip": 0.2}


class Counter(epochq.Simulation):
    """Counts the steps of an episode, for `length` of them."""

    def __init__(self, length=5, rate_hz=1000.0):
        self.spec = epochq.Spec(states=8, actions=2, rate_hz=rate_hz, max_steps=length)

    def start(self):
        self.steps = 0
        return 0

    def step(self, action):
        self.steps += 1
        return epochq.Step(self.steps % 8, float(action))


def learning(path):
    return {name: array.tobytes() for name, array in _comparable(RunFolder(path).checkpoint().learner)}


def fingerprint(path):
    """All that one seed decides: episodes, ticks, and every array of the learner."""
    run, ticks_crc = epochq.open_run(path), 0
    with run.tick_log.snapshot() as ticks:
        for rows in ticks.chunks():
            ticks_crc = zlib.crc32(rows.tobytes(), ticks_crc)
    return {
        **{name: zlib.crc32(run.episode_rows[name].tobytes()) for name in ("steps", "reward", "outcome")},
        "ticks": ticks_crc,
        **{f"policy.{name}": zlib.crc32(array.tobytes()) for name, array in _comparable(run.policy.arrays())},
        **{f"learner.{name}": zlib.crc32(data) for name, data in learning(path).items()},
    }


def contents(path):
    return {file.relative_to(path): file.read_bytes() for file in path.rglob("*") if file.is_file()}


@contextlib.contextmanager
def crashing(out):
    """Yields a list, which gets a copy of the folder from just before each change to it."""
    crashes = []

    def copying(call):
        def copy_then_call(file, *arguments, **options):
            if not isinstance(file, Path) or file.is_relative_to(out):  # a cold kernel cache has files too
                crashes.append(shutil.copytree(out, out.with_name(str(len(crashes)))))
            return call(file, *arguments, **options)

        return copy_then_call

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in ((os, "fsync"), (Path, "replace"), (Path, "touch"), (Path, "unlink")):
            patch.setattr(owner, name, copying(getattr(owner, name)))
        yield crashes


def flip(path, offset=None):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if offset is None else offset] ^= 1
    path.write_bytes(data)


def _comparable(arrays):
    # Field by field, since the padding between fields holds nothing.
    for name, array in arrays.items():
        for field in array.dtype.names or [None]:
            yield (f"{name}.{field}", np.array(array[field])) if field else (name, array)
