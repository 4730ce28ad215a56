"""Counts the trials that a learner needs before three solved episodes in a row."""

import argparse
import math
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import fmean, median
from typing import NamedTuple

from benchmarks.rigs.table import Trial
from epochq.controller.observer import Observer
from epochq.session import Session

STREAK = 3


class Attempt(NamedTuple):
    """What came before the streak. The counts are infinite if it had not begun by the limit."""

    trials: float
    failures: float
    """The trials that were not solved."""
    ticks: float
    experience_s: float
    longest_sweep_s: float
    """The longest in the whole run."""
    story: str
    """Each episode's steps and reward, starred if it was solved."""


class Referee(Observer):
    """Judges each episode. Ends the run `encore` episodes after a streak, or once none can begin in time."""

    def __init__(self, solved, limit, streak=STREAK, encore=0):
        self.solved, self.limit, self.streak, self.encore = solved, limit, streak, encore
        self.verdicts, self.position, self.in_a_row = [], 0, 0
        self.trials = math.inf
        """The episodes before the streak."""

    def started(self, run):
        run.tick_ring()  # ticks are recorded only once somebody has asked

    def episode_ended(self, run):
        ring = run.tick_ring()
        ticks, self.position = ring.view(self.position, ring.count)[1:], ring.count
        self.verdicts.append(self.solved(Trial(ticks["reward"].tolist(), bool(ticks["terminated"][-1]))))
        self.in_a_row = self.in_a_row + 1 if self.verdicts[-1] else 0
        before = len(self.verdicts) - self.in_a_row
        if self.trials == math.inf and self.in_a_row == self.streak:
            self.trials = before
        given_up = self.trials == math.inf and before > self.limit
        if given_up or len(self.verdicts) == self.trials + self.streak + self.encore:
            run.finish()

    def watch(self, plant, seed, settings=None):
        """Train as `epochq.train` does, which has no way to stop early. Returns the result."""
        episodes = self.limit + self.streak + self.encore
        session = Session(plant, episodes=episodes, seed=seed, settings=settings, observers=[self])
        session.execute_blocking()
        return session.result()


def attempt(plant, solved, limit, seed, settings=None, streak=STREAK):
    referee = Referee(solved, limit, streak)
    result = referee.watch(plant, seed, settings)
    longest = max(episode.sweep_s for episode in result.episodes)
    story = " ".join(
        f"{episode.steps}:{episode.reward:.0f}{'*' * verdict}"
        for episode, verdict in zip(result.episodes, referee.verdicts, strict=True)
    )
    if referee.trials == math.inf:
        return Attempt(math.inf, math.inf, math.inf, math.inf, longest, story)
    ticks = sum(episode.steps for episode in result.episodes[: referee.trials])
    failures = referee.verdicts.count(False)
    return Attempt(referee.trials, failures, ticks, ticks / result.timing.nominal_hz, longest, story)


class Score(NamedTuple):
    """Medians over seeds, the share of seeds that had a streak, and the longest sweep of all."""

    trials: float
    share: float
    experience_s: float
    longest_sweep_s: float

    @classmethod
    def of(cls, attempts):
        return cls(
            median(one.trials for one in attempts),
            fmean(one.trials < math.inf for one in attempts),
            median(one.experience_s for one in attempts),
            max(one.longest_sweep_s for one in attempts),
        )

    def meets(self, most_trials):
        return self.trials <= most_trials and self.share >= 0.9


def attempts_on(rig, seeds, mapper):
    """Each run is given up at twice the target."""
    return list(mapper(partial(attempt, rig.config, rig.solved, 2 * rig.most_trials), seeds))


def parse_arguments(description, names, workers=1):
    """The command line of a benchmark with named parts. `seeds` comes back as a range."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(names)}")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--workers", type=int, default=workers)
    parser.add_argument("--verbose", action="store_true", help="show the episodes of each seed")
    arguments = parser.parse_args()
    for name in set(arguments.names) - set(names):
        parser.error(f"{name} is not one of {', '.join(names)}")
    if min(arguments.seeds, arguments.workers) < 1:
        parser.error("--seeds and --workers must be at least 1")
    arguments.names = arguments.names or list(names)
    arguments.seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    return arguments


def main(rigs):
    arguments = parse_arguments(__doc__, rigs)
    print(f"{'rig':24} trials target within 2x  experience  longest sweep  each seed")
    with ProcessPoolExecutor(arguments.workers) as pool:
        for name in arguments.names:
            rig = rigs[name]
            attempts = attempts_on(rig, arguments.seeds, pool.map if arguments.workers > 1 else map)
            score, each = Score.of(attempts), " ".join(f"{one.trials:g}" for one in attempts)
            print(
                f"{name:24} {score.trials:6g} {rig.most_trials:6} {score.share:9.0%} "
                f"{score.experience_s:9.1f} s {score.longest_sweep_s:12.2f} s  {each}",
                flush=True,
            )
            if arguments.verbose:
                for seed, one in zip(arguments.seeds, attempts, strict=True):
                    print(f"  seed {seed}: {one.story}", flush=True)
