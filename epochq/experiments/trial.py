"""One trial: a simulated run, timed, and then a test of its greedy policy. It may run on another machine."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from time import perf_counter, process_time, thread_time
from typing import Any

from epochq import eventloop
from epochq.catalog import make_learner, make_plant
from epochq.config import Config, Request
from epochq.controller.errors import BadInput, EpochqError
from epochq.controller.learner import Learner, Outcome
from epochq.controller.loop import Run
from epochq.controller.plant import Action, Observation, Simulation
from epochq.controller.policy import Arrays, Policy
from epochq.controller.ticks import Ticks


@dataclass(frozen=True)
class Trial:
    request: Request
    seed: int
    episodes: int
    test_episodes: int


@dataclass(frozen=True)
class Record:
    """What a trial measured."""

    steps: list[int]
    rewards: list[float]
    """Of each episode of learning."""
    final_steps: float
    final_reward: float
    """Means over the test episodes, or NaN without any."""
    tick_s: float
    """CPU time of the learner, per tick."""
    sweep_s: float
    """CPU time of the learner between episodes, per episode."""


def simulated_plant(config: Config) -> Simulation:
    rule = "a comparison is simulated only, since parallel trials must never drive one robot"
    if config.link:
        raise BadInput(f"link: {rule}")
    if config.plant.get("hardware") is True:  # before it is made, which may connect to the robot
        raise BadInput(f"plant.hardware: {rule}")
    plant = make_plant(config)
    if not isinstance(plant, Simulation):
        raise BadInput(f"{config.name}: is not an epochq.Simulation, so it may be hardware; {rule}")
    return plant


def run_trial(trial: Trial) -> Record | str:
    """The record, or why the trial failed. The learning is exactly that of `epochq run` with this seed."""
    try:
        config = trial.request.resolve()
        plant = simulated_plant(config)
        timed = _Timed(make_learner(config, plant.spec, trial.seed), trial.episodes)
        run = Run(plant, timed, hang_s=config.loop.hang_s)
        eventloop.run(run.until(trial.episodes + trial.test_episodes))
    except (Exception, SystemExit) as error:
        return describe(error)
    learning, tests = run.episodes[: trial.episodes], run.episodes[trial.episodes :]
    steps = [episode.steps for episode in learning]
    return Record(
        steps,
        [episode.reward for episode in learning],
        fmean([episode.steps for episode in tests] or [float("nan")]),
        fmean([episode.reward for episode in tests] or [float("nan")]),
        timed.ticks_s / max(sum(steps), 1),
        timed.sweeps_s / len(steps),
    )


def describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, EpochqError) else f"{type(error).__name__}: {error}"
    return " ".join(text.splitlines())


class _Timed(Learner):
    """Times a learner for so many episodes and their sweeps, and from then on follows its policy."""

    def __init__(self, learner: Learner, episodes: int) -> None:
        super().__init__(learner.spec, learner.options, learner.seed)
        self.ticks_s = self.sweeps_s = self._mark = 0.0
        self._learner, self._left, self._stepping_s = learner, episodes, 0.0

    def __str__(self) -> str:
        return str(self._learner)

    def aim(self, setpoints: tuple[float, ...]) -> None:
        self._setpoints = setpoints
        self._learner.aim(setpoints)

    def begin(self, observation: Observation) -> Action:
        if self._left == 0:
            self._learner = self._learner.frozen()
            if self.spec.setpoints:
                self._learner.aim(self._setpoints)
        self._left -= 1
        self._stepping_s, self._began_cpu, self._began = 0.0, thread_time(), perf_counter()
        return self._learner.begin(observation)

    def step(
        self, action: Any, reward: float, observation: Observation, terminated: bool, learn: bool
    ) -> Action:
        step, began = self._learner.step, perf_counter()
        chosen = step(action, reward, observation, terminated, learn)
        self._stepping_s += perf_counter() - began
        return chosen

    def absorb(self, ticks: Ticks) -> None:
        self._mark = process_time()
        self._learner.absorb(ticks)

    def end_episode(self, outcome: Outcome) -> None:
        if self._left >= 0:
            # The CPU clock is too slow for a tick, so time lost to other work is taken off in proportion.
            share = (thread_time() - self._began_cpu) / (perf_counter() - self._began)
            self.ticks_s += self._stepping_s * min(share, 1.0)
        self._learner.end_episode(outcome)

    def sweep(self) -> bool:
        more = self._learner.sweep()
        if not more and self._left >= 0 and self._mark:  # the process's time: a sweep may have a thread
            self.sweeps_s += process_time() - self._mark
        return more

    def policy(self) -> Policy:
        return self._learner.policy()

    def save(self) -> Arrays:
        return self._learner.save()

    def load(self, saved: Mapping[str, Any]) -> None:
        self._learner.load(saved)
