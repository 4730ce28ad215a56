"""Finds setpoints that are out of reach: an actuator is at its end, and the reading has levelled off short.

It knows no model and no time constant. It compares how far the reading still drifts with how far it has come.
"""

import logging
import math
import threading
from itertools import product

import numpy as np

from epochq.controller.observer import Observer, RunView, Unreachable
from epochq.controller.plant import Floats, Setpoint, Spec, actuators_of
from epochq.controller.ticks import NO_ACTION, Ticks

log = logging.getLogger("epochq")

_LOOK_S = 0.5
_NEAR_END, _AT_END = 0.1, 0.02  # of the actuator's range: on every tick, and on average
_FEWEST_TICKS = 40
_PATIENCE_TICKS, _PATIENCE_EPISODES = 100, 0.1  # for a reading that has come no nearer, as in a dead time
_LEVELLED = 0.15  # the later half's drift, as a share of the whole move: some three time constants of a lag
_STILL = 0.1  # that drift, as a share of the tolerance
_SIGMAS = 3
_MOST_KEPT = 1024


class Stretch:
    """Consecutive rows of (reading, command), thinned evenly to a bounded number."""

    def __init__(self) -> None:
        self.ticks, self._stride, self.rows = 0, 1, np.empty((0, 2))
        self.reported = False

    def extend(self, rows: Floats) -> None:
        self.rows = np.concatenate([self.rows, rows[-self.ticks % self._stride :: self._stride]])
        self.ticks += len(rows)
        while len(self.rows) > _MOST_KEPT:
            self.rows, self._stride = self.rows[::2], 2 * self._stride


class _Pair:
    """One setpoint and one actuator, whichever way that moves it."""

    def __init__(self, spec: Spec, place: int, actuator: int) -> None:
        self.now: Unreachable | None = None
        self.found: Unreachable | None = None
        """The latest, until a setpoint that asks as much has been held."""
        self._place, self._actuator, self._name = place, actuator, actuators_of(spec)[actuator]
        self._setpoint: Setpoint = spec.setpoints[place]
        self._period = spec.sensors[self._setpoint.sensor].period
        levels = [values[actuator] for values in spec.action_values]
        self._ends = spec.actuator_ranges[actuator] if spec.actuator_ranges else (min(levels), max(levels))
        self._span = self._ends[1] - self._ends[0]
        # A relay that waits out its hold is at an end without wanting to be.
        self._fewest = _FEWEST_TICKS + spec.min_hold_s * spec.rate_hz
        self._patience = max(_PATIENCE_TICKS, _PATIENCE_EPISODES * spec.max_steps)
        self._stretch, self._case, self._held = Stretch(), (0, 0, 0), 0

    def take(self, ticks: Ticks) -> list[Unreachable]:
        """Returns the first finding of each stretch."""
        wanted, command = ticks["setpoints"][:, self._place], ticks["command"][:, self._actuator]
        error = ticks["readings"][:, self._setpoint.sensor] - wanted
        if self._period < math.inf:
            error -= self._period * np.round(error / self._period)
        side = np.sign(error) * (abs(error) > self._setpoint.tolerance)
        near = _NEAR_END * self._span
        end = (command > self._ends[1] - near).astype(int) - (command < self._ends[0] + near)
        # A stretch lasts while the actuator stays near one end, and the reading on one side of its setpoint.
        cases = np.column_stack([ticks["episode"], end, side]) * (end * side != 0)[:, None]
        changes = np.flatnonzero(np.diff(np.column_stack([cases, wanted]), axis=0).any(axis=1)) + 1
        rows = np.column_stack([wanted + error, command])
        news = []
        for first, last in zip([0, *changes], [*changes, len(ticks)], strict=True):
            if (case := tuple(cases[first])) != self._case:
                self._stretch, self._case, self.now = Stretch(), case, None
            if any(case):
                self._stretch.extend(rows[first:last])
                self.now = self._verdict(float(wanted[first]), self._ends[int(end[first] > 0)])
                if self.now:
                    news += [self.now] * (not self._stretch.reported)
                    self.found, self._held, self._stretch.reported = self.now, 0, True
            elif self.found:
                self._disprove(self.found, wanted[first], int(np.count_nonzero(side[first:last] == 0)))
        return news

    def _disprove(self, found: Unreachable, wanted: float, ticks_held: int) -> None:
        """As when a load has gone, or a poor early policy has been replaced."""
        if (wanted - found.setpoint) * (found.setpoint - found.level) >= 0:
            self._held += ticks_held
            self.found = found if self._held < _FEWEST_TICKS else None

    def _verdict(self, wanted: float, end: float) -> Unreachable | None:
        stretch, tolerance = self._stretch, self._setpoint.tolerance
        if stretch.ticks < self._fewest:
            return None
        later_half = np.array_split(stretch.rows, 8)[4:]
        levels, commands = np.transpose([part.mean(axis=0) for part in later_half])
        level, drift = float(levels[-1]), np.ptp(levels)
        noise = _SIGMAS * np.diff(np.concatenate(later_half)[:, 0]).std() / math.sqrt(len(later_half[-1]))
        # One that has moved away may only be at the top of an overshoot, so it has to be still.
        gained = abs(wanted - stretch.rows[0, 0]) - abs(wanted - level)
        settled = gained > tolerance and drift + noise <= _LEVELLED * gained
        still = stretch.ticks >= self._patience and drift <= noise + _STILL * tolerance
        short = abs(wanted - level) > tolerance + drift + noise  # a lag has under half its drift to go
        if (settled or still) and short and abs(commands.mean() - end) <= _AT_END * self._span:
            return Unreachable(self._setpoint.name, wanted, level, self._name, end)
        return None


class SaturationWatch(Observer):
    """Reads the ring when the loop pauses or, in real time, from a thread. An operation warns at once."""

    def __init__(self, spec: Spec) -> None:
        places = product(range(len(spec.setpoints)), range(len(actuators_of(spec))))
        self._pairs = [_Pair(spec, place, actuator) for place, actuator in places]
        self._position, self._reading, self._over = 0, threading.Lock(), threading.Event()

    def findings(self, now: bool = False) -> list[Unreachable]:
        """At most one for each setpoint."""
        found = (pair.now if now else pair.found for pair in self._pairs)
        return list({each.sensor: each for each in found if each}.values())

    def started(self, run: RunView) -> None:
        self._ring = run.tick_ring()
        if run.realtime:
            threading.Thread(target=self._keep_looking, args=[run], name="epochq-reach", daemon=True).start()

    def paused(self, run: RunView) -> None:
        with self._reading:
            ticks, self._position = self._ring.since(self._position)
            ticks = ticks[ticks["action"] != NO_ACTION]
            if not len(ticks):
                return
            news = [finding for pair in self._pairs for finding in pair.take(ticks)]
        for finding in news if run.endless else ():
            log.warning("%s", finding)

    episode_ended = paused

    def finished(self, run: RunView, error: BaseException | None) -> None:
        self._over.set()
        self.paused(run)

    def _keep_looking(self, run: RunView) -> None:
        while not self._over.wait(_LOOK_S):
            self.paused(run)
