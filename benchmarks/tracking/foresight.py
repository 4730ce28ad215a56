"""The least error that was found for a rig's test with its exact equations, no noise, and the load known.

Each step of the setpoints is planned open loop, by successive linear programs, from where a PID left the rig.
"""

import numpy as np
from scipy.optimize import linprog

from benchmarks.tracking.best_pid import best_pid
from benchmarks.tracking.steps import run_steps

TICKS, SUBSTEPS = 70, 3  # the error after so many ticks counts as 0
TRUST = (0.5, 0.3, 0.3, 0.2, 0.1, 0.1, 0.05, 0.02)
"""How far each program may move a command, as a share of its range."""
TRAVEL_COST = 0.15


def foresight(rig):
    """The mean absolute error and the travel."""
    pid, states = best_pid(rig), []

    def watched(readings, setpoints):
        states.append(rig.machine.state)
        return pid(readings, setpoints)

    sent = np.vstack([np.zeros((TICKS, len(rig.low))), run_steps(rig, watched)[0].commands])
    steps = np.flatnonzero(np.diff(rig.stage, prepend=-1))
    plans = [planned(rig, tick, states[tick], *np.split(sent[tick : tick + 2 * TICKS], 2)) for tick in steps]
    return np.sum(plans, axis=0) / len(states)


def planned(rig, tick, state, before, commands):
    """The sums of the errors and of the travel. `commands` are a first guess, and follow those `before`."""
    span, size, delay = rig.high - rig.low, commands.size, rig.plant.physics.options.delay

    def residuals(plan):
        now, path, sent = state, [], np.vstack([before, plan])
        for efforts in (sent[TICKS - delay :][:TICKS] - rig.loads[tick] * span).tolist():
            for _ in range(SUBSTEPS):
                now = rig.machine.move(now, efforts, 1 / rig.spec.rate_hz / SUBSTEPS)
            path.append([now[gauge.entry] for gauge in rig.tracked])
        moves = np.diff(sent[TICKS - 1 :], axis=0) / span
        return np.array([(path - rig.setpoints[tick]) / rig.widths, moves]).reshape(2, -1)

    for trust in TRUST:
        now = residuals(commands).ravel()
        nudged = [residuals(commands + 1e-4 * way.reshape(commands.shape)).ravel() for way in np.eye(size)]
        slopes, slack = (nudged - now).T / 1e-4, -np.eye(2 * size)
        room = np.clip([rig.low - commands, rig.high - commands], -trust * span, trust * span).reshape(2, -1)
        found = linprog(
            np.repeat([0, 1, TRAVEL_COST], size),
            np.block([[slopes, slack], [-slopes, slack]]),
            np.concatenate([-now, now]),
            bounds=[*room.T, *[(0, None)] * 2 * size],
        )
        commands = commands + found.x[:size].reshape(commands.shape)
    return np.abs(residuals(commands)).sum(axis=1) / len(span)
