"""Makes the controllers that have a table: one for getting to the goal, and one for exploring."""

import math

import numpy as np

from epochq.controller.fitted.design import Candidate, Designer, best_of
from epochq.controller.fitted.regulator import Regulator
from epochq.controller.fitted.resolution import Resolution
from epochq.controller.fitted.samples import cells
from epochq.controller.fitted.signals import Flags
from epochq.controller.fitted.sweep import sweep
from epochq.controller.fitted.table import Table
from epochq.controller.fitted.tick import Controller
from epochq.controller.plant import Floats

_COARSE_MOVES, _FINE_MOVES, _EXPLORING_MOVES = 60_000, 750_000, 120_000  # nodes times actions
_EXPLORING_ROOM = 0.6
_SHY = 0.25  # the outer share of a sensor's limits, where a table is charged for going
_CATCHING_WIDTHS = (0.7, 1.5)
_PREFERENCE = 0.02  # added to a score: a regulator holds more smoothly, and a table knows of endings
_HOPELESS = 0.05  # a coarse table that is this far behind its rival is not refined
_WANDERERS = 16


class Tabler:
    def __init__(self, designer: Designer) -> None:
        self._designer, self._series, self._objective = designer, designer.series, designer.objective
        self._model, self._levels = designer.found.model, designer.series.commands.levels
        model, states = self._model, designer.found.states
        self._known = np.vstack([states, self._wandering()])
        # The estimator has to serve everywhere, so it goes by the model's mean slopes.
        a, _ = model.linearised(model.slopes(states[:: len(states) // 30 + 1], designer.linear.steps))
        idle = designer.idle(a)
        self._base = idle._replace(regulator=idle.regulator._replace(reach=-math.inf))

    def tabled(self, rival: Candidate) -> Candidate:
        """A coarse table shows where the plant goes and how the values bend. A fine one is made to suit."""
        resolution = Resolution(self._series, self._model, self._objective.goal, self._known)
        known = self._known[:, : self._model.layout.drive]
        candidates, visited, table, speeds = [], known, None, None
        for moves in (_COARSE_MOVES, _FINE_MOVES):
            grid = resolution.grid(moves // len(self._levels), visited, table)
            if table and np.array_equal(grid.counts, table.grid.counts):  # the user's bins leave no choice
                break
            stride = resolution.stride(grid)
            table = sweep(
                self._model, self._levels, grid, stride, self._pay, self._objective.gamma, table, speeds
            )
            candidates.append(self._handed_over(table))
            if candidates[-1].verdict.hope < rival.verdict.hope - _HOPELESS:
                break
            if candidates[-1].verdict.success:
                speeds = self._speed_limits(candidates[-1].verdict.states)
            visited = np.vstack([candidates[-1].verdict.states, known])
        return best_of(candidates)

    def exploring(self) -> Controller:
        """A table that pays where there are few samples, more beyond them all, and nothing for ending."""
        model, objective, centre = self._model, self._objective, self._objective.goal.centre
        resolution = Resolution(self._series, model, objective.goal, self._known, _EXPLORING_ROOM)
        grid = resolution.grid(_EXPLORING_MOVES // len(self._levels), self._known)
        low, high = np.array([grid.axes[place - 1][[0, -1]] for place in model.values]).T
        familiar = np.sort(cells(centre + model.channels.shortest(self._series.values - centre), low, high))
        least, most = self._series.extent()
        spans = np.where(objective.box.wraps | (least == most), np.inf, most - least)

        def novelty(values: Floats) -> tuple[Floats, Flags]:
            here, ended = cells(values, low, high), objective.judge(values, objective.level)[1]
            visits = np.searchsorted(familiar, here, "right") - np.searchsorted(familiar, here)
            beyond = np.clip((np.abs(2 * values - least - most) / spans).max(axis=1) - 1, 0, 1)
            return (~ended * (1 / (1 + visits) + beyond))[None], ended[None]

        table = sweep(model, self._levels, grid, resolution.stride(grid), novelty, objective.gamma)
        return self._base._replace(table=table)

    def _handed_over(self, table: Table) -> Candidate:
        """With the regulator, and the distance from the goal at which it takes over, that do best."""
        designer, base, goal = self._designer, self._base._replace(table=table), self._objective.goal
        alone = designer.tried(base, _PREFERENCE * self._objective.finishing)
        if self._objective.finishing or not goal.aimed.any():
            return alone
        aimed = self._model.values[goal.aimed] - 1

        def trial(regulator: Regulator) -> Candidate:
            per_width = float((regulator.cost[aimed, aimed] * goal.widths[goal.aimed] ** 2).min())
            catchers = (regulator._replace(reach=per_width * widths**2) for widths in _CATCHING_WIDTHS)
            return best_of(designer.tried(base._replace(regulator=one), _PREFERENCE) for one in catchers)

        return best_of([alone, designer.tuned(designer.tried(base, -math.inf), trial)])

    def _speed_limits(self, states: Floats) -> Floats:
        """For each axis that is a speed, the most that these states have of it."""
        speeds = np.ones(states.shape[1], bool)
        speeds[self._model.values] = np.isin(
            np.arange(len(self._model.values)), list(self._series.rates.values())
        )
        return np.where(speeds, np.quantile(np.abs(states), 0.998, axis=0), np.inf)[1:]

    def _pay(self, values: Floats) -> tuple[Floats, Flags]:
        """The task's rewards, from its top and over its span, so that single precision is enough."""
        objective = self._objective
        verdicts = [
            objective.judge(values, level) for level in range(len(self._levels) if objective.by_action else 1)
        ]
        rewards, ended = (np.array(part) for part in zip(*verdicts, strict=True))
        rewards = (rewards - objective.top * np.where(ended, 1, 1 - objective.gamma)) / objective.span
        # The model is never exact, so a plan must not graze a limit.
        for column, sensor in zip(values.T, self._series.sensors, strict=True):
            if (
                sensor.limits
                and math.isfinite(width := sensor.limits[1] - sensor.limits[0])
                and not sensor.wraps
            ):
                nearness = np.clip((np.abs(2 * column - sum(sensor.limits)) / width - 1 + _SHY) / _SHY, 0, 1)
                rewards -= (1 - objective.gamma) * nearness**2 * ~ended
        return rewards, ended

    def _wandering(self) -> Floats:
        """States met by dithering from the starts and from the goal, such as the speed of a fall."""
        model, series, objective, rng = self._model, self._series, self._objective, self._designer.rng
        starts = np.resize(series.starts(), (_WANDERERS, len(model.values)))
        paths = [model.states(np.vstack([starts, [objective.goal.centre] * _WANDERERS]), series.commands.off)]
        for _ in range(min(series.spec.max_steps, round(0.5 / (1 - objective.gamma)))):
            paths.append(model.predict(paths[-1], rng.choice(self._levels, 2 * _WANDERERS)))
        states, box = np.vstack(paths), objective.box
        high = 10 * np.abs(self._designer.found.states[:, : model.layout.drive]).max(axis=0)
        low = -high
        low[model.values], high[model.values] = np.where(
            box.wraps, [[-np.inf], [np.inf]], [box.low, box.high]
        )
        return states[np.all((low <= states[:, : len(low)]) & (states[:, : len(low)] <= high), axis=1)]
