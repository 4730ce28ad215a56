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
from epochq.telemetry.messages import MAX_MAP_SIDE, MAX_SENSORS, Axis, Map

_Plane = tuple[NDArray[Any], dict[str, Any]]
"""The observation in each cell, top row first, and the fields that say what the cells mean."""

_CELLS_WITHOUT_A_TABLE = 24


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
    plane, legend = _slice(spec, policy, axes, recent) if spec.sensors else _states(spec)
    rows, columns = plane.shape[:2]
    cells = plane.reshape(rows * columns, *plane.shape[2:])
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
    edges = (
        policy.edges if isinstance(policy, TablePolicy) else list(map(_edges_around, recent[0], recent[-1]))
    )
    axes = axes or sorted(sorted(range(len(edges)), key=lambda axis: len(edges[axis]))[-2:])
    held = [axis for axis in range(len(edges)) if axis not in axes][:MAX_SENSORS]
    legend: dict[str, Any] = {"held": {spec.sensors[axis].name: float(usual[axis]) for axis in held}}
    plane = usual[None, None]
    for name, direction, axis in zip("xy", (1, 0), axes, strict=False):
        sensor, stride = spec.sensors[axis], math.ceil((len(edges[axis]) + 1) / MAX_MAP_SIDE)
        legend[name] = Axis(sensor.name, list(edges[axis][stride - 1 :: stride]), sensor.unit)
        readings = _middles(edges[axis])[::stride]
        plane = plane.repeat(len(readings), direction)
        plane[..., axis] = readings if direction else readings[::-1, None]
    return plane, legend


def _edges_around(low: float, high: float) -> list[float]:
    margin = (high - low) / 2 or 1.0
    return list(np.linspace(low - margin, high + margin, _CELLS_WITHOUT_A_TABLE - 1))


def _middles(edges: Sequence[float]) -> Floats:
    """A reading in each bin. The outer two have no middle, and get one just past their edge."""
    bounds = np.array(edges or [0.0])
    inner = bounds[:-1] / 2 + bounds[1:] / 2
    return np.array([np.nextafter(bounds[0], -np.inf), *inner, bounds[-1]][: len(edges) + 1])
