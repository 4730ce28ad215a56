"""Tunes a tracker and its estimator for the least `error × travel^0.3 × offset^0.06` in a step test."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.estimator import Estimator, design_estimator
from epochq.controller.fitted.identify import Identified
from epochq.controller.fitted.schedule import Schedule, Weights
from epochq.controller.fitted.series import Series
from epochq.controller.fitted.step_test import Outcome, StepTest
from epochq.controller.fitted.tick import Controller

_TRAVEL_PRICE, _OFFSET_PRICE = 0.3, 0.06
_NO_TRAVEL, _MOST_TRAVEL = 3e-4, 0.016  # of the range, in a tick
_EXCESS_PRICE = 8.0  # of the squared logarithm of any travel beyond the most
_NO_BETTER = 0.8  # a tracker that leaves this share of the error of doing nothing knows too little to drive
_UNSEEN_MOVES = 3.0  # a load or a large step may move the plant this much faster than the first trial did
_SMOOTHING = 1.4  # the most ticks that the estimator averages over, before it is tuned
_CALMER = (2.0, 5.0, 15.0)  # how much less it may distrust the model while all is quiet
_RIPPLE, _SWINGS_TO_TRIM = 6.0, 4.0  # in median errors, and in changes of the command from end to end
_TRIALS, _WORTHWHILE = 110, 0.002


class Knobs(NamedTuple):
    """The schedule's `Weights`, and then the estimator's."""

    effort: float
    damping: float
    calm: float
    knee: float
    cap: float
    distrust: float
    beta: float


_LEAST = Knobs(1e-7, 0.25, 0.05, 0.01, 0.01, 0.03, 0.002)
_USUAL = Knobs(1.0, 1.0, 1.0, 2.0, 2.0, 2.0, 0.05)
_MOST = Knobs(1e4, 300.0, 300.0, 2.0, 2.0, 1000.0, 0.6)
_STARTS = [_USUAL._replace(effort=effort, cap=cap) for effort in (1e-3, 0.1, 10.0) for cap in (2.0, 0.1)]
_MOVES: list[dict[str, float]] = [
    {"distrust": 4},
    {"damping": 3},
    {"effort": 10},
    {"beta": 3},
    {"effort": 10, "distrust": 4},  # trades one source of travel for another
    {"cap": 4},
    {"calm": 4},
    {"knee": 4},
]


class Tuner:
    def __init__(self, series: Series, found: Identified, beta: float | None) -> None:
        """A `beta` of None is tuned too."""
        self._series, self._found, self._beta = series, found, beta
        self._schedule = schedule = Schedule(series, found)
        self._test, self._idle = (
            StepTest(series, found, schedule),
            Controller.idle(series, found.model, schedule.centre.rest),
        )
        self._tracker, self._outcome = functools.cache(schedule.tracker), functools.cache(self._tried)
        self._a, _ = found.model.linearised(schedule.centre.slopes)
        # However exact the model, a load will come.
        smoothing = found.sensor_noise / (found.process_noise + found.doubt)
        self._doubt = np.maximum(smoothing / _SMOOTHING ** np.diff(found.model.first), 1)

    def tuned(self, gentleness: float) -> tuple[Controller | None, Outcome]:
        """None if no tracker does much better than leaving the actuators off."""
        price = min(gentleness, 1.0)
        most_travel = _MOST_TRAVEL / price if self._series.commands.smooth else math.inf
        controller, outcome = self._best(most_travel, price * _TRAVEL_PRICE)
        idle = self._test(self._idle)
        if outcome.error > _NO_BETTER * idle.error and outcome.risk >= idle.risk:
            return None, outcome
        if gentleness > 1:  # a higher price would end in favouring no travel at all
            return self._best(outcome.travel / gentleness, _TRAVEL_PRICE)
        return controller, outcome

    def _best(self, most_travel: float, price: float) -> tuple[Controller, Outcome]:
        """The search has the estimator always alert, as it is on a plant that the model fits badly."""

        def cost(outcome: Outcome) -> float:
            travel = math.log(outcome.travel + _NO_TRAVEL)
            excess = max(travel - math.log(most_travel + _NO_TRAVEL), 0)
            error = math.log(outcome.error + 1e-9) + _OFFSET_PRICE * math.log(outcome.offset)
            return error + price * travel + _EXCESS_PRICE * excess**2 + outcome.risk

        fixed = {"calm"} if len(self._series.sensors) == len(self._schedule.channels) else set()
        fixed |= set() if self._beta is None else {"beta"}
        knobs = _pattern_search(lambda knobs: cost(self._outcome(knobs)), fixed)
        alert = self._controller(knobs)
        gains = (self._estimator(knobs._replace(distrust=knobs.distrust / by)).gain for by in (1, *_CALMER))
        quiet = (alert._replace(estimator=alert.estimator._replace(quiet_gain=gain)) for gain in gains)
        best, outcome = min(((one, self._test(one)) for one in quiet), key=lambda pair: cost(pair[1]))
        if not self._series.commands.smooth:
            ripples, step = _RIPPLE * outcome.median_errors, outcome.travel / _SWINGS_TO_TRIM
            best = best._replace(tracker=best.tracker._replace(ripples=ripples, trim_step=step))
        return best, self._outcome(knobs)

    def _controller(self, knobs: Knobs) -> Controller:
        tracker, curvature = self._tracker(Weights(*knobs[: len(Weights._fields)]))
        regulator = self._idle.regulator._replace(curvature=curvature)
        return self._idle._replace(tracker=tracker, regulator=regulator, estimator=self._estimator(knobs))

    def _estimator(self, knobs: Knobs) -> Estimator:
        beta = knobs.beta if self._beta is None else self._beta
        moves = _UNSEEN_MOVES * self._series.largest_moves
        return design_estimator(self._found, self._a, moves, beta, knobs.distrust * self._doubt)

    def _tried(self, knobs: Knobs) -> Outcome:
        try:
            return self._test(self._controller(knobs))
        except np.linalg.LinAlgError:  # a mode that no actuator reaches ran away
            return Outcome(1.0, 1.0, 1.0, 1.0, math.inf, self._schedule.spans)


def _pattern_search(cost: Callable[[Knobs], float], fixed: set[str]) -> Knobs:
    """Follow one move at a time, either way, for as long as that helps, and then take smaller steps."""
    best, tried = min(_STARTS, key=cost), set(_STARTS)
    moves = [move for move in _MOVES if fixed.isdisjoint(move)]
    for size, move, way in itertools.product((1, 1, 0.5, 0.5, 0.25), moves, (-1, 1)):
        factors = np.array([move.get(name, 1.0) for name in Knobs._fields]) ** (way * size)
        while len(tried) < _TRIALS:
            tried.add(trial := Knobs(*np.clip(best * factors, _LEAST, _MOST).tolist()))
            if not cost(trial) < cost(best) - _WORTHWHILE:
                break
            best = trial
    return best
