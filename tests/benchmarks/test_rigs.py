"""The bench rigs load, have the flaws that they claim, and are judged as stated."""

import math

import numpy as np
import pytest

import epochq
from benchmarks.rigs.flaws import Drive, Gauge, Machine
from benchmarks.rigs.reference import DESIGNS, Reference
from benchmarks.rigs.table import RIGS, Trial, held
from benchmarks.rigs.trials import Referee, attempt

QUICK = {"learner.name": "q", "loop.max_steps": 5}


@pytest.mark.parametrize("name", RIGS)
def test_each_rig_loads_and_is_not_solved_by_standing_still(name):
    reference = Reference(
        RIGS[name], next(d for key, d in DESIGNS.items() if key in name)._replace(swing_s=0)
    )
    reference.possible = np.zeros_like
    assert not RIGS[name].solved(reference.trial(0))


def test_a_controller_that_knows_the_equations_solves_a_rig():
    assert held(Reference(RIGS["flexible-joint"], DESIGNS["flexible-joint"]).trial(0))


def test_commands_and_readings_are_late_by_whole_ticks():
    class Wire(Machine):
        drives, gauges, late_s = {"u": Drive(0.2, delay_s=0.06)}, {"y": Gauge(0, step=0.2, zero=1)}, 0.04

        def start(self, rng):
            return (0.0,)

        def move(self, state, efforts, dt):
            return tuple(efforts)

    wire, readings = Wire(), []
    wire.reset(np.random.default_rng(0))
    for tick in range(8):
        for _ in range(10):
            wire.advance({"u": 0.5 * (tick == 0)}, 0.002)
        readings.append(wire.read()["y"])
    assert readings == pytest.approx([1, 1, 1, 1, 1, 1.4, 1, 1])


def test_held_looks_at_the_last_third_alone():
    assert held(Trial([0.0] * 21 + [1.0] * 9, False))
    assert not held(Trial([1.0] * 28 + [0.99] * 2, False))
    assert not held(Trial([1.0] * 30, True))


@pytest.mark.parametrize(
    ("verdicts", "counts"),
    [("+++", (0, 0, 0)), ("-+-+++", (3, 2, 15)), ("--+-", (math.inf,) * 3), ("-++-", (math.inf,) * 3)],
)
def test_a_run_stops_as_soon_as_it_is_decided(verdicts, counts):
    remaining, seen = list(verdicts), []

    def solved(trial):
        seen.append(sum(trial.rewards))
        return remaining.pop(0) == "+"

    assert attempt(RIGS["plate"].config, solved, 3, 0, QUICK)[:3] == counts
    episodes = epochq.train(RIGS["plate"].config, len(verdicts), 0, settings=QUICK).episodes
    assert seen == pytest.approx([episode.reward for episode in episodes])


def test_an_encore_follows_the_first_streak_whatever_happens_in_it():
    remaining = list("-+++--+++-")
    referee = Referee(lambda trial: remaining.pop(0) == "+", limit=1, encore=6)
    assert len(referee.watch(RIGS["plate"].config, 0, QUICK).episodes) == 10
    assert referee.trials == 1
