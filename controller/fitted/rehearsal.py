"""Tries controllers in simulation, on models that the samples cannot tell from the fitted one."""

import math
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.background import make_way
from epochq.controller.fitted.identify import Identified
from epochq.controller.fitted.model import Model, advance, remember
from epochq.controller.fitted.objective import FLAWLESS, Objective
from epochq.controller.fitted.series import Series
from epochq.controller.fitted.tick import Controller, Memory, control
from epochq.controller.jit import lean
from epochq.controller.plant import Floats

_TICKS, _ENTRIES = (
    5000,
    200_000,
)  # in one rehearsal: ticks, and those times the state's size
_GAIN_SPREAD, _MOST_LATENESS, _DELAY_SPREAD = 0.2, 0.7, 0.15
"""Errors that no sample has shown yet: a share of the gain, and a lag in ticks and per tick of delay."""
_FAILURE, _STRAYING, _TRAVEL = 0.3, 0.1, 0.04  # costs beside the task's own, as shares of its span


class Verdict(NamedTuple):
    score: float
    """The mean discounted return as a share of its span, less costs for failing, straying and travel."""
    success: float
    """The share of the episodes that did all that can be done."""
    flawless: float
    """The share that left next to nothing to gain."""
    hope: float
    """The return of the better episodes, as a share of its span."""
    states: Floats
    """Those that the plant passed through."""


class _StandIn(NamedTuple):
    """One episode's plant."""

    model: Model
    start: Floats
    gain: Floats
    lateness: float
    process_noise: Floats
    sensor_noise: Floats
    low: Floats
    high: Floats
    """Outside these there is no need to go on."""


class Rehearsal:
    """Every controller meets the same plants, starts and noise."""

    def __init__(
        self,
        series: Series,
        found: Identified,
        objective: Objective,
        rng: np.random.Generator,
        caution: float,
    ) -> None:
        """`caution` multiplies the errors that no sample has shown yet."""
        self._objective, self._commands, self._model = objective, series.commands, found.model
        self._ticks = min(series.spec.max_steps, round(2 / (1 - objective.gamma)))
        model, starts = found.model, series.starts()
        count = int(np.clip(min(_TICKS, _ENTRIES / model.size) // self._ticks, 6, 24))
        spread = (
            0.3 * model.channels.shortest(starts - starts[0]).std(axis=0) + 0.02 * found.scales[model.values]
        )
        starts = starts[-np.arange(1, count + 1) % len(starts)] + spread * rng.normal(
            size=(count, len(spread))
        )
        room = np.where(model.channels.period > 0, np.inf, 20 * (objective.box.high - objective.box.low))
        low, high = objective.box.low - room, objective.box.high + room
        for channel, sensor in enumerate(series.sensors):
            if sensor.limits and not sensor.wraps:
                low[channel], high[channel] = (
                    max(low[channel], sensor.limits[0]),
                    min(high[channel], sensor.limits[1]),
                )
        self._plants = [
            _StandIn(
                found.drawn(rng) if number else model,
                start,
                np.exp(caution * _GAIN_SPREAD * bool(number) * rng.normal(size=model.layout.actuators)),
                caution * (_MOST_LATENESS + _DELAY_SPREAD * model.drive.mean_delay) * number / count,
                found.process_noise * rng.normal(size=(self._ticks, len(low))),
                found.sensor_noise * rng.normal(size=(self._ticks, len(low))),
                low,
                high,
            )
            for number, start in enumerate(model.states(starts, series.commands.off))
        ]

    def verdict(self, controller: Controller) -> Verdict:
        objective, model, count, ticks = self._objective, self._model, len(self._plants), self._ticks
        states, commands = (
            np.zeros((count, ticks, model.layout.drive)),
            np.zeros((count, ticks, model.layout.actuators)),
        )
        memory = Memory.of(controller.model)
        lengths = np.array(
            [
                _play(controller, memory, plant, plant.start.copy(), self._commands.off.copy(), *record)
                for plant, *record in zip(self._plants, states, commands, strict=True)
            ]
        )
        make_way()
        tick, episode, goal = np.arange(ticks), np.arange(count), objective.goal
        played, values = tick < lengths[:, None], states[:, :, model.values]
        rewards, ended = np.zeros(played.shape), np.zeros(played.shape, bool)
        levels = self._commands.nearest(commands[played]) if objective.by_action else np.zeros(0, np.int64)
        rewards[played], ended[played] = objective.judge_each(values[played], levels)

        judged = ended.any(axis=1)
        last = np.where(judged, ended.argmax(axis=1), lengths - 1)
        over, played = judged | (lengths < ticks), tick <= last[:, None]
        late, final = rewards[:, -(ticks // 4 + 1) :].mean(axis=1), rewards[episode, last]
        # One that ran away without ending is as bad as can be from then on.
        rest = np.where(judged, 0, np.where(over, objective.stakes.worst, late)) / (1 - objective.gamma)
        returns = (rewards * played) @ objective.gamma**tick + rest * objective.gamma ** (last + 1)
        returns = np.nan_to_num(1 + (returns - objective.top) / objective.span, nan=-10)
        met = objective.stakes.met(late, over, np.where(judged, final, -math.inf))
        off_goal = np.sum((model.channels.shortest(values - goal.centre) @ goal.errors.T) ** 2, axis=2)
        straying = np.where(played, np.sqrt(off_goal / (1 + off_goal)), (over & ~met)[:, None]).mean()
        travel = (np.abs(np.diff(commands, axis=1)).mean(axis=2) * played[:, 1:]).sum() / played.sum()
        costs = _FAILURE * np.mean(over & ~met) + _STRAYING * straying + _TRAVEL * travel
        flawless = float(np.mean(met & objective.stakes.met(late, over, final, FLAWLESS)))
        hope = float(np.quantile(returns, 0.85))
        return Verdict(float(returns.mean() - costs), float(met.mean()), flawless, hope, states[played])


@lean
def _play(
    controller: Controller,
    memory: Memory,
    plant: _StandIn,
    state: Floats,
    felt: Floats,
    states: Floats,
    commands: Floats,
) -> int:
    """Record an episode, and return its length."""
    model, off = plant.model, controller.commands.off
    memory.state[0] = 0
    for tick in range(len(states)):
        for channel in range(len(memory.measured)):
            memory.measured[channel] = state[model.first[channel]] + plant.sensor_noise[tick, channel]
            state[model.layout.miss + channel] = plant.process_noise[tick, channel]
        control(controller, memory, True, True)
        for actuator in range(len(felt)):
            commands[tick, actuator] = memory.command[actuator]
            wanted = off[actuator] + plant.gain[actuator] * (memory.command[actuator] - off[actuator])
            felt[actuator] += (wanted - felt[actuator]) / (1 + plant.lateness)
        remember(model, state, felt)
        advance(model, state)
        for index in range(states.shape[1]):
            if not abs(state[index]) < 1e100:
                return max(tick, 1)
            states[tick, index] = state[index]
        for channel in range(len(memory.measured)):
            if not plant.low[channel] <= state[model.first[channel]] <= plant.high[channel]:
                return tick + 1
    return len(states)
