"""Judges a controller by what it earns on the stand-ins."""

import math
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.identify import Identified
from epochq.controller.fitted.objective import FLAWLESS, Objective
from epochq.controller.fitted.series import Series
from epochq.controller.fitted.stand_ins import Script, StandIns
from epochq.controller.fitted.tick import Controller
from epochq.controller.plant import Floats

_TICKS, _ENTRIES = 5000, 200_000  # in one rehearsal: ticks, and those times the state's size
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


class Rehearsal:
    def __init__(
        self,
        series: Series,
        found: Identified,
        objective: Objective,
        rng: np.random.Generator,
        caution: float,
        gentleness: float,
    ) -> None:
        """`caution` multiplies the errors that no sample has shown, and `gentleness` the cost of travel."""
        self._travel = _TRAVEL * gentleness
        self._objective, self._commands, self._model = objective, series.commands, found.model
        self._ticks = min(series.spec.max_steps, round(2 / (1 - objective.gamma)))
        count = int(np.clip(min(_TICKS, _ENTRIES / found.model.size) // self._ticks, 6, 24))
        script = Script.steady(count, self._ticks, found.model.layout.actuators)
        self._stand_ins = StandIns(series, found, script, objective.box, rng, caution)

    def verdict(self, controller: Controller) -> Verdict:
        states, commands, lengths = self._stand_ins.play(controller)
        objective, model, count, ticks = self._objective, self._model, len(lengths), self._ticks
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
        costs = _FAILURE * np.mean(over & ~met) + _STRAYING * straying + self._travel * travel
        flawless = float(np.mean(met & objective.stakes.met(late, over, final, FLAWLESS)))
        hope = float(np.quantile(returns, 0.85))
        return Verdict(float(returns.mean() - costs), float(met.mean()), flawless, hope, states[played])
