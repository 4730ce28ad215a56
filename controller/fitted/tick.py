"""One tick of the whole controller: predict, correct, choose."""

import math
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.estimator import Estimator, correct, restart
from epochq.controller.fitted.model import Model, advance, remember
from epochq.controller.fitted.regulator import Regulator, best_command, best_level, cost_to_go, deviate
from epochq.controller.fitted.signals import Commands
from epochq.controller.fitted.table import Simplex, Table, best_move
from epochq.controller.jit import lean
from epochq.controller.plant import Floats

GRIP = 4.0
"""A regulator that has taken over keeps driving up to this multiple of its reach."""


class Scale(NamedTuple):
    """A value v, from -1 to 0, stands for a discounted return of `top + span * v`."""

    top: float
    span: float
    per_cost: float
    """The value that each unit of the regulator's cost to go takes away."""


class Controller(NamedTuple):
    commands: Commands
    model: Model
    estimator: Estimator
    regulator: Regulator
    table: Table
    scale: Scale
    echo: int
    """A command that the plant reports as applied was sent this many ticks before the latest."""


class Memory(NamedTuple):
    """All that a tick writes."""

    state: Floats
    """Its entry 0 is 0 until the first tick."""
    measured: Floats
    command: Floats
    value: Floats
    """Of the latest choice."""
    holding: Floats
    """Whether the regulator made it."""
    ahead: Floats
    end: Floats
    simplex: Simplex

    @classmethod
    def of(cls, model: Model) -> "Memory":
        command, measured = np.zeros(model.layout.actuators), np.zeros(len(model.values))
        state, ahead, end = 0 * model.states(np.tile(measured, (3, 1)), command)
        return cls(state, measured, command, np.zeros(1), np.zeros(1), ahead, end, Simplex.empty())


@lean
def control(controller: Controller, memory: Memory, fresh: bool, learn: bool) -> int:
    """From `memory.measured` to `memory.command`. Returns the declared action's number, or -1 if none."""
    model, regulator, commands = controller.model, controller.regulator, controller.commands
    state, command = memory.state, memory.command
    if state[0]:
        advance(model, state)
    if not state[0] or (fresh and not correct(model, controller.estimator, state, memory.measured, learn)):
        restart(model, state, memory.measured, commands.off)
        memory.holding[0] = 0

    level = -1
    deviate(model, regulator, state, memory.ahead)
    cost = cost_to_go(regulator, memory.ahead)
    memory.holding[0] = regulator.reach == math.inf or cost < regulator.reach * (
        GRIP if memory.holding[0] else 1
    )
    if memory.holding[0]:
        memory.value[0] = -controller.scale.per_cost * cost
        best_command(regulator, memory.ahead, command)
        if not commands.smooth:
            level = best_level(regulator, command, commands.levels)
    else:
        level, memory.value[0] = best_move(
            model, controller.table, commands.levels, state, memory.ahead, memory.end, memory.simplex
        )
    for actuator in range(len(command)):
        wanted = command[actuator] if level < 0 else commands.levels[level, actuator]
        command[actuator] = min(max(wanted, -1.0), 1.0) if wanted == wanted else commands.off[actuator]
    remember(model, state, command)
    return level
