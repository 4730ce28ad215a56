"""One trial: a simulated run, timed, and then a test of its greedy policy. It may run on another machine."""

from dataclasses import dataclass
from statistics import fmean
from time import perf_counter, thread_time

from epochq import eventloop
from epochq.catalog import make_learner, make_plant
from epochq.config import Config, Request
from epochq.controller.errors import BadInput, EpochqError
from epochq.controller.learner import Outcome
from epochq.controller.loop import Observer, Run
from epochq.controller.plant import Action, Observation, Simulation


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
    plant = make_plant(config)
    if not isinstance(plant, Simulation):
        raise BadInput(f"{config.name}: is not an epochq.Simulation, so it may be hardware; {rule}")
    return plant


def run_trial(trial: Trial) -> Record | str:
    """The record, or why the trial failed. The learning is exactly that of `epochq run` with this seed."""
    try:
        config = trial.request.resolve()
        plant = simulated_plant(config)
        run = Run(plant, make_learner(config, plant.spec, trial.seed), hang_s=config.loop.hang_s)
        examiner = _Examiner(run, trial.episodes)
        run.observers.append(examiner)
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
        examiner.ticks_s / max(sum(steps), 1),
        examiner.sweeps_s / len(steps),
    )


def describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, EpochqError) else f"{type(error).__name__}: {error}"
    return " ".join(text.splitlines())


class _Examiner(Observer):
    """Times the learner, and freezes it once its last sweep is done."""

    def __init__(self, run: Run, episodes: int) -> None:
        self.ticks_s = self.sweeps_s = 0.0
        self._episodes = episodes
        step, end_episode, total = run.learner.step, run.learner.end_episode, 0.0

        def timed_step(
            action: int, reward: float, seen: Observation, terminated: bool, learn: bool
        ) -> Action:
            nonlocal total
            began = perf_counter()
            chosen = step(action, reward, seen, terminated, learn)
            total += perf_counter() - began
            return chosen

        def timed_end(outcome: Outcome) -> None:
            nonlocal total
            # The CPU clock is too slow for a tick, so time lost to other work is taken off in proportion.
            self._ended = thread_time()
            share = (self._ended - self._began_cpu) / (perf_counter() - self._began)
            self.ticks_s += total * min(share, 1.0)
            total = 0.0
            end_episode(outcome)

        vars(run.learner).update(step=timed_step, end_episode=timed_end)

    def started(self, run: Run) -> None:
        self._began_cpu, self._began = thread_time(), perf_counter()

    def swept(self, run: Run, reset_s: float, finished: bool) -> None:
        if len(run.episodes) <= self._episodes:
            self.sweeps_s += thread_time() - self._ended
            self.started(run)
        if len(run.episodes) == self._episodes:
            del vars(run.learner)["step"], vars(run.learner)["end_episode"]
            if run.target > self._episodes:
                run.learner = run.learner.frozen()
