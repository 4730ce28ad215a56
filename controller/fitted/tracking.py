"""Tunes a tracker and its estimator, by rehearsing steps of the setpoints and of a load."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.estimator import Estimator, design_estimator
from epochq.controller.fitted.goal import Box
from epochq.controller.fitted.identify import Identified
from epochq.controller.fitted.schedule import Schedule, Weights
from epochq.controller.fitted.series import Series
from epochq.controller.fitted.signals import Flags
from epochq.controller.fitted.stand_ins import Script, StandIns
from epochq.controller.fitted.tick import Controller
from epochq.controller.plant import Floats
from epochq.controller.setpoints import draw, ticks_per_setpoint

_EPISODES, _STEPS = 6, 3
_FEWEST_TICKS, _USUAL_TICKS, _MOST_TICKS = 40, 250, 2000  # for each step
_LOAD = 0.3  # in commands, whose range is 2
_CAUTION, _UNREST = 0.5, 0.4
_UNSEEN_MOVES = 3.0  # a load or a large step may move the plant this much faster than the first trial did
_NO_TRAVEL, _EXCESS = 3e-4, 8.0
_FAILURE, _MARGIN = 5.0, 0.3  # the cost of failing, and the share of the room before a limit that is kept
_SMOOTHING = 1.4  # ticks
_OFFSET_PRICE, _NO_OFFSET = 0.06, 2e-4
_CALMER = (2.0, 5.0, 15.0)  # how much slower the estimator may be while all is quiet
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
_MOVES: list[dict[str, float]] = [
    {"distrust": 4},
    {"damping": 3},
    {"effort": 10},
    {"beta": 3},
    {"effort": 10, "distrust": 4},  # these trade one source of travel for another
    {"cap": 4},
    {"calm": 4},
    {"knee": 4},
]
_STARTS = [_USUAL._replace(effort=effort, cap=cap) for effort in (1e-3, 0.1, 10.0) for cap in (2.0, 0.1)]


class Outcome(NamedTuple):
    error: float
    """The mean absolute error, as a share of the setpoints' ranges."""
    offset: float
    """The same some time after a load has come, as a geometric mean of the episodes."""
    travel: float
    """The mean change of a command in a tick, as a share of its range."""
    failures: float
    """The share of the episodes that ended early."""
    risk: float
    """What those and the near misses cost, beside the logarithm of the error."""
    usual_errors: Floats


