"""Quadratic values for holding any setpoint: a gain-scheduled regulator in velocity form.

    change of command = gain(operating point) @ (drift, shaped error)

The drift is how the model, with its miss, says that the state would move if the command stayed as it is. It
and the error are taken beyond the dead time, as in a Smith predictor. At rest the drift is 0, so the command
can settle only where the error is 0 too. There is no integrator that could wind up.
"""

import math
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.model import Model, advance, remember
from epochq.controller.fitted.signals import Ints, short_way
from epochq.controller.jit import inline, lean
from epochq.controller.plant import Floats


class Tracker(NamedTuple):
    """Unless it says otherwise, an array has an entry for each setpoint."""

    channels: Ints
    low: Floats
    high: Floats
    gains: Floats
    """By setpoint, node, actuator and input. The nodes divide a setpoint's range evenly, and each setpoint
    adds its share to the gain. The inputs are the errors, and then the drift of each entry of the state."""
    knees: Floats
    """Beyond these an error counts as its square root, which is how a time-optimal servo brakes."""
    caps: Floats
    """The most that an error counts, which bounds the speed of approach."""
    lead: int
    """The ticks that pass before a command has any effect."""
    idling: Floats
    """By actuator, twice: turns the commands' distance from off into a change that no setpoint feels."""
    ripples: Floats
    """Declared actions never rest, and swing the error to and fro by up to this. It is 0 for smooth ones."""
    trim_step: float

    @classmethod
    def none(cls) -> "Tracker":
        empty = np.zeros(0)
        return cls(
            np.zeros(0, np.int64),
            empty,
            empty,
            np.zeros((0,) * 4),
            empty,
            empty,
            0,
            np.zeros((0, 0)),
            empty,
            0.0,
        )


@inline
def shaped(error: float, knee: float, cap: float) -> float:
    size = abs(error)
    return math.copysign(min(size if size <= knee else math.sqrt(knee * (2 * size - knee)), cap), error)


@inline
def trim(model: Model, tracker: Tracker, setpoints: Floats, measured: Floats, trims: Floats) -> None:
    """Shift each setpoint a little, until the ripple is centred on the true one."""
    for number in range(len(trims)):
        channel, ripple = tracker.channels[number], tracker.ripples[number]
        error = short_way(measured[channel] - setpoints[number], model.channels.period[channel])
        if abs(error) < ripple:
            trims[number] = min(max(trims[number] - tracker.trim_step * error, -ripple / 2), ripple / 2)


@lean
def track(
    model: Model, tracker: Tracker, setpoints: Floats, trims: Floats, off: Floats,
    state: Floats, ahead: Floats, inputs: Floats, command: Floats,
) -> None:  # fmt: skip
    """Put the best command in `command`. `ahead` and `inputs` are room to work in."""
    layout, count, nodes = model.layout, len(setpoints), tracker.gains.shape[1]
    last = state[layout.history :]
    for index in range(model.terms.inputs):
        ahead[index] = state[index]
    for tick in range(tracker.lead + 1):
        if tick == tracker.lead:
            for index in range(layout.history):
                inputs[count + index] = ahead[index]
        remember(model, ahead, last)
        advance(model, ahead)
    for number in range(count):
        channel = tracker.channels[number]
        error = inputs[count + model.first[channel]] - setpoints[number] - trims[number]
        inputs[number] = short_way(error, model.channels.period[channel])
    for index in range(layout.history):
        inputs[count + index] = ahead[index] - inputs[count + index]
    for index in range(layout.history, tracker.gains.shape[3] - count):
        newer = index - layout.actuators
        inputs[count + index] = state[newer] - state[index] if newer >= layout.history else 0.0

    places = ahead
    for number in range(count):
        low, error = tracker.low[number], inputs[number]
        places[number] = (setpoints[number] + error - low) / (tracker.high[number] - low)
        inputs[number] = shaped(error, tracker.knees[number], tracker.caps[number])
    for actuator in range(layout.actuators):
        command[actuator] = last[actuator]
    for number in range(count):
        place = places[number] * (nodes - 1)
        place = min(place, nodes - 1.0) if place > 0 else 0.0
        node = min(int(place), nodes - 2)
        for actuator in range(layout.actuators):
            below = above = 0.0
            for index in range(tracker.gains.shape[3]):
                below += tracker.gains[number, node, actuator, index] * inputs[index]
                above += tracker.gains[number, node + 1, actuator, index] * inputs[index]
            command[actuator] += below + (place - node) * (above - below)
    _spare(tracker.idling, off, command, inputs)


@inline
def _spare(idling: Floats, off: Floats, command: Floats, changes: Floats) -> None:
    """Actuators that work against each other ease off together, for as long as all of them can."""
    for actuator in range(len(idling)):
        changes[actuator] = 0.0
        for other in range(len(idling)):
            changes[actuator] += idling[actuator, other] * (command[other] - off[other])
        if changes[actuator] and abs(command[actuator] + changes[actuator]) > 1:
            return
    for actuator in range(len(idling)):
        command[actuator] += changes[actuator]
