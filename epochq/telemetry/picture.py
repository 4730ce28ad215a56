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
from epochq.slices import cell_edges, plane, thinned
from epochq.telemetry.messages import MAX_MAP_SIDE, Axis, Map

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


def nearest_actions(spec: Spec, commands: Floats) -> NDArray[np.intp]:
    """For each row of actuator values, the number of the declared action that is most like it."""
    declared = np.array(spec.action_values)
    scale = np.ptp(declared, axis=0).clip(1e-12)
    return np.array([np.linalg.norm((declared - row) / scale, axis=1).argmin() for row in commands])


def picture(spec: Spec, policy: Policy, axes: Sequence[int], recent: Floats, episode: int) -> Map:
    """The `recent` rows of readings fix the sensors that are on neither axis."""
    grid, legend = _slice(spec, policy, axes, recent) if spec.sensors else _states(spec)
    rows, columns = grid.shape[:2]
    cells = grid.reshape(rows * columns, *grid.shape[2:])
    actions, values = policy.survey(cells if spec.sensors else cells[cells < spec.states])
    actions = nearest_actions(spec, actions) if actions.ndim > 1 else actions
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
    edges = cell_edges(policy, recent)
    axes = axes or sorted(sorted(range(len(edges)), key=lambda axis: len(edges[axis]))[-2:])
    held = [axis for axis in range(len(edges)) if axis not in axes]
    legend: dict[str, Any] = {"held": {spec.sensors[axis].name: float(usual[axis]) for axis in held}}
    sweeps = {}
    for name, order, axis in zip("xy", (1, -1), axes, strict=False):
        shown, readings = thinned(edges[axis], MAX_MAP_SIDE)
        legend[name] = Axis(spec.sensors[axis].name, list(shown), spec.sensors[axis].unit)
        sweeps[axis] = readings[::order]
    return plane(usual, sweeps), legend
