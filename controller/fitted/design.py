"""Tunes a regulator and its estimator for one fitted model, by what does best in rehearsal."""

import contextlib
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.estimator import Estimator, design_estimator
from epochq.controller.fitted.identify import Identified
from epochq.controller.fitted.objective import Objective
from epochq.controller.fitted.regulator import Linearised, Regulator, Weights
from epochq.controller.fitted.rehearsal import Rehearsal, Verdict
from epochq.controller.fitted.series import Series
from epochq.controller.fitted.tick import Controller, Scale
from epochq.controller.plant import Floats

_EFFORTS = (1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0)
_SEARCH = (
    ("effort", _EFFORTS),
    ("damping", (0.0, 2.0, 6.0, 18.0)),
    ("limits", (0.1, 1.0, 10.0)),
    ("travel", (0.1, 3.0, 100.0)),
    ("effort", _EFFORTS),
)
_MOST_SEARCHED = 150  # for a state of more entries only the effort is tuned, since each sweep is slow
_DISTRUST, _OTHER_DISTRUSTS = 4.0, (1.0, 16.0)


class Candidate(NamedTuple):
    controller: Controller
    verdict: Verdict


def best_of(candidates: Iterable[Candidate]) -> Candidate:
    """Hope counts too: a controller that works on some of the likely plants will show which one is true."""
    return max(candidates, key=lambda candidate: candidate.verdict.score + candidate.verdict.hope)


class Designer:
    def __init__(
        self,
        series: Series,
        objective: Objective,
        found: Identified,
        beta: float,
        caution: float,
        gentleness: float,
    ) -> None:
        self.series, self.objective, self.found, self._beta = series, objective, found, beta
        self.rng = np.random.default_rng(len(series.samples))
        self.linear = Linearised(found, objective.goal, objective.gamma, series.commands.limits.hold)
        self._rehearsal = Rehearsal(series, found, objective, self.rng, caution, gentleness)

    def tried(self, controller: Controller, bonus: float = 0.0) -> Candidate:
        verdict = self._rehearsal.verdict(controller)
        return Candidate(controller, verdict._replace(score=verdict.score + bonus))

    def regulated(self) -> Candidate:
        """The best regulator, and then the best estimator for it."""
        idle = self.tried(self.idle(self.linear.a), -math.inf)
        best = self.tuned(idle, lambda regulator: self.tried(idle.controller._replace(regulator=regulator)))
        estimators = [self._estimator(self.linear.a, distrust) for distrust in _OTHER_DISTRUSTS]
        return best_of([best, *(self.tried(best.controller._replace(estimator=one)) for one in estimators)])

    def tuned(self, best: Candidate, trial: Callable[[Regulator], Candidate]) -> Candidate:
        """Improve on a candidate by searching the regulator's weights, one at a time."""
        chosen, done = Weights(), set[Weights]()
        for name, values in _SEARCH[: 1 if self.found.model.size > _MOST_SEARCHED else None]:
            for weights in sorted({chosen._replace(**{name: value}) for value in values} - done):
                done.add(weights)
                with contextlib.suppress(np.linalg.LinAlgError):  # a mode that no actuator reaches ran away
                    candidate = trial(self.linear.regulator(weights))
                    if candidate.verdict.score > best.verdict.score:
                        best, chosen = candidate, weights
        return best

    def idle(self, a: Floats) -> Controller:
        """One that estimates by the linear model `a`, and leaves the actuators off."""
        objective, idle = self.objective, Controller.idle(self.series, self.found.model, self.linear.rest)
        scale = Scale(objective.top, objective.span, (1 - objective.gamma) / 4)
        return idle._replace(estimator=self._estimator(a, _DISTRUST), scale=scale)

    def precarious(self) -> bool:
        """Whether lasting takes skill, and so may be the whole task: no action, simply held, does it."""
        model, commands, box = self.found.model, self.series.commands, self.objective.box
        levels = commands.levels[:: len(commands.levels) // 32 + 1]
        states, path = model.states(np.tile(self.series.starts()[-1], (len(levels), 1)), commands.off), []
        for _ in range(min(self.series.spec.max_steps, round(1 / (1 - self.objective.gamma)))):
            states = model.predict(states, levels)
            path.append(np.nan_to_num(states[:, model.values]))
        values, room = np.vstack(path), np.where(box.wraps, np.inf, 3 * (box.high - box.low))
        nearby = np.clip(values, box.low - room, box.high + room)
        ended = self.objective.judge(nearby, self.objective.level)[1]
        lost = ended | np.any(nearby != values, axis=1)
        return bool(ended.any() and lost.reshape(-1, len(levels)).any(axis=0).all())

    def _estimator(self, a: Floats, distrust: float) -> Estimator:
        return design_estimator(self.found, a, self.series.largest_moves, self._beta, distrust)
