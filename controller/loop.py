"""The one loop, for every plant and both clocks.

episode:  every tick: wait for the deadline -> observe -> Q step, choose -> apply -> record
between:  stop the plant -> observers -> plant.reset() || sweep
"""

import asyncio
import contextlib
import gc
import logging
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Literal

from epochq import eventloop
from epochq.controller.checks import Actions, checked_applied, checker, fault_from
from epochq.controller.clock import RealClock, Timing
from epochq.controller.errors import EpisodeFault, EpochqError, PlantFault, Stopped
from epochq.controller.learner import Learner, Outcome
from epochq.controller.plant import Context, Observation, Plant
from epochq.controller.sweeper import Sweeper
from epochq.controller.ticks import NO_ACTION, TickRing
from epochq.controller.watchdog import Watchdog

log = logging.getLogger("epochq")

Phase = Literal["opening", "resetting", "running", "stopped"]

_TICKS_PER_PAUSE = 2048
_SECONDS_PER_PAUSE = 0.01
_OPEN_TIMEOUT_S = 60.0
_STOP_TIMEOUT_S = 3.0
_INSTANT_RESET_S = 0.01
_HEAD_START_S = 1.0
_LAST_SWEEP_S = 2.0


@dataclass(slots=True)
class Episode:
    steps: int
    reward: float
    outcome: Outcome
    sweep_s: float = 0.0
    """Time spent on the sweep that followed it."""


class Observer:
    """Watches a run. Every call comes from the loop's thread, and none from a real-time tick."""

    def started(self, run: "Run") -> None:
        """The plant has not been opened yet."""

    def episode_ended(self, run: "Run") -> None:
        """The plant is stopped and the learner is at rest. The reset waits for this call."""

    def swept(self, run: "Run", reset_s: float, finished: bool) -> None:
        """The last episode's `sweep_s` is final. The plant may be ready and waiting: take microseconds."""

    def paused(self, run: "Run") -> None:
        """Virtual clock only, at least every few thousand ticks: a moment when slow work does no harm."""

    def finished(self, run: "Run", error: BaseException | None) -> None:
        """The plant is stopped and closed. Called on every exit, if `started` returned."""


