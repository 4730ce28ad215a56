"""A policy of any kind and size as a small picture: the `map` message."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epochq.controller.errors import BadInput
from epochq.controller.plant import Floats, Spec
from epochq.controller.policy import Policy, TablePolicy
from epochq.controller.settings import suggest
from epochq.slices import action_numbers, cells_of, plane
from epochq.telemetry.messages import MAX_MAP_SIDE, Axis, Map

_CELLS_WITHOUT_BINS = 24

_Plane = tuple[NDArray[Any], dict[str, Any]]
"""The observation in each cell, top row first, and the fields that say what the cells mean."""


def chosen_axes(spec: Spec, names: Sequence[str] | None) -> list[int]:
    """The positions of the sensors that `telemetry.map` names."""
    known = [sensor.name for sensor in spec.sensors]
    for name in names or ():
        if name not in known:
            raise BadInput(f"telemetry.map: the plant has no sensor {name!r:.40}; {suggest(name, known)}")
    if names and names[0] == names[1]:
        raise BadInput("telemetry.map: name two different sensors")
    return [known.index(name) for name in names or ()]


def picture(spec: Spec, policy: Policy, axes: Sequence[int], recent: Floats, episode: int) -> Map:
    """The `recent` rows of readings fix the sensors that are on neither axis."""
    grid, legend = _slice(spec, policy, axes, recent) if spec.sensors else _states(spec)
    rows, columns = grid.shape[:2]
    cells = grid.reshape(rows * columns, *grid.shape[2:])
    actions, values = policy.survey(cells if spec.sensors else cells[cells < spec.states])
    actions = action_numbers(actions, spec.action_values)
    if isinstance(policy, TablePolicy):  # another kind may act well and have no values
        actions = np.where(np.isnan(values), -1, actions)
    blanks = len(cells) - len(values)
    rounded: list[float | None] = [float(f"{value:.4g}") for value in values.tolist()]
    return Map(episode, rows, columns, rounded + [None] * blanks, actions.tolist() + [-1] * blanks, **legend)


def _states(spec: Spec) -> _Plane:
    if layout := spec.layout:
        height, width = len(layout), len(layout[0])
        stride = math.ceil(max(height, width) / MAX_MAP_SIDE)
        states = np.arange(0, height, stride)[:, None] * width + np.arange(0, width, stride)
        return states, {"stride": stride, "cells": "".join(row[::stride] for row in layout[::stride])}
    stride = math.ceil(spec.states / MAX_MAP_SIDE**2)
    shown = math.ceil(spec.states / stride)
    width = math.ceil(math.sqrt(shown))
    return np.arange(math.ceil(shown / width) * width).reshape(-1, width) * stride, {"stride": stride}


def _slice(spec: Spec, policy: Policy, axes: Sequence[int], recent: Floats) -> _Plane:
    recent = np.sort(recent, axis=0) if len(recent) else np.zeros((1, len(spec.sensors)))
    usual = recent[len(recent) // 2]
    cells = cells_of(policy, spec.sensors, recent, _CELLS_WITHOUT_BINS)
    finest_last = sorted(range(len(cells)), key=lambda axis: (cells[axis].are_bins, len(cells[axis].edges)))
    axes = axes or sorted(finest_last[-2:])
    held = {sensor.name: float(usual[axis]) for axis, sensor in enumerate(spec.sensors) if axis not in axes}
    legend: dict[str, Any] = {"held": held}
    sweeps = {}
    for name, order, axis in zip("xy", (1, -1), axes, strict=False):
        shown = cells[axis].thinned(MAX_MAP_SIDE)
        legend[name] = Axis(spec.sensors[axis].name, list(shown.edges), spec.sensors[axis].unit)
        sweeps[axis] = shown.centres[::order]
    return plane(usual, sweeps), legend
