"""Decides what drives each episode, and when to plan again. The planning itself is in plan.py."""

import functools
import logging
import math
import random
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from threadpoolctl import ThreadpoolController

from epochq.controller.fitted.background import Job
from epochq.controller.fitted.inherited import InheritedPolicy, Predictor
from epochq.controller.fitted.objective import Stakes
from epochq.controller.fitted.plan import Plan, Request, check_size, compile_kernels, make_plan
from epochq.controller.fitted.policy import FittedPolicy
from epochq.controller.fitted.records import flatten, unflatten
from epochq.controller.fitted.samples import thinned
from epochq.controller.fitted.signals import Commands
from epochq.controller.fitted.tick import Controller
from epochq.controller.learner import Frozen, Learner, Outcome
from epochq.controller.plant import Action, Observation, Spec, actuators_of
from epochq.controller.policy import Arrays, Policy, TablePolicy
from epochq.controller.settings import Settings
from epochq.controller.ticks import Ticks, tick_dtype

log = logging.getLogger("epochq")

_MOST_ECHO = 30
_FEWEST_SAMPLES = 6
_EAGER_SETBACKS = 6  # after more than these, plan again only when there is a good deal of news
_SETTLED_STREAK = 3
_SHAKE, _SHAKE_TICKS, _LONGEST_HOLD = 0.3, 20, 16


class FittedOptions(Settings):
    gamma: float | None = Field(None, ge=0, lt=1)
    """By default, a horizon of 200 ticks or 4 seconds, whichever is longer."""
    epsilon: float | None = Field(None, ge=0, le=1)
    """By default the learner explores when it has reason to."""
    beta: float | None = Field(None, ge=0, le=1)
    """The tick's step size. By default 0.05."""


class Progress(NamedTuple):
    episode: int = 0
    """The number of the newest episode in the store, which goes on from a borrowed run's."""
    first_own: int = 0
    """Earlier episodes are from another plant, or from this one before it changed."""
    seen: int = 0
    planned_at: int = 0
    """What `seen` was when a plan was last asked for."""
    due: bool = False
    streak: int = 0
    """Episodes in a row that did all that can be done."""
    setbacks: int = 0
    """Episodes in a row that did not."""
    poor: int = 0
    """Episodes in a row that did not even come near."""
    failed: bool = False
    suspect: bool = False
    """What had worked has stopped working, so the plant may have changed."""
    echo: int = 0
    """How many ticks late the plant reports a command as applied."""
    clipped: int = 0
    trouble: str = ""
    """The likeliest cause, should the plan not work."""