class Run:
    """One plant, one learner and their episodes. Other threads may read its attributes."""

    def __init__(
        self,
        plant: Plant,
        learner: Learner,
        *,
        realtime: bool = False,
        min_reset_s: float | None = None,
        hang_s: float | None = None,
    ) -> None:
        self.plant = plant
        self.learner = learner
        self.spec = learner.spec
        self.context = Context(learner.seed, realtime, 1 / self.spec.rate_hz)
        self.clock = RealClock(self.spec.rate_hz) if realtime else None
        self.observers: list[Observer] = []
        self.episodes: list[Episode] = []
        self.target = 0
        """The number of episodes at which the run ends."""
        self.phase: Phase = "opening"
        self.steps = 0
        """Of the episode under way."""
        self.last_observation: Observation = None
        """Of the latest episode that ran to its end."""
        self.resumable = True
        """False while a checkpoint would not continue as the uninterrupted run does."""
        self._min_reset_s = min_reset_s
        self._hang_s = hang_s or (max(1.0, 5 / self.spec.rate_hz) if realtime else 5.0)
        self._ring = TickRing(self.spec)
        self._absorbed = 0
        self._actions = Actions(self.spec)
        self._check = checker(self.spec)
        self._call: str | None = None
        self._limit: float | None = None
        self._watchdog = Watchdog(
            lambda: (self._call, self._limit, self.context.ticks + self.context.episodes + self.steps),
            self._stop_from_outside,
        )
        self._began = self._paused = perf_counter()
        self._ended: float | None = None
        self._ticks = self._unlearned = self._sweeps_cut = 0
        self._sweep_s = self._reset_s = self._reward = 0.0

    def tick_ring(self) -> TickRing:
        return self._ring

    def abort(self, reason: EpochqError) -> None:
        """Stop the plant and end the run by raising `reason`. Safe from any thread or signal handler."""
        self._watchdog.abort(reason)

    def timing(self) -> Timing:
        wall_s, clock = (self._ended or perf_counter()) - self._began, self.clock
        ticks = self._ticks + self.steps
        shared = (self.spec.rate_hz, self._unlearned, self._sweep_s, self._sweeps_cut)
        if clock is None:
            return Timing("virtual", ticks, wall_s, ticks / wall_s, *shared)
        overruns = dict(clock.overruns)
        rate_hz = clock.ticks / clock.elapsed if clock.ticks else 0.0
        measured = (sum(overruns.values()), clock.period_error_us(), clock.phase_us(), overruns)
        return Timing("real", ticks, wall_s, rate_hz, *shared, *measured)

    async def until(self, episodes: int) -> None:
        """Run until there are `episodes` in all. However this ends, the plant has been stopped."""
        self.target = episodes
        self.plant.context = self.context
        watching: list[Observer] = []
        error: BaseException | None = None
        try:
            for observer in self.observers:
                observer.started(self)
                watching.append(observer)
            self._began = perf_counter()
            with self._watchdog:
                await self._guarded()
        except BaseException as raised:
            error = raised
        self.phase, self._ended = "stopped", perf_counter()
        for observer in watching:
            try:
                observer.finished(self, error)
            except Exception as raised:
                error = raised if error is None or isinstance(error, Stopped) else error
        if error:
            raise error

    async def _guarded(self) -> None:
        error: BaseException | None = None
        try:
            if self._watchdog.reason:
                raise self._watchdog.reason
            if len(self.episodes) < self.target:
                await self._plant_call("open", self.plant.open, _OPEN_TIMEOUT_S)
                if self.clock:
                    log.info("running in real time at %g Hz; Ctrl-C stops the plant", self.spec.rate_hz)
            while len(self.episodes) < self.target:
                await self._episode(await (self._reset_while_sweeping() if self.clock else self._reset()))
            await self._sweep_to_the_end()
        except BaseException as raised:
            error = raised
        if self._watchdog.shutting_down() and isinstance(error, asyncio.CancelledError):
            error = self._watchdog.reason
        elif self._call and isinstance(error, Exception):
            error = fault_from(error, self._call)
        for name, call in (("stop", self.plant.stop), ("close", self.plant.close)):
            failure = await self._despite_cancellation(name, call)
            if failure and error:
                log.error("%s", failure)
            error = error or failure
        self._call = None
        # A virtual episode that was merely interrupted is dropped: a resume repeats it exactly.
        if self.phase == "running" and (self.clock or isinstance(error, PlantFault)):
            self._end_episode("fault" if isinstance(error, PlantFault) else "truncated")
        if self.clock and self.episodes and isinstance(error, Stopped | PlantFault):
            # Ctrl-C is how a rig's run usually ends, and its policy should include the last episode.
            began = perf_counter()
            while (more := self.learner.sweep()) and perf_counter() < began + _LAST_SWEEP_S:
                pass
            self._book_sweep(perf_counter() - began, perf_counter() - began, not more)
        if error:
            raise error

    async def _episode(self, observation: Observation) -> None:
        if self._watchdog.reason:  # asked to stop but not yet cancelled: do not start the motors again
            raise self._watchdog.reason
        self.phase, self._reward = "running", 0.0
        collecting = self.clock is not None and gc.isenabled()
        if collecting:
            gc.disable()
        try:
            outcome = await self._ticks_from(observation)
        except EpisodeFault as fault:
            outcome = "fault"
            await self._plant_call("stop", self.plant.stop, _STOP_TIMEOUT_S)
            log.warning("episode %d ended in a fault: %s", len(self.episodes) + 1, fault)
        finally:
            if collecting:
                gc.enable()
        self._end_episode(outcome)
        if not self.clock and perf_counter() - self._paused > _SECONDS_PER_PAUSE:
            await self._pause()

    async def _ticks_from(self, observation: Observation) -> Outcome:
        plant, clock, ring, check = self.plant, self.clock, self._ring, self._check
        observe, apply, learn = plant.observe, plant.apply, self.learner.step
        max_steps, period, number = self.spec.max_steps, self.context.period_s, len(self.episodes) + 1
        origin = time.time() - perf_counter() if clock else self.context.ticks * period
        steps, record, self._absorbed = 0, ring.append, ring.count

        action = self.learner.begin(observation)
        self._call, self._limit = "a tick", self._hang_s
        apply(action)
        if clock:
            clock.start()
        now = origin + clock.woke if clock else origin
        record(now, number, 0, action, NO_ACTION, 0.0, 0.0, True, False, observation)
        while True:
            trusted = await clock.wait() if clock else True
            step = await observe()
            if clock:
                observed = perf_counter()
                trusted = trusted and observed - clock.woke < period
            reward, terminated = step.reward, step.terminated
            applied = action if step.applied is None else checked_applied(self._actions, step.applied)
            observation = check(step.observation, reward)
            if step.stale or not trusted:
                trusted = False
                self._unlearned += 1
            action = learn(applied, reward, observation, terminated, trusted)
            self.steps = steps = steps + 1
            self._reward += reward
            if clock:
                learned = perf_counter()
            if terminated or step.truncated or steps >= max_steps:
                action = NO_ACTION
            else:
                apply(action)
            if clock:
                acted = perf_counter()
            now = origin + (clock.woke if clock else steps * period)
            late = clock.woke - clock.deadline if clock else 0.0
            record(now, number, steps, action, applied, reward, late, trusted, terminated, observation)
            if clock:
                clock.account(observed, learned, acted)
            if action == NO_ACTION:
                self._call, self._limit = "stop", _STOP_TIMEOUT_S
                await plant.stop()
                self._call, self.last_observation = None, observation
                return "terminated" if terminated else "truncated"
            if not clock and steps % _TICKS_PER_PAUSE == 0:
                if ring.count - self._absorbed + _TICKS_PER_PAUSE > ring.capacity:
                    self.learner.absorb(ring.view(self._absorbed))
                    self._absorbed = ring.count - 1
                await self._pause()

    def _end_episode(self, outcome: Outcome) -> None:
        steps, self.steps, self.phase = self.steps, 0, "resetting"
        self.learner.absorb(self._ring.view(self._absorbed))
        self.learner.end_episode(outcome)
        self.episodes.append(Episode(steps, float(self._reward), outcome))
        self._ticks += steps
        self.context.ticks += steps
        self.context.episodes += 1
        self.resumable = True
        for observer in self.observers:
            observer.episode_ended(self)

    async def _reset(self) -> Observation:
        """The virtual clock has no time to share: the sweep runs to its end, and then the plant is reset."""
        self.phase = "resetting"
        await self._sweep_to_the_end()
        self.resumable = False
        return self._check(await self._plant_call("reset", self.plant.reset, self.spec.reset_timeout_s), 0)

    async def _reset_while_sweeping(self) -> Observation:
        self.phase = "resetting"
        began = perf_counter()
        sweeper = Sweeper(self.learner)
        try:
            # Extra time comes before the reset, never after: a pole that has been stood up does not wait.
            if self._min_reset_s is None:
                while (
                    self._reset_s < _INSTANT_RESET_S
                    and sweeper.busy
                    and perf_counter() < began + _HEAD_START_S
                ):
                    await asyncio.sleep(0.001)
            elif self.episodes:
                await asyncio.sleep(self._min_reset_s)
            if sweeper.busy and not self.learner.ready:
                log.info("the plant stays stopped until the sweep has a plan")
                while sweeper.busy and not self.learner.ready:
                    await asyncio.sleep(0.001)
            asked = perf_counter()
            observation = await self._plant_call("reset", self.plant.reset, self.spec.reset_timeout_s)
            self._reset_s = perf_counter() - asked
        finally:
            sweeper.halt()
        self._book_sweep(sweeper.spent_s, perf_counter() - began, sweeper.finished)
        return self._check(observation, 0)

    async def _sweep_to_the_end(self) -> None:
        began = perf_counter()
        while self.learner.sweep():
            if perf_counter() - self._paused > _SECONDS_PER_PAUSE:
                await self._pause()
        spent_s = perf_counter() - began
        self._book_sweep(spent_s, spent_s, True)

    def _book_sweep(self, spent_s: float, reset_s: float, finished: bool) -> None:
        self._sweep_s += spent_s
        self._sweeps_cut += not finished
        if self.episodes:
            # After a resume this sweep is a repeat, or has nothing left to do.
            self.episodes[-1].sweep_s = self.episodes[-1].sweep_s or spent_s
            for observer in self.observers:
                observer.swept(self, reset_s, finished)

    async def _pause(self) -> None:
        """Work that never waits must still let the event loop run, or nothing could cancel it."""
        call, self._call = self._call, None
        if not self.clock:
            for observer in self.observers:
                observer.paused(self)
        await asyncio.sleep(0)
        self._call, self._paused = call, perf_counter()

    async def _plant_call(
        self, name: str, call: Callable[[], Coroutine[Any, Any, Any]], limit: float | None
    ) -> Any:
        self._call, self._limit = name, limit
        result = await call()
        self._call = None
        return result

    def _stop_from_outside(self) -> None:
        with contextlib.suppress(Exception):  # the loop stops it again, and reports, if it ever wakes
            eventloop.run(self.plant.stop())

    async def _despite_cancellation(
        self, name: str, call: Callable[[], Coroutine[Any, Any, None]]
    ) -> BaseException | None:
        """Give a call its full time, however often this task is cancelled. Return what went wrong."""
        task = asyncio.create_task(self._plant_call(name, call, _STOP_TIMEOUT_S))
        deadline, cancelled = perf_counter() + _STOP_TIMEOUT_S, None
        while not task.done() and perf_counter() < deadline:
            try:
                await asyncio.wait([task], timeout=deadline - perf_counter())
            except asyncio.CancelledError as cancellation:
                cancelled = cancellation
        if task.cancel() or task.cancelled():
            return PlantFault(f"the plant hung: {name} took over {_STOP_TIMEOUT_S:g} s")
        failure = task.exception()
        return fault_from(failure, name) if failure else cancelled
