"""The model of the plant: a nonlinear difference equation for each channel, driven through a delay and a lag.

    drive    w <- lag w + (1 - lag) u(t - delay)
    change   of the channel's highest difference: terms(differences, w, past commands) / inertia + miss

A channel of order 1 is measured whole. One of order 2 has a hidden speed, which its first difference
stands for, and so on. The state is one vector, laid out as `Layout` says.
"""

import math
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.signals import Channels, Ints
from epochq.controller.fitted.terms import Terms, add_terms
from epochq.controller.jit import inline, lean
from epochq.controller.plant import Floats


class Layout(NamedTuple):
    """Where each part of a state begins. Entry 0 is 1, and the channels' differences follow it."""

    drive: int
    miss: int
    """For each channel, the running estimate of what the terms get wrong."""
    sines: int
    cosines: int
    history: int
    """Past commands, the newest first."""
    actuators: int

    @classmethod
    def of(cls, orders: Ints, actuators: int) -> "Layout":
        drive, channels = 1 + int(orders.sum()), len(orders)
        miss = drive + actuators
        return cls(drive, miss, miss + channels, miss + 2 * channels, miss + 3 * channels, actuators)


class Drive(NamedTuple):
    """How commands reach the plant, for each actuator."""

    delay: Ints
    fraction: Floats
    """Of a tick, on top of the delay."""
    lag: Floats
    """The share of its way that the drive has still to go after a tick."""

    @property
    def mean_delay(self) -> float:
        return float(np.mean(self.delay + self.fraction + self.lag / (1 - self.lag)))


class Inertia(NamedTuple):
    """A linkage's inertia varies as `1 + swing sin²(angle)`, which divides every force on it."""

    angle: int
    """The channel."""
    swings: Floats
    """For each channel's equation."""

    def at(self, layout: Layout, states: Floats) -> Floats:
        return 1 + np.outer(states[:, layout.sines + self.angle] ** 2, self.swings)


class Model(NamedTuple):
    channels: Channels
    first: Ints
    """Where each channel's value is in the state. Its differences follow it, up to the next entry's place."""
    layout: Layout
    drive: Drive
    terms: Terms
    midway: Floats
    """By channel and entry of the state, up to the drive: what gives an angle halfway through the tick."""
    inertia: Inertia

    @property
    def size(self) -> int:
        """Of a state, without the room that a step needs after it."""
        return self.terms.inputs

    @property
    def values(self) -> Ints:
        return self.first[:-1]

    def states(self, values: Floats, command: Floats) -> Floats:
        """The states that are at rest at these values, after a long time under one command."""
        layout = self.layout
        states = np.zeros((len(values), self.size + len(self.terms.factors) + len(self.values)))
        states[:, 0], states[:, self.values], states[:, layout.drive : layout.miss] = 1, values, command
        states[:, layout.history : self.size] = np.tile(command, (self.size - layout.history) // len(command))
        return states

    def actuator_at(self, place: int) -> int | None:
        """Whose drive or past command an entry of the state is."""
        layout = self.layout
        if layout.drive <= place < layout.miss:
            return place - layout.drive
        return (place - layout.history) % layout.actuators if place >= layout.history else None

    @property
    def dead_time(self) -> int:
        """The ticks before any command has any effect."""
        taps = self.terms.factors["input"] - self.layout.history
        return int(min(*self.drive.delay, *(taps[taps >= 0] // self.layout.actuators), self.size))

    def predict(self, states: Floats, commands: Floats) -> Floats:
        """The states one tick after each was given its command."""
        after = states.copy()
        _predict(self, after, np.ascontiguousarray(commands))
        return after

    def changes(self, states: Floats) -> Floats:
        """What the terms make of each state."""
        states = states[:, : self.size].copy()
        angles = states[:, : self.layout.drive] @ self.midway.T
        states[:, self.layout.sines : self.layout.history] = np.hstack([np.sin(angles), np.cos(angles)])
        return self.terms.on(states, len(self.values)) / self.inertia.at(self.layout, states)

    def slopes(self, states: Floats, steps: Floats) -> Floats:
        """The changes' mean slopes around some states. Wide `steps` see past dead bands and dry friction."""
        shifts = np.zeros((self.size, states.shape[1]))
        np.fill_diagonal(shifts, steps)
        ahead, behind = (
            self.changes((states[:, None] + way * shifts).reshape(-1, states.shape[1])) for way in (1, -1)
        )
        slopes = (ahead - behind).reshape(len(states), self.size, -1).mean(0).T / (2 * steps)
        slopes[:, 0] = 0
        return slopes

    def linearised(self, slopes: Floats) -> tuple[Floats, Floats]:
        """A and B of `next state = A state + B command`, for changes that are `slopes @ state`."""
        size, layout = self.size, self.layout
        flat = self.channels._replace(period=0 * self.channels.period, radians=0 * self.channels.radians)
        bare = self._replace(channels=flat, terms=self.terms._replace(products=self.terms.products[:0]))
        units = np.eye(size + layout.actuators)
        states = 0 * self.states(np.zeros((len(units), len(self.values))), np.zeros(layout.actuators))
        states[:, :size] = units[:, :size]
        moved = bare.predict(states, units[:, size:])[:, :size].T
        # The terms see the new drive and history, and the old differences. They act as the miss does.
        seen = np.vstack([units[: layout.drive], moved[layout.drive :]])
        moved[: layout.drive] += moved[: layout.drive, layout.miss : layout.sines] @ slopes @ seen
        return moved[:, :size], moved[:, size:]


@inline
def remember(model: Model, state: Floats, command: Floats) -> None:
    """Put a command at the head of the history."""
    history, actuators = model.layout.history, model.layout.actuators
    for index in range(model.terms.inputs - 1, history + actuators - 1, -1):
        state[index] = state[index - actuators]
    for actuator in range(actuators):
        state[history + actuator] = command[actuator]


@inline
def hold(model: Model, state: Floats, command: Floats) -> None:
    """Make it as if the command had always been in force."""
    layout = model.layout
    for actuator in range(layout.actuators):
        state[layout.drive + actuator] = command[actuator]
        for index in range(layout.history + actuator, model.terms.inputs, layout.actuators):
            state[index] = command[actuator]


@lean
def advance(model: Model, state: Floats) -> None:
    """Let one tick pass."""
    layout, drive, first = model.layout, model.drive, model.first
    channels = len(first) - 1
    changes = len(state) - channels
    for actuator in range(layout.actuators):
        due = layout.history + drive.delay[actuator] * layout.actuators + actuator
        command = state[due] + drive.fraction[actuator] * (state[due + layout.actuators] - state[due])
        state[layout.drive + actuator] = command + drive.lag[actuator] * (
            state[layout.drive + actuator] - command
        )
    for channel in range(channels):
        state[changes + channel] = 0.0
        if model.channels.radians[channel]:
            angle = 0.0
            for index in range(layout.drive):
                angle += model.midway[channel, index] * state[index]
            state[layout.sines + channel], state[layout.cosines + channel] = math.sin(angle), math.cos(angle)
    add_terms(model.terms, state, state, changes)
    for channel in range(channels):
        inertia = 1 + model.inertia.swings[channel] * state[layout.sines + model.inertia.angle] ** 2
        change = state[layout.miss + channel] + state[changes + channel] / inertia
        for index in range(first[channel + 1] - 1, first[channel] - 1, -1):
            change = state[index] = state[index] + change


@lean
def _predict(model: Model, states: Floats, commands: Floats) -> None:
    for row in range(len(states)):
        remember(model, states[row], commands[row])
        advance(model, states[row])