class Tuner:
    def __init__(self, series: Series, found: Identified, beta: float | None) -> None:
        """A `beta` of None is tuned too."""
        self._series, self._found, self._beta = series, found, beta
        self._schedule = schedule = Schedule(series, found)
        self._tracker, self._outcome = functools.cache(schedule.tracker), functools.cache(self._tried)
        self._a, b = found.model.linearised(schedule.centre.slopes)
        # However exact the model, a load will come, so the estimator starts from averaging a tick or two.
        smoothing = found.sensor_noise / (found.process_noise + found.doubt)
        self._doubt = np.maximum(smoothing / _SMOOTHING ** np.diff(found.model.first), 1)
        self.idle = Controller.idle(series, found.model, schedule.centre.rest)
        rng = np.random.default_rng(0)
        self._script = self._scripted(rng, self._ticks_to_cross(b))
        low, high = series.extent()
        low[schedule.channels] = np.minimum(low[schedule.channels], schedule.low)
        high[schedule.channels] = np.maximum(high[schedule.channels], schedule.high)
        box = Box(low, high + (low == high), series.channels.period > 0)
        self._stand_ins = StandIns(series, found, self._script, box, rng, _CAUTION)

    def tuned(self, most_travel: float, price: float) -> tuple[Controller, Outcome]:
        """1% less travel is worth `price` percent more error, and far more beyond `most_travel`.

        The outcome is that with the estimator always alert, as it is on a plant that the model fits badly.
        """

        def cost(outcome: Outcome) -> float:
            travel = math.log(outcome.travel + _NO_TRAVEL)
            excess = max(travel - math.log(most_travel + _NO_TRAVEL), 0)
            error = math.log(outcome.error + 1e-9) + _OFFSET_PRICE * math.log(outcome.offset)
            return error + price * travel + _EXCESS * excess**2 + outcome.risk

        fixed = {"calm"} if len(self._series.sensors) == len(self._schedule.channels) else set()
        fixed |= set() if self._beta is None else {"beta"}
        knobs = _pattern_search(lambda knobs: cost(self._outcome(knobs)), fixed)
        alert = self._controller(knobs)
        options = [(alert, self._outcome(knobs))]
        for calmer in _CALMER:
            quiet = self._estimator(knobs._replace(distrust=knobs.distrust / calmer))
            trial = alert._replace(estimator=alert.estimator._replace(quiet_gain=quiet.gain))
            options.append((trial, self.rehearsed(trial)))
        controller, outcome = min(options, key=lambda option: cost(option[1]))
        if not self._series.commands.smooth:
            ripples, step = _RIPPLE * outcome.usual_errors, outcome.travel / _SWINGS_TO_TRIM
            controller = controller._replace(
                tracker=controller.tracker._replace(ripples=ripples, trim_step=step)
            )
        return controller, options[0][1]

    def rehearsed(self, controller: Controller) -> Outcome:
        series, schedule = self._series, self._schedule
        states, commands, lengths = self._stand_ins.play(controller)
        values, ticks = states[:, :, self._found.model.values], np.arange(states.shape[1])
        played = ~np.logical_or.accumulate(self._ended(values) | (ticks >= lengths[:, None]), axis=1)
        wanted = values.copy()
        wanted[:, :, schedule.channels] = self._script.setpoints
        errors = np.abs(series.channels.shortest(values - wanted)[:, :, schedule.channels])
        moves, count = np.abs(np.diff(commands, axis=1)).mean(axis=2) / 2, max(played.sum(), 1)
        failures = 1 - played[:, -1].mean()
        shares = (errors * schedule.importances).mean(axis=2)
        late = np.where(played, shares, 1)[:, -len(ticks) // (4 * _STEPS) :].mean(axis=1)
        return Outcome(
            error=float(np.sum(played * shares) / count),
            offset=float(np.exp(np.log(late + _NO_OFFSET).mean())),
            travel=float(np.sum(played[:, 1:] * moves) / count),
            failures=failures,
            risk=_FAILURE * (failures + 1 - played.mean()) + self._daring(values, played),
            usual_errors=np.median(errors, axis=(0, 1)),
        )

    def _controller(self, knobs: Knobs) -> Controller:
        tracker, curvature = self._tracker(Weights(*knobs[: len(Weights._fields)]))
        regulator = self.idle.regulator._replace(curvature=curvature)
        return self.idle._replace(tracker=tracker, regulator=regulator, estimator=self._estimator(knobs))

    def _estimator(self, knobs: Knobs) -> Estimator:
        beta = knobs.beta if self._beta is None else self._beta
        moves = _UNSEEN_MOVES * self._series.largest_moves
        return design_estimator(self._found, self._a, moves, beta, knobs.distrust * self._doubt)

    def _tried(self, knobs: Knobs) -> Outcome:
        try:
            return self.rehearsed(self._controller(knobs))
        except np.linalg.LinAlgError:  # a mode that no actuator reaches ran away
            return Outcome(1.0, 1.0, 1.0, 1.0, math.inf, self._schedule.spans)

    def _ended(self, values: Floats) -> Flags:
        spec, rows = self._series.spec, values.reshape(-1, values.shape[2])
        if not spec.judge:
            return np.zeros(values.shape[:2], bool)
        return spec.judge(self._series.channels.readings(rows, spec.sensors), spec.command(0))[1].reshape(
            values.shape[:2]
        )

    def _daring(self, values: Floats, played: Flags) -> float:
        """The model is never exact, so it costs to come nearer to a limit than the task needs."""
        series, schedule = self._series, self._schedule
        needed = np.vstack([series.starts(), [schedule.centre.rest[self._found.model.values]] * 2])
        needed[-2:, schedule.channels] = schedule.low, schedule.high
        limits, inner = (
            np.transpose([sensor.bounds for sensor in series.sensors]),
            np.sort(needed, axis=0)[[0, -1]],
        )
        used = (values[:, :, None] - inner) / (limits - inner + [[-1e-300], [1e-300]])
        furthest = np.where(played, used.max(axis=(2, 3)), 0).max(axis=1)
        return float(np.mean(np.clip(furthest - 1 + _MARGIN, 0, _MARGIN))) / _MARGIN

    def _ticks_to_cross(self, b: Floats) -> int:
        """How long full commands take to move every tracked channel by a third of its range."""
        schedule, places, moved = self._schedule, self._found.model.values[self._schedule.channels], b
        for tick in range(_MOST_TICKS):
            if np.all(np.abs(moved[places]).sum(axis=1) > schedule.spans / 3):
                return tick
            moved = self._a @ moved + b
        return _MOST_TICKS

    def _scripted(self, rng: np.random.Generator, crossing: int) -> Script:
        """Setpoints change as often as in training, unless that is far from the plant's own pace."""
        spec, hold = self._series.spec, self._series.commands.limits.hold
        longest = min(max(_USUAL_TICKS, 10 * crossing, 20 * hold), _MOST_TICKS)
        ticks = min(
            max(ticks_per_setpoint(spec), _FEWEST_TICKS, 3 * crossing * (crossing < _MOST_TICKS)), longest
        )
        setpoints = draw(spec, rng, _EPISODES * _STEPS).reshape(_EPISODES, _STEPS, -1).repeat(ticks, axis=1)
        loads = np.zeros((*setpoints.shape[:2], self._found.model.layout.actuators))
        loads[:, -(ticks // 2) :] = _LOAD * (-1) ** np.arange(_EPISODES)[:, None, None]
        # A start may rest on a stop, which no model knows of, so half of them are well clear.
        starts = [self._series.starts()[-1], self._schedule.centre.rest[self._found.model.values]]
        return Script(setpoints, loads, np.repeat(starts, _EPISODES // 2, axis=0), _UNREST)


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
