"""Makes controllers from one fitted model, and keeps those that do best in rehearsal."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.estimator import Estimator, design_estimator
from epochq.controller.fitted.identify import Identified
from epochq.controller.fitted.objective import Objective
from epochq.controller.fitted.regulator import Linearised, Regulator, Weights
from epochq.controller.fitted.rehearsal import Rehearsal, Verdict
from epochq.controller.fitted.resolution import Resolution
from epochq.controller.fitted.samples import cells
from epochq.controller.fitted.series import Series
from epochq.controller.fitted.signals import Flags
from epochq.controller.fitted.sweep import sweep
from epochq.controller.fitted.table import Table
from epochq.controller.fitted.tick import Controller, Scale
from epochq.controller.plant import Floats

_COARSE_MOVES, _FINE_MOVES = 60_000, 750_000  # nodes times actions
_SHY = 0.25  # the outer share of a sensor's limits, where a table is charged for going
_TUNING = {
    "effort": (1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0),
    "damping": (0.0, 2.0, 6.0, 18.0),
    "limits": (0.1, 1.0, 10.0),
    "travel": (0.1, 3.0, 100.0),
}
_DISTRUSTS = (1.0, 4.0, 16.0)
_HOPE = 1.0


class Candidate(NamedTuple):
    controller: Controller
    verdict: Verdict


def best_of(candidates: Iterable[Candidate]) -> Candidate:
    return max(candidates, key=lambda candidate: candidate.verdict.score + _HOPE * candidate.verdict.hope)


class Designer:
    """Makes controllers from one model."""

    def __init__(self, series: Series, objective: Objective, found: Identified, beta: float) -> None:
        self._series, self._objective, self.found, self._beta = series, objective, found, beta
        self._rng = np.random.default_rng(len(series.samples))
        self._rehearsal = Rehearsal(series, found, objective, self._rng)
        self._linear = Linearised(found, objective.goal, objective.gamma)

    def tried(self, controller: Controller, bonus: float = 0.0) -> Candidate:
        verdict = self._rehearsal.verdict(controller)
        return Candidate(
            controller,
            verdict._replace(
                score=np.nan_to_num(verdict.score + bonus, nan=-np.inf), hope=np.nan_to_num(verdict.hope)
            ),
        )

    def regulated(self) -> Candidate:
        """The best regulator, one weight at a time."""
        weights = Weights()
        best, done = self.tried(self._idle(self._linear.a)), set[Weights]()
        for name, choices in [*_TUNING.items(), ("effort", _TUNING["effort"])]:
            for trial in sorted({weights._replace(**{name: choice}) for choice in choices} - done):
                done.add(trial)
                with contextlib.suppress(np.linalg.LinAlgError):
                    candidate = self.tried(best.controller._replace(regulator=self._linear.regulator(trial)))
                    if candidate.verdict.score > best.verdict.score:
                        best, weights = candidate, trial
        estimators = (self._estimator(self._linear.a, distrust) for distrust in _DISTRUSTS[::2])
        best = best_of([best, *(self.tried(best.controller._replace(estimator=one)) for one in estimators)])
        return best

    def tabled(self) -> Candidate:
        """A table, with the regulator taking over wherever that does best."""
        model, levels, objective = self.found.model, self._series.commands.levels, self._objective
        known = np.vstack([self.found.states, self._wandering()])
        resolution = Resolution(self._series, model, objective.goal, known)
        base = self._global()
        candidates, table, visited = list[Candidate](), None, known[:, : model.layout.drive]
        for moves in (_COARSE_MOVES, _FINE_MOVES):
            grid = resolution.grid(moves // len(levels), visited, table)
            if table and np.array_equal(grid.counts, table.grid.counts):
                break
            table = sweep(model, levels, grid, resolution.stride(grid), self._pay, objective.gamma, table)
            candidate = best_of(self._handovers(base._replace(table=table)))
            visited = np.vstack([candidate.verdict.states, known[:, : model.layout.drive]])
            candidates.append(candidate)
        return best_of(candidates)

    def exploring(self) -> Controller:
        """A table that pays for being where there are few samples, and nothing for ending."""
        model, levels, objective = self.found.model, self._series.commands.levels, self._objective
        known = np.vstack([self.found.states, self._wandering()])
        resolution = Resolution(self._series, model, objective.goal, known, room=0.6)
        grid = resolution.grid(2 * _COARSE_MOVES // len(levels), known)
        low, high = np.array([grid.axes[place - 1][[0, -1]] for place in model.values]).T
        seen = objective.goal.centre + model.channels.shortest(self._series.values - objective.goal.centre)
        familiar, (least, most) = np.sort(cells(seen, low, high)), self._series.extent()

        def novelty(values: Floats) -> tuple[Floats, Flags]:
            here, ended = cells(values, low, high), objective.judge(values, objective.level)[1]
            visits = np.searchsorted(familiar, here, "right") - np.searchsorted(familiar, here)
            beyond = np.abs(2 * values - least - most) / np.where(
                model.channels.period, np.inf, most - least + 1e-300
            )
            return (~ended * (1 / (1 + visits) + np.clip(beyond.max(axis=1) - 1, 0, 1)))[None], ended[None]

        table = sweep(model, levels, grid, resolution.stride(grid), novelty, objective.gamma)
        return self._global()._replace(table=table)

    def precarious(self) -> bool:
        """Whether surviving takes skill, and so may be the whole task: no action, simply held, does it."""
        model, objective, levels = self.found.model, self._objective, self._series.commands.levels[:16]
        states, alive = (
            model.states(np.tile(self._series.starts()[-1], (len(levels), 1)), self._series.commands.off),
            [],
        )
        for _ in range(min(self._series.spec.max_steps, 200)):
            alive.append((states := model.predict(states, levels))[:, model.values])
        values = np.nan_to_num(np.vstack(alive))
        reach = 3 * (objective.high - objective.low)
        lost = ((values < objective.low - reach) | (values > objective.high + reach)) & (
            model.channels.period == 0
        )
        ended = objective.judge(
            np.clip(values, objective.low - reach, objective.high + reach), objective.level
        )[1]
        return bool(ended.any() and (ended | lost.any(axis=1)).reshape(-1, len(levels)).any(axis=0).all())

    def _estimator(self, a: Floats, distrust: float) -> Estimator:
        return design_estimator(self.found, a, self._series.largest_moves, self._beta, distrust)

    def _idle(self, a: Floats, reach: float = math.inf) -> Controller:
        """One that estimates by the linear model `a`, and leaves the actuators off."""
        model, commands, objective = self.found.model, self._series.commands, self._objective
        gain, states = np.zeros(self._linear.b.T.shape), model.layout.drive - 1
        gain[:, 0] = commands.off
        regulator = Regulator(self._linear.rest, gain, np.eye(len(gain)), np.zeros((states, states)), reach)
        scale = Scale(
            objective.stakes.best / (1 - objective.gamma), objective.span, (1 - objective.gamma) / 4
        )
        return Controller(
            commands,
            model,
            self._estimator(a, _DISTRUSTS[1]),
            regulator,
            Table.none(),
            scale,
            self._series.echo,
        )

    def _global(self) -> Controller:
        """One that is ready for a table, and estimates by the model's mean slopes."""
        model, states = self.found.model, self.found.states
        a, _ = model.linearised(model.slopes(states[:: len(states) // 30 + 1], self._linear.steps))
        return self._idle(a, -math.inf)

    def _handovers(self, base: Controller) -> Iterator[Candidate]:
        yield self.tried(base)
        model, goal = self.found.model, self._objective.goal
        for effort in () if math.isfinite(self._objective.stakes.prize) else (0.1, 1.0, 10.0):
            with contextlib.suppress(np.linalg.LinAlgError):
                regulator = self._linear.regulator(Weights(effort, damping=2.0))
                aimed = model.values[goal.aimed] - 1
                unit = (regulator.cost[aimed, aimed] * goal.widths[goal.aimed] ** 2).min(initial=math.inf)
                for widths in (0.5, 1.0, 2.0) if unit < math.inf else ():
                    yield self.tried(
                        base._replace(regulator=regulator._replace(reach=unit * widths**2)), 0.02
                    )

    def _wandering(self) -> Floats:
        """States met by dithering from the starts and from the goal, such as the speed of a fall."""
        model, levels, objective = self.found.model, self._series.commands.levels, self._objective
        origins = np.vstack(
            [np.resize(self._series.starts(), (16, len(model.values))), [objective.goal.centre] * 16]
        )
        states, met = model.states(origins, self._series.commands.off), []
        for _ in range(min(self._series.spec.max_steps, round(0.5 / (1 - objective.gamma)))):
            met.append(
                states := model.predict(states, levels[self._rng.integers(len(levels), size=len(states))])
            )
        states = np.vstack(met)
        values, limit = (
            states[:, model.values],
            10 * np.abs(self.found.states).max(axis=0)[: model.layout.drive],
        )
        inside = ((objective.low <= values) & (values <= objective.high) | (model.channels.period > 0)).all(
            axis=1
        )
        limit[model.values] = np.inf
        return states[inside & (np.abs(states[:, : model.layout.drive]) <= limit).all(axis=1)]

    def _pay(self, values: Floats) -> tuple[Floats, Flags]:
        """The task's rewards, relative to its best and to its span, so that a remote risk still shows."""
        objective, stakes = self._objective, self._objective.stakes
        levels = range(len(self._series.commands.levels)) if objective.by_action else [0]
        rewards, ended = map(
            np.array, zip(*(objective.judge(values, level) for level in levels), strict=True)
        )
        rewards = (
            rewards - np.where(ended, stakes.best / (1 - objective.gamma), stakes.best)
        ) / objective.span
        for column, sensor in zip(values.T, self._series.sensors, strict=True):
            if sensor.limits and math.isfinite(sensor.limits[1] - sensor.limits[0]) and not sensor.wraps:
                out = np.abs(2 * column - sum(sensor.limits)) / (sensor.limits[1] - sensor.limits[0])
                rewards -= (1 - objective.gamma) * np.clip((out - 1 + _SHY) / _SHY, 0, 1) ** 2 * ~ended
        return rewards, ended
