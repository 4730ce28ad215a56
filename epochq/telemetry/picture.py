"""A table of any size and shape as a small picture: the `map` message."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epochq.controller.errors import BadInput
from epochq.controller.plant import Floats, Spec
from epochq.controller.policy import Policy, TablePolicy
from epochq.controller.settings import suggest
from epochq.telemetry.messages import MAX_MAP_SIDE, MAX_SENSORS

_Plane = tuple[NDArray[np.intp], dict[str, Any]]
"""The state in each cell, top row first, and the fields that say what the cells mean."""


def chosen_axes(spec: Spec, names: Sequence[str] | None) -> list[int]:
    """The positions of the sensors that `telemetry.map` names."""
    known = [sensor.name for sensor in spec.sensors]
    for name in names or ():
        if name not in known:
            raise BadInput(f"telemetry.map: the plant has no sensor {name!r:.40}; {suggest(name, known)}")
    if names and names[0] == names[1]:
        raise BadInput("telemetry.map: name two different sensors")
    return [known.index(name) for name in names or ()]


def picture(spec: Spec, policy: Policy, axes: Sequence[int], readings: Floats) -> dict[str, Any]:
    """`readings` is a typical observation. It fixes the sensors that are on neither axis."""
    assert isinstance(policy, TablePolicy)
    if policy.edges:
        states, legend = _slice(spec, policy, axes, readings)
    else:
        states, legend = _grid(spec.layout) if spec.layout else _wrapped(len(policy.actions))
    inside = states < len(policy.actions)
    values = np.where(inside, policy.values[states * inside], np.nan)
    actions = np.where(np.isnan(values), -1, policy.actions[states * inside])
    return legend | {
        "rows": states.shape[0],
        "columns": states.shape[1],
        "values": [float(f"{value:.4g}") for value in values.ravel().tolist()],
        "actions": actions.ravel().tolist(),
    }


def _stride(cells: int) -> int:
    return math.ceil(cells / MAX_MAP_SIDE)


def _grid(layout: Sequence[str]) -> _Plane:
    height, width = len(layout), len(layout[0])
    stride = _stride(max(height, width))
    states = np.arange(0, height, stride)[:, None] * width + np.arange(0, width, stride)
    return states, {"stride": stride, "cells": "".join(row[::stride] for row in layout[::stride])}


def _wrapped(count: int) -> _Plane:
    stride = math.ceil(count / MAX_MAP_SIDE**2)
    shown = math.ceil(count / stride)
    width = math.ceil(math.sqrt(shown))
    return np.arange(math.ceil(shown / width) * width).reshape(-1, width) * stride, {"stride": stride}


def _slice(spec: Spec, policy: TablePolicy, axes: Sequence[int], readings: Floats) -> _Plane:
    shape = [len(edges) + 1 for edges in policy.edges]
    axes = axes or sorted(sorted(range(len(shape)), key=shape.__getitem__)[-2:])
    origin = policy.state(readings)
    offsets, legend = [np.zeros(1, np.intp)] * 2, dict[str, Any]()
    for position, axis in enumerate(axes):
        stride, step = _stride(shape[axis]), math.prod(shape[axis + 1 :])
        origin -= origin // step % shape[axis] * step
        offsets[position] = np.arange(0, shape[axis], stride) * step
        sensor = spec.sensors[axis]
        edges = policy.edges[axis][stride - 1 :: stride]
        legend["xy"[position]] = {"name": sensor.name, "unit": sensor.unit, "edges": list(edges)}
    held = [axis for axis in range(len(shape)) if axis not in axes][:MAX_SENSORS]
    legend["held"] = {spec.sensors[axis].name: float(readings[axis]) for axis in held}
    return origin + offsets[1][::-1, None] + offsets[0], legend
