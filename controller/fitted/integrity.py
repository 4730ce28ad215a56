"""Kernels trust every size and index, so a controller from a file is checked first."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epochq.controller.fitted.model import Layout
from epochq.controller.fitted.table import MOST_AXES, MOST_TICKS_AHEAD
from epochq.controller.fitted.terms import FACTOR, PRODUCT
from epochq.controller.fitted.tick import Controller


def check(controller: Controller) -> None:
    """Raises `ValueError` unless its parts fit each other."""
    model, layout = controller.model, controller.model.layout
    _require(model.first.ndim == 1 and len(model.first) > 1 and model.first[0] == 1 and layout.actuators > 0)
    _require(layout == Layout.of(np.diff(model.first), layout.actuators))
    _require((model.size - layout.history) % layout.actuators == 0)
    _require((model.terms.factors.dtype, model.terms.products.dtype) == (FACTOR, PRODUCT))
    _require(all(array.shape == shape for array, shape in _shapes(controller)))
    _require(all(array.shape == shape for array, shape in _tracker_shapes(controller)))
    _require(all(np.all((low <= indices) & (indices < end)) for indices, low, end in _bounds(controller)))


def _require(sound: bool) -> None:
    if not sound:
        raise ValueError("the saved controller is not whole")


def _shapes(controller: Controller) -> list[tuple[NDArray[Any], tuple[int, ...]]]:
    commands, model, estimator, regulator, table, *_ = controller
    layout, grid, tabled = model.layout, table.grid, regulator.reach != math.inf
    channels, actuators, differences = len(model.values), layout.actuators, layout.drive - 1
    each_actuator = commands.middle, commands.half_range, commands.low, commands.high, commands.off
    return [
        *((array, (array.size,)) for array in (model.terms.factors, model.terms.products)),
        *(
            (array, (channels,))
            for array in (*model.channels, model.inertia.swings, estimator.jumps, estimator.noises)
        ),
        *((array, (actuators,)) for array in (*each_actuator, *model.drive, commands.limits.steps)),
        *((array, (tabled * min(differences, MOST_AXES),)) for array in (grid.counts, grid.periods)),
        (commands.levels, (max(len(commands.levels), 1), actuators)),
        (model.midway, (channels, layout.drive)),
        *((array, (layout.sines, channels)) for array in (estimator.gain, estimator.quiet_gain)),
        (regulator.rest, (model.size,)),
        (regulator.gain, (actuators, model.size)),
        (regulator.curvature, (actuators, actuators)),
        (regulator.cost, (differences, differences)),
        (grid.nodes, (len(grid.counts), grid.counts.max(initial=0))),
        (table.worth, (max(len(table.worth), tabled), tabled * grid.counts.prod())),
    ]


def _tracker_shapes(controller: Controller) -> list[tuple[NDArray[Any], tuple[int, ...]]]:
    tracker, model = controller.tracker, controller.model
    count, actuators = len(tracker.channels), model.layout.actuators
    inputs = count + model.size - tracker.lead * actuators
    _require(count <= actuators and inputs > count + model.layout.history)
    return [
        *((array, (count,)) for array in (tracker.channels, tracker.low, tracker.high)),
        *((array, (count,)) for array in (tracker.knees, tracker.caps, tracker.ripples)),
        (tracker.gains, (count, *tracker.gains.shape[1:2], actuators, inputs) if count else (0,) * 4),
        (tracker.idling, (actuators, actuators) if tracker.idling.size else (0, 0)),
    ]


def _bounds(controller: Controller) -> list[tuple[NDArray[Any], float, float]]:
    model, table, terms = controller.model, controller.table, controller.model.terms
    tracker = controller.tracker
    sensors = np.concatenate([model.channels.sensor, model.channels.sine[model.channels.sine >= 0]])
    depth = (model.size - model.layout.history) // model.layout.actuators
    return [
        (sensors, 0, len(sensors)),
        (np.diff(model.first), 1, model.size),
        (terms.factors["input"], 0, model.size),
        (terms.products["factors"], 0, model.size + len(terms.factors)),
        (terms.products["output"], 0, len(model.values)),
        (np.array(model.inertia.angle), 0, len(model.values)),
        (tracker.channels, 0, len(model.values)),
        (np.array(tracker.gains.shape[1]), 2 * bool(len(tracker.channels)), math.inf),
        (np.array(controller.commands.limits.hold), 1, math.inf),
        (table.grid.counts, 1, math.inf),
        (np.append(model.drive.delay, controller.echo), 0, depth - 1),
        (np.array([table.stride, table.lead, tracker.lead]), 0, MOST_TICKS_AHEAD),
    ]