class FittedLearner(Learner):
    Options = FittedOptions

    def __init__(self, spec: Spec, options: FittedOptions, seed: int) -> None:
        super().__init__(spec, options, seed)
        check_size(spec)
        compile_kernels()
        self._blas = ThreadpoolController()
        self._gamma = 1 - 1 / max(200, 4 * spec.rate_hz) if options.gamma is None else options.gamma
        self._samples = self._episode = np.zeros(0, tick_dtype(len(spec.sensors), len(actuators_of(spec))))
        self._progress, self._stakes = Progress(), Stakes()
        self._job: Job[Plan | None] | None = None
        self._follow(None, None)

    def begin(self, observation: Observation) -> Action:
        if self._job:
            self._job.pause()
        progress, epsilon = self._progress, self.options.epsilon
        self._random, self._ticks = random.Random(f"{self.seed} {progress.episode}"), 0
        shaking = self._driver is not self._explorer and self._is_stuck()
        self._epsilon = (_SHAKE * shaking if epsilon is None else epsilon) if self._driver else 1.0
        if self._driver:
            self._driver.reset()
        return self.step(None, 0.0, observation, False, True)

    def step(
        self, action: Any, reward: float, observation: Observation, terminated: bool, learn: bool
    ) -> Action:
        if self._driver is None:
            return self._excite()
        best = self._driver.act(observation, action, learn)
        return self._any_action() if self._epsilon and self._random.random() < self._epsilon else best

    def absorb(self, ticks: Ticks) -> None:
        self._episode = np.concatenate([thinned(self._episode)[:-1], ticks])
        low, high = np.transpose([(sensor.low, sensor.high) for sensor in self.spec.sensors])
        readings = ticks["readings"][~ticks["terminated"]]
        self._note(
            seen=self._progress.seen + len(ticks) - 1,
            clipped=self._progress.clipped + int(np.sum((readings < low) | (readings > high))),
            echo=_echo_in(ticks, self._progress.echo),
        )

    def end_episode(self, outcome: Outcome) -> None:
        ticks, self._episode, before = self._episode, self._episode[:0], self._progress
        ticks["episode"] = before.episode + 1
        self._samples = thinned(np.concatenate([self._samples, ticks]))
        self._note(episode=before.episode + 1)
        # A fault or an interruption says nothing of the controller.
        if len(ticks) > 1 and outcome != "fault":
            self._review(ticks)
        now = self._progress
        settled = now.streak >= _SETTLED_STREAK and self._only_holds()
        news = (now.seen + 1) / (now.planned_at + 1)
        if (
            now.failed
            or 0 < now.setbacks <= _EAGER_SETBACKS
            or self._is_stuck()
            or self._driver is not self._best
        ):
            if self._job:
                self._job.abandon()
            self._job = None
            self._note(due=True)
        elif news >= (1.25 if now.setbacks else 2) and not settled:
            self._note(due=True)
        self._follow(self._best, self._explorer if outcome == "fault" else None)

    def sweep(self) -> bool:
        if self._job is None:
            if not self._progress.due or np.count_nonzero(self._samples["step"]) < _FEWEST_SAMPLES:
                return False
            self._job = Job(functools.partial(make_plan, self._request()), self._blas)
            self._note(planned_at=self._progress.seen)
        if not self._job.advance():
            return True
        plan, self._job = self._job.outcome.result(), None
        self._note(due=False, suspect=False)
        if plan:
            self._take(plan)
        return False

    def diagnosis(self) -> str | None:
        progress = self._progress
        learned = self._best is not None and self._best.learned
        return progress.trouble or None if progress.poor >= 3 or (progress.poor and not learned) else None

    def policy(self) -> Policy:
        if isinstance(self._best, FittedPolicy):
            return FittedPolicy(self._best.controller)
        if self._best:
            return self._best.table
        return TablePolicy(np.zeros(1, np.int32), np.full(1, np.nan), ((),) * len(self.spec.sensors))

    def frozen(self) -> Learner:
        return Frozen(self, lambda: self._best or self.policy())

    def save(self) -> Arrays:
        # An unfinished plan is still due, so it is made again.
        arrays = {
            "samples": self._samples.copy(),
            **flatten(self._progress, "progress."),
            **flatten(self._stakes, "stakes."),
        }
        for name, policy in (("best", self._best), ("explorer", self._explorer)):
            if isinstance(policy, FittedPolicy):
                arrays |= flatten(policy.controller, f"{name}.")
            elif policy:
                arrays |= flatten(policy.predictor, "predictor.")
                arrays |= {f"table.{key}": array for key, array in policy.table.arrays().items()}
        return arrays

    def load(self, saved: Mapping[str, NDArray[Any]]) -> None:
        if saved["samples"].dtype != self._samples.dtype:
            raise ValueError("the saved samples do not fit this plant")
        progress, stakes = unflatten(Progress, saved, "progress."), unflatten(Stakes, saved, "stakes.")
        best, explorer = (self._restored(saved, name) for name in ("best.", "explorer."))
        inherited = None
        if "predictor.terms" in saved:
            table = TablePolicy.from_arrays(
                {key.removeprefix("table."): array for key, array in saved.items()}
            )
            inherited = InheritedPolicy(table, unflatten(Predictor, saved, "predictor."))
        self._samples, self._progress, self._stakes, self._job = (
            saved["samples"].copy(),
            progress,
            stakes,
            None,
        )
        self._follow(best or inherited, explorer)

    def adopt(self, saved: Mapping[str, NDArray[Any]]) -> None:
        self.load(saved)
        old = self._progress
        # The task may differ too, so the first reset plans.
        self._progress = Progress(
            old.episode, old.episode + 1, due=True, streak=min(old.streak, 1), echo=old.echo
        )
        self._follow(self._best, None)

    def _restored(self, saved: Mapping[str, NDArray[Any]], prefix: str) -> FittedPolicy | None:
        if f"{prefix}echo" not in saved:
            return None
        # The actuators are this run's. A run that had declared levels may go on with smooth values.
        controller = unflatten(Controller, saved, prefix)._replace(commands=Commands.of(self.spec))
        policy = FittedPolicy(controller.checked())
        if policy.sensors != len(self.spec.sensors):
            raise ValueError("the saved controller does not fit this plant")
        return policy.compiled()

    def _note(self, **changes: Any) -> None:
        self._progress = self._progress._replace(**changes)

    def _review(self, ticks: Ticks) -> None:
        before, stakes, last = self._progress, self._stakes, ticks[-1]
        late, ended = ticks["reward"][-(len(ticks) // 4 + 1) :].mean(), last["terminated"]
        planned = (
            self._driver is not None
            and self._driver is not self._explorer
            and not (self._epsilon and self.options.epsilon is None)
        )
        met = planned and bool(stakes.met(late, ended, last["reward"]))
        near = planned and bool(stakes.met(late, ended, last["reward"], slack=0.5))
        self._note(
            streak=(before.streak + 1) * met,
            setbacks=(before.setbacks + 1) * (not met),
            poor=(before.poor + 1) * (not near),
            failed=bool(ended) and not met,
            suspect=not near and before.streak > 0,
        )

    def _is_stuck(self) -> bool:
        """Exploring costs an episode, so each try waits twice as long. A failure is news in itself."""
        progress = self._progress
        return (
            self.options.epsilon is None
            and progress.poor >= (8 if progress.failed else 4)
            and progress.poor.bit_count() == 1
        )

    def _only_holds(self) -> bool:
        return isinstance(self._best, FittedPolicy) and self._best.controller.regulator.reach == math.inf

    def _request(self) -> Request:
        progress, options = self._progress, self.options
        proven = (
            isinstance(self._best, FittedPolicy)
            and progress.streak
            and self._best.controller.echo == progress.echo
        )
        return Request(
            self.spec,
            self._samples,
            self._gamma,
            0.05 if options.beta is None else options.beta,
            progress.echo,
            progress.first_own,
            progress.suspect,
            progress.poor,
            explore=False if options.epsilon is not None else self._is_stuck() or None,
            incumbent=self._best.controller if proven and isinstance(self._best, FittedPolicy) else None,
        )

    def _take(self, plan: Plan) -> None:
        if plan.first_kept:
            log.warning("the plant no longer answers as it did, so it is learned afresh")
            self._samples = self._samples[self._samples["episode"] >= plan.first_kept]
            self._note(seen=len(self._samples), planned_at=len(self._samples))
        self._stakes = plan.stakes
        self._note(first_own=plan.first_own, trouble=plan.trouble)
        self._follow(*(one and FittedPolicy(one).compiled() for one in (plan.controller, plan.explorer)))

    def _follow(self, best: FittedPolicy | InheritedPolicy | None, explorer: FittedPolicy | None) -> None:
        self._best, self._explorer = best, explorer
        self._driver = explorer or (best if best and best.learned else None)
        progress = self._progress
        self.ready = best is not None and not (progress.due and (progress.poor or not progress.seen))
        delay = best.controller.model.drive.mean_delay if isinstance(best, FittedPolicy) else 0
        self.health.update(
            clipped_readings=self._progress.clipped, delay_ticks=round(delay, 2), samples=len(self._samples)
        )

    def _excite(self) -> Action:
        """Random actions. A plant that lasts is slow, so they are held for longer and longer."""
        self._ticks += 1
        if self._ticks == 1 or self._random.random() < max(
            _SHAKE_TICKS / (_SHAKE_TICKS + self._ticks), 1 / _LONGEST_HOLD
        ):
            self._held = self._any_action()
        return self._held

    def _any_action(self) -> Action:
        if self.spec.actuator_ranges:
            return tuple(self._random.uniform(low, high) for low, high in self.spec.actuator_ranges)
        return self._random.randrange(self.spec.actions)


def _echo_in(ticks: Ticks, before: int) -> int:
    """The lag at which the commands reported as applied best match those that were sent."""
    names = ("command", "applied_command") if ticks["command"].size else ("action", "applied")
    sent, applied = (ticks[name][:500].reshape(len(ticks[:500]), -1) for name in names)
    lags = range(min(_MOST_ECHO, len(sent) // 2))
    matches = [
        np.all(applied[1 + lag :] == sent[: -1 - lag], axis=1).mean() + 1e-9 * (lag == before) for lag in lags
    ]
    return int(np.argmax(matches)) if matches else before
